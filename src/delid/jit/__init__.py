"""Native code for the host CPU, written in Python.

    @routine(VOID, PTR, I64)
    def double_all(f: Function, data: Value, count: Value) -> None:
        with f.range(0, count, step=16) as index:
            at = data.element(F32, index)
            f.store(f.load(F32.vector(16), at) * 2.0, at)

    native(double_all)(array.ctypes.data, array.size)

Building a function only writes LLVM's text. `native` compiles it, or finds it in the object cache.
"""

from delid.jit.function import Function, Routine, Variable, routine
from delid.jit.host import host_has, vector_bits
from delid.jit.linker import addresses_of, native
from delid.jit.outlining import outlined
from delid.jit.records import Record
from delid.jit.threads import run_on_threads, thread_count
from delid.jit.types import F16, F32, F64, I1, I8, I16, I32, I64, PTR, VOID, Type
from delid.jit.values import Operand, Value

__all__ = [
    "F16",
    "F32",
    "F64",
    "I1",
    "I8",
    "I16",
    "I32",
    "I64",
    "PTR",
    "VOID",
    "Function",
    "Operand",
    "Record",
    "Routine",
    "Type",
    "Value",
    "Variable",
    "addresses_of",
    "host_has",
    "native",
    "outlined",
    "routine",
    "run_on_threads",
    "thread_count",
    "vector_bits",
]
