"""The engine's arithmetic in plain NumPy. The native code is tested against this, and this against silicon.

The seven rules of the accumulator were measured on M4 and M6 (751K/Apple-Neural-Engine-Microarchitecture-Study-M6,
chapter 8). Rules 1, 3, 4 and 6 also reproduce an M1's checksums (sbryngelson/ANEForge).
"""

import numpy as np
from numpy.typing import NDArray

from delid.ane.engine.halves import Doubles, Halves

STEP = 2.0**-16
"""Rule 1: the accumulator is 32-bit fixed point with 16 fraction bits."""
OVERFLOW = 32768.0
HIGHEST_DROPPED_EXPONENT = -17


def exponent(halves: Halves) -> NDArray[np.int32]:
    """Subnormals count as -14."""
    return np.maximum((halves.view(np.uint16) >> 10 & 31).astype(np.int32), 1) - 15


def widen(halves: Halves) -> Doubles:
    """Rule 7: exponent 31 is an ordinary exponent."""
    bits = halves.view(np.uint16).astype(np.int32)
    significand = (bits & 0x3FF) + 0x400 * (bits & 0x7C00 != 0)
    return np.asarray(np.where(bits >> 15, -1.0, 1.0) * np.ldexp(significand, exponent(halves) - 10))


def round_away(values: Doubles, step: float | Doubles) -> Doubles:
    """To the nearest multiple of `step`, with ties away from zero."""
    return np.asarray(np.copysign((np.floor(np.abs(values) / step * 2) + 1) // 2 * step, values))


def narrow(values: Doubles) -> Halves:
    """Rule 6: round to fp16 with ties away from zero. Negative zero, and what would be NaN, come out as zero."""
    finite = np.clip(np.nan_to_num(values, nan=0.0), -65536, 65536)
    step = np.ldexp(1.0, np.maximum(np.frexp(finite)[1] - 11, -24))
    with np.errstate(over="ignore"):
        return np.asarray(round_away(finite, step) + 0.0).astype(np.float16)


def accumulate(weights: Halves, inputs: Halves, bias: Doubles) -> tuple[Doubles, float]:
    """From groups × channels × products and groups × positions × products, the sums and the largest partial sum."""
    total = np.repeat(round_away(bias, STEP)[:, :, None], inputs.shape[1], axis=2)  # Rule 2.
    peak = np.abs(total).max()
    for k in range(weights.shape[2]):
        w, x = weights[:, :, None, k], inputs[:, None, :, k]
        product = round_away(widen(w) * widen(x), STEP)  # Rule 3.
        dropped = exponent(w) + exponent(x) <= HIGHEST_DROPPED_EXPONENT  # Rule 4.
        overflowed = np.abs(total) >= OVERFLOW  # Rule 5.
        total = np.where(dropped | overflowed, total, total + product)
        peak = max(peak, np.abs(total).max())
    return np.where(np.abs(total) >= OVERFLOW, np.copysign(np.inf, total), total), float(peak)
