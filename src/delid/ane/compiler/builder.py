"""Collect the steps and the kernel data of a program, and issue its elementwise tasks."""

import dataclasses
import functools
import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from delid.ane.chips import Chip
from delid.ane.compiler.graph.quantised import Grid
from delid.ane.compiler.mapping import CHANNEL, DEPTH, GROUP, HEIGHT, WIDTH, is_transposed, map_axes
from delid.ane.compiler.placement import Rounding
from delid.ane.compiler.rounding import Halves, measure_loss, to_fp16
from delid.ane.compiler.steps import NO_ACTIVATION, Activation, Step, Unit
from delid.ane.compiler.tensor import (
    ELEMENT_BYTES,
    Buffer,
    Shape,
    Tensor,
    allocate,
    allocate_bytes,
    layout,
    longest_axis,
)
from delid.ane.descriptor import (
    NO_KERNEL,
    Axis,
    Bypass,
    Elementwise,
    Format,
    Function,
    Kernel,
    KernelSection,
    Operation,
    Place,
    Reduction,
    Source,
    Table,
)
from delid.ane.descriptor import Shape as TaskShape

WHOLE_NUMBERS = 1536
"""The middle of the range in which fp16 holds whole numbers only."""

_BROADCAST_FLAGS = {DEPTH: Axis.D, CHANNEL: Axis.C, HEIGHT: Axis.H, WIDTH: Axis.W}


@dataclass
class Work:
    """What one operator has asked for."""

    steps: list[Step] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    losses: list[Rounding] = field(default_factory=list)


class Builder:
    def __init__(self, chip: Chip) -> None:
        self.chip = chip
        self.section = KernelSection()
        self.work = Work()
        self._tables: dict[Table, Kernel] = {}
        self._copies: dict[tuple[Tensor, int | None], Tensor] = {}

    def take_work(self) -> Work:
        work, self.work = self.work, Work()
        return work

    def abandon_work(self) -> None:
        self.take_work()
        self._copies.clear()

    def note(self, text: str) -> None:
        if text not in self.work.notes:
            self.work.notes.append(text)

    def round(self, name: str, values: Any) -> Halves:
        """Round one of the model's constants, and keep a record if that loses values."""
        exact = np.asarray(values)
        rounded = to_fp16(exact)
        if loss := measure_loss(name, exact, rounded):
            self.work.losses.append(loss)
        return rounded

    def scalar(self, name: str, value: float) -> float:
        return float(self.round(name, value))

    def constant(self, values: Any, name: str = "a constant") -> Tensor:
        """Store an array in the kernel section. Axes along which it is only broadcast take no room."""
        array = np.asarray(values)
        stored = self.round(name, array[tuple(slice(None if stride else 1) for stride in array.strides)])
        lane = max((axis for axis, size in enumerate(stored.shape) if size > 1), default=None)
        strides, size = layout(stored.shape, lane)
        memory = np.zeros(size, np.float16)
        np.ndarray(stored.shape, np.float16, memory, 0, [s * ELEMENT_BYTES for s in strides])[...] = stored
        buffer = Buffer(size, self.section.add_constant(memory.tobytes()))
        return Tensor(buffer, stored.shape, strides).broadcast(array.shape)

    def table_kernel(self, table: Table | None) -> Kernel:
        if table is None:
            return NO_KERNEL
        if table not in self._tables:
            self._tables[table] = self.section.add_table(table)
        return self._tables[table]

    def copy(self, source: Tensor, target: Tensor) -> Tensor:
        """Copy exactly, broadcasting the source."""
        for first, result in map_axes([source.broadcast(target.shape), target]):
            spread_over_width = first.shape[WIDTH] > 1 and first.strides[WIDTH] == 0
            if spread_over_width or is_transposed(first):
                self._planar_step([first], result, {})
            else:
                self._bypass_step(first, result, NO_ACTIVATION)
        return target

    def with_lane(self, x: Tensor, lane: int | None) -> Tensor:
        """Return `x` with this axis contiguous, copying it only if it has to."""
        if lane is not None and x.shape[lane] == 1:
            lane = None
        if x.lane == lane:
            return x
        if (x, lane) not in self._copies:
            self._copies[x, lane] = self.copy(x, allocate(x.shape, lane))
        return self._copies[x, lane]

    def without_lane_on(self, x: Tensor, axes: Sequence[int]) -> Tensor:
        """Return `x` in a layout that can step along these axes at will."""
        if x.lane not in axes:
            return x
        return self.with_lane(x, longest_axis(x.shape, [axis for axis in range(x.rank) if axis not in axes]))

    def activate(self, x: Tensor, activation: Activation) -> Tensor:
        """Send `x` through the cores' bypass."""
        target = allocate(x.shape, x.lane)
        for source, result in map_axes([x, target]):
            self._bypass_step(source, result, activation)
        return target

    def look_up(self, x: Tensor, table: Table, scale: float = 1.0) -> Tensor:
        return self.activate(x, Activation(scale, table=table))

    def planar(self, *sources: Tensor, **settings: Any) -> Tensor:
        """Run one or two sources through the planar engine. `settings` are those of `Elementwise`."""
        shape = np.broadcast_shapes(*(source.shape for source in sources))
        target = allocate(shape, _result_lane(sources, shape))
        for *operands, result in map_axes([*(source.broadcast(shape) for source in sources), target]):
            self._planar_step(operands, result, settings)
        return target

    def add(self, a: Tensor, b: Tensor, **settings: Any) -> Tensor:
        return self.planar(a, b, function=Function.ADD, **settings)

    def subtract(self, a: Tensor, b: Tensor, **settings: Any) -> Tensor:
        """As in Apple's programs, an addition whose first source is scaled by -1."""
        return self.planar(b, a, function=Function.ADD, pre_scale=-1.0, **settings)

    def multiply(self, a: Tensor, b: Tensor, **settings: Any) -> Tensor:
        return self.planar(a, b, function=Function.MULTIPLY, **settings)

    def quantise(self, x: Tensor, grid: Grid) -> Tensor:
        """The codes of `x` as bytes, which only the cores may read. Storing them saturates."""
        codes = self.planar(x, final_scale=1 / grid.step, epsilon=WHOLE_NUMBERS + grid.zero)
        target = allocate_bytes(x.shape, Format.INT8 if grid.signed else Format.UINT8)
        for source, result in map_axes([codes, target]):
            self._planar_step([source], result, {"bias": -WHOLE_NUMBERS})
        return target

    def reduce_into(
        self, target: Tensor, sources: Sequence[Tensor], axes: Sequence[int], reduction: Reduction, **settings: Any
    ) -> Tensor:
        """One pass over axes that fit a task. `target` has size 1 on them. See `reduction.reduce` for any axes."""
        spread = [tensor.broadcast(sources[0].shape) for tensor in (*sources, target)]
        for *operands, result in map_axes(spread, axes):
            self._planar_step(operands, _one_for_each_channel(result), settings | {"reduction": reduction})
        return target

    def shift_and_scale(self, x: Tensor, terms: Tensor, axes: Sequence[int]) -> Tensor:
        """`(x - terms[0]) * terms[1]` in one pass, where the terms are the result of reducing `axes`."""
        target = allocate(x.shape, x.lane)
        for source, offsets, result in map_axes([x, terms.item(0).broadcast(x.shape), target], axes):
            rows = _one_for_each_channel(offsets).item(0, HEIGHT).insert_axis(HEIGHT, 2, terms.strides[0])
            self._planar_step([source, rows], result, {"function": Function.GAIN_OFFSET, "negate_second": True})
        return target

    def _bypass_step(self, source: Tensor, result: Tensor, activation: Activation) -> None:
        shape, kernel = TaskShape(*source.shape), self.table_kernel(activation.table)
        build = functools.partial(Bypass, shape=shape, kernel=kernel, scale=activation.scale, relu=activation.relu)
        self.work.steps.append(Step(Unit.BYPASS, (source,), result, build))

    def _planar_step(self, sources: Sequence[Tensor], result: Tensor, settings: dict[str, Any]) -> None:
        def build(*places: Place) -> Operation:
            first, *second = map(Source, places, map(_broadcast_flags, sources))
            shape = TaskShape(*sources[0].shape)
            return Elementwise(first, places[-1], shape, second[0] if second else None, **settings)

        self.work.steps.append(Step(Unit.PLANAR, tuple(sources), result, build))


def _one_for_each_channel(x: Tensor) -> Tensor:
    return dataclasses.replace(x, shape=(x.shape[GROUP], 1, x.shape[CHANNEL], 1, 1))


def _broadcast_flags(x: Tensor) -> Axis:
    return Axis(sum(flag for axis, flag in _BROADCAST_FLAGS.items() if x.shape[axis] > 1 and not x.strides[axis]))


def _result_lane(sources: Sequence[Tensor], shape: Shape) -> int | None:
    """Follow the largest computed source, so that a layout carries through a model."""
    ranked = sorted(sources, key=lambda source: (source.is_constant, -source.size, source.lane is None))
    for source in ranked:
        if source.lane is not None or (source.size == math.prod(shape) and _is_spread_out(source)):
            return source.broadcast(shape).lane
    return len(shape) - 1


def _is_spread_out(x: Tensor) -> bool:
    """Whether every element has a place of its own."""
    return all(stride or size == 1 for size, stride in zip(x.shape, x.strides, strict=True))
