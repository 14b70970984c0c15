"""Reading .hwx, the container that Apple's compiler writes."""

from delid.ane.descriptor import macho
from delid.ane.descriptor.hardware import BARS, KERNEL_BAR, PAGE, round_up
from delid.ane.descriptor.image import Image, Tensor
from delid.ane.descriptor.macho import Section, text_at, unpack
from delid.ane.descriptor.places import Format
from delid.core.errors import InputError, UnsupportedError

TASKS = ("__TEXT", "__text")
KERNEL = ("__TEXT", "__const")
ATTACHMENT = ("__DELID", "__program")

Commands = list[tuple[int, bytes]]


def read_hwx(data: bytes) -> Image:
    magic, cpu, generation, *_ = unpack(macho.HEADER, data, 0, "the header")
    if (magic, cpu) != (macho.MAGIC, macho.CPU_TYPE):
        raise InputError("not a .hwx file: it does not start with 0xBEEFFACE and CPU type 0x80")
    if generation != macho.H13:
        raise UnsupportedError(f"the program is for CPU subtype {generation}; only 4 (H13, the M1) can be read")
    commands = macho.load_commands(data)
    sections = macho.sections(commands)
    addresses, entry, last_word, task_count = _program(commands)
    text = find_section(sections, TASKS)
    if text is None or entry != text.address:
        raise InputError("the entry address is not the start of a __TEXT,__text section")
    stored = [find_section(sections, name) for name in (TASKS, KERNEL, ATTACHMENT)]
    stream, kernel, attachment = (_content(data, section) for section in stored)
    bars = {address: bar for bar, address in enumerate(addresses) if address and bar > KERNEL_BAR}
    tensors = tuple(_tensors(commands, bars))
    buffers = {bars[section.address]: section.size for section in sections if section.address in bars}
    for tensor in tensors:
        # With a batch, Apple's compiler gives the size of one item.
        buffers[tensor.bar] = max(buffers.get(tensor.bar, 0), tensor.size)
    return Image(
        stream=stream,
        first_size=4 * (last_word + 1) if task_count else 0,
        task_count=task_count,
        kernel=kernel,
        tensors=tensors,
        buffers={bar: round_up(size, PAGE) for bar, size in buffers.items()},
        note=next((text_at(command, 8) for kind, command in commands if kind == macho.LOAD_NOTE), ""),
        attachment=attachment,
        shell=b"" if attachment else _without(data, stored),
    )


def find_section(sections: list[Section], name: tuple[str, str]) -> Section | None:
    return next((section for section in sections if section[:2] == name), None)


def _content(data: bytes, section: Section | None) -> bytes:
    if section is None:
        return b""
    if section.offset + section.size > len(data):
        raise InputError(
            f"the file is truncated: {section.segment},{section.name} ends at byte "
            f"{section.offset + section.size} of {len(data)}"
        )
    return data[section.offset : section.offset + section.size]


def _without(data: bytes, sections: list[Section | None]) -> bytes:
    shell = bytearray(data)
    for section in filter(None, sections):
        shell[section.offset : section.offset + section.size] = bytes(section.size)
    return bytes(shell)


def _states(commands: Commands, flavour: int) -> list[bytes]:
    wanted = flavour.to_bytes(4, "little")
    return [command for kind, command in commands if kind == macho.LOAD_STATE and command[8:12] == wanted]


def _program(commands: Commands) -> tuple[tuple[int, ...], int, int, int]:
    programs = _states(commands, macho.PROGRAM_FLAVOUR)
    if len(programs) != 1:
        raise InputError(f"the file describes {len(programs)} programs, not one")
    values = unpack(macho.PROGRAM, programs[0], 0, "the program's description")
    return values[4 : 4 + BARS], values[-3], values[-2], values[-1]


def _symbols(commands: Commands) -> dict[str, int]:
    symbols = {}
    for kind, command in commands:
        if kind in (macho.LOAD_SYMBOL, macho.LOAD_SYMBOL_NEWER):
            _, _, name_at, _, address = unpack(macho.SYMBOL, command, 0, "a tensor's symbol")
            symbols[text_at(command, name_at)] = address if name_at >= macho.SYMBOL.size else address & 0xFFFFFFFF
    return symbols


def _tensors(commands: Commands, bars: dict[int, int]) -> list[Tensor]:
    symbols, tensors = _symbols(commands), []
    for command in _states(commands, macho.TENSOR_FLAVOUR):
        values = unpack(macho.TENSOR, command, 0, "a tensor's description")
        direction, element, shape, strides = values[5], values[9], values[10:14], values[15:19]
        name = text_at(command, values[21])
        if symbols.get(name) not in bars:
            raise InputError(f"tensor {name!r} has no BAR")
        if element not in macho.ELEMENT_TYPES:
            raise UnsupportedError(f"tensor {name!r} has element type {element}; known are uint8, int8 and fp16")
        format = Format(macho.ELEMENT_TYPES.index(element))
        if strides[3] != format.size:
            raise UnsupportedError(f"the elements of a row of tensor {name!r} are {strides[3]} bytes apart")
        tensors.append(Tensor(name, bars[symbols[name]], shape, strides[:3], direction == macho.INPUT, format))
    return tensors
