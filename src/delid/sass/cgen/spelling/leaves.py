"""Parameters, built-in variables, and values that come from elsewhere."""

from __future__ import annotations

import json
from typing import TYPE_CHECKING

from delid.sass.cgen import c_types as c
from delid.sass.cgen.addresses import function_identifier, identifier
from delid.sass.cgen.expression import Binding, Expression, atom, call, cast, float_literal, infix
from delid.sass.cgen.spelling import indexing
from delid.sass.cgen.spelling.registry import applied, spelling
from delid.sass.idioms.library import FUSED_EXPONENTIAL
from delid.sass.instruction import INSTRUCTION_BYTES
from delid.sass.ir.primitives import Op
from delid.sass.ssa.values import Form, Value

if TYPE_CHECKING:
    from delid.sass.cgen.printer import Printer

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
COMPONENTS = "xyzw"
_SYSTEM_CALLS = {
    "vprintf": ((0, 8), (2, 8)),
    "__assertfail": ((0, 8), (2, 8), (4, 4)),
    "malloc": ((0, 8),),
    "free": ((0, 8),),
}
"""For each argument worth showing: its first register, counted from R4, and its size."""


@spelling(Form.PARAMETER, is_exact=True)
def parameter(p: Printer, v: Value) -> Expression:
    typed, own = p.types.parameter_at(v.attr), p.types.of(v)
    offset = v.attr - typed.parameter.offset
    if typed.parameter.size * 8 == v.type.bits:
        name = atom(typed.name, own)
        return cast(own, name) if typed.is_recast and not p.exact else name
    if p.exact:
        return Expression(f"*({own}*)((char*)&{typed.name} + {offset})", Binding.PREFIX, own)
    return atom(f"{typed.name}.at{offset}", own)


@spelling(Form.BUILTIN, is_exact=True)
def builtin(p: Printer, v: Value) -> Expression:
    return atom(v.attr, c.UNSIGNED if "." in v.attr else p.types.of(v))


@spelling(Op.SPECIAL)
def special(p: Printer, v: Value) -> Expression:
    return atom(_SPECIALS.get(v.attr, v.attr), c.UNSIGNED)


@spelling(Op.SYMBOL)
def symbol(p: Printer, v: Value) -> Expression:
    data = p.types.analysis.code.module.globals.get(v.attr)
    if data is not None and v.attr.startswith("$str"):
        text = data.initial.partition(b"\0")[0].decode(errors="replace")
        return atom(json.dumps(text, ensure_ascii=False).replace("`", "'"), p.types.of(v))
    return atom(identifier(v.attr), p.types.of(v))


@spelling(Form.INPUT)
def argument(p: Printer, v: Value) -> Expression:
    return atom(str(v.attr[1]), p.types.of(v))


@spelling(Form.PHI, is_exact=True)
def unnamed_phi(p: Printer, v: Value) -> Expression:
    if v in p.types.addresses.derived and p.name_of(v) is None and (counted := indexing.in_counters(p, v)):
        return counted
    return atom(f"{v.attr[0]}_{v.site:04x}".lower(), p.types.of(v))


@spelling(Form.FUNCTION)
def function(p: Printer, v: Value) -> Expression:
    own = p.types.of(v)
    if v.attr == FUSED_EXPONENTIAL:
        return infix(p.operand(v.args[1]), "+", call("expf", own, p.operand(v.args[0])), own)
    if v.attr == "__bfloat162float":
        return cast(own, p.operand(v.args[0]))
    if v.attr in ("__fdiv_rn", "__ddiv_rn", "__frcp_rn", "__drcp_rn"):
        operands = [float_literal(1.0, own), *map(p.operand, v.args)]
        return infix(operands[-2], "/", operands[-1], own)
    return applied(p, v, "sqrt" if v.attr.endswith("sqrt_rn") else v.attr)


@spelling(Form.PAIRWISE, is_exact=True)
def pairwise(p: Printer, v: Value) -> Expression:
    type = p.types.of(v)
    return call(v.attr[0], type, *(p.operand(each, type) for each in p.arguments(v)))


@spelling(Form.CALL)
def called(p: Printer, v: Value) -> Expression:
    name = function_identifier(v.attr.name) if v.attr.name else "call_indirect"
    return call(name, c.VOID, *map(p.operand, _arguments(p, v)))


def _arguments(p: Printer, v: Value) -> list[Value]:
    """Without the return address and the registers that hold nothing. A system call's pointers are put together."""
    if v.attr.name in _SYSTEM_CALLS:
        words = v.args
        return [
            p.graph.pack(*words[at : at + 2]) if size == 8 else words[at] for at, size in _SYSTEM_CALLS[v.attr.name]
        ]
    flow, back = p.types.analysis.flow, (v.site or 0) + INSTRUCTION_BYTES
    is_in_kernel = flow.function_of[v.site or 0].kind == "kernel"
    return [each for each in v.args if each.constant != back and not (is_in_kernel and each.op is Form.INPUT)]


@spelling(Form.UNKNOWN)
def unknown(p: Printer, v: Value) -> Expression:
    opcode = next(word for word in v.attr.split() if not word.startswith("@"))
    return applied(p, v, "unknown_" + opcode.replace(".", "_"))


@spelling(Form.RESULT)
def result(p: Printer, v: Value) -> Expression:
    return atom(f"{p.operand(v.args[0]).within(Binding.ATOM)}.{v.attr}", p.types.of(v))


def double_of(pair: Expression, word: int) -> Expression:
    return atom(f"{pair.within(Binding.ATOM)}.{COMPONENTS[word // 2]}", c.DOUBLE)


@spelling(Op.ITEM, is_exact=True)
def item(p: Printer, v: Value) -> Expression:
    words = p.operand(v.args[0])
    if words.type.pointee == c.DOUBLE:
        return call(("low", "high")[v.attr % 2], c.INT, double_of(words, v.attr))
    if words.type.kind == "vector" and words.type.pointee and words.type.size == 16:
        return atom(f"{words.within(Binding.ATOM)}.{COMPONENTS[v.attr]}", words.type.pointee)
    return atom(f"{words.within(Binding.ATOM)}[{v.attr}]", words.type.pointee or p.types.of(v))
