"""A launch's counts by instruction and by source line, and the least time that they allow on a GPU."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from delid.sass.architecture import SCHEDULERS, WARP
from delid.sass.code import KernelCode
from delid.sass.emulator.observers import Observers
from delid.sass.emulator.observers.counting import COUNTERS, Traffic
from delid.sass.emulator.observers.requests import SECTOR_BYTES
from delid.sass.emulator.results import Outcome
from delid.sass.emulator.runtime.geometry import Geometry
from delid.sass.instruction import Instruction, SourceLine
from delid.sass.launch import KernelLaunch
from delid.sass.perf.estimate import KernelEstimate
from delid.sass.perf.gpus import Model
from delid.sass.perf.occupancy import Occupancy, occupancy
from delid.sass.perf.work import reads_shared_by_descriptor, work_of

_L1_BYTES_A_CLOCK = 128
_MOST_COUNTED = 100_000_000
"""Warp instructions, which take a few seconds."""
_SHARED_COUNTERS = ("shared_requests", "shared_wavefronts", "shared_bank_conflicts")


@dataclass(frozen=True)
class Tally:
    counts: Mapping[str, int]
    """By the names in `COUNTERS`."""
    operations: Mapping[str, int]
    """By type."""
    capacity: Mapping[str, int]

    @classmethod
    def sum_of(cls, tallies: Iterable["Tally"]) -> "Tally":
        counts, operations, capacity = Counter(dict.fromkeys(COUNTERS, 0)), Counter[str](), Counter[str]()
        for tally in tallies:
            counts.update(tally.counts)
            operations.update(tally.operations)
            capacity.update(tally.capacity)
        return cls(dict(counts), dict(operations.most_common()), dict(capacity))

    @property
    def sectors(self) -> int:
        return sum(self.counts[f"global_{direction}_sectors"] for direction in ("load", "store", "atomic"))

    @property
    def lanes(self) -> float | None:
        """Active in the average warp instruction."""
        return self.counts["active_lanes"] / issued if (issued := self.counts["warp_instructions"]) else None

    @property
    def coalescing(self) -> float | None:
        """The share of the sectors' bytes that was asked for."""
        return self.counts["global_bytes"] / (self.sectors * SECTOR_BYTES) if self.sectors else None


@dataclass(frozen=True, eq=False)
class Profile:
    code: KernelCode
    model: Model
    geometry: Geometry
    by_instruction: tuple[tuple[Instruction, Tally], ...]
    """Those that ran."""
    footprint: Traffic
    counted_blocks: int
    """If these are not all, the counts are scaled up from them."""

    @cached_property
    def total(self) -> Tally:
        return Tally.sum_of(tally for _, tally in self.by_instruction)

    @cached_property
    def by_line(self) -> Mapping[SourceLine, Tally]:
        lines = defaultdict(list)
        for instruction, tally in self.by_instruction:
            if instruction.source:
                lines[instruction.source].append(tally)
        return {line: Tally.sum_of(lines[line]) for line in sorted(lines)}

    @cached_property
    def occupancy(self) -> Occupancy:
        return occupancy(self.code, self.model.limits, self.geometry.threads, self.geometry.dynamic_shared_bytes)

    @property
    def multiprocessors(self) -> int:
        """That get a block."""
        return min(self.geometry.blocks, self.model.multiprocessors)

    @cached_property
    def bounds(self) -> Mapping[str, float]:
        """The seconds that each resource alone would need, the longest first."""
        counts, rates = self.total.counts, self.model.rates
        clocks = {
            "instruction issue": counts["warp_instructions"] / SCHEDULERS,
            "L1 and shared memory": counts["shared_wavefronts"] + self.total.sectors * SECTOR_BYTES / _L1_BYTES_A_CLOCK,
            **{type: capacity / rates[type] for type, capacity in self.total.capacity.items() if type in rates},
        }
        seconds = {name: count / (self.multiprocessors * self.model.hertz) for name, count in clocks.items()}
        seconds["DRAM"] = sum(self.footprint) / self.model.bytes_per_second
        return {name: time for name, time in sorted(seconds.items(), key=lambda item: -item[1]) if time}

    @property
    def bound(self) -> str:
        return next(iter(self.bounds))

    @property
    def seconds(self) -> float:
        """A lower bound: every resource at its peak and overlapped with the others, and no latency."""
        return self.bounds[self.bound]

    @property
    def main_type(self) -> str | None:
        """The type of arithmetic that keeps its unit busiest, which is the one for the roofline."""
        return next((name for name in self.bounds if name in self.model.rates and name != "special"), None)

    @property
    def intensity(self) -> float:
        """Operations of the main type for each byte of DRAM traffic."""
        operations = self.total.operations.get(self.main_type or "", 0)
        return operations / sum(self.footprint) if any(self.footprint) else math.inf


def profile(outcome: Outcome, model: Model) -> Profile:
    """From a launch that counted."""
    geometry = outcome.geometry
    return Profile(outcome.plan.code, model, geometry, tuple(_tallies(outcome)), outcome.footprint, geometry.blocks)


def is_worth_sampling(estimate: KernelEstimate) -> bool:
    """Whether counting the whole launch would take long, and its blocks can run apart."""
    sample = estimate.workload.sample
    return estimate.warp_instructions > _MOST_COUNTED and not sample.waits_for_blocks and not sample.shares_work


def sampled_profile(launch: KernelLaunch, estimate: KernelEstimate) -> Profile:
    """From some of the blocks that the estimate ran. It changes the launch's arrays."""
    workload, geometry, placed = estimate.workload, estimate.geometry, launch.place()
    affordable = int(_MOST_COUNTED / 8 / estimate.warp_instructions * geometry.blocks / geometry.cluster_blocks)
    places = workload.chosen(workload.places, min(max(affordable, 1), len(workload.places)))
    blocks = map(geometry.block_index, workload.sample.blocks["number"][places].tolist())
    outcomes = [placed._replace(launch=replace(launch, only_block=it)).run(Observers(count=True)) for it in blocks]
    counted = len(outcomes) * geometry.cluster_blocks
    counts = np.rint(sum(each.counts for each in outcomes) * (geometry.blocks / counted)).astype(np.uint64)
    sides = workload.footprint.reads, workload.footprint.writes
    whole = outcomes[0]._replace(counts=counts, footprint=Traffic(*(int(it.of(geometry.blocks).sum()) for it in sides)))
    return replace(profile(whole, workload.model), counted_blocks=counted)


def _tallies(outcome: Outcome) -> Iterator[tuple[Instruction, Tally]]:
    plan = outcome.plan
    for instruction, semantics, row in zip(
        plan.code.instructions, plan.semantics, outcome.counts.tolist(), strict=False
    ):
        counts = dict(zip(COUNTERS, row, strict=True))
        if counts["warp_instructions"]:
            if reads_shared_by_descriptor(semantics):
                # The tensor core has its own path to shared memory, and one read serves four warps.
                counts |= dict.fromkeys(_SHARED_COUNTERS, 0)
            work, lanes = work_of(instruction, semantics), counts["enabled_lanes"]
            whole_warps = -(-lanes // WARP) * WARP
            operations = {type: count * lanes for type, count in work.operations.items() if lanes}
            yield instruction, Tally(counts, operations, {type: n * whole_warps for type, n in work.capacity.items()})
