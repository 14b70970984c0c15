"""Counting, for each instruction, how often it ran and what it asked of memory."""

from ctypes import Structure, c_uint64

import numpy as np
from numpy.typing import NDArray

from delid.jit import I32, I64, VOID, Record, Value, outlined
from delid.sass.emulator.access import Kind, Request
from delid.sass.emulator.state import LANES, first_lane, records
from delid.sass.ir.primitives import Space

SECTOR_BYTES = 32
_BANKS = 32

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
)


class Counts(Structure):
    _fields_ = tuple((name, c_uint64) for name in COUNTERS)


def new_table(sites: int) -> NDArray[np.uint64]:
    """A row of `Counts` for each site."""
    return np.zeros((sites, len(COUNTERS)), np.uint64)


def count_instruction(block: Record, site: int, group: Value, enabled: Value) -> None:
    counts = Record.item(Counts, block.counts, site)
    counts.warp_instructions += 1
    counts.active_lanes += group.popcount().zext(I64)
    counts.enabled_lanes += enabled.popcount().zext(I64)


def count_access(kind: Kind, request: Request, is_atomic: bool = False) -> None:
    outlined(_count_access, (kind, is_atomic), VOID, *request)


def _count_access(kind: Kind, is_atomic: bool, *arguments: Value) -> None:
    request = Request(*arguments)
    f = request.state.function
    counts = Record.item(Counts, records(request.state)[1].counts, request.site)
    in_global, in_shared = request.in_global(kind), request.in_shared(kind)
    direction = "atomic" if is_atomic else "store" if kind.writes else "load"

    def add(name: str, amount: Value) -> None:
        setattr(counts, name, getattr(counts, name) + amount.zext(I64))

    if kind.is_wide:
        addresses = request.addresses().splat(LANES)
        with f.if_(in_global.ne(0)):
            counts.global_requests += 1
            add("global_bytes", _distinct(addresses, in_global).popcount() * kind.size)
            add(f"global_{direction}_sectors", _distinct(addresses // SECTOR_BYTES, in_global).popcount())
    if kind.space in (Space.SHARED, Space.GENERIC):
        with f.if_(in_shared.ne(0)):
            wavefronts, fewest = _wavefronts(kind, request.low + request.offset, in_shared)
            counts.shared_requests += 1
            add("shared_wavefronts", wavefronts)
            add("shared_bank_conflicts", wavefronts - fewest)
    if kind.space in (Space.LOCAL, Space.GENERIC) and not is_atomic:
        add(f"local_{direction}_bytes", (request.mask & ~in_global & ~in_shared).popcount() * kind.size)


def _distinct(values: Value, mask: Value) -> Value:
    """One lane for each different value."""
    f = values.function
    left, found = f.variable(mask), f.variable(f.const(I32, 0))
    # Lanes that repeat their neighbour are the usual case, and cheap to drop.
    repeats = values.eq(values.shuffle(max(lane - 1, 0) for lane in range(LANES))).bitmask() & mask << 1
    left.set(mask & ~repeats)
    with f.loop() as loop:
        loop.break_if(left.get().eq(0))
        found.set(found.get() | left.get() & -left.get())
        left.set(left.get() & values.ne(first_lane(values, left.get())).bitmask())
    return found.get()


def _wavefronts(kind: Kind, offsets: Value, mask: Value) -> tuple[Value, Value]:
    """A wavefront serves one word from each bank. A wide access is served by half or a quarter of a warp at a time."""
    f, size = offsets.function, max(kind.size, 4)
    items, lanes_at_once = offsets // size, _BANKS * 4 // size
    banks = items % lanes_at_once
    total, phases = f.variable(f.const(I32, 0)), f.variable(f.const(I32, 0))
    with f.range(f.const(I32, 0), LANES, lanes_at_once) as first:
        readers = _distinct(items, mask & ((1 << lanes_at_once) - 1) << first)
        busiest = f.variable(f.const(I32, 0))
        with f.each_bit(readers) as lane:
            busiest.set(busiest.get().maximum((banks.eq(banks.lane(lane)).bitmask() & readers).popcount()))
        total.set(total.get() + busiest.get())
        phases.set(phases.get() + readers.ne(0).zext(I32))
    return total.get(), phases.get()
