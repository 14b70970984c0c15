"""Counting, for each instruction, how often it ran and what it asked of memory."""

from collections.abc import Sequence
from ctypes import Structure, c_uint64
from functools import partial
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from delid.jit import I8, I32, I64, PTR, VOID, Function, Record, Routine, Value, outlined
from delid.sass.cfg.expansions import wait_loops
from delid.sass.emulator.codegen.access import Kind, Request
from delid.sass.emulator.codegen.lowering import Lowering
from delid.sass.emulator.codegen.plan import Plan
from delid.sass.emulator.codegen.probes import Bulk, Probe
from delid.sass.emulator.codegen.state import LANES, WINDOW_BITS, records
from delid.sass.emulator.observers import Slot
from delid.sass.emulator.observers.requests import SECTOR_BYTES, distinct, wavefronts_of
from delid.sass.emulator.runtime.context import BlockContext
from delid.sass.emulator.runtime.launch import Observer
from delid.sass.emulator.runtime.memory import zeros
from delid.sass.ir.primitives import Space

_FLAGS = 1 << 28
_PAGE = 4096
_WINDOW_SPACING = 40503 * _PAGE
"""The golden section of the flags, which keeps any number of buffers well apart."""

COUNTERS = (
    "warp_instructions",
    "active_lanes",
    "enabled_lanes",  # the active lanes whose guard held
    "global_requests",
    "global_bytes",  # distinct bytes asked for in each request
    "global_load_sectors",
    "global_store_sectors",
    "global_atomic_sectors",
    "local_load_bytes",
    "local_store_bytes",
    "shared_requests",
    "shared_wavefronts",
    "shared_bank_conflicts",  # the wavefronts beyond the fewest that the request could take
    "bulk_load_bytes",  # of global memory, by TMA; a multicast counts once
    "bulk_store_bytes",  # reductions too
)


class Counts(Structure):
    _fields_ = tuple((name, c_uint64) for name in COUNTERS)


class Traffic(NamedTuple):
    read: int
    written: int


class Counter(Observer):
    def __init__(self, sites: int) -> None:
        self._sites = sites
        self._tables: list[NDArray[np.uint64]] = []
        # A flag for each sector read, one for each written, and one for each page of those flags.
        self._flags = zeros(2 * (_FLAGS + _FLAGS // _PAGE))

    def attach(self, context: BlockContext) -> None:
        self._tables.append(table := np.zeros((self._sites, len(COUNTERS)), np.uint64))
        context.block.observed[Slot.COUNTS] = table.ctypes.data
        context.block.observed[Slot.FOOTPRINT] = self._flags.ctypes.data

    def counts(self) -> NDArray[np.uint64]:
        """A row of `Counts` for each site."""
        return sum(self._tables[1:], self._tables[0])

    def footprint(self) -> Traffic:
        """The bytes of the distinct sectors of global memory touched: what no cache can save the launch from moving.

        Buffers of several gigabytes share flags, so the count can be too low but never too high.
        """
        sectors, pages = self._flags[: 2 * _FLAGS].reshape(2, -1, _PAGE), self._flags[2 * _FLAGS :].reshape(2, -1)
        read, written = (int(np.count_nonzero(sectors[side][pages[side] != 0])) for side in range(2))
        return Traffic(read * SECTOR_BYTES, written * SECTOR_BYTES)


class CountingProbe(Probe):
    sees_every_issue = True

    def __init__(self, plan: Plan) -> None:
        super().__init__(plan)
        # A GPU's first look at an mbarrier waits, so it seldom comes to the loop that looks again.
        retries = (loop for loop in wait_loops(plan.code) if loop.way_back)
        self._retries = {
            site
            for repeated, _, way_back in retries
            for site in range(plan.site_of[repeated.target], plan.site_of[(way_back or repeated.branch).address] + 1)
        }

    def at(self, site: int) -> Sequence[Probe]:
        return () if site in self._retries else (self,)

    def bulk_watcher(self, event: Bulk) -> Routine | None:
        return {Bulk.READ_GLOBAL: _bulk_load, Bulk.WRITE_GLOBAL: _bulk_store, Bulk.REDUCE_GLOBAL: _bulk_store}.get(
            event
        )

    def instruction(self, warp: Lowering, group: Value) -> None:
        counts = Record.item(Counts, Slot.COUNTS.of(warp.block), warp.site)
        counts.warp_instructions += 1
        counts.active_lanes += group.popcount().zext(I64)
        counts.enabled_lanes += warp.mask.popcount().zext(I64)

    def load(self, kind: Kind, request: Request, strong: bool) -> None:
        outlined(_count_access, (kind, "load"), VOID, *request)

    def store(self, kind: Kind, request: Request, strong: bool, words: Sequence[Value]) -> None:
        outlined(_count_access, (kind, "store"), VOID, *request)

    def atomic(self, kind: Kind, request: Request, operation: str) -> None:
        outlined(_count_access, (kind, "atomic"), VOID, *request)


def _mark(flags: Value, address: Value, written: bool) -> None:
    f = flags.function
    index = (address // SECTOR_BYTES + (address >> WINDOW_BITS) * _WINDOW_SPACING) % _FLAGS + (_FLAGS if written else 0)
    f.store(f.const(I8, 1), flags + index)
    f.store(f.const(I8, 1), flags + (index // _PAGE + 2 * _FLAGS))


def _count_bulk(written: bool, f: Function, state: Value, site: Value, *run: Value) -> None:
    (_, block), (_, address, size, _) = records(state), run
    counts, name = (
        Record.item(Counts, Slot.COUNTS.of(block), site),
        "bulk_store_bytes" if written else "bulk_load_bytes",
    )
    setattr(counts, name, getattr(counts, name) + size.zext(I64))
    with f.range(address & -SECTOR_BYTES, address + size.zext(I64), SECTOR_BYTES) as sector:
        _mark(Slot.FOOTPRINT.of(block), sector, written)


_bulk_load, _bulk_store = (
    Routine("count_bulk", VOID, (PTR, I32, I32, I64, I32, I32), partial(_count_bulk, written), "light")
    for written in (False, True)
)


def _count_access(kind: Kind, direction: str, *arguments: Value) -> None:
    request = Request(*arguments)
    f = request.state.function
    _, block = records(request.state)
    counts = Record.item(Counts, Slot.COUNTS.of(block), request.site)
    in_global, in_shared = request.in_global(kind), request.in_shared(kind)

    def add(name: str, amount: Value) -> None:
        setattr(counts, name, getattr(counts, name) + amount.zext(I64))

    if kind.is_wide:
        addresses = request.addresses().splat(LANES)
        with f.if_(in_global.ne(0)):
            counts.global_requests += 1
            add("global_bytes", distinct(addresses, in_global).popcount() * kind.size)
            one_per_sector = distinct(addresses // SECTOR_BYTES, in_global)
            add(f"global_{direction}_sectors", one_per_sector.popcount())
            listed = f.variable(addresses).slot
            with f.each_bit(one_per_sector) as lane:
                _mark(Slot.FOOTPRINT.of(block), f.load(I64, listed.element(I64, lane)), kind.writes)
    if kind.space in (Space.SHARED, Space.GENERIC):
        with f.if_(in_shared.ne(0)):
            wavefronts, fewest = wavefronts_of(kind, request.low + request.offset, in_shared)
            counts.shared_requests += 1
            add("shared_wavefronts", wavefronts)
            add("shared_bank_conflicts", wavefronts - fewest)
    if kind.space in (Space.LOCAL, Space.GENERIC) and direction != "atomic":
        add(f"local_{direction}_bytes", (request.mask & ~in_global & ~in_shared).popcount() * kind.size)
