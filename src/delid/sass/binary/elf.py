"""Sections, symbols and relocations of a 64-bit ELF file.

Library cubins have thousands of sections. A general ELF reader takes longer over them than disassembly does.
"""

import struct
from functools import cached_property
from typing import NamedTuple

from delid.core.errors import InputError

MAGIC = b"\x7fELF"
_EM_CUDA = 190
_HEADER = struct.Struct("<4xBB2xB7xHHI16xQI6xHHH")
_SECTION = struct.Struct("<IIQ8xQQIIQ8x")
_SYMBOL = struct.Struct("<IBBHQQ")
_SHT_SYMTAB, _SHT_RELA, _SHT_REL = 2, 4, 9
_RELOCATIONS = {_SHT_RELA: struct.Struct("<QIIq"), _SHT_REL: struct.Struct("<QII")}
_SHN_XINDEX = 0xFFFF
STT_FUNC, STT_SECTION = 2, 3


class DamagedCubinError(InputError):
    def __str__(self) -> str:
        return f"the cubin is damaged: {self.args[0]}"


class Section(NamedTuple):
    number: int
    name: str
    type: int
    offset: int
    size: int
    link: int
    info: int


class Symbol(NamedTuple):
    number: int
    name: str
    type: int
    other: int
    section: int
    value: int
    size: int


class RelocationEntry(NamedTuple):
    offset: int
    type: int
    symbol: Symbol
    addend: int | None
    """None where the addend stands in the relocated bytes."""


def is_cubin(content: bytes) -> bool:
    return content.startswith(MAGIC) and int.from_bytes(content[18:20], "little") == _EM_CUDA


class Elf:
    def __init__(self, content: bytes) -> None:
        if len(content) < _HEADER.size:
            raise DamagedCubinError("it ends inside its header")
        self.content = content
        word_size, _, self.abi_version, self.type, _, _, table, self.flags, stride, count, names = _HEADER.unpack_from(
            content
        )
        if word_size != 2 or stride != _SECTION.size:
            raise DamagedCubinError("it is not a 64-bit ELF file")
        self.sections = self._read_sections(table, count, names)
        self.by_name = {section.name: section for section in self.sections}

    def data(self, section: Section) -> bytes:
        return self._bytes(section.offset, section.size, f"section {section.name}")

    def data_named(self, name: str) -> bytes:
        return self.data(self.by_name[name]) if name in self.by_name else b""

    def section(self, number: int) -> Section:
        if number >= len(self.sections):
            raise DamagedCubinError(f"it refers to section {number}, and has {len(self.sections)}")
        return self.sections[number]

    @cached_property
    def symbols(self) -> list[Symbol]:
        table = next((section for section in self.sections if section.type == _SHT_SYMTAB), None)
        if table is None:
            return []
        names = self.data(self.section(table.link))
        return [
            Symbol(number, _string(names, name), info & 0xF, other, section, value, size)
            for number, (name, info, other, section, value, size) in enumerate(self._records(table, _SYMBOL))
        ]

    def relocations(self, section: Section) -> list[RelocationEntry]:
        entries = []
        for prefix in (".rel", ".rela"):
            table = self.by_name.get(prefix + section.name)
            if table is None or table.type not in _RELOCATIONS:
                continue
            for offset, kind, symbol, *addend in self._records(table, _RELOCATIONS[table.type]):
                if symbol >= len(self.symbols):
                    raise DamagedCubinError(f"{table.name} refers to symbol {symbol}, which does not exist")
                entries.append(RelocationEntry(offset, kind, self.symbols[symbol], addend[0] if addend else None))
        return entries

    def _read_sections(self, table: int, count: int, names_index: int) -> list[Section]:
        first = _SECTION.unpack(self._bytes(table, _SECTION.size, "the section table"))
        count = count or first[4]
        names_index = first[5] if names_index == _SHN_XINDEX else names_index
        rows = list(_SECTION.iter_unpack(self._bytes(table, count * _SECTION.size, "the section table")))
        if names_index >= len(rows):
            raise DamagedCubinError("its sections have no names")
        names = self._bytes(rows[names_index][3], rows[names_index][4], "the table of section names")
        return [
            Section(number, _string(names, name), kind, offset, size, link, info)
            for number, (name, kind, _, offset, size, link, info, _) in enumerate(rows)
        ]

    def _records(self, section: Section, layout: struct.Struct) -> list[tuple[int, ...]]:
        if section.size % layout.size:
            raise DamagedCubinError(f"section {section.name} ends inside a record")
        return list(layout.iter_unpack(self.data(section)))

    def _bytes(self, offset: int, size: int, what: str) -> bytes:
        if offset + size > len(self.content):
            raise DamagedCubinError(f"{what} runs past the end of the file")
        return self.content[offset : offset + size]


def _string(table: bytes, start: int) -> str:
    end = table.find(b"\0", start)
    if end < 0:
        raise DamagedCubinError("a name runs past the end of its string table")
    return table[start:end].decode(errors="replace")
