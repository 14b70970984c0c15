"""The emulated GPU's global memory: buffers at addresses of their own, backed by NumPy arrays."""

import math
import mmap
import sys
import threading
import weakref
from ctypes import Array, sizeof
from enum import IntEnum
from typing import Any, NamedTuple

import numpy as np
from numpy.lib.array_utils import byte_bounds
from numpy.typing import DTypeLike, NDArray

from delid.core.errors import InputError
from delid.sass.emulator.codegen.state import BUFFER_START, FIRST_BUFFER_WINDOW, WINDOW_BITS, WINDOWS, Window

_Windows = Window * WINDOWS
_USUAL_WINDOWS = 1 << 16
"""More are used only when needed, which keeps the table small and addresses below 2^56."""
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


def as_array(value: Any) -> NDArray[Any] | None:
    """The same memory as a NumPy array, for an array of NumPy's or anything with DLPack."""
    if isinstance(value, np.ndarray):
        return value
    if not hasattr(value, "__dlpack__"):
        return None
    if type(value).__module__.split(".")[0] == "torch":
        import ml_dtypes

        value = value.detach()
        narrow = getattr(ml_dtypes, str(value.dtype).removeprefix("torch."), None)
        if narrow is not None and value.device.type == "cpu":
            # NumPy takes no bfloat16 or float8 through DLPack.
            import torch

            bits = np.from_dlpack(value.view(torch.int16 if value.element_size() == 2 else torch.int8))
            return np.asarray(bits.view(narrow))
    try:
        return np.from_dlpack(value)
    except (BufferError, RuntimeError, TypeError, ValueError) as error:
        raise InputError(f"cannot use this {type(value).__name__}; it must be in the CPU's memory: {error}") from None


class Unwritten(np.ndarray[Any, Any]):
    """An array that starts with no contents. Whoever writes to it, the host or a kernel, wipes out the filling."""

    FILLING = 0xFFFD7FF9
    """A NaN in every float format of 16 bits or more, and not one that arithmetic makes."""

    @classmethod
    def of(cls, shape: int | tuple[int, ...], dtype: DTypeLike) -> "Unwritten":
        array = zeros(shape, dtype).view(cls)
        array._words()[:] = cls.FILLING
        return array

    def _words(self) -> NDArray[np.uint32]:
        raw = np.asarray(self).reshape(-1).view(np.uint8)
        return raw[: len(raw) // 4 * 4].view(np.uint32)

    def undefined_bits(self) -> NDArray[np.uint8]:
        bits, words = zeros(self.nbytes), self._words()
        bits[: words.nbytes].view(np.int32)[words == self.FILLING] = -1
        return bits


class Freed(IntEnum):
    """Why a window is empty, which a later fault there tells."""

    BY_THE_HOST = 1
    DROPPED = 2
    LENT = 3
    BY_A_KERNEL = 4


class Allocation(NamedTuple):
    address: int
    array: NDArray[Any]
    name: str


class Buffer:
    """Memory on the emulated GPU. It is freed when it is dropped, unless its address has been taken."""

    def __init__(self, memory: "AddressSpace", allocation: Allocation) -> None:
        self._memory, self._allocation, self._is_pinned = weakref.ref(memory), allocation, False

    @property
    def address(self) -> int:
        """The device address of its first element. It stays valid until `Gpu.free`, or as long as the `Gpu`."""
        self._is_pinned = True
        return self._allocation.address

    def numpy(self) -> NDArray[Any]:
        """Its contents, not a copy: later launches show through, and writing to it writes to the GPU."""
        return np.asarray(self._allocation.array)

    def __copy__(self) -> "Buffer":
        """A second owner would free it under the first."""
        return self

    def __del__(self) -> None:
        if not self._is_pinned and (memory := self._memory()):
            memory.release(self._allocation, Freed.DROPPED)

    def __repr__(self) -> str:
        address, array, _ = self._allocation
        return f"<Buffer {array.dtype}{list(array.shape)} at {address:#x}>"


class AddressSpace:
    def __init__(self) -> None:
        self.windows = new_windows()
        self.freed_during: dict[object, list[Allocation]] = {}
        """For each running launch, what another thread has freed. Native code may still be using that memory."""
        self._allocations: dict[int, Allocation] = {}
        self.unwritten: dict[int, Unwritten] = {}
        """By window."""
        self._last = FIRST_BUFFER_WINDOW - 1
        self._lock = threading.Lock()

    def map(self, array: NDArray[Any], name: str) -> Buffer:
        return Buffer(self, self.allocate(array, name))

    def allocate(self, array: NDArray[Any], name: str, is_writable: bool = True) -> Allocation:
        """Give the array's own memory an address. A strided view brings the bytes between its elements along."""
        if array.dtype.hasobject or not array.dtype.isnative:
            raise InputError(f"a kernel cannot use an array of {array.dtype}")
        first, flags = array.ctypes.data, array.flags
        low, high = (first, first + array.nbytes) if flags.forc else byte_bounds(array)
        with self._lock:
            number = self._free_window()
            self.windows[number] = Window(low, high - low, high - low if is_writable and flags.writeable else 0)
            address = (number << WINDOW_BITS) + BUFFER_START + first - low
            allocation = self._allocations[number] = Allocation(address, array, name)
            if isinstance(array, Unwritten) and flags.c_contiguous:
                self.unwritten[number] = array
        return allocation

    def _free_window(self) -> int:
        """Windows are reused late, so that a stale pointer faults."""
        if len(self._allocations) >= WINDOWS - FIRST_BUFFER_WINDOW:
            raise InputError(f"there can be no more than {len(self._allocations)} buffers at once; free some")
        end = _USUAL_WINDOWS if len(self._allocations) < _USUAL_WINDOWS // 2 else WINDOWS
        while True:
            self._last = self._last + 1 if self._last + 1 < end else FIRST_BUFFER_WINDOW
            if self._last not in self._allocations:
                return self._last

    def release(self, allocation: Allocation, why: Freed) -> None:
        """It takes no lock, since the garbage collector may call it at any time."""
        number = allocation.address >> WINDOW_BITS
        if self._allocations.get(number) is allocation:
            window = self.windows[number]
            window.readable, window.writable, window.freed = 0, 0, why
            if self.freed_during and why is not Freed.BY_A_KERNEL:
                for freed in list(self.freed_during.values()):
                    freed.append(allocation)
            self._allocations.pop(number, None)
            self.unwritten.pop(number, None)

    def free(self, buffer: Buffer) -> None:
        self.release(buffer._allocation, Freed.BY_THE_HOST)

    def allocation_of(self, buffer: Buffer) -> Allocation:
        allocation = buffer._allocation
        if self._allocations.get(allocation.address >> WINDOW_BITS) is not allocation:
            raise InputError("the buffer was freed, or belongs to another Gpu")
        return allocation

    def allocation_near(self, address: int) -> Allocation | None:
        """The one that an address was derived from, however far outside it lies."""
        return self._allocations.get(address >> WINDOW_BITS)

    def why_freed(self, address: int) -> Freed | None:
        number = address >> WINDOW_BITS
        return Freed(self.windows[number].freed) if number < WINDOWS and self.windows[number].freed else None

    def read_only_windows(self) -> "Array[Window]":
        windows = new_windows()
        for number in list(self._allocations):
            windows[number] = Window(self.windows[number].host, self.windows[number].readable)
        return windows

    def sizes(self) -> dict[int, int]:
        """In bytes, by window."""
        return {number: self.windows[number].readable for number in list(self._allocations)}

    def bytes_from(self, address: int) -> NDArray[np.uint8]:
        """From an address to the end of its buffer; empty if it is in none."""
        near = self.allocation_near(address)
        if near is None or not near.array.flags.c_contiguous or address < near.address:
            return np.zeros(0, np.uint8)
        return near.array.reshape(-1).view(np.uint8)[address - near.address :]


def new_windows() -> "Array[Window]":
    return _Windows.from_buffer(_sparse_zeros(sizeof(_Windows)).data)
