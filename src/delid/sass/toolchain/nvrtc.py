"""CUDA C++ to a cubin with NVRTC."""

import ctypes
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache
from typing import Any

from delid.core.errors import ToolchainError
from delid.sass.toolchain import locate


@dataclass(frozen=True)
class Compilation:
    cubin: bytes | None
    """None after an error."""
    log: str
    symbols: Mapping[str, str] = field(default_factory=dict)
    """The mangled name of each template instance that was asked for."""


def compile_cuda(
    source: str, name: str, options: Sequence[str], headers: Mapping[str, str], instances: Sequence[str]
) -> Compilation:
    _preload()
    from cuda.bindings import nvrtc

    texts, names = [_encoded(text) for text in headers.values()], [os.fsencode(key) for key in headers]
    _, program = nvrtc.nvrtcCreateProgram(_encoded(source), os.fsencode(name), len(headers), texts, names)
    try:
        for instance in instances:
            nvrtc.nvrtcAddNameExpression(program, instance.encode())
        (status,) = nvrtc.nvrtcCompileProgram(program, len(options), [os.fsencode(option) for option in options])
        log = _fetch(nvrtc.nvrtcGetProgramLogSize, nvrtc.nvrtcGetProgramLog, program).rstrip(b"\0")
        if status != nvrtc.nvrtcResult.NVRTC_SUCCESS:
            return Compilation(None, log.decode(errors="replace") or status.name)
        symbols = {text: nvrtc.nvrtcGetLoweredName(program, text.encode())[1].decode() for text in instances}
        cubin = _fetch(nvrtc.nvrtcGetCUBINSize, nvrtc.nvrtcGetCUBIN, program)
        return Compilation(cubin, log.decode(errors="replace"), symbols)
    finally:
        nvrtc.nvrtcDestroyProgram(program)


@cache
def _preload() -> ctypes.CDLL:
    """The bindings take a library that is already loaded, so this makes them use the one that cache keys name."""
    try:
        return ctypes.CDLL(str(locate.library("nvrtc")))
    except OSError as error:
        raise ToolchainError(f"cannot load NVRTC: {error}") from None


def _fetch(size_of: Any, read: Any, program: Any) -> bytes:
    buffer = bytearray(size_of(program)[1])
    read(program, buffer)
    return bytes(buffer)


def _encoded(text: str) -> bytes:
    return text.encode(errors="replace")
