"""The emulated GPU's global memory: buffers at addresses of their own, backed by NumPy arrays."""

import math
import mmap
import sys
import threading
from ctypes import sizeof
from typing import Any

import numpy as np
from numpy.lib.array_utils import byte_bounds
from numpy.typing import DTypeLike, NDArray

from delid.core.errors import InputError
from delid.sass.emulator.state import BUFFER_START, FIRST_BUFFER_WINDOW, WINDOW_BITS, WINDOWS, Window

_SPARSE_FROM = 1 << 28
_ALIGNMENT = 64
_NO_RESERVE = 0x4000 if sys.platform == "linux" else 0
"""MAP_NORESERVE, which lets a mapping exceed the memory. Python names it only from 3.13."""


def zeros(shape: int | tuple[int, ...], dtype: DTypeLike = np.uint8) -> NDArray[Any]:
    """Aligned for vector code. A large array takes memory only for the pages that get written."""
    if np.dtype(dtype).hasobject:
        raise InputError("a buffer cannot hold Python objects")
    size = math.prod(map(int, shape if isinstance(shape, tuple | list) else [shape])) * np.dtype(dtype).itemsize
    if not 0 <= size < BUFFER_START:
        raise InputError(f"a buffer cannot have {size} bytes; the limit is {BUFFER_START >> 30} GiB")
    if size >= _SPARSE_FROM:
        raw = _sparse_zeros(size)
    else:
        padded = np.zeros(size + _ALIGNMENT, np.uint8)
        raw = padded[-padded.ctypes.data % _ALIGNMENT :][:size]
    return raw.view(dtype).reshape(shape)


def _sparse_zeros(size: int) -> NDArray[np.uint8]:
    if sys.platform == "win32":
        return np.zeros(size, np.uint8)
    try:
        return np.frombuffer(mmap.mmap(-1, size, mmap.MAP_PRIVATE | _NO_RESERVE), np.uint8)
    except OSError as error:
        raise InputError(f"cannot map a buffer of {size} bytes: {error.strerror}") from None


class Buffer:
    """Memory on the emulated GPU. It lives as long as its `Gpu`, or until `Gpu.free`."""

    def __init__(self, address: int, array: NDArray[Any], name: str) -> None:
        self._address, self._array, self._name = address, array, name

    @property
    def address(self) -> int:
        """The device address of its first element."""
        return self._address

    def numpy(self) -> NDArray[Any]:
        """Its contents, not a copy: later launches show through, and writing to it writes to the GPU."""
        return self._array

    def __repr__(self) -> str:
        return f"<Buffer {self._array.dtype}{list(self._array.shape)} at {self._address:#x}>"


class AddressSpace:
    def __init__(self) -> None:
        self.windows = _sparse_zeros(WINDOWS * sizeof(Window)).view(np.uint64).reshape(WINDOWS, -1)
        """Rows of `state.Window`."""
        self._buffers: dict[int, Buffer] = {}
        self._last = FIRST_BUFFER_WINDOW - 1
        self._lock = threading.Lock()

    def map(self, array: NDArray[Any], name: str) -> Buffer:
        """Give the array's own memory an address. A strided view brings the bytes between its elements along."""
        if array.dtype.hasobject or not array.dtype.isnative:
            raise InputError(f"a kernel cannot use an array of {array.dtype}")
        low, high = byte_bounds(array) if array.size else (array.ctypes.data,) * 2
        with self._lock:
            window = self._free_window()
            self.windows[window] = low, high - low, (high - low) * array.flags.writeable
            address = (window << WINDOW_BITS) + BUFFER_START + array.ctypes.data - low
            buffer = self._buffers[window] = Buffer(address, array, name)
        return buffer

    def _free_window(self) -> int:
        """Windows are reused as late as possible, so that a stale pointer faults."""
        if len(self._buffers) >= WINDOWS - FIRST_BUFFER_WINDOW:
            raise InputError(f"there can be no more than {len(self._buffers)} buffers at once; free some")
        while True:
            self._last = self._last + 1 if self._last + 1 < WINDOWS else FIRST_BUFFER_WINDOW
            if self._last not in self._buffers:
                return self._last

    def unmap(self, buffer: Buffer) -> None:
        if self.holds(buffer):
            self.windows[buffer.address >> WINDOW_BITS] = 0
            del self._buffers[buffer.address >> WINDOW_BITS]

    def holds(self, buffer: Buffer) -> bool:
        return self.buffer_near(buffer.address) is buffer

    def buffer_near(self, address: int) -> Buffer | None:
        """The buffer that an address was derived from, however far outside it lies."""
        return self._buffers.get(address >> WINDOW_BITS)

    def bytes_from(self, address: int) -> NDArray[np.uint8]:
        """From an address to the end of its buffer; empty if it is in none."""
        buffer = self.buffer_near(address)
        if buffer is None or not buffer.numpy().flags.c_contiguous or address < buffer.address:
            return np.zeros(0, np.uint8)
        return buffer.numpy().reshape(-1).view(np.uint8)[address - buffer.address :]
