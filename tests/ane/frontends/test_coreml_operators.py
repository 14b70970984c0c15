"""Each operator, in both Core ML forms, against coremltools' own evaluation or against PyTorch."""

import numpy as np
import pytest
from coreml_support import convert, ct, evaluate, mb, spec
from frontend_support import normal, run_fp32

from delid.ane.frontends.coreml.ops import OPERATORS

X = normal(2, 4, 6, 6)
POSITIVE = np.abs(X) / 5 + 0.1
ROWS = np.array([[2, 0, 3], [1, 1, 0]], np.int32)
W, B = normal(5, 6, seed=1), normal(5, seed=2)
C4 = normal(4, seed=3)


def named(name, **settings):
    return lambda x: getattr(mb, name)(x=x, **settings)


def with_its_mirror(name):
    return lambda x: getattr(mb, name)(x=x, y=mb.reverse(x=x, axes=[0]))


UNARY = (
    "abs acos asin atan atanh ceil cos cosh erf exp exp2 floor identity inverse log relu relu6 round rsqrt sigmoid "
    "sign sin sinh softplus softsign sqrt square tan tanh gelu softmax"
)
BINARY = "add sub mul real_div floor_div mod pow maximum minimum equal not_equal greater greater_equal less less_equal"
REDUCTIONS = "l1_norm l2_norm log_sum log_sum_exp max mean min prod sum sum_square"
ON_POSITIVE = {
    **{name: named(name) for name in UNARY.split()},
    **{name: with_its_mirror(name) for name in BINARY.split()},
    **{f"reduce_{name}": named(f"reduce_{name}", axes=[1, -1]) for name in REDUCTIONS.split()},
}
ON_SIGNED = {
    "clip": named("clip", alpha=-0.5, beta=1.0),
    "threshold": named("threshold", alpha=0.2),
    "leaky_relu": named("leaky_relu", alpha=0.2),
    "clamped_relu": named("clamped_relu", alpha=0.2, beta=1.0),
    "thresholded_relu": named("thresholded_relu", alpha=float(X[0, 0, 0, 2])),
    "prelu": named("prelu", alpha=C4),
    "elu": named("elu", alpha=0.7),
    "gelu_tanh": named("gelu", mode="TANH_APPROXIMATION"),
    "gelu_sigmoid": named("gelu", mode="SIGMOID_APPROXIMATION"),
    "sigmoid_hard": named("sigmoid_hard", alpha=0.3, beta=0.4),
    "linear_activation": named("linear_activation", alpha=2.0, beta=0.5),
    "scaled_tanh": named("scaled_tanh", alpha=2.0, beta=0.5),
    "softplus_parametric": named("softplus_parametric", alpha=C4, beta=C4[::-1]),
    "select": lambda x: mb.select(cond=mb.logical_not(x=mb.less(x=x, y=0.0)), a=x, b=X[0, 0]),
    "logic": lambda x: mb.logical_xor(x=mb.less(x=x, y=0.0), y=mb.logical_or(x=mb.less(x=x, y=-1.0), y=X > 1)),
    "linear": lambda x: mb.linear(x=mb.reshape(x=x, shape=[8, 6, 6]), weight=W, bias=B),
    "matmul": named("matmul", y=W, transpose_x=True, transpose_y=True),
    "einsum": lambda x: mb.einsum(values=[x, normal(2, 6, 6, 3)], equation="nchw,nwhu->nchu"),
    "layer_norm": named("layer_norm", axes=[-1], gamma=W[0], beta=W[1]),
    "layer_norm_of_channels": named("layer_norm", axes=[1], gamma=C4),
    "reduce_argmax": named("reduce_argmax", axis=1),
    "reduce_argmin": named("reduce_argmin", axis=-1, keep_dims=True),
    "cumsum": named("cumsum", axis=2, reverse=True),
    "topk": named("topk", k=2, axis=1, ascending=True),
    "argsort": named("argsort", axis=2),
    "reshape": named("reshape", shape=[-1, 2, 0, 0]),
    "flatten2d": named("flatten2d", axis=2),
    "squeeze": lambda x: mb.squeeze(x=mb.expand_dims(x=x, axes=[-1])),
    "transpose": named("transpose", perm=[0, -1, 1, 2]),
    "concat": lambda x: mb.concat(values=[x, X * 2], axis=1),
    "stack": lambda x: mb.stack(values=[x, X * 2], axis=1),
    "split": named("split", split_sizes=[1, 3], axis=1),
    "even_split": named("split", num_splits=3, axis=-1),
    "tile": named("tile", reps=[1, 2, 1, 3]),
    "pad": named("pad", pad=[1, 2, 0, 3], constant_val=4.0),
    "reflect": named("pad", pad=[1, 2, 0, 3], mode="reflect"),
    "replicate": named("pad", pad=[1, 2, 0, 3], mode="replicate"),
    "reverse": named("reverse", axes=[1, 3]),
    "band_part": named("band_part", lower=1, upper=2),
    "slice_by_size": named("slice_by_size", begin=[0, 1, 2, 0], size=[-1, 2, -1, 3]),
    "slice_by_index": named(
        "slice_by_index",
        begin=[-1, 3, 1, 0],
        end=[0, 0, -1, 0],
        stride=[1, -2, 2, 1],
        end_mask=[False, True, False, True],
        squeeze_mask=[True, False, False, False],
    ),
    "gather": named("gather", indices=ROWS, axis=1),
    "gather_along_axis": named("gather_along_axis", indices=np.argsort(X, axis=2).astype(np.int32), axis=2),
}
ONLY_IN_PROGRAMS = {
    "cast": lambda x: mb.cast(x=mb.mul(x=x, y=3.0), dtype="int32"),
    "gather_by_batch": named("gather", indices=ROWS, axis=2, batch_dims=1),
    "attention": lambda x: mb.scaled_dot_product_attention(query=x, key=X[::-1], value=X, attn_mask=X[0, 0]),
    "attention_by_flags": lambda x: mb.scaled_dot_product_attention(
        query=x, key=X[::-1], value=X, attn_mask=np.tri(6, dtype=bool)
    ),
}
FORMS = {"program": ct.target.iOS18, "network": ct.target.iOS14}


def translated(cases, x, target):
    """One model holds all the cases, which is much quicker than one each."""
    counts = {}

    def build(x):
        outputs = []
        for name, case in cases.items():
            results = case(x)
            results = results if isinstance(results, list | tuple) else [results]
            counts[name] = len(results)
            outputs += [mb.identity(x=result, name=f"out_{name}_{index}") for index, result in enumerate(results)]
        return outputs

    outputs = run_fp32(convert(build, {"x": spec(*x.shape)}, target), {"x": x})
    return {name: [outputs[f"out_{name}_{index}"] for index in range(count)] for name, count in counts.items()}


def mismatches(got, expected):
    def agree(a, b):
        return a.shape == np.shape(b) and np.allclose(a, b, rtol=1e-4, atol=1e-4)

    return " ".join(name for name in got if not all(map(agree, got[name], expected[name])))


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("cases, x", [(ON_POSITIVE, POSITIVE), (ON_SIGNED, X)], ids=["positive", "signed"])
def test_operators_agree_with_coremltools(cases, x, form):
    expected = {name: evaluate(case, x) for name, case in cases.items()}
    assert mismatches(translated(cases, x, FORMS[form]), expected) == ""


def test_newer_operators_agree_with_coremltools():
    expected = {name: evaluate(case, X) for name, case in ONLY_IN_PROGRAMS.items()}
    assert mismatches(translated(ONLY_IN_PROGRAMS, X, ct.target.iOS18), expected) == ""


def pytorch_cases(torch):
    """Operators that coremltools cannot evaluate, each with its PyTorch equivalent."""
    f, t = torch.nn.functional, torch.from_numpy
    kernel, back = normal(6, 2, 3, 3), normal(4, 3, 3, 3)
    bias, variance = normal(6), np.abs(C4)
    window = {"kernel_sizes": [3, 3], "strides": [2, 2], "pad_type": "custom", "pad": [1, 1, 1, 1]}
    return {
        "conv": (
            named("conv", weight=kernel, bias=bias, groups=2, dilations=[2, 1], pad_type="custom", pad=[2, 2, 1, 1]),
            lambda x: f.conv2d(x, t(kernel), t(bias), padding=(2, 1), dilation=(2, 1), groups=2),
        ),
        "conv_same": (
            named("conv", weight=kernel, groups=2, strides=[2, 2], pad_type="same"),
            lambda x: f.conv2d(f.pad(x, (0, 1, 0, 1)), t(kernel), stride=2, groups=2),
        ),
        "conv_transpose": (
            named("conv_transpose", weight=back, strides=[2, 2], pad_type="custom", pad=[1, 1, 1, 1]),
            lambda x: f.conv_transpose2d(x, t(back), stride=2, padding=1),
        ),
        "conv_transpose_same": (
            named("conv_transpose", weight=back, strides=[2, 2], pad_type="same"),
            lambda x: f.conv_transpose2d(x, t(back), stride=2)[..., :12, :12],
        ),
        "max_pool": (named("max_pool", **window, ceil_mode=True), lambda x: f.max_pool2d(x, 3, 2, 1, ceil_mode=True)),
        "avg_pool": (
            named("avg_pool", **window, exclude_padding_from_average=True),
            lambda x: f.avg_pool2d(x, 3, 2, 1, count_include_pad=False),
        ),
        "l2_pool": (named("l2_pool", kernel_sizes=[2, 2], strides=[2, 2], pad_type="valid"), torch.nn.LPPool2d(2, 2)),
        "batch_norm": (
            named("batch_norm", mean=C4, variance=variance, gamma=C4[::-1]),
            lambda x: f.batch_norm(x, t(C4), t(variance), t(C4[::-1].copy())),
        ),
        "instance_norm": (named("instance_norm", beta=C4), lambda x: f.instance_norm(x, bias=t(C4))),
        "interleave": (
            lambda x: mb.concat(values=[x, X], axis=1, interleave=True),
            lambda x: torch.stack([x, t(X)], 2).flatten(1, 2),
        ),
        "silu": (named("silu"), f.silu),
        "l2_norm": (named("l2_norm"), lambda x: f.normalize(x, dim=(1, 2, 3))),
        "lrn": (named("local_response_norm", size=3, alpha=0.5), lambda x: f.local_response_norm(x, 3, 0.5)),
        "pixel_shuffle": (named("pixel_shuffle", upscale_factor=2), torch.nn.PixelShuffle(2)),
        "depth_and_back": (lambda x: mb.space_to_depth(x=mb.depth_to_space(x=x, block_size=2), block_size=2), abs),
        "nearest": (
            named("upsample_nearest_neighbor", scale_factor_height=2, scale_factor_width=3),
            lambda x: f.interpolate(x, scale_factor=(2, 3)),
        ),
        "bilinear": (
            named("upsample_bilinear", scale_factor_height=2, scale_factor_width=2, align_corners=False),
            lambda x: f.interpolate(x, scale_factor=2, mode="bilinear"),
        ),
        "resize_bilinear": (
            named("resize_bilinear", target_size_height=9, target_size_width=4, sampling_mode="STRICT_ALIGN_CORNERS"),
            lambda x: f.interpolate(x, (9, 4), mode="bilinear", align_corners=True),
        ),
        "crop": (named("crop", crop_height=[1, 0], crop_width=[2, 1]), lambda x: x[..., 1:, 2:-1]),
        "sliding_windows": (
            named("sliding_windows", axis=2, size=3, stride=2),
            lambda x: x.unfold(2, 3, 2).transpose(-1, -2),
        ),
        "gather_nd": (named("gather_nd", indices=ROWS.T[:, ::-1].copy()), lambda x: x[ROWS[1], ROWS[0]]),
        "scatter": (
            lambda x: mb.scatter(data=x, indices=ROWS[0], updates=X[:, :3], axis=1, mode="sub"),
            lambda x: x.index_add(1, t(ROWS[0]), t(X[:, :3]), alpha=-1),
        ),
        "one_hot": (
            lambda x: mb.one_hot(indices=mb.reduce_argmax(x=x, axis=1), one_hot_vector_size=4),
            lambda x: f.one_hot(x.argmax(1), 4),
        ),
    }


def newer_pytorch_cases(torch):
    f, t = torch.nn.functional, torch.from_numpy
    grid, theta = normal(2, 3, 5, 2) * 0.7, normal(2, 6)
    sampling = {"sampling_mode": "bilinear", "padding_value": 0.0, "coordinates_mode": "normalized_minus_one_to_one"}
    blocks = {"block_shape": [2, 3]}
    return {
        "pixel_unshuffle": (named("pixel_unshuffle", downscale_factor=np.uint32(2)), torch.nn.PixelUnshuffle(2)),
        "resample": (
            named("resample", coordinates=grid, padding_mode="border", align_corners=False, **sampling),
            lambda x: f.grid_sample(x, t(grid), padding_mode="border", align_corners=False),
        ),
        "affine": (
            lambda x: mb.affine(
                x=x,
                transform_matrix=theta,
                output_height=3,
                output_width=5,
                padding_mode="constant",
                align_corners=True,
                **sampling,
            ),
            lambda x: f.grid_sample(x, f.affine_grid(t(theta).view(2, 2, 3), (2, 4, 3, 5), True), align_corners=True),
        ),
        "crop_resize": (
            lambda x: mb.crop_resize(
                x=x,
                boxes=np.float32([[1, 2, 4, 3]]),
                box_indices=[1],
                target_height=7,
                target_width=3,
                sampling_mode="ALIGN_CORNERS",
            ),
            lambda x: f.interpolate(x[1:, :, 1:5, 2:4], (7, 3), mode="bilinear", align_corners=True),
        ),
        "nearest_by_size": (
            named("resize_nearest_neighbor", target_size_height=9, target_size_width=4),
            lambda x: f.interpolate(x, (9, 4), mode="nearest-exact"),
        ),
        "batch_and_back": (
            lambda x: mb.batch_to_space(
                x=mb.space_to_batch(x=x, paddings=[[2, 0], [1, 2]], **blocks), crops=[[2, 0], [1, 2]], **blocks
            ),
            abs,
        ),
        "quantise": (
            lambda x: mb.dequantize(input=mb.quantize(input=x, scale=0.01, output_dtype="int8"), scale=0.01),
            lambda x: torch.fake_quantize_per_tensor_affine(x, 0.01, 0, -128, 127),
        ),
        "slice_update": (
            named("slice_update", update=X[:, 1:3, :3], begin=[0, 2, 0, 0], end=[2, 4, 6, 6], stride=[1, 1, 2, 1]),
            lambda x: x.slice_scatter(x[:, 2:4].slice_scatter(t(X[:, 1:3, :3]), 2, step=2), 1, 2, 4),
        ),
    }


@pytest.mark.parametrize(
    "make_cases, form", [(pytorch_cases, "program"), (pytorch_cases, "network"), (newer_pytorch_cases, "program")]
)
def test_operators_agree_with_pytorch(make_cases, form):
    torch = pytest.importorskip("torch")
    cases, x = make_cases(torch), np.abs(X)
    expected = {name: [reference(torch.from_numpy(x)).numpy()] for name, (_, reference) in cases.items()}
    got = translated({name: case for name, (case, _) in cases.items()}, x, FORMS[form])
    assert mismatches(got, expected) == ""


@pytest.mark.parametrize("form", FORMS)
def test_bidirectional_lstm_agrees_with_pytorch(form):
    torch = pytest.importorskip("torch")
    torch.manual_seed(0)
    cell, x = torch.nn.LSTM(3, 4, bidirectional=True).requires_grad_(False), normal(5, 2, 3)

    def gates(name):
        i, f, g, o = getattr(cell, name).chunk(4)
        return torch.cat([i, f, o, g]).numpy()

    weights = {}
    for ours, theirs in (("", "_l0"), ("_back", "_l0_reverse")):
        weights |= {f"weight_{part}{ours}": gates(f"weight_{part}{theirs}") for part in ("ih", "hh")}
        weights[f"bias{ours}"] = gates(f"bias_ih{theirs}") + gates(f"bias_hh{theirs}")
    zeros = np.zeros((2, 8), np.float32)
    case = named("lstm", initial_h=zeros, initial_c=zeros, direction="bidirectional", output_sequence=True, **weights)
    steps, (hidden, memory) = cell(torch.from_numpy(x))
    expected = [steps.numpy(), *(state.transpose(0, 1).reshape(2, 8).numpy() for state in (hidden, memory))]
    assert mismatches(translated({"lstm": case}, x, FORMS[form]), {"lstm": expected}) == ""


@pytest.mark.parametrize("form", FORMS)
def test_gru_follows_its_equations(form):
    x, w, r, b = normal(4, 1, 3), normal(6, 3, seed=1), normal(6, 2, seed=2), normal(6, seed=3)
    h = np.zeros((1, 2), np.float32)
    case = named("gru", initial_h=h, weight_ih=w, weight_hh=r, bias=b)
    for step in x:
        drive = step @ w.T + b
        reset, _, update = np.split(1 / (1 + np.exp(-drive - h @ r.T)), 3, axis=1)
        h = (1 - update) * np.tanh(drive[:, 2:4] + (reset * h) @ r[2:4].T) + update * h
    assert mismatches(translated({"gru": case}, x, FORMS[form]), {"gru": [h[None], h]}) == ""


@pytest.mark.parametrize("start, expected", [(3.0, 192.0), (200.0, -200.0)])
def test_branches_and_loops(start, expected):
    def build(x):
        def doubled():
            return mb.while_loop(_cond=lambda v: mb.less(x=v, y=100.0), _body=named("mul", y=2.0), loop_vars=(x,))

        is_small = mb.squeeze(x=mb.less(x=x, y=100.0))
        return mb.cond(pred=is_small, _true_fn=doubled, _false_fn=lambda: mb.mul(x=x, y=-1.0))

    (got,) = run_fp32(convert(build, {"x": spec(1)}), {"x": np.float32([start])}).values()
    assert got.tolist() == [expected]


def test_a_distribution_with_no_spread_gives_its_mean():
    def build(x):
        return mb.add(x=x, y=mb.random_normal(shape=[3], mean=2.0, stddev=0.0))

    (got,) = run_fp32(convert(build, {"x": spec(3)}), {"x": np.ones(3, np.float32)}).values()
    assert got.tolist() == [3, 3, 3]


def test_only_the_documented_operators_are_missing():
    known = ct.converters.mil.mil.ops.registry.SSAOpRegistry.core_ops
    handled_by_the_walker = {"_const_symbolic", "classify", "read_state"}
    missing = {name for name in known if name not in OPERATORS and "list" not in name} - handled_by_the_walker
    assert missing == {"conv_quantized", "non_maximum_suppression", "random_categorical"}
