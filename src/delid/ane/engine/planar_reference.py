"""The planar engine's arithmetic in plain NumPy. The native code is tested against this.

It covers the whole range of fp16 and rounds ties away from zero, as measured. Its inner precision is fitted to
published checksums (see docs/reference/ane-evidence.md):
an addition that a product or another addition follows keeps 11 bits,
and a sum is a tree of those over each 32 neighbours, whose results add up exactly. All else is exact, and is rounded
once.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from delid.ane.descriptor import Condition, Elementwise, Finish, Function, Reduction
from delid.ane.engine.halves import Doubles, Halves
from delid.ane.engine.reference import narrow, round_away, widen

TREE_WIDTH = 32

_FUNCTIONS: dict[Function, Callable[[Doubles, Doubles], Any]] = {
    Function.ADD: np.add,
    Function.MULTIPLY: np.multiply,
    Function.MAX: np.maximum,
    Function.MIN: np.minimum,
    Function.SQUARED_SUM: lambda a, b: np.square(_eleven_bits(a + b)),
}
_COMPARISONS: dict[Condition, np.ufunc] = {
    Condition.EQUAL: np.equal,
    Condition.GREATER: np.greater,
    Condition.GREATER_EQUAL: np.greater_equal,
    Condition.LESS_EQUAL: np.less_equal,
    Condition.LESS: np.less,
    Condition.NOT_EQUAL: np.not_equal,
}


def elementwise(operation: Elementwise, first: Halves, second: Halves | None = None) -> Halves:
    value = np.broadcast_to(
        _combine(operation, widen(first), None if second is None else widen(second)), operation.shape
    )
    if operation.reduction is not None:
        planes = value.swapaxes(1, 2).reshape(operation.out.size, -1)
        reduce = {Reduction.SUM: _sum, Reduction.MAX: np.max, Reduction.MIN: np.min}[operation.reduction]
        value = np.reshape([reduce(plane) for plane in planes], operation.out)  # type: ignore[operator]
    return narrow(_finish(operation, value))


def _eleven_bits(values: Doubles) -> Doubles:
    """The precision of fp16, without its limits of range."""
    return round_away(values, np.ldexp(1.0, np.frexp(values)[1] - 11))


def _sum(values: Doubles) -> float:
    level = _eleven_bits(np.pad(values, (0, -len(values) % TREE_WIDTH))).reshape(-1, TREE_WIDTH)
    while level.shape[1] > 1:
        level = _eleven_bits(level[:, ::2] + level[:, 1::2])
    return float(np.cumsum(level)[-1])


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
        value = _eleven_bits(value + sign * b[:, :, :, :1]) * b[:, :, :, -1:]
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
