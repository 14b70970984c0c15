"""The norms, and softmax."""

import numpy as np

from delid.ane.frontends.coreml import dims
from delid.ane.frontends.coreml.builder import Builder
from delid.ane.frontends.coreml.ops.elementwise import plus_epsilon
from delid.ane.frontends.coreml.ops.registry import Ints, mil
from delid.ane.frontends.coreml.tensor import Tensor, constant


def _filled(g: Builder, given: Tensor | None, value: float, x: Tensor, axes: Ints) -> Tensor:
    """The given parameter, or `value` at each position along some axes of `x`."""
    if given is not None:
        return given
    shape = dims.vector(g, [dims.dim(g, x, axis) for axis in axes])
    if shape.value is not None:
        return constant(np.full(shape.value, value))
    return dims.expand(g, constant(value), dims.items(g, shape))


@mil
def softmax(g: Builder, x: Tensor, axis: int = -1) -> Tensor:
    return g("Softmax", x, axis=axis)


@mil
def batch_norm(
    g: Builder,
    x: Tensor,
    mean: Tensor,
    variance: Tensor,
    gamma: Tensor | None = None,
    beta: Tensor | None = None,
    epsilon: float = 1e-5,
) -> Tensor:
    gamma, beta = _filled(g, gamma, 1.0, x, [1]), _filled(g, beta, 0.0, x, [1])
    return g("BatchNormalization", x, gamma, beta, mean, variance, epsilon=epsilon)


@mil
def instance_norm(
    g: Builder, x: Tensor, gamma: Tensor | None = None, beta: Tensor | None = None, epsilon: float = 1e-5
) -> Tensor:
    gamma, beta = _filled(g, gamma, 1.0, x, [1]), _filled(g, beta, 0.0, x, [1])
    return g("InstanceNormalization", x, gamma, beta, epsilon=epsilon)


@mil
def layer_norm(
    g: Builder,
    x: Tensor,
    axes: Ints = (),
    gamma: Tensor | None = None,
    beta: Tensor | None = None,
    epsilon: float = 1e-5,
) -> Tensor:
    axes = sorted(axis % x.rank for axis in axes or range(x.rank))
    gamma, beta = _filled(g, gamma, 1.0, x, axes), _filled(g, beta, 0.0, x, axes)
    # ONNX normalises the last axes only.
    order = [axis for axis in range(x.rank) if axis not in axes] + axes
    is_in_order = order == sorted(order)
    moved = x if is_in_order else g("Transpose", x, perm=order)
    result = g("LayerNormalization", moved, gamma, beta, axis=-len(axes), epsilon=epsilon)
    return result if is_in_order else g("Transpose", result, perm=np.argsort(order).tolist())


@mil
def l2_norm(g: Builder, x: Tensor, epsilon: float = 1e-6) -> Tensor:
    total = g("ReduceSum", g("Mul", x, x), [-3, -2, -1])
    return g("Div", x, g("Sqrt", plus_epsilon(g, total, epsilon)))


@mil
def local_response_norm(
    g: Builder, x: Tensor, size: int, alpha: float = 1e-4, beta: float = 0.75, k: float = 1.0
) -> Tensor:
    if x.rank == 4 and size % 2:
        return g("LRN", x, size=size, alpha=alpha, beta=beta, bias=k)
    # onnxruntime's LRN takes only images and odd sizes, so pool along the channels.
    batch, channels, *_ = shape = dims.dims(g, x)
    squares = dims.reshape(g, g("Mul", x, x), [batch, 1, channels, -1])
    pads = [size // 2, 0, (size - 1) // 2, 0]
    mean = dims.reshape(g, g("AveragePool", squares, kernel_shape=[size, 1], pads=pads, count_include_pad=1), shape)
    return g("Div", x, g("Pow", g("Add", g("Mul", mean, alpha), k), beta))
