"""The planar engine: elementwise arithmetic, reductions and pooling.

It covers the whole range of fp16 and rounds ties away from zero. Its inner precision and its order of summing are not
known, so it works in doubles here and rounds once.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from delid.ane.descriptor import Condition, Elementwise, Finish, Function, Padding, Pooling, Reduction
from delid.ane.engine.halves import Doubles, Halves, narrow, widen
from delid.ane.engine.parallel import in_shares
from delid.ane.engine.windows import windows

_FUNCTIONS: dict[Function, Callable[[Doubles, Doubles], Any]] = {
    Function.ADD: np.add,
    Function.MULTIPLY: np.multiply,
    Function.MAX: np.maximum,
    Function.MIN: np.minimum,
    Function.SQUARED_SUM: lambda a, b: np.square(a + b),
}
_COMPARISONS: dict[Condition, np.ufunc] = {
    Condition.EQUAL: np.equal,
    Condition.GREATER: np.greater,
    Condition.GREATER_EQUAL: np.greater_equal,
    Condition.LESS_EQUAL: np.less_equal,
    Condition.LESS: np.less,
    Condition.NOT_EQUAL: np.not_equal,
}
_REDUCTIONS: dict[Reduction, np.ufunc] = {Reduction.SUM: np.add, Reduction.MAX: np.maximum, Reduction.MIN: np.minimum}
_FILLS = {Padding.ZERO: 0.0, Padding.LOWEST: -65536.0, Padding.HIGHEST: 65536.0, Padding.EDGE: None}

_ELEMENT_COST = 16
"""One element takes about as long as this many multiply-adds."""
_SLAB_ELEMENTS = 1 << 15
"""Few enough for their doubles to stay in the host's cache."""


def elementwise(operation: Elementwise, first: Halves, second: Halves | None = None) -> Halves:
    shape, result = operation.shape, np.empty(operation.out, np.float16)
    whole_planes = operation.reduction is not None or operation.function is Function.GAIN_OFFSET
    axis = max((0, 2) if whole_planes else (0, 1, 2, 3), key=shape.__getitem__)

    def compute_slab(start: int, stop: int) -> None:
        slab = (slice(None),) * axis + (slice(start, stop),)
        a, b = (tensor if tensor is None or tensor.shape[axis] == 1 else tensor[slab] for tensor in (first, second))
        assert a is not None
        value = _combine(operation, widen(a), None if b is None else widen(b))
        if operation.reduction is not None:
            full = np.broadcast_to(value, (*shape[:axis], stop - start, *shape[axis + 1 :]))
            value = _REDUCTIONS[operation.reduction].reduce(full, axis=(1, 3, 4), keepdims=True)
        result[slab] = narrow(_finish(operation, value))

    in_shares(shape[axis], shape.size // shape[axis] * _ELEMENT_COST, compute_slab, _SLAB_ELEMENTS * _ELEMENT_COST)
    return result


def pool(operation: Pooling, source: Halves) -> Halves:
    view = windows(widen(source), operation.window, operation.out, _FILLS[operation.padding])
    taps = (view[(..., *tap)] for tap in np.ndindex(operation.window.size))
    value = next(taps).copy()
    for tap in taps:
        _REDUCTIONS[operation.reduction](value, tap, out=value)
    value *= operation.final_scale
    return narrow(np.maximum(value, 0) if operation.relu else value).swapaxes(1, 2)


def _affine(value: Doubles, factor: float, offset: float = 0.0) -> Doubles:
    if factor != 1:
        value = value * factor
    return value + offset if offset else value


def _combine(operation: Elementwise, a: Doubles, b: Doubles | None) -> Doubles:
    value = _affine(np.maximum(a, 0) if operation.first.relu else a, operation.pre_scale)
    sign = -1 if operation.negate_second else 1
    if b is None:
        value = np.square(value) if operation.function is Function.SQUARED_SUM else value
    elif operation.function is Function.GAIN_OFFSET:
        value = (value + sign * b[:, :, :, :1]) * b[:, :, :, -1:]
    else:
        value = _FUNCTIONS[operation.function](value, _affine(b, sign))
    value = _affine(value, operation.scale, operation.bias)
    if operation.condition is Condition.NONE:
        return value
    if operation.condition is Condition.ABS:
        return np.abs(value)
    return np.asarray(_COMPARISONS[operation.condition](value, 0), np.float64)


def _finish(operation: Elementwise, value: Doubles) -> Doubles:
    value = _affine(value, operation.final_scale, operation.epsilon)
    if operation.finish is not Finish.NONE:
        with np.errstate(divide="ignore", invalid="ignore"):
            # Adding zero clears a negative zero, whose reciprocal is positive on silicon.
            value = 1 / (value + 0.0 if operation.finish is Finish.RECIPROCAL else np.sqrt(value + 0.0))
    return np.maximum(value, 0) if operation.relu else value
