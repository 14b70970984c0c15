"""C types for values, arrays and parameters, from the declarations where there are any and else from their use."""

import math
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import count

from delid.sass.cgen import c_types as c
from delid.sass.cgen.addresses import Addresses, Array, Location, accesses_of, map_of
from delid.sass.cgen.c_types import CType
from delid.sass.cgen.signs import unsigned_values
from delid.sass.code import Parameter
from delid.sass.ir.primitives import INTEGERS, Access, Op, Ty
from delid.sass.ssa.analysis import Analysis
from delid.sass.ssa.leaves import is_scalar, parameter_at
from delid.sass.ssa.values import Form, Value, bare
from delid.sass.units.tensor_map import MAP_BYTES

_COPIES = (Form.PHI, Form.PARAMETER, Form.INPUT, Form.RESULT, Op.SELECT, Op.LOAD, Op.ITEM, Op.SHUFFLE, Op.ATOMIC)
"""They pass bits on, and so have no type of their own."""
_ARITHMETIC = (Op.ADD, Op.SUB, Op.MUL, Op.COMPARE, Op.INT_TO_FLOAT, Op.SEXT, Op.MIN, Op.MAX, Form.DIVIDE)

Slot = Value | tuple[Value | Array, int]
"""What has a type: a value, or the elements of some size behind a pointer or in an array."""


@dataclass(frozen=True)
class TypedParameter:
    parameter: Parameter
    name: str
    type: CType
    """Opaque for a structure."""
    is_recast: bool
    """It is declared as a pointer to a structure, and typed here by the fields that are accessed."""
    is_tensor_map: bool = False


class _Classes:
    """Slots that bits are copied between, and the types that they are seen in."""

    def __init__(self) -> None:
        self._parent: dict[Slot, Slot] = {}
        self._votes: dict[Slot, Counter[CType]] = {}

    def leader(self, slot: Slot) -> Slot:
        while slot in self._parent:
            above = self._parent[slot]
            self._parent[slot] = self._parent.get(above, above)
            slot = above
        return slot

    def join(self, first: Slot, second: Slot) -> None:
        first, second = self.leader(first), self.leader(second)
        if first != second:
            self._parent[first] = second
            self.votes(second).update(self._votes.pop(first, {}))

    def votes(self, slot: Slot) -> Counter[CType]:
        return self._votes.setdefault(self.leader(slot), Counter())

    def winner(self, slot: Slot) -> CType | None:
        return next((type for type, _ in self.votes(slot).most_common(1)), None)


class Types:
    def __init__(self, analysis: Analysis, for_reading: bool = False) -> None:
        self.analysis, self.addresses = analysis, Addresses(analysis, for_reading)
        self._for_reading = for_reading
        self._values = sorted({*analysis.users, *analysis.effects()}, key=lambda each: each.number)
        self._unsigned = unsigned_values(analysis, self._values)
        self._classes, self._regions = _Classes(), _Classes()
        self._sizes: dict[Slot, Counter[int]] = {}
        self._written: set[Slot] = set()
        self._known: dict[Value, CType] = {}
        self._pairs: list[tuple[Slot, Value]] = []
        accesses = [(each, *access) for each in self._values for access in accesses_of(each)]
        bases = [self.location(address, access).base for _, address, access in accesses]
        advancing = (self.addresses.base_of(address) for _, address, _ in accesses if address.type is Ty.B64)
        self._pointers = self._join_regions([base for base in (*bases, *advancing) if isinstance(base, Value)])
        self.arrays = tuple(dict.fromkeys(base for base in bases if isinstance(base, Array)))
        for array in self.arrays:
            if array.element is not None:
                self._regions.votes(self._region(array))[array.element] += 1
        for (value, address, access), base in zip(accesses, bases, strict=True):
            if base is not None:
                self._note_stride(self._region(base), address, access)
                self._note_access(value, self._region(base), access)
        for value in self._values:
            self._note_use(value)
        for slot, pair in self._pairs:
            if self._classes.winner(pair.args[0]) == c.FLOAT:
                self._classes.votes(slot)[c.vector(c.FLOAT, 8)] += 2
        self.parameters = tuple(self._parameters())

    def location(self, address: Value, access: Access) -> Location:
        return self.addresses.location(address, access)

    def of(self, value: Value) -> CType:
        if value not in self._known:
            self._known[value] = self._type_of(value)
        return self._known[value]

    def element(self, base: Value | Array) -> CType:
        """What a pointer points to, or an array holds."""
        declared = self._declared(base) if isinstance(base, Value) else None
        if declared and declared.pointee and declared.pointee.size:
            return declared.pointee
        region = self._region(base)
        if declared := self._regions.winner(region):
            return declared
        sizes = self._sizes.get(region)
        return self._stored_type(region, min(sizes)) if sizes else c.BYTE

    def is_written(self, base: Value | Array) -> bool:
        return self._region(base) in self._written

    def parameter_at(self, offset: int) -> TypedParameter:
        return next(each for each in self.parameters if each.parameter is parameter_at(self.analysis.code, offset))

    def _region(self, base: Value | Array) -> Slot:
        return self._regions.leader(base if isinstance(base, Value) else (base, 0))

    def _declared(self, value: Value) -> CType | None:
        parameter = parameter_at(self.analysis.code, value.attr) if value.op is Form.PARAMETER else None
        declared = c.declared_type(parameter.type) if parameter and parameter.type else None
        return declared if declared and declared.size * 8 == value.type.bits else None

    def _join_regions(self, bases: list[Value]) -> set[Value]:
        """A pointer that is advanced in a loop points to what the first one does."""
        pointers, pending = set(bases), list(dict.fromkeys(bases))
        while pending:
            pointer = pending.pop()
            if (declared := self._declared(pointer)) and declared.pointee and declared.pointee.size:
                self._regions.votes(pointer)[declared.pointee] += 1
            for earlier in filter(None, map(self.addresses.base_of, self.addresses.sources(pointer))):
                self._regions.join(pointer, earlier)
                if earlier not in pointers:
                    pointers.add(earlier)
                    pending.append(earlier)
        return pointers

    def _slot(self, region: Slot, size: int) -> Slot:
        return region[0] if isinstance(region, tuple) else region, size

    def _note_stride(self, region: Slot, address: Value, access: Access) -> None:
        """A vector access whose index is scaled by less than its size tells the size of the real elements."""
        if access.size >= 8 and address.type is Ty.B64:
            terms = self.location(address, access).terms
            scale = math.gcd(access.size, *(factor for term, factor in terms.items() if term.op in (Op.SEXT, Op.ZEXT)))
            if 2 <= scale <= 4:
                self._sizes.setdefault(region, Counter())[scale] += 1

    def _note_access(self, value: Value, region: Slot, access: Access) -> None:
        self._sizes.setdefault(region, Counter())[access.size] += 1
        if value.op in (Op.STORE, Op.ATOMIC) or (value.op is Op.BULK_COPY and access.space is value.attr.target):
            self._written.add(region)
        slot = self._slot(region, access.size if access.size <= 8 else 4)
        if (declared := self._regions.winner(region)) is not None:
            part = declared.pointee if declared.kind == "vector" and declared.size > 8 else declared
            is_double_pair = self._for_reading and part == c.DOUBLE and access.size == 16
            if part is not None and (part.size == (access.size if access.size <= 8 else 4) or is_double_pair):
                self._classes.votes(slot)[part] += len(self._values)
            elif access.size > declared.size and declared in (c.HALF, c.BFLOAT) and access.size != 8:
                self._classes.votes(slot)[c.vector(declared, 4)] += len(self._values)
        if value.op in (Op.LOAD, Op.ATOMIC):
            self._link(slot, value)
        if value.op in (Op.STORE, Op.ATOMIC):
            for stored in value.args[1:]:
                self._link(slot, stored)

    def _link(self, slot: Slot, value: Value) -> None:
        """Bits are copied between a slot and a value."""
        value = bare(value)
        if value.type.is_float:
            self._classes.votes(slot)[c.FLOATS[value.type]] += 2
        elif value.op in _COPIES:
            self._classes.join(slot, value)
        elif (
            self._for_reading and value.op is Op.HIGH and bare(value.args[0]).type is Ty.F64 and isinstance(slot, tuple)
        ):
            self._classes.votes(slot)[c.DOUBLE] += 4
        elif value.op is Form.PAIRWISE:
            self._classes.votes(slot)[self.of(value)] += 2
        elif value.op is Op.PACK and (part := bare(value.args[0]).type).is_float and part.bits >= 16:
            self._classes.votes(slot)[c.vector(c.FLOATS[part], value.type.bits // 8)] += 2
        elif value.op is Op.PACK and value.type is Ty.B64 and value.args[0].op in _COPIES:
            self._pairs.append((slot, value))
        elif value.op is not Op.CONST and value.type.bits >= 8:
            self._classes.votes(slot)[self._integer(value)] += 1

    def _note_use(self, value: Value) -> None:
        if value.op in (Form.PHI, Op.SELECT):
            for source in self.addresses.sources(value):
                self._link(value, source)
        elif value.op in (Op.ITEM, Op.SHUFFLE):
            if value.args[0].op is not Op.MATRIX:
                self._link(value, value.args[0])
            elif hasattr(value.args[0].attr, "product") and value.args[0].attr.product.c.name == "F32":
                self._classes.votes(value)[c.FLOAT] += 2
        elif value.op is Form.PAIRWISE:
            for operand in (each for each in value.args if each.op in _COPIES):
                self._classes.votes(operand)[self.of(value)] += 2
        elif value.op is Op.BITCAST and value.type.is_float:
            self._note_float(value.args[0], c.FLOATS[value.type])
        elif value.op in _ARITHMETIC or (value.op is Op.ZEXT and value.args[0].type is not Ty.B16):
            for operand in value.args:
                if operand.op in _COPIES and operand.type.bits >= 8 and not operand.type.is_float:
                    self._classes.votes(operand)[self._integer(operand)] += 1
        if (declared := self._declared(value)) and declared.kind == "float":
            self._classes.votes(value)[declared] += len(self._values)

    def _note_float(self, bits: Value, type: CType) -> None:
        if bits.op in (Op.TRUNC, Op.HIGH) and bits.args[0].op in _COPIES and type in (c.HALF, c.BFLOAT, c.FLOAT):
            if bits.args[0].type.bits == 16 * type.size:
                self._classes.votes(bits.args[0])[c.vector(type, 2 * type.size)] += 2
        elif bits.op in _COPIES:
            # The maths library looks at a double's upper half as a float, several times over.
            self._classes.votes(bits)[type] += 16 if type == c.DOUBLE else 2
        elif self._for_reading and bits.op is Op.PACK and bits.args[0].op is Op.ITEM and type == c.DOUBLE:
            self._classes.votes(bits.args[0])[type] += 4

    def _stored_type(self, region: Slot, size: int) -> CType:
        seen = self._classes.winner(self._slot(region, size if size <= 8 else 4))
        if size > 8:
            return c.vector(seen or c.UNSIGNED, size)
        words = self._classes.winner(self._slot(region, 4 if size < 4 else 8))
        if seen is None and words and words.pointee and words.pointee.size == size:
            return words.pointee
        return seen if seen and seen.size == size else c.integer(size, signed=size >= 4)

    def _integer(self, value: Value) -> CType:
        return c.integer(value.type.bits // 8, value not in self._unsigned)

    def _type_of(self, value: Value) -> CType:
        if value.op is Op.BITCAST and not value.type.is_float:
            return c.plain_type(value.args[0].type)
        if value.op is Form.PAIRWISE:
            return c.vector(c.FLOATS[value.attr[1]], 4)
        if value.op is Op.LOAD and value.type is Ty.WORDS:
            return c.vector(self._classes.winner(value) or c.UNSIGNED, value.attr.size)
        if value.type.is_float or value.type.bits < 8:
            return c.plain_type(value.type)
        if (declared := self._declared(value)) and declared.kind not in ("pointer", "bool"):
            return declared
        base = self.addresses.base_of(value) if value.type is Ty.B64 else None
        if base is not None and (base in self._pointers or base.op is Op.SYMBOL or self._declared(base)):
            return c.pointer(self.element(base))
        return self._copied_type(value) or self._integer(value)

    def _copied_type(self, value: Value) -> CType | None:
        size = value.type.bits // 8
        if value.op is Op.PACK and value.args[0].op is Op.ITEM and self._classes.winner(value.args[0]) == c.DOUBLE:
            return c.DOUBLE
        if value.op is Op.PACK and (part := self.of(value.args[0])) in (c.HALF, c.BFLOAT, c.FLOAT):
            return c.vector(part, size) if self.of(value.args[1]) == part else None
        if value.op in (Op.TRUNC, Op.HIGH) and value.args[0].op in (*_COPIES, Form.PAIRWISE):
            whole = self.of(value.args[0])
            return whole.pointee if whole.kind == "vector" and whole.size == 2 * size else None
        seen = self._classes.winner(value)
        if seen is None or seen.size != size or (seen.is_integer and value.op not in (Op.LOAD, Op.ITEM)):
            return None
        return seen

    def _parameters(self) -> Iterator[TypedParameter]:
        code, g = self.analysis.code, self.analysis.graph
        taken = {each.name for each in code.parameters}
        maps = {self.addresses.place_in_bank(each) or each for each in map(map_of, self._values) if each}
        for position, parameter in enumerate(code.parameters):
            declared = c.declared_type(parameter.type) if parameter.type else None
            value = None
            if is_scalar(parameter):
                value = g.make(Form.PARAMETER, INTEGERS[8 * parameter.size], attr=parameter.offset)
            type = self.of(value) if value else CType(parameter.type or "struct", parameter.size, "opaque")
            is_map = parameter.size == MAP_BYTES and parameter.offset in maps
            wishes = self._names_for(position, value, type, is_map or value in maps)
            name = parameter.name or next(each for each in wishes if each not in taken)
            taken.add(name)
            is_recast = declared is not None and declared.pointee is c.VOID
            yield TypedParameter(parameter, name, type, is_recast, is_map)

    def _names_for(self, position: int, value: Value | None, type: CType, is_map: bool) -> Iterator[str]:
        if is_map:
            names, stem = ["map"], "map"
        elif value is None:
            names, stem = ["args"], "args"
        elif value not in self.analysis.users:
            names, stem = [f"arg{position + 1}"], "unused"
        elif type.kind == "pointer":
            names, stem = (["y", "z"], "out") if self.is_written(value) else (["x", "w"], "in")
        else:
            names, stem = (["n", "m"], "n") if type.is_integer else (["alpha", "beta", "gamma"], "scale")
        yield from names
        yield from (f"{stem}{number}" for number in count(len(names) + 1))


def infer_types(analysis: Analysis, for_reading: bool = False) -> Types:
    """For reading, an advancing pointer is shown as an index, which need not compile to the same code."""
    return Types(analysis, for_reading)
