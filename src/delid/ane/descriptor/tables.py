"""The 128-byte lookup table of the cores' post-processing.

The values come from Apple's programs. What each halfword does is inferred from them.
"""

import math
import struct
from dataclasses import dataclass
from enum import IntEnum

import numpy as np

from delid.core.bitfields import EncodingError
from delid.core.errors import UnsupportedError

TABLE_BYTES = 128
KNOTS = 33
NO_KNOTS = 0x40
"""The resolution of a table whose knots lie so close together that only its two lines are used."""

_LAYOUT = struct.Struct("<41ehH42x")

Pair = tuple[float, float]


class Indexing(IntEnum):
    """How an input finds its place among the knots."""

    POSITIVE = 0
    CENTRED = 1
    NEGATIVE = 2
    FRACTION = 3
    INTEGER = 4
    SQRT = 5
    RSQRT = 6
    RECIPROCAL = 7
    LOG2 = 9
    EXP2 = 10


class Symmetry(IntEnum):
    NONE = 0x00
    ODD = 0x60
    POSITIVE_ONLY = 0xC0
    """A negative input gives zero."""


@dataclass(frozen=True)
class Table:
    knots: tuple[float, ...]
    resolution: int
    """Knots lie 2^-resolution apart."""
    indexing: Indexing = Indexing.POSITIVE
    symmetry: Symmetry = Symmetry.NONE
    limits: Pair = (-math.inf, math.inf)
    beyond: Pair = (-math.inf, math.inf)
    """The outputs at and past each limit."""
    left: Pair = (0.0, 0.0)
    """Slope and intercept between the lower limit and the knots."""
    right: Pair = (0.0, 0.0)

    def __post_init__(self) -> None:
        if len(self.knots) != KNOTS:
            raise EncodingError(f"a table has {KNOTS} knots, not {len(self.knots)}")
        for name in ("knots", "limits", "beyond", "left", "right"):
            with np.errstate(over="ignore"):
                halves = np.asarray(getattr(self, name), np.float16)
            object.__setattr__(self, name, tuple(halves.tolist()))

    @staticmethod
    def lines(
        left: Pair, right: Pair, limits: Pair = (-math.inf, math.inf), beyond: Pair = (-math.inf, math.inf)
    ) -> "Table":
        """One line below zero and another above. Zero itself reads a knot, which holds the left intercept."""
        return Table((left[1],) * KNOTS, NO_KNOTS, Indexing.CENTRED, Symmetry.NONE, limits, beyond, left, right)

    @staticmethod
    def from_bytes(data: bytes) -> "Table":
        *halves, resolution, mode = _LAYOUT.unpack(data)
        try:
            indexing, symmetry = Indexing(mode & 0x1F), Symmetry(mode & ~0x1F)
        except ValueError:
            raise UnsupportedError(f"unknown table mode {mode:#x}") from None
        if abs(resolution) > NO_KNOTS:
            raise UnsupportedError(f"unknown table resolution {resolution}")
        limits, beyond, left, right = ((halves[at], halves[at + 1]) for at in (0, 2, 37, 39))
        return Table(tuple(halves[4:37]), resolution, indexing, symmetry, limits, beyond, left, right)

    def to_bytes(self) -> bytes:
        halves = (*self.limits, *self.beyond, *self.knots, *self.left, *self.right)
        return _LAYOUT.pack(*halves, self.resolution, self.indexing | self.symmetry)
