"""LLVM's scalar and vector types."""

import struct
from functools import cache

_FLOAT_NAMES = {16: "half", 32: "float", 64: "double"}


class Type:
    """Interned, so compare with `is`. `lanes` is 0 for a scalar."""

    __slots__ = ("bits", "kind", "lanes", "suffix", "text")

    def __init__(self, kind: str, bits: int, lanes: int) -> None:
        self.kind, self.bits, self.lanes = kind, bits, lanes
        name = _FLOAT_NAMES[bits] if kind == "f" else {"i": f"i{bits}", "p": "ptr", "v": "void"}[kind]
        self.text = f"<{lanes} x {name}>" if lanes else name
        self.suffix = (f"v{lanes}" if lanes else "") + ("p0" if kind == "p" else f"{kind}{bits}")

    def __repr__(self) -> str:
        return self.text

    @property
    def is_float(self) -> bool:
        return self.kind == "f"

    @property
    def scalar(self) -> "Type":
        return self.vector(0)

    def vector(self, lanes: int) -> "Type":
        return _intern(self.kind, self.bits, lanes)

    def literal(self, number: float) -> str:
        """LLVM's spelling of `number` in every lane."""
        if self.lanes:
            return f"splat ({self.scalar.text} {self.scalar.literal(number)})"
        if self.kind == "p":
            return f"inttoptr (i64 {number} to ptr)" if number else "null"
        if self.kind == "i":
            sign = 1 << self.bits - 1
            return str(((int(number) + sign) % (2 * sign)) - sign)
        if self.bits == 16:
            return "0xH" + struct.pack(">e", number).hex()
        if self.bits == 32:
            (number,) = struct.unpack("f", struct.pack("f", number))
        return "0x" + struct.pack(">d", number).hex()


@cache
def _intern(kind: str, bits: int, lanes: int) -> Type:
    return Type(kind, bits, lanes)


def integer(bits: int) -> Type:
    return _intern("i", bits, 0)


I1, I8, I16, I32, I64 = map(integer, (1, 8, 16, 32, 64))
F16, F32, F64 = (_intern("f", bits, 0) for bits in (16, 32, 64))
PTR = _intern("p", 64, 0)
VOID = _intern("v", 0, 0)
