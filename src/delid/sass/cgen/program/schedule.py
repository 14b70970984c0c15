"""Decides which values get a variable, and where each is computed: as late as all its uses allow."""

from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from typing import NamedTuple

from delid.sass.cgen.addresses import accesses_of
from delid.sass.cgen.neighbours import Key
from delid.sass.cgen.program.parts import position_names
from delid.sass.cgen.program.pieces import ENTRY, Piece, Pieces
from delid.sass.cgen.program.recurrences import recurrences
from delid.sass.ir.graph import walk
from delid.sass.ir.primitives import Op, Ty
from delid.sass.ssa.values import Form, Value, bare
from delid.sass.units.operations import Multiply

Reads = Callable[[Value], Sequence[Value]]

_LONGEST_EXPRESSION = 13
"""In operators and operands."""
_LONGEST_STORE = 19
"""It also says where the value goes."""
_LONGEST_WAIT = 64
"""How many other loads a load may move past."""
_FREE = (Op.BITCAST, Op.ITEM, Form.RESULT, Op.ZEXT, Op.SEXT, Op.TRUNC, Op.FNEG, Op.FLUSH)
"""Written again at each use, as is a negated condition."""
_GIVEN = (Op.CONST, Form.PARAMETER, Form.BUILTIN)
_INLINED_EFFECTS = (Op.LOAD, Op.SHUFFLE, Op.BALLOT, Op.MATCH, Op.REDUCE, Op.ATOMIC, Op.SELECT, Op.BARRIER, Form.CALL)


class Position(NamedTuple):
    piece: int
    slot: int
    """Before this effect of the piece, or after the last."""


class Schedule:
    def __init__(self, graph: Pieces, reads: Reads, wished: Collection[Value], neighbours: Collection[Key]) -> None:
        self._graph, self._reads, self._neighbours = graph, reads, neighbours
        self.shape = graph.shape()
        self._pinned = {
            effect: Position(at, slot) for at in self.shape.blocks for slot, effect in enumerate(self._effects(at))
        }
        self._defined_in = {value: position.piece for value, position in self._pinned.items()}
        for piece in graph.pieces.values():
            for edge in piece.edges:
                self._defined_in |= {phi: edge.target for phi in edge.moves if isinstance(phi, Value)}
        self.phis = {value: at for value, at in self._defined_in.items() if value.op is Form.PHI}
        self.variables: set[Value] = set(self.phis)
        self.escaping: dict[Value, int] = {}
        """Variables that a guarded piece sets and others read, and that piece."""
        self._uses: dict[Value, list[Position]] = {}
        self._is_conditional: set[Value] = set()
        self._inlined: set[Value] = set()
        self._position: dict[Value, Position] = {}
        self._order = self._in_order(self._roots())
        self.variables.update(
            each for each in self._order if (each in wished or position_names(each)) and self._may_be_named(each)
        )
        self.variables.update(filter(None, map(_fused_addend, self._order)))
        self.chains = [*self._recurrences(), *self._accumulators()]
        """Values that are best held in one variable in turn."""
        self.variables.update(each for chain in self.chains for each in chain[1:])
        self._earliest = self._earliest_positions()
        for value in reversed(self._order):
            self._place(value)
        self._cut_long_expressions()

    def statements(self) -> dict[int, list[Value]]:
        """By piece: the variables that it sets and its other effects, in order."""
        standing = [each for each in self._order if each.op is not Form.PHI and not self.is_inline(each)]
        standing.sort(key=lambda each: (self._position[each].slot, each in self._pinned, not _is_accumulator(each)))
        found: dict[int, list[Value]] = {at: [] for at in self.shape.blocks}
        for value in standing:
            found[self._position[value].piece].append(value)
        return found

    def is_inline(self, value: Value) -> bool:
        return value not in self.variables and (value not in self._pinned or value in self._inlined)

    def is_settled_before(self, value: Value, header: int) -> bool:
        """Whether its text gives the same before a loop as anywhere in it."""
        places = (
            self.phis.get(each) or self._position[each].piece
            for each in self.beneath([value])
            if each.site is not None or each in self.variables
        )
        return all(self.shape.rank[at] < self.shape.rank[header] for at in places)

    def beneath(self, roots: Iterable[Value]) -> Iterator[Value]:
        """What the text of the roots is made of, down to the variables."""
        pending = list(roots)
        while pending:
            yield (value := pending.pop())
            if self.is_inline(value):
                pending += self._reads(value)

    def _effects(self, at: int) -> list[Value]:
        return self._graph.pieces[at].effects

    def _end(self, at: int) -> Position:
        return Position(at, len(self._effects(at)))

    def _roots(self) -> Iterator[Value]:
        for at in self.shape.blocks:
            piece = self._graph.pieces[at]
            yield from piece.effects
            for source, where in self._moved(at, piece):
                self._use(source, self._end(where))
                yield source
            if piece.condition:
                self._use(piece.condition, self._end(at))
                yield piece.condition

    def _moved(self, at: int, piece: Piece) -> Iterator[tuple[Value, int]]:
        """What a loop carries is computed before its closing test, so that it can take the phi's own variable."""
        for edge in piece.edges:
            following = self._graph.pieces.get(edge.target)
            if piece.condition and following and self._is_bare_edge(edge.target):
                header, moves = following.edges[0]
                if self._closes_loop(at, header):
                    yield from ((source, at) for phi, source in sorted(moves.items(), key=_is_step))
            for target, source in sorted(edge.moves.items(), key=_is_step):
                if (isinstance(target, Value) and self._reads(bare(source))) or bare(source) in self._pinned:
                    self.variables.add(bare(source))
                yield source, at

    def _closes_loop(self, at: int, header: int) -> bool:
        loop = self.shape.loop_of.get(at)
        return loop is not None and loop.header == header and any(source == at for source, _ in loop.exits)

    def _is_bare_edge(self, at: int) -> bool:
        piece = self._graph.pieces[at]
        return not piece.effects and len(piece.edges) == 1 and len(self.shape.blocks[at].predecessors) == 1

    def _use(self, value: Value, position: Position) -> None:
        self._uses.setdefault(value, []).append(position)

    def _in_order(self, roots: Iterable[Value]) -> list[Value]:
        """Operands before their users, and otherwise in the order of first use."""
        order: list[Value] = []
        seen: set[Value] = set()
        for root in roots:
            stack = [(root, False)]
            while stack:
                value, is_expanded = stack.pop()
                if is_expanded:
                    order.append(value)
                elif value not in seen:
                    seen.add(value)
                    stack += [(value, True), *((each, False) for each in reversed(self._reads(value)))]
        return order

    def _recurrences(self) -> Iterator[list[Value]]:
        addresses = (address for each in self._pinned for address, _ in accesses_of(each))
        indices = set(walk(addresses, stop=lambda each: each.site is not None))
        for first, *rest in recurrences(
            self._order, self._reads, lambda it: self._may_be_named(it) and it not in indices
        ):
            if self._may_be_named(bare(first)) or bare(first) in self._pinned:
                self.variables.add(bare(first))
            yield [bare(first), *filter(self._may_be_named, rest)]

    def _accumulators(self) -> Iterator[list[Value]]:
        """Each word of a tensor core's result, after the one that was added to."""
        for word in self._order:
            if _is_accumulator(word) and word.args[0] in self._pinned:
                product = word.args[0]
                yield [bare(product.attr.operands(product.args).c[word.attr]), word]

    def _earliest_positions(self) -> dict[Value, Position]:
        """Just after the last of the effects and phis that each value rests on."""
        earliest = {phi: Position(at, 0) for phi, at in self.phis.items()}
        earliest |= {effect: Position(at, slot + 1) for effect, (at, slot) in self._pinned.items()}
        for value in self._order:
            if value not in earliest:
                earliest[value] = max(
                    (earliest[each] for each in self._reads(value)),
                    key=lambda each: (self.shape.rank[each.piece], each.slot),
                    default=Position(ENTRY, 0),
                )
        return earliest

    def _place(self, value: Value) -> None:
        if value.op is Form.PHI:
            return
        uses, operands = self._uses.get(value, []), self._reads(value)
        times = len(uses)
        if value in self._pinned:
            position = self._pinned[value]
            if times == 1 and value not in self.variables and self._can_wait(value, uses[0]):
                self._inlined.add(value)
            elif times:
                self.variables.add(value)
        elif not operands and value not in self.variables:
            return
        else:
            if times > 1 and not _is_free(value) and not self._is_simple_test(value):
                self.variables.add(value)
            is_taken_at_once = value in self.variables and _is_accumulator(value)
            position = self._earliest[value] if is_taken_at_once else self._latest(value, uses)
        self._position[value] = position
        is_repeated = value not in self.variables and value not in self._pinned
        if value in self.variables and position.piece in self._graph.guarded and _spread(uses, position.piece):
            self.escaping[value] = position.piece
        for operand in operands:
            for use in uses if is_repeated and times > 1 else [position]:
                self._use(operand, use)
        if self.is_inline(value) and value in self._is_conditional:
            self._is_conditional.update(operands)
        if value.op is Op.SELECT or (value.type is Ty.PRED and value.op in (Op.AND, Op.OR)):
            self._is_conditional.update(operands)

    def _can_wait(self, effect: Value, use: Position) -> bool:
        """Whether an effect may be written inside its one use."""
        at, slot = self._pinned[effect]
        is_several = effect.type is Ty.WORDS and not (effect.op is Form.CALL and effect.attr.entry is not None)
        if effect.op not in _INLINED_EFFECTS or is_several or use.piece != at:
            return False
        if use.slot - slot > _LONGEST_WAIT:
            return False
        between = self._effects(at)[slot + 1 : use.slot]
        if self._is_plain_load(effect):
            return all(map(self._is_plain_load, between))
        return not between and effect not in self._is_conditional

    def _is_plain_load(self, effect: Value) -> bool:
        load = self._graph.chosen.get(effect, effect)
        return load.op is Op.LOAD and not load.attr.strong

    def _latest(self, value: Value, uses: list[Position]) -> Position:
        tree, earliest = self.shape.dominators, self._earliest[value].piece
        at = uses[0].piece
        for use in uses:
            while not tree.dominates(at, use.piece):
                at = tree.parent[at]
        if self.shape.rank[at] < self.shape.rank[earliest]:
            at = earliest
        loop = self.shape.loop_of.get(at) if value in self.variables else None
        while loop and self.shape.rank[earliest] < self.shape.rank[loop.header]:
            at = tree.parent[loop.header]
            loop = self.shape.loop_of.get(at)
        latest = min((use for use in uses if use.piece == at), default=self._end(at))
        return self._beside_loads(value, latest) if value in self.variables and at == earliest else latest

    def _beside_loads(self, value: Value, latest: Position) -> Position:
        """Stay ahead of a store or a barrier that would keep the operands from being loaded in place."""
        if not any(bare(each).op is Op.LOAD or bare(each).op is Op.ITEM for each in self._reads(value)):
            return latest
        effects, first = self._effects(latest.piece), self._earliest[value].slot
        slots = range(first, min(latest.slot, first + _LONGEST_WAIT))
        return latest._replace(slot=next((at for at in slots if not self._is_plain_load(effects[at])), latest.slot))

    def _is_simple_test(self, value: Value) -> bool:
        is_simple = (each.op in _GIVEN or (each, None) in self._neighbours for each in value.args)
        return value.op is Op.COMPARE and all(is_simple)

    def _may_be_named(self, value: Value) -> bool:
        is_guarded_load = bare(value).site is not None and bare(value) not in self._defined_in
        return bool(self._reads(value)) and value.op is not Op.BITCAST and not is_guarded_load and not _is_free(value)

    def _cut_long_expressions(self) -> None:
        size: dict[Value, int] = {}
        for value in self._order:
            operands = [each for each in self._reads(value) if self.is_inline(each)]
            longest = _LONGEST_STORE if value.op is Op.STORE else _LONGEST_EXPRESSION
            while (length := self._length(value, size)) > longest:
                if not self._cut(max(operands, key=size.__getitem__, default=value), size):
                    break
            size[value] = length

    def _length(self, value: Value, size: dict[Value, int]) -> int:
        if value.op is Op.LOAD and (value.args[0], value.attr.space) in self._neighbours:
            # So that its users are cut alike, whether or not it could wait for them.
            return 1
        operands = (size[each] if self.is_inline(each) else 1 for each in self._reads(value))
        return (not _is_free(value)) + sum(operands)

    def _cut(self, value: Value, size: dict[Value, int]) -> bool:
        """Give a variable to an operand, if that makes its user shorter."""
        inner = value
        while _is_free(inner) and self.is_inline(inner) and len(self._reads(inner)) == 1:
            inner = self._reads(inner)[0]
        is_guarded_load = inner.site is not None and inner not in self._pinned
        if size.get(inner, 0) < 2 or not self.is_inline(inner) or is_guarded_load:
            return False
        self.variables.add(inner)
        size[value] = 1
        return True


def _fused_addend(value: Value) -> Value | None:
    """A chain of multiply-adds is written a link a line."""
    addend = bare(value.args[2]) if value.op is Op.FMA else None
    return addend if addend and addend.op is Op.FMA else None


def _is_accumulator(value: Value) -> bool:
    return value.op is Op.ITEM and isinstance(value.args[0].attr, Multiply)


def _spread(uses: list[Position], piece: int) -> bool:
    return any(use.piece != piece for use in uses)


def _is_free(value: Value) -> bool:
    is_half_of_load = value.op is Op.HIGH and value.args[0].op is Op.LOAD
    return value.op in _FREE or is_half_of_load or (value.op is Op.NOT and value.type is Ty.PRED)


def _is_step(move: tuple[object, Value]) -> bool:
    """Counters and pointers move on last, when nothing else reads them any more."""
    phi, source = move
    return source.op in (Op.ADD, Op.SUB) and phi in source.args
