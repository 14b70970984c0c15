"""Digests that are equal only for values that are the same function of their leaves.

They see through the compiler's free choices: the order of operands, the grouping of sums, where a product's sign
stands, and whether a choice is made by branches, guards or selects. Like `FADD` itself, they take no account of which
of two NaNs a binary64 operation passes on.
"""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from hashlib import blake2b

from delid.sass.ir.graph import walk
from delid.sass.ir.primitives import Op, Ty
from delid.sass.ir.traits import COMMUTATIVE
from delid.sass.ssa.graph import Graph
from delid.sass.ssa.linear import linear_form
from delid.sass.ssa.rules.comparisons import MIRRORED
from delid.sass.ssa.values import Value, bare

_TRUE, _FALSE = "true", "false"
_LINEAR = (Op.ADD, Op.SUB, Op.NEG, Op.MUL, Op.SHL)
_MOST_DECISIONS = 20_000


class TooIntricateError(Exception):
    """No routine that is known comes near this."""


class Fingerprints:
    """Choices and Boolean formulas are kept as reduced, ordered decision diagrams (Bryant, 1986)."""

    def __init__(self, g: Graph, leaves: Mapping[Value, str]) -> None:
        self._g, self._known = g, dict(leaves)
        self._decisions: dict[str, tuple[str, str, str]] = {}
        self._chosen: dict[tuple[str, str, str], str] = {}

    def of(self, root: Value) -> str:
        for value in walk([root], stop=self._known.__contains__):
            if value not in self._known:
                self._known[value] = self._computed(value)
        return self._known[root]

    def together(self, roots: Iterable[Value]) -> str:
        return _digest(*map(self.of, roots))

    def _computed(self, value: Value) -> str:
        parts = [self._known[each] for each in value.args]
        if value.op is Op.BITCAST:
            return parts[0]
        if value.op is Op.SELECT:
            return self._choice(*parts)
        if value.type is Ty.PRED:
            return self._truth(value, parts)
        if value.op is Op.CONST:
            return hex(value.attr)
        if value.op in _LINEAR and value not in (form := linear_form(self._g, value)).terms:
            terms = sorted((self.of(term), factor) for term, factor in form.terms.items())
            return _digest(value.type.bits, terms, form.constant)
        if value.op in (Op.FMUL, Op.FMA):
            (a, a_sign), (b, b_sign) = map(self._magnitude, value.args[:2])
            parts[:2] = [*sorted((a, b)), str(a_sign != b_sign)]
        elif value.op in COMMUTATIVE:
            parts.sort()
        return _digest(value.op.name, value.type.label, value.attr, parts)

    def _magnitude(self, factor: Value) -> tuple[str, bool]:
        inner, top = bare(factor), 1 << factor.type.bits - 1
        if inner.op is Op.CONST:
            return hex(inner.attr & ~top), inner.attr >= top
        return (self._known[inner.args[0]], True) if inner.op is Op.FNEG else (self._known[factor], False)

    def _truth(self, value: Value, parts: list[str]) -> str:
        match value.op:
            case Op.CONST:
                return _TRUE if value.attr else _FALSE
            case Op.NOT:
                return self._choice(parts[0], _FALSE, _TRUE)
            case Op.AND:
                return self._choice(parts[0], parts[1], _FALSE)
            case Op.OR:
                return self._choice(parts[0], _TRUE, parts[1])
            case Op.XOR:
                return self._choice(parts[0], self._choice(parts[1], _FALSE, _TRUE), parts[1])
            case Op.COMPARE:
                return self._comparison(value)
        return self._decision(_digest(value.op.name, value.attr, parts), _TRUE, _FALSE)

    def _comparison(self, value: Value) -> str:
        """Of a comparison, its mirror image and their opposites, one stands for all."""
        (left, right), how = value.args, value.attr
        if not left.type.is_float and right.op is Op.CONST and how.relation in ("gt", "le"):
            greatest = left.mask >> 1 if how.signed else left.mask
            if right.attr != greatest:
                right = self._g.const(right.type, right.attr + 1)
                how = replace(how, relation="ge" if how.relation == "gt" else "lt")
        test = self._g.make(Op.COMPARE, Ty.PRED, left, right, attr=how)
        opposite, (a, b) = self._g.invert(test), (self.of(left), self.of(right))
        if not test.op is opposite.op is Op.COMPARE or test.args != (left, right):
            return self._decision(_digest(left.type.label, how, a, b), _TRUE, _FALSE)
        readings = []
        for each, arms in ((how, (_TRUE, _FALSE)), (opposite.attr, (_FALSE, _TRUE))):
            mirrored = replace(each, relation=MIRRORED.get(each.relation, each.relation))
            readings += [(_digest(left.type.label, each, a, b), arms), (_digest(left.type.label, mirrored, b, a), arms)]
        atom, arms = min(readings)
        return self._decision(atom, *arms)

    def _decision(self, atom: str, if_true: str, if_false: str) -> str:
        if if_true == if_false:
            return if_true
        name = _digest(atom, if_true, if_false)
        self._decisions[name] = atom, if_true, if_false
        return name

    def _choice(self, condition: str, if_true: str, if_false: str) -> str:
        if condition in (_TRUE, _FALSE) or if_true == if_false:
            return if_true if condition == _TRUE else if_false
        if condition not in self._decisions:
            condition = self._decision(condition, _TRUE, _FALSE)
        key = condition, if_true, if_false
        if key not in self._chosen:
            if len(self._chosen) > _MOST_DECISIONS:
                raise TooIntricateError
            atom = min(self._decisions[each][0] for each in key if each in self._decisions)
            sides = [self._sides(each, atom) for each in key]
            self._chosen[key] = self._decision(atom, *(self._choice(*side) for side in zip(*sides, strict=True)))
        return self._chosen[key]

    def _sides(self, diagram: str, atom: str) -> tuple[str, str]:
        first, if_true, if_false = self._decisions.get(diagram, (None, diagram, diagram))
        return (if_true, if_false) if first == atom else (diagram, diagram)


def _digest(*parts: object) -> str:
    return blake2b(repr(parts).encode(), digest_size=12).hexdigest()
