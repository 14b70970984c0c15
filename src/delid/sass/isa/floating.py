"""Arithmetic and comparisons in binary32 and binary64."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial, reduce

from delid.core.evidence import measured
from delid.sass.instruction import Immediate, RegisterOperand
from delid.sass.ir.numbers import FORMATS
from delid.sass.ir.primitives import Comparison, FloatMode, Op, Rounding, Ty
from delid.sass.isa.builder import Builder
from delid.sass.isa.expr import ALWAYS, NEVER, Expr, make, number
from delid.sass.isa.integer import combiner
from delid.sass.isa.registry import COMPILED, RECORDED, opcode

ROUNDINGS = {rounding.value: rounding for rounding in Rounding}
_SCALES = {"D8": -3, "D4": -2, "D2": -1, "M2": 1, "M4": 2, "M8": 3}
_ORDERED = {name.upper(): Comparison(name) for name in ("eq", "ne", "lt", "le", "gt", "ge")}
_COMPARISONS = {
    **_ORDERED,
    **{name + "U": replace(comparison, unordered=True) for name, comparison in _ORDERED.items()},
    "NAN": Comparison("nan"),
    "NUM": Comparison("num"),
}
_MUFU_FUNCTIONS = ("RCP", "RSQ", "SQRT", "EX2", "LG2", "SIN", "COS", "TANH")


def operation(i: Builder, op: Op) -> Callable[..., Expr]:
    """An addition, multiplication or FMA, as the instruction's modifiers vary it."""
    zero_wins = op is not Op.FADD and i.flag("FMZ")
    rounding, scale = i.choice(ROUNDINGS, Rounding.NEAREST), i.choice(_SCALES, 0) if i.opcode == "FMUL" else 0
    mode = FloatMode(rounding, i.flag("FTZ") or zero_wins, i.flag("SAT"), i.flag("RELU"), scale=scale)

    def compute(a: Expr, b: Expr, *c: Expr) -> Expr:
        if zero_wins:
            a_zero, b_zero = (make(Op.COMPARE, Ty.PRED, x, x.like(0), attr=Comparison("eq", ftz=True)) for x in (a, b))
            a, b = ((a_zero | b_zero).select(x.like(0), x) for x in (a, b))
        return make(op, a.type, a, b, *c, attr=mode)

    return compute


def _type(i: Builder) -> Ty:
    return Ty.F64 if i.opcode.startswith("D") else Ty.F32


@opcode("FADD", "DADD", "UFADD", "FADD32I", evidence=RECORDED)
def add(i: Builder) -> None:
    """Add two floats."""
    i.write(i.register(), operation(i, Op.FADD)(*i.sources(2, _type(i))))


@opcode("FMUL", "DMUL", "UFMUL", "FMUL32I", evidence=RECORDED)
def multiply(i: Builder) -> None:
    """Multiply two floats."""
    i.write(i.register(), operation(i, Op.FMUL)(*i.sources(2, _type(i))))


@opcode("FFMA", "DFMA", "UFFMA", "FFMA32I", evidence=RECORDED)
def multiply_add(i: Builder) -> None:
    """Multiply two floats and add a third, rounding once."""
    i.write(i.register(), operation(i, Op.FMA)(*i.sources(3, _type(i))))


def _pair(i: Builder) -> list[Expr]:
    operand, layout = i.suffixed("F32x2.HI_LO", "F32x2.LO_HI", "F32")
    if layout in (None, "F32"):
        return [i.value(operand, Ty.F32)] * 2
    if not isinstance(operand, RegisterOperand):
        i.reject_operand()
    values = [i.value(replace(operand, register=operand.register.after(index)), Ty.F32) for index in range(2)]
    return values if layout == "F32x2.HI_LO" else values[::-1]


@opcode("FADD2", "FMUL2", "FFMA2", evidence=COMPILED)
def paired(i: Builder) -> None:
    """FADD, FMUL or FFMA on two pairs of floats at once."""
    op = {"FADD2": Op.FADD, "FMUL2": Op.FMUL, "FFMA2": Op.FMA}[i.opcode]
    d, compute, pairs = i.register(), operation(i, op), [_pair(i) for _ in range(3 if op is Op.FMA else 2)]
    i.write_words(d, [compute(*values) for values in zip(*pairs, strict=True)])


def _flushed(value: Expr, ftz: bool) -> Expr:
    return make(Op.FLUSH, value.type, value) if ftz else value


def extreme_operation(i: Builder) -> Callable[[Expr, Expr, Expr], Expr]:
    """A minimum or a maximum, as a predicate chooses and the instruction's modifiers vary it."""
    ftz, nan_wins, xor_sign = i.flag("FTZ"), i.flag("NAN"), i.flag("XORSIGN")

    def compute(smallest: Expr, a: Expr, b: Expr) -> Expr:
        x, y = _flushed(a, ftz), _flushed(b, ftz)
        result = smallest.select(*(make(op, a.type, x, y, attr=nan_wins) for op in (Op.FMIN, Op.FMAX)))
        if not xor_sign:
            return result
        sign = FORMATS[a.type].sign
        signs = [(each.argument_of(Op.FABS) or each).bits for each in (a, b)]
        signed = result.bits & ~sign | (signs[0] ^ signs[1]) & sign
        return is_nan(result).select(result, signed.bitcast(a.type))

    return compute


def is_nan(value: Expr) -> Expr:
    return make(Op.COMPARE, Ty.PRED, value, value, attr=Comparison("nan"))


@opcode("FMNMX", "UFMNMX", evidence=RECORDED)
def extreme(i: Builder) -> None:
    """Minimum of two floats if the predicate is true, else maximum."""
    d, (a, b) = i.register(), i.sources(2, Ty.F32)
    i.write(d, extreme_operation(i)(i.predicate(), a, b))


@opcode("FMNMX3", evidence=COMPILED)
def extreme_of_three(i: Builder) -> None:
    """Minimum of three floats if the predicate is true, else maximum."""
    d, values, smallest, choose = i.register(), i.sources(3, Ty.F32), i.predicate(), extreme_operation(i)
    i.write(d, reduce(partial(choose, smallest), values))


@opcode("FSEL", "UFSEL", evidence=RECORDED)
def select(i: Builder) -> None:
    """The first float if the predicate is true, else the second."""
    d, (a, b) = i.register(), i.sources(2, Ty.F32)
    i.write(d, _flushed(i.predicate().select(a, b), i.flag("FTZ")))


def comparison(i: Builder) -> Callable[[Expr, Expr], Expr]:
    ftz, name = i.flag("FTZ"), i.one_of(*_COMPARISONS, "F", "T")
    if name in ("F", "T"):
        return lambda a, b: ALWAYS if name == "T" else NEVER
    return lambda a, b: make(Op.COMPARE, Ty.PRED, a, b, attr=replace(_COMPARISONS[name], ftz=ftz))


@opcode("FSETP", "DSETP", "UFSETP", evidence=RECORDED)
def compare(i: Builder) -> None:
    """Compare two floats and set a predicate."""
    combine, p, q = combiner(i), i.predicate_output(), i.predicate_output()
    (a, b), other = i.sources(2, _type(i)), i.predicate()
    if i.opcode == "DSETP" and (wanted := i.one_of("MIN", "MAX", default="")):
        best = make(Op.FMIN if wanted == "MIN" else Op.FMAX, Ty.F64, a, b, attr=False)
        first_wins = best.bits.compare("eq", a.bits) if wanted == "MIN" else best.bits.compare("ne", b.bits)
        i.write(p, combine(first_wins & ~is_nan(a), other))
        i.write(q, is_nan(a) & is_nan(b))
        return
    holds = comparison(i)(a, b)
    i.write(p, combine(holds, other))
    i.write(q, combine(~holds, other))


@opcode("FSET", "UFSET", evidence=RECORDED)
def compare_to_float(i: Builder) -> None:
    """Compare two floats, giving 1.0 or 0.0."""
    i.require("BF")
    d, holds = i.register(), comparison(i)(*i.sources(2, Ty.F32))
    i.write(d, combiner(i)(holds, i.predicate()).select(number(FORMATS[Ty.F32].one, Ty.F32), 0))


@opcode("FCHK", evidence=RECORDED)
def check_division(i: Builder) -> None:
    """Whether a division needs the slow path, because an operand or the quotient is extreme."""
    i.write(i.register("P"), make(Op.DIVISION_CHECK, Ty.PRED, *i.sources(2, Ty.F32)))


@opcode("MUFU", evidence=measured("H200, on every input"))
def special_function(i: Builder) -> None:
    """Approximate a reciprocal, root, exponential, logarithm, sine, cosine or tanh from a table."""
    name, d = i.one_of(*_MUFU_FUNCTIONS, "RCP64H", "RSQ64H"), i.register()
    if name not in _MUFU_FUNCTIONS:
        upper = i.source(Ty.F64).bits.high if i.next_is(Immediate) else i.source(Ty.F32).bits
        i.write(d, make(Op.MUFU, Ty.B32, upper, attr=name))
    elif (type := i.choice({"F16": Ty.F16, "BF16": Ty.BF16}, Ty.F32)) is Ty.F32:
        i.write(d, make(Op.MUFU, type, i.source(type), attr=name))
    else:
        i.write(d, make(Op.MUFU, Ty.B32, i.source(type).bits.resize(Ty.B32), attr=f"{name}.{type.name}"))
