"""The figures in a chip's file, each with where it came from."""

import reprlib
from dataclasses import dataclass
from enum import StrEnum
from typing import Any


class Basis(StrEnum):
    RATED = "rated"
    MEASURED = "measured"
    FITTED = "fitted"
    ASSUMED = "assumed"


@dataclass(frozen=True)
class Figure:
    value: float
    basis: Basis
    source: str

    def borrowed_from(self, chip: str) -> "Figure":
        """What is known of one chip is only assumed for another."""
        return self if self.basis is Basis.ASSUMED else Figure(self.value, Basis.ASSUMED, f"as on {chip}")


def read_figure(key: str, given: Any, low: float, high: float) -> Figure:
    """From a number, or a table with its value, basis and source. Raises `ValueError`."""
    parts = given if isinstance(given, dict) else {"value": given}
    value, basis = parts.get("value"), parts.get("basis", Basis.ASSUMED)
    if isinstance(value, bool) or not isinstance(value, int | float) or abs(value) == float("inf"):
        raise ValueError(f"{key} must be a number, not {value!r}")
    if not low <= value <= high:
        raise ValueError(f"{key} cannot be {reprlib.repr(value)}; it must be from {low:g} to {high:g}")
    if basis not in list(Basis):
        raise ValueError(f"the basis of {key} must be one of {', '.join(Basis)}, not {basis!r}")
    return Figure(float(value), Basis(basis), str(parts.get("source", "given in the chip's file")))
