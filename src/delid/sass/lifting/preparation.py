"""Takes out of the machine code what only the machine needs, and what the compiler will put back."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

from delid.sass.analysis.flow import control_flow
from delid.sass.analysis.liveness import Registers
from delid.sass.analysis.ssa import Analysis, analyse
from delid.sass.code import KernelCode
from delid.sass.instruction import (
    INSTRUCTION_BYTES,
    Address,
    Immediate,
    Instruction,
    Label,
    Operand,
    Register,
    RegisterOperand,
)

STACK_POINTER = Register("R", 1)
_PLACEHOLDERS = ("NOP", "NANOSLEEP", "FENCE")
"""They compute nothing, but must keep their place among the accesses. So they are analysed as a WARPSYNC."""


@dataclass(frozen=True)
class Prepared:
    analysis: Analysis
    originals: Mapping[int, Instruction]
    divergent_paths: frozenset[int]
    """Where the compiler's copies of warp operations for a split warp begin."""


def prepared(code: KernelCode) -> Prepared:
    """A branch on divergence only picks a slower way to wait for a mask, which `__shfl_sync` and the like do anyway."""
    originals = {each.address: each for each in code.instructions}
    last = max((each.address for each in code.instructions if each.opcode != "NOP"), default=0)
    preserved, saving = _saved_registers(code)
    changed = {address: _as(originals[address], "NOP") for address in saving}
    paths = set()
    for address, instruction in originals.items():
        if instruction.opcode in _PLACEHOLDERS and address < last:
            changed[address] = _as_wait(instruction, instruction.operands)
        elif instruction.opcode == "BRA" and {"DIV", "CONV"} & set(instruction.modifiers):
            *mask, target = instruction.operands
            changed[address] = _as_wait(instruction, mask)
            if "DIV" in instruction.modifiers:
                paths.add(target.address if isinstance(target, Label) else _address_in(target))
            elif (following := originals.get(address + INSTRUCTION_BYTES)) is not None:
                changed[following.address] = _as(following, "BRA", target)
                paths.add(following.address + INSTRUCTION_BYTES)
    instructions = tuple((originals | changed).values())
    return Prepared(
        analyse(replace(code, instructions=instructions), preserved), originals, frozenset(filter(None, paths))
    )


def _address_in(operand: Operand) -> int | None:
    return int(operand.text, 0) if isinstance(operand, Immediate) else None


def _as(instruction: Instruction, opcode: str, *operands: Operand) -> Instruction:
    """Semantics are remembered by an instruction's text, so that changes too."""
    text = f"{opcode} {operands}"
    return replace(instruction, opcode=opcode, modifiers=(), operands=operands, guard=None, text=text)


def _as_wait(instruction: Instruction, operands: Sequence[Operand]) -> Instruction:
    values = [each for each in operands if not (isinstance(each, RegisterOperand) and each.register.is_predicate)]
    wait = _as(instruction, "WARPSYNC", *(values or [Immediate("0xffffffff")])[:1])
    return replace(wait, guard=instruction.guard, text=f"{instruction.guard} {wait.text}")


def _saved_registers(code: KernelCode) -> tuple[dict[int, Registers], set[int]]:
    """What each function saves on its stack and restores, and the instructions that do so."""
    preserved: dict[int, Registers] = {}
    saving: set[int] = set()
    has_frames = {"STL", "RET"} <= {each.opcode for each in code.instructions}
    for function in control_flow(code).functions if has_frames else ():
        if function.kind != "device":
            continue
        blocks = list(function.blocks.values())
        body = [each for block in blocks for each in block.instructions]
        barriers = [each for each in body if each.opcode == "BMOV"]
        slots = dict(_saves(blocks[0].instructions, body))
        kept = {register for register, _ in slots} | {Register("B", number) for number in range(16)}
        preserved[function.entry] = frozenset(kept | {STACK_POINTER})
        saving.update(each.address for each in (*barriers, *(each for moves in slots.values() for each in moves)))
        saving |= _idle_frame([each for each in body if each.address not in saving])
    return preserved, saving


def _idle_frame(body: Sequence[Instruction]) -> set[int]:
    """The instructions that move the stack pointer, if nothing else names it."""
    naming = [each for each in body if re.search(rf"\b{STACK_POINTER}\b", each.text)]
    is_idle = all(each.operands[0] == RegisterOperand(STACK_POINTER) for each in naming)
    return {each.address for each in naming} if is_idle else set()


def _saves(
    first: Sequence[Instruction], body: Sequence[Instruction]
) -> Iterator[tuple[tuple[Register, int], list[Instruction]]]:
    """A register that is stored before anything writes it, to a slot that is only ever read back into it."""
    moves: dict[int, list[Instruction]] = {}
    for instruction in body:
        if (slot := _slot(instruction)) is not None:
            moves.setdefault(slot, []).append(instruction)
    named: set[Register] = set()
    for instruction in first:
        slot = _slot(instruction) if instruction.opcode == "STL" else None
        registers = [each.register for each in instruction.operands if isinstance(each, RegisterOperand)]
        if slot is not None and _is_callee_saved(registers[0]) and registers[0] not in named and len(moves[slot]) > 1:
            if all(each.opcode == "LDL" and each.operands[0] == instruction.operands[1] for each in moves[slot][1:]):
                yield (registers[0], slot), moves[slot]
        elif instruction.opcode != "STL":
            named.update(register.after(offset) for register in registers[:1] for offset in range(_width(instruction)))
        if instruction.opcode == "CALL":
            return


def _width(instruction: Instruction) -> int:
    """How many registers it writes."""
    return 4 if "128" in instruction.modifiers else 2 if {"64", "WIDE"} & set(instruction.modifiers) else 1


def _is_callee_saved(register: Register) -> bool:
    """R4 to R15 carry arguments and results."""
    return register.number is not None and not 3 <= register.number < 16


def _slot(instruction: Instruction) -> int | None:
    if instruction.opcode in ("STL", "LDL") and not {"64", "128", "U8", "S8", "U16", "S16"} & set(
        instruction.modifiers
    ):
        for operand in instruction.operands:
            if isinstance(operand, Address) and operand.terms == (RegisterOperand(STACK_POINTER),):
                return operand.offset
    return None
