"""Which statements of a body must keep their order."""

from collections.abc import Iterator, Sequence
from enum import Enum, auto
from typing import NamedTuple

import numpy as np

from delid.sass.cgen.addresses import accesses_of
from delid.sass.cgen.program.tree import If, Line, Statement, Variable, parts_of, statements_in
from delid.sass.ir.primitives import Access, Op, Space
from delid.sass.ir.traits import CROSS_LANE
from delid.sass.ssa.analysis import Analysis
from delid.sass.ssa.polynomials import Polynomials
from delid.sass.ssa.values import Form, Value
from delid.sass.units.operations import Multiply

_MOST_UNORDERED = 256
"""After so many writes, the next is taken for a fence, which bounds the pairs that are compared."""


class _Kind(Enum):
    READ = auto()
    WRITE = auto()
    COPY = auto()
    """An asynchronous write."""
    COMMIT = auto()
    LANES = auto()
    """It needs the other lanes, and no memory."""
    ATOMIC = auto()
    BARRIER = auto()


class _Touch(NamedTuple):
    kind: _Kind
    address: Value | None = None
    access: Access | None = None


class Use(NamedTuple):
    """What a statement does, with its bodies."""

    reads: frozenset[Variable]
    writes: frozenset[Variable]
    touches: tuple[_Touch, ...]
    is_wall: bool
    """Nothing moves past it."""

    @property
    def starts_phase(self) -> bool:
        return self.is_wall or any(each.kind is _Kind.BARRIER for each in self.touches)

    @property
    def is_tied_to_phase(self) -> bool:
        return any(each.kind is not _Kind.LANES for each in self.touches)


class Edges(NamedTuple):
    """For each statement, the earlier ones that it must follow."""

    data: list[set[int]]
    """Those whose results it reads."""
    other: list[set[int]]


class Dependences:
    def __init__(self, analysis: Analysis) -> None:
        self._steps, self._polynomials = analysis.steps, Polynomials.within(analysis.graph)
        self._uses: dict[int, tuple[Statement, Use]] = {}

    def use_of(self, statement: Statement) -> Use:
        if id(statement) not in self._uses:
            self._uses[id(statement)] = statement, self._use_of(statement)
        return self._uses[id(statement)][1]

    def _use_of(self, statement: Statement) -> Use:
        inside = list(statements_in((statement,)))
        if not all(isinstance(each, If) or (isinstance(each, Line) and _falls_through(each)) for each in inside):
            return Use(frozenset(), frozenset(), (), is_wall=True)
        parts = [part for each in inside for part in parts_of(each)]
        sites = {each.site for part in parts for each in part.values if each.op is not Form.PHI}
        effects = (effect for site in sites if site is not None for effect in self._steps[site].effects)
        reads = frozenset().union(*(part.reads for part in parts))
        writes = frozenset(part.target for part in parts if isinstance(part, Line) and part.target)
        # What a condition sets may also keep its value.
        reads |= writes if isinstance(statement, If) else frozenset()
        return Use(reads, writes, tuple(touch for effect in effects for touch in _touches(effect)), is_wall=False)

    def edges(self, statements: Sequence[Statement]) -> Edges:
        edges = Edges([set() for _ in statements], [set() for _ in statements])
        writer: dict[Variable, int] = {}
        readers: dict[Variable, list[int]] = {}
        passive: list[tuple[int, _Touch]] = []
        active: list[tuple[int, _Touch]] = []
        wall = fence = -1
        for at, use in enumerate(map(self.use_of, statements)):
            earlier = edges.other[at]
            if use.is_wall:
                earlier.update(range(max(wall, 0), at))
                wall, writer, readers, passive, active = at, {}, {}, [], []
                continue
            edges.data[at].update(writer[each] for each in use.reads if each in writer)
            earlier.update(other for each in use.writes for other in (*readers.pop(each, ()), writer.get(each, -1)))
            earlier.update((wall, fence if use.touches else -1))
            if use.touches and (len(active) > _MOST_UNORDERED or any(map(_is_fence, use.touches))):
                earlier.update(other for other, _ in (*passive, *active))
                fence, passive, active = at, [], []
            else:
                for own in use.touches:
                    is_passive = own.kind in (_Kind.READ, _Kind.LANES)
                    rivals = active if is_passive else (*passive, *active)
                    earlier.update(other for other, it in rivals if other not in earlier and self._clash(it, own))
                    (passive if is_passive else active).append((at, own))
            earlier -= {-1, at}
            for each in use.reads:
                readers.setdefault(each, []).append(at)
            writer |= dict.fromkeys(use.writes, at)
        return edges

    def _clash(self, earlier: _Touch, later: _Touch) -> bool:
        kinds = {earlier.kind, later.kind}
        if _Kind.COMMIT in kinds:
            return kinds <= {_Kind.COMMIT, _Kind.COPY}
        if not earlier.access or not later.access or earlier.access.read_only or later.access.read_only:
            return False
        spaces = {earlier.access.space, later.access.space}
        # A copy lands at some time before its wait, so nothing that follows it can count on the order.
        if (len(spaces) > 1 and Space.GENERIC not in spaces) or (
            earlier.kind is _Kind.COPY and _Kind.WRITE not in kinds
        ):
            return False
        # Lanes that run in step may pass values through shared memory.
        is_for_others = _Kind.READ in kinds and bool(spaces & {Space.SHARED, Space.GENERIC})
        return is_for_others or len(spaces) > 1 or not self._lie_apart(earlier, later)

    def _lie_apart(self, first: _Touch, second: _Touch) -> bool:
        """In every thread."""
        if not (first.address and first.access and second.address and second.access):
            return False
        difference = self._polynomials.of_sum({first.address: 1, second.address: -1}, 0)
        if first.address is second.address or any(term.product for term in difference):
            return False
        least, most = (sum(int(end(table)) for table in difference.values()) for end in (np.min, np.max))
        return least >= second.access.size or most <= -first.access.size


def _falls_through(line: Line) -> bool:
    """Not a `return`, nor a store with a wait behind it."""
    return "\n" not in line.text and (line.is_pure or any(each.site is not None for each in line.values))


def _is_fence(touch: _Touch) -> bool:
    return touch.kind in (_Kind.ATOMIC, _Kind.BARRIER)


def _touches(effect: Value) -> Iterator[_Touch]:
    accesses = accesses_of(effect)
    if effect.op is Op.ATOMIC or (effect.op in (Op.LOAD, Op.STORE) and effect.attr.strong):
        yield _Touch(_Kind.ATOMIC)
    elif effect.op is Op.LOAD:
        yield from (_Touch(_Kind.READ, *each) for each in accesses if each[1].space is not Space.CONSTANT)
    elif effect.op is Op.STORE:
        yield _Touch(_Kind.WRITE, *accesses[0])
    elif effect.op is Op.ASYNC_COPY:
        yield from (_Touch(_Kind.COPY, *accesses[0]), _Touch(_Kind.READ, *accesses[1]))
    elif effect.op is Op.ASYNC_COMMIT:
        yield _Touch(_Kind.COMMIT)
    elif isinstance(effect.attr, Multiply) and effect.attr.warpgroup:
        yield _Touch(_Kind.READ, None, Access(Space.SHARED, 0))
    elif effect.op is not Op.MATRIX:
        is_exchange = effect.op in CROSS_LANE and effect.op is not Op.BARRIER_RESULT
        yield _Touch(_Kind.LANES if is_exchange else _Kind.BARRIER)
