"""The CPU that code is compiled for."""

import os
from functools import cache

from delid.core.errors import InputError

# DELID_CPU compiles for an older x86-64 level than the host's, so that one machine can test every code path.
_LEVELS = {
    "x86-64-v2": ("sse4.2", "popcnt"),
    "x86-64-v3": ("sse4.2", "popcnt", "avx", "avx2", "fma", "f16c", "bmi2"),
}


@cache
def host_cpu() -> tuple[str, str]:
    """LLVM's names for the processor and its features."""
    from llvmlite import binding

    if level := os.environ.get("DELID_CPU"):
        if level not in _LEVELS:
            raise InputError(f"DELID_CPU is {level!r}; it can be {' or '.join(_LEVELS)}")
        return level, ",".join(f"+{feature}" for feature in _LEVELS[level])
    return binding.get_host_cpu_name(), binding.get_host_cpu_features().flatten()


@cache
def host_has(feature: str) -> bool:
    """`feature` is LLVM's name, such as `avx512f`, `avx2` or `f16c`."""
    return f"+{feature}" in host_cpu()[1].split(",")


def vector_bits() -> int:
    if host_has("avx512bw"):
        return 512
    return 256 if host_has("avx2") else 128
