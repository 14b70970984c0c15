"""Integer values, worked out for many threads at once."""

import operator
from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

from delid.sass.ir.graph import walk
from delid.sass.ir.primitives import Op
from delid.sass.ssa.values import Form, Value

Numbers = NDArray[np.uint64]
"""The bits of a value in each thread, or a single number for all."""

_PLAIN: dict[Op | Form, Callable[..., Numbers]] = {
    Op.ADD: operator.add,
    Op.SUB: operator.sub,
    Op.MUL: operator.mul,
    Op.NEG: operator.neg,
    Op.AND: operator.and_,
    Op.OR: operator.or_,
    Op.XOR: operator.xor,
    Op.NOT: operator.invert,
    Op.SHL: operator.lshift,
    Op.LSHR: operator.rshift,
    Op.ZEXT: operator.pos,
    Op.TRUNC: operator.pos,
    Op.SELECT: np.where,
}
_WITH_SIGN: dict[Op | Form, Callable[..., NDArray[np.generic]]] = {
    Op.ASHR: operator.rshift,
    Op.SEXT: operator.pos,
    Op.ABS: np.abs,
    Op.MIN: np.minimum,
    Op.MAX: np.maximum,
}
_DIVISIONS = (Form.DIVIDE, Form.REMAINDER)
_KNOWN = {*_PLAIN, *_WITH_SIGN, *_DIVISIONS, Op.COMPARE, Op.HIGH, Op.PACK}


def number(bits: int) -> Numbers:
    return np.array([bits], np.uint64)


def signed(numbers: Numbers, bits: int) -> NDArray[np.int64]:
    return (numbers << np.uint64(64 - bits)).view(np.int64) >> 64 - bits


def is_worked_out(value: Value) -> bool:
    """Whether it follows from its arguments by integer arithmetic."""
    return value.op in _KNOWN and not value.type.is_float and not value.args[0].type.is_float


class ByThread:
    """`leaf` gives what is not integer arithmetic, or None if that is not known."""

    def __init__(self, leaf: Callable[[Value], Numbers | None]) -> None:
        self._leaf = leaf
        self._known: dict[Value, Numbers | None] = {}

    def of(self, root: Value) -> Numbers | None:
        known = self._known
        if root not in known:
            for value in walk([root], stop=lambda each: each in known or not is_worked_out(each)):
                if value not in known:
                    known[value] = self._computed(value)
        return known[root]

    def _computed(self, value: Value) -> Numbers | None:
        if value.op is Op.CONST:
            return number(value.attr)
        if not is_worked_out(value):
            return self._leaf(value)
        arguments = [each for argument in value.args if (each := self._known[argument]) is not None]
        if len(arguments) < len(value.args):
            return None
        return _applied(value, arguments).astype(np.uint64) & np.uint64(value.mask)


def _applied(value: Value, arguments: list[Numbers]) -> NDArray[np.generic]:
    width = value.args[0].type.bits
    if value.op in _PLAIN:
        return _PLAIN[value.op](*arguments)
    if value.op is Op.HIGH:
        return arguments[0] >> np.uint64(width // 2)
    if value.op is Op.PACK:
        return arguments[0] | arguments[1] << np.uint64(width)
    is_signed = value.attr.signed if value.op is Op.COMPARE else value.attr is not False
    operands = [signed(each, width) if is_signed else each for each in arguments]
    if value.op is Op.COMPARE:
        return np.asarray(getattr(operator, value.attr.relation)(*operands))
    if value.op not in _DIVISIONS:
        return _WITH_SIGN[value.op](*operands)
    dividend, divisor = operands[0], np.where(operands[1] == 0, 1, operands[1])
    rest = np.fmod(dividend, divisor)
    result = rest if value.op is Form.REMAINDER else (dividend - rest) // divisor
    return np.where(operands[1] == 0, value.mask, result.astype(np.uint64))
