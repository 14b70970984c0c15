"""The native loop in which four schedulers issue their warps' instructions."""

from collections.abc import Callable

from delid.jit import F64, I8, I32, I64, PTR, VOID, Function, Operand, Record, Value, routine
from delid.sass.architecture import SCHEDULERS
from delid.sass.emulator.codegen.state import CLUSTER_BARRIER, LANES
from delid.sass.emulator.observers.issues import BARRIER_THREADS_SHIFT, Issue
from delid.sass.isa.pipes import Pipe
from delid.sass.perf.timing.memory_system import held_back_until, later, machine_of, number, reserve, serve_lines
from delid.sass.perf.timing.state import (
    BANKS,
    HISTORY,
    NEVER,
    NO_BOARD,
    SCHEDULER_WARPS,
    Action,
    Gate,
    Job,
    Replay,
    Resident,
    Scheduler,
    Site,
    Stall,
)
from delid.sass.perf.timing.warps import (
    barrier_of,
    go_on,
    open_if_complete,
    retire,
    sleep,
    start_block,
    wait_until,
    wake,
    warp_of,
)

_OPERAND_WINDOW = 2
"""Clocks by which reading registers may lag behind the issue."""
_SOURCES_READ = 8
"""From an instruction's turn in its unit until its registers may be overwritten."""
_PRODUCTS_AHEAD = 256
"""How much work a tensor core can have waiting."""


@routine(VOID, PTR)
def replay_jobs(f: Function, address: Value) -> None:
    replay = Record(Replay, address)
    schedulers = [Record.item(Scheduler, replay.schedulers, index) for index in range(SCHEDULERS)]
    with f.range(f.const(I32, 0), replay.resident_count) as place:
        f.call(start_block, address, place, 0.0)
    with f.loop() as loop:
        loop.break_if(replay.is_over.ne(0))
        time, chosen = f.const(F64, NEVER), f.const(I32, 0)
        for index, scheduler in enumerate(schedulers):
            earliest = later(_least(later(scheduler.ready, scheduler.blocked)), scheduler.next_issue)
            time, chosen = (earliest < time).select(earliest, time), (earliest < time).select(index, chosen)
        with f.if_(time >= NEVER, likely=False):
            loop.break_if(f.call(_break_deadlock, address).eq(0))
            f.jump(loop.start)
        scheduler = Record.item(Scheduler, replay.schedulers, chosen)
        # A warp goes on for as long as it can, and then the oldest does.
        ranks = f.const_vector(I32, range(SCHEDULER_WARPS))
        ranks = ranks.eq(scheduler.favourite).select(ranks, scheduler.ranks)
        lane = (later(scheduler.ready, scheduler.blocked) <= time).select(ranks, -1).reduce("umin") % SCHEDULER_WARPS
        _Issuing(replay, scheduler, lane, warp_of(replay, lane * SCHEDULERS + chosen), time).write()


def _least(values: Value) -> Value:
    while (half := values.type.lanes // 2) >= 1:
        low, high = values.shuffle(range(half)), values.shuffle(range(half, 2 * half))
        values = (low < high).select(low, high)
    return values.lane(0)


@routine(I32, PTR, effort="light")
def _break_deadlock(f: Function, address: Value) -> Value:
    """Warps can wait for what the log does not have. Lets them all go on, and gives whether there were any."""
    replay, found = Record(Replay, address), f.variable(f.const(I32, 0))
    with f.range(f.const(I32, 0), replay.resident_count * replay.block_warps) as index:
        warp = warp_of(replay, index)
        with f.if_(warp.asleep_on.ne(0)):
            f.store(f.const(I64, 0), warp.asleep_on)
            f.call(wake, address, 1 << index.zext(I64), replay.now, Stall.BARRIER)
            found.set(1)
    return found.get()


class _Issuing:
    """Writes the code that issues one instruction."""

    def __init__(self, replay: Record, scheduler: Record, lane: Value, warp: Record, time: Value) -> None:
        self.f, self.replay, self.machine = time.function, replay, machine_of(replay)
        self.scheduler, self.lane, self.warp, self.time = scheduler, lane, warp, time
        self.issue = Record.item(Issue, replay.issues, warp.next)
        self.site = Record.item(Site, replay.sites, self.issue.site.zext(I64))
        self.held_until, self.reason = self.f.variable(time), self.f.variable(self.f.const(I32, Stall.WAIT))

    def write(self) -> None:
        f, replay, warp, site, time = self.f, self.replay, self.warp, self.site, self.time
        self._account()
        self._read_registers()
        self._keep_pipe(time + site.interval)
        warp.next, warp.site, warp.stalled_until = warp.next + 1, self.issue.site, time + site.stall
        replay.issued, replay.now = replay.issued + 1, time
        actions: dict[Action, Callable[[], None]] = {
            Action.PLAIN: lambda: self._release(time, time + site.latency),
            Action.ACCESS: lambda: self._access(is_copy=False),
            Action.CONSTANT: self._constant,
            Action.COPY: lambda: self._access(is_copy=True),
            Action.BULK_COPY: self._bulk_copy,
            Action.COMMIT_COPIES: lambda: self._release(warp.copied, warp.copied, Stall.LONG_SCOREBOARD),
            Action.AWAIT: self._await,
            Action.PRODUCT: self._product,
            Action.SYNC: lambda: self._arrive(self.issue.detail % LANES % CLUSTER_BARRIER, waits=True),
            Action.ARRIVE: lambda: self._arrive(self.issue.detail % LANES % CLUSTER_BARRIER, waits=False),
            Action.CLUSTER_SYNC: lambda: self._arrive(f.const(I32, CLUSTER_BARRIER), waits=True),
            Action.FENCE: lambda: self._hold(later(time + site.latency, warp.stored), Stall.MEMBAR),
            Action.SIGNAL: lambda: self._signal(self._on_chip()),
            Action.SIGNAL_AFTER_COPIES: lambda: self._signal(later(self._on_chip(), warp.copied)),
            Action.TEST: self._test,
        }
        self.asleep, done = f.new_label(), f.new_label()
        # Most instructions go through their units even if no lane's guard holds.
        with f.if_(self.issue.enabled.ne(0) | (site.action <= Action.COMMIT_COPIES)):
            for action, write in actions.items():
                with f.if_(site.action.eq(action)):
                    write()
                    f.jump(done)
        f.place(done)
        f.call(go_on, replay.address, warp.address, self.held_until.get(), self.reason.get())
        with f.if_(warp.next.eq(warp.end), likely=False):
            f.call(retire, replay.address, warp.address)
        f.place(self.asleep)

    def _account(self) -> None:
        """For the time since the instruction was ready."""
        replay, scheduler, warp, site, time = self.replay, self.scheduler, self.warp, self.site, self.time
        index, blocked, pipe = self.issue.site, scheduler.get("blocked", self.lane), site.pipe
        with self.f.if_(time > warp.ready):
            queue = pipe.eq(Pipe.GLOBAL).select(Stall.LG_THROTTLE, Stall.MIO_THROTTLE)
            is_queued, is_product = pipe >= Pipe.CONSTANT, site.action.eq(Action.PRODUCT)
            reason = is_queued.select(queue, is_product.select(Stall.GMMA, Stall.MATH_PIPE_THROTTLE))
            # In one clock of each of the pipe's turns it was free, and another warp was picked.
            turn = later(blocked - scheduler.get("taken", pipe.zext(I32)), 1.0)
            wait_until(replay, warp, index, warp.ready + (blocked - warp.ready) * (1 - 1 / turn), reason)
            wait_until(replay, warp, index, time - (scheduler.next_issue - scheduler.issued - 1), Stall.NOT_SELECTED)
            wait_until(replay, warp, index, time, Stall.DISPATCH_STALL)
        wait_until(replay, warp, index, time + 1, Stall.SELECTED)

    def _read_registers(self) -> None:
        scheduler, site, time = self.scheduler, self.site, self.time
        first, next_issue = scheduler.last.eq(self.lane).select(BANKS, 0), time + 1 + site.dispatch
        for bank in range(BANKS):
            free = later(scheduler.get("banks", bank), time) + number(site.get("reads", first + bank))
            scheduler.set("banks", bank, free)
            next_issue = later(next_issue, free - _OPERAND_WINDOW)
        scheduler.issued, scheduler.next_issue, scheduler.last = time, next_issue, self.lane
        scheduler.favourite = site.yields.eq(0).select(self.lane, -1)

    def _keep_pipe(self, until: Value) -> None:
        scheduler, pipe = self.scheduler, self.site.pipe.zext(I32)
        scheduler.set("free", pipe, until)
        scheduler.set("taken", pipe, self.time)
        scheduler.blocked = scheduler.pipes.eq(pipe).select(until, scheduler.blocked)

    def _enqueue(self, leaves: Value) -> None:
        """The queue takes another instruction once there is room."""
        scheduler, queue = self.scheduler, self.site.pipe.eq(Pipe.GLOBAL).zext(I32)
        count = scheduler.get("queued", queue) + 1
        scheduler.set("queued", queue, count)
        scheduler.set("queues", queue * HISTORY + count % HISTORY, leaves)
        oldest = count + 1 - self.machine.memory_queue.cast("fptosi", I32)
        self._keep_pipe(
            later(self.time + self.site.interval, scheduler.get("queues", queue * HISTORY + oldest % HISTORY))
        )

    def _hold(self, until: Value, reason: Operand) -> None:
        self.held_until.set(until)
        self.reason.set(reason)

    def _release(self, started: Value, finished: Value, reason: Operand = Stall.SHORT_SCOREBOARD) -> None:
        """Says when the instruction's scoreboards are released."""
        warp, site = self.warp, self.site
        for board, time in (site.read_board.zext(I32), started + _SOURCES_READ), (site.write_board.zext(I32), finished):
            with self.f.if_(board.ne(NO_BOARD)):
                with self.f.if_(time > warp.get("boards", board)):
                    warp.set("boards", board, time)
                    warp.set("board_stalls", board, self.f.coerce(reason, I32).trunc(I8))
                count = warp.get("counts", board) + 1
                warp.set("counts", board, count)
                warp.set("history", board * HISTORY + count % HISTORY, warp.get("boards", board))

    def _await(self) -> None:
        warp, board = self.warp, self.site.awaited_board.zext(I32)
        awaited = warp.get("counts", board) - self.site.pending.zext(I32)
        with self.f.if_(awaited > 0):
            self._hold(
                warp.get("history", board * HISTORY + awaited % HISTORY), warp.get("board_stalls", board).zext(I32)
            )

    def _constant(self) -> None:
        duration = later(number(self.issue.wavefronts), self.site.wavefronts) * self.machine.constant_interval
        start = reserve(self.replay, "constants", self.time, duration)
        reserve(self.replay, "data", self.time, self.site.wavefronts)
        self._keep_pipe(start + self.site.interval)
        self._release(start, start + duration + self.site.latency)

    def _on_chip(self) -> Value:
        """One wavefront. Gives the time of its turn."""
        start = reserve(self.replay, "data", self.time, 1.0)
        self._enqueue(start)
        self._release(start, start + self.machine.shared_latency)
        return start

    def _access(self, is_copy: bool) -> None:
        f, replay, machine, warp, site, issue = self.f, self.replay, self.machine, self.warp, self.site, self.issue
        is_real, has_lines = site.is_ideal.eq(0), issue.lines.ne(0)
        passes = number(is_real.select(issue.passes, issue.fewest_passes))
        repeats = (site.adds_up_lanes.eq(0) & ~has_lines).select(issue.repeats, 0)
        wavefronts = number(is_real.select(issue.wavefronts.unsigned_maximum(repeats), issue.fewest_wavefronts))
        # A copy writes shared memory as each line arrives.
        duration = later(wavefronts, passes, is_real.select(number(issue.lines), 1.0) if is_copy else 1.0, 1.0)
        turn = reserve(replay, "data", self.time, duration)
        reserve(replay, "banks", self.time, duration)
        start, arrived = f.variable(turn), f.variable(turn + machine.shared_latency)
        with f.if_(has_lines):
            start.set(reserve(replay, "tags", later(turn, held_back_until(replay)), passes))
            arguments = replay.address, warp.address, site.address, issue.address, start.get()
            arrived.set(f.call(serve_lines, *arguments, site.bypasses_l1.zext(I32)) + machine.l1_latency)
        finished = arrived.get() + (duration - 1) * machine.wavefront_latency
        self._enqueue(start.get())
        self._release(start.get(), finished, has_lines.select(Stall.LONG_SCOREBOARD, Stall.SHORT_SCOREBOARD))
        warp.drained = later(warp.drained, start.get() + duration)
        if is_copy:
            warp.copied = later(warp.copied, finished)

    def _bulk_copy(self) -> None:
        f, replay, warp, site, issue = self.f, self.replay, self.warp, self.site, self.issue
        start = self._on_chip()
        reserve(replay, "banks", self.time, number(issue.lines))
        arrived = f.call(serve_lines, replay.address, warp.address, site.address, issue.address, start, 1)
        finished = later(arrived, held_back_until(replay)) + self.machine.l1_latency
        warp.copied = later(warp.copied, finished)
        self._signal(finished)

    def _product(self) -> None:
        scheduler, site, time = self.scheduler, self.site, self.time
        # Like TMA, it gives way to other accesses of shared memory.
        read = reserve(self.replay, "banks", time, site.wavefronts) + site.wavefronts
        scheduler.multiplied = later(later(scheduler.multiplied, time) + site.interval, read)
        self._keep_pipe(later(time + 1, scheduler.multiplied - _PRODUCTS_AHEAD))
        self._release(time, scheduler.multiplied + site.latency, Stall.GMMA)

    def _sleep_unless_last(self, waited_for: Record) -> None:
        with self.f.if_(self.warp.next.ne(self.warp.end)):
            sleep(self.replay, self.warp, waited_for)

    def _arrive(self, index: Value, waits: bool) -> None:
        f, replay, interval = self.f, self.replay, self.machine.barrier_interval
        barrier, is_last = barrier_of(Record(Resident, self.warp.resident), index), self.warp.next.eq(self.warp.end)
        # It goes through shared memory's pipe, behind the stores that it has to order.
        turn = reserve(replay, "data", self.time, 1.0)
        barrier.latest = later(barrier.latest, reserve(replay, "barrier_unit", turn, interval) + interval)
        barrier.arrived, barrier.expected = barrier.arrived + 1, (self.issue.detail >> BARRIER_THREADS_SHIFT) // LANES
        self._release(self.time, self.time)
        if waits:
            self._sleep_unless_last(barrier)
        f.call(open_if_complete, replay.address, self.warp.resident, index)
        if waits:
            f.jump_if(~is_last, self.asleep)

    def _gate(self) -> Record:
        job = Record(Job, Record(Resident, self.warp.resident).job)
        return Record.item(Gate, job.gates, self.issue.detail.sext(I64))

    def _signal(self, time: Value) -> None:
        with self.f.if_(self.issue.detail >= 0):
            gate = self._gate()
            gate.opens, gate.missing = later(gate.opens, time + self.machine.mbarrier_latency), gate.missing - 1
            with self.f.if_(gate.missing.eq(0)):
                waiting, gate.waiting = gate.waiting, 0
                self.f.call(wake, self.replay.address, waiting, gate.opens, Stall.LONG_SCOREBOARD)

    def _test(self) -> None:
        self._on_chip()
        with self.f.if_(self.issue.detail >= 0):
            gate = self._gate()
            self._hold(gate.opens, Stall.LONG_SCOREBOARD)
            with self.f.if_((gate.missing > 0) & self.warp.next.ne(self.warp.end)):
                sleep(self.replay, self.warp, gate)
                self.f.jump(self.asleep)
