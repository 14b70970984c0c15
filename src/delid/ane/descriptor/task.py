"""A task: a header, then packets that each write a run of registers."""

import struct
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from delid.ane.descriptor.registers import FIELDS, FIELDS_AT, HEADER, KNOWN_BITS, register_name
from delid.core.bitfields import BitField, EncodingError
from delid.core.errors import InputError

_HEADER_WORDS = 10
_PACKET_ADDRESS = BitField("packet address", 0, 26)
_PACKET_LAST = BitField("packet length", 26, 6)
_EXTENDED = FIELDS["Header.Flags.TDE"]

_FULL_TASK = ((0x1F800, 62), (0x00000, 16), (0x13800, 28), (0x04800, 18), (0x08800, 4), (0x0C800, 5), (0x17800, 7))
"""The address and length of each packet of a 157-word task, in Apple's order."""


class Packet(NamedTuple):
    address: int
    values: tuple[int, ...]


@dataclass(frozen=True)
class Task:
    header: tuple[int, ...]
    packets: tuple[Packet, ...]

    @staticmethod
    def build(fields: Mapping[str, int]) -> "Task":
        """A full task with these fields set and all other bits clear."""
        return _EMPTY.with_fields(fields)

    @staticmethod
    def from_bytes(data: bytes) -> "Task":
        words = struct.unpack(f"<{len(data) // 4}I", data[: len(data) // 4 * 4])
        extended = len(words) >= _HEADER_WORDS and _EXTENDED.get(words[(_EXTENDED.address - HEADER) // 4])
        start = _HEADER_WORDS + bool(extended)
        if len(words) < start or len(data) % 4:
            raise InputError(f"a task of {len(data)} bytes is truncated: its header alone takes {4 * start}")
        return Task(words[:start], tuple(_packets(words, start)))

    def to_bytes(self) -> bytes:
        words = list(self.header)
        for address, values in self.packets:
            words += [_PACKET_LAST.put(address, len(values) - 1), *values]
        return struct.pack(f"<{len(words)}I", *words)

    @property
    def size(self) -> int:
        return 4 * (len(self.header) + sum(1 + len(packet.values) for packet in self.packets))

    @cached_property
    def words(self) -> Mapping[int, int]:
        """The value that each address holds once the task is loaded."""
        words: dict[int, int] = {}
        for address, values in ((HEADER, self.header), *self.packets):
            words.update(zip(range(address, address + 4 * len(values), 4), values, strict=True))
        return words

    def __getitem__(self, name: str) -> int:
        """A field of a register that the task does not write reads as zero."""
        field = FIELDS[name]
        return field.get(self.words.get(field.address, 0))

    def fields(self) -> dict[str, int]:
        """Every field that the task writes. Set bits that no field covers appear as `Block.Register.Other`."""
        fields = {}
        for address, word in self.words.items():
            fields.update({field.name: field.get(word) for field in FIELDS_AT.get(address, ())})
            if other := word & ~KNOWN_BITS.get(address, 0):
                fields[f"{register_name(address)}.Other"] = other
        return fields

    def with_fields(self, fields: Mapping[str, int]) -> "Task":
        changed: dict[int, int] = {}
        words = self.words
        for name, value in fields.items():
            field = FIELDS.get(name)
            if field is None or field.address not in words:
                raise EncodingError(f"the task has no field {name}")
            changed[field.address] = field.put(changed.get(field.address, words[field.address]), value)

        def updated(address: int, values: tuple[int, ...]) -> tuple[int, ...]:
            return tuple(map(changed.get, range(address, address + 4 * len(values), 4), values))

        packets = tuple(Packet(address, updated(address, values)) for address, values in self.packets)
        return Task(updated(HEADER, self.header), packets)


def _packets(words: tuple[int, ...], at: int) -> Iterator[Packet]:
    while at < len(words):
        address, length = _PACKET_ADDRESS.get(words[at]), _PACKET_LAST.get(words[at]) + 1
        values = words[at + 1 : at + 1 + length]
        if len(values) < length:
            raise InputError(f"the packet at word {at} is truncated: it has {len(values)} of its {length} values")
        if address % 4 or address + 4 * length > HEADER:
            raise InputError(f"the packet at word {at} writes to {address:#x}, which is not a register")
        yield Packet(address, values)
        at += 1 + length


_EMPTY = Task((0,) * _HEADER_WORDS, tuple(Packet(address, (0,) * length) for address, length in _FULL_TASK))
FULL_TASK_BYTES = _EMPTY.size
