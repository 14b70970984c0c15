"""The functions that the driver provides to kernels: `printf`, `assert`, `malloc` and `free`."""

import struct
from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

from delid.core.errors import UnsupportedError
from delid.sass.emulator.faults import KernelFault, Scene
from delid.sass.emulator.memory import zeros
from delid.sass.emulator.place import Place
from delid.sass.emulator.printf import format_message
from delid.sass.emulator.state import LANES, LOCAL_WINDOW, SHARED_WINDOW, WINDOW_BITS

_LONGEST_STRING = 1 << 16
_LARGEST_ALLOCATION = 1 << 30
_MOST_OUTPUT = 1 << 26
_FIRST_ARGUMENT = 4


class SystemCalls:
    def __init__(self, scene: Scene) -> None:
        self._scene = scene
        self._printed: dict[int, list[str]] = {}
        self._room = _MOST_OUTPUT

    @property
    def output(self) -> str:
        """In the order of the blocks, whichever ran first."""
        text = "".join(piece for block in sorted(self._printed) for piece in self._printed[block])
        return text if self._room >= 0 else text + "\n[further output was dropped]\n"

    def serve(self, place: Place, name: str) -> None:
        """Run the call for each lane of the warp that stopped, lowest first."""
        handlers: dict[str, Callable[..., int]] = {
            "vprintf": self._print,
            "__assertfail": self._fail,
            "malloc": self._allocate,
            "free": self._free,
        }
        if name not in handlers:
            where = self._scene.quote(place.block.stop_site)
            raise UnsupportedError(f"{self._scene.plan.code.name}: {where} calls {name}, which is not in the file")
        warp = place.warp(place.block.stop_thread // LANES)
        for lane in range(LANES):
            if warp.group >> lane & 1:
                thread = warp.index * LANES + lane
                registers = place.registers(thread)[_FIRST_ARGUMENT:]
                arguments = registers[:8].copy().view(np.uint64).tolist()
                registers[:2] = np.array([handlers[name](place, thread, *arguments)], np.uint64).view(np.uint32)

    def _bytes(self, place: Place, thread: int, address: int) -> bytes:
        window, offset = divmod(address, 1 << WINDOW_BITS)
        memories: dict[int, NDArray[np.uint8]] = {LOCAL_WINDOW: place.stack(thread), SHARED_WINDOW: place.shared}
        found = memories[window][offset:] if window in memories else self._scene.memory.bytes_from(address)
        return found[:_LONGEST_STRING].tobytes()

    def _string(self, place: Place, thread: int, address: int) -> str:
        data = self._bytes(place, thread, address)
        if not data:
            raise self._fault(place, thread, "out-of-bounds", f"passes a string at {address:#x}, which is in no buffer")
        return data.partition(b"\0")[0].decode(errors="replace")

    def _fault(self, place: Place, thread: int, code: str, what: str) -> KernelFault:
        message = f"{self._scene.who(place.block.number, thread)} {what}"
        return KernelFault(self._scene.finding(code, place.block.stop_site, message, None, "Check the call's inputs."))

    def _print(self, place: Place, thread: int, template: int, arguments: int, *_: int) -> int:
        text, packed = self._string(place, thread, template), self._bytes(place, thread, arguments)
        try:
            message, count = format_message(text, packed, lambda address: self._string(place, thread, address))
        except struct.error:
            raise self._fault(place, thread, "out-of-bounds", f"gives printf too few arguments for {text!r}") from None
        self._room -= len(message) + 1
        if self._room >= 0:
            self._printed.setdefault(place.block.number, []).append(message)
        return count

    def _fail(self, place: Place, thread: int, condition: int, file: int, line: int, *_: int) -> int:
        text, source = self._string(place, thread, condition), self._string(place, thread, file)
        raise self._fault(place, thread, "assertion-failed", f"fails the assertion `{text}` at {source}:{line % 2**32}")

    def _allocate(self, place: Place, thread: int, size: int, *_: int) -> int:
        return self._scene.memory.map(zeros(size), "a block from malloc").address if size <= _LARGEST_ALLOCATION else 0

    def _free(self, place: Place, thread: int, address: int, *_: int) -> int:
        buffer = self._scene.memory.buffer_near(address)
        if buffer is not None and buffer.address == address and buffer._name == "a block from malloc":
            self._scene.memory.unmap(buffer)
        elif address:
            raise self._fault(place, thread, "bad-free", f"frees {address:#x}, which is no live block from malloc")
        return 0
