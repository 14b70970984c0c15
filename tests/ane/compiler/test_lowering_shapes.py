"""Moving elements must be exact. Resizing is held to onnxruntime."""

import math

import numpy as np
import onnx
import pytest
from hypothesis import given
from hypothesis import strategies as st
from onnx_cases import check, normal, one_node

shapes = st.lists(st.sampled_from([1, 2, 3, 6, 32, 35]), min_size=1, max_size=4).filter(lambda s: math.prod(s) < 5000)


def reshape(draw, x, axis):
    sizes, left = [], x.size
    for _ in range(draw(st.integers(0, 3))):
        sizes.append(draw(st.sampled_from([n for n in range(1, 65) if left % n == 0])))
        left //= sizes[-1]
    shape = draw(st.permutations([*sizes, left]))
    return "Reshape", {}, [shape], x.reshape(shape)


def transpose(draw, x, axis):
    order = draw(st.permutations(range(x.ndim)))
    return "Transpose", {"perm": order}, [], x.transpose(order)


def take_slice(draw, x, axis):
    start, step = draw(st.integers(0, x.shape[axis] - 1)), draw(st.sampled_from([1, 1, 2, 5, -3]))
    step = abs(step) if start > 20 else step
    stop = 2**40 if step > 0 else -(2**40)
    return "Slice", {}, [[start], [stop], [axis], [step]], x[(slice(None),) * axis + (slice(start, stop, step),)]


def gather(draw, x, axis):
    indices = draw(st.lists(st.integers(-x.shape[axis], x.shape[axis] - 1), min_size=1, max_size=4))
    return "Gather", {"axis": axis}, [indices], x.take(indices, axis)


def pad(draw, x, axis):
    mode = draw(st.sampled_from(["constant", "edge", "reflect", "wrap"]))
    margins = [[draw(st.integers(0, min(2, size - 1))) for size in x.shape] for _ in "ab"]
    return "Pad", {"mode": mode}, [margins[0] + margins[1]], np.pad(x, np.transpose(margins), mode)


def tile(draw, x, axis):
    repeats = [2 if other == axis else 1 for other in range(x.ndim)]
    return "Tile", {}, [repeats], np.tile(x, repeats)


def expand(draw, x, axis):
    shape = [3 if size == 1 else 1 for size in x.shape]
    return "Expand", {}, [shape], x * np.ones(shape)


def concat(draw, x, axis):
    return "Concat", {"axis": axis}, [None], np.concatenate([x, x], axis)


def relu(draw, x, axis):
    return "Relu", {}, [], x


@pytest.mark.parametrize("first", [reshape, transpose, take_slice])
@given(data=st.data(), shape=shapes)
def test_chains_of_rearrangements_are_exact(first, data, shape):
    feed, nodes, constants = {"t0": normal(*shape)}, [], {}
    x = feed["t0"]
    moves = st.sampled_from([reshape, transpose, take_slice, gather, pad, tile, expand, concat, relu])
    for index, move in enumerate([first, *data.draw(st.lists(moves, max_size=3))]):
        kind, attributes, arguments, x = move(data.draw, x, data.draw(st.integers(0, x.ndim - 1)))
        names = [f"t{index}" if value is None else f"c{index}_{n}" for n, value in enumerate(arguments)]
        constants |= {name: value for name, value in zip(names, arguments, strict=True) if value is not None}
        nodes.append(onnx.helper.make_node(kind, [f"t{index}", *names], [f"t{index + 1}"], **attributes))
    check(nodes, feed, 19, 0, outputs=nodes[-1].output, chip="m4", **constants)


@pytest.mark.parametrize(
    ("nodes", "opset"),
    [
        ("y = Flatten<axis=2>(x)", 13),
        ("u = Unsqueeze<axes=[0]>(x); y = Squeeze(u)", 11),
        ("y = Slice<starts=[1, -3], ends=[3, 100], axes=[1, 3]>(x)", 9),
        ("y = Pad<pads=[0, 1, -1, 2, 0, 0, 2, -1], value=1.5>(x)", 9),
        ("a, b = Split<axis=-1>(x); y = Concat<axis=-1>(b, a)", 9),
        ("y = Pad(x, pads, fill, axes)", 18),
        ("a, b, c = Split<axis=3, split=[1, 2, 3]>(x); y = Concat<axis=3>(c, a, b)", 11),
        ("a, b, y = Split<axis=1, num_outputs=3>(x)", 18),
        ("y = DepthToSpace<blocksize=2>(x)", 13),
        ('y = DepthToSpace<blocksize=2, mode="CRD">(x)', 13),
        ("y = SpaceToDepth<blocksize=2>(x)", 13),
        ("y = Gather<axis=3>(x, scalar)", 13),
        ("y = Gather<axis=1>(x, matrix)", 13),
        ("y = GatherND(x, matrix)", 13),
        ("y = GatherND<batch_dims=1>(x, pairs)", 13),
        ("y = CenterCropPad<axes=[3, 2]>(x, sizes)", 18),
        ("e = Slice(x, axes, axes, axes); y = Concat<axis=3>(e, x)", 13),
        ("u = Gather<axis=0>(x, scalar); v = Gather<axis=0>(u, rows); y = ScatterND(x, matrix, v)", 13),
    ],
)
def test_each_form_of_the_shape_operators(nodes, opset):
    constants = {"pads": [3, 1], "fill": -2.0, "axes": [-1], "scalar": -1, "matrix": [[0, 7], [1, 2]], "rows": [3, 4]}
    constants |= {"pairs": [[[7, 0], [-1, 3]], [[2, 1], [3, -4]]], "sizes": [3, 7]}
    check(nodes, {"x": normal(2, 8, 4, 6)}, opset, 0, **constants)


@pytest.mark.parametrize(
    ("attributes", "columns"),
    [("", 48), ("<strides=[2, 3]>", 8), ("<pads=[1, 0, 2, 1], dilations=[2, 1], strides=[1, 4]>", 20)],
)
def test_columns_fold_into_an_image(attributes, columns):
    check(f"y = Col2Im{attributes}(x, image, block)", {"x": normal(2, 18, columns)}, 18, image=[9, 8], block=[2, 3])


def test_a_slice_and_a_permutation_of_outer_axes_take_no_task():
    nodes = "s = Slice(x, one, three, one); t = Transpose<perm=[1,0,2]>(s); y = Relu(t)"
    assert check(nodes, {"x": normal(2, 4, 9)}, one=[1], three=[3]).image.task_count == 1


@given(
    st.sampled_from(["nearest", "linear", "cubic"]),
    st.sampled_from(["half_pixel", "pytorch_half_pixel", "align_corners", "asymmetric", "half_pixel_symmetric"]),
    st.sampled_from(["round_prefer_floor", "round_prefer_ceil", "floor", "ceil"]),
    st.lists(st.sampled_from([0.5, 1.0, 1.5, 2.0, 2.0, 3.0, 4.0, 8.0]), min_size=2, max_size=2),
    st.booleans(),
)
def test_resize(mode, coordinates, rounding, scales, by_size):
    attributes = {"mode": mode, "coordinate_transformation_mode": coordinates, "nearest_mode": rounding}
    nodes = one_node("Resize", "x,,,sizes" if by_size else "x,,scales", **attributes)
    sizes = [2, 3, int(5 * scales[0]), int(6 * scales[1])]
    check(nodes, {"x": normal(2, 3, 5, 6)}, 19, scales=[1.0, 1.0, *scales], sizes=sizes)


@pytest.mark.parametrize(
    ("call", "opset", "scales"),
    [
        ("Upsample(x, s)", 9, [1.0, 1.0, 2.0, 2.0]),
        ('Upsample<mode="linear">(x, s)', 9, [1.0, 1.0, 2.0, 3.0]),
        ("Resize(x, s)", 10, [1.0, 1.0, 0.6, 1.7]),
        ('Resize<mode="linear", antialias=1>(x, "", s)', 18, [1.0, 1.0, 0.5, 0.4]),
        ('Resize<mode="cubic", exclude_outside=1, cubic_coeff_a=-0.5>(x, "", s)', 13, [1.0, 1.0, 2.0, 2.0]),
        ('Resize<axes=[2, 1]>(x, "", s)', 18, [2.0, 2.0]),
    ],
)
def test_each_form_of_resize(call, opset, scales):
    check(f"y = {call}", {"x": normal(1, 3, 10, 10)}, opset, s=scales)


def test_nearest_upsampling_is_one_convolution():
    program = check('y = Resize(x, "", s)', {"x": normal(1, 8, 5, 5)}, s=[1.0, 1.0, 2.0, 2.0])
    (operation,) = program.image.operations
    assert operation.depthwise
    assert operation.window.upsample == (1, 2, 2)


@pytest.mark.parametrize("outputs", [["y", "none"], ["none"], ["joined"]])
def test_a_split_may_leave_a_part_empty(outputs):
    nodes = "y, none = Split(x, sizes); joined = Concat<axis=0>(none, y, y)"
    check(nodes, {"x": normal(5, 3)}, outputs=outputs, tolerance=0, sizes=[5, 0])


def test_padding_that_crops_the_whole_input_leaves_the_filler():
    check("y = Pad(x, pads, fill)", {"x": normal(3, 1)}, tolerance=0, pads=[1, 2, 0, -1], fill=1.5)


def test_a_nearest_resize_on_the_border_between_two_inputs():
    modes = 'coordinate_transformation_mode="half_pixel_symmetric", nearest_mode="floor"'
    check(f'y = Resize<{modes}>(x, "", "", sizes)', {"x": normal(4, 5)}, 19, tolerance=0, sizes=[4, 3])
