"""Operations that have no instruction of their own, or that share one."""

import math
import re
from collections.abc import Iterator, Mapping

from delid.sass.cgen import c_types as c
from delid.sass.cgen.expression import Binding, float_of, infix
from delid.sass.explain.result import Idiom, Role
from delid.sass.explain.study import Study
from delid.sass.explain.subjects import plain
from delid.sass.idioms.library import FUSED_EXPONENTIAL
from delid.sass.idioms.rounded import resemblances
from delid.sass.ir.primitives import Op, Ty
from delid.sass.ir.traits import FLOAT_ARITHMETIC
from delid.sass.ssa.values import Form, Value

_IEEE = (
    "A table estimate (MUFU) is refined by FMAs to the correctly rounded result. Extreme operands call a slow routine."
)
_EXP = "The argument times log2(e) is split in two: a shift makes the whole power of two, and MUFU.EX2 the rest."
_LOG = "Integer steps split off the exponent, and a polynomial gives the logarithm of the rest."
_SINE = "Multiples of π/2 are taken off, and a polynomial follows. Angles above 105,615 take a slow path with a table."
_RESCALED = "MUFU flushes subnormals, so such operands are scaled before and after it."
_UNPROVED = (
    "The last steps look like that operation. But the rest, its guard or the routine that it calls is not what the "
    "compiler is known to make of it, so the code is shown as it is and may compute something else."
)
_FUNCTIONS = {
    "expf": ("exp", "Exponential", _EXP),
    FUSED_EXPONENTIAL: ("exp", "Exponential", _EXP + " Its last product is fused into the sum."),
    "__expf": ("exp", "Fast exponential", f"A product with log2(e), then MUFU.EX2. {_RESCALED}"),
    "exp2f": ("exp2", "Power of two", f"MUFU.EX2. {_RESCALED}"),
    "__logf": ("log", "Fast logarithm", f"MUFU.LG2, times ln(2). {_RESCALED}"),
    "__log2f": ("log", "Fast logarithm", f"MUFU.LG2. {_RESCALED}"),
    **dict.fromkeys(("logf", "log2f", "log10f"), ("logarithm", "Logarithm", _LOG)),
    "tanhf": ("tanh", "Hyperbolic tangent", "A polynomial for small operands, and MUFU.EX2 and MUFU.RCP for others."),
    "erff": ("erf", "Error function", "One of two polynomials, by the operand's size. MUFU.EX2 finishes the second."),
    **dict.fromkeys(("sinf", "cosf"), ("exact-sine", "Sine or cosine", _SINE)),
    "powf": ("power", "Power", "A logarithm in two floats, times the exponent, then a power of two and special cases."),
    "rsqrtf": ("rsqrt", "Reciprocal square root", f"MUFU.RSQ, which is approximate. {_RESCALED}"),
    **dict.fromkeys(
        ("__sinf", "__cosf"),
        ("sine", "Fast sine or cosine", "MUFU takes turns, so the angle is first multiplied by 1/(2π)."),
    ),
    **dict.fromkeys(("__fdiv_rn", "__ddiv_rn"), ("float-division", "Float division", _IEEE)),
    **dict.fromkeys(("__frcp_rn", "__drcp_rn"), ("float-division", "Float reciprocal", _IEEE)),
    **dict.fromkeys(("__fsqrt_rn", "__dsqrt_rn"), ("square-root", "Square root", _IEEE)),
}
_CALL = re.compile(r"\b([A-Za-z_]\w*)\s*\(")
_CALLS_WITHOUT_FMA = re.compile(
    r"if|for|while|_*(f?max|f?min|fabs|exp2?|r?sqrt|shfl\w*|ldg|\w*2float|float2\w*)f?|float"
)
_WIDE_OPERATIONS = (Op.ADD, Op.SUB, Op.MUL, Op.NEG, Op.SHL, Op.LSHR, Op.ASHR, Op.COMPARE)


def find(study: Study, roles: Mapping[int, Role]) -> Iterator[Idiom]:
    yield from _resembling(study)
    for value in study.values:
        if value.op is Form.FUNCTION and value.attr in _FUNCTIONS:
            code, title, detail = _FUNCTIONS[value.attr]
            yield Idiom(code, title, study.addresses_of(value), study.text(value), detail, study.text(value))
        elif value.op in (Form.DIVIDE, Form.REMAINDER):
            yield _division(study, value)
        elif value.op is Op.FMA:
            yield _fused(study, value)
        elif value.op is Op.MUFU:
            yield _approximation(study, value)
        elif value.op in _WIDE_OPERATIONS and value.args[0].type is Ty.B64 and value in study.makers:
            yield from _wide(study, value)
        if value.type is Ty.F64 and value.op in FLOAT_ARITHMETIC:
            detail = "Most GPUs outside data centres run it at 1/32 or 1/64 of the rate of `float`."
            yield Idiom("fp64", "Double precision", study.addresses_of(value), study.text(value), detail)


def _resembling(study: Study) -> Iterator[Idiom]:
    looks = resemblances(study.analysis.graph)
    for phi in (each for each in study.analysis.phi_of.values() if each.value in study.needed):
        if like := looks.get((phi.value.site or 0, frozenset(phi.incoming.values()))):
            title, text = f"Resembles a {_FUNCTIONS[like.attr][1].lower()}", study.text(like)
            yield Idiom("resembles", title, study.addresses_of(*phi.incoming.values()), text, _UNPROVED)


def _division(study: Study, value: Value) -> Idiom:
    addresses, text, divisor = study.addresses_of(value), study.text(value), value.args[1].constant
    if divisor is None:
        detail = "There is no divide instruction. A float reciprocal gives an estimate, which integer steps correct."
        if value.type is Ty.B64:
            detail += " Operands wider than 32 bits call a slow routine."
        return Idiom("integer-division", "Integer division", addresses, text, detail, text)
    if divisor.bit_count() == 1:
        detail = "A shift, after a correction that makes negative numbers round toward zero. Unsigned needs none."
    else:
        detail = "The upper half of a product with a fixed-point reciprocal, and a shift."
    return Idiom("division-by-constant", "Division by a constant", addresses, text, detail, text)


def _fused(study: Study, value: Value) -> Idiom:
    """It is called a contraction only where the source's line shows a product and a sum, and nothing to hide an FMA."""
    addresses = study.addresses_of(value)
    line = study.source.line(study.instruction(addresses[0]).source) if addresses else ""
    is_contracted = (
        "*" in line and re.search(r"[-+]", line) and all(map(_CALLS_WITHOUT_FMA.fullmatch, _CALL.findall(line)))
    )
    a, b, addend = (study.printer.operand(each).within(Binding.PREFIX) for each in value.args)
    detail = "What `a * b + c` is contracted to. The product is not rounded, which can change the result."
    other = plain(value.args[2].args[0]) if value.args[2].op is Op.FNEG else plain(value.args[2])
    if other.op is Op.FMUL and {*map(plain, other.args)} & {*map(plain, value.args[:2])}:
        detail += " Its addend is a like product that is rounded, so equal products do not cancel."
    code, title = ("fma-contraction", "FMA contraction") if is_contracted else ("fma", "Fused multiply-add")
    return Idiom(code, title, addresses, study.text(value), detail, f"{a} * {b} + {addend}")


def _is_log2_e(value: Value) -> bool:
    number = float_of(value.attr, c.FLOAT) if value.op is Op.CONST and value.type is Ty.F32 else None
    return number is not None and math.isclose(abs(number), math.log2(math.e), rel_tol=2e-7)


def _approximation(study: Study, value: Value) -> Idiom:
    operand, users = plain(value.args[0]), study.analysis.users[value]
    if value.attr == "EX2" and operand.op is Op.FMUL and any(map(_is_log2_e, operand.args)):
        return _fast_exponential(study, value, operand)
    if value.attr == "RCP" and users and all(each.op is Op.FMUL for each in users):
        return _fast_division(study, value, users[0])
    detail = "The special-function unit interpolates it from a table. It is not correctly rounded."
    return Idiom("approximation", "Hardware approximation", study.addresses_of(value), study.text(value), detail)


def _fast_exponential(study: Study, power: Value, product: Value) -> Idiom:
    x, factor = sorted(product.args, key=_is_log2_e)
    argument = study.analysis.graph.make(Op.FNEG, x.type, x) if factor.attr >> 31 else x
    detail = "The hardware only has a power of two, MUFU.EX2, so the argument is first multiplied by log2(e)."
    usual = f"__expf({study.printer.text(argument)})"
    return Idiom("exp", "Fast exponential", study.addresses_of(product, power), study.text(power), detail, usual)


def _fast_division(study: Study, reciprocal: Value, product: Value) -> Idiom:
    dividend = product.args[product.args[0] is reciprocal]
    usual = infix(study.printer.operand(dividend), "/", study.printer.operand(reciprocal.args[0]), c.FLOAT).text
    detail = "A product with an approximate reciprocal, as under fast math. It is not correctly rounded."
    addresses = study.addresses_of(reciprocal, product)
    return Idiom("float-division", "Fast float division", addresses, study.text(product), detail, usual)


def _wide(study: Study, value: Value) -> Iterator[Idiom]:
    makers = study.makers[value]
    modifiers, is_address = study.instruction(makers[0]).modifiers, study.types.of(value).kind == "pointer"
    halves = (subject for each in makers for subject in study.subjects[each] if subject.part != "whole")
    if is_address and len(makers) == 1 and "WIDE" in modifiers:
        detail = "One IMAD.WIDE scales a 32-bit index by the element's size and adds it to a 64-bit pointer."
        yield Idiom("wide-address", "Address in one instruction", tuple(makers), study.text(value), detail)
    elif "EX" in modifiers or any(halves):
        detail = "Registers hold 32 bits, so it is done in halves."
        if value.op in (Op.ADD, Op.SUB, Op.COMPARE):
            detail += " A predicate links the lower to the upper."
        addresses = {*makers, *(lower for each in makers for lower in _carrying_into(study, each))}
        yield Idiom("64-bit", "64-bit arithmetic", tuple(sorted(addresses)), study.text(value), detail)


def _carrying_into(study: Study, address: int) -> Iterator[int]:
    guard = study.instruction(address).guard
    for register, producers in study.dependencies.producers[address].items():
        if register.is_predicate and not (guard and guard.register == register):
            yield from producers
