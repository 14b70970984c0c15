"""Values as C expressions."""

import math
from collections.abc import Mapping

from delid.sass.cgen import c_types as c
from delid.sass.cgen.c_types import CType
from delid.sass.cgen.expression import (
    Binding,
    Expression,
    atom,
    call,
    cast,
    float_literal,
    float_of,
    integer_literal,
)
from delid.sass.cgen.inference import Types
from delid.sass.cgen.neighbours import Key, Neighbour
from delid.sass.cgen.spelling import spelled
from delid.sass.ir.primitives import Op, Ty
from delid.sass.ssa.bits import is_never_negative
from delid.sass.ssa.values import Value

_DEEPEST = 48
_FROM_BITS = {
    c.FLOAT: "__uint_as_float",
    c.DOUBLE: "__longlong_as_double",
    c.HALF: "__ushort_as_half",
    c.BFLOAT: "__ushort_as_bfloat16",
}
_TO_BITS = {
    c.FLOAT: ("__float_as_uint", c.UNSIGNED),
    c.DOUBLE: ("__double_as_longlong", c.LONG),
    c.HALF: ("__half_as_ushort", c.integer(2, signed=False)),
    c.BFLOAT: ("__bfloat16_as_ushort", c.integer(2, signed=False)),
}


class Printer:
    """Writes for a reader. A subclass that sets `exact` and spells floats and collectives anew writes for a compiler.

    A value with a name is printed by that name, so whoever gives the names bounds the size of an expression.
    """

    exact = False
    writes_runs_out = False
    """Whether it names every register of a long operand."""

    def __init__(self, types: Types, names: Mapping[Value, str] | None = None) -> None:
        self.types, self.graph = types, types.analysis.graph
        self.names: Mapping[Value, str] = {} if names is None else names
        self.neighbours: Mapping[Key, Neighbour] = {}
        self._depth = 0

    def text(self, value: Value, want: CType | None = None) -> str:
        return self.operand(value, want).text

    def definition(self, value: Value) -> str:
        """What its name stands for."""
        return self.converted(self.spell(value), self.types.of(value)).text

    def name_of(self, value: Value) -> str | None:
        return self.names.get(value)

    def operand(self, value: Value, want: CType | None = None) -> Expression:
        """Every operand is fetched here. Among integers of one size `want` is only a wish: see `with_sign`."""
        if (name := self.name_of(value)) is not None:
            expression = atom(name, self.types.of(value))
        elif value.op is Op.CONST:
            return self.literal(value.attr, value.type, want)
        elif self._depth >= _DEEPEST and not self.exact:
            expression = atom("…", self.types.of(value))
        else:
            self._depth += 1
            try:
                expression = self.spell(value)
            finally:
                self._depth -= 1
        return expression if want is None else self.converted(expression, want)

    def spell(self, value: Value) -> Expression:
        """The value's own operation, on its operands."""
        return self.literal(value.attr, value.type, None) if value.op is Op.CONST else spelled(self, value)

    def integer(self, value: Value) -> Expression:
        """As an integer of either sign, which for a narrow value C may have promoted."""
        own = self.types.of(value)
        return self.operand(value, own if own.is_integer else c.integer(value.type.bits // 8, signed=False))

    def with_sign(self, value: Value, signed: bool) -> Expression:
        """For an operation whose result depends on the sign of its operand's type."""
        wanted = c.integer(value.type.bits // 8, signed)
        expression = self.operand(value, wanted)
        if expression.type == wanted or (value.op is Op.CONST and (expression.type == c.INT or not self.exact)):
            return expression
        if (
            self.exact
            and not signed
            and expression.type.size == wanted.size >= 4
            and is_never_negative(self.graph, value)
        ):
            return expression
        if not self.exact and value.type.bits >= 32 and (signed or is_never_negative(self.graph, value)):
            return expression._replace(type=wanted)
        if self.exact and expression.precedence is Binding.PREFIX and expression.type.size == wanted.size:
            expression = expression._replace(text=expression.text.removeprefix(f"({expression.type})"))
        own_cast = f"({expression.type})"
        if (
            value.op in (Op.TRUNC, Op.HIGH)
            and expression.type.size == wanted.size
            and expression.text.startswith(own_cast)
        ):
            expression = expression._replace(text=expression.text.removeprefix(own_cast))
        return cast(wanted, expression)

    def arguments(self, value: Value) -> tuple[Value, ...]:
        """In the order in which to write them, where that is free."""
        return value.args

    def may_wrap(self, value: Value) -> bool:
        """Whether signed arithmetic for it could overflow, and must be written as unsigned."""
        return False

    def literal(self, bits: int, type: Ty, want: CType | None) -> Expression:
        want = want or c.plain_type(type)
        if want.kind == "bool":
            return atom("true" if bits else "false", want)
        if want.is_integer:
            return integer_literal(bits, want)
        if want.kind == "pointer" and bits == 0:
            return atom("nullptr", want)
        if want.kind == "vector" and want.pointee and want.size * 8 == type.bits and not self.exact:
            width = type.bits // 2
            halves = (self.literal(bits >> at & (1 << width) - 1, type, want.pointee).text for at in (0, width))
            return atom(f"{{{', '.join(halves)}}}", want)
        number = float_of(bits, want) if want.kind == "float" else None
        if number is not None and (not self.exact or (math.isfinite(number) and want.size >= 4)):
            return float_literal(number, want)
        as_bits = c.integer(want.size, signed=False)
        return self.converted(integer_literal(bits, as_bits, as_mask=True)._replace(type=as_bits), want)

    def converted(self, expression: Expression, want: CType) -> Expression:
        """The same bits under another type."""
        have = expression.type
        if have == want or (have.is_integer and want.is_integer) or "opaque" in (have.kind, want.kind):
            return expression
        if {have.kind, want.kind} <= {"pointer", "signed", "unsigned", "bool"}:
            is_noise = not self.exact and have.kind != want.kind and "bool" in (have.kind, want.kind)
            return expression if is_noise else cast(want, expression)
        if have.is_integer and want in _FROM_BITS:
            return call(_FROM_BITS[want], want, expression)
        if want.is_integer and have in _TO_BITS:
            return call(*_TO_BITS[have], expression)
        return self.reinterpreted(expression, want)

    def reinterpreted(self, expression: Expression, want: CType) -> Expression:
        """Where CUDA has no function for it."""
        return call(f"bit_cast<{want}>", want, expression) if self.exact else expression._replace(type=want)
