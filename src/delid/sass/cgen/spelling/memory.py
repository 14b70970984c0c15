"""Loads, stores, atomic operations and copies."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

from delid.sass.cgen import c_types as c
from delid.sass.cgen.addresses import accesses_of
from delid.sass.cgen.c_types import CType
from delid.sass.cgen.expression import Binding, Expression, call, prefix
from delid.sass.cgen.spelling.indexing import element
from delid.sass.cgen.spelling.registry import spelling
from delid.sass.ir.primitives import Access, Op, Ty
from delid.sass.ssa.values import Value, bare

if TYPE_CHECKING:
    from delid.sass.cgen.printer import Printer

_SIGNLESS = ("add", "and", "or", "xor", "exch", "cas")
ATOMICS = {"cas": "CAS", "exch": "Exch", "fadd": "Add", "fmin": "Min", "fmax": "Max"} | {
    sign + name: name.title() for sign in "su" for name in ("min", "max")
}


def accessed_type(p: Printer, access: Value) -> CType:
    """The type of the elements, where the access takes one; else that of its value."""
    address, how = accesses_of(access)[0]
    base = p.types.location(address, how).base
    if access.op is Op.ATOMIC:
        is_signed = access.attr.operation.startswith("s") or p.types.of(access).kind == "signed"
        own, held = p.types.of(access), None if base is None else p.types.element(base)
        if held and held.is_integer and held.size == how.size and access.attr.operation in _SIGNLESS and not p.exact:
            return held
        return (
            own if own.kind == "float" else c.integer(how.size, is_signed and not access.attr.operation.startswith("u"))
        )
    if base is not None and (own := p.types.element(base)).size == how.size and own.kind != "pointer":
        return own
    if access.op is Op.LOAD:
        return p.types.of(access)
    if how.size > 8 and access.op is Op.STORE:
        # `stmatrix` may have a single word for its row.
        last = access.args[-1]
        has_doubles = not p.exact and last.op is Op.HIGH and bare(last.args[0]).type is Ty.F64
        return c.vector(c.DOUBLE if has_doubles else p.types.of(access.args[1]), how.size)
    return p.types.of(access.args[1]) if access.op is Op.STORE else c.vector(c.UNSIGNED, max(how.size, 4))


@spelling(Op.LOAD, is_exact=True)
def load(p: Printer, v: Value) -> Expression:
    return element(p, v.args[0], v.attr, accessed_type(p, v))


def whole_run(words: Sequence[Value]) -> Value | None:
    """The load or the matrix whose words these are, all and in order."""
    whole = words[0].args[0] if words[0].op is Op.ITEM else None
    if whole is None or whole.op not in (Op.LOAD, Op.MATRIX):
        return None
    count = whole.attr.size // 4 if whole.op is Op.LOAD else whole.attr.result_words
    found = [(each.op, *each.args, each.attr) for each in words]
    return whole if found == [(Op.ITEM, whole, index) for index in range(count)] else None


@spelling(Op.STORE, is_exact=True)
def store(p: Printer, v: Value) -> Expression:
    type, words = accessed_type(p, v), v.args[1:]
    whole = words[0] if len(words) == 1 else whole_run(words)
    if whole is not None and (whole.op is not Op.MATRIX or not p.exact):
        stored = p.operand(whole, type)
    else:
        parts = map(p.graph.pack, words[::2], words[1::2]) if type.pointee == c.DOUBLE else words
        stored = call(f"make_{type}", type, *(p.operand(each, type.pointee) for each in parts))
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
    return call(f"atomic{ATOMICS.get(stem, stem.title())}", type, address_of(p, v.args[0], access, type), *operands)


@spelling(Op.ASYNC_COPY)
def async_copy(p: Printer, v: Value) -> Expression:
    ends = []
    for address, access in accesses_of(v):
        base = p.types.location(address, access).base
        ends.append(address_of(p, address, access, c.BYTE if base is None else p.types.element(base)))
    return call("memcpy_async", c.VOID, *ends, p.operand(v.args[2]))
