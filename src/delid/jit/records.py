"""One layout for Python and native code: the fields of a `ctypes.Structure`, read and written in a function."""

import ctypes
from functools import cache
from typing import Any

from delid.jit.types import F64, PTR, Type, integer
from delid.jit.values import Operand, Value


class Record:
    """`record.name` loads a field and `record.name = value` stores it. An array of numbers is a vector."""

    _layout: type[ctypes.Structure]
    address: Value

    def __init__(self, layout: type[ctypes.Structure], address: Value) -> None:
        vars(self).update(_layout=layout, address=address)

    def at(self, field: str) -> Value:
        offset: int = getattr(self._layout, field).offset
        return self.address + offset

    def __getattr__(self, field: str) -> Value:
        return self.address.function.load(_native_type(self._layout, field), self.at(field))

    def __setattr__(self, field: str, value: Operand) -> None:
        f = self.address.function
        f.store(f.coerce(value, _native_type(self._layout, field)), self.at(field))

    def get(self, field: str, index: Operand) -> Value:
        """One number of an array."""
        type = _native_type(self._layout, field).scalar
        return self.address.function.load(type, self.at(field).element(type, index))

    def set(self, field: str, index: Operand, value: Operand) -> None:
        f, type = self.address.function, _native_type(self._layout, field).scalar
        f.store(f.coerce(value, type), self.at(field).element(type, index))

    @classmethod
    def item(cls, layout: type[ctypes.Structure], array: Value, index: Operand) -> "Record":
        return cls(layout, array + index * ctypes.sizeof(layout))


@cache
def _native_type(layout: type[ctypes.Structure], field: str) -> Type:
    declared: Any = {name: type for name, type, *_ in layout._fields_}[field]
    if declared is ctypes.c_void_p:
        return PTR
    if issubclass(declared, ctypes.Array):
        declared_array: Any = declared
        return _number_type(declared_array._type_).vector(declared_array._length_)
    return _number_type(declared)


def _number_type(declared: Any) -> Type:
    return F64 if declared is ctypes.c_double else integer(8 * ctypes.sizeof(declared))
