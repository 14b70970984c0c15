"""The context in which Triton launches go to the emulator."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

from delid.core.errors import InputError, ToolchainError
from delid.sass.architecture import arch_named, require_supported, sm_of
from delid.sass.gpu import Gpu, LaunchResult
from delid.sass.module import Kernel
from delid.sass.source.compiler import DEFAULT_ARCH
from delid.sass.triton.driver import Driver, OnLaunch


@dataclass(frozen=True)
class Launch:
    kernel: Kernel
    grid: tuple[int, int, int]
    block: int
    shared: int
    result: LaunchResult


@dataclass
class Session:
    gpu: Gpu
    launches: list[Launch] = field(default_factory=list)

    @property
    def kernels(self) -> tuple[Kernel, ...]:
        """Each specialisation that was launched, once."""
        return tuple(dict.fromkeys(launch.kernel for launch in self.launches))

    def launch(self, kernel: Kernel, grid: tuple[int, int, int], block: int, args: list[Any], shared: int) -> None:
        self.launches.append(Launch(kernel, grid, block, shared, self.gpu.launch(kernel, grid, block, args, shared)))


@contextmanager
def emulate_triton(arch: str | None = None, gpu: Gpu | None = None) -> Iterator[Session]:
    """Inside, `kernel[grid](...)` on CPU tensors is compiled for `arch` and runs on `gpu`, in every thread."""
    session = Session(gpu or Gpu())
    with triton_driver(arch, session.launch):
        yield session


@contextmanager
def triton_driver(arch: str | None, launch: OnLaunch) -> Iterator[None]:
    arch = arch_named(arch or DEFAULT_ARCH)
    require_supported(arch, "Triton's target")
    if os.environ.get("TRITON_INTERPRET", "0") not in ("", "0"):
        raise InputError("TRITON_INTERPRET is set, so Triton would compile nothing; unset it")
    try:
        from triton.runtime import driver as drivers
    except ImportError as problem:
        raise ToolchainError(
            'running Triton kernels needs the triton extra: run `pip install triton`, or `pip install ".[triton]"` '
            "in a clone of delid"
        ) from problem
    # Asking for `active` would look for a real GPU.
    before = drivers._active
    drivers.set_active(Driver(sm_of(arch), launch))
    try:
        yield
    finally:
        drivers.set_active(before)
