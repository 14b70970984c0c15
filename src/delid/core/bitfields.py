"""A run of bits inside a word."""

from dataclasses import dataclass
from functools import cached_property

from delid.core.errors import InputError


class EncodingError(InputError):
    """A value does not fit the field that should hold it."""


@dataclass(frozen=True)
class BitField:
    name: str
    lsb: int
    width: int
    unit: int = 1
    """What one count stands for: 64 in a field that holds addresses of 64-byte lines."""

    @cached_property
    def mask(self) -> int:
        return ((1 << self.width) - 1) << self.lsb

    @cached_property
    def largest(self) -> int:
        return ((1 << self.width) - 1) * self.unit

    def get(self, word: int) -> int:
        return ((word & self.mask) >> self.lsb) * self.unit

    def put(self, word: int, value: int) -> int:
        """`word` with this field replaced and every other bit kept."""
        if not 0 <= value <= self.largest:
            raise EncodingError(f"{self.name} holds 0 to {self.largest}, not {value}")
        if value % self.unit:
            raise EncodingError(f"{self.name} holds multiples of {self.unit}, not {value}")
        return word & ~self.mask | int(value) // self.unit << self.lsb
