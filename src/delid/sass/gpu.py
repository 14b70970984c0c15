"""The emulated GPU, as users see it."""

import os
from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import DTypeLike

from delid.core.errors import InputError
from delid.sass.emulator.device import Device, Options
from delid.sass.emulator.observers import Observers
from delid.sass.emulator.results import LaunchResult
from delid.sass.emulator.runtime.faults import KernelFault
from delid.sass.emulator.runtime.geometry import Dimensions, shape_of
from delid.sass.emulator.runtime.heap import DEFAULT_HEAP_BYTES
from delid.sass.emulator.runtime.memory import Buffer, Unwritten, as_array, zeros
from delid.sass.emulator.runtime.tensor_maps import TensorMap
from delid.sass.module import Kernel

if TYPE_CHECKING:
    from delid.sass.perf.estimate import KernelEstimate

__all__ = ["Buffer", "Gpu", "KernelFault", "LaunchResult", "TensorMap"]


class Gpu:
    """Memory, and the means to launch kernels on it.

    `sanitize` looks for races and other faults, and returns them as findings where a plain run raises `KernelFault`.
    `count` counts instructions and memory traffic. `deterministic` runs one block at a time, which fixes the order of
    racing atomics. `timeout` limits each launch, in seconds. `heap` is the bytes that kernels can get from `malloc`.
    """

    def __init__(
        self,
        sanitize: bool = False,
        count: bool = False,
        *,
        deterministic: bool = False,
        timeout: float | None = None,
        heap: int = DEFAULT_HEAP_BYTES,
    ) -> None:
        self._device = Device(heap)
        self._options = Options(Observers(count, sanitize), deterministic=deterministic, timeout=timeout)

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

    def empty(self, shape: int | tuple[int, ...], dtype: DTypeLike = np.float32) -> Buffer:
        """As from `cudaMalloc`: it holds NaNs, and the sanitizer reports any use of what has not been written."""
        return self._device.memory.map(Unwritten.of(shape, dtype), "a buffer")

    def free(self, buffer: Buffer) -> None:
        self._device.memory.free(buffer)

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
        cluster: Dimensions | None = None,
        only_block: Dimensions | None = None,
        trace: Dimensions | None = None,
    ) -> LaunchResult:
        """Run a kernel to its end.

        An argument is an array, which is worked on in place, a buffer, a number, a `TensorMap`, or the parameter's raw
        bytes. `shared` is the dynamic shared memory in bytes. `cluster` is the blocks in a cluster, unless the kernel
        states that. `only_block` runs that one block of the grid, with its cluster. `trace` names a thread of that
        block, or else of the first, whose registers are recorded.
        """
        _require_launch(kernel, args)
        options = self._options if cluster is None else self._options._replace(cluster=cluster)
        if only_block is not None or trace is not None:
            observers = replace(options.observers, trace=trace is not None)
            options = options._replace(observers=observers, only_block=only_block, traced_thread=trace or 0)
        return self._device.launch_and_print(kernel.code, grid, block, args, shared, options)

    def estimate(
        self,
        kernel: Kernel,
        grid: Dimensions,
        block: Dimensions,
        args: Sequence[Any] = (),
        shared: int = 0,
        *,
        cluster: Dimensions | None = None,
        model: str | os.PathLike[str] | None = None,
    ) -> "KernelEstimate":
        """Predict the time of a launch, from a sample of its blocks. It changes no memory, and prints nothing.

        `model` is a GPU's name, such as `h100`, or its .toml file. The default is one that runs the kernel's code.
        """
        from delid.sass.perf.estimate import estimate_on
        from delid.sass.perf.gpus import model_named

        _require_launch(kernel, args)
        shape, named = shape_of(grid, block, shared, cluster), None if model is None else model_named(model)
        return estimate_on(self._device, kernel.code, shape, args, named, self._options.timeout)


def _require_launch(kernel: object, args: object) -> None:
    if not isinstance(kernel, Kernel):
        raise InputError(f"expected a kernel, such as module['name'], not a {type(kernel).__name__}")
    if not isinstance(args, (list, tuple, Sequence)):
        raise InputError(f"the arguments must come as a list or a tuple, not a {type(args).__name__}")
