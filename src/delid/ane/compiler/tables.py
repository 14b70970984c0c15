"""The lookup tables of the activation functions.

The named ones hold the values that Apple's compiler emits for the M1, read from the programs in eiln/ane
(`anec/kernels.tar.gz`) and, for the sigmoid, tinygrad (`ane/ops/sigmoid.hwx`). `fit` makes the others.
"""

import math
from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

from delid.ane.compiler.rounding import to_fp16
from delid.ane.descriptor import Indexing, Symmetry, Table

Function = Callable[[NDArray[np.float64]], NDArray[np.float64]]

SELU_ALPHA, SELU_GAMMA = 1.6732632, 1.050701

_INF = math.inf
_KNOT = np.arange(33.0)
_FIRST_ROOT_KNOT = 8
_NO_KNOTS = (0.0,) * 33


def _half(values: NDArray[np.float64]) -> tuple[float, ...]:
    return tuple(to_fp16(values).tolist())


def _root_knots(exponent: float) -> tuple[float, ...]:
    return (0.0,) * _FIRST_ROOT_KNOT + _half((_KNOT[_FIRST_ROOT_KNOT:] / 16) ** exponent)


TANH = Table(_half(np.tanh(_KNOT / 8)), 3, symmetry=Symmetry.ODD, limits=(0, 4), beyond=(0, 1), right=(0, 1))
SIGMOID = Table(
    _half(1 / (1 + np.exp(8 - _KNOT / 2))),
    1,
    Indexing.CENTRED,
    limits=(-9.9375, 8.32),
    beyond=(0, 1),
    left=(0.0001731, 0.00172),
    right=(0.001524, 0.9873),
)
# Apple's SiLU takes its sigmoid from this finer table, and adds one half in the next task.
SIGMOID_LESS_HALF = Table(
    _half(np.tanh(_KNOT / 8) / 2), 2, symmetry=Symmetry.ODD, limits=(-1, 10), beyond=(0, 0.5), right=(2**-13, 0.4988)
)
# Apple fitted these knots; they are not samples of the function.
_GELU_KNOTS = (
    *(0.0, -0.000399, -0.0007553, -0.001792, -0.003876, -0.00794, -0.01513, -0.02704, -0.0449, -0.06964, -0.10004),
    *(-0.1324, -0.1599, -0.1724, -0.1567, -0.1064, -0.000754, 0.1436, 0.3433, 0.5776, 0.84, 1.117, 1.4, 1.681),
    *(1.955, 2.223, 2.484, 2.742, 2.996, 3.248, 3.5, 3.75, 4.0),
)
GELU = Table(_half(np.array(_GELU_KNOTS)), 2, Indexing.CENTRED, limits=(-4.398, _INF), beyond=(0, _INF), right=(1, 0))
EXP2 = Table(_half(2 ** (_KNOT / 32)), 5, Indexing.EXP2, limits=(-25, 16), beyond=(0, _INF))
LOG2 = Table(
    _half(np.log2(0.5 + _KNOT / 64)), 6, Indexing.LOG2, Symmetry.POSITIVE_ONLY, limits=(0, _INF), beyond=(-_INF, 0)
)
RECIPROCAL = Table(
    _half(1 / (0.5 + _KNOT / 64)), 6, Indexing.RECIPROCAL, Symmetry.ODD, limits=(0, _INF), beyond=(_INF, 0)
)
SQRT = Table(_root_knots(0.5), 4, Indexing.SQRT, Symmetry.POSITIVE_ONLY, limits=(0, _INF), beyond=(0, _INF))
RSQRT = Table(_root_knots(-0.5), 4, Indexing.RSQRT, Symmetry.POSITIVE_ONLY, limits=(0, _INF), beyond=(_INF, 0))
ATAN_NEAR = Table(
    _half(np.arctan(_KNOT / 16)),
    4,
    symmetry=Symmetry.ODD,
    limits=(0, 2),
    beyond=(0, 1.1074),
    left=(1, 0),
    right=(0, 1.1074),
)
ATAN_FAR = Table(
    _half(np.arctan(_KNOT * 2) - np.arctan(2)),
    -1,
    symmetry=Symmetry.ODD,
    limits=(2, 2000),
    beyond=(0, 0.4631),
    right=(7.8e-6, 0.448),
)
FRACTION = Table(_NO_KNOTS, 0, Indexing.FRACTION, Symmetry.ODD, limits=(-_INF, _INF), beyond=(0, 0))
TRUNCATE = Table(_NO_KNOTS, 5, Indexing.INTEGER, Symmetry.ODD, limits=(-_INF, _INF), beyond=(-_INF, _INF))
IS_POSITIVE = Table.lines((0, 0), (0, 1), (-(2.0**-24), 2.0**-24), (0, 1))
SIGN = Table(_NO_KNOTS, 0x40, symmetry=Symmetry.ODD, limits=(0, 1), beyond=(0, 1), right=(0, 1))


def clip(low: float, high: float, slope: float = 1.0, intercept: float = 0.0) -> Table:
    """`slope * x + intercept`, kept between `low` and `high`. The slope is not zero."""
    (first, below), (last, above) = sorted(((bound - intercept) / slope, bound) for bound in (low, high))
    return Table.lines((slope, intercept), (slope, intercept), (first, last), (below, above))


def leaky(slope: float) -> Table:
    return Table.lines((slope, 0), (1, 0), (-_INF, _INF), (-_INF * np.sign(slope) if slope else 0, _INF))


def exponential_unit(alpha: float, gamma: float = 1.0) -> Table:
    """`gamma * alpha * (e^x - 1)` below zero and `gamma * x` above, rounded at each step as Apple's SELU is."""
    alpha, gamma = _half(np.array([alpha, gamma]))
    knots = _half(gamma * np.array(_half(alpha * np.expm1(_KNOT / 4 - 8))))
    floor, rise = -alpha * gamma, (gamma, 0)
    return Table(knots, 2, Indexing.NEGATIVE, limits=(-8, _INF), beyond=(floor, _INF), left=(0, floor), right=rise)


def fit(function: Function, resolution: int, symmetry: Symmetry = Symmetry.NONE) -> Table:
    """A table from 0 up, with knots 2^-resolution apart, whose interpolation is nearest in least squares.

    Both ends are exact, and past the last knot the table stays level.
    """
    positions = np.linspace(0, 32, 32 * 16 + 1)
    weights = np.maximum(0, 1 - np.abs(positions[:, None] - _KNOT))
    wanted = function(positions / 2.0**resolution)
    ends = wanted[[0, -1]]
    inner = np.linalg.lstsq(weights[:, 1:-1], wanted - weights[:, [0, -1]] @ ends, rcond=None)[0]
    knots = _half(np.concatenate([ends[:1], inner, ends[1:]]))
    first, last = knots[0], knots[-1]
    return Table(knots, resolution, symmetry=symmetry, beyond=(first, last), left=(0, first), right=(0, last))


APPLE_TABLES = {
    "tanh": TANH,
    "sigmoid": SIGMOID,
    "sigmoid - 0.5": SIGMOID_LESS_HALF,
    "gelu": GELU,
    "selu": exponential_unit(SELU_ALPHA, SELU_GAMMA),
    "2^x": EXP2,
    "log2": LOG2,
    "reciprocal": RECIPROCAL,
    "sqrt": SQRT,
    "rsqrt": RSQRT,
    "atan up to 2": ATAN_NEAR,
    "atan beyond 2": ATAN_FAR,
    "fraction": FRACTION,
    "integer part": TRUNCATE,
    "step": IS_POSITIVE,
    "sign": SIGN,
    "relu6": clip(0, 6),
    "hardtanh": clip(-1, 1),
    "leaky relu": leaky(0.01),
}
