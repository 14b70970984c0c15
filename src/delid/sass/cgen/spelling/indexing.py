"""Addresses as arrays and indices."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Mapping
from dataclasses import replace
from typing import TYPE_CHECKING

from delid.sass.cgen import c_types as c
from delid.sass.cgen.addresses import Array, Location
from delid.sass.cgen.c_types import CType
from delid.sass.cgen.expression import Binding, Expression, atom, cast, infix, integer_literal, prefix
from delid.sass.cgen.neighbours import Neighbour
from delid.sass.cgen.terms import kept_term
from delid.sass.ir.primitives import Access, Op, Space, Ty
from delid.sass.ssa.bits import is_never_negative, possible_ones, trailing_zeros
from delid.sass.ssa.graph import Graph
from delid.sass.ssa.values import Value

if TYPE_CHECKING:
    from delid.sass.cgen.printer import Printer

_BYTES = c.pointer(CType("char", 1, "signed"))


def element(p: Printer, address: Value, access: Access, type: CType, within: int = 0) -> Expression:
    """The `type` that lies at an address. One that has neighbours can be taken some bytes `within` the access."""
    if near := p.neighbours.get((address, access.space)):
        address, near = (
            near.anchor,
            near._replace(distance=near.distance + within, grain=math.gcd(near.grain, type.size)),
        )
    base = p.types.location(address, access).base
    if base is address and p.types.of(address) == c.pointer(type) and address.site is not None and not near:
        return prefix("*", p.operand(address), type)
    if base is None:
        return prefix("*", cast(c.pointer(type), p.operand(address)), type)
    own = p.types.element(base)
    # An index of the wider type reads better than a cast of the element's address, unless that hides the rows.
    for unit in [own] if _row_length(base) else dict.fromkeys((own, type) if near else (type, own)):
        location = p.types.location(address, replace(access, size=unit.size))
        if (indexed := _indexed(p, location, unit, unit.size <= type.size, near)) is not None:
            return indexed if unit == type else prefix("*", cast(c.pointer(type), prefix("&", indexed)), type)
    in_bytes = _in_bytes(p, p.types.location(address, replace(access, size=1)), near)
    return prefix("*", cast(c.pointer(type), in_bytes), type)


def _row_length(base: Value | Array | None) -> int | None:
    """Of a two-dimensional array."""
    return base.rows[1] if isinstance(base, Array) and base.rows else None


def _indexed(
    p: Printer, location: Location, unit: CType, is_aligned: bool, near: Neighbour | None
) -> Expression | None:
    assert location.base is not None
    own, row = p.types.element(location.base), ""
    if length := _row_length(location.base):
        row, location, near = _without_rows(p, location, length * unit.size, near)
    if (index := _index(p, location, unit.size, is_aligned, near)) is None or location.base is None:
        return None
    start = _start(p, location.base, own)
    array = (start if unit == own else cast(c.pointer(unit), start)).within(Binding.ATOM)
    return atom(f"{array}{row}[{index.text}]", unit)


def _without_rows(
    p: Printer, location: Location, row_bytes: int, near: Neighbour | None
) -> tuple[str, Location, Neighbour | None]:
    """The subscript of the row, and the location within it."""
    terms, offset = Counter[Value](), location.offset
    for term, factor in location.terms.items():
        inner, constant = p.types.addresses.parts_of_term(term, factor, row_bytes)
        terms.update(inner)
        offset += constant
    rows = {term: factor // row_bytes for term, factor in terms.items() if factor % row_bytes == 0}
    rest = {term: factor for term, factor in terms.items() if term not in rows}
    whole, within = divmod(offset + (near.distance if near else 0), row_bytes)
    if near is None:
        return f"[{_sum(p, rows, whole).text}]", Location(location.base, rest, within), None
    row = _sum(p, rows, -1, shows_constant=False).text + kept_term(whole)
    return f"[{row}]", Location(location.base, rest, 0), near._replace(distance=within, is_forward=False)


def in_counters(p: Printer, phi: Value) -> Expression | None:
    """A phi that follows its loop's counter."""
    if p.types.of(phi).kind == "pointer":
        return pointer(p, phi)
    total = p.types.addresses.in_counters(phi)
    return _sum(p, {term: factor for term, factor in total.items() if term}, total[None]) if total else None


def pointer(p: Printer, v: Value) -> Expression | None:
    """A sum that advances a pointer."""
    type = p.types.of(v)
    assert type.pointee
    location = p.types.location(v, Access(Space.GLOBAL, type.pointee.size))
    if not isinstance(location.base, Value) or location.base is v:
        return None
    if (index := _index(p, location, type.pointee.size)) is None:
        return cast(type, _in_bytes(p, p.types.location(v, Access(Space.GLOBAL, 1))))
    start = p.operand(location.base, type)
    if not location.terms or location.base.site is not None:
        return infix(start, "+", index, type)
    return prefix("&", atom(f"{start.within(Binding.ATOM)}[{index.text}]", type))


def _start(p: Printer, base: Value | Array, own: CType) -> Expression:
    return atom(base.name, c.pointer(own)) if isinstance(base, Array) else p.operand(base, c.pointer(own))


def _in_bytes(p: Printer, location: Location, near: Neighbour | None = None) -> Expression:
    assert location.base is not None
    start = cast(_BYTES, _start(p, location.base, p.types.element(location.base)))
    distance = _index(p, location, 1, near=near)
    return infix(start, "+", distance, _BYTES) if distance else start


def _index(
    p: Printer, location: Location, size: int, is_aligned: bool = False, near: Neighbour | None = None
) -> Expression | None:
    """The distance in elements, if it is seen to be a whole number of them."""
    if near and near.wrapping:
        location = near.wrapping[0]
    if near and (
        near.grain % size or near.distance % size or (near.wrapping and location.terms[near.wrapping[1]] % size)
    ):
        return None
    terms: dict[Value, int] = {}
    for term, factor in location.terms.items():
        if factor % size == 0:
            terms[term] = terms.get(term, 0) + factor // size
        elif (smaller := _scaled_down(p.graph, term, (size // math.gcd(size, factor)).bit_length() - 1)) is not None:
            terms[smaller] = terms.get(smaller, 0) + factor // math.gcd(size, factor)
        elif is_aligned and (not p.exact or (isinstance(location.base, Array) and location.base.offset % size == 0)):
            # The hardware faults on an address that is not a multiple of the size.
            start = infix(_sum(p, dict(location.terms), location.offset), "/", integer_literal(size, c.INT), c.INT)
            return moved(p, start, near, size) if near else start
        else:
            return None
    if location.offset % size:
        return None
    return _beside(p, location, terms, size, near) if near else _sum(p, terms, location.offset // size)


def _beside(p: Printer, anchor: Location, terms: dict[Value, int], size: int, near: Neighbour) -> Expression:
    """`terms` are the anchor's, in elements."""
    if near.wrapping is None:
        start = _sum(p, terms, 1 if near.is_forward and anchor.offset >= 0 else -1, shows_constant=False)
        is_wide = p.exact and near.anchor.type is Ty.B64
        return moved(p, start, near._replace(distance=near.distance + anchor.offset), size, is_wide)
    _, unsigned = near.wrapping
    index = moved(p, as_type(p, unsigned.args[0], c.UNSIGNED), near, anchor.terms[unsigned])
    return _sum(p, terms, anchor.offset // size, {unsigned: index})


def as_type(p: Printer, value: Value, type: CType) -> Expression:
    """Even where the value itself would read the same with the other sign."""
    expression = p.with_sign(value, type.kind == "signed")
    return cast(type, expression) if p.exact and expression.type != type else expression


def moved(p: Printer, anchor: Expression, near: Neighbour, unit: int, is_wide: bool = False) -> Expression:
    """The anchor's index, and the way from there to its neighbour's."""
    strides = [(p.with_sign(stride, signed=True), count) for stride, count in near.strides.items()]
    terms = (
        kept_term(count // unit, (cast(c.LONG, it) if is_wide and it.type.size < 8 else it).within(Binding.PRODUCT))
        for it, count in strides
    )
    return Expression(
        anchor.within(Binding.SUM) + "".join(terms) + kept_term(near.distance // unit), Binding.SUM, anchor.type
    )


def _scaled_down(g: Graph, value: Value, count: int) -> Value | None:
    """The value shifted right, if no set bit is lost and no shift has to be written."""
    if trailing_zeros(possible_ones(g, value)) < count:
        return None
    if value.op is Op.ZEXT and (narrow := _scaled_down(g, value.args[0], count)) is not None:
        return g.make(Op.ZEXT, value.type, narrow)
    if value.op is Op.AND and (mask := value.args[1].constant) is not None:
        inner = value.args[0]
        moved = inner.args[1].attr - count if inner.op is Op.SHL and inner.args[1].op is Op.CONST else -1
        shifted = g.shift(Op.SHL, inner.args[0], moved) if moved >= 0 else g.shift(Op.LSHR, inner, count)
        if value.type is Ty.B32:
            return g.binary(Op.AND, shifted, mask >> count)
    places = value.args[1].constant if value.op is Op.SHL else None
    if places is not None and possible_ones(g, value.args[0]) << places <= value.mask >> 1:
        return g.shift(Op.SHL if places >= count else Op.LSHR, value.args[0], abs(places - count))
    return g.shift(Op.LSHR if is_never_negative(g, value) else Op.ASHR, value, count)


def _sum(
    p: Printer,
    terms: dict[Value, int],
    constant: int,
    spelled: Mapping[Value, Expression] | None = None,
    shows_constant: bool = True,
) -> Expression:
    """`spelled` has the text of some terms' 32 bits. A constant that is not shown only decides the width."""
    ordered = sorted(
        ((term, factor) for term, factor in terms.items() if factor), key=lambda each: (each[1] < 0, -abs(each[1]))
    )
    is_alone = len(ordered) == 1 and ordered[0][1] == 1
    largest = constant + sum(possible_ones(p.graph, term) * factor for term, factor in ordered)
    is_small = largest < 1 << 31 and min([constant, *terms.values()]) >= 0
    result, has_constant = None, constant != 0
    constant = constant if shows_constant else 0
    if not ordered or (ordered[0][1] < 0 and constant > 0):
        result, constant = integer_literal(constant % (1 << 64), c.LONG), 0
    for term, factor in ordered:
        keeps_width = p.exact and not (is_alone and (not has_constant or term.op is Op.SEXT))
        if spelled and term in spelled:
            piece = cast(c.LONG, spelled[term]) if keeps_width else spelled[term]
        else:
            piece = _index_term(p, term, keeps_width and not is_small)
        if abs(factor) != 1:
            piece = infix(piece, "*", integer_literal(abs(factor), c.LONG), piece.type)
        if result is None:
            result = prefix("-", piece) if factor < 0 else piece
        else:
            result = infix(result, "-" if factor < 0 else "+", piece, piece.type)
    assert result is not None
    return (
        infix(result, "-" if constant < 0 else "+", integer_literal(abs(constant), c.LONG), result.type)
        if constant
        else result
    )


def _index_term(p: Printer, term: Value, keeps_width: bool) -> Expression:
    if term.op in (Op.SEXT, Op.ZEXT) and term.args[0].type is not Ty.PRED and p.name_of(term) is None:
        narrow = p.with_sign(term.args[0], term.op is Op.SEXT)
        return cast(c.LONG, narrow) if keeps_width and term.type is Ty.B64 else narrow
    return p.with_sign(term, signed=True) if keeps_width else p.integer(term)
