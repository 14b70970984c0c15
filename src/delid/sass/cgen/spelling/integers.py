"""Integer and Boolean operations. With `exact` set, they mean in C what they mean on the machine."""

from __future__ import annotations

from functools import reduce
from typing import TYPE_CHECKING

from delid.sass.cgen import c_types as c
from delid.sass.cgen.c_types import CType
from delid.sass.cgen.expression import (
    Binding,
    Expression,
    atom,
    call,
    cast,
    choice,
    infix,
    integer_literal,
    prefix,
)
from delid.sass.cgen.spelling import indexing
from delid.sass.cgen.spelling.bulk import place_of
from delid.sass.cgen.spelling.leaves import double_of
from delid.sass.cgen.spelling.registry import spelling
from delid.sass.cgen.spelling.warp import shuffled
from delid.sass.ir.numbers import to_signed
from delid.sass.ir.primitives import Access, Op, Space, Ty
from delid.sass.ssa.bits import is_never_negative, possible_ones
from delid.sass.ssa.leaves import remote_address
from delid.sass.ssa.polynomials import Field, Polynomials, fields_of
from delid.sass.ssa.values import Form, Value

if TYPE_CHECKING:
    from delid.sass.cgen.printer import Printer

RELATIONS = {"eq": "==", "ne": "!=", "lt": "<", "le": "<=", "gt": ">", "ge": ">="}
_SYMBOLS = {Op.ADD: "+", Op.SUB: "-", Op.MUL: "*", Op.AND: "&", Op.OR: "|", Op.XOR: "^"}
_BOOLEAN_SYMBOLS = {Op.AND: "&&", Op.OR: "||", Op.XOR: "!="}
_BIT_FUNCTIONS = {
    Op.POPCOUNT: "__popc",
    Op.LEADING_ZEROS: "__clz",
    Op.REVERSE_BITS: "__brev",
    Op.PERMUTE: "__byte_perm",
}
_BITWISE = (Op.AND, Op.OR, Op.XOR, Op.LSHR, Op.ASHR)
_LARGEST_FACTOR_SHIFT = 12
_MOST_FIELDS = 4


def _own(p: Printer, v: Value) -> CType:
    own = p.types.of(v)
    return own if own.is_integer and not p.may_wrap(v) else c.integer(v.type.bits // 8, signed=False)


def _usual_type(left: CType, right: CType) -> CType:
    """C's usual arithmetic conversions."""
    promoted = [each if each.size >= 4 else c.INT for each in (left, right)]
    return max(promoted, key=lambda each: (each.size, each.kind == "unsigned"))


def _in_own_width(p: Printer, v: Value, left: Expression, symbol: str, right: Expression) -> Expression:
    own, type = _own(p, v), _usual_type(left.type, right.type)
    if symbol == "<<":
        type = _usual_type(left.type, c.INT)
    may_overflow = p.exact and own.kind == "unsigned" and type.kind == "signed" and symbol in ("+", "-", "*", "<<")
    if own.size >= 4 and (type.size < own.size or may_overflow):
        if p.exact and left.precedence is Binding.PREFIX and left.type.size == own.size:
            left = left._replace(text=left.text.removeprefix(f"({left.type})"))
        left, type = cast(own, left), own
    result = infix(left, symbol, right, type)
    return cast(own, result) if own.size < 4 else result


def _term(p: Printer, value: Value, beside: Expression) -> Expression:
    """An operand of a sum. One that C widens by itself needs no cast."""
    is_widened = value.op in (Op.SEXT, Op.ZEXT) and p.name_of(value) is None and value.args[0].type is Ty.B32
    if is_widened and beside.type.size == 8:
        return p.with_sign(value.args[0], value.op is Op.SEXT)
    return p.integer(value)


@spelling(Op.ADD, Op.SUB, Op.MUL, is_exact=True)
def arithmetic(p: Printer, v: Value) -> Expression:
    assert isinstance(v.op, Op)
    if p.types.of(v).kind == "pointer" and (advanced := indexing.pointer(p, v)):
        return advanced
    if v.op is Op.SUB and (part := _part_of_index(p, v)):
        return part
    left, symbol = p.integer(v.args[0]), _SYMBOLS[v.op]
    number = to_signed(v.args[1].attr, v.type.bits) if v.args[1].op is Op.CONST else 0
    if v.op is Op.ADD and -(1 << 28) < number < 0:
        return _in_own_width(p, v, left, "-", integer_literal(-number, c.INT))
    right = _term(p, v.args[1], left)
    if v.op is Op.ADD and not p.exact and right.precedence is Binding.SUM:
        right = right._replace(precedence=Binding.PRODUCT)
    return _in_own_width(p, v, left, symbol, right)


@spelling(Op.AND, Op.OR, Op.XOR, is_exact=True)
def bitwise(p: Printer, v: Value) -> Expression:
    assert isinstance(v.op, Op)
    if v.type is Ty.PRED:
        return infix(p.operand(v.args[0]), _BOOLEAN_SYMBOLS[v.op], p.operand(v.args[1]), c.BOOL)
    if part := _part_of_index(p, v):
        return part
    left, mask = p.integer(v.args[0]), v.args[1].constant
    unsigned = c.integer(v.type.bits // 8, signed=False)
    right = p.integer(v.args[1]) if mask is None else integer_literal(mask, unsigned, as_mask=True)
    return _in_own_width(p, v, left, _SYMBOLS[v.op], right)


@spelling(Op.NOT, Op.NEG, is_exact=True)
def unary(p: Printer, v: Value) -> Expression:
    if v.type is Ty.PRED:
        return prefix("!", p.operand(v.args[0]))
    operand = p.with_sign(v.args[0], signed=False) if p.may_wrap(v) else p.integer(v.args[0])
    result = prefix("~" if v.op is Op.NOT else "-", operand)
    return cast(_own(p, v), result) if v.type.bits < 32 else result


@spelling(Op.SHL, Op.LSHR, Op.ASHR, is_exact=True)
def shift(p: Printer, v: Value) -> Expression:
    if v.op is not Op.SHL and (part := _part_of_index(p, v)):
        return part
    operand, count = v.args
    left = p.integer(operand) if v.op is Op.SHL else p.with_sign(operand, v.op is Op.ASHR)
    if v.op is Op.SHL and count.op is Op.CONST and count.attr <= _LARGEST_FACTOR_SHIFT and not _is_bit_field(p, v):
        return _in_own_width(p, v, left, "*", integer_literal(1 << count.attr, c.INT))
    right, width = p.integer(count), v.type.bits
    if left.type.size * 8 < width:
        left = cast(c.integer(width // 8, v.op is Op.ASHR), left)
    may_exceed = p.exact and possible_ones(p.graph, count) >= width
    if may_exceed and v.op is Op.ASHR:
        right = call("min", c.UNSIGNED, cast(c.UNSIGNED, right), f"{width - 1}u")
    result = _in_own_width(p, v, left, "<<", right) if v.op is Op.SHL else infix(left, ">>", right, left.type)
    if may_exceed and v.op is not Op.ASHR:
        fits = infix(p.with_sign(count, signed=False), "<", atom(str(width), c.INT), c.BOOL)
        return choice(fits, result, atom("0", c.INT), result.type)
    return result


def _is_bit_field(p: Printer, v: Value) -> bool:
    return any(user.op in _BITWISE for user in p.types.analysis.users.get(v, ()))


@spelling(Op.MIN, Op.MAX, Op.ABS, is_exact=True)
def extreme(p: Printer, v: Value) -> Expression:
    is_signed = v.op is Op.ABS or bool(v.attr)
    type = c.integer(v.type.bits // 8, is_signed)
    operands = [p.with_sign(each, is_signed) for each in v.args]
    if p.exact:
        operands = [each if each.type == type else cast(type, each) for each in operands]
    return call(v.op.name.lower(), type, *operands)


@spelling(Form.DIVIDE, Form.REMAINDER, is_exact=True)
def division(p: Printer, v: Value) -> Expression:
    left, right = (p.with_sign(each, v.attr) for each in v.args)
    return infix(left, "/" if v.op is Form.DIVIDE else "%", right, _usual_type(left.type, right.type))


def comparison(p: Printer, v: Value) -> Expression:
    relation = v.attr.relation
    if relation in ("eq", "ne") and v.type.bits and v.args[0].type.bits >= 32:
        type = p.types.of(v.args[0])
        is_null_test = type.kind == "pointer" and v.args[1].constant == 0
        left, right = (p.operand(each, type) if is_null_test else p.integer(each) for each in v.args)
    elif all(p.types.of(each).kind == "pointer" for each in v.args) and not p.exact:
        left, right = map(p.operand, v.args)
    else:
        left, right = (_compared(p, each, v.attr.signed) for each in v.args)
    return infix(left, RELATIONS[relation], right, c.BOOL)


def _compared(p: Printer, value: Value, signed: bool) -> Expression:
    near = p.neighbours.get((value, None))
    if near is None:
        return p.with_sign(value, signed)
    return indexing.moved(p, indexing.as_type(p, near.anchor, c.integer(4, signed)), near, 1)


def _part_of_index(p: Printer, v: Value) -> Expression | None:
    """Masks and shifts of a thread's index, as the divisions and remainders that they came from."""
    polynomials = Polynomials.within(p.graph)
    if v.type is not Ty.B32 or not (axis := polynomials.axis_of(v)):
        return None
    table = polynomials.table(v)
    fields = fields_of(table - table[0])
    if not fields or len(fields) > _MOST_FIELDS or any(each.factor < 0 for each in fields):
        return None
    pieces = [_field(p.integer(axis), each) for each in sorted(fields, key=lambda each: -each.factor)]
    total, start = reduce(lambda left, right: infix(left, "+", right, c.UNSIGNED), pieces), int(table[0])
    if not start:
        return total
    return infix(total, "-" if start < 0 else "+", integer_literal(abs(start), c.UNSIGNED), c.UNSIGNED)


def _field(axis: Expression, field: Field) -> Expression:
    for symbol, number in ("/", 1 << field.shift), ("%", 1 << (field.bits or 0)), ("*", field.factor):
        axis = infix(axis, symbol, integer_literal(number, c.INT), c.UNSIGNED) if number > 1 else axis
    return axis


@spelling(Op.CARRY, is_exact=True)
def carry(p: Printer, v: Value) -> Expression:
    terms = [p.operand(each) if each.type is Ty.PRED else p.with_sign(each, signed=False) for each in v.args]
    if not p.exact:
        return call("carry" if v.attr == 1 else "second_carry", c.BOOL, *terms)
    width = max(each.type.bits for each in v.args)
    wide = c.integer(8, signed=False) if width <= 32 else CType("unsigned __int128", 16, "unsigned")
    total = cast(wide, terms[0])
    for term in terms[1:]:
        total = infix(total, "+", term, wide)
    return infix(infix(total, ">>", atom(str(width), c.INT), wide), ">=", atom(str(v.attr), c.INT), c.BOOL)


@spelling(*_BIT_FUNCTIONS, is_exact=True)
def bit_function(p: Printer, v: Value) -> Expression:
    assert isinstance(v.op, Op)
    name = _BIT_FUNCTIONS[v.op] + ("ll" if v.args[0].type is Ty.B64 else "")
    operands = (p.integer(each) if each.constant is None else hex(each.attr) for each in v.args)
    is_count = v.op in (Op.POPCOUNT, Op.LEADING_ZEROS)
    return call(name, c.INT if is_count else c.integer(v.type.bits // 8, signed=False), *operands)


@spelling(Op.SELECT, is_exact=True)
def select(p: Printer, v: Value) -> Expression:
    own = p.types.of(v)
    condition, *arms = v.args
    if condition.op is Op.COMPARE and condition.attr.unordered and p.name_of(condition) is None:
        condition, arms = p.graph.invert(condition), arms[::-1]
    if_true, if_false = (p.operand(each, own) for each in arms)
    type = _usual_type(if_true.type, if_false.type) if own.is_integer else own
    if own.is_integer and type.size < own.size:
        if_true, type = cast(own, if_true), own
    result = choice(p.operand(condition), if_true, if_false, type)
    return cast(own, result) if own.is_integer and own.size < 4 and p.exact else result


@spelling(Op.ZEXT, Op.SEXT, is_exact=True)
def extension(p: Printer, v: Value) -> Expression:
    (operand,) = v.args
    narrow = p.operand(operand) if operand.type is Ty.PRED else p.with_sign(operand, v.op is Op.SEXT)
    if v.type is Ty.B32 and (operand.type is not Ty.PRED or not p.exact):
        return narrow._replace(type=c.INT)
    return cast(_own(p, v), narrow)


@spelling(Op.TRUNC, Op.HIGH, is_exact=True)
def half(p: Printer, v: Value) -> Expression:
    (whole,) = v.args
    type = p.types.of(whole)
    if type.kind == "vector" and type.pointee and type.pointee.size * 8 == v.type.bits:
        return atom(p.operand(whole, type).within(Binding.ATOM) + (".x" if v.op is Op.TRUNC else ".y"), type.pointee)
    if type == c.DOUBLE and v.type is Ty.B32 and not p.exact:
        return call("__double2loint" if v.op is Op.TRUNC else "__double2hiint", c.INT, p.operand(whole, type))
    if v.op is Op.TRUNC:
        return cast(_own(p, v), p.integer(whole))
    factors = whole.args if whole.op is Op.MUL and v.type is Ty.B32 and p.name_of(whole) is None else ()
    for op, name in ((Op.ZEXT, "__umulhi"), (Op.SEXT, "__mulhi")):
        narrowed = [p.graph.low(each) for each in factors]
        if factors and all(p.graph.make(op, Ty.B64, low) is each for low, each in zip(narrowed, factors, strict=True)):
            return call(name, c.integer(4, op is Op.SEXT), *map(p.integer, narrowed))
    bits = p.integer(whole)
    return cast(_own(p, v), infix(bits, ">>", atom(str(v.type.bits), c.INT), bits.type))


@spelling(Op.PACK, is_exact=True)
def packed(p: Printer, v: Value) -> Expression:
    own, (low, high) = p.types.of(v), v.args
    if own == c.DOUBLE and low.op is high.op is Op.ITEM and low.args == high.args and low.attr + 1 == high.attr:
        return double_of(p.operand(low.args[0]), low.attr)
    if low.op is high.op is Op.SHUFFLE and (low.attr, low.args[1:]) == (high.attr, high.args[1:]) and not p.exact:
        return shuffled(p, low, p.graph.pack(low.args[0], high.args[0]))
    if high.attr == "SR_SWINHI" and remote_address(low) and not p.exact:
        return place_of(p, low, Access(Space.SHARED, 4))
    if own.kind == "vector" and own.pointee:
        return call(
            f"make_{own.name.removeprefix('__').removeprefix('nv_')}",
            own,
            *(p.operand(each, own.pointee) for each in v.args),
        )
    type = c.integer(v.type.bits // 8, signed=False)
    if not p.exact and v.args[0].constant != 0:
        return call("pack", type, *map(p.operand, v.args))
    upper = infix(cast(type, p.integer(v.args[1])), "<<", atom(str(v.type.bits // 2), c.INT), type)
    if v.args[0].constant == 0:
        return upper
    is_small = is_never_negative(p.graph, v.args[0]) and v.type is Ty.B64
    return infix(upper, "|", p.integer(v.args[0]) if is_small else p.with_sign(v.args[0], signed=False), type)


@spelling(Op.BITCAST, is_exact=True)
def reinterpreted(p: Printer, v: Value) -> Expression:
    (bits,) = v.args
    is_open = not p.exact and p.name_of(bits) is None
    if is_open and v.type is Ty.F64 and bits.op is Op.PACK and bits.args[0].op not in (Op.ITEM, Op.SHUFFLE):
        return call("__hiloint2double", c.DOUBLE, *map(p.integer, bits.args[::-1]))
    return p.operand(bits, p.types.of(v))
