"""Where a memory access goes: which pointer or array, and how far into it."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from itertools import chain, count
from typing import NamedTuple

from delid.sass.abi import USER_BANK, parameter_window
from delid.sass.architecture import RESERVED_SHARED_BYTES
from delid.sass.cgen.c_types import CType, declared_type
from delid.sass.cgen.counters import as_sum, derived_phis
from delid.sass.cgen.source.arrays import Declared, declared_arrays
from delid.sass.cgen.tile_arrays import arrays_for
from delid.sass.cgen.tiles import Tiling, tiling_of
from delid.sass.code import KernelCode, Variable
from delid.sass.ir.numbers import to_signed
from delid.sass.ir.primitives import Access, Op, Space, Ty, accesses_in
from delid.sass.ir.traits import ACCESSES
from delid.sass.isa.properties import sees_other_blocks
from delid.sass.names import base_name, demangled, signature_of
from delid.sass.ptx import ptx_of
from delid.sass.source.statements import SourceText
from delid.sass.ssa.analysis import Analysis
from delid.sass.ssa.leaves import RANK_FACTOR, parameter_at, remote_address
from delid.sass.ssa.linear import Linear, linear_form, sum_form
from delid.sass.ssa.polynomials import Polynomials, field_value, fields_of
from delid.sass.ssa.values import Form, Value
from delid.sass.units.tensor_map import PIECE_BYTES

_DYNAMIC_ALIGNMENT = 16
_MOST_BESIDE_DYNAMIC = 256
"""Less static shared memory than this holds barriers or flags, and no tile."""


@dataclass(frozen=True)
class Array:
    """A stretch of shared, local or constant memory."""

    name: str
    space: Space
    offset: int
    size: int | None
    bank: int = 0
    declared: Declared | None = None

    @property
    def element(self) -> CType | None:
        return self.declared.element if self.declared else None

    @property
    def comment(self) -> str:
        return f"  // {self.declared.note}" if self.declared and self.declared.note else ""

    @property
    def rows(self) -> tuple[int, ...] | None:
        """The shape of a two-dimensional array."""
        shape = self.declared.shape if self.declared and self.element else None
        return shape if shape and len(shape) == 2 else None


class Location(NamedTuple):
    base: Value | Array | None
    """None for an address that is only a number."""
    terms: Mapping[Value, int]
    """The distance in bytes is the sum of each value times its signed factor, and the offset."""
    offset: int


def first_shared_byte(code: KernelCode) -> int:
    return RESERVED_SHARED_BYTES if code.sm >= 90 else 0


def identifier(symbol: str) -> str:
    """The last part of a variable's name: `tile` for `kernel(float*)::tile`."""
    words = re.findall(r"[A-Za-z_]\w*", demangled(symbol.rpartition("$")[2] or symbol))
    return words[-1] if words else "data"


def function_identifier(symbol: str) -> str:
    """`fib` for `$kernel$_Z3fibi`."""
    return base_name(signature_of(symbol.rpartition("$")[2] or symbol).name) or "function"


def accesses_of(value: Value) -> list[tuple[Value, Access]]:
    """The addresses that a value reads or writes."""
    if value.op is Op.INTRINSIC:
        return list(zip(value.args, value.attr.accesses, strict=False))
    if value.op is Op.BULK_COPY:
        return list(_ends_of_copy(value))
    return list(zip(value.args, accesses_in(value.attr), strict=False)) if value.op in ACCESSES else []


def _ends_of_copy(value: Value) -> Iterator[tuple[Value, Access]]:
    """The target, the source and the mbarrier. A tensor is not among them, as only its map says where it is."""
    copy, (target, source, barrier, *_) = value.attr, value.args
    for address, space in (target, copy.target), (source, copy.source):
        if space is Space.SHARED or not copy.rank:
            yield address, Access(space, PIECE_BYTES)
    if copy.target is Space.SHARED:
        yield barrier, Access(Space.SHARED, 8)


def map_of(value: Value) -> Value | None:
    """The address of the tensor map that a bulk copy goes by."""
    if value.op is not Op.BULK_COPY or not value.attr.rank:
        return None
    return value.args[value.attr.target is Space.SHARED]


class Addresses:
    def __init__(self, analysis: Analysis, for_reading: bool) -> None:
        self.derived = derived_phis(analysis) if for_reading else {}
        self._locations: dict[tuple[Value, Access], Location] = {}
        self._analysis, self._g, self._code = analysis, analysis.graph, analysis.code
        self._for_reading, self._has_ranks = for_reading, sees_other_blocks(self._code)
        self._rank = self._g.make(Op.SPECIAL, Ty.B32, attr="SR_CgaCtaId")
        self._pointerness = self._rate_pointers()
        self.frame_bytes = max([self._code.stack_bytes or 0, *self._stack_depths()])
        """The kernel's stack, which the array `local` stands for."""
        self.source = SourceText(self._code)
        self._shared_start = first_shared_byte(self._code)
        self._shared: Mapping[Variable, Declared | None] = (
            {each: None for each in self._code.shared_variables if each.offset >= self._shared_start}
            or self._from_source()
            or self._from_tiles()
        )
        self._names = _distinct_names(self._code, self._shared)

    def location(self, address: Value, access: Access) -> Location:
        if (address, access) not in self._locations:
            self._locations[address, access] = self._in_counters(self._location(address, access), access)
        return self._locations[address, access]

    def _in_counters(self, location: Location, access: Access) -> Location:
        """With what advances along with a loop's counter put in terms of the counter."""
        if not self.derived:
            return location
        base, total = location.base, _as_total(location)
        is_changed = isinstance(base, Value) and base in self.derived
        if isinstance(base, Value) and is_changed:
            start, distance = self.derived[base]
            first = self.location(start, access)
            base = first.base
            total.update(_as_total(first))
            total.update(distance)
        for term, factor in list(total.items()):
            if term is not None and (parts := self.in_counters(term)) is not None:
                del total[term]
                total.update({part: factor * times for part, times in parts.items()})
                is_changed = True
        if not is_changed or base is None:
            return location
        total = self._cancelled(total)
        return Location(base, {term: factor for term, factor in total.items() if term and factor}, total[None])

    def in_counters(self, index: Value) -> Counter[Value | None] | None:
        """An integer as a sum over loop counters, if it holds a phi that follows one."""
        parts = as_sum(self._analysis, index) if index.type.bits >= 32 else {}
        if not any(part in self.derived for part in parts):
            return None
        total: Counter[Value | None] = Counter()
        for part, factor in parts.items():
            inner: Counter[Value | None] = Counter([part])
            if part is not None and part in self.derived:
                start, distance = self.derived[part]
                inner = self.in_counters(start) or Counter(
                    {None: to_signed(start.attr, 32)} if start.op is Op.CONST else [start]
                )
                inner.update(distance)
            total.update({term: factor * times for term, times in inner.items()})
        return self._cancelled(total)

    def _cancelled(self, total: Counter[Value | None]) -> Counter[Value | None]:
        """Terms are taken apart if something in them is subtracted again."""
        if all(factor >= 0 for term, factor in total.items() if term):
            return total
        flat: Counter[Value | None] = Counter()
        for term, factor in total.items():
            parts = as_sum(self._analysis, term) if term else {None: 1}
            flat.update({part: factor * times for part, times in parts.items()})
        return flat

    def _location(self, address: Value, access: Access) -> Location:
        form = sum_form(self._g, address, access.size)
        terms = {term: to_signed(factor, address.type.bits) for term, factor in form.terms.items()}
        offset = to_signed(form.constant, address.type.bits)
        if address.type is Ty.B64:
            base = self.base_of(address)
            if base is None or terms.pop(base, None) != 1:
                return Location(None, {address: 1}, 0)
            return Location(base, terms, offset)
        if access.space is Space.SHARED and self._has_ranks and (remote := remote_address(address)):
            return self._location(remote[1], access)
        if access.space is Space.SHARED and self._has_ranks and (self._rank in terms or not self._for_reading):
            # An array's own address has the rank already.
            terms[self._rank] = terms.get(self._rank, 0) - RANK_FACTOR
            terms = {term: factor for term, factor in terms.items() if factor}
        for term in [each for each in terms if each.op is Form.BUILTIN and each.attr == "stack_pointer"]:
            offset += self.frame_bytes * terms.pop(term)
        array = self._array(access, offset + self._start_of(terms))
        return Location(array, terms, offset - array.offset)

    def parts_of_term(self, term: Value, factor: int, row_bytes: int) -> tuple[Mapping[Value, int], int]:
        """Taken apart if it holds whole rows of an array, with the constant that is left."""
        polynomials = Polynomials.within(self._g)
        if axis := polynomials.axis_of(term):
            table = polynomials.table(term) * factor
            threads, rows = self.tiling.block if self.tiling else (0, 0)
            if (fields := fields_of(table - table[0], row_bytes, threads if rows == 1 else 0)) is not None:
                return {field_value(self._g, axis, each): each.factor for each in fields}, int(table[0])
        form = linear_form(self._g, term)
        inner = {part: factor * to_signed(count, term.type.bits) for part, count in form.terms.items()}
        if factor % row_bytes and any(each % row_bytes == 0 for each in inner.values()):
            return inner, factor * to_signed(form.constant, term.type.bits)
        return {term: factor}, 0

    def hides_rank(self, address: Value) -> bool:
        """Whether a shared address is not plainly in the block's own memory."""
        return self._has_ranks and sum_form(self._g, address, 1).terms.get(self._rank) != RANK_FACTOR

    def place_in_bank(self, address: Value) -> int | None:
        """The offset that a generic address leads to, if that is among the parameters."""
        form, code = linear_form(self._g, address), self._code
        if [(term.op, factor) for term, factor in form.terms.items()] != [(Form.BUILTIN, 1)] or not code.parameters:
            return None
        origins = {"parameter_window": parameter_window(code.sm, code.parameters[0].offset), "bank_window": 0}
        origin = origins.get(next(iter(form.terms)).attr)
        offset = None if origin is None else origin + to_signed(form.constant, 64)
        return offset if offset is not None and parameter_at(code, offset) else None

    def base_of(self, address: Value) -> Value | None:
        """The pointer among the terms of a 64-bit sum."""
        candidates = [term for term, factor in sum_form(self._g, address, 1).terms.items() if factor == 1]
        best = max(candidates, key=self._rating, default=None)
        return best if best is not None and self._rating(best) else None

    def sources(self, pointer: Value) -> tuple[Value, ...]:
        """What a phi or a choice takes its pointer from."""
        if pointer.op is Form.PHI:
            return self._analysis.inputs_of(pointer)
        return pointer.args[1:] if pointer.op is Op.SELECT else ()

    def roots(self, base: Value | None) -> list[Value]:
        """The parameters, globals or loaded pointers that a base may have been advanced from."""
        if base is None:
            return []
        found, seen, pending = [], {base}, [base]
        while pending:
            current = pending.pop()
            if not (sources := self.sources(current)):
                found.append(current)
            for earlier in filter(None, map(self.base_of, sources)):
                if earlier not in seen:
                    seen.add(earlier)
                    pending.append(earlier)
        return found

    def _rating(self, value: Value) -> int:
        """How surely a term is the pointer, and not an offset."""
        if value in self._pointerness:
            return self._pointerness[value]
        if value.op is Form.PARAMETER:
            parameter = parameter_at(self._code, value.attr)
            declared = declared_type(parameter.type) if parameter and parameter.type else None
            if declared is None:
                return 3
            return 4 if declared.kind == "pointer" else 0
        if value.op in (Op.SYMBOL, Form.BUILTIN):
            return 4
        if value.op is Op.PACK:
            return int(all(each.op is not Op.CONST for each in value.args))
        return 2 if value.op in (Op.LOAD, Op.ATOMIC, Op.SHUFFLE) else 0

    def _rate_pointers(self) -> dict[Value, int]:
        self._pointerness = {}
        chosen = [each for each in self._analysis.users if each.type is Ty.B64 and self.sources(each)]
        chosen.sort(key=lambda each: each.number)
        for value in chosen * 2:
            bases = filter(None, map(self.base_of, self.sources(value)))
            self._pointerness[value] = max(map(self._rating, bases), default=0)
        return self._pointerness

    def _stack_depths(self) -> Iterator[int]:
        for step in self._analysis.steps.values():
            for value in step.writes.values():
                if value.op is Op.ADD and value.args[0].attr == "stack_pointer" and value.args[1].op is Op.CONST:
                    yield -to_signed(value.args[1].attr, 32)

    def _start_of(self, terms: Mapping[Value, int]) -> int:
        """The constant that an address which runs through a loop started with."""
        start = 0
        for term in (each for each, factor in terms.items() if each.op is Form.PHI and factor == 1):
            form: Linear = linear_form(self._g, min(self._analysis.inputs_of(term), key=lambda each: each.number))
            start += to_signed(form.constant, 32)
        return start

    def _array(self, access: Access, offset: int) -> Array:
        code = self._code
        if access.space is Space.LOCAL:
            return Array("local", access.space, 0, self.frame_bytes)
        if access.space is Space.CONSTANT:
            variables = dict.fromkeys(code.module.constant_variables if access.bank == USER_BANK else ())
            whole = Array(f"bank{access.bank}", access.space, 0, None, access.bank)
            return self._named(variables, offset, access) or whole
        start = self._shared_start
        size = code.shared_bytes - start if code.shared_bytes and code.shared_bytes > start else None
        if size and offset >= (beyond := start + -(-size // _DYNAMIC_ALIGNMENT) * _DYNAMIC_ALIGNMENT):
            declared = self._named(self._shared, offset, access)
            return declared if declared and declared.offset >= beyond else Array("dynamic", access.space, beyond, None)
        return self._named(self._shared, offset, access) or Array("shared", access.space, start, size)

    def _named(self, variables: Mapping[Variable, Declared | None], offset: int, access: Access) -> Array | None:
        if (found := _variable_at(variables, offset)) is None:
            return None
        return Array(self._names[found], access.space, found.offset, found.size or None, access.bank, variables[found])

    @cached_property
    def tiling(self) -> Tiling | None:
        def root_of(address: Value) -> Value | None:
            roots = self.roots(self.base_of(address))
            return roots[0] if len(roots) == 1 and roots[0].op is Form.PARAMETER else None

        return tiling_of(self._analysis, root_of, self._shared_end) if self._analysis.flow.functions else None

    @property
    def _shared_end(self) -> int | None:
        """Unless there may be dynamic shared memory."""
        end = self._code.shared_bytes
        return end if end and end > self._shared_start + _MOST_BESIDE_DYNAMIC else None

    def _from_tiles(self) -> Mapping[Variable, Declared | None]:
        tiling = None if self._has_ranks else self.tiling
        return arrays_for(self._analysis, tiling, self._shared_start, self._shared_end) if tiling else {}

    def _from_source(self) -> Mapping[Variable, Declared | None]:
        """The layout that the declarations suggest, unless a line that names one array is seen to touch another."""
        if not self.source.used:
            return {}
        arrays: Mapping[Variable, Declared | None] = declared_arrays(
            self.source, self._shared_start, self._code.shared_bytes or 0
        )
        if not arrays and len(in_ptx := ptx_of(self._code).shared_arrays) > 1:
            arrays = dict.fromkeys(in_ptx.values())
        if len(arrays) < 2:
            return arrays
        for effect in self._analysis.effects():
            for address in (each for each, access in accesses_of(effect) if access.space is Space.SHARED):
                form = linear_form(self._g, address)
                array = _variable_at(arrays, to_signed(form.constant, 32) + self._start_of(form.terms))
                words = re.findall(r"\w+", self.source.line(self._analysis.steps[effect.site or 0].instruction.source))
                if array and array.name not in words and any(each.name in words for each in arrays):
                    return {}
        return arrays


def _as_total(location: Location) -> Counter[Value | None]:
    return Counter(dict([*location.terms.items(), (None, location.offset)]))


def _distinct_names(code: KernelCode, shared: Iterable[Variable]) -> dict[Variable, str]:
    """Arrays of different functions or namespaces may have one name in the source."""
    taken = {"local", *(each.name for each in code.parameters)}
    names = {}
    for group in code.module.constant_variables, sorted(shared, key=lambda each: each.offset):
        for variable in group:
            stem = identifier(variable.name)
            wishes = chain([stem], (f"{stem}_{number}" for number in count(2)))
            names[variable] = next(each for each in wishes if each not in taken)
            taken.add(names[variable])
        taken.update(identifier(symbol) for symbol in code.module.globals if "$" not in symbol)
    return names


def _variable_at(variables: Iterable[Variable], offset: int) -> Variable | None:
    ordered = sorted(variables, key=lambda each: each.offset)
    return next(reversed([each for each in ordered if each.offset <= offset] or ordered[:1]), None)
