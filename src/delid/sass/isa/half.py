"""Arithmetic on pairs of binary16 or bfloat16 values."""

from dataclasses import replace
from functools import partial, reduce

from delid.sass.instruction import Immediate
from delid.sass.ir.numbers import FORMATS
from delid.sass.ir.primitives import FloatMode, Op, Rounding, Ty
from delid.sass.isa import operands
from delid.sass.isa.builder import Builder
from delid.sass.isa.expr import Expr, make, number, pack
from delid.sass.isa.floating import comparison, extreme_operation, operation
from delid.sass.isa.integer import combiner
from delid.sass.isa.registry import RECORDED, opcode

_SWIZZLES = {"H1_H0": ("H0", "H1"), "H0_H0": ("H0", "H0"), "H1_H1": ("H1", "H1"), "H0_NH1": ("H1", "H0")}


def _type(i: Builder) -> Ty:
    return Ty.BF16 if i.flag("BF16_V2") else Ty.F16


def _pair(i: Builder, type: Ty) -> list[Expr]:
    """The lower and the upper value. Immediates are printed upper first."""
    if i.next_is(Immediate):
        upper, lower, encoding = i.take(), i.take_a(Immediate), i.instruction.encoding
        return [i.value(lower, type), operands.value(upper, type, encoding and encoding >> 16) or i.reject_operand()]
    operand, swizzle = i.suffixed(*_SWIZZLES, "F32")
    if swizzle == "F32":
        return [make(Op.FLOAT_TO_FLOAT, type, i.value(operand, Ty.F32), attr=FloatMode(Rounding.ZERO))] * 2
    if not isinstance(operand, operands.Decorated) or operand.suffixes:
        i.reject_operand()
    bare = replace(operand, negated=False, absolute=False, inverted=False)
    low, high = (i.value(replace(bare, suffixes=(half,)), type) for half in _SWIZZLES[swizzle or "H1_H0"])
    halves = [make(Op.FNEG, type, low) if swizzle == "H0_NH1" else low, high]
    return [operands.with_signs(operand, half) or i.reject_operand() for half in halves]


def _halves(i: Builder, count: int, type: Ty) -> list[tuple[Expr, ...]]:
    """For each half of the result, its operands."""
    return list(zip(*(_pair(i, type) for _ in range(count)), strict=True))


def _arithmetic(i: Builder, op: Op, count: int) -> None:
    i.hints("MMA")
    d, compute = i.register(), operation(i, op)
    i.write(d, pack(*(compute(*values) for values in _halves(i, count, _type(i)))))


@opcode("HADD2", "HADD2_32I", evidence=RECORDED)
def add(i: Builder) -> None:
    """Add two pairs of 16-bit floats, or widen one to binary32."""
    if not i.flag("F32"):
        _arithmetic(i, Op.FADD, 2)
        return
    d, (a, b) = i.register(), _halves(i, 2, Ty.F16)[0]
    mode = FloatMode(ftz=i.flag("FTZ"), saturate=i.flag("SAT"))
    if a.constant != FORMATS[Ty.F16].sign:
        b = make(Op.FADD, Ty.F16, a, b, attr=mode)
    i.write(d, make(Op.FLOAT_TO_FLOAT, Ty.F32, b, attr=mode))


@opcode("HMUL2", "HMUL2_32I", evidence=RECORDED)
def multiply(i: Builder) -> None:
    """Multiply two pairs of 16-bit floats."""
    _arithmetic(i, Op.FMUL, 2)


@opcode("HFMA2", "HFMA2_32I", evidence=RECORDED)
def multiply_add(i: Builder) -> None:
    """Multiply two pairs of 16-bit floats and add a third; with zero factors, load a constant."""
    _arithmetic(i, Op.FMA, 3)


def _extreme(i: Builder, count: int) -> None:
    d, halves, smallest, choose = i.register(), _halves(i, count, _type(i)), i.predicate(), extreme_operation(i)
    i.write(d, pack(*(reduce(partial(choose, smallest), values) for values in halves)))


@opcode("HMNMX2", evidence=RECORDED)
def extreme(i: Builder) -> None:
    """Minima of two pairs of 16-bit floats if the predicate is true, else maxima."""
    _extreme(i, 2)


@opcode("VHMNMX", evidence=RECORDED)
def extreme_of_three(i: Builder) -> None:
    """Minima of three pairs of 16-bit floats if the predicate is true, else maxima."""
    _extreme(i, 3)


@opcode("HSET2", evidence=RECORDED)
def compare_to_mask(i: Builder) -> None:
    """Compare two pairs of 16-bit floats, giving a mask or 1.0 in each half."""
    type, holds, combine = _type(i), comparison(i), combiner(i)
    true = number(FORMATS[type].one if i.flag("BF") else -1, Ty.B16)
    d, halves, other = i.register(), _halves(i, 2, type), i.predicate()
    i.write(d, pack(*(combine(holds(a, b), other).select(true, 0) for a, b in halves)))


@opcode("HSETP2", evidence=RECORDED)
def compare(i: Builder) -> None:
    """Compare two pairs of 16-bit floats and set a predicate for each half."""
    type, holds, combine = _type(i), comparison(i), combiner(i)
    p, q = i.predicate_output(), i.predicate_output()
    (first, second), other = [holds(a, b) for a, b in _halves(i, 2, type)], i.predicate()
    if i.flag("H_AND"):
        first, second = first & second, ~(first & second)
    i.write(p, combine(first, other))
    i.write(q, combine(second, other))
