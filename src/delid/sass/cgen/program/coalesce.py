"""Lets values share a variable: a phi with what flows into it, and a running result with its last value."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from itertools import chain, pairwise

from delid.sass.cgen.program.pieces import Pieces
from delid.sass.cgen.program.schedule import Reads, Schedule
from delid.sass.ir.primitives import Op
from delid.sass.ssa.values import Form, Value, bare

Lifetime = dict[int, list[tuple[int, int]]]
"""By piece: from after one statement until another."""

_START, _END = -1, 1 << 30
_RUNNING: dict[Op | Form, slice] = {Op.FADD: slice(2), Op.FMIN: slice(2), Op.FMAX: slice(2), Op.FMA: slice(2, 3)}
"""The arguments that may be the result so far."""


def shared_variables(
    graph: Pieces,
    schedule: Schedule,
    statements: Mapping[int, Sequence[Value]],
    reads: Reads,
    are_alike: Callable[[Value, Value], bool],
    names: Mapping[Value, str],
) -> dict[Value, list[Value]]:
    """For each value that has a variable, all the values that it holds."""
    lifetimes = _Lifetimes(graph, schedule, statements, reads)
    groups = {value: [value] for value in schedule.variables}
    lives: dict[int, Lifetime] = {}
    for first, second in chain(_wishes(graph, schedule, statements), _namesakes(statements, names)):
        if not all(each in groups and each not in schedule.escaping for each in (first, second)):
            continue
        larger, smaller = sorted((groups[first], groups[second]), key=len, reverse=True)
        if larger is smaller or not are_alike(first, second):
            continue
        for group in (larger, smaller):
            if id(group) not in lives:
                lives[id(group)] = lifetimes.of(group[0])
        if not _overlap(lives[id(larger)], lives[id(smaller)]):
            _extend(lives[id(larger)], lives.pop(id(smaller)))
            larger += smaller
            groups |= dict.fromkeys(smaller, larger)
    return groups


def _wishes(
    graph: Pieces, schedule: Schedule, statements: Mapping[int, Sequence[Value]]
) -> Iterator[tuple[Value, Value]]:
    """The moves that would run most often come first."""
    shape = schedule.shape
    for at in sorted(shape.blocks, key=lambda each: -shape.depth(each)):
        for edge in graph.pieces[at].edges:
            yield from ((phi, bare(source)) for phi, source in edge.moves.items() if isinstance(phi, Value))
    for values in statements.values():
        for value in values:
            yield from ((earlier, value) for earlier in _so_far(value, schedule))
    yield from (pair for each in schedule.chains for pair in pairwise(each))


def _namesakes(statements: Mapping[int, Sequence[Value]], names: Mapping[Value, str]) -> Iterator[tuple[Value, Value]]:
    """Values in a row that were one variable in the source."""
    for values in statements.values():
        last: dict[str, Value] = {}
        for value in filter(names.__contains__, values):
            yield last.get(names[value], value), value
            last[names[value]] = value


def _so_far(value: Value, schedule: Schedule) -> Iterator[Value]:
    for argument in map(bare, value.args[_RUNNING.get(value.op, slice(0))]):
        if argument.op is value.op and schedule.is_inline(argument):
            yield from _so_far(argument, schedule)
        elif argument.op in (value.op, Form.PHI, Op.FMA) or (value.op is Op.FADD and _is_shuffled(argument, value)):
            yield argument


def _is_shuffled(argument: Value, user: Value) -> bool:
    return any(bare(each).op is Op.SHUFFLE and bare(bare(each).args[0]) is argument for each in user.args)


def _overlap(larger: Lifetime, smaller: Lifetime) -> bool:
    return any(
        start < other_end and other_start < end
        for at, spans in smaller.items()
        for start, end in spans
        for other_start, other_end in larger.get(at, ())
    )


def _extend(larger: Lifetime, smaller: Lifetime) -> None:
    for at, spans in smaller.items():
        joined: list[tuple[int, int]] = []
        for start, end in sorted(larger.get(at, []) + spans):
            joined.append((joined.pop()[0], end) if joined and joined[-1][1] == start else (start, end))
        larger[at] = joined


class _Lifetimes:
    def __init__(
        self, graph: Pieces, schedule: Schedule, statements: Mapping[int, Sequence[Value]], reads: Reads
    ) -> None:
        self._blocks = schedule.shape.blocks
        self._born = {phi: (at, _START) for phi, at in schedule.phis.items()}
        self._last_use: dict[Value, dict[int, int]] = {}
        for at, values in statements.items():
            piece = graph.pieces[at]
            closing = [
                *filter(None, [piece.condition]),
                *(each for edge in piece.edges for each in edge.moves.values()),
            ]
            self._born |= {value: (at, index) for index, value in enumerate(values)}
            for index, operands in enumerate([*map(reads, values), closing]):
                for operand in schedule.beneath(operands):
                    if operand in schedule.variables:
                        self._last_use.setdefault(operand, {})[at] = index

    def of(self, value: Value) -> Lifetime:
        home, birth = self._born[value]
        ends = {home: birth + 1 if value.op is Form.PHI else birth} | self._last_use.get(value, {})
        pending = [at for at in ends if at != home]
        entered = set(pending)
        while pending:
            for source in self._blocks[pending.pop()].predecessors:
                ends[source] = _END
                if source != home and source not in entered:
                    entered.add(source)
                    pending.append(source)
        return {at: [(birth if at == home else _START, end)] for at, end in ends.items()}
