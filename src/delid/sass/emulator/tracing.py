"""Logs that native code appends to: one thread's registers, and all stores to global memory."""

from collections.abc import Iterator, Mapping, Sequence
from ctypes import Structure, addressof, c_uint32, c_uint64, c_void_p
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from delid.jit import I32, I64, VOID, Record, Value, outlined
from delid.sass.emulator.access import Kind, Request, spill
from delid.sass.emulator.formats import bits_of
from delid.sass.emulator.memory import zeros
from delid.sass.emulator.plan import Plan
from delid.sass.emulator.state import LANES, records
from delid.sass.instruction import Register

MOST_TRACE_WORDS = 1 << 22
MOST_STORES = 1 << 24


class _Log(Structure):
    _fields_ = (
        ("items", c_void_p),
        ("count", c_uint64),
        ("capacity", c_uint64),
        ("block", c_uint64),
        ("thread", c_uint32),
    )


class Store(Structure):
    """One word, or less, that one thread stored. A wider store is several of these."""

    _fields_ = (
        ("block", c_uint64),
        ("address", c_uint64),
        ("thread", c_uint32),
        ("site", c_uint32),
        ("size", c_uint32),
        ("value", c_uint32),
    )


class Log:
    """Items past its capacity are counted, but not kept."""

    def __init__(self, capacity: int, dtype: DTypeLike, block: int = 0, thread: int = 0) -> None:
        self._items = zeros(capacity, dtype)
        self._header = _Log(self._items.ctypes.data, 0, capacity, block, thread)
        self.address = addressof(self._header)

    @property
    def items(self) -> NDArray[Any]:
        return self._items[: self._header.count]

    @property
    def is_complete(self) -> bool:
        return bool(self._header.count <= self._header.capacity)


@dataclass(frozen=True)
class Step:
    """One instruction as one thread met it."""

    address: int
    instruction: str
    executed: bool
    """False if its guard did not hold."""
    writes: Mapping[str, int]
    """Register name to bits."""


def steps_of(words: NDArray[np.uint32], plan: Plan) -> Iterator[Step]:
    """A step is its site, doubled and plus one if it executed, then a word for each register written."""
    remaining = iter(words.tolist())
    for header in remaining:
        instruction, semantics = plan.code.instructions[header >> 1], plan.semantics[header >> 1]
        written = [str(register) for register, _ in semantics.writes] if semantics and header & 1 else []
        yield Step(instruction.address, instruction.text, bool(header & 1), dict(zip(written, remaining, strict=False)))


def feeding(steps: Sequence[Step], position: int, registers: frozenset[Register], plan: Plan) -> list[int]:
    """The positions of the earlier steps that these registers' values came from, through registers alone."""
    wanted, found = set(map(str, registers)), []
    for earlier in reversed(range(position)):
        step = steps[earlier]
        semantics = plan.semantics[plan.site_of[step.address]]
        if semantics and wanted & step.writes.keys():
            wanted = wanted - step.writes.keys() | set(map(str, semantics.reads))
            found.append(earlier)
    return found[::-1]


def log_step(state: Value, site: Value, group: Value, enabled: Value) -> None:
    outlined(_log_step, (), VOID, state, site, group, enabled)


def _log_step(state: Value, site: Value, group: Value, enabled: Value) -> None:
    lane = Record(_Log, records(state)[1].thread_log).thread % LANES
    _log_value(state, group, site << 1 | enabled >> lane & 1)


def log_value(state: Value, mask: Value, value: Value) -> None:
    outlined(_log_value, (), VOID, state, mask, bits_of(value).zext(I32).splat(LANES))


def _log_value(state: Value, mask: Value, value: Value) -> None:
    f, (warp, block) = state.function, records(state)
    log = Record(_Log, block.thread_log)
    lane = log.thread % LANES
    with f.if_(block.number.eq(log.block) & warp.index.eq(log.thread // LANES) & (mask >> lane & 1).ne(0)):
        with f.if_(log.count < log.capacity):
            f.store(value.lane(lane), log.items.element(I32, log.count))
        log.count += 1


def log_store(kind: Kind, request: Request, words: list[Value]) -> None:
    for index, word in enumerate(words):
        outlined(_log_store, (kind,), VOID, word.splat(LANES), *request._replace(offset=request.offset + 4 * index))


def _log_store(kind: Kind, word: Value, *arguments: Value) -> None:
    request = Request(*arguments)
    f, (warp, block) = word.function, records(request.state)
    log, addresses, size = Record(_Log, block.store_log), spill(request.addresses()), min(kind.size, 4)
    with f.each_bit(request.in_global(kind)) as lane:
        position = f.atomic_add(log.at("count"), f.const(I64, 1))
        with f.if_(position < log.capacity):
            store = Record.item(Store, log.items, position)
            store.block, store.thread, store.site = block.number, warp.index * LANES + lane, request.site
            store.address = f.load(I64, addresses.element(I64, lane))
            store.size, store.value = size, word.lane(lane) & (1 << 8 * size) - 1
