"""The emulated GPU, as users see it."""

import sys
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from delid.core.display import Displayed
from delid.core.errors import InputError
from delid.core.findings import Finding
from delid.jit import native
from delid.sass.code import KernelCode
from delid.sass.emulator.arguments import as_array
from delid.sass.emulator.device import Device, Options
from delid.sass.emulator.faults import KernelFault
from delid.sass.emulator.geometry import Dimensions
from delid.sass.emulator.memory import Buffer, zeros
from delid.sass.emulator.observers import Observers
from delid.sass.emulator.scheduler import run_blocks
from delid.sass.emulator.tracing import Step
from delid.sass.module import Kernel

__all__ = ["Buffer", "Gpu", "KernelFault", "LaunchResult"]


@dataclass(frozen=True)
class LaunchResult(Displayed):
    findings: tuple[Finding, ...]
    """Empty unless the `Gpu` sanitizes."""
    counters: Mapping[str, int]
    """Empty unless the `Gpu` counts."""
    output: str
    """What the kernel printed. It also goes to standard output."""
    trace: tuple[Step, ...]
    """Empty unless a thread was traced."""


class Gpu:
    """Memory, and the means to launch kernels on it.

    `sanitize` looks for races and other faults, and returns them as findings where a plain run raises `KernelFault`.
    `count` counts instructions and memory traffic. `deterministic` runs one block at a time, which fixes the order of
    racing atomics. `timeout` limits each launch, in seconds.
    """

    def __init__(
        self, sanitize: bool = False, count: bool = False, *, deterministic: bool = False, timeout: float | None = None
    ) -> None:
        self._device = Device()
        self._sanitize, self._count, self._deterministic, self._timeout = sanitize, count, deterministic, timeout

    def upload(self, array: Any) -> Buffer:
        """Copy an array of NumPy's, or anything with DLPack, to the GPU, in row-major order."""
        source = as_array(array)
        if source is None:
            source = np.frombuffer(array, np.uint8) if isinstance(array, bytes | bytearray) else np.asarray(array)
        buffer = self.zeros(source.shape, source.dtype.newbyteorder("="))
        buffer.numpy()[...] = source
        return buffer

    def zeros(self, shape: int | tuple[int, ...], dtype: DTypeLike = np.float32) -> Buffer:
        """It may be many gigabytes: only the pages that get written take memory."""
        return self._device.memory.map(zeros(shape, dtype), "a buffer")

    def free(self, buffer: Buffer) -> None:
        self._device.memory.unmap(buffer)

    def variable(self, kernel: Kernel, name: str) -> Buffer:
        """The bytes of a `__device__` or `__constant__` variable of the kernel's module, to read or to set."""
        return self._device.image(kernel.code).variable(name)

    def launch(
        self,
        kernel: Kernel,
        grid: Dimensions,
        block: Dimensions,
        args: Sequence[Any] = (),
        shared: int = 0,
        *,
        only_block: Dimensions | None = None,
        trace: Dimensions | None = None,
    ) -> LaunchResult:
        """Run a kernel to its end.

        An argument is an array, which is worked on in place, a buffer, a number, or the parameter's raw bytes.
        `shared` is the dynamic shared memory in bytes. `only_block` runs that one block of the grid. `trace` names a
        thread of that block, or else of the first, whose registers are recorded.
        """
        if not isinstance(kernel, Kernel):
            raise InputError(f"expected a kernel, such as module['name'], not a {type(kernel).__name__}")
        if not isinstance(args, Sequence):
            raise InputError(f"the arguments must come as a list or a tuple, not a {type(args).__name__}")
        observers = Observers(count=self._count, sanitize=self._sanitize, trace=trace is not None)
        options = Options(observers, only_block, trace or 0, self._deterministic, self._timeout)
        try:
            outcome = self._device.launch(_code_of(kernel), grid, block, args, shared, options)
        except KernelFault as fault:
            sys.stdout.write(fault.output)
            raise
        sys.stdout.write(outcome.output)
        return LaunchResult(outcome.findings, outcome.counters if self._count else {}, outcome.output, outcome.trace)


def _code_of(kernel: Kernel) -> KernelCode:
    """Waiting for the disassembler takes longer than compiling the scheduler, so do both at once."""
    if "code" in vars(kernel):
        return kernel.code
    with ThreadPoolExecutor(1) as helper:
        helper.submit(native, run_blocks)
        return kernel.code
