"""A warp's life in the replay: its start, what it waits for between instructions, and its end."""

from delid.jit import F64, I8, I32, I64, PTR, VOID, Function, Operand, Record, Value, routine
from delid.sass.architecture import SCHEDULERS
from delid.sass.emulator.codegen.state import CLUSTER_BARRIER, LANES
from delid.sass.emulator.observers.issues import Issue
from delid.sass.perf.timing.memory_system import chance, is_evicted, later, machine_of, number, reserve
from delid.sass.perf.timing.state import (
    CODE_LINE,
    NEVER,
    SCHEDULER_WARPS,
    Barrier,
    Job,
    Replay,
    Resident,
    Scheduler,
    Site,
    Stall,
    Warp,
)

_PREFETCH = 64
"""How long before straight code is reached its fetch can start."""
_PREFETCHED_LINES = 8
_CODE_LIFE = 1, 2
_LAUNCH_BURST = 2
"""Blocks that can start at once, after a pause."""


def warp_of(replay: Record, index: Value) -> Record:
    return Record.item(Warp, replay.warps, index.zext(I64))


def scheduler_of(replay: Record, warp: Record) -> tuple[Record, Value]:
    """And the warp's place in it."""
    return Record.item(Scheduler, replay.schedulers, warp.number % SCHEDULERS), warp.number // SCHEDULERS


def wait_until(replay: Record, warp: Record, site: Value, time: Value, reason: Operand) -> None:
    """Moves the warp's time on, and charges that to the instruction that it is waiting to issue."""
    f, since = time.function, warp.ready
    with f.if_(time > since):
        place = replay.stalls.element(F64, site * len(Stall) + reason)
        f.store(f.load(F64, place) + (time - since), place)
        with f.if_(replay.timeline.ne(0), likely=False):
            f.call(_draw, replay.address, warp.number, since, time, reason)
        warp.ready = time


@routine(VOID, PTR, I32, F64, F64, I32, effort="light")
def _draw(f: Function, address: Value, warp: Value, start: Value, end: Value, reason: Value) -> None:
    replay = Record(Replay, address)
    first, last = start / replay.timeline_step, end / replay.timeline_step
    with f.range(first.cast("fptosi", I64), (last.cast("fptosi", I64) + 1).minimum(replay.timeline_steps)) as step:
        place = replay.timeline.element(
            F64, (warp.zext(I64) * replay.timeline_steps + step) * len(Stall) + reason.zext(I64)
        )
        f.store(f.load(F64, place) + last.minimum(number(step) + 1) - later(first, number(step)), place)


def sleep(replay: Record, warp: Record, waited_for: Record) -> None:
    """Until the barrier or the gate opens."""
    scheduler, lane = scheduler_of(replay, warp)
    scheduler.set("ready", lane, NEVER)
    waited_for.waiting |= 1 << warp.number.zext(I64)
    warp.asleep_on = waited_for.at("waiting")


@routine(VOID, PTR, PTR, F64, I32)
def go_on(f: Function, address: Value, state: Value, held_until: Value, reason: Value) -> None:
    """Works out when the warp's next instruction has all that it needs but its pipe."""
    replay, warp = Record(Replay, address), Record(Warp, state)
    (scheduler, lane), machine = scheduler_of(replay, warp), machine_of(replay)
    with f.if_(warp.next.eq(warp.end), likely=False):
        wait_until(replay, warp, warp.site, held_until, reason)
        wait_until(replay, warp, warp.site, warp.drained, Stall.DRAIN)
        scheduler.set("ready", lane, NEVER)
        f.return_()
    index = Record.item(Issue, replay.issues, warp.next).site
    site, has_jumped = Record.item(Site, replay.sites, index.zext(I64)), index.ne(warp.site + 1)
    wait_until(replay, warp, index, held_until, reason)
    wait_until(replay, warp, index, warp.stalled_until, Stall.WAIT)
    with f.if_(has_jumped):
        wait_until(replay, warp, index, warp.stalled_until + machine.branch_penalty, Stall.BRANCH_RESOLVING)
    with f.if_(has_jumped | (index % CODE_LINE).eq(0)):
        asked = warp.stalled_until - has_jumped.select(f.const(F64, 0), _PREFETCH)
        wait_until(replay, warp, index, _fetched(replay, index // CODE_LINE, asked), Stall.NO_INSTRUCTION)
    with f.if_(site.constant_line.ne(0)):
        arrives = replay.constant_states.element(F64, site.constant_line)
        with f.if_(f.load(F64, arrives).eq(0), likely=False):
            f.store(warp.ready + machine.constant_miss, arrives)
        wait_until(replay, warp, index, f.load(F64, arrives), Stall.IMC_MISS)
    with f.each_bit(site.waits.zext(I32)) as board:
        wait_until(replay, warp, index, warp.get("boards", board), warp.get("board_stalls", board).zext(I32))
    scheduler.set("ready", lane, warp.ready)
    scheduler.set("pipes", lane, site.pipe.zext(I32))
    scheduler.set("blocked", lane, scheduler.get("free", site.pipe.zext(I32)))


def _fetched(replay: Record, line: Value, asked: Value) -> Value:
    f, machine = line.function, machine_of(replay)
    filled, arrives = (replay.code_states.element(F64, line * 2 + column) for column in range(2))
    is_absent = is_evicted(f.load(F64, filled), replay.code_clock, machine.code_lines, _CODE_LIFE, chance(line, 0))
    with f.if_(is_absent, likely=False):
        is_far = f.variable(line >= _PREFETCHED_LINES)
        with f.range((line - _PREFETCHED_LINES).maximum(0), line + 1) as earlier:
            is_far.set(is_far.get() & (f.load(F64, replay.code_states.element(F64, earlier * 2)) < 0))
        replay.code_clock, asked = replay.code_clock + 1, asked + is_far.get().select(machine.instruction_miss, 0.0)
        f.store(replay.code_clock, filled)
        f.store(reserve(replay, "fetcher", asked, machine.line_fetch) + machine.line_fetch, arrives)
    return f.load(F64, arrives)


@routine(VOID, PTR, I64, F64, I32, effort="light")
def wake(f: Function, address: Value, warps: Value, time: Value, reason: Value) -> None:
    with f.each_bit(warps) as index:
        warp = warp_of(Record(Replay, address), index)
        warp.asleep_on = f.const(PTR, 0)
        f.call(go_on, address, warp.address, time, reason)


def barrier_of(resident: Record, index: Operand) -> Record:
    return Record.item(Barrier, resident.at("barriers"), index)


@routine(VOID, PTR, PTR, I32, effort="light")
def open_if_complete(f: Function, address: Value, block: Value, index: Value) -> None:
    machine, resident = machine_of(Record(Replay, address)), Record(Resident, block)
    barrier = barrier_of(resident, index)
    expected = barrier.expected.ne(0).select(barrier.expected, resident.live)
    with f.if_(barrier.arrived.ne(0) & (barrier.arrived >= expected)):
        latency = index.eq(CLUSTER_BARRIER).select(machine.cluster_barrier_latency, machine.barrier_latency)
        waiting, barrier.waiting, barrier.arrived = barrier.waiting, 0, 0
        f.call(wake, address, waiting, barrier.latest + latency, Stall.BARRIER)


@routine(VOID, PTR, PTR, effort="light")
def retire(f: Function, address: Value, state: Value) -> None:
    """After a warp's last instruction."""
    replay, warp = Record(Replay, address), Record(Warp, state)
    resident = Record(Resident, warp.resident)
    resident.live, resident.ended = resident.live - 1, later(resident.ended, warp.ready)
    replay.end = later(replay.end, warp.ready)
    # Once one warp's log has run out, the others no longer show how the rest would go.
    with f.if_((Record(Job, resident.job).cut >> warp.number % replay.block_warps & 1).ne(0)):
        replay.is_over, replay.end = 1, warp.ready
    with f.range(f.const(I32, 0), CLUSTER_BARRIER + 1) as index:
        f.call(open_if_complete, address, resident.address, index)
    with f.if_(resident.live.eq(0)):
        f.call(
            start_block,
            address,
            warp.number // replay.block_warps,
            resident.ended + machine_of(replay).block_turnaround,
        )


@routine(VOID, PTR, I32, F64, effort="light")
def start_block(f: Function, address: Value, place: Value, earliest: Value) -> None:
    """If any is left."""
    replay = Record(Replay, address)
    with f.if_(replay.started >= replay.job_count):
        f.return_()
    machine, job = machine_of(replay), Record.item(Job, replay.jobs, replay.started.zext(I64))
    resident, interval = Record.item(Resident, replay.residents, place.zext(I64)), machine.block_interval
    start = later(reserve(replay, "launcher", earliest - interval * _LAUNCH_BURST, interval) + interval, earliest)
    f.fill(resident.at("barriers"), 0, Resident.barriers.size)
    resident.job, resident.live, replay.started = job.address, replay.block_warps, replay.started + 1
    with f.range(f.const(I32, 0), replay.block_warps) as index:
        warp, stream = warp_of(replay, place * replay.block_warps + index), job.first_stream + index.zext(I64)
        warp.next, warp.end = (f.load(I64, replay.streams.element(I64, stream + step)) for step in range(2))
        warp.number, warp.resident, warp.site, warp.counts = place * replay.block_warps + index, resident.address, -1, 0
        warp.ready = warp.stalled_until = start + number(index) * machine.warp_interval
        warp.boards = 0.0
        warp.board_stalls = f.const(I8, Stall.SHORT_SCOREBOARD)
        scheduler, lane = scheduler_of(replay, warp)
        scheduler.set("ranks", lane, (replay.started * LANES + index) * SCHEDULER_WARPS + lane)
        resident.live -= warp.next.eq(warp.end).zext(I32)
        f.call(go_on, address, warp.address, 0.0, Stall.WAIT)
