"""Applying a table: linear interpolation between knots, after the indexing mode has reduced the input's range.

The rounding inside the real interpolator is not known. This one is exact, and rounds once at the end.
"""

from functools import lru_cache

import numpy as np
from numpy.typing import ArrayLike, NDArray

from delid.ane.descriptor.tables import KNOTS, Indexing, Symmetry, Table
from delid.ane.engine.halves import EVERY_HALF, Doubles, Halves, narrow, remap, widen

_LAST = KNOTS - 1
_KNOT_OF_ZERO = {Indexing.POSITIVE: 0, Indexing.CENTRED: _LAST // 2, Indexing.NEGATIVE: _LAST}


def evaluate(table: Table, x: Halves) -> Halves:
    if x.size < EVERY_HALF.size // 64:
        return _compute(table, x).reshape(x.shape)
    return remap(x, _outputs(table))


def knot_inputs(table: Table) -> Doubles:
    """The inputs that fall on the knots in use, where range reduction leaves an input as it is."""
    steps = np.ldexp(np.arange(KNOTS, dtype=np.float64) - _KNOT_OF_ZERO.get(table.indexing, 0), -table.resolution)
    if table.indexing in (Indexing.FRACTION, Indexing.INTEGER):
        return steps[:0]
    if table.indexing in (Indexing.SQRT, Indexing.RSQRT):
        return steps[steps >= 0.5]
    return steps + 0.5 if table.indexing in (Indexing.LOG2, Indexing.RECIPROCAL) else steps


@lru_cache(maxsize=64)
def _outputs(table: Table) -> Halves:
    return _compute(table, EVERY_HALF)


def _compute(table: Table, halves: Halves) -> Halves:
    signed = widen(halves)
    x = np.abs(signed) if table.symmetry is Symmetry.ODD else signed
    (low, high), (below, above) = _read(table.limits), _read(table.beyond)
    with np.errstate(over="ignore", invalid="ignore"):
        y = np.select([x <= low, x >= high], [below, above], _within_limits(table, x))
    if table.symmetry is not Symmetry.NONE:
        y = np.where(signed < 0, -y if table.symmetry is Symmetry.ODD else 0.0, y)
    return narrow(y)


def _read(values: ArrayLike) -> Doubles:
    return widen(np.asarray(values, np.float16))


def _within_limits(table: Table, x: Doubles) -> Doubles:
    knots = _read(table.knots)

    def interpolate(offset: Doubles, origin: int = 0) -> Doubles:
        return np.asarray(np.interp(np.ldexp(offset, table.resolution) + origin, np.arange(KNOTS), knots))

    mantissa: Doubles
    exponent: NDArray[np.int32]
    mantissa, exponent = np.frexp(x)
    match table.indexing:
        case Indexing.FRACTION:
            return x - np.floor(x)
        case Indexing.INTEGER:
            return np.floor(x)
        case Indexing.EXP2:
            return np.ldexp(interpolate(x - np.floor(x)), np.floor(x).astype(np.int32))
        case Indexing.LOG2:
            return interpolate(mantissa - 0.5) + exponent
        case Indexing.RECIPROCAL:
            return np.ldexp(interpolate(mantissa - 0.5), -exponent)
        case Indexing.SQRT | Indexing.RSQRT:
            root = interpolate(np.ldexp(mantissa, exponent % 2))
            return np.asarray(np.ldexp(root, exponent // 2 * (1 if table.indexing is Indexing.SQRT else -1)))
    origin = _KNOT_OF_ZERO[table.indexing]
    position = np.ldexp(x, table.resolution) + origin
    left, right = (slope * x + intercept for slope, intercept in (_read(table.left), _read(table.right)))
    return np.asarray(np.select([position < 0, position > _LAST], [left, right], interpolate(x, origin)))
