"""A function's blocks, with only what its results rest on, and with guards turned into branches."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from itertools import count, groupby, islice
from typing import NamedTuple

from delid.sass.cfg.blocks import RETURN, START, Function
from delid.sass.cgen.program.shape import shape_of
from delid.sass.cgen.program.switches import Ranges, common, compared, jump_table, members
from delid.sass.instruction import Register
from delid.sass.ir.primitives import Op, Ty
from delid.sass.ir.traits import CONVERGENCE
from delid.sass.ssa.analysis import Analysis
from delid.sass.ssa.bits import possible_ones
from delid.sass.ssa.graph import Graph
from delid.sass.ssa.values import Form, Value

ENTRY = 0
_FEWEST_CASES, _MOST_LABELS = 3, 16
_SPACING = 4
"""Pieces are numbered by address times this, which keeps them in the order of the code and leaves room between."""

Moves = Mapping[Value | Register, Value]
"""What each phi of the target becomes. On the way to `RETURN`: what each output register does."""


class Edge(NamedTuple):
    target: int
    moves: Moves


@dataclass(eq=False)
class Piece:
    effects: list[Value]
    edges: list[Edge]
    """With more than one, none has moves."""
    condition: Value | None = None
    """Whether to take the first edge, or the index into a jump table."""
    cases: tuple[tuple[int, ...], ...] = ()
    """Of a switch: for each edge, the values of the condition that lead along it. The last is also the default."""


@dataclass(eq=False)
class Pieces:
    pieces: dict[int, Piece]
    guarded: dict[int, int] = field(default_factory=dict)
    """Each piece that stands for a guard, and the one before it. What it makes may be read past its end."""
    chosen: dict[Value, Value] = field(default_factory=dict)
    """A `guard ? load : constant` that stands among the effects in place of its load, and that load."""

    def shape(self) -> Function:
        return shape_of(ENTRY, {at: [edge.target for edge in piece.edges] for at, piece in self.pieces.items()})


def pieces_of(analysis: Analysis, function: Function, reads: Callable[[Value], Iterable[Value]]) -> Pieces:
    """`reads` gives what the text of a value mentions, which may be less or more than its arguments."""
    graph = Pieces(dict(_from_blocks(analysis, function)))
    while True:
        _drop_unneeded(graph, analysis, reads)
        if not _straighten(graph):
            break
    _join_comparisons(graph, analysis)
    _branch_on_guards(graph, analysis)
    _split_edges(graph)
    return graph


def _from_blocks(analysis: Analysis, function: Function) -> Iterator[tuple[int, Piece]]:
    def edge(source: int, target: int) -> Edge:
        if target < 0:
            return Edge(target, dict(analysis.returns[source].items()) if target == RETURN else {})
        return Edge(_number(target), {phi.value: phi.incoming[source] for phi in analysis.phis.get(target, ())})

    yield ENTRY, Piece([], [edge(START, function.entry)])
    for address, block in function.blocks.items():
        steps = [analysis.steps[instruction.address] for instruction in block.instructions]
        effects = [each for step in steps if step.guard.constant != 0 for each in step.effects]
        edges, condition = [edge(address, target) for target in block.successors], analysis.conditions.get(address)
        if address in analysis.bypassed:
            edges, condition = [Edge(_number(analysis.bypassed[address]), {})], None
        if condition is not None and condition.type is Ty.PRED and condition.constant is not None:
            edges, condition = [edges[1 - condition.constant]], None
        piece = Piece([each for each in effects if each.op not in CONVERGENCE], edges, condition)
        if condition is not None and condition.type is not Ty.PRED:
            piece.condition, piece.cases = jump_table(analysis, condition, block.successors)
        yield _number(address), piece


def _number(address: int) -> int:
    return (address + 1) * _SPACING


def _drop_unneeded(graph: Pieces, analysis: Analysis, reads: Callable[[Value], Iterable[Value]]) -> None:
    graph.pieces = {at: graph.pieces[at] for at in graph.shape().blocks}
    pending: list[Value] = []
    incoming: dict[Value, list[Value]] = {}
    for piece in graph.pieces.values():
        pending += [*filter(analysis.has_side_effect, piece.effects), *filter(None, [piece.condition])]
        for target, source in (move for edge in piece.edges for move in edge.moves.items()):
            (incoming.setdefault(target, []) if isinstance(target, Value) else pending).append(source)
    needed: set[Value] = set()
    while pending:
        if (value := pending.pop()) not in needed:
            needed.add(value)
            pending += incoming.get(value, ()) if value.op is Form.PHI else reads(value)
            if value.site is not None and value.op is not Form.PHI:
                pending.append(analysis.steps[value.site].guard)
    for piece in graph.pieces.values():
        piece.effects = [each for each in piece.effects if each in needed]
        piece.edges = [
            Edge(target, {to: value for to, value in moves.items() if to in needed or isinstance(to, Register)})
            for target, moves in piece.edges
        ]


def _straighten(graph: Pieces) -> bool:
    """Skip empty pieces and join those in a row. Tell whether a branch went, and its condition may be unneeded."""
    pieces = graph.pieces
    ways_in = Counter(edge.target for piece in pieces.values() for edge in piece.edges)

    def onward(edge: Edge) -> Edge:
        piece = pieces.get(edge.target)
        if piece is None or edge.moves or piece.effects or len(piece.edges) != 1:
            return edge
        (following,) = piece.edges
        if following.target == edge.target or (following.moves and ways_in[edge.target] > 1):
            return edge
        ways_in[edge.target] -= 1
        ways_in[following.target] += ways_in[edge.target] > 0
        return following

    has_changed = False
    for at, piece in reversed(list(pieces.items())):
        piece.edges = [onward(edge) for edge in piece.edges]
        target, moves = piece.edges[0]
        if piece.condition and all(edge == piece.edges[0] for edge in piece.edges):
            ways_in[target] -= len(piece.edges) - 1
            piece.edges, piece.condition, piece.cases, has_changed = piece.edges[:1], None, (), True
        if not piece.condition and not moves and target >= 0 and target != at and ways_in[target] == 1:
            after = pieces[target]
            pieces[at] = Piece(piece.effects + after.effects, after.edges, after.condition, after.cases)
    graph.pieces = {at: pieces[at] for at in graph.shape().blocks}
    return has_changed


def _join_comparisons(graph: Pieces, analysis: Analysis) -> None:
    """A tree of comparisons of one value is a switch, if one edge takes all but a few values."""
    ways_in = Counter(edge.target for piece in graph.pieces.values() for edge in piece.edges)
    inside: set[int] = set()
    for at, piece in graph.pieces.items():
        if at in inside or piece.cases or (test := compared(analysis.graph, piece.condition)) is None:
            continue
        subject = test[0]
        leaves, passed = _leaves(graph, analysis.graph, piece, subject, ways_in)
        leaves.sort(key=lambda leaf: sum(high - low + 1 for low, high in leaf[1]))
        labels = [tuple(islice(members(ranges), _MOST_LABELS + 1)) for _, ranges in leaves[:-1]]
        if len(labels) >= _FEWEST_CASES and all(
            len(each) <= _MOST_LABELS and max(each) <= subject.mask >> 1 for each in labels
        ):
            arms = sorted(zip(labels, (edge for edge, _ in leaves), strict=False), key=lambda arm: arm[0])
            piece.edges = [*(edge for _, edge in arms), leaves[-1][0]]
            piece.condition, piece.cases = subject, (*(values for values, _ in arms), ())
            inside.update(passed)
    graph.pieces = {at: graph.pieces[at] for at in graph.shape().blocks}


def _leaves(
    graph: Pieces, g: Graph, root: Piece, subject: Value, ways_in: Counter[int]
) -> tuple[list[tuple[Edge, Ranges]], list[int]]:
    """The edges out of a tree of comparisons, each with the values that take it, and the pieces on the way."""

    def sides(piece: Piece) -> list[Ranges]:
        tests = [piece.condition, g.invert(piece.condition)] if piece.condition and not piece.cases else []
        return [found[1] for test in tests if (found := compared(g, test)) and found[0] is subject]

    leaves: list[tuple[Edge, Ranges]] = []
    passed, pending = [], [(root, [(0, possible_ones(g, subject))])]
    while pending:
        piece, reaching = pending.pop()
        for edge, side in zip(piece.edges, sides(piece), strict=True):
            inner, ranges = graph.pieces.get(edge.target), common(reaching, side)
            if inner and ways_in[edge.target] == 1 and not inner.effects and not edge.moves and sides(inner):
                passed.append(edge.target)
                pending.append((inner, ranges))
            elif known := next((leaf for leaf in leaves if leaf[0] == edge), None):
                known[1].extend(ranges)
            elif ranges:
                leaves.append((edge, ranges))
    return leaves, passed


def _branch_on_guards(graph: Pieces, analysis: Analysis) -> None:
    def guard_of(effect: Value) -> Value:
        return analysis.graph.true if effect.site is None else analysis.steps[effect.site].guard

    for at, piece in list(graph.pieces.items()):
        effects = [_choice_of(analysis, graph, effect, guard_of(effect)) for effect in piece.effects]
        current = graph.pieces[at] = Piece([], piece.edges, piece.condition, piece.cases)
        for guard, group in groupby(effects, guard_of):
            run = list(group)
            if guard is analysis.graph.true:
                current.effects += run
                continue
            assert run[0].site is not None
            inside, after = _number(run[0].site) + 1, _number(run[0].site) + 2
            graph.pieces[inside], graph.guarded[inside] = Piece(run, [Edge(after, {})]), at
            graph.pieces[after] = Piece([], current.edges, current.condition, current.cases)
            current.edges, current.condition, current.cases = [Edge(inside, {}), Edge(after, {})], guard, ()
            at, current = after, graph.pieces[after]


def _choice_of(analysis: Analysis, graph: Pieces, effect: Value, guard: Value) -> Value:
    """The choice between a guarded load and a constant, if that is all that the load is for; or else the effect."""
    if effect.op is not Op.LOAD or effect.type is Ty.WORDS or guard is analysis.graph.true:
        return effect
    arm, users = effect, analysis.users.get(effect, [])
    while len(users) == 1 and users[0].op in (Op.BITCAST, Op.ZEXT, Op.SEXT):
        arm, users = users[0], analysis.users[users[0]]
    if len(users) == 1 and users[0].op is Op.SELECT:
        condition, if_true, if_false = users[0].args
        is_under_guard = condition is (guard if if_true is arm else analysis.graph.invert(guard))
        if is_under_guard and (if_false if if_true is arm else if_true).op is Op.CONST:
            graph.chosen[users[0]] = effect
            return users[0]
    return effect


def _split_edges(graph: Pieces) -> None:
    fresh = count(max(graph.pieces) + 1)
    for piece in list(graph.pieces.values()):
        for index, edge in enumerate(piece.edges if piece.condition else ()):
            if edge.moves or edge.target < 0:
                graph.pieces[between := next(fresh)] = Piece([], [edge])
                piece.edges[index] = Edge(between, {})
