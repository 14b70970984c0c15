"""Layers that make or rearrange arrays of any rank."""

from typing import Any

from delid.ane.frontends.coreml import dims
from delid.ane.frontends.coreml.builder import Builder
from delid.ane.frontends.coreml.network.registry import layer
from delid.ane.frontends.coreml.network.weights import weights
from delid.ane.frontends.coreml.ops import elementwise, indexing, layout, slicing
from delid.ane.frontends.coreml.ops.registry import Operator, Tensors
from delid.ane.frontends.coreml.tensor import FLOAT, Tensor, constant
from delid.ane.frontends.coreml.values import enum_name

# Layers that pass integers through unchanged, or use them as indices.
_MOVES: dict[str, Operator] = {
    "copy": lambda g, p, x: x,
    "getShape": lambda g, p, x: layout.shape_(g, x),
    "transpose": lambda g, p, x: layout.transpose(g, x, list(p.axes)),
    "expandDims": lambda g, p, x: layout.expand_dims(g, x, list(p.axes)),
    "flattenTo2D": lambda g, p, x: layout.flatten2d(g, x, p.axis),
    "reshapeStatic": lambda g, p, x: dims.reshape(g, x, list(p.targetShape)),
    "reshapeDynamic": lambda g, p, x, shape: dims.reshape(g, x, dims.items(g, shape)),
    "reshapeLike": lambda g, p, x, like: dims.reshape(g, x, dims.dims(g, like)),
    "rankPreservingReshape": lambda g, p, x: layout.reshape(g, x, constant(list(p.targetShape))),
    "broadcastToStatic": lambda g, p, x: dims.expand(g, x, list(p.targetShape)),
    "broadcastToDynamic": lambda g, p, x, shape: dims.expand(g, x, dims.items(g, shape)),
    "broadcastToLike": lambda g, p, x, like: dims.expand(g, x, dims.dims(g, like)),
    "tile": lambda g, p, x, reps=None: layout.tile(g, x, reps or constant(list(p.reps))),
    "gather": lambda g, p, x, indices: indexing.gather(g, x, indices, p.axis),
    "gatherAlongAxis": lambda g, p, x, indices: indexing.gather_along_axis(g, x, indices, p.axis),
    "gatherND": lambda g, p, x, indices: dims.at_least_vector(g, indexing.gather_nd(g, x, indices)),
    "slidingWindows": lambda g, p, x: indexing.sliding_windows(g, x, p.axis, p.windowSize, p.step or 1),
    "reverseSeq": lambda g, p, x, lengths: indexing.reverse_sequence(g, x, lengths, p.sequenceAxis, p.batchAxis),
}
_ON_FLOATS: dict[str, Operator] = {
    "loadConstantND": lambda g, p: weights(p.data, list(p.shape)),
    "concatND": lambda g, p, *inputs: layout.concat(g, inputs, p.axis, p.interleave),
    "stack": lambda g, p, *inputs: layout.stack(g, inputs, p.axis),
    "whereNonZero": lambda g, p, x: indexing.non_zero(g, x),
    "matrixBandPart": lambda g, p, x: indexing.band_part(g, x, p.numLower, p.numUpper),
    "lowerTriangular": lambda g, p, x: g("Trilu", x, p.k, upper=0),
    "upperTriangular": lambda g, p, x: g("Trilu", x, p.k, upper=1),
}
# Each of these comes in three layers: with the shape as a parameter, as an input, or like an input's.
_MAKERS: dict[str, Operator] = {
    "fill": lambda g, p, shape: layout.fill(g, shape, constant(p.value)),
    "randomNormal": lambda g, p, shape: elementwise.random_normal(g, shape, p.mean, p.stdDev, p.seed),
    "randomUniform": lambda g, p, shape: elementwise.random_uniform(g, shape, p.minVal, p.maxVal, p.seed),
    "randomBernoulli": lambda g, p, shape: elementwise.random_bernoulli(g, shape, p.prob, p.seed),
}
_SCATTERS: dict[str, Operator] = {
    "scatter": indexing.scatter,
    "scatterND": indexing.scatter_nd,
    "scatterAlongAxis": indexing.scatter_along_axis,
}


def _register_maker(name: str, make: Operator) -> None:
    field = "targetShape" if name == "fill" else "outputShape"
    layer(f"{name}Static")(lambda g, p: make(g, p, constant(list(getattr(p, field)))))
    layer(f"{name}Dynamic", takes_integers=True)(make)
    layer(f"{name}Like", takes_integers=True)(lambda g, p, like: make(g, p, layout.shape_(g, like)))


def _scatter(operator: Operator) -> Operator:
    def translate(g: Builder, p: Any, data: Tensor, indices: Tensor, updates: Tensor) -> Tensor | Tensors:
        axis = {"axis": p.axis} if hasattr(p, "axis") else {}
        mode = enum_name(p, "mode").removeprefix("SCATTER_").lower()
        return operator(g, dims.cast(g, data, FLOAT), indices, dims.cast(g, updates, FLOAT), mode=mode, **axis)

    return translate


for _kind, _function in (_MOVES | {kind: _scatter(operator) for kind, operator in _SCATTERS.items()}).items():
    layer(_kind, takes_integers=True)(_function)
for _kind, _function in _ON_FLOATS.items():
    layer(_kind)(_function)
for _kind, _function in _MAKERS.items():
    _register_maker(_kind, _function)


@layer("squeeze", takes_integers=True)
def squeeze(g: Builder, p: Any, x: Tensor) -> Tensor:
    return dims.at_least_vector(g, layout.squeeze(g, x, [] if p.squeezeAll else list(p.axes)))


@layer("reverse", takes_integers=True)
def reverse(g: Builder, p: Any, x: Tensor) -> Tensor:
    axes = [axis for axis, is_reversed in enumerate(p.reverseDim) if is_reversed]
    return layout.reverse(g, x, axes) if axes else x


@layer("splitND", takes_integers=True)
def split(g: Builder, p: Any, x: Tensor) -> Tensors:
    return layout.split(g, x, p.axis, p.numSplits, constant(list(p.splitSizes)) if p.splitSizes else None)


def _sliced(g: Builder, p: Any, x: Tensor, begin: Tensor, end: Tensor) -> Tensor:
    masks = (list(mask) for mask in (p.beginMasks, p.endMasks, p.squeezeMasks))
    return dims.at_least_vector(g, slicing.slice_by_index(g, x, begin, end, list(p.strides), *masks))


@layer("sliceStatic", takes_integers=True)
def slice_static(g: Builder, p: Any, x: Tensor) -> Tensor:
    return _sliced(g, p, x, constant(list(p.beginIds)), constant(list(p.endIds)))


@layer("sliceDynamic", takes_integers=True)
def slice_dynamic(g: Builder, p: Any, x: Tensor, begin: Tensor, *more: Tensor) -> Tensor:
    if len(more) > 1:
        raise NotImplementedError("its strides or masks are inputs")
    return _sliced(g, p, x, begin, more[0] if more else constant(list(p.endIds)))


@layer("sliceBySize", takes_integers=True)
def slice_by_size(g: Builder, p: Any, x: Tensor, begin: Tensor) -> Tensor:
    (start,) = dims.items(g, begin)
    return g("Gather", x, dims.positions(g, p.size, start), axis=p.axis)


@layer("constantPad")
def constant_pad(g: Builder, p: Any, x: Tensor, amounts: Tensor | None = None) -> Tensor:
    sizes = dims.items(g, amounts) if amounts else list(p.padAmounts)
    if p.padToGivenOutputSizeMode:  # An amount is then the size to reach by padding that side.
        for side, size in enumerate(sizes):
            missing = dims.compute(g, "Sub", size, dims.dim(g, x, side // 2))
            sizes[side] = max(missing, 0) if isinstance(missing, int) else g("Max", missing, 0)
    return layout.pad_(g, x, dims.vector(g, sizes), "constant", p.value)


@layer("oneHot", takes_integers=True)
def one_hot(g: Builder, p: Any, indices: Tensor, size: Tensor | None = None) -> Tensor:
    size = size or constant(p.oneHotVectorSize)
    return indexing.one_hot(g, indices, size, p.axis, constant(p.onValue), constant(p.offValue))


@layer("rangeStatic", "rangeDynamic")
def range_(g: Builder, p: Any, *given: Tensor) -> Tensor:
    """The inputs, as far as there are any, are the end, the start and the step."""
    defaults = (constant(value) for value in (getattr(p, "endValue", 0.0), p.startValue, p.stepSizeValue))
    end, start, step = [*given, *list(defaults)[len(given) :]]
    return layout.range_1d(g, start, end, step)
