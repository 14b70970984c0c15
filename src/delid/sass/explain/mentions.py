"""Each register that an instruction's text names, with the values that it stands for there."""

import re
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import NamedTuple

from delid.sass.cfg.flow import control_flow
from delid.sass.cfg.liveness import Registers, Use, guessed_use
from delid.sass.cfg.saved_registers import saved_registers
from delid.sass.code import KernelCode
from delid.sass.explain.dependencies import Dependencies, Writers
from delid.sass.instruction import Address, Constant, Instruction, Operand, Register, RegisterOperand, Word
from delid.sass.isa.properties import known_semantics
from delid.sass.ssa.analysis import analyse
from delid.sass.ssa.rules import EXACT

_WIDEST = 256
"""No operand spans more registers, and no real register has so high a number."""
_IN_A_WORD = re.compile(r"\[(U?R)(\d{1,3})\b")


class Definition(NamedTuple):
    """What one instruction puts into one register."""

    register: Register
    address: int | None
    """None for a value that comes from outside the function."""


class Mention(NamedTuple):
    start: int
    end: int
    """In the instruction's text. Registers that the text does not name, such as a call's, go with the opcode."""
    registers: tuple[Register, ...]
    """Several for a pair, a vector or a fragment."""
    reads: tuple[Definition, ...]
    writes: tuple[Definition, ...]


def mentions_of(code: KernelCode) -> dict[int, list[Mention]]:
    """By address, and then in the order of the text."""
    flow = control_flow(code)
    analysis = analyse(flow, EXACT, saved_registers(flow).preserved)
    producers = Dependencies(analysis).producers
    found = {}
    for address, step in analysis.steps.items():
        use = analysis.liveness.uses[address]
        if address in flow.calls:
            use = replace(use, reads=use.reads.union(step.reads), writes=use.writes.union(step.writes))
        found[address] = sorted(_mentions(step.instruction, code.sm, use, producers[address]))
    return found


def _mentions(instruction: Instruction, sm: int, use: Use, writers: Writers) -> Iterator[Mention]:
    def mention(start: int, end: int, read: list[Register], written: list[Register]) -> Iterator[Mention]:
        reads = tuple(Definition(each, at) for each in read for at in writers.get(each) or [None])
        writes = tuple(Definition(each, instruction.address) for each in written)
        if reads or writes:
            yield Mention(start, end, tuple(sorted({*read, *written})), reads, writes)

    position, unread, unwritten = 0, set(use.reads), set(use.writes)
    for register, read, written in _named(instruction, sm):
        if place := re.compile(rf"(?<![\w.]){register}\b").search(instruction.text, position):
            yield from mention(*place.span(), read, written)
            position = place.end()
            unread.difference_update(read)
            unwritten.difference_update(written)
    start = instruction.text.find(instruction.opcode)
    yield from mention(start, start + len(instruction.opcode), sorted(unread), sorted(unwritten))


def _named(instruction: Instruction, sm: int) -> Iterator[tuple[Register, list[Register], list[Register]]]:
    """Each register in the text, with those that are read and those that are written through it.

    In `IMAD.WIDE R2, R2, R5, R4` only the opcode knows which operands are pairs. So each is given a number of its own,
    far from the others, and the opcode's definition is asked.
    """
    names: list[tuple[Register, Register]] = []

    def moved(register: Register) -> Register:
        if register.number is None or register.file in ("B", "SB"):
            return register
        names.append((register, register.after(2 * _WIDEST * (len(names) + 1))))
        return names[-1][1]

    def moved_operand(operand: Operand) -> Operand:
        if isinstance(operand, Word):
            names.extend((Register(file, int(number)),) * 2 for file, number in _IN_A_WORD.findall(operand.text))
        return _renamed(operand, moved)

    guard = instruction.guard and replace(instruction.guard, register=moved(instruction.guard.register))
    operands = tuple(map(moved_operand, instruction.operands))
    # Semantics are cached by the text.
    spread = replace(instruction, guard=guard, operands=operands, text=f"{instruction.text} // spread")
    if semantics := known_semantics(spread, sm):
        use = Use(semantics.reads, frozenset(register for register, _ in semantics.writes), False)
    else:
        use = guessed_use(spread)
    for register, first in names:
        yield register, _run(register, first, use.reads), _run(register, first, use.writes)


def _run(register: Register, stand_in: Register, used: Registers) -> list[Register]:
    """The real names of those used registers that lie just after the stand-in."""
    offsets = ((each.number or 0) - (stand_in.number or 0) for each in used if each.file == register.file)
    return [register.after(offset) for offset in sorted(offsets) if 0 <= offset < _WIDEST]


def _renamed(operand: Operand, rename: Callable[[Register], Register]) -> Operand:
    """`rename` is called in the order of the text."""

    def address(old: Address) -> Address:
        descriptor = old.descriptor and rename(old.descriptor)
        return Address(
            tuple(replace(term, register=rename(term.register)) for term in old.terms), old.offset, descriptor
        )

    if isinstance(operand, RegisterOperand):
        return replace(operand, register=rename(operand.register))
    if isinstance(operand, Constant):
        bank = rename(operand.bank) if isinstance(operand.bank, Register) else operand.bank
        return replace(operand, bank=bank, address=address(operand.address))
    return address(operand) if isinstance(operand, Address) else operand
