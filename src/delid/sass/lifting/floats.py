"""Float arithmetic, in words that leave the compiler no choice of rounding, flushing or contraction."""

import math

from delid.sass.cgen import c_types as c
from delid.sass.cgen.c_types import CType
from delid.sass.cgen.expression import Expression, atom, call, cast, infix, integer_literal, prefix
from delid.sass.cgen.spelling import integers
from delid.sass.cgen.spelling.floats import ROUNDINGS
from delid.sass.cgen.spelling.integers import RELATIONS
from delid.sass.idioms.library import FUSED_EXPONENTIAL
from delid.sass.ir.evaluate import apply
from delid.sass.ir.floats import FAST_DIVISION
from delid.sass.ir.numbers import FORMATS, decode
from delid.sass.ir.primitives import FloatMode, Op, Rounding, Ty
from delid.sass.lifting.lanes import vote
from delid.sass.lifting.printer import CudaPrinter, exact
from delid.sass.ssa.rules.comparisons import OPPOSITE
from delid.sass.ssa.values import Form, Value

PLAIN = FloatMode()
_STEMS: dict[Op | Form, str] = {Op.FADD: "add", Op.FMUL: "mul", Op.FMA: "fma"}
_INTRINSICS: dict[Ty, dict[Op | Form, str]] = {
    Ty.F32: {Op.FADD: "fadd", Op.FMUL: "fmul", Op.FMA: "fmaf"},
    Ty.F64: {Op.FADD: "dadd", Op.FMUL: "dmul", Op.FMA: "fma"},
}
_HALF_FUNCTIONS: dict[Op | Form, str] = {Op.FADD: "__hadd_rn", Op.FMUL: "__hmul_rn", Op.FMA: "__hfma"}
_PASSING_ON = (Op.BITCAST, Op.FNEG, Op.FABS, Op.SELECT, Form.PHI)
_COMPUTING = (
    *_STEMS,
    Op.FMIN,
    Op.FMAX,
    Op.COMPARE,
    Op.ROUND,
    Op.FLOAT_TO_INT,
    Op.FLOAT_TO_FLOAT,
    Op.MUFU,
    Form.FUNCTION,
)
_APPROXIMATIONS = {"RSQ": "rsqrt"}
_PLAIN_NAMES = {"__fsqrt_rn": "sqrtf", "__dsqrt_rn": "sqrt"}


def own_type(v: Value) -> CType:
    return c.FLOATS[v.type]


def operands(p: CudaPrinter, v: Value) -> list[Expression]:
    is_computing = v.op in _COMPUTING
    return [_computed_with(p, each) if is_computing else p.operand(each, own_type(each)) for each in p.arguments(v)]


def _computed_with(p: CudaPrinter, value: Value) -> Expression:
    """Arithmetic drops a NaN's payload, so here a sign can change as in C++, even if another use needs the bits.

    That also avoids a fault of ptxas 13.5, which can fold a mask into an FADD after overwriting its operand.
    """
    if value.type is Ty.F32 and value.op in (Op.FNEG, Op.FABS) and not _only_computed_with(p, value):
        return _signed(p, value)
    return p.operand(value, own_type(value))


def flushed(p: CudaPrinter, value: Expression) -> Expression:
    bits = c.integer(value.type.size, signed=False)
    exponent = {c.HALF: 0x7C00, c.BFLOAT: 0x7F80, c.FLOAT: 0x7F800000}[value.type]
    own = p.converted(atom("x", value.type), bits).text
    sign = p.converted(atom(f"{own} & {1 << 8 * value.type.size - 1:#x}", bits), value.type).text
    return p.helper("flush_subnormal", value.type, {"x": value}, f"return {own} & {exponent:#x} ? x : {sign};")


def _may_be_added(p: CudaPrinter, product: Value) -> bool:
    """Whether the compiler might see a product as a term of a sum, and fuse the two."""
    seen, pending = {product}, [product]
    while pending:
        for user in p.analysis.users.get(pending.pop(), ()):
            if user.op is Op.FADD or user.attr == FUSED_EXPONENTIAL or user.op is Form.CALL:
                return True
            if user.op is Op.STORE and user.attr.space != "global":
                return True
            if user.op in _PASSING_ON and user not in seen:
                seen.add(user)
                pending.append(user)
    return False


def _is_one(value: Value) -> bool:
    return value.op is Op.CONST and value.attr & ~FORMATS[value.type].sign == FORMATS[value.type].one


@exact(*_STEMS)
def arithmetic(p: CudaPrinter, v: Value) -> Expression:
    mode, type = v.attr, own_type(v)
    if mode.scale:
        return _scaled_product(p, v)
    if v.type in (Ty.F16, Ty.BF16) and mode == PLAIN:
        return call(_HALF_FUNCTIONS[v.op], type, *operands(p, v))
    if v.type in (Ty.F16, Ty.BF16) or mode.ftz:
        return p.instruction(mnemonic(_STEMS[v.op], mode, v.type.label), type, *operands(p, v))
    result = (_with_operator(p, v) if mode.rounding is Rounding.NEAREST else None) or _intrinsic(p, v)
    return call("__saturatef", type, result) if mode.saturate else result


def mnemonic(stem: str, mode: FloatMode, *types: str) -> str:
    flags = {"ftz": mode.ftz, "sat": mode.saturate, "satfinite": mode.finite, "relu": mode.relu}
    return ".".join([stem, mode.rounding.lower(), *(name for name, is_set in flags.items() if is_set), *types])


def _intrinsic(p: CudaPrinter, v: Value) -> Expression:
    stem = _INTRINSICS[v.type][v.op]
    is_standard = v.op is Op.FMA and v.attr.rounding is Rounding.NEAREST
    return call(stem if is_standard else f"__{stem}_{ROUNDINGS[v.attr.rounding]}", own_type(v), *operands(p, v))


def _with_operator(p: CudaPrinter, v: Value) -> Expression | None:
    type, sign = own_type(v), FORMATS[v.type].sign
    if v.op is Op.FMA:
        return None
    left, right = p.arguments(v)
    if v.op is Op.FMUL:
        return (
            None
            if _is_one(left) or _is_one(right) or _may_be_added(p, v)
            else infix(_computed_with(p, left), "*", _computed_with(p, right), type)
        )
    if sign in (left.constant, right.constant):
        # Adding -0 is how the compiler writes a negation or a magnitude that stands alone.
        other = right if left.constant == sign else left
        return _signed(p, other) if other.op in (Op.FNEG, Op.FABS) else None
    if left.op is Op.FNEG and right.op is not Op.FNEG and v.type is Ty.F32 and not (right.constant or 0) & sign:
        left, right = right, left
    if right.op is Op.FNEG or (right.constant or 0) & sign:
        return infix(_computed_with(p, left), "-", _computed_with(p, p.graph.make(Op.FNEG, v.type, right)), type)
    return infix(_computed_with(p, left), "+", _computed_with(p, right), type)


def _scaled_product(p: CudaPrinter, v: Value) -> Expression:
    """The product of two floats and a power of two is exact in a double, so this too rounds only once."""
    a, b = (flushed(p, each) if v.attr.ftz else each for each in operands(p, v))
    rounding = ROUNDINGS[v.attr.rounding]
    result = p.helper(
        f"scaled_product_{rounding}",
        c.FLOAT,
        {"a": a, "b": b, "scale": atom(repr(2.0**v.attr.scale), c.DOUBLE)},
        f"return __fadd_rn(__double2float_{rounding}((double)a * b * scale), -0.0f);",
    )
    result = flushed(p, result) if v.attr.ftz else result
    return call("__saturatef", c.FLOAT, result) if v.attr.saturate else result


def _signed(p: CudaPrinter, v: Value) -> Expression:
    (operand,) = operands(p, v)
    if v.type in (Ty.F16, Ty.BF16):
        return call("__hneg" if v.op is Op.FNEG else "__habs", operand.type, operand)
    return (
        prefix("-", operand)
        if v.op is Op.FNEG
        else call("fabsf" if v.type is Ty.F32 else "fabs", operand.type, operand)
    )


def _only_computed_with(p: CudaPrinter, v: Value) -> bool:
    users = p.analysis.users.get(v, ())
    return v not in p.analysis.returned and all(
        user.op in _COMPUTING or (user.op in (Op.FNEG, Op.FABS, Op.FLUSH) and _only_computed_with(p, user))
        for user in users
    )


@exact(Op.FNEG, Op.FABS)
def sign(p: CudaPrinter, v: Value) -> Expression:
    """C++ does not say what these do to the bits of a NaN. So where the bits are kept, they are worked on as bits."""
    if _only_computed_with(p, v) and v.attr is not False:
        return _signed(p, v)
    bits, top = c.integer(v.type.bits // 8, signed=False), FORMATS[v.type].sign
    symbol, mask = ("^", top) if v.op is Op.FNEG else ("&", top - 1)
    changed = infix(p.operand(v.args[0], bits), symbol, integer_literal(mask, bits, as_mask=True), bits)
    return p.converted(changed, own_type(v))


@exact(Op.FLUSH)
def flush(p: CudaPrinter, v: Value) -> Expression:
    return flushed(p, *operands(p, v))


@exact(Op.FMIN, Op.FMAX)
def extreme(p: CudaPrinter, v: Value) -> Expression:
    stem, type = "min" if v.op is Op.FMIN else "max", own_type(v)
    suffix = "_nan" if v.attr else ""
    is_flushing = any(each.op is Op.FLUSH for each in v.args) and all(
        each.op is Op.FLUSH or _is_flushed_constant(p, each) for each in v.args
    )
    if v.type is Ty.F32 and (is_flushing or v.attr):
        arguments = (p.operand(each.args[0] if is_flushing and each.op is Op.FLUSH else each, type) for each in v.args)
        code = f"{stem}{'.ftz' if is_flushing else ''}{'.NaN' if v.attr else ''}.f32 %0, %1, %2;"
        return p.ptx(f"{'ftz' if is_flushing else 'ptx'}::f{stem}f{suffix}", code, type, *arguments)
    name = {Ty.F32: f"f{stem}f", Ty.F64: f"f{stem}"}.get(v.type) or f"__h{stem}{suffix}"
    return call(name, type, *operands(p, v))


def _is_flushed_constant(p: CudaPrinter, value: Value) -> bool:
    return value.op is Op.CONST and p.graph.make(Op.FLUSH, value.type, value) is value


@exact(Op.COMPARE)
def comparison(p: CudaPrinter, v: Value) -> Expression:
    if not v.args[0].type.is_float:
        return vote(p, v) or integers.comparison(p, v)
    how = v.attr
    is_single = v.args[0] is v.args[1] or (
        v.args[1].op is Op.CONST and how.relation in ("nan", "num") and not _is_nan(v.args[1])
    )
    values = [_computed_with(p, each) for each in v.args[: 1 if is_single and how.relation in ("nan", "num") else 2]]
    if how.ftz and _flushing_matters(v):
        values = [
            each if value.op is Op.CONST and _is_flushed_constant(p, value) else flushed(p, each)
            for each, value in zip(values, v.args, strict=True)
        ]
    if how.relation in ("nan", "num"):
        tests = [call("isnan" if each.type.size >= 4 else "__hisnan", c.BOOL, each) for each in values]
        either = tests[0] if len(tests) == 1 else infix(tests[0], "||", tests[1], c.BOOL)
        return either if how.relation == "nan" else prefix("!", either)
    # C's own != is true on NaN, and its other comparisons are false.
    if how.unordered == (how.relation == "ne"):
        return infix(values[0], RELATIONS[how.relation], values[1], c.BOOL)
    if how.relation in ("eq", "ne"):
        differ = p.helper("differ", c.BOOL, dict(zip("ab", values, strict=True)), "return a < b || a > b;")
        return differ if how.relation == "ne" else prefix("!", differ)
    return prefix("!", infix(values[0], RELATIONS[OPPOSITE[how.relation]], values[1], c.BOOL))


def _is_nan(constant: Value) -> bool:
    return math.isnan(decode(constant.type, constant.attr))


def _flushing_matters(test: Value) -> bool:
    """Not against a normal number, which lies on the same side of zero and of every subnormal."""
    bound = test.args[1]
    is_normal = bound.op is Op.CONST and bound.type is Ty.F32 and bound.attr & 0x7F800000
    return test.attr.relation not in ("nan", "num") and not is_normal


@exact(Op.MUFU)
def approximation(p: CudaPrinter, v: Value) -> Expression:
    name, _, narrow = v.attr.partition(".")
    if v.args[0].op is Op.CONST:
        # The compiler would fold it to the exact result, which the table does not always give.
        return p.literal(apply(Op.MUFU, v.type, v.attr, v.type, [v.args[0].attr]), v.type, None)
    if name.endswith("64H"):
        upper = call("__hiloint2double", c.DOUBLE, p.integer(v.args[0]), "0")
        result = p.instruction(f"{_ptx_name(name[:3])}.approx.ftz.f64", c.DOUBLE, upper)
        return call("__double2hiint", c.INT, result)
    if narrow:
        return _narrow_approximation(p, v, name, Ty[narrow])
    (operand,) = operands(p, v)
    if name in ("SIN", "COS"):
        return p.gap(v, "PTX has no sine or cosine of an angle in turns")
    if name == "TANH":
        return call("__tanhf", c.FLOAT, operand)
    return p.instruction(f"{_ptx_name(name)}.approx.ftz.f32", c.FLOAT, operand)


def _ptx_name(name: str) -> str:
    return _APPROXIMATIONS.get(name, name.lower())


def _narrow_approximation(p: CudaPrinter, v: Value, name: str, type: Ty) -> Expression:
    if name not in ("EX2", "TANH"):
        return p.gap(v, "PTX has no such approximation of a 16-bit float")
    short = c.integer(2, signed=False)
    flushes = ".ftz" if name == "EX2" and type is Ty.BF16 else ""
    result = p.instruction(f"{name.lower()}.approx{flushes}.{type.label}", short, cast(short, p.integer(v.args[0])))
    return cast(c.UNSIGNED, result)


@exact(Op.DIVISION_CHECK)
def division_check(p: CudaPrinter, v: Value) -> Expression:
    """PTX has no FCHK, so this tests the same ranges of exponents."""
    tests = (
        f"{name} < {span.start} || {name} >= {span.stop}"
        for name, span in zip(("x", "y", "x - y"), FAST_DIVISION, strict=True)
    )
    return p.helper(
        "needs_slow_division",
        c.BOOL,
        dict(zip("ab", operands(p, v), strict=True)),
        "int x = (__float_as_int(a) >> 23 & 0xff) - 127, y = (__float_as_int(b) >> 23 & 0xff) - 127;",
        f"return {' || '.join(tests)};",
    )


@exact(Form.FUNCTION)
def library_function(p: CudaPrinter, v: Value) -> Expression:
    type, values = own_type(v), operands(p, v)
    if v.attr == FUSED_EXPONENTIAL:
        return infix(values[1], "+", call("expf", type, values[0]), type)
    if v.attr in ("__fdiv_rn", "__ddiv_rn"):
        # A division by a power of two would become a product, which could be fused.
        is_product = v.args[1].op is Op.CONST and _may_be_added(p, v)
        return call(v.attr, type, *values) if is_product else infix(values[0], "/", values[1], type)
    if v.attr in ("__frcp_rn", "__drcp_rn"):
        return infix(atom("1.0f" if v.type is Ty.F32 else "1.0", type), "/", values[0], type)
    result = call(_PLAIN_NAMES.get(v.attr, v.attr), type, *values)
    if v.attr in ("expf", "__logf", "log10f") and _may_be_added(p, v):
        # They end in a multiplication, which must not be fused into the sum.
        return call("__fmul_rn", type, result, "1.0f")
    return result
