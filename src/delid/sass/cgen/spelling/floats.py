"""Float operations as a reader would write them. Flushing of subnormals is left out; other modes are shown."""

from __future__ import annotations

from typing import TYPE_CHECKING

from delid.sass.cgen import c_types as c
from delid.sass.cgen.expression import Binding, Expression, atom, call, cast, float_literal, infix, prefix
from delid.sass.cgen.spelling import integers
from delid.sass.cgen.spelling.registry import applied, spelling
from delid.sass.ir.primitives import FloatMode, Op, Rounding
from delid.sass.ssa.rules.comparisons import OPPOSITE
from delid.sass.ssa.values import Form, Value

if TYPE_CHECKING:
    from delid.sass.cgen.printer import Printer

ROUNDINGS = {Rounding.NEAREST: "rn", Rounding.ZERO: "rz", Rounding.DOWN: "rd", Rounding.UP: "ru", Rounding.AWAY: "rna"}
TO_WHOLE = {Rounding.NEAREST: "rint", Rounding.ZERO: "trunc", Rounding.DOWN: "floor", Rounding.UP: "ceil"}
_APPROXIMATIONS = {"RCP": "rcp", "RSQ": "rsqrt", "EX2": "exp2", "LG2": "log2", "SIN": "sin_turns", "COS": "cos_turns"}


def _is_negative_constant(value: Value) -> bool:
    return value.op is Op.CONST and bool(value.attr >> value.type.bits - 1)


def _clamped(result: Expression, mode: FloatMode) -> Expression:
    if mode.saturate:
        return call("saturate", result.type, result)
    return call("relu", result.type, result) if mode.relu else result


def _directed(p: Printer, v: Value, name: str) -> Expression:
    return applied(p, v, f"{name}_{ROUNDINGS[v.attr.rounding]}")


@spelling(Op.FADD)
def add(p: Printer, v: Value) -> Expression:
    if v.attr.rounding is not Rounding.NEAREST:
        return _clamped(_directed(p, v, "add"), v.attr)
    left, right = p.arguments(v)
    neutral = (1 << v.type.bits - 1, 0) if v.attr.saturate else (1 << v.type.bits - 1,)
    if left.constant in neutral or right.constant in neutral:
        return _clamped(p.operand(right if left.constant in neutral else left), v.attr)
    if left.op is Op.FNEG and right.op is not Op.FNEG and not _is_negative_constant(right):
        left, right = right, left
    if (right.op is Op.FNEG and p.name_of(right) is None) or _is_negative_constant(right):
        result = infix(p.operand(left), "-", p.operand(p.graph.make(Op.FNEG, v.type, right)), p.types.of(v))
    else:
        result = infix(p.operand(left), "+", p.operand(right), p.types.of(v))
    return _clamped(result, v.attr)


@spelling(Op.FMUL)
def multiply(p: Printer, v: Value) -> Expression:
    if v.attr.rounding is Rounding.NEAREST:
        left, right = p.arguments(v)
        result = infix(p.operand(left), "*", p.operand(right), p.types.of(v))
    else:
        result = _directed(p, v, "mul")
    if v.attr.scale:
        result = infix(result, "*", float_literal(2.0**v.attr.scale, result.type), result.type)
    return _clamped(result, v.attr)


@spelling(Op.FMA)
def fused(p: Printer, v: Value) -> Expression:
    return _clamped(applied(p, v, "fma") if v.attr.rounding is Rounding.NEAREST else _directed(p, v, "fma"), v.attr)


@spelling(Op.FNEG)
def negated(p: Printer, v: Value) -> Expression:
    return prefix("-", p.operand(v.args[0]))


@spelling(Op.FABS)
def magnitude(p: Printer, v: Value) -> Expression:
    return applied(p, v, "abs")


@spelling(Op.FLUSH)
def flushed(p: Printer, v: Value) -> Expression:
    return p.operand(v.args[0])


@spelling(Op.FMIN, Op.FMAX)
def extreme(p: Printer, v: Value) -> Expression:
    return applied(p, v, v.op.name[1:].lower() + ("_nan" if v.attr else ""))


@spelling(Op.ROUND)
def whole(p: Printer, v: Value) -> Expression:
    return applied(p, v, TO_WHOLE.get(v.attr.rounding, "round"))


@spelling(Op.FLOAT_TO_FLOAT, Op.INT_TO_FLOAT)
def to_float(p: Printer, v: Value) -> Expression:
    mode = v.attr if v.op is Op.FLOAT_TO_FLOAT else v.attr.mode
    operand = p.operand(v.args[0]) if v.op is Op.FLOAT_TO_FLOAT else p.with_sign(v.args[0], v.attr.signed)
    if mode.rounding is Rounding.NEAREST and v.type.label != "tf32":
        return _clamped(operand if operand.type == p.types.of(v) else cast(p.types.of(v), operand), mode)
    return _clamped(call(f"to_{v.type.label}_{ROUNDINGS[mode.rounding]}", p.types.of(v), operand), mode)


@spelling(Op.FLOAT_TO_INT)
def to_integer(p: Printer, v: Value) -> Expression:
    is_signed, mode = v.attr
    if axis := _cluster_axis(v.args[0]):
        return atom(f"clusterIdx.{axis}", c.UNSIGNED)
    operand = p.operand(v.args[0])
    if mode.rounding is not Rounding.ZERO:
        operand = call(TO_WHOLE.get(mode.rounding, "round"), operand.type, operand)
    return cast(c.integer(v.type.bits // 8, is_signed), operand)


def _cluster_axis(product: Value) -> str | None:
    """The compiler finds a cluster's index by a reciprocal that the driver supplies, and that source cannot read."""
    if product.op is not Op.FMUL:
        return None
    leaves = (each.args[0] for each in product.args if each.op in (Op.INT_TO_FLOAT, Op.BITCAST))
    names = {each.attr for each in leaves if each.op is Form.BUILTIN}
    return next((axis for axis in "xyz" if names == {f"blockIdx.{axis}", f"inverse_clusterDim.{axis}"}), None)


@spelling(Op.MUFU)
def approximation(p: Printer, v: Value) -> Expression:
    function, dot, variant = v.attr.partition(".")
    return applied(p, v, _APPROXIMATIONS.get(function, function.lower()) + dot.replace(".", "_") + variant.lower())


@spelling(Op.DIVISION_CHECK)
def division_check(p: Printer, v: Value) -> Expression:
    return applied(p, v, "needs_slow_division")


@spelling(Op.COMPARE)
def comparison(p: Printer, v: Value) -> Expression:
    if not v.args[0].type.is_float:
        return integers.comparison(p, v)
    relation = v.attr.relation
    left, right = map(p.operand, v.args)
    if relation in ("nan", "num"):
        is_single = v.args[0] is v.args[1] or v.args[1].op is Op.CONST
        test = call("isnan", c.BOOL, left) if is_single else call("isunordered", c.BOOL, left, right)
        return test if relation == "nan" else prefix("!", test)
    # C's own != is true on NaN, and its other comparisons are false.
    if v.attr.unordered == (relation == "ne"):
        return infix(left, integers.RELATIONS[relation], right, c.BOOL)
    if relation in ("eq", "ne"):
        differ = call("islessgreater", c.BOOL, left, right)
        return differ if relation == "ne" else prefix("!", differ)
    opposite = infix(left, integers.RELATIONS[OPPOSITE[relation]], right, c.BOOL)
    return prefix("!", atom(opposite.within(Binding.ATOM), c.BOOL))
