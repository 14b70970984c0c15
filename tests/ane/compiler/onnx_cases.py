"""Small ONNX models from text, and their comparison with onnxruntime."""

import numpy as np
import onnx
import onnx.parser
import onnxruntime

from delid import ane

onnxruntime.set_default_logger_severity(4)


def normal(*shape, scale=1.0, seed=0):
    """Values that fp16 holds exactly, so that rounding the inputs is no part of an error."""
    values = np.random.default_rng([seed, *shape]).standard_normal(shape) * scale
    return np.asarray(values).astype(np.float16).astype(np.float32)


def positive(*shape, seed=0):
    return (np.abs(normal(*shape, seed=seed)) + 0.25).astype(np.float16).astype(np.float32)


def constant(value):
    """Python's floats are float32 here, and its integers int64."""
    array = np.asarray(value)
    return array.astype(np.float32) if array.dtype == np.float64 else array


def build(nodes, feed, opset=17, outputs=("y",), **constants):
    """`nodes` is ONNX text, one node a line or separated by semicolons, or a list of nodes."""
    if isinstance(nodes, str):
        nodes = [onnx.parser.parse_node(line) for line in nodes.replace(";", "\n").splitlines() if line.strip()]
    inputs = [
        onnx.helper.make_tensor_value_info(name, onnx.helper.np_dtype_to_tensor_dtype(value.dtype), value.shape)
        for name, value in feed.items()
    ]
    weights = [onnx.numpy_helper.from_array(constant(value), name) for name, value in constants.items()]
    results = [onnx.ValueInfoProto(name=name) for name in outputs]
    graph = onnx.helper.make_graph(nodes, "case", inputs, results, weights)
    opsets = [onnx.helper.make_opsetid("", opset), onnx.helper.make_opsetid("com.microsoft", 1)]
    return onnx.helper.make_model(graph, opset_imports=opsets, ir_version=10)


def one_node(kind, inputs, **attributes):
    return [onnx.helper.make_node(kind, inputs.split(","), ["y"], **attributes)]


def reference(model, feed):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    session = onnxruntime.InferenceSession(model.SerializeToString(), options)
    return dict(zip((value.name for value in session.get_outputs()), session.run(None, feed), strict=True))


def assert_close(got, expected, tolerance):
    """`tolerance` is a share of the largest expected value."""
    assert (got.shape, got.dtype) == (expected.shape, expected.dtype)
    largest = np.abs(expected[np.isfinite(expected)].astype(np.float64)).max(initial=0.1)
    np.testing.assert_allclose(got.astype(np.float64), expected.astype(np.float64), rtol=0, atol=tolerance * largest)


def agrees(model, feed, tolerance=3e-3, cpu=None, chip="m1"):
    """Compile and run a model, and hold it to onnxruntime. `cpu` maps the nodes that must fall back to their reason."""
    program = ane.compile(model, chip)
    assert {op.name: op.reason.code for op in program.operators if op.reason} == (cpu or {})
    got, expected = program.run(feed), reference(model, feed)
    assert list(got) == list(expected)
    for name, value in got.items():
        assert_close(value, expected[name], tolerance)
    return program


def check(nodes, feed, opset=17, tolerance=3e-3, outputs=("y",), cpu=None, chip="m1", **constants):
    return agrees(build(nodes, feed, opset, outputs, **constants), feed, tolerance, cpu, chip)


def running(program):
    return [operator for operator in program.operators if operator.device != "folded"]
