"""Parameters, built-in variables, and values that come from elsewhere."""

from __future__ import annotations

from typing import TYPE_CHECKING

from delid.sass.analysis import c_types as c
from delid.sass.analysis.addresses import function_identifier, identifier
from delid.sass.analysis.expression import Binding, Expression, atom, call, cast, float_literal, infix
from delid.sass.analysis.rules.library import FUSED_EXPONENTIAL
from delid.sass.analysis.spelling import indexing
from delid.sass.analysis.spelling.registry import applied, spelling
from delid.sass.analysis.values import Form, Value
from delid.sass.ir.primitives import Op

if TYPE_CHECKING:
    from delid.sass.analysis.printer import Printer

_SPECIALS = {
    "SR_LANEID": "laneid",
    "SR_WARPID": "warpid",
    "SR_VIRTUALSMID": "smid",
    "SR_CLOCKLO": "clock()",
    "SR_CLOCKHI": "clock_hi()",
    "SR_GLOBALTIMERLO": "globaltimer_lo()",
    "SR_GLOBALTIMERHI": "globaltimer_hi()",
    "SR_CgaCtaId": "cluster_block_rank",
} | {f"SR_{relation.upper()}MASK": f"lanemask_{relation}" for relation in ("eq", "lt", "le", "gt", "ge")}
_COMPONENTS = "xyzw"


@spelling(Form.PARAMETER)
def parameter(p: Printer, v: Value) -> Expression:
    typed, own = p.types.parameter_at(v.attr), p.types.of(v)
    offset = v.attr - typed.parameter.offset
    if typed.parameter.size * 8 == v.type.bits:
        name = atom(typed.name, own)
        return cast(own, name) if typed.is_recast and not p.exact else name
    if p.exact:
        return Expression(f"*({own}*)((char*)&{typed.name} + {offset})", Binding.PREFIX, own)
    return atom(f"{typed.name}.at{offset}", own)


@spelling(Form.BUILTIN)
def builtin(p: Printer, v: Value) -> Expression:
    return atom(v.attr, c.UNSIGNED if "." in v.attr else p.types.of(v))


@spelling(Op.SPECIAL)
def special(p: Printer, v: Value) -> Expression:
    return atom(_SPECIALS.get(v.attr, v.attr), c.UNSIGNED)


@spelling(Op.SYMBOL)
def symbol(p: Printer, v: Value) -> Expression:
    return atom(identifier(v.attr), p.types.of(v))


@spelling(Form.INPUT)
def argument(p: Printer, v: Value) -> Expression:
    return atom(str(v.attr[1]), p.types.of(v))


@spelling(Form.PHI)
def unnamed_phi(p: Printer, v: Value) -> Expression:
    if v in p.types.addresses.derived and p.name_of(v) is None and (counted := indexing.in_counters(p, v)):
        return counted
    return atom(f"{v.attr[0]}_{v.site:04x}".lower(), p.types.of(v))


@spelling(Form.FUNCTION)
def function(p: Printer, v: Value) -> Expression:
    own = p.types.of(v)
    if p.exact:
        return applied(p, v, v.attr)
    if v.attr == FUSED_EXPONENTIAL:
        return infix(p.operand(v.args[1]), "+", call("expf", own, p.operand(v.args[0])), own)
    if v.attr == "__bfloat162float":
        return cast(own, p.operand(v.args[0]))
    if v.attr in ("__fdiv_rn", "__ddiv_rn", "__frcp_rn", "__drcp_rn"):
        operands = [float_literal(1.0, own), *map(p.operand, v.args)]
        return infix(operands[-2], "/", operands[-1], own)
    return applied(p, v, "sqrt" if v.attr.endswith("sqrt_rn") else v.attr)


@spelling(Form.PAIRWISE)
def pairwise(p: Printer, v: Value) -> Expression:
    type = p.types.of(v)
    return call(v.attr[0], type, *(p.operand(each, type) for each in v.args))


@spelling(Form.CALL)
def called(p: Printer, v: Value) -> Expression:
    given = (p.operand(each) for each in v.args if p.exact or each.op is not Form.INPUT)
    return call(function_identifier(v.attr.name) if v.attr.name else "call_indirect", c.VOID, *given)


@spelling(Form.UNKNOWN)
def unknown(p: Printer, v: Value) -> Expression:
    opcode = next(word for word in v.attr.split() if not word.startswith("@"))
    return applied(p, v, "unknown_" + opcode.replace(".", "_"))


@spelling(Form.RESULT)
def result(p: Printer, v: Value) -> Expression:
    return atom(f"{p.operand(v.args[0]).within(Binding.ATOM)}.{v.attr}", p.types.of(v))


def double_of(pair: Expression, word: int) -> Expression:
    return atom(f"{pair.within(Binding.ATOM)}.{_COMPONENTS[word // 2]}", c.DOUBLE)


@spelling(Op.ITEM)
def item(p: Printer, v: Value) -> Expression:
    words = p.operand(v.args[0])
    if words.type.pointee == c.DOUBLE:
        return call(("low", "high")[v.attr % 2], c.INT, double_of(words, v.attr))
    if words.type.kind == "vector" and words.type.pointee and words.type.size == 16:
        return atom(f"{words.within(Binding.ATOM)}.{_COMPONENTS[v.attr]}", words.type.pointee)
    return atom(f"{words.within(Binding.ATOM)}[{v.attr}]", words.type.pointee or p.types.of(v))
