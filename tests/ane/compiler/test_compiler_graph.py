"""Binding shapes, folding constants, recognising patterns and fusing."""

import math

import numpy as np
import onnx
import onnx.parser
import pytest
from onnx_cases import agrees, build, check, normal, positive, reference, running

from delid import ane
from delid.core.errors import DelidError, InputError

HEADER = '<ir_version: 10, opset_import: ["" : 17, "local" : 1]>'
DYNAMIC = onnx.parser.parse_model(f"""{HEADER} g (float[batch, length, 4] x, float[batch, ?] m) => (float[] y) {{
    s = Shape<end=1>(x) rest = Constant<value_ints=[-1]>() t = Concat<axis=0>(s, rest) y = Reshape(x, t) }}""")


def roles(operator):
    return {member.name: member.role for member in operator.nodes}


def test_shapes_come_from_inputs_from_names_or_from_examples():
    for program in (
        ane.compile(DYNAMIC, shapes={"x": (2, 3, 4), "m": [2, 5]}),
        ane.compile(DYNAMIC, shapes={"length": 3, "m": np.array([2, 5])}),
        ane.compile(DYNAMIC, inputs={"x": normal(2, 3, 4), "m": normal(2, 5)}),
    ):
        assert (program.inputs, program.outputs) == ({"x": (2, 3, 4), "m": (2, 5)}, {"y": (2, 12)})
        assert [op.kind for op in running(program)] == ["Reshape"]


@pytest.mark.parametrize(
    ("shapes", "message"),
    [
        ({"batch": 1}, r"input 'x' .* dynamic dimension 'length' \(axis 1\)"),
        ({"x": (1, 2, 4)}, "input 'm' .* dimension axis 1"),
        ({"x": (1, 2, 5)}, r"declared as \[batch, length, 4\]"),
        ({"z": (1,)}, "no input 'z'; its inputs are x, m"),
        ({"x": (1, -2, 4)}, "out of range"),
        ({"x": "big"}, "whole numbers"),
    ],
)
def test_a_wrong_or_missing_shape_is_named(shapes, message):
    with pytest.raises(InputError, match=message):
        ane.compile(DYNAMIC, shapes=shapes)


@pytest.mark.parametrize(
    ("nodes", "message"),
    [
        ("y = MatMul(x, w)", "MatMul 'y' is not valid for inputs of shape"),
        ("y = Conv(x, w)", "Conv 'y'"),
        ("y = MaxPool<kernel_shape=[9, 9]>(x)", "MaxPool 'y'"),
        ("y = Reshape(x, shape)", "Reshape 'y'"),
        ("y = Gather(x, shape)", "Gather 'y'"),
        ('y = Mean(x, "")', "leaves out an input"),
        ("a, b, y = Split<num_outputs=2>(x)", "num_outputs"),
        ("y = Teleport(x)", "can run Teleport"),
        ("y = Relu(x); y = Relu(x)", "already exists"),
    ],
)
def test_a_model_that_cannot_work_is_refused_by_node(nodes, message):
    with pytest.raises(DelidError, match=message):
        ane.compile(build(nodes, {"x": normal(1, 2, 4, 4)}, w=normal(3, 3, 3, 3), shape=[5, 5]))


def test_padding_joins_a_convolution_that_is_declared_valid():
    nodes = 'p = Pad(x, pads); y = Conv<auto_pad = "VALID", strides = [2, 2]>(p, w)'
    (operator,) = check(nodes, {"x": normal(1, 3, 8, 8)}, pads=[0, 0, 0, 0, 0, 0, 1, 1], w=normal(4, 3, 3, 3)).operators
    assert len(operator.tasks) == 1


def test_padding_batch_norm_scale_offset_and_activation_become_one_task():
    nodes = """
        p = Pad(x, pads); c = Conv(p, w, b); n = BatchNormalization(c, b, v, b, v)
        m = Mul(channel, n); s = Sub(half, m); d = Div(s, channel); y = Sigmoid(d)"""
    constants = {"w": normal(4, 3, 3, 3), "b": normal(4), "v": positive(4), "channel": positive(4, 1, 1), "half": 0.5}
    program = check(nodes, {"x": normal(1, 3, 8, 8)}, tolerance=6e-3, pads=[0, 0, 1, 0, 0, 0, 2, 1], **constants)
    (operator,) = program.operators
    assert len(operator.tasks) == 1
    assert roles(operator) == {"c": "main", "y": "fused"} | dict.fromkeys("pnmsd", "folded")


@pytest.mark.parametrize(
    ("nodes", "outputs"),
    [
        ("c = Conv(x, w); y = Mul(c, along_width)", "y"),
        ("c = Conv(x, w); y = Relu(c)", "yc"),
        ("c = Conv(x, w); r = Relu(c); y = Add(r, c)", "y"),
        ("c = Conv(x, w); y = Div(two, c)", "y"),
        ("c = Conv(x, w); y = Add(c, huge)", "y"),
        ("p = Pad(x, pads, two); c = Conv(p, w); y = Softmax(c)", "y"),
    ],
)
def test_what_must_not_be_folded(nodes, outputs):
    constants = {"w": positive(4, 4, 1, 1), "along_width": normal(4), "two": 2.0, "huge": 40000.0}
    program = check(nodes, {"x": positive(1, 4, 4, 4)}, outputs=outputs, pads=[0, 0, 1, 1] * 2, **constants)
    assert all(len(operator.nodes) == 1 for operator in program.operators)


def test_a_power_of_two_stays_behind_the_accumulator():
    feed, w = {"x": np.full((1, 64), 250, np.float32)}, np.full((64, 1), 3, np.float32)
    assert np.isinf(ane.compile(build("y = MatMul(x, w)", feed, w=w)).run(feed)["y"]).all()
    program = check("m = MatMul(x, w); s = Mul(m, k); y = Add(s, k)", feed, w=w / 16, k=16.0)
    assert len(program.operators) == 1


GELU_CONSTANTS = {"root": math.sqrt(2), "one": 1.0, "half": 0.5, "three": 3.0, "cubic": 0.044715, "k": 0.7978846}


@pytest.mark.parametrize(
    "gate",
    ["d = Div(x, root); g = Erf(d)", "p = Pow(x, three); c = Mul(p, cubic); s = Add(x, c); u = Mul(k, s); g = Tanh(u)"],
)
@pytest.mark.parametrize("product", ["m = Mul(x, a); y = Mul(m, half)", "m = Mul(half, x); y = Mul(a, m)"])
def test_decomposed_gelu_gives_the_bits_of_gelu(gate, product):
    feed = {"x": normal(4, 50, scale=2)}
    program = check(f"{gate}; a = Add(g, one); {product}", feed, **GELU_CONSTANTS)
    assert [(op.kind, len(op.tasks)) for op in program.operators] == [("Gelu", 1)]
    assert np.array_equal(program.run(feed)["y"], ane.compile(build("y = Gelu(x)", feed, 20)).run(feed)["y"])


def test_decomposed_silu():
    program = check("g = Sigmoid(x); y = Mul(g, x)", {"x": normal(4, 50, scale=4)})
    assert [(op.kind, len(op.tasks)) for op in program.operators] == [("Swish", 3)]


@pytest.mark.parametrize(("outputs", "half"), [("yg", 0.5), ("y", 0.6)])
def test_what_only_looks_like_gelu_stays_apart(outputs, half):
    nodes = "d = Div(x, root); g = Erf(d); a = Add(g, one); m = Mul(x, a); y = Mul(m, half)"
    program = check(nodes, {"x": normal(50)}, tolerance=6e-3, outputs=outputs, **GELU_CONSTANTS | {"half": half})
    assert len(program.operators) == 5


@pytest.mark.parametrize("axis", [-1, 1])
@pytest.mark.parametrize(
    "ending", ["y = Div(d, s)", "n = Div(d, s); w = Mul(n, g); y = Add(w, g)", "r = Reciprocal(s); y = Mul(r, d)"]
)
def test_decomposed_layer_norm(axis, ending):
    nodes = f"""
        m = ReduceMean<axes=[{axis}]>(x); d = Sub(x, m); p = Pow(d, two); v = ReduceMean<axes=[{axis}]>(p)
        e = Add(v, epsilon); s = Sqrt(e); {ending}"""
    program = check(nodes, {"x": normal(2, 40, 40, scale=100)}, two=2.0, epsilon=1e-5, g=normal(40))
    assert [op.kind for op in program.operators] == ["LayerNormalization"]


def test_pytorchs_group_norm_is_recognised_although_its_flat_form_is_too_long():
    nodes = "f = Reshape(x, flat); n = InstanceNormalization(f, g, g); s = Shape(x); y = Reshape(n, s)"
    program = check(nodes, {"x": normal(1, 4, 190, 190)}, flat=[0, 2, -1], g=[1.0, 0.5])
    assert [op.kind for op in running(program)] == ["GroupNormalization"]


def test_constants_that_fp16_loses_are_recorded():
    model = build("a = Add(x, tiny); y = Mul(a, c)", {"x": normal(4)}, tiny=1e-12, c=[1e9, 0.0, 1e-9, -np.inf])
    (tiny,), (mixed,) = (operator.constants for operator in ane.compile(model).operators)
    assert (tiny.name, tiny.zeroed, tiny.infinite) == ("tiny", 1, 0)
    assert (mixed.size, mixed.zeroed, mixed.infinite) == (4, 1, 1)
    assert (mixed.smallest, mixed.largest) == pytest.approx((1e-9, 1e9))


def test_local_functions_and_branches_that_shapes_decide_are_inlined():
    model = onnx.parser.parse_model(f"""{HEADER} g (float[2, 3] x) => (float[2, 3] y) {{
        n = Size(x) six = Constant<value_int=6>() same = Equal(n, six) t = local.Twice(x)
        y = If(same) <then_branch = a () => (float[] r) {{ r = Relu(t) }},
            else_branch = b () => (float[] e) {{ e = Tan(t) }}>
        }} <domain: "local", opset_import: ["" : 17]> Twice (a) => (b) {{ b = Add(a, a) }}""")
    assert agrees(model, {"x": normal(2, 3)}).image.task_count == 1


def test_a_branch_that_the_data_decides_runs_on_the_cpu_with_what_it_captures():
    model = onnx.parser.parse_model(f"""{HEADER} g (float[3] x, bool c) => (float[3] y) {{ t = Relu(x)
        i = If(c) <then_branch = a () => (float[3] r) {{ r = Neg(t) }},
            else_branch = b () => (float[3] e) {{ e = Exp(t) }}>
        y = Add(i, x) }}""")
    agrees(model, {"x": normal(3), "c": np.array(False)}, cpu={"i": "unsupported"})


def test_attention_and_rotary_embedding_are_expanded_onto_the_ane():
    nodes = "r = RotaryEmbedding(q, cos, sin); y = Attention<is_causal=1>(r, k, k)"
    feed = {"q": normal(1, 4, 6, 8), "k": normal(1, 2, 6, 8)}
    check(nodes, feed, 23, 6e-3, cos=np.cos(normal(1, 6, 4)), sin=np.sin(normal(1, 6, 4)))


def test_an_old_opset_that_broadcasts_by_attribute():
    model = build("y = Add<broadcast=1>(x, b)", {"x": normal(2, 3)}, 6, b=[1.0, 2.0, 3.0])
    assert ane.compile(model).run({"x": np.zeros((2, 3))})["y"].tolist() == [[1, 2, 3]] * 2


def test_outputs_that_are_inputs_constants_or_twins():
    nodes = "a = Identity(x); r = Relu(x); b = Identity(r); k = Neg(c); unused = Tan(x)"
    program = check(nodes, {"x": normal(2, 3), "idle": normal(1)}, outputs="xarbkc", c=[1.5, 2.0])
    assert {op.name for op in program.operators if op.device == "folded"} == {"k", "unused"}


@pytest.mark.parametrize("dtype", [np.float16, np.float64])
def test_models_in_other_float_types(dtype):
    check("m = MatMul(x, w); y = Relu(m)", {"x": normal(3, 8).astype(dtype), "w": normal(8, 4).astype(dtype)})


def test_weights_in_another_file(tmp_path):
    feed = {"x": normal(2, 64)}
    model = build("y = MatMul(x, w)", feed, w=normal(64, 64))
    expected = reference(model, feed)["y"]
    onnx.save(model, tmp_path / "model.onnx", save_as_external_data=True, location="weights.bin")
    np.testing.assert_allclose(ane.compile(tmp_path / "model.onnx").run(feed)["y"], expected, atol=0.02)
