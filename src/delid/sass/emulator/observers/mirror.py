"""A private copy of global memory, filled a page at a time, so that a launch changes nothing of its caller's."""

import ctypes
from collections.abc import Sequence
from typing import Any

from delid.jit import I8, I32, I64, PTR, VOID, Function, Record, Routine, Value, outlined, routine
from delid.sass.emulator.codegen.access import Kind, Request, spill
from delid.sass.emulator.codegen.probes import Bulk, Probe
from delid.sass.emulator.codegen.state import BUFFER_START, LANES, WINDOW_BITS, WINDOWS, Window, records
from delid.sass.emulator.observers import Slot
from delid.sass.emulator.observers.requests import distinct
from delid.sass.emulator.runtime.context import BlockContext
from delid.sass.emulator.runtime.launch import Observer
from delid.sass.emulator.runtime.memory import AddressSpace, zeros

_PAGE = 4096
_ALIGNMENT = 64


class Mirror(Observer):
    """Before each copy lies a flag for each of its pages, counting downwards. Read-only buffers need no copy."""

    def __init__(self, memory: AddressSpace) -> None:
        self._originals, self._windows = memory.windows, memory.read_only_windows()
        self._copies: list[Any] = []
        for number, size in memory.sizes().items():
            if memory.windows[number].writable:
                flags = (size // (_PAGE * _ALIGNMENT) + 1) * _ALIGNMENT
                self._copies.append(copy := zeros(flags + size))
                self._windows[number] = Window(copy.ctypes.data + flags, size, size)

    def attach(self, context: BlockContext) -> None:
        context.block.windows = ctypes.addressof(self._windows)
        context.block.observed[Slot.ORIGINALS] = ctypes.addressof(self._originals)


class MirrorProbe(Probe):
    def load(self, kind: Kind, request: Request, strong: bool) -> None:
        self._fill(kind, request)

    def store(self, kind: Kind, request: Request, strong: bool, words: Sequence[Value]) -> None:
        self._fill(kind, request)

    def atomic(self, kind: Kind, request: Request, operation: str) -> None:
        self._fill(kind, request)

    def _fill(self, kind: Kind, request: Request) -> None:
        if kind.is_wide:
            outlined(_fill_request, (kind._replace(writes=False),), VOID, *request)

    def bulk_watcher(self, event: Bulk) -> Routine | None:
        is_global = event in (Bulk.READ_MAP, Bulk.READ_GLOBAL, Bulk.WRITE_GLOBAL, Bulk.REDUCE_GLOBAL)
        return _fill_run if is_global else None


def _fill_request(kind: Kind, *arguments: Value) -> None:
    request = Request(*arguments)
    f, addresses = request.state.function, request.addresses().splat(LANES)
    listed = spill(addresses)
    with f.each_bit(distinct(addresses // _PAGE, request.in_global(kind))) as lane:
        f.call(_fill_page, request.state, f.load(I64, listed.element(I64, lane)))


@routine(VOID, PTR, I32, I32, I64, I32, I32, effort="light")
def _fill_run(f: Function, state: Value, site: Value, lane: Value, address: Value, size: Value, _: Value) -> None:
    with f.range(address & -_PAGE, address + size.zext(I64), _PAGE) as page:
        f.call(_fill_page, state, page)


@routine(VOID, PTR, I64, effort="light")
def _fill_page(f: Function, state: Value, address: Value) -> None:
    block, number = records(state)[1], address >> WINDOW_BITS
    with f.if_(number.below(WINDOWS)):
        copy, start = Record.item(Window, block.windows, number), (address % (1 << WINDOW_BITS) & -_PAGE) - BUFFER_START
        with f.if_(start.below(copy.writable)):
            flag = copy.host + (-1 - start // _PAGE)
            with f.if_(f.load(I8, flag).eq(0), likely=False):
                original = Record.item(Window, Slot.ORIGINALS.of(block), number)
                f.copy(copy.host + start, original.host + start, (copy.writable - start).minimum(_PAGE))
                f.store(f.const(I8, 1), flag)
