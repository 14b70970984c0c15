"""CUDA C++ to a cubin with NVRTC."""

import ctypes
import os
import pickle
import re
import subprocess
import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache
from typing import Any

from delid.core.errors import ToolchainError
from delid.sass.toolchain import locate

_LEAVES_NO_TRACE = re.compile(
    r"-[IDU].*|--?(?:arch=.*|lineinfo|device-int128|use_fast_math|std=.*|(?:pre-)?include=.*)"
)
_CHILD = (
    "import pickle, sys; from delid.sass.toolchain.nvrtc import _compile_here; "
    "pickle.dump(_compile_here(*pickle.load(sys.stdin.buffer)), sys.stdout.buffer)"
)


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
    """NVRTC remembers some options: after one `-G`, it makes other code until the process ends. So all but the
    ordinary ones get a process of their own.
    """
    request = source, name, list(options), dict(headers), list(instances)
    if all(map(_LEAVES_NO_TRACE.fullmatch, options)):
        return _compile_here(*request)
    locate.library("nvrtc")  # If it is missing, say so from here.
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(filter(None, sys.path))}
    command = [sys.executable, "-P", "-c", _CHILD]
    done = subprocess.run(command, input=pickle.dumps(request), capture_output=True, env=environment)
    if done.returncode:
        said = done.stderr.decode(errors="replace").strip().rpartition("\n")[2]
        raise ToolchainError(f"NVRTC failed on {name}: {said or f'exit status {done.returncode}'}")
    result: Compilation = pickle.loads(done.stdout)
    return result


def _compile_here(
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
