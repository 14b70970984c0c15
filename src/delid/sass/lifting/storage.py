"""Declares what the code indexes: globals, constants, shared memory and the stack."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import chain, count
from typing import cast

from delid.sass.abi import USER_BANK
from delid.sass.cgen import c_types as c
from delid.sass.cgen.addresses import Array, first_shared_byte, identifier
from delid.sass.cgen.c_types import CType
from delid.sass.cgen.expression import Expression, atom, float_literal, float_of, integer_literal
from delid.sass.code import Data, KernelCode, ModuleData
from delid.sass.ir.numbers import to_signed
from delid.sass.isa.properties import has_aligned_tiles, sees_other_blocks
from delid.sass.lifting.prelude import RESERVED, Prelude, string_literal

SHARED_START = "shared_start"
"""What generic addresses in shared memory are made from."""
_ALIGNED = "__align__(16)"
_ITEMS_A_LINE = 8
_SWIZZLE_PERIOD = 1024


def length(size: int, element: CType) -> int:
    return max(-(-size // element.size), 1)


class Storage:
    """What the kernels of one file share."""

    def __init__(self, prelude: Prelude) -> None:
        self._prelude = prelude
        self.names = set(RESERVED)
        self._declared: dict[tuple[ModuleData | KernelCode, str], Expression] = {}

    def unique(self, wish: str) -> str:
        name = next(each for each in chain([wish], (f"{wish}_{at}" for at in count(2))) if each not in self.names)
        self.names.add(name)
        return name

    def symbol(self, code: KernelCode, symbol: str, element: CType) -> Expression | None:
        """A pointer to a `__device__` or `__constant__` variable, or to a string."""
        module = code.module
        if (module, symbol) in self._declared:
            return self._declared[module, symbol]
        data, space = module.globals.get(symbol), "__device__"
        if variable := next((each for each in module.constant_variables if each.name == symbol), None):
            data, space = (
                _part(module.constant_banks.get(USER_BANK, Data(0)), variable.offset, variable.size),
                "__constant__",
            )
        if data is None:
            return None
        if ("$str" in symbol or symbol.startswith("__unnamed")) and data.initial.count(0) <= 1 and not data.relocations:
            return atom(string_literal(data.initial.rstrip(b"\0")), CType("const char*", 8, "pointer", c.BYTE))
        return self._define(code, (module, symbol), identifier(symbol), space, data, element)

    def _define(
        self,
        code: KernelCode,
        key: tuple[ModuleData | KernelCode, str],
        wish: str,
        space: str,
        data: Data,
        element: CType,
    ) -> Expression:
        name = self.unique(wish)
        element = c.pointer(c.VOID) if data.relocations else _storable(data, element)
        self._declared[key] = atom(name, c.pointer(element))
        items = [
            _item(data.initial[at : at + element.size], element)
            for at in range(0, len(data.initial.rstrip(b"\0")), element.size)
        ]
        for relocation in data.relocations:
            target = self.symbol(code, relocation.symbol, c.BYTE)
            items += ["nullptr"] * (relocation.offset // 8 + 1 - len(items))
            if target is not None:
                items[relocation.offset // 8] = f"(char*){target.text} + {relocation.addend}"
        declaration = f"{space} {_ALIGNED} {element} {name}[{length(data.size, element)}]"
        self._prelude.define(name, declaration + _initialiser(items) + ";")
        return self._declared[key]

    def refusal(self, code: KernelCode, array: Array, offset: int | None) -> str | None:
        """Why a load from a constant bank cannot be written."""
        if array.bank == 0:
            is_indexed_parameter = offset is None and code.parameters
            return None if is_indexed_parameter else "this part of constant bank 0 is neither a parameter nor known"
        data = _bank(code, array.bank)
        if data is None:
            return f"the contents of constant bank {array.bank} are not in the file"
        known = {*code.module.globals, *(each.name for each in code.module.constant_variables)}
        missing = [each.symbol for each in data.relocations if each.symbol not in known]
        return f"constant bank {array.bank} holds the address of {missing[0]}" if missing else None

    def constant(self, code: KernelCode, array: Array, element: CType) -> Expression | None:
        """What an array in a bank other than the parameters' is declared as."""
        variables = code.module.constant_variables if array.bank == USER_BANK else ()
        if variable := next((each for each in variables if each.offset == array.offset), None):
            return self.symbol(code, variable.name, element)
        data = _bank(code, array.bank)
        if data is None or (code, array.name) in self._declared:
            return self._declared.get((code, array.name))
        return self._define(code, (code, array.name), array.name, "__constant__", data, element)


def _bank(code: KernelCode, bank: int) -> Data | None:
    return code.constant_banks.get(bank) or code.module.constant_banks.get(bank)


def _part(data: Data, offset: int, size: int) -> Data:
    inside = (each for each in data.relocations if offset <= each.offset < offset + size)
    return Data(
        size, data.initial[offset : offset + size], tuple(replace(each, offset=each.offset - offset) for each in inside)
    )


def _storable(data: Data, element: CType) -> CType:
    """The element, if literals of it can be written, or else bits."""
    if element in (c.FLOAT, c.DOUBLE):
        items = (data.initial[at : at + element.size] for at in range(0, len(data.initial), element.size))
        if all(math.isfinite(float_of(int.from_bytes(each, "little"), element) or 0) for each in items):
            return element
    return element if element.is_integer or not any(data.initial) else c.integer(min(element.size, 8), signed=False)


def _item(content: bytes, element: CType) -> str:
    bits = int.from_bytes(content, "little")
    if element.kind == "float":
        return float_literal(cast(float, float_of(bits, element)), element).text
    if element.kind == "pointer":
        return f"(void*){bits:#x}"
    return str(to_signed(bits, 8 * element.size)) if element == c.INT else integer_literal(bits, element).text


def _initialiser(items: Sequence[str]) -> str:
    if len(items) <= _ITEMS_A_LINE:
        return f" = {{{', '.join(items)}}}" if items else ""
    rows = (", ".join(items[at : at + _ITEMS_A_LINE]) for at in range(0, len(items), _ITEMS_A_LINE))
    return " = {\n" + "".join(f"    {row},\n" for row in rows) + "}"


def shared_memory(code: KernelCode, arrays: Mapping[Array, CType], block: str) -> tuple[list[str], list[str]]:
    """Declarations, and lines that name their parts. `block` names the memory if several functions share it."""
    start = first_shared_byte(code)
    static = max((code.shared_bytes or 0) - start, 0)
    fixed = {array: type for array, type in arrays.items() if array.offset - start < static}
    rest = {array: type for array, type in arrays.items() if array not in fixed}
    # Addresses in other blocks are numbers, and a swizzle goes by the address. Both need the layout as it was.
    is_pinned = sees_other_blocks(code) or has_aligned_tiles(code)
    if not block and not is_pinned and all(array.element and array.size and not array.comment for array in fixed):
        declarations = [
            f"__shared__ {_ALIGNED} {type} {each.name}{_lengths(each, type)};" for each, type in fixed.items()
        ]
        aliases: list[str] = []
    else:
        declarations, aliases = _block(fixed, start, static, block, is_pinned)
    dynamic = _block(rest, start + -(-static // 16) * 16, 0, block and f"{block}_dynamic", is_pinned)
    return declarations + dynamic[0], aliases + dynamic[1]


def _block(
    arrays: Mapping[Array, CType], origin: int, size: int, name: str, is_pinned: bool
) -> tuple[list[str], list[str]]:
    """One declaration keeps the layout, so an index that runs from one part into the next still finds it."""
    if not arrays:
        return [], []
    (first, element), *others = arrays.items()
    is_alone = not others and not first.rows and not first.comment and first.offset == origin and not name
    name, element = (first.name, element) if is_alone else (name or f"{'static' if size else 'dynamic'}_memory", c.BYTE)
    aligned = f"__align__({math.gcd(origin, _SWIZZLE_PERIOD)})" if is_pinned else _ALIGNED
    declaration = f"__shared__ {aligned} {element} {name}[{length(size, element) if size else ''}];"
    aliases = [_alias(each, type, f"{name} + {each.offset - origin}") for each, type in arrays.items()]
    return [declaration if size else f"extern {declaration}"], [] if is_alone else aliases


def _lengths(array: Array, element: CType) -> str:
    return "".join(f"[{each}]" for each in array.rows or [length(array.size or 0, element)])


def _alias(array: Array, element: CType, start: str) -> str:
    if array.rows:
        return f"auto& {array.name} = *({element} (*){_lengths(array, element)})({start});{array.comment}"
    return f"{element}* const {array.name} = ({element}*)({start});{array.comment}"
