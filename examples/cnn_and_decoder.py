"""Why the Neural Engine suits a CNN and starves on a decoder: python examples/cnn_and_decoder.py

A convolution uses each weight at every position, so few bytes feed many multiply-adds. Decoding uses each weight once
for a token, and the cores wait for KernelDMA.
"""

from pathlib import Path

import numpy as np
import onnx
from onnx import helper, numpy_helper

from delid import ane
from delid.ane.timing import Resource
from delid.ane.timing.decoders import read_config
from delid.ane.timing.language import token_rate
from delid.ane.timing.what_if import bandwidth_factor


def cnn(layers: int = 16, channels: int = 128, size: int = 56) -> onnx.ModelProto:
    weights = np.random.default_rng(0).standard_normal((channels, channels, 3, 3), np.float32) / 24
    nodes = []
    for layer in range(layers):
        nodes.append(helper.make_node("Conv", [f"x{layer}", "w"], [f"sum{layer}"], pads=[1] * 4))
        nodes.append(helper.make_node("Relu", [f"sum{layer}"], [f"x{layer + 1}"]))
    shape = (1, channels, size, size)
    x, y = (helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, shape) for name in ("x0", f"x{layers}"))
    graph = helper.make_graph(nodes, "cnn", [x], [y], [numpy_helper.from_array(weights, "w")])
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)


def main() -> None:
    image = ane.compile(cnn(), chip="m1").estimate()
    rate = token_rate(read_config(Path(__file__).parent / "llama-1b"), image.chip, context=1024)
    calls = {"CNN, one image": image, "decoder, 128 prompt tokens": rate.prefill, "decoder, one new token": rate.decode}
    print(f"{'':28}{'OP/byte':>8}{'TOP/s':>8}{'cores busy':>12}  bound by")
    for name, call in calls.items():
        total, busy = call.total, call.busy()[Resource.CORES]
        print(
            f"{name:28}{total.intensity:8.1f}{total.operations / total.seconds / 1e12:8.2f}{busy:12.0%}  {total.bound}"
        )
    now = rate.decode_tokens_per_second
    factor = bandwidth_factor(rate.decode, 2.5 * now)
    print(
        f"\nDecoding makes {now:.1f} tokens/s. {2.5 * now:.1f} would take {factor:.2f} times the streaming bandwidth."
    )


if __name__ == "__main__":
    main()
