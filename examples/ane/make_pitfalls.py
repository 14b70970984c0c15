"""Write five small models that each meet one of the ANE's pitfalls, and their inputs, beside this file."""

from pathlib import Path

import numpy as np
import onnx
import onnx.parser

HERE = Path(__file__).parent


def save(name, text, x, **weights):
    model = onnx.parser.parse_model(f'<ir_version: 8, opset_import: ["": 17]> {name} {text}')
    for key, value in weights.items():
        model.graph.initializer.append(onnx.numpy_helper.from_array(np.float32(value), key))
    for node in model.graph.node:
        node.name = node.output[0]
    onnx.save(model, HERE / f"{name}.onnx")
    np.savez_compressed(HERE / f"{name}.npz", x=np.float32(x))


def main():
    rng = np.random.default_rng(0)

    # An ordinary row, a row with one of a language model's outliers, and a row of padding.
    rows = rng.standard_normal((3, 64))
    rows[1, 7], rows[2] = 300, 0
    rmsnorm = """(float[3, 64] x) => (float[3, 64] y) {
        square = Mul(x, x)
        mean = ReduceMean<axes = [-1]>(square)
        shifted = Add(mean, eps)
        rms = Sqrt(shifted)
        y = Div(x, rms)
    }"""
    save("rmsnorm", rmsnorm, rows, eps=1e-12)

    # The sums are 32000, 38400 and 51200. fp16 holds them all, and the accumulator only the first.
    accumulator = "(float[3, 64] x) => (float[3, 16] y) { y = MatMul(x, w) }"
    save("accumulator", accumulator, np.tile([[250], [300], [400]], 64), w=np.full((64, 16), 2))

    # Window attention's shuffle has rank 6.
    fallback = """(float[1, 8, 8, 8] x) => (float[1, 8, 4] y)
        <int64[6] six = {1, 8, 2, 4, 2, 4}, int64[4] four = {1, 8, 8, 8}, int64[3] flat = {1, 8, 64}, int64[1] k = {4}>
    {
        stem = Conv(x, w)
        windows = Reshape(stem, six)
        shuffled = Transpose<perm = [0, 1, 2, 4, 3, 5]>(windows)
        merged = Reshape(shuffled, four)
        mixed = Conv(merged, w)
        tokens = Reshape(mixed, flat)
        best, where = TopK(tokens, k)
        y = Sigmoid(best)
    }"""
    save("fallback", fallback, rng.standard_normal((1, 8, 8, 8)), w=rng.standard_normal((8, 8, 1, 1)) * 0.3)

    softplus = """(float[1, 32, 8, 8] x) => (float[1, 32, 8, 8] y, float[1, 32, 8, 8] y_fixed) {
        y = Softplus(x)
        size = Abs(x)
        negated = Neg(size)
        small = Exp(negated)
        near_one = Add(small, one)
        tail = Log(near_one)
        ramp = Relu(x)
        y_fixed = Add(ramp, tail)
    }"""
    save("softplus_cliff", softplus, np.tile([0, 5, 10, 10.375, 10.40625, 11, 12, 15], (1, 32, 8, 1)), one=1)

    # 4096 x 2048 fp16 weights are exactly 1 MiB for each of the 16 cores.
    bandwidth = """(float[1, 2048, 1, 1] x) => (float[1, 4096, 1, 1] y_notch, float[1, 4352, 1, 1] y_clear)
        <int64[4] notch = {4096, 2048, 1, 1}, int64[4] clear = {4352, 2048, 1, 1}>
    {
        w_notch = ConstantOfShape<value = float[1] {0.0009765625}>(notch)
        y_notch = Conv(x, w_notch)
        w_clear = ConstantOfShape<value = float[1] {0.0009765625}>(clear)
        y_clear = Conv(x, w_clear)
    }"""
    save("decode_bandwidth", bandwidth, np.ones((1, 2048, 1, 1)))


if __name__ == "__main__":
    main()
