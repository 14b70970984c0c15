"""A launch's predicted time, where it goes, and what the prediction leaves out."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from delid.core.display import Displayed
from delid.core.words import counted
from delid.sass.architecture import runs_on
from delid.sass.code import KernelCode
from delid.sass.emulator.device import Device
from delid.sass.emulator.runtime.geometry import Geometry, Shape, shape_of
from delid.sass.instruction import Instruction, SourceLine
from delid.sass.isa.pipes import is_untimed
from delid.sass.launch import KernelLaunch
from delid.sass.perf.advice import Advice, advice_for
from delid.sass.perf.gpus import Model, model_for
from delid.sass.perf.timing.sampling import sample_of
from delid.sass.perf.timing.state import Stall
from delid.sass.perf.timing.workload import Workload

Stalls = Mapping[str, float]
"""Shares of all the warps' time, by Nsight Compute's names for why they did not issue. The largest comes first."""


class KernelEstimate(Displayed):
    def __init__(self, workload: Workload) -> None:
        self.workload = workload
        self.seconds: float = workload.seconds
        """From the kernel's start to its end, with nothing in the caches before."""
        self.gpu: str = workload.model.name

    def __repr__(self) -> str:
        return f"<KernelEstimate of {self.code.name}: {self.seconds * 1e6:.3g} µs on the {self.gpu}>"

    @property
    def code(self) -> KernelCode:
        return self.workload.sample.plan.code

    @property
    def geometry(self) -> Geometry:
        return self.workload.sample.geometry

    @cached_property
    def findings(self) -> tuple[Advice, ...]:
        """What would make it faster, by the gain. Each takes another replay, so they are worked out when asked for."""
        return advice_for(self.workload)

    @cached_property
    def _shares(self) -> NDArray[np.float64]:
        stalls = self.workload.replayed.stalls.clip(0)
        return np.asarray(stalls / stalls.sum())

    @property
    def stalls(self) -> Stalls:
        return _named(self._shares.sum(axis=0))

    @cached_property
    def stalls_by_instruction(self) -> Mapping[Instruction, Stalls]:
        """As in Nsight Compute, a wait counts for the instruction that could not issue."""
        return {each: _named(row) for each, row in zip(self.code.instructions, self._shares, strict=False) if row.any()}

    @cached_property
    def stalls_by_line(self) -> Mapping[SourceLine, Stalls]:
        lines: dict[SourceLine, NDArray[np.float64]] = defaultdict(lambda: np.zeros(len(Stall)))
        for instruction, row in zip(self.code.instructions, self._shares, strict=False):
            if instruction.source and row.any():
                lines[instruction.source] += row
        return {line: _named(lines[line]) for line in sorted(lines)}

    @property
    def achieved_occupancy(self) -> float:
        """The warps that the busiest multiprocessor holds on average, over the most that it can."""
        clocks, stalls, *_ = self.workload.replayed
        return min(
            float(stalls.sum() / clocks / self.workload.model.limits.warps), self.workload.sample.occupancy.fraction
        )

    @property
    def warp_instructions(self) -> float:
        """Of the whole grid, as judged from the sample."""
        sample = self.workload.sample
        return float((sample.blocks["kept"] * sample.scales)[sample.typical].mean() * sample.geometry.blocks)

    @property
    def sampled_blocks(self) -> int:
        return len(np.unique(self.workload.sample.blocks["number"]))

    @cached_property
    def notes(self) -> tuple[str, ...]:
        """What it rests on, and what it leaves out."""
        return tuple(self._notes())

    def _notes(self) -> Iterator[str]:
        workload, code = self.workload, self.code
        sample, model, blocks = workload.sample, workload.model, self.geometry.blocks
        yield model.checked or f"Times on the {model.name} are unchecked: they were never compared with a real one."
        if not runs_on(code.arch, model.arch):
            yield f"This is {code.arch} code, and the {model.name} is sm_{model.sm}: use `--arch` to match."
        if self.sampled_blocks < blocks:
            ran = f"{self.sampled_blocks:,} of the {blocks:,} blocks ran"
            if sample.is_uneven:
                yield f"Blocks differ in their work, so more were sampled: {ran}. A rare long one may have been missed."
            else:
                yield f"{ran}, and the others are taken to do as much."
        elif sample.is_uneven:
            yield "Blocks differ in their work, and all of them ran."
        if sample.is_cut:
            share = sample.blocks["kept"].sum() / sample.blocks["issued"].sum()
            yield f"Its blocks are long, so only their first {max(share, 0.01):.0%} was timed, and the rest counted."
        if sample.waits_for_blocks:
            yield "Blocks wait for each other through global memory, and the waiting is not timed."
        if sample.shares_work:
            yield "Blocks seem to take their work from a queue, and are taken to share it evenly."
        if self.geometry.cluster_blocks > 1:
            yield "The other blocks of a cluster are taken to keep in step, and their shared memory to be as near."
        ran_sites = np.flatnonzero(workload.replayed.stalls[: sample.plan.end, Stall.SELECTED]).tolist()
        if untimed := sorted({code.instructions[it].mnemonic for it in ran_sites if is_untimed(code.instructions[it])}):
            yield f"Not timed: the work behind {counted(len(untimed), 'instruction')}, `{'`, `'.join(untimed)}`."
        if unrated := sorted(workload.costs.unrated):
            yield f"The {model.name} has no figure for {' and '.join(unrated)}, which is timed as tensor fp16."
        yield "The caches start empty. The host's part of a launch is left out, as is a clock that drops with heat."


def _named(shares: NDArray[np.float64]) -> Stalls:
    return {Stall(index).name.lower(): float(shares[index]) for index in np.argsort(-shares) if shares[index]}


def estimate_on(
    device: Device, code: KernelCode, shape: Shape, args: Sequence[Any], model: Model | None, timeout: float | None
) -> KernelEstimate:
    model = model or model_for(code.sm)
    return KernelEstimate(Workload.of(sample_of(device, code, shape, args, model, timeout), model))


def estimate_launch(launch: KernelLaunch, model: Model | None = None) -> KernelEstimate:
    placed, shape = launch.place(), shape_of(launch.grid, launch.block, launch.shared, launch.cluster)
    return estimate_on(placed.device, launch.code, shape, placed.arguments, model, launch.timeout)
