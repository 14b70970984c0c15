"""A request's way through L1, the port, L2 and DRAM.

Each unit serves requests in the order of their issue, so a request's whole way is known when it is issued.
"""

from delid.jit import F64, I32, I64, PTR, Function, Operand, Record, Value, routine
from delid.sass.emulator.observers.issues import LOCAL, SECTORS, Issue, Line, Use
from delid.sass.perf.timing.footprint import accesses_in
from delid.sass.perf.timing.state import (
    UNITS,
    BufferCosts,
    Job,
    LineState,
    Machine,
    Replay,
    Resident,
    Site,
    Touch,
    Warp,
)

_PORT_QUEUE, _L2_QUEUE, _DRAM_QUEUE = 64, 256, 4000
"""How far behind each unit can fall before it holds up the one in front of it."""
_DRAM_BURST = 1000
"""Other multiprocessors' requests come at other moments, so one can use what it left unused for this long."""
_LOAD_WINDOW, _HIGHEST_LOAD = 4000, 0.9
"""DRAM's load is averaged over so many clocks. Above that load, only the wait for its bandwidth still grows."""
_L1_LIFE, _L2_LIFE = (0.75, 1.25), (0.85, 2.3)
"""A line lasts until the cache has taken in between these multiples of its size."""


def number(value: Value) -> Value:
    return value.cast("uitofp", F64)


def later(first: Value, *others: Operand) -> Value:
    """Quicker than `maximum`, which has to look out for NaNs."""
    for other in others:
        first = (first > other).select(first, other)
    return first


def machine_of(replay: Record) -> Record:
    return Record(Machine, replay.at("machine"))


def reserve(replay: Record, unit: str, earliest: Value, duration: Operand) -> Value:
    """Gives the time at which the unit starts on it."""
    start = later(getattr(replay, unit), earliest)
    setattr(replay, unit, start + duration)
    index = list(UNITS).index(unit)
    replay.set("busy", index, replay.get("busy", index) + duration)
    return start


def chance(key: Value, salt: int) -> Value:
    """From 0 to 1, and always the same for a key."""
    mixed = (key.trunc(I32) + salt) * 0x9E3779B1
    return number((mixed ^ mixed >> 15) * 0x85EBCA6B >> 8) * 2.0**-24


def is_evicted(filled: Value, clock: Value, size: Value, life: tuple[float, float], luck: Value) -> Value:
    return clock - filled > size * (luck * (life[1] - life[0]) + life[0])


class _Request:
    """Writes the code for one line."""

    def __init__(self, replay: Record, site: Record, issue: Record, index: Value, first_line: Value) -> None:
        self.f, self.replay, self.machine, self.site = index.function, replay, machine_of(replay), site
        self.line, self.touch = Record.item(Line, replay.lines, index), Record.item(Touch, replay.touches, index)
        self.key = self.touch.line.zext(I64) + first_line
        self.state = Record.item(LineState, replay.line_states, self.key)
        self.granule = Record.item(LineState, replay.line_states, self.touch.granule.zext(I64) + first_line)
        self.buffer = Record.item(BufferCosts, replay.buffers, self.touch.buffer.zext(I64))
        self.sectors, self.traffic = self.line.sectors.zext(I32), replay.traffic.element(F64, issue.site * 2)

    def _count(self, column: int, amount: Value) -> None:
        place = self.traffic.element(F64, column)
        self.f.store(self.f.load(F64, place) + amount, place)

    def _use_dram(self, time: Value, duration: Value) -> Value:
        """Gives the time at which it is done."""
        replay, duration = self.replay, duration * self.site.dram_share
        self._count(1, duration)
        replay.dram_load += duration
        return reserve(replay, "dram", time - _DRAM_BURST, duration) + duration

    def _to_l2(self, time: Value, on_port: Value, sectors: Value, in_l2: Value) -> Value:
        """Gives the time at which L2 takes it."""
        self._count(0, number(sectors.popcount()))
        sent = reserve(self.replay, "port", later(time, self.replay.l2 - _L2_QUEUE), on_port * self.site.l2_share)
        return reserve(self.replay, "l2", sent, in_l2 * self.site.l2_share)

    def _fetched(self, time: Value, sectors: Value) -> Value:
        """Gives the time at which L2 has the data."""
        f, replay, machine, state, buffer = self.f, self.replay, self.machine, self.state, self.buffer
        is_new, done = self.touch.new_reads.ne(0), f.variable(time)
        has_aged = is_evicted(state.l2_filled, replay.l2_clock, machine.l2_life, _L2_LIFE, chance(self.key, 1))
        is_lost = ~is_new & has_aged & (buffer.reread > 0)
        with f.if_(is_new | is_lost):
            again = number(accesses_in(sectors).popcount()) * buffer.reread
            duration = is_new.select(number(self.touch.new_reads) * buffer.read, again)
            replay.l2_clock += duration
            filled = reserve(
                replay, "fill", time - _DRAM_BURST, number(self.touch.new_reads) * buffer.fill * self.site.dram_share
            )
            state.l2_filled, served = replay.l2_clock, later(self._use_dram(time, duration), filled)
            with f.if_(is_lost | (chance(self.key, 2) < buffer.misses)):
                load = (replay.dram_load / replay.dram_window).minimum(_HIGHEST_LOAD)
                latency = machine.dram_latency + machine.dram_spread * (chance(self.key, 3) * 2 - 1)
                # Most requests find a short queue, and a few a long one.
                luck = chance(self.key, 5)
                done.set(
                    later(time + machine.dram_queueing * load / (1 - load) * (1.5 * luck * luck + 0.5), served)
                    + latency
                )
        return done.get()

    def _in_l1(self) -> Value:
        """The sectors. It makes room for the line if it is not there."""
        replay, state = self.replay, self.state
        has_aged = is_evicted(state.l1_filled, replay.l1_clock, self.machine.l1_lines, _L1_LIFE, chance(self.key, 4))
        with self.f.if_(has_aged | state.l1_filled.eq(0)):
            replay.l1_clock += 1
            state.l1_filled, state.sectors = replay.l1_clock, 0
        return state.sectors

    def read(self, time: Value, bypasses: Value) -> Value:
        """Gives the time at which the data is in L1."""
        f, machine, state = self.f, self.machine, self.state
        missing = self.sectors & ~f.choose(bypasses, lambda: f.const(I32, 0), self._in_l1)

        def miss() -> None:
            # A slice sends two sectors at a time.
            is_real, count = self.site.is_ideal.eq(0), number(missing.popcount())
            in_l2 = is_real.select(number(accesses_in(missing).popcount()) * 2, count) * self.buffer.l2
            on_port = later(count / SECTORS * machine.port_read, number(is_real))
            arrives = self._fetched(self._to_l2(time, on_port, missing, in_l2), missing) + machine.l2_latency
            state.arrives = later(state.arrives, arrives)
            state.sectors |= bypasses.select(0, missing)

        def hit() -> None:
            # The grid's traffic is shared out among all that read the line, whoever fetched it.
            with f.if_(self.touch.new_reads.ne(0)):
                self._use_dram(time, number(self.touch.new_reads) * self.buffer.read)

        f.choose(missing.ne(0), miss, hit)
        return state.arrives

    def write(self, time: Value) -> Value:
        """Gives the time at which the answer is back. A read too, if it is an atomic."""
        f, replay, machine, line, buffer = self.f, self.replay, self.machine, self.line, self.buffer
        count, is_atomic, is_real = (
            number(self.sectors.popcount()),
            (line.use & Use.READ).ne(0),
            self.site.is_ideal.eq(0),
        )
        # Which bytes are meant takes a packet of its own.
        has_mask = is_atomic.select(count > 1, (line.use & Use.PARTIAL).ne(0) & is_real | (line.number >= LOCAL))
        taken = self._to_l2(time, (count + number(has_mask)) * machine.port_write, self.sectors, count * buffer.l2)
        filled = reserve(replay, "fill", taken - _DRAM_BURST, count * machine.l2_fill * self.site.l2_share)
        replay.port = later(replay.port, filled - _DRAM_QUEUE)
        done = f.variable(taken)
        with f.if_(is_atomic):
            repeats = is_real.select(number(line.repeats) * buffer.contenders, 1.0)
            start = later(taken, self.granule.granule_busy_until)
            self.granule.granule_busy_until = start + repeats * count * machine.atomic_interval
            with f.if_(self.site.is_float.ne(0)):
                self.state.busy_until = later(taken, self.state.busy_until) + repeats * machine.float_atomic_interval
            finished = later(self.granule.granule_busy_until, self.state.busy_until)
            replay.end = later(replay.end, finished)
            replay.port = later(replay.port, finished - _DRAM_QUEUE)
            done.set(later(finished, self._fetched(taken, self.sectors)))
        with f.if_(self.touch.new_writes.ne(0)):
            replay.l2_clock += number(self.touch.new_writes) * buffer.displacement
            self.state.l2_filled = replay.l2_clock
            replay.port = later(
                replay.port, self._use_dram(taken, number(self.touch.new_writes) * buffer.write) - _DRAM_QUEUE
            )
        with f.if_(line.number >= LOCAL):
            self.state.sectors = self._in_l1() | self.sectors
        return done.get() + machine.l2_latency


@routine(F64, PTR, PTR, PTR, PTR, F64, I32)
def serve_lines(f: Function, *arguments: Value) -> Value:
    """Takes the replay, the warp, the site, the issue, the time, and whether L1 is passed by.

    Gives the time at which the last read is in L1, and notes when the writes are done.
    """
    replay, warp, site, issue = (Record(*each) for each in zip((Replay, Warp, Site, Issue), arguments, strict=False))
    time, bypasses = arguments[4], arguments[5].ne(0)
    first_line, done = Record(Job, Record(Resident, warp.resident).job).first_line, f.variable(time)
    with f.if_(replay.dram_seen.eq(0), likely=False):
        replay.dram_seen = replay.l2 = replay.fill = replay.dram = time + machine_of(replay).first_access
        replay.dram_window = machine_of(replay).dram_latency + machine_of(replay).l2_latency + 1
    elapsed = later(time - replay.dram_seen, 0.0)
    fading = _LOAD_WINDOW / (elapsed + _LOAD_WINDOW)
    replay.dram_load, replay.dram_window = replay.dram_load * fading, (replay.dram_window + elapsed) * fading
    replay.dram_seen += elapsed
    with f.range(issue.first_line.zext(I64), issue.first_line.zext(I64) + issue.lines.zext(I64)) as index:
        request = _Request(replay, site, issue, index, first_line)
        use = request.line.use
        finished = f.choose((use & Use.WRITE).ne(0), lambda: request.write(time), lambda: request.read(time, bypasses))
        done.set(later(done.get(), (use & Use.READ).ne(0).select(finished, time)))
        warp.stored = later(warp.stored, (use & Use.WRITE).ne(0).select(finished, time))
    return done.get()


def held_back_until(replay: Record) -> Value:
    """When the port has room for another request."""
    return replay.port - _PORT_QUEUE
