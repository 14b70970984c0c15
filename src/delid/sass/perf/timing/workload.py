"""Replaying a sample's blocks, and what that says of the whole grid."""

import ctypes
import operator
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, reduce
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from delid.jit import native
from delid.sass.architecture import SCHEDULERS
from delid.sass.emulator.codegen.state import LANES
from delid.sass.emulator.observers.requests import LINE_BYTES, SECTOR_BYTES
from delid.sass.emulator.runtime.memory import zeros
from delid.sass.instruction import INSTRUCTION_BYTES
from delid.sass.isa.pipes import Pipe
from delid.sass.perf.gpus import Model
from delid.sass.perf.timing import state
from delid.sass.perf.timing.costs import Costs
from delid.sass.perf.timing.footprint import Footprint, Traffic
from delid.sass.perf.timing.multiprocessor import replay_jobs
from delid.sass.perf.timing.sampling import BUDGET, Sample, multiprocessors_for
from delid.sass.perf.timing.state import CODE_LINE, HISTORY, NEVER, SCHEDULER_WARPS, UNITS, Stall
from delid.sass.perf.timing.trace import Trace, trace_of

_CARVE_OUTS = tuple(size << 10 for size in (0, 8, 16, 32, 64, 100, 132, 164, 196, 228))
_PIPES = {
    Pipe.ALU: "integer and logic",
    Pipe.FMA: "fp32",
    Pipe.MULTIPLY: "integer multiplication",
    Pipe.HALF: "fp16",
    Pipe.DOUBLE: "fp64",
    Pipe.SPECIAL: "special functions",
    Pipe.TENSOR: "tensor cores",
}
_FEWEST_L1_LINES = 64
_FEWEST_BLOCKS = 128
_BLOCKS_KEPT_APART = 4
"""Beyond so many, blocks are given to multiprocessors that share a port, even while other ports are idle."""

Numbers = NDArray[np.float64]


class Replayed(NamedTuple):
    """Of one multiprocessor."""

    clocks: float
    stalls: Numbers
    """Warps' clocks, by site and `Stall`."""
    traffic: Numbers
    """By site: the sectors that pass L1, and DRAM's clocks."""
    busy: Numbers
    """The clocks of each of `UNITS`."""

    def times(self, factor: float) -> "Replayed":
        return Replayed(self.clocks * factor, self.stalls * factor, self.traffic * factor, self.busy * factor)

    def plus(self, other: "Replayed") -> "Replayed":
        return Replayed(*map(operator.add, self, other))


@dataclass(frozen=True, eq=False)
class Workload:
    """A launch on a GPU. To ask what a change would gain, replace a field."""

    sample: Sample
    footprint: Footprint
    model: Model
    costs: Costs
    sites: NDArray[Any]
    trace: Trace
    blocks: int
    """In the grid. Beyond the sample's own, they are copies of it with data of their own."""
    resident: int
    """The blocks that a multiprocessor has room for."""
    latency_share: float = 1
    """Of L2's and DRAM's."""

    @classmethod
    def of(cls, sample: Sample, model: Model) -> "Workload":
        costs = Costs(sample.plan, model, np.bincount(sample.issues["site"], minlength=sample.plan.end + 1) > 0)
        trace, blocks = trace_of(sample, costs.sites["action"]), sample.geometry.blocks
        return cls(sample, Footprint(sample), model, costs, costs.sites, trace, blocks, sample.occupancy.blocks)

    @property
    def multiprocessors(self) -> int:
        return multiprocessors_for(self.sample.geometry, self.model)

    @property
    def depth(self) -> int:
        """The blocks of the busiest multiprocessor."""
        return -(-self.blocks // self.multiprocessors)

    @property
    def waves(self) -> float:
        return self.blocks / (self.multiprocessors * self.resident)

    @cached_property
    def traffic(self) -> Traffic:
        copies = self.blocks / self.sample.geometry.blocks
        return self.footprint.traffic(self.model, self.multiprocessors * self.resident, copies)

    @cached_property
    def utilisation(self) -> dict[str, float]:
        """The share of the time for which each unit is busy, the busiest first."""
        clocks, stalls, _, busy = self.replayed
        issued = stalls[:, Stall.SELECTED] / SCHEDULERS
        pipes = np.bincount(self.sites["pipe"], issued * self.sites["interval"], len(Pipe))
        found = {"instruction issue": issued.sum(), **{name: pipes[pipe] for pipe, name in _PIPES.items()}}
        for name, spent in zip(UNITS.values(), busy, strict=True):
            found[name] = max(found.get(name, 0), spent)
        shares = {name: min(float(spent / clocks), 1) for name, spent in found.items() if spent > 0}
        return dict(sorted(shares.items(), key=lambda item: -item[1]))

    @cached_property
    def seconds(self) -> float:
        return float(self.model["launch"] + self.replayed.clocks / self.costs.hertz)

    @cached_property
    def replayed(self) -> Replayed:
        """The busiest multiprocessor, from start to end."""
        if len(self.sample.columns) == 1:
            return self._whole(self.sample.columns[0])
        if self.waves <= 1:
            return max(map(self._whole, self.sample.columns), key=lambda each: each.clocks)
        # A block goes to whichever multiprocessor has room, which evens their work out, though not at the very end.
        longest = self.replay([max(self.places, key=self.sample.blocks["issued"].__getitem__)])
        return max(self._whole(self.places), longest, key=lambda each: each.clocks)

    @cached_property
    def places(self) -> list[int]:
        """Of the blocks that stand for the grid, in its order."""
        return sorted({*self.sample.typical}, key=self.sample.blocks["number"].__getitem__)

    def timeline(self, steps: int) -> tuple[Numbers, float]:
        """The first two waves of a multiprocessor: clocks by warp, step and `Stall`, and the seconds of a step."""
        places = self.chosen(self.places, min(self.depth, self.resident * (1 if self.sample.is_cut else 2)))
        step = self._run(places)[0].end / steps
        timeline = np.zeros((min(self.resident, len(places)) * self.sample.geometry.warps, steps, len(Stall)))
        self._run(places, timeline, step)
        return timeline, step / self.costs.hertz

    def _whole(self, places: Sequence[int]) -> Replayed:
        resident, (waves, tail) = self.resident, divmod(self.depth, self.resident)
        weight = (len(self.sample.issues) + len(self.sample.lines)) / len(self.sample.blocks)
        affordable = int(min(BUDGET / weight, max(len(places), _FEWEST_BLOCKS)))
        if self.sample.is_cut:
            parts = (
                self._part(places, count).times(times)
                for count, times in ((resident, waves), (tail, 1))
                if count * times
            )
            return reduce(Replayed.plus, parts)
        if waves <= (replayed := max(affordable // resident, 2)):
            return self._part(places, self.depth)
        # Each further wave takes what the later ones of these did.
        most, fewer = (self._part(places, count * resident + tail) for count in (replayed, replayed // 2))
        factor = (waves - replayed) / (replayed - replayed // 2)
        return most.times(1 + factor).plus(fewer.times(-factor))

    def chosen(self, places: Sequence[int], count: int) -> list[int]:
        return [places[int((index + 0.5) * len(places) / count)] for index in range(count)]

    def _part(self, places: Sequence[int], count: int) -> Replayed:
        """So many blocks, whose work is that of the average."""
        chosen, work = self.chosen(places, count), self.sample.blocks["issued"]
        return self.replay(chosen).times(work[list(places)].mean() / work[chosen].mean())

    def replay(self, places: Sequence[int]) -> Replayed:
        sample, streams, (replay, stalls, traffic) = self.sample, self.trace.streams, self._run(places)
        clocks = replay.end if replay.is_over else max(replay.end, replay.port, replay.fill, replay.dram)
        result = Replayed(clocks, stalls, traffic, np.array(replay.busy))
        if not sample.is_cut and not sample.shares_work:
            return result
        logged = streams[np.add(places, 1) * LANES] - streams[np.multiply(places, LANES)]
        return result.times(float((logged * sample.scales[list(places)]).sum() / replay.issued))

    def _run(
        self, places: Sequence[int], timeline: Numbers | None = None, step: float = 0
    ) -> tuple[state.Replay, Numbers, Numbers]:
        sample, trace, warps = self.sample, self.trace, self.sample.geometry.warps
        jobs, gates, copies = self._jobs(places)
        schedulers = zeros(SCHEDULERS, np.dtype(state.Scheduler))
        schedulers["ready"] = NEVER
        arrays = {
            "sites": self.sites,
            "issues": trace.issues,
            "streams": trace.streams,
            "lines": sample.lines,
            "touches": self.footprint.touches,
            "buffers": self.traffic.costs(self.model, self.costs.hertz, self.blocks / self.depth),
            "jobs": jobs,
            "line_states": zeros(copies * self.footprint.line_count, np.dtype(state.LineState)),
            "code_states": np.full((len(self.sites) // CODE_LINE + 1, 2), -NEVER),
            "constant_states": np.zeros(len(self.sites) + 1),
            "schedulers": schedulers,
            "warps": zeros(SCHEDULERS * SCHEDULER_WARPS, np.dtype(state.Warp)),
            "residents": zeros(self.resident, np.dtype(state.Resident)),
            "stalls": np.zeros((len(self.sites), len(Stall))),
            "traffic": np.zeros((len(self.sites), 2)),
        }
        replay = state.Replay(self._machine, **{name: array.ctypes.data for name, array in arrays.items()})
        replay.job_count, replay.resident_count, replay.block_warps = len(places), self.resident, warps
        if timeline is not None:
            replay.timeline, replay.timeline_steps, replay.timeline_step = timeline.ctypes.data, timeline.shape[1], step
        native(replay_jobs)(ctypes.addressof(replay))
        del gates
        return replay, arrays["stalls"], arrays["traffic"]

    def _jobs(self, places: Sequence[int]) -> tuple[NDArray[Any], list[NDArray[Any]], int]:
        """With their gates, and how often the most frequent block comes. Each time it has lines of its own."""
        jobs, all_gates, repeats = np.zeros(len(places), np.dtype(state.Job)), [], dict.fromkeys(places, 0)
        for index, place in enumerate(places):
            signals = self.trace.signals.get(place, np.zeros(0))
            all_gates.append(gates := np.zeros(len(signals), np.dtype(state.Gate)))
            gates["missing"] = signals
            first_line, cut = repeats[place] * self.footprint.line_count, self.sample.blocks["cut"][place]
            jobs[index] = place * LANES, first_line, gates.ctypes.data, cut
            repeats[place] += 1
        return jobs, all_gates, max(repeats.values())

    @cached_property
    def _machine(self) -> state.Machine:
        model, hertz, sample = self.model, self.costs.hertz, self.sample
        at_work = self.blocks / self.depth
        sharers = min(max(at_work / _BLOCKS_KEPT_APART, 1), model["port_sharers"])
        shared = min(self.resident * sample.occupancy.shared_bytes, model.limits.shared_bytes)
        carved = min(next(size for size in _CARVE_OUTS if size >= shared), model.limits.shared_bytes)
        values = {name: model[name] for name, *_ in state.Machine._fields_ if name in model.figures} | {
            "block_interval": model["block_interval"] * hertz * at_work,
            "code_lines": model["instruction_cache"] / (CODE_LINE * INSTRUCTION_BYTES),
            "line_fetch": model["instruction_fetch"] * CODE_LINE,
            "memory_queue": min(model["memory_queue"], HISTORY - 1),
            "l1_lines": max((model["l1_bytes"] - carved) / LINE_BYTES, _FEWEST_L1_LINES),
            "port_read": sharers * LINE_BYTES / model["port_read"],
            "port_write": sharers * SECTOR_BYTES / model["port_write"],
            "l2_fill": SECTOR_BYTES * hertz * at_work / model["l2_fill_bandwidth"],
            "dram_queueing": self.traffic.mixed(model, "queueing"),
            "l2_life": model["l2_bytes"] / model["dram_bandwidth"] * hertz,
        }
        for name in "l2_latency", "dram_latency", "dram_spread", "dram_queueing":
            values[name] *= self.latency_share * hertz / model.hertz
        return state.Machine(**values)
