"""What the whole grid moves to and from DRAM, judged from a sample of its blocks.

The blocks of any stretch of the grid touch no more than each of them does, less what neighbours share, and no more than
the span of their addresses. L2 holds the longest stretch that fits, and what lies further apart is fetched again.
"""

from ctypes import Structure, c_uint8, c_uint32
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from delid.jit import I8, I32, I64, PTR, VOID, Function, Record, Value, native, routine
from delid.sass.emulator.codegen.state import LANES, WINDOW_BITS
from delid.sass.emulator.observers.issues import LOCAL, Line, Use
from delid.sass.emulator.observers.requests import LINE_BYTES, SECTOR_BYTES
from delid.sass.emulator.runtime.memory import zeros
from delid.sass.perf.gpus import Model
from delid.sass.perf.timing.sampling import Sample
from delid.sass.perf.timing.state import BufferCosts, Touch

ACCESS_BYTES = 64
"""The least that DRAM reads."""
_GRANULE_LINES = 4
"""Neighbours that lie in one slice of L2."""
_ENOUGH_NEIGHBOURS = 64
_MOST_BUFFERS = (1 << 16) - 1

Numbers = NDArray[np.float64]


class _Seen(Structure):
    _fields_ = (("owner", c_uint32), ("read", c_uint8), ("written", c_uint8))


def accesses_in(sectors: Value) -> Value:
    """A bit for each 64 bytes that has one of these sectors."""
    return (sectors | sectors >> 1) & 0b0101


@routine(VOID, PTR, PTR, PTR, PTR, I64)
def _count_new(f: Function, lines: Value, touches: Value, owners: Value, seen: Value, count: Value) -> None:
    with f.range(0, count) as index:
        line, touch = Record.item(Line, lines, index), Record.item(Touch, touches, index)
        before, owner = Record.item(_Seen, seen, touch.line.zext(I64)), f.load(I32, owners.element(I32, index)) + 1
        with f.if_(before.owner.ne(owner)):
            before.owner, before.read, before.written = owner, 0, 0
        read = (line.use & Use.READ).ne(0).select(accesses_in(line.sectors), f.const(I8, 0))
        written = (line.use & Use.WRITE).ne(0).select(line.sectors, f.const(I8, 0))
        # What a block has just written is still in L2.
        touch.new_reads = (read & ~before.read & ~accesses_in(before.written)).popcount()
        touch.new_writes = (written & ~before.written).popcount()
        before.read, before.written = before.read | read, before.written | written


@dataclass(frozen=True)
class Demand:
    """Of the reads, or of the writes: bytes, by buffer."""

    alone: Numbers
    """For a block."""
    among_neighbours: Numbers
    block_span: Numbers
    growth: Numbers
    """Of the span, with each further block."""
    span: Numbers
    scattered: Numbers
    """The share of its lines that lie apart from the others of their request, and in no pattern."""
    apart: Numbers
    line_bytes: Numbers
    """In the average line."""

    def of(self, count: Numbers | float) -> Numbers:
        """What so many blocks in a row touch."""
        span = np.minimum(self.block_span + self.growth * count, self.span)
        return np.asarray(np.minimum(self.among_neighbours * count, span))


class Footprint:
    def __init__(self, sample: Sample) -> None:
        self._sample, lines = sample, sample.lines
        numbers, self.touches = lines["number"].astype(np.int64), zeros(len(lines), np.dtype(Touch))
        distinct, self.touches["line"] = np.unique(numbers, return_inverse=True)
        self.line_count = len(distinct)
        self.touches["granule"] = np.searchsorted(distinct, distinct & -_GRANULE_LINES)[self.touches["line"]]
        windows, buffers = np.unique(
            np.minimum(distinct, LOCAL) // ((1 << WINDOW_BITS) // LINE_BYTES), return_inverse=True
        )
        self._buffers = self.touches["buffer"] = np.minimum(buffers, _MOST_BUFFERS)[self.touches["line"]]
        self._sizes = np.array([sample.buffer_bytes.get(it, 0) for it in windows[: _MOST_BUFFERS + 1].tolist()], float)
        self._numbers, self._places = numbers, np.repeat(sample.issues["stream"] // LANES, sample.issues["lines"])
        # A cluster's blocks take turns in the log, and share their multicasts.
        self._owners = self._places // sample.geometry.cluster_blocks
        self._in_row = (self._places >= sample.neighbours.start) & (self._places < sample.neighbours.stop)
        together = self._new_bytes(np.where(self._in_row, len(sample.blocks), self._owners))
        alone = self._new_bytes(self._owners)
        self.reads, self.writes = (
            self._demand((lines["use"] & use != 0), *amounts)
            for use, *amounts in zip((Use.READ, Use.WRITE), alone, together, strict=True)
        )
        self._partial = self._mean((lines["use"] & Use.PARTIAL != 0) * 1.0, lines["use"] & Use.WRITE != 0)
        self._written = self._bytes_written()

    def _new_bytes(self, owners: NDArray[Any]) -> tuple[Numbers, Numbers]:
        arrays = self._sample.lines, self.touches, owners.astype(np.uint32), zeros(self.line_count, np.dtype(_Seen))
        native(_count_new)(*(each.ctypes.data for each in arrays), len(owners))
        return self.touches["new_reads"] * float(ACCESS_BYTES), self.touches["new_writes"] * float(SECTOR_BYTES)

    def _sum(self, amounts: NDArray[Any]) -> Numbers:
        return np.asarray(np.bincount(self._buffers, amounts, len(self._sizes)), float)

    def _mean(self, amounts: NDArray[Any], chosen: NDArray[np.bool_]) -> Numbers:
        return _ratio(self._sum(amounts * chosen), self._sum(chosen), 0)

    def _per_block(self, amounts: NDArray[Any]) -> Numbers:
        sample, size = self._sample, self._sample.geometry.cluster_blocks
        clusters = np.bincount(np.array(sample.typical) // size, minlength=len(sample.blocks)) / len(sample.typical)
        weights = clusters[np.arange(len(sample.blocks)) // size] * sample.scales / size
        return self._sum(amounts * weights[self._places])

    def _demand(self, chosen: NDArray[np.bool_], alone: Numbers, together: Numbers) -> Demand:
        sample, own = self._sample, self._per_block(alone)
        distinct = _ratio(self._sum(together * self._in_row), self._sum(alone * self._in_row), 1)
        span, block_span = self._spans(chosen), self._spans(chosen & (self._places == sample.typical[0]))
        if sample.is_cut:
            block_span = np.minimum(block_span * max(sample.scales[sample.typical[0]], 1), self._sizes)
        if sample.is_cut:
            span = span - self._spans(chosen & (self._places == sample.typical[0])) + block_span
        if not sample.has_ends:
            span = self._sizes
        block_span, span = (np.minimum(each, self._sizes) for each in (block_span, span))
        growth = (span - block_span) / sample.geometry.blocks
        if len(sample.neighbours) >= _ENOUGH_NEIGHBOURS:
            # A grid can go round a buffer many times.
            seen = (self._spans(chosen & self._in_row) - block_span) / len(sample.neighbours)
            growth = np.where(seen > 2 * growth, seen, growth)
        has_step, apart, scattered = self._steps
        scattered_share, apart_share = (self._mean(each, chosen & has_step) for each in (scattered, apart))
        line_bytes = self._mean(alone, alone > 0)
        return Demand(own, own * distinct, block_span, growth, span, scattered_share, apart_share, line_bytes)

    @cached_property
    def _steps(self) -> tuple[NDArray[np.bool_], ...]:
        """For each line: whether one of its request comes before it, far from it, and not as far as the last did."""
        issues, steps = self._sample.issues, np.diff(self._numbers, prepend=0)
        has_step, scattered = np.ones(len(steps), bool), np.zeros(len(steps), bool)
        has_step[issues["first_line"][issues["lines"] != 0]] = False
        apart = has_step & (abs(steps) >= _GRANULE_LINES)
        far = np.flatnonzero(apart)
        far = far[np.argsort(self._buffers[far], kind="stable")]
        scattered[far[1:]] = abs(np.diff(steps[far])) > 1
        return has_step, apart, scattered

    def _spans(self, chosen: NDArray[np.bool_]) -> Numbers:
        low, high = np.full(len(self._sizes), LOCAL), np.zeros(len(self._sizes), np.int64)
        np.minimum.at(low, self._buffers[chosen], self._numbers[chosen])
        np.maximum.at(high, self._buffers[chosen], self._numbers[chosen] + 1)
        return np.asarray(np.maximum(high - low, 0) * float(LINE_BYTES))

    def _bytes_written(self) -> Numbers:
        """By a block, repeats included."""
        issues, lines = self._sample.issues, self._sample.lines
        filling = np.where(issues["sectors"], issues["fewest_sectors"] / np.maximum(issues["sectors"], 1), 1)
        sectors = np.bitwise_count(lines["sectors"]) * (lines["use"] & Use.WRITE != 0)
        return self._per_block(sectors * np.repeat(filling, issues["lines"]) * SECTOR_BYTES)

    def traffic(self, model: Model, wave: int, copies: float = 1) -> "Traffic":
        """`wave` is the blocks that run at once. `copies` of the grid each have data of their own."""
        blocks, sides = self._sample.geometry.blocks, (self.reads, self.writes)
        capacity, counts = model["l2_bytes"], np.geomspace(1e-3, blocks, 200)[:, np.newaxis]
        # L2 is slow to let go of what has been written.
        dirty = np.maximum(
            self.writes.of(counts).sum(axis=1), min(self.writes.of(blocks).sum(), model["l2_dirty_bytes"])
        )
        held = (self.reads.of(counts) - self.writes.of(counts)).clip(0).sum(axis=1) + dirty
        stretch = float(counts[max(int(np.searchsorted(held, capacity, "right")) - 1, 0), 0])
        moved, whole = [], [side.of(blocks) for side in sides]
        for side, needed in zip(sides, whole, strict=True):
            # Blocks that run at once keep in step, and so share what they read in order, however much it is.
            count = np.maximum(stretch, min(wave, blocks) * (1 - side.scattered / 0.5).clip(0))
            kept = side.of(count)
            slope = (side.of(count * 1.01) - kept) / (count * 0.01)
            excess = (kept + (blocks - count) * slope - needed).clip(0)
            moved.append(needed + excess * (1 - _ratio(kept, needed, 1)))
        (read, written), wanted = moved, whole[1]
        # DRAM writes whole sectors, so it has to read one that was not filled.
        unfilled = (self._written * blocks < 0.9 * wanted) * wanted + (written - wanted) * self._partial
        in_lines = written * np.minimum(
            _ratio(LINE_BYTES, self.writes.line_bytes, 1), _ratio(self.writes.span, wanted, 1)
        )
        staying = min(model["l2_dirty_bytes"] / max(in_lines.sum() * copies, 1), 1)
        return Traffic(self, read, written, np.where(read > 0, 0, unfilled), staying, blocks, min(wave, blocks))


@dataclass(frozen=True)
class Traffic:
    """Bytes, by buffer."""

    footprint: Footprint
    read: Numbers
    written: Numbers
    read_to_write: Numbers
    staying: float
    """The share of what is written that L2 still has at the end."""
    blocks: int
    wave: int

    @property
    def totals(self) -> tuple[float, float]:
        """DRAM's bytes read and written."""
        leaving = 1 - self.staying
        return float(self.read.sum() + self.read_to_write.sum() * leaving), float(self.written.sum() * leaving)

    def mixed(self, model: Model, figure: str) -> float:
        """Between DRAM's figure for reading and that for copying."""
        mixture = 2 * min(self.totals) / max(sum(self.totals), 1)
        return model[f"dram_{figure}"] * (1 - mixture) + model[f"dram_copy_{figure}"] * mixture

    def costs(self, model: Model, hertz: float, multiprocessors: float) -> NDArray[Any]:
        """For one of so many that are at work."""
        reads, writes, blocks = self.footprint.reads, self.footprint.writes, self.blocks
        bandwidth = self.mixed(model, "bandwidth")
        byte = hertz * multiprocessors / bandwidth

        def slowness(side: Demand) -> Numbers:
            density = _ratio(side.of(blocks), side.span, 1)
            alone = np.where(side.among_neighbours > 0.5 * side.alone, side.apart, side.scattered)
            least = np.maximum(alone * model["dram_access"] * bandwidth, (density < 0.5) * ACCESS_BYTES)
            return _ratio(least, side.line_bytes, 1).clip(1)

        costs = np.zeros(len(self.read), np.dtype(BufferCosts))
        share = _ratio(self.read, reads.alone * blocks, 0)
        sharers = _ratio(reads.alone * self.wave, reads.of(self.wave), 1).clip(1)
        in_step = 1 + (sharers - 1) * (1 - reads.scattered / 0.5).clip(0)
        costs["read"] = share * ACCESS_BYTES * byte * slowness(reads)
        costs["reread"] = (reads.span > 0) * ACCESS_BYTES * byte * slowness(reads) / in_step
        costs["misses"] = share * in_step
        costs["fill"] = share * ACCESS_BYTES * hertz * multiprocessors / model["l2_fill_bandwidth"]
        costs["displacement"] = _ratio(self.written, writes.alone * blocks, 0) * SECTOR_BYTES * byte
        leaving = (1 - self.staying) * (1 + _ratio(self.read_to_write, self.written, 0))
        costs["write"] = costs["displacement"] * leaving * slowness(writes)
        own, shared = (SECTOR_BYTES * hertz * multiprocessors / model[f"l2_{it}bandwidth"] for it in ("", "shared_"))
        costs["l2"] = shared + (own - shared) / in_step
        contenders = _ratio(writes.alone * self.wave, writes.of(self.wave), 1)
        costs["contenders"] = contenders.clip(1, max(multiprocessors, 1))
        return costs


def _ratio(above: Numbers | float, below: Numbers, otherwise: float) -> Numbers:
    return np.asarray(np.divide(above, below, out=np.full(below.shape, float(otherwise)), where=below > 0))
