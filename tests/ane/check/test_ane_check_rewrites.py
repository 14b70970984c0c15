"""A rewrite keeps the model's function, at any batch size, and cures it on the ANE."""

import numpy as np
import onnx
import onnxruntime
import pytest
from check_support import model, normal, serious

from delid.ane.check import check_model

FORMS = {
    "pow and reciprocal": (
        18,
        "s = Pow(x, two)  m = ReduceMean(s, last)  e = Add(eps, m)  r = Sqrt(e)  i = Reciprocal(r)  y = Mul(x, i)",
    ),
    "negative power": (13, "s = Mul(x, x)  m = ReduceSum(s, last)  r = Pow(m, minus_half)  y = Mul(x, r)"),
    "without keepdims": (
        17,
        "s = Mul(x, x)  m = ReduceMean<axes = [1], keepdims = 0>(s) r = Sqrt(m) u = Unsqueeze(r, last) y = Div(x, u)",
    ),
    "sum of squares": (17, "m = ReduceSumSquare<axes = [1]>(x)  e = Add(m, eps)  r = Sqrt(e)  y = Div(x, r)"),
    "l2 norm": (18, "r = ReduceL2(x, last)  y = Div(x, r)"),
    "lp normalisation": (17, "y = LpNormalization(x)"),
    "mish": (18, "y = Mish(x)"),
    "spelt-out softplus": (17, "small = Mul(x, tenth)  e = Exp(small)  a = Add(one, e)  y = Log(a)"),
    "gemm with a bias": (17, "y = Gemm(x, w, b)"),
    "weights at run time": (17, "t = Transpose(x)  h = Mul(t, tenth)  p = MatMul(h, x)  y = Relu(p)"),
}
CONSTANTS = {"two": 2.0, "minus_half": -0.5, "eps": 1e-5, "last": [-1], "one": 1.0, "tenth": 0.1}


def run(graph, x):
    return onnxruntime.InferenceSession(graph.SerializeToString()).run(None, {"x": np.float32(x)})[0]


@pytest.mark.parametrize("form", FORMS)
def test_a_rewrite_keeps_the_function_and_cures_the_model(form):
    opset, body = FORMS[form]
    used = CONSTANTS | {"w": np.full((64, 64), 2.0), "b": normal(64) * 100}
    used = {name: value for name, value in used.items() if f" {name})" in body or f"{name}," in body}
    original = model(f"(float[batch, 64] x) => (float[rows, 64] y) {{ {body} }}", opset, **used)
    before, x = original.SerializeToString(), 330 + normal(4, 64) * 10

    check = check_model(original, {"x": x})
    assert [severity for severity, _, _ in serious(check)] == ["error"]
    assert original.SerializeToString() == before
    repaired = check.repair.model
    onnx.checker.check_model(repaired)
    other = normal(7, 64, seed=1)
    np.testing.assert_allclose(run(repaired, other), run(original, other), rtol=1e-4, atol=1e-4)
    assert check.repair.output_errors["y"] < 3e-3
    assert serious(check_model(repaired, {"x": x})) == []


def test_a_square_that_something_else_reads_is_left_alone():
    text = """(float[4, 8] x) => (float[4, 1] r, float[4, 8] s) {
        s = Mul(x, x)  m = ReduceMean<axes = [1]>(s)  r = Sqrt(m)
    }"""
    assert check_model(model(text), {"x": np.full((4, 8), 300.0)}).repair is None


def test_a_large_constant_that_is_no_mask_is_left_alone():
    assert check_model(model("(float[8] x) => (float[8] y) { y = Mul(x, c) }", c=-1e9)).repair is None
