"""Values of a function under construction. Each operator on them emits one LLVM instruction."""

from __future__ import annotations

from collections.abc import Iterable
from typing import TYPE_CHECKING, TypeAlias

from delid.jit.types import I1, I8, I32, I64, PTR, Type, integer

if TYPE_CHECKING:
    from delid.jit.function import Function

Operand: TypeAlias = "Value | int | float"


class Value:
    """Python numbers take the other operand's type, and a scalar beside a vector is repeated in every lane.

    Integers have no sign: `<` compares as signed, `below` as unsigned, and `>>`, `//` and `%` are unsigned.
    The result type of a conversion names the element only; the lane count is kept.
    """

    __slots__ = ("function", "name", "type")

    def __init__(self, function: Function, type: Type, name: str) -> None:
        self.function, self.type, self.name = function, type, name

    def __str__(self) -> str:
        return f"{self.type.text} {self.name}"

    def __bool__(self) -> bool:
        raise TypeError("a native value has no truth in Python: use Function.if_ or select")

    def _binary(self, on_integers: str, on_floats: str, other: Operand, swapped: bool = False) -> Value:
        left, right = self.function.unify(other, self) if swapped else self.function.unify(self, other)
        opcode = on_floats if left.type.is_float else on_integers
        return self.function.emit(left.type, f"{opcode} {left}, {right.name}")

    def __add__(self, other: Operand) -> Value:
        """On a pointer, adds bytes."""
        return self.element(I8, other) if self.type.kind == "p" else self._binary("add", "fadd", other)

    def __sub__(self, other: Operand) -> Value:
        return self._binary("sub", "fsub", other)

    def __rsub__(self, other: Operand) -> Value:
        return self._binary("sub", "fsub", other, swapped=True)

    def __mul__(self, other: Operand) -> Value:
        return self._binary("mul", "fmul", other)

    def __truediv__(self, other: Operand) -> Value:
        return self._binary("sdiv", "fdiv", other)

    def __rtruediv__(self, other: Operand) -> Value:
        return self._binary("sdiv", "fdiv", other, swapped=True)

    def __floordiv__(self, other: Operand) -> Value:
        return self._binary("udiv", "", other)

    def __mod__(self, other: Operand) -> Value:
        return self._binary("urem", "", other)

    def __and__(self, other: Operand) -> Value:
        return self._binary("and", "", other)

    def __or__(self, other: Operand) -> Value:
        return self._binary("or", "", other)

    def __xor__(self, other: Operand) -> Value:
        return self._binary("xor", "", other)

    def __lshift__(self, other: Operand) -> Value:
        """Like every shift here, undefined for a count of the width or more."""
        return self._binary("shl", "", other)

    def __rlshift__(self, other: Operand) -> Value:
        return self._binary("shl", "", other, swapped=True)

    def __rshift__(self, other: Operand) -> Value:
        return self._binary("lshr", "", other)

    def __rrshift__(self, other: Operand) -> Value:
        return self._binary("lshr", "", other, swapped=True)

    __radd__, __rmul__, __rand__, __ror__, __rxor__ = __add__, __mul__, __and__, __or__, __xor__

    def ashr(self, other: Operand) -> Value:
        return self._binary("ashr", "", other)

    def __invert__(self) -> Value:
        return self ^ -1

    def __neg__(self) -> Value:
        return self.function.emit(self.type, f"fneg {self}") if self.type.is_float else 0 - self

    def __abs__(self) -> Value:
        if self.type.is_float:
            return self.function.math("fabs", self)
        return self.function.intrinsic(f"abs.{self.type.suffix}", self.type, self, self.function.const(I1, 0))

    def compare(self, predicate: str, other: Operand) -> Value:
        """`predicate` is one of LLVM's for `icmp` or `fcmp`."""
        left, right = self.function.unify(self, other)
        opcode = "fcmp" if left.type.is_float else "icmp"
        return self.function.emit(I1.vector(left.type.lanes), f"{opcode} {predicate} {left}, {right.name}")

    def eq(self, other: Operand) -> Value:
        return self.compare("oeq" if self.type.is_float else "eq", other)

    def ne(self, other: Operand) -> Value:
        return self.compare("une" if self.type.is_float else "ne", other)

    def __lt__(self, other: Operand) -> Value:
        return self.compare("olt" if self.type.is_float else "slt", other)

    def __le__(self, other: Operand) -> Value:
        return self.compare("ole" if self.type.is_float else "sle", other)

    def __gt__(self, other: Operand) -> Value:
        return self.compare("ogt" if self.type.is_float else "sgt", other)

    def __ge__(self, other: Operand) -> Value:
        return self.compare("oge" if self.type.is_float else "sge", other)

    def below(self, other: Operand) -> Value:
        return self.compare("ult", other)

    def above(self, other: Operand) -> Value:
        return self.compare("ugt", other)

    def is_nan(self) -> Value:
        return self.compare("uno", self)

    def select(self, if_true: Operand, if_false: Operand) -> Value:
        """Two Python integers give i32."""
        if not isinstance(if_true, Value) and not isinstance(if_false, Value):
            if_true = self.function.const(I32, if_true)
        first, second = (value.splat(self.type.lanes) for value in self.function.unify(if_true, if_false))
        return self.function.emit(first.type, f"select {self}, {first}, {second}")

    def minimum(self, other: Operand) -> Value:
        return self.function.math("minnum" if self.type.is_float else "smin", self, other)

    def maximum(self, other: Operand) -> Value:
        return self.function.math("maxnum" if self.type.is_float else "smax", self, other)

    def unsigned_minimum(self, other: Operand) -> Value:
        return self.function.math("umin", self, other)

    def unsigned_maximum(self, other: Operand) -> Value:
        return self.function.math("umax", self, other)

    def leading_zeros(self) -> Value:
        return self.function.intrinsic(f"ctlz.{self.type.suffix}", self.type, self, self.function.const(I1, 0))

    def trailing_zeros(self) -> Value:
        return self.function.intrinsic(f"cttz.{self.type.suffix}", self.type, self, self.function.const(I1, 0))

    def popcount(self) -> Value:
        return self.function.math("ctpop", self)

    def cast(self, opcode: str, element: Type) -> Value:
        """Any of LLVM's conversions: `sitofp`, `fptosi`, `fpext`, `fptrunc`, `ptrtoint` and so on."""
        result = element.vector(self.type.lanes)
        return self if result is self.type else self.function.emit(result, f"{opcode} {self} to {result.text}")

    def zext(self, element: Type) -> Value:
        return self.cast("zext", element)

    def sext(self, element: Type) -> Value:
        return self.cast("sext", element)

    def trunc(self, element: Type) -> Value:
        return self.cast("trunc", element)

    def bitcast(self, element: Type) -> Value:
        return self.cast("bitcast", element)

    def reinterpret(self, whole: Type) -> Value:
        """The same bits as a type with another lane count."""
        return self if whole is self.type else self.function.emit(whole, f"bitcast {self} to {whole.text}")

    def bitmask(self) -> Value:
        """A vector of truths as an integer, lane 0 in bit 0."""
        return self.reinterpret(integer(self.type.lanes))

    def any(self) -> Value:
        return self.bitmask().ne(0)

    def all(self) -> Value:
        return self.bitmask().eq(-1)

    def reduce(self, operation: str) -> Value:
        """Fold the lanes with `add`, `and`, `or`, `xor`, `smin`, `smax`, `umin`, `umax`, `fmin` or `fmax`."""
        return self.function.intrinsic(f"vector.reduce.{operation}.{self.type.suffix}", self.type.scalar, self)

    def splat(self, lanes: int) -> Value:
        if self.type.lanes or not lanes:
            return self
        vector = self.type.vector(lanes)
        if self.name[0] != "%":
            return Value(self.function, vector, f"splat ({self})")
        first = self.function.emit(vector, f"insertelement {vector.text} poison, {self}, i32 0")
        pattern = f"{I32.vector(lanes).text} zeroinitializer"
        return self.function.emit(vector, f"shufflevector {first}, {vector.text} poison, {pattern}")

    def lane(self, index: Operand) -> Value:
        """A scalar is its own value in every lane."""
        if not self.type.lanes:
            return self
        return self.function.emit(self.type.scalar, f"extractelement {self}, {self.function.coerce(index, I32)}")

    def with_lane(self, index: Operand, value: Operand) -> Value:
        element, position = self.function.coerce(value, self.type.scalar), self.function.coerce(index, I32)
        return self.function.emit(self.type, f"insertelement {self}, {element}, {position}")

    def shuffle(self, indices: Iterable[int], other: Value | None = None) -> Value:
        """Pick lanes by number; those of `other` follow this vector's."""
        pattern = self.function.const_vector(I32, indices)
        second = f"{self.type.text} poison" if other is None else str(other)
        return self.function.emit(self.type.vector(pattern.type.lanes), f"shufflevector {self}, {second}, {pattern}")

    def element(self, type: Type, index: Operand) -> Value:
        """The address of item `index`, which is signed. A vector of indices gives a vector of addresses."""
        offset = index if isinstance(index, Value) else self.function.const(I64, index)
        result = PTR.vector(self.type.lanes or offset.type.lanes)
        return self.function.emit(result, f"getelementptr {type.text}, {self}, {offset}")
