"""A value as one expression in some operands, with the branches, loops and local memory on its way worked through."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from delid.sass.idioms.fingerprints import TooIntricateError
from delid.sass.ir.evaluate import apply
from delid.sass.ir.graph import walk
from delid.sass.ir.primitives import Op, Space, Ty
from delid.sass.ssa.analysis import Analysis
from delid.sass.ssa.by_thread import ByThread, is_worked_out
from delid.sass.ssa.graph import Graph
from delid.sass.ssa.linear import linear_form
from delid.sass.ssa.values import Form, Value, bare

_MOST_BLOCKS = 80
_FRACTION_BITS, _SIGN = 23, 1 << 31


@dataclass
class _Path:
    """What is known along one way through the code."""

    sited: dict[Value, Value] = field(default_factory=dict)
    local: dict[tuple[object, ...], Value] = field(default_factory=dict)
    facts: dict[Value, int] = field(default_factory=dict)
    """The tests that it has passed or failed."""
    made: dict[Value, Value] = field(default_factory=dict)
    """It holds until a phi changes."""

    def fork(self, facts: dict[Value, int]) -> "_Path":
        return _Path(dict(self.sited), dict(self.local), self.facts | facts)


class Unfolding:
    """The result is in the graph `plain`. `span` has the bits that the first operand's magnitude is taken to have."""

    def __init__(self, analysis: Analysis, plain: Graph, operands: Sequence[Value], span: range | None) -> None:
        self._analysis, self._plain, self._span = analysis, plain, span
        self._unknowns = {
            bare(operand): plain.make(Form.NAMED, Ty.B32, attr=name)
            for name, operand in zip("xy", operands, strict=False)
            if operand.op is not Op.CONST
        }
        self._oldest, self._x = min(each.number for each in self._unknowns), next(iter(self._unknowns.values()))
        self._outside, self._blocks_left = _Path(), 0
        self._by_exponent: dict[Value, bool] = {}
        exponents = np.arange(span.start >> _FRACTION_BITS, (span[-1] >> _FRACTION_BITS) + 1) if span else np.zeros(0)
        bits = exponents.astype(np.uint64) << np.uint64(_FRACTION_BITS)
        self._tables = ByThread(lambda _: np.concatenate([bits, bits | np.uint64(_SIGN)]))

    def of(self, root: Value) -> Value:
        self._blocks_left = _MOST_BLOCKS
        return self._value(root, self._outside)

    def _value(self, root: Value, path: _Path) -> Value:
        def is_leaf(value: Value) -> bool:
            return (
                value in path.made or value in self._unknowns or value.site is not None or value.number < self._oldest
            )

        for value in walk([root], stop=is_leaf):
            if value not in path.made:
                path.made[value] = (
                    self._leaf(value, path) if is_leaf(value) or not value.args else self._made(value, path)
                )
        return path.made[root]

    def _leaf(self, value: Value, path: _Path) -> Value:
        plain = self._plain
        if value in self._unknowns:
            return plain.make(Op.BITCAST, value.type, self._unknowns[value])
        if value.op in (Op.CONST, Op.SYMBOL, Form.BUILTIN):
            return plain.make(value.op, value.type, attr=value.attr)
        if value in path.sited:
            return path.sited[value]
        if value.op is Form.PHI and value.number > self._oldest and self._is_chosen_by_operands(value):
            if value not in self._outside.sited:
                self._outside.sited[value] = self._merged(value)
            return self._outside.sited[value]
        if (
            value.site is None
            and value.args
            and all(each.op in (Op.CONST, Op.SYMBOL, Form.BUILTIN) for each in value.args)
        ):
            return plain.make(value.op, value.type, *(self._leaf(each, path) for each in value.args), attr=value.attr)
        return plain.make(Form.NAMED, value.type, attr=f"other{value.number}")

    def _made(self, value: Value, path: _Path) -> Value:
        made = self._plain.make(value.op, value.type, *(path.made[each] for each in value.args), attr=value.attr)
        known = path.facts.get(made, self._known_in_span(made, self._span) if self._span else None)
        return made if known is None else self._plain.const(made.type, known)

    def _known_in_span(self, value: Value, span: range) -> int | None:
        first, last = (bare(value.args[at]) for at in (0, -1)) if value.args else (value, value)
        if value.op is Op.COMPARE and first.op is Op.FABS and bare(first.args[0]) is self._x and last.op is Op.CONST:
            inside = min(max(last.attr, span[0]), span[-1])
            results = {
                apply(Op.COMPARE, Ty.PRED, value.attr, Ty.F32, [it, last.attr]) for it in (span[0], inside, span[-1])
            }
            return results.pop() if len(results) == 1 else None
        if not is_worked_out(value) or not self._follows_from_exponent(value):
            return None
        table = self._tables.of(value)
        return int(table[0]) if table is not None and (table == table[0]).all() else None

    def _follows_from_exponent(self, root: Value) -> bool:
        known = self._by_exponent
        for value in walk([root], stop=lambda each: each in known or not is_worked_out(each)):
            if value not in known:
                follows = is_worked_out(value) and (all(known[it] for it in value.args) or self._drops_fraction(value))
                known[value] = value.op is Op.CONST or follows
        return known[root]

    def _drops_fraction(self, value: Value) -> bool:
        if value.args[0] is not self._x or (number := value.args[-1].constant) is None:
            return False
        return (
            number >= _FRACTION_BITS
            if value.op in (Op.LSHR, Op.ASHR)
            else value.op is Op.AND and not number % (1 << _FRACTION_BITS)
        )

    def _is_chosen_by_operands(self, phi: Value) -> bool:
        """Calls share their scratch registers, so each inherits phis from the one before."""
        function = self._analysis.flow.function_of[phi.site or 0]
        block = function.dominators.parent.get(phi.site or 0)
        while block is not None and block not in self._analysis.conditions:
            block = function.dominators.parent.get(block)
        tests = [] if block is None else [self._analysis.conditions[block]]
        parts = walk(tests, stop=lambda each: each in self._unknowns or each.site is not None)
        return any(each in self._unknowns for each in parts)

    def _merged(self, phi: Value) -> Value:
        """Follows every way from the block that dominates the phi's own."""
        function = self._analysis.flow.function_of[phi.site or 0]
        start = function.dominators.parent.get(phi.site or 0)
        if start is None or function.returning(phi.site or 0):
            raise TooIntricateError
        while loop := function.loop_of.get(start):
            if phi.site in loop.blocks:
                break
            start = function.dominators.parent[loop.header]
        return self._after(start, phi, _Path())

    def _after(self, block: int, phi: Value, path: _Path) -> Value:
        successors, condition = self._analysis.flow.block_of[block].successors, self._analysis.conditions.get(block)
        if condition is None:
            return self._along(block, successors[0], phi, path)
        test = self._value(condition, path)
        if test.type is not Ty.PRED:
            raise TooIntricateError
        if test.op is Op.CONST:
            return self._along(block, successors[1 - test.attr], phi, path)
        opposite = self._plain.invert(test)
        forks = path.fork({test: 1, opposite: 0}), path.fork({test: 0, opposite: 1})
        return self._plain.select(
            test, *(self._along(block, to, phi, it) for to, it in zip(successors, forks, strict=True))
        )

    def _along(self, source: int, block: int, phi: Value, path: _Path) -> Value:
        analysis, self._blocks_left = self._analysis, self._blocks_left - 1
        if block < 0 or self._blocks_left < 0:
            raise TooIntricateError
        if block == phi.site:
            return self._value(analysis.phi_of[phi].incoming[source], path)
        if phis := analysis.phis.get(block):
            path.sited |= {each.value: self._value(each.incoming[source], path) for each in phis}
            path.made = {}
        for instruction in analysis.flow.block_of[block].instructions:
            step = analysis.steps[instruction.address]
            for effect in step.effects:
                if effect.op in (Op.LOAD, Op.STORE) and effect.attr.size == 4:
                    self._access(effect, self._value(step.guard, path), path)
        return self._after(block, phi, path)

    def _access(self, effect: Value, guard: Value, path: _Path) -> None:
        """Of a word in local memory, or of a table in global memory."""
        terms, offset = linear_form(self._plain, self._value(effect.args[0], path))
        place, symbols = (*terms.items(), offset), self._analysis.code.module.globals
        if effect.op is Op.STORE and effect.attr.space is Space.LOCAL:
            if guard is not self._plain.true or any(term.op is not Form.BUILTIN for term in terms):
                raise TooIntricateError
            path.local[place] = self._value(effect.args[1], path)
        elif effect.op is Op.LOAD and effect.attr.space is Space.LOCAL and place in path.local:
            path.sited[effect] = path.local[place]
        elif effect.op is Op.LOAD and [(term.op, factor) for term, factor in terms.items()] == [(Op.SYMBOL, 1)]:
            name = next(iter(terms)).attr
            if name.startswith("__cudart_") and name in symbols:
                path.sited[effect] = self._plain.const(Ty.B32, symbols[name].bits_at(offset, 4))
