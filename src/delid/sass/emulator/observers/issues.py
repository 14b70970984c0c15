"""A log of every instruction that warps issue, with what it asks of memory. The timing model replays it."""

from collections.abc import Callable, Sequence
from ctypes import Structure, addressof, c_int32, c_uint8, c_uint16, c_uint32, c_uint64, c_void_p
from enum import IntFlag, auto
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from delid.jit import I8, I16, I32, I64, PTR, VOID, Function, Operand, Record, Routine, Value, outlined, routine
from delid.sass.emulator.codegen.access import Kind, Request, spill
from delid.sass.emulator.codegen.lowering import Lowering
from delid.sass.emulator.codegen.plan import Plan, last_action
from delid.sass.emulator.codegen.probes import Bulk, Inspection, Probe
from delid.sass.emulator.codegen.state import LANES, RANK_SHIFT, Stop, first_lane, lanes_of, records, stop
from delid.sass.emulator.observers import Slot
from delid.sass.emulator.observers.requests import LINE_BYTES, SECTOR_BYTES, distinct, wavefronts_of
from delid.sass.emulator.runtime.context import BlockContext
from delid.sass.emulator.runtime.launch import Observer
from delid.sass.emulator.runtime.memory import zeros
from delid.sass.ir.graph import Node, Semantics
from delid.sass.ir.primitives import Op, Space
from delid.sass.isa.ordering import Ordering, ordering_of

SECTORS = LINE_BYTES // SECTOR_BYTES
BARRIER_THREADS_SHIFT = 8
LOCAL = 1 << 62
"""Marks the number of a line of local memory."""
_ON_MBARRIER = (Ordering.MBARRIER_ARRIVE, Ordering.MBARRIER_ARRIVE_AFTER_COPIES, Ordering.MBARRIER_TEST)
_MOST_LINES_OF_ISSUE = 0xFFFF
_TAGS_AT_ONCE = 4
_POLLS, _PATIENCE = 64, 1 << 14


class Use(IntFlag):
    READ = auto()
    WRITE = auto()
    PARTIAL = auto()
    """It leaves out some bytes of its sectors."""


class Issue(Structure):
    _fields_ = (
        ("site", c_uint32),
        ("stream", c_uint32),  # the block's place in the log, times 32, plus the warp
        ("first_line", c_uint32),
        # For an access, the bytes from its first lane to the next. For a barrier, its threads and its number.
        # For an mbarrier of the block's own, its address plus 2, plus the phase bit as it was.
        ("detail", c_int32),
        ("lines", c_uint16),
        ("active", c_uint8),
        ("enabled", c_uint8),
        ("sectors", c_uint8),
        ("fewest_sectors", c_uint8),  # that could hold the bytes asked for
        ("wavefronts", c_uint8),  # in shared memory, or a constant's different addresses
        ("fewest_wavefronts", c_uint8),
        ("passes", c_uint8),  # over the tags and the banks of L1
        ("fewest_passes", c_uint8),
        ("repeats", c_uint8),  # for an atomic, the most lanes on one address
        ("is_in_vain", c_uint8),  # it polls, and may have to again
    )


class Line(Structure):
    """What one instruction wants of 128 bytes of global or local memory."""

    _fields_ = (
        ("number", c_uint64),  # the address / 128
        ("sectors", c_uint8),  # a bit each
        ("use", c_uint8),
        ("repeats", c_uint8),
    )


class LoggedBlock(Structure):
    _fields_ = (
        ("number", c_uint64),
        ("issued", c_uint64),
        ("kept", c_uint64),
        ("cut", c_uint32),  # the warps that ran out of room, a bit each
    )


class _Log(Structure):
    _fields_ = (
        ("issues", c_void_p),
        ("lines", c_void_p),
        ("blocks", c_void_p),
        ("current", c_void_p),  # the `Issue` being written, or null if it is not kept
        ("issue_count", c_uint64),
        ("line_count", c_uint64),
        ("block_count", c_uint64),
        ("capacity", c_uint64),
        ("block_capacity", c_uint64),
        ("warp_room", c_uint64),
        ("block_stride", c_uint64),
        ("is_alone", c_uint32),
        ("is_stuck", c_uint32),
    )


class _Own(Structure):
    """A context's part."""

    _fields_ = (
        ("log", c_void_p),
        ("number", c_uint64),  # of its block, plus one
        ("place", c_uint64),
        ("room", c_uint64 * LANES),  # for each warp's issues and lines
        ("polled", c_uint64 * _POLLS),
        ("polls", c_uint32 * _POLLS),
    )


class WaitsForOtherBlocks(Exception):
    pass


class IssueLog(Observer):
    """For one thread of the host. It keeps the start of each warp's work, and counts the rest."""

    def __init__(self, capacity: int, most_blocks: int) -> None:
        self._issues, self._lines = zeros(capacity, np.dtype(Issue)), zeros(capacity, np.dtype(Line))
        # The last stands for the blocks that are not logged.
        self._blocks = zeros(most_blocks + 1, np.dtype(LoggedBlock))
        self._log = _Log(*(each.ctypes.data for each in (self._issues, self._lines, self._blocks)))
        self._log.capacity, self._log.block_capacity = capacity, most_blocks
        self._owns: list[_Own] = []

    def expect(self, warp_room: int, is_alone: bool, block_stride: int = 1) -> None:
        """Before each run. A block that is alone raises `WaitsForOtherBlocks` if it polls memory without end."""
        self._log.warp_room, self._log.is_alone, self._log.block_stride = warp_room, is_alone, block_stride
        self._owns.clear()

    def attach(self, context: BlockContext) -> None:
        self._owns.append(_Own(addressof(self._log)))
        context.block.observed[Slot.ISSUES] = addressof(self._owns[-1])

    def suppresses(self, context: BlockContext, reason: Stop) -> bool:
        if self._log.is_stuck:
            raise WaitsForOtherBlocks
        return False

    @property
    def issues(self) -> NDArray[Any]:
        return self._issues[: self._log.issue_count]

    @property
    def lines(self) -> NDArray[Any]:
        return self._lines[: self._log.line_count]

    @property
    def blocks(self) -> NDArray[Any]:
        return self._blocks[: self._log.block_count]


class _Issuing(Probe):
    sees_every_issue = True

    def instruction(self, warp: Lowering, group: Value) -> None:
        warp.f.call(_log_issue, warp.state, warp.site, group, warp.mask)


class _Accessing(_Issuing):
    def load(self, kind: Kind, request: Request, strong: bool) -> None:
        outlined(_log_access, (kind, False, strong), VOID, *request)

    def store(self, kind: Kind, request: Request, strong: bool, words: Sequence[Value]) -> None:
        outlined(_log_access, (kind, False, False), VOID, *request)

    def atomic(self, kind: Kind, request: Request, operation: str) -> None:
        outlined(_log_access, (kind, True, operation in ("add", "or", "cas", "exch")), VOID, *request)

    def bulk_watcher(self, event: Bulk) -> Routine | None:
        return _BULK_WATCHERS.get(event)


class IssueProbe(_Accessing):
    def __init__(self, plan: Plan) -> None:
        super().__init__(plan)
        self._product, self._barrier, self._constant = _Issuing(plan), _Barrier(plan), _Constant(plan)
        self._arrival, self._test = _Mbarrier(plan), _MbarrierTest(plan)
        self._product.skips_products = self.skips_products

    def at(self, site: int) -> Sequence[Probe]:
        if (semantics := self.plan.semantics[site]) is None:
            return (self,)
        ordering, action = ordering_of(self.plan.code.instructions[site]), last_action(semantics)
        if ordering in _ON_MBARRIER:
            return (self._test if ordering is Ordering.MBARRIER_TEST and semantics.writes else self._arrival,)
        if ordering in (Ordering.PRODUCT, Ordering.LAST_PRODUCT, Ordering.COMMIT_PRODUCTS):
            return (self._product,)
        if action and action.op is Op.BARRIER:
            return (self._barrier,)
        return (self._constant if _constant_index(semantics) else self,)


class IssueProbeWithoutProducts(IssueProbe):
    skips_products = True


class _Barrier(_Issuing):
    def inspection(self, semantics: Semantics) -> Inspection:
        return Inspection(0, semantics.actions[-1].args[:2])

    def inspect(self, warp: Lowering, group: Value, number: Value, values: Callable[[], Sequence[Value]]) -> None:
        barrier, threads = (first_lane(each, group) for each in values())
        warp.f.call(_log_detail, warp.state, threads % 4096 << BARRIER_THREADS_SHIFT | barrier % LANES)


def _constant_index(semantics: Semantics) -> Node | None:
    loads = (node for node in semantics.nodes if node.op is Op.LOAD and node.attr.space is Space.CONSTANT)
    return next((node.args[0] for node in loads if node.args[0].op is not Op.CONST), None)


class _Constant(_Accessing):
    def inspection(self, semantics: Semantics) -> Inspection | None:
        return Inspection(0, (index,)) if (index := _constant_index(semantics)) else None

    def inspect(self, warp: Lowering, group: Value, number: Value, values: Callable[[], Sequence[Value]]) -> None:
        outlined(_log_constant, (), VOID, warp.state, values()[0].splat(LANES), warp.mask)


class _Mbarrier(_Issuing):
    def load(self, kind: Kind, request: Request, strong: bool) -> None:
        outlined(_log_mbarrier_of, (kind.in_cluster,), VOID, *request)

    def atomic(self, kind: Kind, request: Request, operation: str) -> None:
        self.load(kind, request, True)


class _MbarrierTest(_Mbarrier):
    def inspection(self, semantics: Semantics) -> Inspection:
        return Inspection(0, (semantics.writes[0][1],))

    def inspect(self, warp: Lowering, group: Value, number: Value, values: Callable[[], Sequence[Value]]) -> None:
        warp.f.call(_log_test, warp.state, first_lane(values()[0].zext(I32), warp.mask))


def _parts(state: Value) -> tuple[Record, Record]:
    own = Record(_Own, Slot.ISSUES.of(records(state)[1]))
    return own, Record(_Log, own.log)


def _current(state: Value) -> Record:
    """Returns from the function if the issue is not kept."""
    f, address = state.function, _parts(state)[1].current
    with f.if_(address.eq(0)):
        f.return_()
    return Record(Issue, address)


@routine(VOID, PTR, I32, I32, I32)
def _log_issue(f: Function, state: Value, site: Value, group: Value, mask: Value) -> None:
    (warp, block), (own, log) = records(state), _parts(state)
    with f.if_(own.number.ne(block.number + 1), likely=False):
        is_wanted = (block.number % log.block_stride).eq(0) & (log.block_count < log.block_capacity)
        own.number, own.place = block.number + 1, is_wanted.select(log.block_count, log.block_capacity)
        own.room, own.polls = is_wanted.select(log.warp_room, 0), 0
        log.block_count += is_wanted.zext(I64)
        Record.item(LoggedBlock, log.blocks, own.place).number = block.number
    logged, room = Record.item(LoggedBlock, log.blocks, own.place), own.get("room", warp.index)
    logged.issued += 1
    with f.if_((room <= 0) | (log.issue_count.maximum(log.line_count) >= log.capacity)):
        log.current, logged.cut = f.const(PTR, 0), logged.cut | 1 << warp.index
        f.return_()
    own.set("room", warp.index, room - 1)
    issue = Record.item(Issue, log.issues, log.issue_count)
    log.current, log.issue_count, logged.kept = issue.address, log.issue_count + 1, logged.kept + 1
    issue.site, issue.stream = site, own.place.trunc(I32) * LANES + warp.index
    issue.first_line = log.line_count.trunc(I32)
    issue.active, issue.enabled = group.popcount().trunc(I8), mask.popcount().trunc(I8)


@routine(VOID, PTR, I32, effort="light")
def _log_detail(f: Function, state: Value, detail: Value) -> None:
    _current(state).detail = detail


@routine(VOID, PTR, I32, effort="light")
def _log_test(f: Function, state: Value, has_passed: Value) -> None:
    _current(state).is_in_vain = has_passed.eq(0).zext(I8)


def _log_constant(state: Value, indices: Value, mask: Value) -> None:
    _current(state).wavefronts = distinct(indices, mask).popcount().trunc(I8)


@routine(VOID, PTR, I64, I32, I32, I32)
def _log_line(f: Function, state: Value, number: Value, sectors: Value, use: Value, repeats: Value) -> None:
    (own, log), issue, warp = _parts(state), _current(state), records(state)[0].index
    with f.if_((log.line_count < log.capacity) & issue.lines.ne(_MOST_LINES_OF_ISSUE)):
        line = Record.item(Line, log.lines, log.line_count)
        line.number, line.sectors, line.use, line.repeats = number, *(it.trunc(I8) for it in (sectors, use, repeats))
        log.line_count, issue.lines = log.line_count + 1, issue.lines + f.const(I16, 1)
        own.set("room", warp, own.get("room", warp) - 1)


def _log_access(kind: Kind, is_atomic: bool, may_poll: bool, *arguments: Value) -> None:
    request = Request(*arguments)
    f, in_global, in_shared = request.state.function, request.in_global(kind), request.in_shared(kind)
    if may_poll and kind.is_wide:
        with f.if_(in_global.ne(0)):
            f.call(_note_poll, request.state, request.site, first_lane(request.addresses(), in_global), not is_atomic)
    issue, offsets, others = _current(request.state), request.low + request.offset, request.mask & request.mask - 1
    with f.if_(others.ne(0) & issue.detail.eq(0)):
        issue.detail = first_lane(offsets, others) - first_lane(offsets, request.mask)
    use = Use.READ | Use.WRITE if is_atomic else Use.WRITE if kind.writes else Use.READ
    if kind.is_wide:
        with f.if_(in_global.ne(0)):
            _log_global(kind, use, request, in_global, issue)
    if kind.space in (Space.SHARED, Space.GENERIC):
        with f.if_(in_shared.ne(0)):
            wavefronts, fewest = wavefronts_of(kind, offsets, in_shared)
            issue.wavefronts, issue.fewest_wavefronts = wavefronts.trunc(I8), fewest.trunc(I8)
            if is_atomic:
                issue.repeats = _most_repeats(offsets, in_shared).trunc(I8)
    if kind.space in (Space.LOCAL, Space.GENERIC):
        with f.if_((in_local := request.mask & ~in_global & ~in_shared).ne(0)):
            _log_local(kind, use, request._replace(mask=in_local), issue)


@routine(VOID, PTR, I32, I64, I32, effort="light")
def _note_poll(f: Function, state: Value, site: Value, address: Value, is_load: Value) -> None:
    (own, log), warp = _parts(state), records(state)[0]
    entry = (site + 7 * warp.index) % _POLLS
    polls = own.get("polled", entry).eq(address).select(own.get("polls", entry) + 1, 0)
    own.set("polled", entry, address)
    own.set("polls", entry, polls)
    with f.if_(log.is_alone.ne(0) & (polls > _PATIENCE)):
        log.is_stuck = 1
        stop(state, Stop.DEADLOCK, site, f.const(I32, 0))
    _current(state).is_in_vain = (log.is_alone.eq(0) & polls.ne(0) & is_load.ne(0)).zext(I8)


def _log_global(kind: Kind, use: Use, request: Request, mask: Value, issue: Record) -> None:
    f, addresses, offsets = mask.function, request.addresses().splat(LANES), request.low + request.offset
    numbers, bits = addresses // LINE_BYTES, 1 << offsets // SECTOR_BYTES % SECTORS
    listed, low_numbers, different = spill(numbers), numbers.trunc(I32), distinct(offsets, mask)
    with f.each_bit(distinct(numbers, mask)) as lane:
        number = f.load(I64, listed.element(I64, lane))
        lanes = low_numbers.eq(number.trunc(I32)).bitmask() & mask
        sectors = lanes_of(lanes).select(bits, 0).reduce("or")
        is_partial = (lanes & different).popcount() * kind.size < sectors.popcount() * SECTOR_BYTES
        repeats = _most_repeats(offsets, lanes) if use == Use.READ | Use.WRITE else f.const(I32, 1)
        f.call(_log_line, request.state, number, sectors, is_partial.select(use | Use.PARTIAL, use), repeats)
        issue.sectors += sectors.popcount().trunc(I8)
        issue.repeats = issue.repeats.maximum(repeats.trunc(I8))
    issue.fewest_sectors = _whole(different.popcount() * kind.size, SECTOR_BYTES).trunc(I8)
    # Unlike shared memory, L1 serves no more lanes at once when they read in pairs.
    wavefronts, fewest = wavefronts_of(kind._replace(size=min(kind.size, 16), writes=True), offsets, mask)
    issue.passes = wavefronts.maximum(_whole(issue.lines.zext(I32), _TAGS_AT_ONCE)).trunc(I8)
    issue.fewest_passes = fewest.trunc(I8)


def _log_local(kind: Kind, use: Use, request: Request, issue: Record) -> None:
    """The lanes' stacks are interleaved word by word, so a line holds one word of each."""
    f, words = request.state.function, (request.low + request.offset) // 4
    with f.each_bit(distinct(words, request.mask)) as lane:
        lanes = (words.eq(words.lane(lane)).bitmask() & request.mask).reinterpret(I8.vector(SECTORS))
        sectors, is_partial = lanes.ne(0).bitmask().zext(I32), (lanes.ne(0) & lanes.ne(-1)).any()
        with f.range(f.const(I32, 0), kind.words) as word:
            number = issue.stream.zext(I64) << 20 | (words.lane(lane) + word).zext(I64) % (1 << 20) | LOCAL
            f.call(_log_line, request.state, number, sectors, is_partial.select(use | Use.PARTIAL, use), 1)
    issue.passes = issue.fewest_passes = _whole(issue.lines.zext(I32), _TAGS_AT_ONCE).maximum(kind.words).trunc(I8)


def _whole(count: Value, unit: Operand) -> Value:
    return (count + unit - 1) // unit


def _most_repeats(addresses: Value, mask: Value) -> Value:
    f = mask.function
    most = f.variable(f.const(I32, 1))
    with f.each_bit(mask & ~distinct(addresses, mask)) as lane:
        most.set(most.get().maximum((addresses.eq(addresses.lane(lane)).bitmask() & mask).popcount()))
    return most.get()


def _log_run(use: Use, f: Function, state: Value, site: Value, lane: Value, address: Value, *rest: Value) -> None:
    _current(state)
    first, last = address // SECTOR_BYTES, (address + rest[0].zext(I64) - 1) // SECTOR_BYTES
    with f.range(first // SECTORS, last // SECTORS + 1) as number:
        low, high = (first - number * SECTORS).maximum(0), (last - number * SECTORS).minimum(SECTORS - 1)
        f.call(_log_line, state, number, ((2 << high) - (1 << low)).trunc(I32), use, 1)


def _log_delivery(f: Function, state: Value, *run: Value) -> None:
    f.call(_log_mbarrier, state, run[-1])


def _log_mbarrier_of(has_rank: bool, *arguments: Value) -> None:
    request = Request(*arguments)
    own_rank = records(request.state)[1].rank << RANK_SHIFT
    addresses = request.low if has_rank else request.low | own_rank
    own = (addresses & -1 << RANK_SHIFT).eq(own_rank).bitmask() & request.mask
    with own.function.if_(own.ne(0)):
        own.function.call(_log_mbarrier, request.state, first_lane(addresses, own))


@routine(VOID, PTR, I32, effort="light")
def _log_mbarrier(f: Function, state: Value, address: Value) -> None:
    issue, block = _current(state), records(state)[1]
    offset = address - (block.rank << RANK_SHIFT) & -8
    with f.if_(issue.detail.eq(0) & offset.below(block.shared_bytes)):
        issue.detail = offset + 2 + (f.load(I32, block.shared + (offset + 4)) >> 31)


_watcher = partial(Routine, "log_bulk", VOID, (PTR, I32, I32, I64, I32, I32), effort="light")
_BULK_WATCHERS = {
    Bulk.READ_GLOBAL: _watcher(partial(_log_run, Use.READ)),
    Bulk.WRITE_GLOBAL: _watcher(partial(_log_run, Use.WRITE)),
    Bulk.REDUCE_GLOBAL: _watcher(partial(_log_run, Use.READ | Use.WRITE)),
    Bulk.WRITE_SHARED: _watcher(_log_delivery),
}
