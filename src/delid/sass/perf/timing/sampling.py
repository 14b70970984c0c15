"""Which blocks of a grid to emulate, and running them."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from delid.core.errors import InputError, UnsupportedError
from delid.sass.code import KernelCode
from delid.sass.emulator.codegen.plan import Plan
from delid.sass.emulator.device import Device
from delid.sass.emulator.observers import Observers
from delid.sass.emulator.observers.issues import IssueLog, WaitsForOtherBlocks
from delid.sass.emulator.observers.mirror import Mirror
from delid.sass.emulator.runtime.arguments import Arguments
from delid.sass.emulator.runtime.faults import KernelFault
from delid.sass.emulator.runtime.geometry import Geometry, Shape
from delid.sass.emulator.runtime.heap import Heap
from delid.sass.emulator.runtime.launch import Launch
from delid.sass.emulator.runtime.memory import AddressSpace
from delid.sass.emulator.runtime.program import plan_for
from delid.sass.ir.primitives import Op
from delid.sass.perf.gpus import Model
from delid.sass.perf.occupancy import Occupancy, occupancy

BUDGET = 2_000_000
"""The issues and lines of one replay."""
_UNLOGGED_COST = 1 / 8
"""Of an issue that is only counted."""
_WAVES, _FEWEST_BLOCKS = 16, 128
_MOST_COLUMNS, _MOST_NEIGHBOURS, _MOST_LOGGED = 8, 4096, 1 << 14
_UNEVEN = 0.1
"""The standard deviation of blocks' instructions over their mean."""
_HOARDING = 8
_ROW_PARTS = 16
_GOLDEN_SECTION = (5**0.5 - 1) / 2


@dataclass(frozen=True, eq=False)
class Sample:
    """Blocks are known by their place in the log."""

    plan: Plan
    geometry: Geometry
    occupancy: Occupancy
    issues: NDArray[Any]
    lines: NDArray[Any]
    blocks: NDArray[Any]
    buffer_bytes: Mapping[int, int]
    """By window."""
    columns: tuple[list[int], ...]
    """Each has blocks that one multiprocessor would get, in their order."""
    neighbours: range
    """Blocks that follow each other in the grid."""
    has_ends: bool
    """Whether the first and the last block ran."""
    is_uneven: bool = False
    waits_for_blocks: bool = False
    shares_work: bool = False
    """Blocks take their work from a queue, so the first that ran did it all."""

    @cached_property
    def scales(self) -> NDArray[np.float64]:
        """By place: the block's work over what the log has of it."""
        scales: NDArray[np.float64] = self.blocks["issued"] / np.maximum(self.blocks["kept"], 1)
        return scales * self.geometry.cluster_blocks / self.geometry.blocks if self.shares_work else scales

    @cached_property
    def typical(self) -> list[int]:
        return [place for column in self.columns for place in column]

    @property
    def is_cut(self) -> bool:
        return bool(self.blocks["cut"].any())


class _NoHeap(Heap):
    def allocate(self, size: int) -> int:
        raise UnsupportedError("a kernel that calls malloc cannot be timed")

    def free(self, address: int) -> bool:
        raise UnsupportedError("a kernel that calls free cannot be timed")


def sample_of(
    device: Device, code: KernelCode, shape: Shape, args: Sequence[Any], model: Model, timeout: float | None
) -> Sample:
    """Memory is left as it was."""
    if any(each.encoding is None for each in code.instructions):
        raise UnsupportedError(
            f"{code.name} cannot be timed, since its listing has no encodings, which hold the stall counts and"
            " scoreboards. Use the cubin, or all that `cuobjdump -sass` prints"
        )
    try:
        return _sample(device, code, shape, args, model, timeout, Observers(issues=True, products=False))
    except KernelFault as fault:
        if fault.finding.code == "timeout" or all(node.op is not Op.MATRIX for node in plan_for(code).nodes):
            raise
    # The results of its tensor cores may have led to an address.
    return _sample(device, code, shape, args, model, timeout, Observers(issues=True))


def _sample(
    device: Device,
    code: KernelCode,
    shape: Shape,
    args: Sequence[Any],
    model: Model,
    timeout: float | None,
    observers: Observers,
) -> Sample:
    prepared, arguments = device.prepare(code, shape, observers), Arguments(code, device.memory)
    try:
        launch = Launch(prepared, arguments.pack(args), arguments.names, _NoHeap(device.memory, 0))
        try:
            return _Sampler(launch, device.memory, model, timeout).spread()
        except WaitsForOtherBlocks:
            return _Sampler(launch, device.memory, model, timeout).in_order()
    finally:
        arguments.release()


def multiprocessors_for(geometry: Geometry, model: Model) -> int:
    """Those that can get a block."""
    return max(model.multiprocessors // geometry.cluster_blocks, 1) * geometry.cluster_blocks


class _Sampler:
    """It counts in clusters, which are single blocks unless the launch says otherwise."""

    def __init__(self, launch: Launch, memory: AddressSpace, model: Model, timeout: float | None) -> None:
        self.launch, self.timeout, self.geometry = launch, timeout, launch.faults.geometry
        geometry, code = self.geometry, launch.faults.plan.code
        self.occupancy = occupancy(code, model.limits, geometry.threads, geometry.dynamic_shared_bytes)
        if not self.occupancy.blocks:
            limits = " and ".join(self.occupancy.limits)
            raise InputError(f"a block of {code.name} does not fit the {model.name}: it takes too much of its {limits}")
        self.clusters = geometry.blocks // geometry.cluster_blocks
        self.side_by_side = multiprocessors_for(geometry, model) // geometry.cluster_blocks
        self.depth = -(-self.clusters // self.side_by_side)
        self.resident = min(self.occupancy.blocks, self.depth)
        self.warp_room = BUDGET // (max(self.resident, geometry.cluster_blocks) * geometry.warps)
        self.log, self.mirror = IssueLog(8 * BUDGET, _MOST_LOGGED), Mirror(memory)
        self.buffer_bytes = memory.sizes()
        self.places: dict[int, int] = {}
        """Of each cluster's first block."""

    @property
    def spent(self) -> float:
        blocks = self.log.blocks
        unlogged = int((blocks["issued"] - blocks["kept"]).sum())
        return len(self.log.issues) + len(self.log.lines) + _UNLOGGED_COST * unlogged

    def run(self, clusters: range, is_alone: bool = True, stride: int = 1) -> range:
        """Gives the places."""
        start, first, last = len(self.log.blocks), *map(self.geometry.first_block_of, (clusters[0], clusters[-1]))
        self.log.expect(self.warp_room, is_alone, stride)
        self.launch.run(range(first, last + 1), (self.log, self.mirror), 1, self.timeout)
        return range(start, len(self.log.blocks))

    def place_of(self, cluster: int) -> int:
        if cluster not in self.places:
            self.places[cluster] = self.run(range(cluster, cluster + 1)).start
        return self.places[cluster]

    def column(self, first: int, budget: float) -> list[int]:
        """As many as the budget allows of the blocks that follow this one on its multiprocessor, evenly spread."""
        clusters, limit, chosen = range(first, self.clusters, self.side_by_side), self.spent + budget, {}
        for index in _coarse_to_fine(len(clusters), max(_WAVES * self.resident, _FEWEST_BLOCKS)):
            chosen[index] = self.place_of(clusters[index])
            if self.spent > limit:
                break
        return [chosen[index] for index in sorted(chosen)]

    def row(self, first: int, count: int) -> range:
        """It ends early if these blocks turn out longer than those seen so far."""
        start, limit, step = len(self.log.blocks), self.spent + BUDGET, -(-count // _ROW_PARTS)
        for at in range(first, first + count, step):
            if self.spent < limit:
                self.run(range(at, min(at + step, first + count)))
        return range(start, len(self.log.blocks))

    def spread(self) -> Sample:
        busiest = (self.clusters - 1) % self.side_by_side + 1
        columns = [self.column(busiest // 2, BUDGET)]
        cost = self.spent / len(self.places)
        has_ends = cost <= 2 * BUDGET or self.clusters == 1
        neighbours = range(0)
        if has_ends:
            self.place_of(0), self.place_of(self.clusters - 1)
        if (count := min(int(BUDGET / 2 / cost), _MOST_NEIGHBOURS // self.geometry.cluster_blocks, self.clusters)) > 1:
            neighbours = self.row((self.clusters - count) // 2, count)
        sample = self._sample(columns, neighbours, has_ends)
        if self._hoards():
            return replace(sample, columns=([0],), neighbours=range(0), has_ends=False, shares_work=True)
        if not self._is_uneven():
            return sample
        width, limit = min(self.side_by_side, self.clusters), self.spent + 3 * BUDGET
        for first in (0, width - 1, *_coarse_to_fine(width, _MOST_COLUMNS - 2)):
            if self.spent < limit:
                columns.append(self.column(first, BUDGET / 2))
        return replace(self._sample(columns, neighbours, has_ends), is_uneven=True)

    def in_order(self) -> Sample:
        """For blocks that wait for others: all of those that a GPU holds at once, or else the first of the grid."""
        if self.depth <= self.occupancy.blocks:
            places = self.run(range(self.clusters), is_alone=False, stride=self.side_by_side)
            neighbours = range(0)
        else:
            self.run(range(1), is_alone=False)
            count = min(max(int(BUDGET / self.spent), 2), _MOST_NEIGHBOURS // self.geometry.cluster_blocks)
            places = neighbours = self.run(range(1, min(count, self.clusters)), is_alone=False)
        return replace(self._sample([list(places)], neighbours, False), waits_for_blocks=True)

    def _is_uneven(self) -> bool:
        """The last block is often short, and alone changes little."""
        blocks = self.log.blocks
        work = blocks["issued"][blocks["number"] != self.geometry.blocks - 1]
        return bool(len(work) > 1 and work.std() > _UNEVEN * work.mean())

    def _hoards(self) -> bool:
        semantics = self.launch.faults.plan.semantics
        takes_tickets = any(each and each.writes and Op.ATOMIC in each.ops for each in semantics)
        if not takes_tickets or self.depth > self.occupancy.blocks or self.clusters == 1:
            return False
        self.place_of(0), self.place_of(self.clusters - 1)
        work = self.log.blocks["issued"]
        return bool(work[0] > _HOARDING * work[self.geometry.cluster_blocks :].max())

    def _sample(self, columns: list[list[int]], neighbours: range, has_ends: bool) -> Sample:
        log = self.log
        # A log that is full only counts.
        columns = [kept for column in columns if (kept := [place for place in column if log.blocks["kept"][place]])]
        return Sample(
            *(self.launch.faults.plan, self.geometry, self.occupancy, log.issues, log.lines, log.blocks),
            *(self.buffer_bytes, tuple(columns), neighbours, has_ends),
        )


def _coarse_to_fine(count: int, most: int) -> Iterator[int]:
    """Numbers below `count`, so that those given so far are always evenly spread. Steps of the golden section
    also avoid falling in with a grid's rows.
    """
    positions = (np.arange(min(count, most)) * _GOLDEN_SECTION + 0.5) % 1
    numbers = positions.argsort().argsort() if count <= most else (positions * count).astype(int)
    return iter(dict.fromkeys(numbers.tolist()))
