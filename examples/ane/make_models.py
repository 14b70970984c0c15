"""Write cnn.onnx and encoder.onnx, two small models with random weights, and inputs for each, beside this script."""

from pathlib import Path

import numpy as np
import onnx
import onnx.parser

HERE = Path(__file__).parent
random = np.random.default_rng(0)

CNN = """
cnn (float[1, 3, 32, 32] image) => (float[1, 10] classes) {
    stem = Conv<strides=[2, 2], pads=[1, 1, 1, 1]>(image, stem_weights)
    norm = BatchNormalization(stem, gain, offset, mean, variance)
    relu = Relu(norm)
    depthwise = Conv<group=16, pads=[1, 1, 1, 1]>(relu, depthwise_weights)
    gate = Sigmoid(depthwise)
    pointwise = Conv(gate, pointwise_weights)
    residual = Add(pointwise, relu)
    pool = GlobalAveragePool(residual)
    features = Flatten(pool)
    logits = Gemm<transB=1>(features, head_weights)
    classes = Softmax(logits)
}"""

ENCODER = """
encoder (int64[1, tokens] ids) => (float[1, tokens, 32] hidden)
<int64[4] by_head = {0, 0, 4, 8}, int64[1] last = {-1},
 float root = {2.828427}, float two = {2}, float epsilon = {1e-5}> {
    embedded = Gather(vocabulary, ids)
    mean = ReduceMean(embedded, last)
    centred = Sub(embedded, mean)
    squared = Pow(centred, two)
    variance = ReduceMean(squared, last)
    shifted = Add(variance, epsilon)
    deviation = Sqrt(shifted)
    normed = Div(centred, deviation)
    projected = MatMul(normed, projection)
    heads = Reshape(projected, by_head)
    queries = Transpose<perm=[0, 2, 1, 3]>(heads)
    keys = Transpose<perm=[0, 2, 3, 1]>(heads)
    scores = MatMul(queries, keys)
    scaled = Div(scores, root)
    attention = Softmax(scaled)
    mixed = MatMul(attention, queries)
    by_token = Transpose<perm=[0, 2, 1, 3]>(mixed)
    shape = Shape(embedded)
    merged = Reshape(by_token, shape)
    widened = MatMul(merged, up)
    activated = Gelu(widened)
    narrowed = MatMul(activated, down)
    hidden = Add(narrowed, embedded)
}"""


def normal(*shape, scale=1.0):
    return (random.standard_normal(shape) * scale).astype(np.float32)


def write(text, inputs, **weights):
    model = onnx.parser.parse_model('<ir_version: 9, opset_import: ["" : 20]>' + text)
    model.graph.initializer.extend(onnx.numpy_helper.from_array(value, name) for name, value in weights.items())
    for node in model.graph.node:
        node.name = node.output[0]
    onnx.checker.check_model(model, full_check=True)
    onnx.save(model, HERE / f"{model.graph.name}.onnx")
    np.savez(HERE / f"{model.graph.name}.npz", **inputs)


write(
    CNN,
    {"image": normal(1, 3, 32, 32)},
    stem_weights=normal(16, 3, 3, 3, scale=0.3),
    gain=1 + normal(16, scale=0.1),
    offset=normal(16, scale=0.1),
    mean=normal(16, scale=0.1),
    variance=2 + normal(16, scale=0.1),
    depthwise_weights=normal(16, 1, 3, 3, scale=0.3),
    pointwise_weights=normal(16, 16, 1, 1, scale=0.3),
    head_weights=normal(10, 16, scale=0.3),
)
write(
    ENCODER,
    {"ids": random.integers(0, 100, (1, 12))},
    vocabulary=normal(100, 32),
    projection=normal(32, 32, scale=0.2),
    up=normal(32, 64, scale=0.2),
    down=normal(64, 32, scale=0.1),
)
