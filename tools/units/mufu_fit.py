"""Fit the interpolator's coefficients to measured results: python -m tools.units.mufu_fit FOLDER

FOLDER holds `dense.npz` from `mufu_measure`. Each result is a truncated sum, so it bounds that sum on both sides.
Least squares finds a segment's linear and quadratic coefficients nearly; the bounds then settle all three.
"""

import csv
import sys
from itertools import product
from pathlib import Path

import numpy as np

from delid.sass.units.interpolator import BIAS_BITS, COEFFICIENTS_FILE, OFFSET_BITS, SUM_BITS, squares
from delid.sass.units.mufu import LG2_SUM_BITS, TANH_SEGMENT_BITS
from tools.units.mufu_measure import DENSE_EXPONENTS, unpack

OFFSETS = np.arange(1 << OFFSET_BITS)


def segments(function, dense):
    """Yield the offsets and the results of each row of a function's table."""
    for index, exponent in enumerate(DENSE_EXPONENTS[function]):
        results = unpack(dense[f"{function}_{exponent}"])
        if function == "SIN":  # the second quadrant reads the table backwards
            results = results[::-1]
        if function == "TANH":  # low fraction bits are ignored
            results = results[:: 1 << 23 - OFFSET_BITS - TANH_SEGMENT_BITS[index]]
        offsets = OFFSETS[::2] if function == "RCP" else OFFSETS
        for row, segment in enumerate(results.reshape(-1, offsets.size)):
            bypassed = function in ("RSQ", "LG2") and index == row == 0  # an input of 1 skips the table
            yield offsets[int(bypassed) :], segment[int(bypassed) :]


def bounds(function, results):
    """The sum behind each result is at least the first bound and below the second."""
    scale = 2.0 ** (SUM_BITS - (function == "EX2"))
    low, high = (bits.view(np.float32).astype(np.float64) * scale for bits in (results.copy(), results + 1))
    step = 1 << SUM_BITS - LG2_SUM_BITS if function == "LG2" else 1
    return low.astype(np.int64), np.maximum(high, low + step).astype(np.int64)


def fit_segment(offsets, low, high):
    """Return the range of constants that explain every result, and the two other coefficients."""
    terms = np.stack([np.ones_like(offsets), offsets, squares()[offsets]], axis=1)
    estimate = np.linalg.lstsq(terms, (low + high) / 2 - low[0])[0].round().astype(np.int64)
    for nudge in product((0, -1, 1, -2, 2, -3, 3), repeat=2):
        slopes = estimate[1:] + nudge
        varying = terms[:, 1:] @ slopes
        if constants := range((low - varying).max(), (high - varying).min()):
            return constants, *slopes
    raise SystemExit("no quadratic explains a segment's results")


def fit(function, dense):
    rows = [fit_segment(offsets, *bounds(function, results)) for offsets, results in segments(function, dense)]
    modulus = 1 << BIAS_BITS
    bias = min(set.intersection(*({c % modulus for c in constants} for constants, _, _ in rows)))
    return [(constants.start + (bias - constants.start) % modulus, *slopes) for constants, *slopes in rows]


def main(folder):
    dense = np.load(folder / "dense.npz")
    rows = [(function, *row) for function in DENSE_EXPONENTS for row in fit(function, dense)]
    with COEFFICIENTS_FILE.open("w", newline="") as file:
        csv.writer(file, lineterminator="\n").writerows([("function", "constant", "linear", "quadratic"), *rows])


if __name__ == "__main__":
    main(Path(sys.argv[1]))
