"""Run a translated model in fp32, so that a front end is tested apart from the ANE."""

import numpy as np
import onnx
import onnxruntime

from delid.ane.frontends import load_model


def run_fp32(source, feed):
    model = load_model(source)
    onnx.checker.check_model(model)
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(model.SerializeToString(), options)
    return dict(zip((value.name for value in model.graph.output), session.run(None, feed), strict=True))


def normal(*shape, seed=0):
    return np.random.default_rng(seed).standard_normal(shape).astype(np.float32)


def relative_error(got, expected):
    return np.linalg.norm(np.float64(got) - expected) / np.linalg.norm(expected)
