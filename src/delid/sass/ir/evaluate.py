"""The reference evaluator: what each pure primitive gives, on Python integers. Slow, and plain enough to check."""

import operator
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

from delid.sass.instruction import Register
from delid.sass.ir import floats
from delid.sass.ir.graph import Node, walk
from delid.sass.ir.numbers import flush, to_signed
from delid.sass.ir.primitives import Comparison, Op, Ty


def truth_table(table: int, a: int, b: int, c: int) -> int:
    result = 0
    for row in range(8):
        if table >> row & 1:
            result |= (a if row & 4 else ~a) & (b if row & 2 else ~b) & (c if row & 1 else ~c)
    return result


def _permute(a: int, b: int, selector: int) -> int:
    result = 0
    for place in range(4):
        choice = selector >> 4 * place
        byte = (b << 32 | a) >> 8 * (choice & 7) & 0xFF
        result |= ((byte >> 7) * 0xFF if choice & 8 else byte) << 8 * place
    return result


def _compare(type: Ty, comparison: Comparison, *operands: int) -> bool:
    a: float
    b: float
    if type.is_float:
        a, b = (floats.read(type, bits, comparison.ftz) for bits in operands)
    else:
        a, b = (to_signed(bits, type.bits) if comparison.signed else bits for bits in operands)
    unordered = a != a or b != b
    if comparison.relation in ("nan", "num"):
        return unordered == (comparison.relation == "nan")
    return comparison.unordered if unordered else bool(getattr(operator, comparison.relation)(a, b))


def _extreme(choose: Callable[..., int], type: Ty, signed: bool, *operands: int) -> int:
    return choose(to_signed(bits, type.bits) if signed else bits for bits in operands)


def _mufu(name: str, bits: int) -> int:
    import numpy as np

    from delid.sass.units import mufu

    return int(mufu.evaluate(name, np.array([bits], np.uint32))[0])


# Each rule takes the result's type, the first argument's type, the attribute and the arguments.
_RULES: dict[Op, Callable[..., int]] = {
    Op.ADD: lambda to, of, _, a, b: a + b,
    Op.SUB: lambda to, of, _, a, b: a - b,
    Op.MUL: lambda to, of, _, a, b: a * b,
    Op.NEG: lambda to, of, _, a: -a,
    Op.ABS: lambda to, of, _, a: abs(to_signed(a, of.bits)),
    Op.MIN: lambda to, of, signed, a, b: _extreme(min, of, signed, a, b),
    Op.MAX: lambda to, of, signed, a, b: _extreme(max, of, signed, a, b),
    Op.CARRY: lambda to, of, n, *terms: sum(terms) >= n << of.bits,
    Op.AND: lambda to, of, _, a, b: a & b,
    Op.OR: lambda to, of, _, a, b: a | b,
    Op.XOR: lambda to, of, _, a, b: a ^ b,
    Op.NOT: lambda to, of, _, a: ~a,
    Op.LOP3: lambda to, of, table, a, b, c: truth_table(table, a, b, c),
    Op.SHL: lambda to, of, _, a, count: a << min(count, of.bits),
    Op.LSHR: lambda to, of, _, a, count: a >> count,
    Op.ASHR: lambda to, of, _, a, count: to_signed(a, of.bits) >> count,
    Op.PERMUTE: lambda to, of, _, a, b, selector: _permute(a, b, selector),
    Op.POPCOUNT: lambda to, of, _, a: a.bit_count(),
    Op.LEADING_ZEROS: lambda to, of, _, a: of.bits - a.bit_length(),
    Op.REVERSE_BITS: lambda to, of, _, a: int(f"{a:0{of.bits}b}"[::-1], 2),
    Op.COMPARE: lambda to, of, comparison, a, b: _compare(of, comparison, a, b),
    Op.SELECT: lambda to, of, _, condition, a, b: a if condition else b,
    Op.BITCAST: lambda to, of, _, a: a,
    Op.ZEXT: lambda to, of, _, a: a,
    Op.SEXT: lambda to, of, _, a: to_signed(a, of.bits),
    Op.TRUNC: lambda to, of, _, a: a,
    Op.PACK: lambda to, of, _, low, high: high << of.bits | low,
    Op.HIGH: lambda to, of, _, a: a >> to.bits,
    Op.FADD: lambda to, of, mode, a, b: floats.arithmetic(Op.FADD, to, mode, a, b),
    Op.FMUL: lambda to, of, mode, a, b: floats.arithmetic(Op.FMUL, to, mode, a, b),
    Op.FMA: lambda to, of, mode, a, b, c: floats.arithmetic(Op.FMA, to, mode, a, b, c),
    Op.FNEG: lambda to, of, spares_nan, a: floats.with_sign(Op.FNEG, of, spares_nan, a),
    Op.FABS: lambda to, of, spares_nan, a: floats.with_sign(Op.FABS, of, spares_nan, a),
    Op.FLUSH: lambda to, of, _, a: flush(of, a),
    Op.FMIN: lambda to, of, nan_wins, a, b: floats.extreme(Op.FMIN, of, nan_wins, a, b),
    Op.FMAX: lambda to, of, nan_wins, a, b: floats.extreme(Op.FMAX, of, nan_wins, a, b),
    Op.ROUND: lambda to, of, mode, a: floats.round_to_whole(of, mode, a),
    Op.FLOAT_TO_FLOAT: lambda to, of, mode, a: floats.to_float(of, to, mode, a),
    Op.FLOAT_TO_INT: lambda to, of, how, a: floats.to_integer(of, to, how[0], how[1], a),
    Op.INT_TO_FLOAT: lambda to, of, how, a: floats.from_integer(of, to, how[0], how[1], a),
    Op.MUFU: lambda to, of, name, a: _mufu(name, a),
    Op.DIVISION_CHECK: lambda to, of, _, a, b: floats.needs_slow_division(a, b),
}
PURE = frozenset(_RULES)
"""The primitives whose result depends on their arguments alone."""


def apply(op: Op, type: Ty, attr: Any, first_type: Ty, arguments: Sequence[int]) -> int:
    """The bits that a pure primitive gives. `first_type` is the type of its first argument."""
    return _RULES[op](type, first_type, attr, *arguments) & (1 << type.bits) - 1


def evaluate(roots: Iterable[Node], registers: Mapping[Register, int]) -> dict[Node, int]:
    """The bits of every node under the roots, which may hold only constants, registers and pure primitives."""
    values: dict[Node, int] = {}
    for each in walk(roots):
        if each.op is Op.CONST:
            values[each] = each.attr
        elif each.op is Op.REGISTER:
            values[each] = registers[each.attr]
        else:
            arguments = [values[argument] for argument in each.args]
            values[each] = apply(each.op, each.type, each.attr, each.args[0].type, arguments)
    return values


def fold(operation: Node) -> int | None:
    """The bits of a primitive whose arguments are all constants, or None if it is not pure."""
    if operation.op not in PURE:
        return None
    arguments = [argument.attr for argument in operation.args]
    return apply(operation.op, operation.type, operation.attr, operation.args[0].type, arguments)
