"""How each operation is written in C."""

from delid.sass.analysis.spelling import floats, integers, leaves, memory, warp
from delid.sass.analysis.spelling.registry import spelled

__all__ = ["floats", "integers", "leaves", "memory", "spelled", "warp"]
