"""Addresses and indices that lie a fixed way from each other, as those of an unrolled loop do.

All of a group are written from one of them, the anchor, so that their texts differ only in numbers.
"""

import math
from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping
from dataclasses import replace
from functools import cache, reduce
from typing import NamedTuple

from delid.sass.cfg.blocks import Function
from delid.sass.cgen.addresses import Location, accesses_of
from delid.sass.cgen.inference import Types
from delid.sass.ir.graph import walk
from delid.sass.ir.numbers import to_signed
from delid.sass.ir.primitives import Access, Op, Space, Ty
from delid.sass.ssa.by_thread import is_worked_out
from delid.sass.ssa.graph import Graph
from delid.sass.ssa.linear import Linear, linear_form
from delid.sass.ssa.polynomials import CONSTANT, Polynomial, Polynomials, Product, Term, as_key
from delid.sass.ssa.values import Form, Value

FEWEST = 4
_MOST_STRIDES = 2
_NEAR = 1 << 24

Key = tuple[Value, Space | None]
"""An address, or with no space an integer that is compared."""


class Neighbour(NamedTuple):
    anchor: Value
    strides: Mapping[Value, int]
    """How often each lies between the anchor and this one. All of a group have the same keys."""
    distance: int
    """Beyond those."""
    grain: int
    """It divides the factors and the distances of the whole group."""
    wrapping: tuple[Location, Value] | None
    """The anchor's sum taken apart, and the unsigned index in that to which they are added, since it may wrap."""
    is_forward: bool
    """All of the group lie a little way after the anchor."""


class _Member(NamedTuple):
    key: Key
    polynomial: Polynomial
    location: Location | None

    def count(self, product: Product) -> int:
        table = self.polynomial.get(Term(product, None))
        return 0 if table is None else int(table[0])


def neighbours_in(types: Types, function: Function) -> dict[Key, Neighbour]:
    g, is_fixed = types.analysis.graph, cache(is_stride)
    found: dict[Key, Neighbour] = {}
    for wide in _grouped(_members(types, function), lambda term: not term.axis and all(map(is_fixed, term.product))):
        found |= _related(g, wide) or _in_parts(g, wide)
    return found


def _in_parts(g: Graph, group: list[_Member]) -> dict[Key, Neighbour]:
    """Those that differ only in their indices, or else only in a constant."""
    alike: dict[Hashable, list[_Member]] = {}
    for member in group:
        alike.setdefault(_signed_terms(member), []).append(member)
    found = {key: near for part in alike.values() if len(part) >= FEWEST for key, near in _related(g, part).items()}
    for part in _grouped((each for each in group if each.key not in found), lambda term: term == CONSTANT):
        found |= _related(g, part)
    return found


def _signed_terms(member: _Member) -> frozenset[Value]:
    terms = member.location.terms if member.location else {}
    return frozenset(term for term in terms if term.op is not Op.ZEXT or is_stride(term))


def _members(types: Types, function: Function) -> Iterator[_Member]:
    analysis, polynomials = types.analysis, Polynomials.within(types.analysis.graph)
    effects = [effect for each in function.instructions for effect in analysis.steps[each.address].effects]
    addresses = {(address, how.space): how for each in effects for address, how in _data_accesses(each)}
    for key, access in addresses.items():
        location = types.location(key[0], replace(access, size=1))
        if location.base is not None:
            yield _Member(
                key, polynomials.of_sum(location.terms, location.offset), _flattened(analysis.graph, location)
            )
    tests = (value for value in analysis.users if value.op is Op.COMPARE and value.attr.relation not in ("eq", "ne"))
    for index in dict.fromkeys(each for test in tests for each in test.args if each.type is Ty.B32):
        polynomial = polynomials.of(index)
        is_own = analysis.flow.function_of.get(analysis.origin.get(index, function.entry)) is function
        is_data = any(each.op not in (Form.PHI, Form.BUILTIN, Form.PARAMETER) for each in _leaves(polynomial))
        if is_own and not is_data and any(term.axis for term in polynomial):
            yield _Member((index, None), polynomial, None)


def _flattened(g: Graph, location: Location) -> Location:
    terms, offset = Counter[Value](), location.offset
    for term, factor in location.terms.items():
        form = linear_form(g, term) if term.type is Ty.B64 else Linear({term: 1}, 0)
        terms.update({part: factor * to_signed(count, 64) for part, count in form.terms.items()})
        offset += factor * to_signed(form.constant, 64)
    return Location(location.base, terms, offset)


def _data_accesses(effect: Value) -> Iterator[tuple[Value, Access]]:
    return (each for each in accesses_of(effect) if each[1].space is not Space.CONSTANT or each[0].op is not Op.CONST)


def _leaves(polynomial: Polynomial) -> Iterator[Value]:
    factors = {each for term in polynomial for each in term.product}
    beneath = walk(factors, stop=lambda each: not is_worked_out(each))
    return (each for each in beneath if not is_worked_out(each) and each.op is not Op.CONST)


def is_stride(value: Value) -> bool:
    """Whether it is the same in the whole launch, as the length of a row is."""
    return all(
        each.op in (Op.CONST, Form.PARAMETER) or is_worked_out(each) or (each.op is Form.BUILTIN and "Dim" in each.attr)
        for each in walk([value], stop=lambda each: not is_worked_out(each))
    )


def _grouped(members: Iterable[_Member], may_differ: Callable[[Term], bool]) -> list[list[_Member]]:
    groups: dict[Hashable, list[_Member]] = {}
    for member in members:
        rest = {term: table for term, table in member.polynomial.items() if not may_differ(term)}
        groups.setdefault((member.key[1], member.location and member.location.base, as_key(rest)), []).append(member)
    return [group for group in groups.values() if len(group) >= FEWEST]


def _strides(group: list[_Member]) -> list[Product]:
    products = dict.fromkeys(term.product for each in group for term in each.polynomial if not term.axis)
    return [product for product in products if product and len({each.count(product) for each in group}) > 1]


def _related(g: Graph, group: list[_Member]) -> dict[Key, Neighbour]:
    strides = _strides(group)
    anchor = min(group, key=lambda each: [abs(each.count(product)) for product in (*strides, ())])
    unsigned = _varying_unsigned(g, anchor, group)
    may_wrap_apart = len(unsigned) > 1 or (unsigned and not all(_differs_inside(anchor, each) for each in group))
    if len(strides) > _MOST_STRIDES or may_wrap_apart:
        return {}
    steps = {each.key: [each.count(product) - anchor.count(product) for product in (*strides, ())] for each in group}
    grain, values = math.gcd(*(step for own in steps.values() for step in own)), [_product(g, it) for it in strides]
    if not grain or (unsigned and anchor.location and grain % anchor.location.terms[unsigned[0]]):
        return {}
    wrapping = (anchor.location, unsigned[0]) if unsigned and anchor.location else None
    is_forward = not strides and all(0 <= distance < _NEAR for (distance,) in steps.values())
    return {
        key: Neighbour(anchor.key[0], dict(zip(values, own, strict=False)), own[-1], grain, wrapping, is_forward)
        for key, own in steps.items()
    }


def _varying_unsigned(g: Graph, anchor: _Member, group: list[_Member]) -> list[Value]:
    terms = anchor.location.terms if anchor.location else {}
    others = [each.location.terms for each in group if each.location]
    unsigned = (term for term in terms if term.op is Op.ZEXT and not Polynomials.within(g).axis_of(term))
    return [term for term in unsigned if not all(term in each for each in others)]


def _differs_inside(anchor: _Member, other: _Member) -> bool:
    """Whether only their unsigned indices differ, but for a distance that can as well be added to the index."""
    assert anchor.location
    assert other.location
    first, second = anchor.location, other.location
    is_alike = _signed_terms(anchor) == _signed_terms(other) and len(first.terms) == len(second.terms)
    return is_alike and second.offset >= first.offset


def _product(g: Graph, product: Product) -> Value:
    widest = max((each.type for each in product), key=lambda each: each.bits)
    factors = (each if each.type is widest else g.make(Op.SEXT, widest, each) for each in product)
    return reduce(lambda left, right: g.binary(Op.MUL, left, right), factors)
