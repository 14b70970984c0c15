"""The quadratic interpolator behind every MUFU function.

An input's upper bits pick a row of coefficients and the rest are an offset into that row's segment. The structure
is Oberman and Siu's (ARITH 2005), and the squarer's dropped columns are as github.com/bcarlet/ptx-math reports.
The coefficients were fitted to an H200's results by tools/units/mufu_fit.py.
"""

import csv
from functools import cache
from pathlib import Path
from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray

Integers: TypeAlias = NDArray[np.int64]

COEFFICIENTS_FILE = Path(__file__).with_name("mufu_coefficients.csv")
OFFSET_BITS = 17
SUM_BITS = 40
"""Fraction bits of the fixed-point sum."""
BIAS_BITS = 14
"""The constant terms of one function all end in the same bits, a bias that centres the truncation error."""
_DROPPED_COLUMNS = 19


@cache
def coefficients(function: str) -> Integers:
    """The constant, linear and quadratic coefficient of each segment."""
    with COEFFICIENTS_FILE.open(newline="") as file:
        rows = [row for row in csv.DictReader(file) if row["function"] == function]
    return np.array([[int(row[term]) for term in ("constant", "linear", "quadratic")] for row in rows], np.int64)


@cache
def squares() -> Integers:
    """The upper 15 bits of each offset's square, from a squarer that never forms its low partial products."""
    offsets = np.arange(1 << OFFSET_BITS, dtype=np.int64)
    total = np.zeros_like(offsets)
    for low in range(OFFSET_BITS):
        for high in range(low, OFFSET_BITS):
            # A product of two different bits occurs twice, which moves it one column up.
            column = low + high + (low != high)
            if column >= _DROPPED_COLUMNS:
                total += (offsets >> low & offsets >> high & 1) << column - _DROPPED_COLUMNS
    return total


def interpolate(function: str, position: Integers) -> Integers:
    """`position` holds the row above `OFFSET_BITS` bits of offset."""
    row, offset = np.divmod(position, 1 << OFFSET_BITS)
    constant, linear, quadratic = np.moveaxis(coefficients(function)[row], -1, 0)
    total: Integers = constant + linear * offset + quadratic * squares()[offset]
    return total
