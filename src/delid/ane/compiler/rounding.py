"""Round constants to fp16, and count what that loses."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from delid.ane.compiler.placement import Rounding

Halves = NDArray[np.float16]

_MAGNITUDE, _INFINITY = 0x7FFF, 0x7C00
_BLOCK = 1 << 16


def to_fp16(values: Any) -> Halves:
    """Round to nearest, keeping the array's order in memory."""
    with np.errstate(over="ignore", invalid="ignore"):
        return np.asarray(values).astype(np.float16, copy=False)


def measure_loss(name: str, exact: NDArray[Any], rounded: Halves) -> Rounding | None:
    """Return None if no value became infinite or zero."""
    if exact.dtype == np.float16 or exact.dtype == np.bool_:
        return None
    if exact.dtype.kind != "f":
        exact = exact.astype(np.float64)
    order = np.argsort(rounded.strides)[::-1]
    before, after = exact.transpose(order).reshape(-1), rounded.transpose(order).reshape(-1).view(np.uint16)
    infinite = zeroed = 0
    largest, smallest = 0.0, np.inf
    for start in range(0, before.size, _BLOCK):  # Blocks keep the temporaries in cache.
        values, bits = np.abs(before[start : start + _BLOCK]), after[start : start + _BLOCK] & _MAGNITUDE
        if bits.min() == 0 or bits.max() >= _INFINITY:
            sound = np.isfinite(values) & (values > 0)
            values, bits = values[sound], bits[sound]
            infinite += int(np.count_nonzero(bits == _INFINITY))
            zeroed += int(np.count_nonzero(bits == 0))
        largest = max(largest, float(values.max(initial=0)))
        smallest = min(smallest, float(values.min(initial=np.inf)))
    return Rounding(name, before.size, infinite, zeroed, largest, smallest) if infinite or zeroed else None
