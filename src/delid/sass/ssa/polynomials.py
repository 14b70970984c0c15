"""Indices as sums of products, in which whatever depends only on a thread's index is a table by that index.

That sees through the compiler's masks and shifts: `(t & 7) | ((t + 256) & ~7)` is `t + 256`. An index is taken not to
wrap where it is widened.
"""

from collections.abc import Hashable, Iterable, Mapping
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from delid.sass.architecture import MOST_THREADS, WARP
from delid.sass.ir.graph import walk
from delid.sass.ir.primitives import Op, Ty
from delid.sass.ssa.bits import possible_ones
from delid.sass.ssa.by_thread import ByThread, Numbers, is_worked_out, signed
from delid.sass.ssa.graph import Graph
from delid.sass.ssa.values import Form, Value

Table = NDArray[np.int64]
Product = tuple[Value, ...]

_MOST_TERMS, _MOST_FACTORS = 24, 3
_AXES = ("threadIdx.x", "threadIdx.y", "threadIdx.z", "SR_LANEID")


class Term(NamedTuple):
    product: Product
    axis: Value | None
    """What its table goes by. With none, the table is one number; with one, it starts at 0."""


Polynomial = Mapping[Term, Table]
CONSTANT = Term((), None)


class Field(NamedTuple):
    """Neighbouring bits of a thread's index."""

    shift: int
    bits: int | None
    """None for all up to the highest."""
    factor: int


class Polynomials:
    def __init__(self, g: Graph) -> None:
        self._g, self._tables = g, ByThread(self._all_threads)
        self._axes: dict[Value, frozenset[Value] | None] = {}
        self._known: dict[Value, Polynomial] = {}

    @staticmethod
    def within(g: Graph) -> "Polynomials":
        known = g.memo.setdefault(Polynomials, {})
        found: Polynomials = known.get(g) or known.setdefault(g, Polynomials(g))
        return found

    def _all_threads(self, axis: Value) -> Numbers:
        code = self._g.code
        if axis.op is Op.SPECIAL:
            return np.arange(WARP, dtype=np.uint64)
        required = code.required_block and code.required_block[_AXES.index(axis.attr)]
        return np.arange(required or code.max_threads or MOST_THREADS, dtype=np.uint64)

    def axis_of(self, root: Value) -> Value | None:
        """The one index of the thread that a value follows from, if there is one."""
        axes = self._axes
        if root not in axes:
            for value in walk([root], stop=lambda each: each in axes or not is_worked_out(each)):
                if value not in axes:
                    axes[value] = self._axes_of(value)
        found = axes[root]
        return next(iter(found)) if found else None

    def _axes_of(self, value: Value) -> frozenset[Value] | None:
        if value.op is Op.CONST:
            return frozenset()
        if not is_worked_out(value):
            return frozenset([value]) if value.op in (Form.BUILTIN, Op.SPECIAL) and value.attr in _AXES else None
        parts = [each for argument in value.args if (each := self._axes[argument]) is not None]
        return union if len(parts) == len(value.args) and len(union := frozenset().union(*parts)) < 2 else None

    def table(self, value: Value) -> Table:
        """Of a value that has an axis."""
        numbers = self._tables.of(value)
        assert numbers is not None
        return signed(numbers, value.type.bits)

    def of(self, root: Value) -> Polynomial:
        known = self._known
        if root not in known:
            for value in walk([root], stop=lambda each: each in known or not self._is_open(each)):
                if value not in known:
                    found = self._computed(value)
                    known[value] = {Term((value,), None): np.ones(1, np.int64)} if found is None else found
        return known[root]

    def of_sum(self, terms: Mapping[Value, int], constant: int) -> Polynomial:
        parts = (part for term, factor in terms.items() for part in _scaled(self.of(term), factor))
        return _collected([*parts, (CONSTANT, np.array([constant]))], 64)

    def _is_open(self, value: Value) -> bool:
        if value.type not in (Ty.B32, Ty.B64) or self.axis_of(value):
            return False
        if value.op in (Op.OR, Op.XOR):
            return not possible_ones(self._g, value.args[0]) & possible_ones(self._g, value.args[1])
        if value.op in (Op.SEXT, Op.ZEXT):
            return value.args[0].type is Ty.B32
        is_scaling = value.op is Op.SHL and value.args[1].op is Op.CONST and value.args[1].attr < 32
        return is_scaling or value.op in (Op.ADD, Op.SUB, Op.NEG, Op.MUL)

    def _computed(self, value: Value) -> Polynomial | None:
        if value.op is Op.CONST or self.axis_of(value):
            return _collected([(Term((), self.axis_of(value)), self.table(value))], 64)
        if not self._is_open(value):
            return None
        first, last = self._known[value.args[0]], self._known[value.args[-1]]
        match value.op:
            case Op.SEXT | Op.ZEXT:
                return first
            case Op.SHL:
                parts = _scaled(first, 1 << value.args[1].attr)
            case Op.NEG:
                parts = _scaled(first, -1)
            case Op.MUL:
                pairs = [(one, other) for one in first for other in last]
                if not all(_can_multiply(*pair) for pair in pairs):
                    return None
                parts = [(_times(one, other), first[one] * last[other]) for one, other in pairs]
            case _:
                parts = [*first.items(), *_scaled(last, -1 if value.op is Op.SUB else 1)]
        total = _collected(parts, value.type.bits)
        return total if len(total) <= _MOST_TERMS else None


def _scaled(polynomial: Polynomial, factor: int) -> list[tuple[Term, Table]]:
    return [(term, table if factor == 1 else table * factor) for term, table in polynomial.items()]


def _can_multiply(one: Term, other: Term) -> bool:
    return len(one.product) + len(other.product) <= _MOST_FACTORS and len({one.axis, other.axis} - {None}) < 2


def _times(one: Term, other: Term) -> Term:
    return Term(tuple(sorted(one.product + other.product, key=lambda each: each.number)), one.axis or other.axis)


def _collected(parts: Iterable[tuple[Term, Table]], bits: int) -> Polynomial:
    total: dict[Term, Table] = {}
    for term, table in parts:
        pieces = [(term, table - table[0]), (term._replace(axis=None), table[:1])] if term.axis and table[0] else None
        for own, numbers in pieces or [(term, table)]:
            total[own] = total[own] + numbers if own in total else numbers
    if bits < 64:
        total = {term: signed(table.view(np.uint64), bits) for term, table in total.items()}
    return {term: table for term, table in total.items() if table.any()}


def as_key(polynomial: Polynomial) -> Hashable:
    return frozenset((term, table.tobytes()) for term, table in polynomial.items())


def fields_of(table: Table, border: int = 0, threads: int = MOST_THREADS) -> list[Field] | None:
    """A table that starts at 0 as a sum of fields, if each bit of the index adds a fixed amount.

    A new field starts where that amount becomes a multiple of `border`, if a block of so many threads has that bit.
    """
    index, count = np.arange(len(table)), (len(table) - 1).bit_length()
    amounts = [int(table[1 << bit]) for bit in range(count)]
    if not count or not np.array_equal(table, sum((index >> bit & 1) * amount for bit, amount in enumerate(amounts))):
        return None
    crossings = (bit for bit in range(1, count) if border and amounts[bit - 1] % border and not amounts[bit] % border)
    starts = sorted(
        {0, *(bit for bit in crossings if 1 << bit < threads)}
        | {bit for bit in range(1, count) if amounts[bit] != 2 * amounts[bit - 1]}
    )
    ends = [*starts[1:], count]
    return [
        Field(start, None if end == count else end - start, amounts[start])
        for start, end in zip(starts, ends, strict=True)
        if amounts[start]
    ]


def field_value(g: Graph, axis: Value, field: Field) -> Value:
    """Without its factor."""
    shifted = g.shift(Op.LSHR, axis, field.shift) if field.shift else axis
    return shifted if field.bits is None else g.binary(Op.AND, shifted, (1 << field.bits) - 1)
