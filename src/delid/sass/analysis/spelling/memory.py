"""Loads, stores and addresses as indexing."""

from __future__ import annotations

from typing import TYPE_CHECKING

from delid.sass.analysis import c_types as c
from delid.sass.analysis.addresses import Array, Place, accesses_of
from delid.sass.analysis.bits import is_never_negative, possible_ones, trailing_zeros
from delid.sass.analysis.c_types import CType
from delid.sass.analysis.expression import Binding, Expression, atom, call, cast, infix, integer_literal, prefix
from delid.sass.analysis.graph import Graph
from delid.sass.analysis.spelling.registry import spelling
from delid.sass.analysis.values import Value
from delid.sass.ir.primitives import Access, Op, Space, Ty

if TYPE_CHECKING:
    from delid.sass.analysis.printer import Printer

_BYTES = c.pointer(CType("char", 1, "signed"))
_ATOMICS = {"cas": "CAS", "exch": "Exch", "fadd": "Add", "fmin": "Min", "fmax": "Max"} | {
    sign + name: name.title() for sign in "su" for name in ("min", "max")
}


def accessed_type(p: Printer, access: Value) -> CType:
    """The type of the elements, where the access takes one; else that of its value."""
    address, how = accesses_of(access)[0]
    base = p.types.place(address, how).base
    if access.op is Op.ATOMIC:
        is_signed = access.attr[1].startswith("s") or p.types.of(access).kind == "signed"
        own = p.types.of(access)
        return own if own.kind == "float" else c.integer(how.size, is_signed and not access.attr[1].startswith("u"))
    if base is not None and (own := p.types.element(base)).size == how.size and own.kind != "pointer":
        return own
    if access.op is Op.LOAD:
        return p.types.of(access)
    if how.size > 8 and access.op is Op.STORE:
        return c.vector(p.types.of(access.args[1]), how.size)
    return p.types.of(access.args[1]) if access.op is Op.STORE else c.vector(c.UNSIGNED, max(how.size, 4))


def element(p: Printer, address: Value, access: Access, type: CType) -> Expression:
    """The `type` that lies at an address."""
    if address.site is not None and p.types.of(address) == c.pointer(type):
        return prefix("*", p.operand(address), type)
    base = p.types.place(address, access).base
    if base is None:
        return prefix("*", cast(c.pointer(type), p.operand(address)), type)
    own = p.types.element(base)
    # An index of the wider type reads better than a cast of the element's address.
    for unit in dict.fromkeys((type, own)):
        place = p.types.place(address, Access(access.space, unit.size, bank=access.bank))
        if (index := _index(p, place, unit.size, is_aligned=unit is type)) is not None:
            start = _start(p, base, own)
            indexed = atom(
                f"{(start if unit == own else cast(c.pointer(unit), start)).within(Binding.ATOM)}[{index.text}]", unit
            )
            return indexed if unit == type else prefix("*", cast(c.pointer(type), prefix("&", indexed)), type)
    return prefix(
        "*",
        cast(c.pointer(type), _in_bytes(p, p.types.place(address, Access(access.space, 1, bank=access.bank)))),
        type,
    )


def pointer(p: Printer, v: Value) -> Expression | None:
    """A sum that advances a pointer."""
    type = p.types.of(v)
    assert type.pointee
    place = p.types.place(v, Access(Space.GLOBAL, type.pointee.size))
    if not isinstance(place.base, Value) or place.base is v:
        return None
    if (index := _index(p, place, type.pointee.size)) is None:
        return cast(type, _in_bytes(p, p.types.place(v, Access(Space.GLOBAL, 1))))
    start = p.operand(place.base, type)
    if not place.terms or place.base.site is not None:
        return infix(start, "+", index, type)
    return prefix("&", atom(f"{start.within(Binding.ATOM)}[{index.text}]", type))


def _start(p: Printer, base: Value | Array, own: CType) -> Expression:
    return atom(base.name, c.pointer(own)) if isinstance(base, Array) else p.operand(base, c.pointer(own))


def _in_bytes(p: Printer, place: Place) -> Expression:
    assert place.base is not None
    start, distance = cast(_BYTES, _start(p, place.base, p.types.element(place.base))), _index(p, place, 1)
    return infix(start, "+", distance, _BYTES) if distance else start


def _index(p: Printer, place: Place, size: int, is_aligned: bool = False) -> Expression | None:
    """The distance in elements, if it is seen to be a whole number of them."""
    terms: dict[Value, int] = {}
    for term, factor in place.terms.items():
        if factor % size == 0:
            terms[term] = terms.get(term, 0) + factor // size
        elif (smaller := _scaled_down(p.graph, term, size.bit_length() - 1)) is not None:
            terms[smaller] = terms.get(smaller, 0) + factor
        elif is_aligned and isinstance(place.base, Array) and place.base.offset % size == 0:
            # The hardware faults on an address that is not a multiple of the size.
            return infix(_sum(p, dict(place.terms), place.offset), "/", integer_literal(size, c.INT), c.INT)
        else:
            return None
    return _sum(p, terms, place.offset // size) if place.offset % size == 0 else None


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
    return g.shift(Op.LSHR if is_never_negative(g, value) else Op.ASHR, value, count)


def _sum(p: Printer, terms: dict[Value, int], constant: int) -> Expression:
    ordered = sorted(
        ((term, factor) for term, factor in terms.items() if factor), key=lambda each: (each[1] < 0, -abs(each[1]))
    )
    is_alone = len(ordered) == 1 and ordered[0][1] == 1
    largest = constant + sum(possible_ones(p.graph, term) * factor for term, factor in ordered)
    is_small = largest < 1 << 31 and min([constant, *terms.values()]) >= 0
    result = None
    if not ordered or (ordered[0][1] < 0 and constant > 0):
        result, constant = integer_literal(constant % (1 << 64), c.LONG), 0
    for term, factor in ordered:
        is_narrow = is_alone and (constant == 0 or term.op is Op.SEXT)
        piece = _index_term(p, term, keeps_width=p.exact and not (is_narrow or is_small))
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


@spelling(Op.LOAD)
def load(p: Printer, v: Value) -> Expression:
    return element(p, v.args[0], v.attr, accessed_type(p, v))


@spelling(Op.STORE)
def store(p: Printer, v: Value) -> Expression:
    type, words = accessed_type(p, v), v.args[1:]
    if len(words) == 1:
        stored = p.operand(words[0], type)
    elif (
        all(each.op is Op.ITEM and each.args == words[0].args and each.attr == at for at, each in enumerate(words))
        and words[0].args[0].op is Op.LOAD
        and words[0].args[0].attr.size == type.size
    ):
        stored = p.operand(words[0].args[0], type)
    else:
        stored = call(f"make_{type}", type, *(p.operand(each, type.pointee) for each in words))
    return Expression(f"{element(p, v.args[0], v.attr, type).text} = {stored.text}", Binding.STATEMENT, c.VOID)


def address_of(p: Printer, address: Value, access: Access, type: CType) -> Expression:
    target = element(p, address, access, type)
    if target.text.startswith("*"):
        return Expression(target.text[1:], Binding.PREFIX, c.pointer(type))
    return prefix("&", target, c.pointer(type))


@spelling(Op.ATOMIC)
def atomic(p: Printer, v: Value) -> Expression:
    access, operation = v.attr
    type, stem = accessed_type(p, v), operation.partition(".")[0]
    operands = (p.operand(each, type) for each in v.args[1:])
    return call(f"atomic{_ATOMICS.get(stem, stem.title())}", type, address_of(p, v.args[0], access, type), *operands)


@spelling(Op.ASYNC_COPY)
def async_copy(p: Printer, v: Value) -> Expression:
    ends = []
    for address, access in accesses_of(v):
        base = p.types.place(address, access).base
        ends.append(address_of(p, address, access, c.BYTE if base is None else p.types.element(base)))
    return call("memcpy_async", c.VOID, *ends, p.operand(v.args[2]))
