"""The host's floating-point mode."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Literal

from delid.jit.function import Function
from delid.jit.host import host_has
from delid.jit.types import I32, VOID

Direction = Literal["nearest", "down", "up", "zero"]

_MXCSR_DEFAULT, _MXCSR_ROUNDING_SHIFT = 0x1F80, 13
_MXCSR_ROUNDING = {"nearest": 0, "down": 1, "up": 2, "zero": 3}
_C_ROUNDING = {"zero": 0, "nearest": 1, "up": 2, "down": 3}


@contextmanager
def rounding(f: Function, direction: Direction) -> Iterator[None]:
    """Round in this direction and, on x86, keep subnormals even if some library has switched them off.

    LLVM moves arithmetic across this freely, so put only calls inside.
    """
    if host_has("sse4.2"):
        saved, wanted = f.scratch(I32), f.scratch(I32)
        f.store(f.const(I32, _MXCSR_DEFAULT | _MXCSR_ROUNDING[direction] << _MXCSR_ROUNDING_SHIFT), wanted)
        f.intrinsic("x86.sse.stmxcsr", VOID, saved)
        f.intrinsic("x86.sse.ldmxcsr", VOID, wanted)
        yield
        f.intrinsic("x86.sse.ldmxcsr", VOID, saved)
    else:
        f.intrinsic("set.rounding", VOID, f.const(I32, _C_ROUNDING[direction]))
        yield
        f.intrinsic("set.rounding", VOID, f.const(I32, _C_ROUNDING["nearest"]))
