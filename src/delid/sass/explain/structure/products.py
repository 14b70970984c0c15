"""Matrix products: multiply-adds whose accumulators share their factors by rows and by columns."""

import math
from collections import Counter, defaultdict
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from delid.sass.architecture import WARP
from delid.sass.cfg.blocks import Loop
from delid.sass.explain.structure.data_flow import DataFlow
from delid.sass.ir.primitives import Op, Space
from delid.sass.ssa.values import Form, Value
from delid.sass.units.operations import Multiply, Rearrange

_CARRYING = (Op.BITCAST, Op.FLUSH, Op.ITEM, Op.PACK, Op.TRUNC, Op.HIGH, Op.ZEXT, Op.SELECT, Form.PHI)
_UNPACKING = (*_CARRYING, Op.FLOAT_TO_FLOAT, Op.SHL, Op.AND, Op.PERMUTE, Op.FNEG)
_FEWEST_UNROLLED = 4
_WARPGROUP_ROWS = 64


class Step(NamedTuple):
    """One FMA, or one tensor-core instruction."""

    value: Value
    a: tuple[Value, ...]
    b: tuple[Value, ...]
    accumulator: Value
    """The first step that adds to it."""


@dataclass(frozen=True, eq=False)
class MatrixProduct:
    steps: Sequence[Step]
    loop: Loop | None
    """The innermost."""
    grid: tuple[int, int] | None
    """Its accumulators, by those that have different rows of A and different columns of B."""

    @property
    def instruction(self) -> Multiply | None:
        first = self.steps[0].value
        return first.attr if first.op is Op.MATRIX else None

    @property
    def values(self) -> list[Value]:
        return [each.value for each in self.steps]

    @property
    def shape(self) -> tuple[int, int, int]:
        """M, N and K of one step."""
        if (work := self.instruction) is None:
            return 1, 1, 1
        return _WARPGROUP_ROWS if work.warpgroup else work.product.m, work.product.n, work.product.k

    @property
    def threads(self) -> int:
        """That take a step together."""
        return 1 if self.instruction is None else 4 * WARP if self.instruction.warpgroup else WARP

    @property
    def tile(self) -> tuple[int, int] | None:
        """What those threads compute."""
        return self.grid and (self.grid[0] * self.shape[0], self.grid[1] * self.shape[1])

    @cached_property
    def depth(self) -> int:
        """How far its steps go along K."""
        return max(Counter(each.accumulator for each in self.steps).values()) * self.shape[2]

    def weight(self) -> tuple[int, int]:
        """The heaviest is the kernel's main one."""
        return self.loop.depth if self.loop else 0, len(self.steps) * math.prod(self.shape) // self.threads


def products_of(flow: DataFlow) -> list[MatrixProduct]:
    """In the order of the code."""
    by_loop: dict[Loop | None, list[Value]] = defaultdict(list)
    for value in flow.where(lambda each: isinstance(each.attr, Multiply) or _multiplies_loads(flow, each)):
        if flow.block(value) in flow.function.blocks:
            by_loop[flow.loop_around(value)].append(value)
    found = []
    for loop, values in by_loop.items():
        for group in _connected(list(_steps(flow, values))):
            steps = _turned_alike(flow, group) if group[0].value.op is Op.FMA else group
            product = MatrixProduct(steps, loop, _grid(steps))
            if product.instruction or product.depth >= _FEWEST_UNROLLED or _is_summed_in_a_loop(flow, steps[0].value):
                found.append(product)
    return sorted(found, key=lambda each: flow.address(each.values[0]))


def load_behind(flow: DataFlow, factor: Value) -> Value | None:
    """That a factor comes from with no arithmetic."""
    sources = flow.upstream(factor, lambda each: each.op in _UNPACKING or isinstance(each.attr, Rearrange))
    loads = (each for each in sources if each.op is Op.LOAD and each.attr.space is not Space.LOCAL)
    # A factor that is loaded a round ahead has its first load before the loop.
    return max(loads, key=lambda each: flow.study.flow.depth(each.site or 0), default=None)


def _multiplies_loads(flow: DataFlow, value: Value) -> bool:
    if value.op is not Op.FMA or value.args[0] is value.args[1]:
        return False
    first, second = (load_behind(flow, each) for each in value.args[:2])
    return bool(first and second and first is not second)


def _addends(flow: DataFlow, step: Value) -> Iterator[Value]:
    addend = step.args[2] if step.op is Op.FMA else step.attr.operands(step.args).c[0]
    return flow.upstream(addend, lambda each: each.op in _CARRYING and not flow.is_carried(each))


def _is_summed_in_a_loop(flow: DataFlow, step: Value) -> bool:
    return any(map(flow.is_carried, _addends(flow, step)))


def _steps(flow: DataFlow, values: Sequence[Value]) -> Iterator[Step]:
    accumulators: dict[Value, Value] = {}
    for value in values:
        accumulators[value] = next((accumulators[it] for it in _addends(flow, value) if it in accumulators), value)
        if value.op is Op.FMA:
            yield Step(value, value.args[:1], value.args[1:2], accumulators[value])
        else:
            operands = value.attr.operands(value.args)
            yield Step(value, tuple(operands.a), tuple(operands.b), accumulators[value])


def _turned_alike(flow: DataFlow, steps: list[Step]) -> list[Step]:
    """The compiler swaps an FMA's factors freely. A is taken to be the earlier parameter or shared array."""

    def place(factor: tuple[Value, ...]) -> tuple[int, int]:
        load = load_behind(flow, factor[0]) or factor[0]
        base, _, offset = flow.study.types.location(load.args[0], load.attr)
        if isinstance(base, Value):
            roots = flow.study.types.addresses.roots(base)
            return min((each.attr for each in roots if each.op is Form.PARAMETER), default=0), offset
        return base.offset if base else 0, offset

    sharing: dict[tuple[Value, ...], set[Value]] = defaultdict(set)
    for step in steps:
        sharing[step.a].add(step.accumulator)
        sharing[step.b].add(step.accumulator)
    row = sharing[min(steps[0].a, steps[0].b, key=place)]

    def rank(factor: tuple[Value, ...]) -> tuple[bool, tuple[int, int]]:
        own = sharing[factor]
        return len(own) != len(row) or 0 < len(own & row) < len(row), place(factor)

    return [each if rank(each.a) <= rank(each.b) else each._replace(a=each.b, b=each.a) for each in steps]


def _connected(steps: Sequence[Step]) -> Iterator[list[Step]]:
    """By accumulators and factors in common."""
    sharing: dict[Hashable, list[Step]] = defaultdict(list)
    for step in steps:
        for key in step.accumulator, step.a, step.b:
            sharing[key].append(step)
    while sharing:
        group, pending = set(), [next(iter(sharing))]
        while pending:
            for step in sharing.pop(pending.pop(), ()):
                group.add(step)
                pending += (step.accumulator, step.a, step.b)
        yield sorted(group, key=lambda each: each.value.number)


def _grid(steps: Sequence[Step]) -> tuple[int, int] | None:
    by_a, by_b = defaultdict(set), defaultdict(set)
    for step in steps:
        by_a[step.a].add(step.accumulator)
        by_b[step.b].add(step.accumulator)
    shapes = {(len(by_b[step.b]), len(by_a[step.a])) for step in steps}
    rows, columns = min(shapes)
    is_whole = len(shapes) == 1 and rows * columns == len({step.accumulator for step in steps})
    return (rows, columns) if is_whole else None


def main_loop(flow: DataFlow, product: MatrixProduct) -> Loop | None:
    """The innermost around it that also waits for its tiles, or else its own."""
    loop = product.loop
    while loop:
        waits = (each for each in flow.effects if each.op in (Op.BARRIER, Op.ASYNC_WAIT, Op.INTRINSIC))
        if flow.within(loop, waits):
            return loop
        loop = loop.parent
    return product.loop
