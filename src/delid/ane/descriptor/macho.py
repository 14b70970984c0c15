"""The parts of Apple's Mach-O variant that a .hwx file uses."""

import struct
from typing import Any, NamedTuple

from delid.core.errors import InputError

MAGIC = 0xBEEFFACE
CPU_TYPE = 0x80
H13 = 4
BASE_ADDRESS = 0x30000000

HEADER = struct.Struct("<8I")
COMMAND = struct.Struct("<II")
SEGMENT = struct.Struct("<II16s4Q4I")
SECTION = struct.Struct("<16s16sQQ8I")

LOAD_SEGMENT = 0x19
LOAD_STATE = 0x4
LOAD_NOTE = 0x8
LOAD_SYMBOL = 0x6
LOAD_SYMBOL_NEWER = 0x40
SYMBOL = struct.Struct("<IIIIQ")
"""Command, size, offset of the name, 0, and an address, whose upper half older compilers use for the name."""

PROGRAM_FLAVOUR = 1
PROGRAM = struct.Struct("<4I256QQII")
"""Command, size, flavour, words, an address for each BAR, entry address, first task's words minus one, task count."""

TENSOR_FLAVOUR = 3
TENSOR = struct.Struct("<10I4II20x4QQIIQ")
"""Command, size, flavour, words, 3, direction, offsets of the network's name, 0 and the tensor's name, element type;
N, C, H, W, 1; four strides; size; 1, offset of the symbol's name, size."""
INPUT, OUTPUT = 1, 2
ELEMENT_TYPES = (3, 2, 5)
"""For uint8, int8 and fp16, as the symbol tables of Apple's files number them."""


class Section(NamedTuple):
    segment: str
    name: str
    address: int
    size: int
    offset: int


def unpack(layout: struct.Struct, data: bytes, offset: int, what: str) -> tuple[Any, ...]:
    if offset + layout.size > len(data):
        raise InputError(f"{what} is truncated")
    return layout.unpack_from(data, offset)


def text_at(data: bytes, offset: int = 0) -> str:
    return data[offset:].partition(b"\0")[0].decode(errors="replace")


def load_commands(data: bytes) -> list[tuple[int, bytes]]:
    """Each command's kind and all of its bytes."""
    count = unpack(HEADER, data, 0, "the header")[4]
    commands, offset = [], HEADER.size
    for index in range(count):
        kind, size = unpack(COMMAND, data, offset, f"load command {index}")
        if size < COMMAND.size or offset + size > len(data):
            raise InputError(f"load command {index} is truncated: it claims {size} bytes at byte {offset}")
        commands.append((kind, data[offset : offset + size]))
        offset += size
    return commands


def sections(commands: list[tuple[int, bytes]]) -> list[Section]:
    found = []
    for kind, command in commands:
        if kind == LOAD_SEGMENT:
            for index in range(unpack(SEGMENT, command, 0, "a segment")[9]):
                name, segment, *numbers = unpack(SECTION, command, SEGMENT.size + index * SECTION.size, "a section")
                found.append(Section(text_at(segment), text_at(name), *numbers[:3]))
    return found
