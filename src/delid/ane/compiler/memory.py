"""Give every buffer its home: a tensor BAR, the chain to the next task, L2, or scratch in DRAM."""

import bisect
import heapq
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from delid.ane.compiler.mapping import CHANNEL, DEPTH, GROUP, HEIGHT, WIDTH, is_transposed
from delid.ane.compiler.steps import Step, Unit
from delid.ane.compiler.tensor import ELEMENT_BYTES, Buffer, Tensor
from delid.ane.descriptor import CHAIN, L2, Dram, Format, Place, Strides
from delid.ane.descriptor.hardware import BARS, FIRST_TENSOR_BAR, KERNEL_BAR, L2_BYTES, L2_LINE

SPILL_BAR = 2
"""Holds the host's tensors that find no BAR of their own."""
SCRATCH_BAR = 3
STAGING = range(L2_BYTES // 2)
"""The part of L2 through which the DMA moves tiles. Tensors stay in the rest."""

_STREAMING_PAIRS = {(Unit.CORES, Unit.PLANAR), (Unit.BYPASS, Unit.PLANAR), (Unit.PLANAR, Unit.BYPASS)}


class Address(NamedTuple):
    bar: int | None
    """None stands for L2."""
    offset: int


@dataclass(frozen=True)
class Memory:
    addresses: Mapping[Buffer, Address]
    chained: frozenset[Buffer]
    scratch: Mapping[int, int]
    """The bytes of each scratch BAR."""

    def place(self, x: Tensor) -> Place:
        """Where a task finds one of its operands."""
        if x.buffer in self.chained:
            return CHAIN
        constant = x.buffer.kernel_offset
        bar, start = self.addresses[x.buffer] if constant is None else (KERNEL_BAR, constant)
        transposed = is_transposed(x)
        axes = (GROUP, DEPTH, WIDTH if transposed else CHANNEL, HEIGHT)
        format = x.buffer.format
        strides = Strides(*(x.strides[axis] * format.size for axis in axes))
        offset = start + x.offset * format.size
        if bar is None:
            return L2(offset, strides, transposed)
        return Dram(bar, offset, strides, format, transposed=transposed)


class _Use(NamedTuple):
    call: int
    task: int
    step: Step
    tensor: Tensor


def plan_memory(calls: Sequence[Sequence[Step]], host_buffers: Iterable[Buffer]) -> Memory:
    """`calls` holds the steps of each call through the driver. Nothing in L2 outlives a call."""
    addresses, spill = _host_addresses(host_buffers)
    uses: dict[Buffer, list[_Use]] = defaultdict(list)
    steps = ((call, step) for call, some in enumerate(calls) for step in some)
    for task, (call, step) in enumerate(steps):
        for x in step.operands:
            if not x.is_constant and x.buffer not in addresses:
                uses[x.buffer].append(_Use(call, task, step, x))

    chained = frozenset(buffer for buffer, its in uses.items() if _can_stream(its))
    l2, dram = _Arena(L2_BYTES - STAGING.stop), _Arena(None)
    for buffer, its in uses.items():  # In the order of first use.
        if buffer in chained:
            continue
        request = buffer.bytes, its[0].task, its[-1].task
        if buffer.format is Format.FP16 and _can_stay_in_l2(its) and (offset := l2.take(*request)) is not None:
            addresses[buffer] = Address(None, STAGING.stop + offset)
        else:
            addresses[buffer] = Address(SCRATCH_BAR, dram.take(*request) or 0)
    return Memory(addresses, chained, {SPILL_BAR: spill, SCRATCH_BAR: dram.peak})


def _host_addresses(buffers: Iterable[Buffer]) -> tuple[dict[Buffer, Address], int]:
    addresses, spill = {}, 0
    for bar, buffer in enumerate(buffers, FIRST_TENSOR_BAR):
        addresses[buffer] = Address(bar, 0) if bar < BARS else Address(SPILL_BAR, spill)
        spill += buffer.bytes * (bar >= BARS)
    return addresses, spill


def _can_stream(uses: list[_Use]) -> bool:
    if len(uses) != 2:
        return False
    writer, reader = uses
    return (
        (writer.call, writer.task + 1) == (reader.call, reader.task)
        and (writer.step.unit, reader.step.unit) in _STREAMING_PAIRS
        and writer.step.result == reader.step.sources[0] == reader.tensor
        and not is_transposed(reader.tensor)
    )


def _can_stay_in_l2(uses: list[_Use]) -> bool:
    def is_weights(use: _Use) -> bool:
        return use.step.unit is Unit.CORES and use.tensor in use.step.sources[1:]

    aligned = all(use.tensor.offset * ELEMENT_BYTES % L2_LINE == 0 for use in uses)
    return aligned and uses[0].call == uses[-1].call and not any(map(is_weights, uses))


class _Arena:
    """First fit, for blocks that are asked for in the order of their first task."""

    def __init__(self, capacity: int | None) -> None:
        self.peak = 0
        self._capacity = capacity
        self._blocks: list[tuple[int, int]] = []
        self._ends: list[tuple[int, tuple[int, int]]] = []

    def take(self, size: int, first_task: int, last_task: int) -> int | None:
        while self._ends and self._ends[0][0] < first_task:
            self._blocks.remove(heapq.heappop(self._ends)[1])
        offset = 0
        for start, stop in self._blocks:
            if start - offset >= size:
                break
            offset = stop
        if self._capacity is not None and offset + size > self._capacity:
            return None
        bisect.insort(self._blocks, (offset, offset + size))
        heapq.heappush(self._ends, (last_task, (offset, offset + size)))
        self.peak = max(self.peak, offset + size)
        return offset
