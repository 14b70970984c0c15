"""The printer that writes for a compiler."""

from __future__ import annotations

import math
import re
from collections.abc import Callable, Mapping
from functools import cached_property

from delid.sass.cgen import c_types as c
from delid.sass.cgen.c_types import CType
from delid.sass.cgen.expression import Expression, atom, call, cast, float_literal, float_of
from delid.sass.cgen.inference import infer_types
from delid.sass.cgen.program import ProgramPrinter
from delid.sass.cgen.spelling.registry import has_exact_spelling
from delid.sass.instruction import Instruction, Register
from delid.sass.ir.primitives import Op, Ty
from delid.sass.lifting.convergence import Convergence
from delid.sass.lifting.parameters import constant_pointers
from delid.sass.lifting.prelude import Gap, Prelude, function, inline_ptx
from delid.sass.lifting.preparation import Prepared
from delid.sass.lifting.routines import Routines
from delid.sass.lifting.storage import Storage
from delid.sass.lifting.wrapping import wrapping_values
from delid.sass.ssa.values import Form, Value

Spelling = Callable[["CudaPrinter", Value], Expression | None]
"""It gives None to leave a value to the next spelling, and at last to the common one if that is exact."""

_SPELLINGS: dict[Op | Form, list[Spelling]] = {}


def exact(*ops: Op | Form) -> Callable[[Spelling], Spelling]:
    def register(spelling: Spelling) -> Spelling:
        for op in ops:
            _SPELLINGS.setdefault(op, []).append(spelling)
        return spelling

    return register


class CudaPrinter(ProgramPrinter):
    exact = True

    def __init__(self, prepared: Prepared, prelude: Prelude, storage: Storage) -> None:
        super().__init__(infer_types(prepared.analysis))
        self.analysis, self.code, self.prelude, self.storage = (
            prepared.analysis,
            prepared.analysis.code,
            prelude,
            storage,
        )
        self.originals: Mapping[int, Instruction] = prepared.originals
        self.routines = Routines(self.types, prelude, storage.unique)
        self.function = self.analysis.flow.functions[0]
        """The one being written."""
        self._constant_pointers = constant_pointers(self.types)
        self._wrapping = wrapping_values(self.analysis)
        self._result_types: dict[Value, CType] = {}

    @cached_property
    def convergence(self) -> Convergence:
        return Convergence(self.types, self.originals)

    def spell(self, value: Value) -> Expression:
        spelled = next(filter(None, (spelling(self, value) for spelling in _SPELLINGS.get(value.op, ()))), None)
        if spelled is None and has_exact_spelling(value.op):
            spelled = super().spell(value)
        spelled = spelled or self.gap(value, f"the primitive {value.op.name} has no exact spelling")
        if value.site is not None:
            self._result_types[value] = spelled.type
        return spelled

    def type_of(self, value: Value) -> CType:
        if value.type.bits or value.op is Op.LOAD:
            return self.types.of(value)
        self.reads(value)
        return self._result_types[value]

    def may_wrap(self, value: Value) -> bool:
        return value in self._wrapping

    def declared_type(self, value: Value) -> str:
        type = self.type_of(value)
        return f"const {type}" if value in self._constant_pointers and type.name.count("*") == 1 else type.name

    def statement(self, effect: Value) -> str:
        text = self.own_text(effect).text
        return f"{text};" if text else ""

    def zero(self, type: CType) -> str:
        if type.kind == "float":
            return {c.FLOAT: "0.0f", c.DOUBLE: "0.0"}.get(type, f"{type}(0.0f)")
        return super().zero(type)

    def returning(self, results: Mapping[Register, Value]) -> str:
        outputs = self.routines.at(self.function.entry).outputs
        values = [(self.operand(results[register], type), type) for register, (_, type) in outputs.items()]
        if len(values) < 2:
            return f"return {values[0][0].text};" if values else "return;"
        # Between braces C++ changes no sign by itself.
        fields = (value if value.type == type else cast(type, value) for value, type in values)
        return f"return {{{', '.join(each.text for each in fields)}}};"

    def leaving(self) -> str:
        reason = "what follows is not in the file"
        if self.function.kind == "device":
            reason += ", or it returns to another place than it was called from"
        gap = Gap(self.code.symbol, None, "a jump, or the end of the code", reason)
        return f"return not_lifted<{self.routines.at(self.function.entry).result}>({self.prelude.mark(gap)});"

    def exiting(self) -> str:
        return f"{self.ptx('ptx::exit', 'exit;', c.VOID, is_pure=False).text};"

    def reserved_names(self) -> set[str]:
        return {*super().reserved_names(), *self.storage.names}

    def literal(self, bits: int, type: Ty, want: CType | None) -> Expression:
        number = float_of(bits, c.FLOAT) if (want or c.plain_type(type)) == c.FLOAT else None
        return float_literal(number, c.FLOAT) if number and math.isinf(number) else super().literal(bits, type, want)

    def reinterpreted(self, expression: Expression, want: CType) -> Expression:
        have = c.integer(want.size, signed=False) if expression.type.is_integer else expression.type
        want = c.integer(have.size, signed=False) if want.is_integer else want
        # An integer of the other sign would fit these overloads as well as its own.
        name = (f"{_as_name(have)}_" if have.kind in ("float", "pointer") else "") + f"as_{_as_name(want)}"
        statements = (f"{want} result;", "memcpy(&result, &bits, sizeof result);", "return result;")
        return call(self.prelude.define(name, function(name, want, [f"{have} bits"], *statements)), want, expression)

    def helper(self, name: str, result: CType, parameters: Mapping[str, Expression], *statements: str) -> Expression:
        """A call of a function in C++, whose parameters have the types of the arguments."""
        declared = [f"{argument.type} {parameter}" for parameter, argument in parameters.items()]
        return call(
            self.prelude.define(name, function(name, result, declared, *statements)), result, *parameters.values()
        )

    def ptx(self, name: str, code: str, result: CType, *arguments: Expression, is_pure: bool = True) -> Expression:
        """A call of a function of inline PTX. Its registers hold small floats and vectors as integers."""
        operands = [
            self.converted(each, _in_register(each.type))._replace(type=_in_register(each.type)) for each in arguments
        ]
        held = _in_register(result)
        self.prelude.define(name, inline_ptx(name, code, held, [each.type for each in operands], is_pure))
        return self.converted(call(name, held, *operands), result)

    def instruction(self, mnemonic: str, result: CType, *arguments: Expression) -> Expression:
        """One pure instruction of PTX, by a name made from its own."""
        registers = ", ".join(f"%{number}" for number in range(len(arguments) + 1))
        name = mnemonic.replace(".rn.", ".")
        if name.count(".f32") == 1 and "cvt" not in name:
            name = name.removesuffix(".f32")
        return self.ptx("ptx::" + name.replace(".", "_"), f"{mnemonic} {registers};", result, *arguments)

    def gap(self, value: Value, reason: str, type: CType | None = None) -> Expression:
        """Marks a value that cannot be written. Its operands are kept, so that nothing before it is dropped."""
        address = self.analysis.origin.get(value)
        text = self.originals[address].text if address is not None else value.op.name.lower()
        mark = self.prelude.mark(Gap(self.code.symbol, address, text, reason))
        type = type or self.types.of(value)
        operands = [self.operand(each) for each in value.args if each.type.bits]
        return call(f"not_lifted<{type}>", type, mark, *operands)

    def nothing(self) -> Expression:
        """For an effect that needs no statement."""
        return atom("", c.VOID)


def _as_name(type: CType) -> str:
    return re.sub(r"\W+", "_", type.name.replace("*", " pointer")).strip("_")


def _in_register(type: CType) -> CType:
    if type in (c.FLOAT, c.DOUBLE, c.VOID) or type.kind == "pointer" or (type.is_integer and type.size >= 2):
        return type
    return c.UNSIGNED if type == c.BOOL else c.integer(max(type.size, 2), signed=False)
