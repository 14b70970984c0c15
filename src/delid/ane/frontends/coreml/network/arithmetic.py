"""Layers that compute element by element, reduce, or multiply matrices."""

from collections.abc import Callable
from functools import reduce
from typing import Any

from delid.ane.frontends.coreml import dims
from delid.ane.frontends.coreml.builder import Builder
from delid.ane.frontends.coreml.network.registry import layer
from delid.ane.frontends.coreml.network.weights import bias_of, weights
from delid.ane.frontends.coreml.ops import OPERATORS, elementwise, linear, normalisation, reduction
from delid.ane.frontends.coreml.ops.registry import Operator, Tensors, choose
from delid.ane.frontends.coreml.tensor import BOOL, INT, Tensor, constant
from delid.ane.frontends.coreml.values import enum_name

# Layers with no parameters, and the MIL operators that they are.
_SAME_IN_MIL = "ceil floor sign round exp2 sin cos tan asin acos atan sinh cosh tanh atanh erf"
_PLAIN = {
    **{name: name for name in _SAME_IN_MIL.split()},
    "addBroadcastable": "add",
    "subtractBroadcastable": "sub",
    "multiplyBroadcastable": "mul",
    "divideBroadcastable": "real_div",
    "floorDivBroadcastable": "floor_div",
    "modBroadcastable": "mod",
    "powBroadcastable": "pow",
    "minBroadcastable": "minimum",
    "maxBroadcastable": "maximum",
    "whereBroadcastable": "select",
}
_COMPARISONS = {
    "equal": "equal",
    "notEqual": "not_equal",
    "lessThan": "less",
    "lessEqual": "less_equal",
    "greaterThan": "greater",
    "greaterEqual": "greater_equal",
}
_LOGIC = {f"logical{name}": f"logical_{name.lower()}" for name in ("And", "Or", "Xor", "Not")}
_ACTIVATIONS = {
    **{name: name for name in ("tanh", "sigmoid", "softsign", "softplus")},
    "linear": "linear_activation",
    "ReLU": "relu",
    "leakyReLU": "leaky_relu",
    "thresholdedReLU": "thresholded_relu",
    "scaledTanh": "scaled_tanh",
    "sigmoidHard": "sigmoid_hard",
    "ELU": "elu",
}
_PER_CHANNEL_ACTIVATIONS: dict[str, Callable[..., Tensor]] = {
    "PReLU": elementwise.prelu,
    "parametricSoftplus": elementwise.softplus_parametric,
}
# The layer, its mode in the older `reduce` layer, and the MIL operator.
_REDUCTIONS = (
    ("reduceL1", "L1", "reduce_l1_norm"),
    ("reduceL2", "L2", "reduce_l2_norm"),
    ("reduceMax", "MAX", "reduce_max"),
    ("reduceMin", "MIN", "reduce_min"),
    ("reduceSum", "SUM", "reduce_sum"),
    ("reduceProd", "PROD", "reduce_prod"),
    ("reduceMean", "AVG", "reduce_mean"),
    ("reduceSumSquare", "SUMSQUARE", "reduce_sum_square"),
    ("reduceLogSum", None, "reduce_log_sum"),
    ("reduceLogSumExp", None, "reduce_log_sum_exp"),
)
_REDUCED_AXES = {"CHW": [-3, -2, -1], "HW": [-2, -1], "C": [-3], "H": [-2], "W": [-1]}


def _plain(operator: Operator) -> Operator:
    return lambda g, p, *inputs: operator(g, *inputs)


def _comparison(operator: Operator) -> Operator:
    return lambda g, p, x, y=None: operator(g, x, y or constant(p.alpha))


def _logic(operator: Operator) -> Operator:
    return lambda g, p, *inputs: operator(g, *(dims.cast(g, x, BOOL) for x in inputs))


def _reduction(operator: Callable[..., Any]) -> Operator:
    return lambda g, p, x: dims.at_least_vector(g, operator(g, x, [] if p.reduceAll else list(p.axes), p.keepDims))


def _position(operator: Callable[..., Any]) -> Operator:
    return lambda g, p, x: dims.at_least_vector(g, operator(g, x, p.axis, not p.removeDim))


for _table, _adapt in (
    (_PLAIN, _plain),
    (_COMPARISONS, _comparison),
    (_LOGIC, _logic),
    ({kind: operator for kind, _, operator in _REDUCTIONS}, _reduction),
    ({"argMax": "reduce_argmax", "argMin": "reduce_argmin"}, _position),
):
    for _kind, _operator in _table.items():
        layer(_kind)(_adapt(OPERATORS[_operator]))
layer("asinh")(lambda g, p, x: g("Asinh", x))
layer("acosh")(lambda g, p, x: g("Acosh", x))


@layer("activation")
def activation(g: Builder, p: Any, x: Tensor) -> Tensor | Tensors:
    kind = p.WhichOneof("NonlinearityType")
    settings = getattr(p, kind)
    factors = {field.name: getattr(settings, field.name) for field in settings.DESCRIPTOR.fields}
    factors = {name: value if isinstance(value, float) else weights(value) for name, value in factors.items()}
    if kind in _PER_CHANNEL_ACTIVATIONS:  # Their channels are axis -3 at any rank.
        return dims.on_images(g, x, lambda images: _PER_CHANNEL_ACTIVATIONS[kind](g, images, **factors))
    return OPERATORS[choose(_ACTIVATIONS, kind, "activation")](g, x, **factors)


@layer("unary")
def unary(g: Builder, p: Any, x: Tensor) -> Tensor | Tensors:
    x = elementwise.linear_activation(g, x, p.scale or 1.0, p.shift)
    kind = enum_name(p, "type").lower()
    if kind == "power":
        return g("Pow", x, p.alpha)
    if kind == "threshold":
        return elementwise.threshold(g, x, p.alpha)
    if kind in ("rsqrt", "inverse", "log"):
        return OPERATORS[kind](g, x, p.epsilon)
    return OPERATORS[kind](g, x)


@layer("gelu")
def gelu(g: Builder, p: Any, x: Tensor) -> Tensor:
    return elementwise.gelu(g, x, enum_name(p, "mode"))


@layer("clip")
def clip(g: Builder, p: Any, x: Tensor) -> Tensor:
    return elementwise.clip(g, x, p.minVal, p.maxVal)


@layer("clampedReLU")
def clamped_relu(g: Builder, p: Any, x: Tensor) -> Tensor:
    return elementwise.clamped_relu(g, x, p.alpha, p.beta)


def _combined(g: Builder, op_type: str, inputs: Tensors) -> Tensor:
    return reduce(lambda a, b: g(op_type, a, b), inputs)


@layer("add")
def add(g: Builder, p: Any, *inputs: Tensor) -> Tensor:
    return g("Add", inputs[0], p.alpha) if len(inputs) == 1 else _combined(g, "Add", inputs)


@layer("multiply")
def multiply(g: Builder, p: Any, *inputs: Tensor) -> Tensor:
    return g("Mul", inputs[0], p.alpha) if len(inputs) == 1 else _combined(g, "Mul", inputs)


layer("average")(lambda g, p, *inputs: g("Mul", _combined(g, "Add", inputs), 1 / len(inputs)))
layer("max")(lambda g, p, *inputs: _combined(g, "Max", inputs))
layer("min")(lambda g, p, *inputs: _combined(g, "Min", inputs))


def _over_image(stored: Any, shape: Any) -> Tensor:
    """Weights of shape [1], [C], [1, H, W] or [C, H, W]."""
    return weights(stored, [*shape, 1, 1][:3])


@layer("bias")
def bias(g: Builder, p: Any, x: Tensor) -> Tensor:
    return g("Add", x, _over_image(p.bias, p.shape))


@layer("scale")
def scale(g: Builder, p: Any, x: Tensor) -> Tensor:
    scaled = g("Mul", x, _over_image(p.scale, p.shapeScale))
    return g("Add", scaled, _over_image(p.bias, p.shapeBias)) if p.hasBias else scaled


@layer("reduce")
def reduce_(g: Builder, p: Any, x: Tensor) -> Tensor | Tensors:
    mode, axes = enum_name(p, "mode"), _REDUCED_AXES[enum_name(p, "axis")]
    if mode == "ARGMAX":
        (axis,) = axes
        return g("ArgMax", x, axis=axis)
    if mode == "LOGSUM":
        return g("ReduceSum", elementwise.log(g, x, p.epsilon), axes)
    return OPERATORS[choose({old: operator for _, old, operator in _REDUCTIONS}, mode, "mode")](g, x, axes, True)


@layer("cumSum")
def cumulative_sum(g: Builder, p: Any, x: Tensor, axis: Tensor | None = None) -> Tensor:
    return reduction.cumsum(g, x, int(axis.array.item()) if axis else p.axis, p.excludeFinalSum, p.reverse)


@layer("topK")
def top_k(g: Builder, p: Any, x: Tensor, k: Tensor | None = None) -> Tensors:
    return reduction.topk(g, x, k or constant(p.K), p.axis, p.useBottomK)


@layer("argSort")
def argument_sort(g: Builder, p: Any, x: Tensor) -> Tensor:
    return reduction.argsort(g, x, p.axis, not p.descending)


layer("softmax")(lambda g, p, x: normalisation.softmax(g, x, -3))
layer("softmaxND")(lambda g, p, x: normalisation.softmax(g, x, p.axis))


@layer("layerNormalization")
def layer_normalisation(g: Builder, p: Any, x: Tensor) -> Tensor:
    gamma, beta = (weights(stored, p.normalizedShape) for stored in (p.gamma, p.beta))
    return normalisation.layer_norm(g, x, range(-len(p.normalizedShape), 0), gamma, beta, p.eps)


@layer("dot")
def dot(g: Builder, p: Any, x: Tensor, y: Tensor) -> Tensor:
    if p.cosineSimilarity:
        x, y = (normalisation.l2_norm(g, each, 0.0) for each in (x, y))
    return g("ReduceSum", g("Mul", x, y), [-3, -2, -1])


@layer("innerProduct")
def inner_product(g: Builder, p: Any, x: Tensor) -> Tensor:
    """From rank 4 on, it reads the last three axes as one."""
    matrix, offset = weights(p.weights, [p.outputChannels, p.inputChannels]), bias_of(p, p.outputChannels)
    if x.rank < 4:
        return linear.linear(g, x, matrix, offset)
    result = linear.linear(g, dims.reshape(g, x, [-1, p.inputChannels]), matrix, offset)
    return dims.reshape(g, result, [*dims.dims(g, x)[:-3], p.outputChannels, 1, 1])


@layer("batchedMatmul")
def batched_matmul(g: Builder, p: Any, x: Tensor, y: Tensor | None = None) -> Tensor:
    if y is not None:
        return linear.matmul(g, x, y, p.transposeA, p.transposeB)
    rows = p.weightMatrixSecondDimension
    return linear.linear(g, x, weights(p.weights, [rows, p.weightMatrixFirstDimension]), bias_of(p, rows))


def _embedded(g: Builder, p: Any, indices: Tensor, shape: list[int]) -> Tensor:
    vectors = g("Gather", weights(p.weights, shape).transposed(), dims.cast(g, indices, INT))
    return g("Add", vectors, bias_of(p, shape[0])) if p.hasBias else vectors


@layer("embedding", takes_integers=True)
def embedding(g: Builder, p: Any, x: Tensor) -> Tensor:
    vectors = _embedded(g, p, dims.reshape(g, x, [-1]), [p.outputChannels, p.inputDim])
    return dims.reshape(g, vectors, [*dims.dims(g, x)[:-3], p.outputChannels, 1, 1])


@layer("embeddingND", takes_integers=True)
def embedding_nd(g: Builder, p: Any, x: Tensor) -> Tensor:
    return _embedded(g, p, g("Squeeze", x, [-1]), [p.embeddingSize, p.vocabSize])
