"""What the rest of delid needs to know of an instruction and cannot read off its graph."""

import re
from collections.abc import Iterable, Sequence
from enum import Enum, auto
from functools import lru_cache

from delid.sass.code import KernelCode
from delid.sass.instruction import Immediate, Instruction
from delid.sass.ir.graph import TRUE, Node, Semantics
from delid.sass.ir.primitives import Op, Space
from delid.sass.ir.traits import ACCESSES
from delid.sass.isa.builder import UnknownInstructionError
from delid.sass.isa.expr import Expr, make
from delid.sass.isa.registry import DEFINITIONS, semantics
from delid.sass.isa.warp import ballot

_NAMED_BARRIERS = 16
_MOVES = ("MOV", "UMOV", "MOV32I")
_INTERCHANGEABLE = re.compile(r"U?(?:MOV|IMAD|IADD3?|VIADD|LEA|SHF|P?LOP3|SEL|ISETP|PRMT|LDCU?|C?S2U?R)")


class Wait(Enum):
    """The instructions that compute nothing, but that source code has to ask for in their place."""

    MASK = auto()
    DIVERGENCE_TEST = auto()
    """A branch that only picks a slower way to wait for a mask."""
    SLEEP = auto()
    WARPGROUP = auto()
    NOP = auto()


_WAITS = {
    "WARPSYNC": Wait.MASK,
    "NANOSLEEP": Wait.SLEEP,
    "WARPGROUP": Wait.WARPGROUP,
    "NOP": Wait.NOP,
}


def known_semantics(instruction: Instruction, sm: int) -> Semantics | None:
    try:
        return semantics(instruction, sm)
    except UnknownInstructionError:
        return None


def warp_semantics(instruction: Instruction, sm: int) -> Semantics:
    """With what only decides which lanes stay together, and so is left out of a thread's graph.

    `BRA.U` splits no warp. All lanes take it if all would, or with `.ANY` if one would.
    """
    plain = semantics(instruction, sm)
    if instruction.opcode != "BRA" or "U" not in instruction.modifiers or all(each.is_uniform for each in plain.reads):
        return plain
    (jump,) = plain.actions
    votes = Expr(plain.guard) & Expr(jump.args[0])
    is_taken = ballot(votes).compare("ne", 0) if "ANY" in instruction.modifiers else ballot(~votes).compare("eq", 0)
    return Semantics(TRUE, (), (make(Op.BRANCH, jump.type, is_taken, attr=jump.attr).node,))


def family_of(instruction: Instruction) -> str:
    definition = DEFINITIONS.get(instruction.opcode)
    return definition.family if definition else "unknown"


def wait_of(instruction: Instruction) -> Wait | None:
    if instruction.opcode == "BRA" and {"DIV", "CONV"} & set(instruction.modifiers):
        return Wait.DIVERGENCE_TEST
    return None if is_warpgroup_barrier(instruction) else _WAITS.get(instruction.opcode)


def is_warpgroup_barrier(instruction: Instruction) -> bool:
    """No PTX compiles to it, but cuBLAS has it."""
    return instruction.mnemonic == "WARPGROUP.WAIT"


def is_nop(instruction: Instruction) -> bool:
    return instruction.opcode == "NOP"


def is_move(instruction: Instruction) -> bool:
    """Whether it is printed as one. Other instructions can amount to a move too."""
    return instruction.opcode in _MOVES or "MOV" in instruction.modifiers


def is_used_for_moves(instruction: Instruction) -> bool:
    """The compiler moves values with these too, on pipes that would be idle."""
    return instruction.opcode in (*_MOVES, "IMAD", "HFMA2", "IADD3", "PLOP3")


def is_extreme(instruction: Instruction) -> bool:
    """Whether it is there for a minimum or a maximum. Shifts and conversions have bounds inside them too."""
    return "MNMX" in instruction.opcode


def is_select(instruction: Instruction) -> bool:
    return instruction.opcode.endswith("SEL")


def is_call(instruction: Instruction) -> bool:
    """The loader asks before the target is known, when the instruction has no meaning yet."""
    return instruction.opcode == "CALL"


def is_constant_load(instruction: Instruction) -> bool:
    return instruction.opcode in ("LDC", "ULDC", "LDCU")


@lru_cache(maxsize=8)
def sees_other_blocks(code: KernelCode) -> bool:
    """Without the cluster's barrier, a block cannot know that another is there."""
    return any(each.opcode.startswith("UCGABAR") for each in code.instructions)


def has_aligned_tiles(code: KernelCode) -> bool:
    """Whether TMA or a warpgroup's product works on its shared memory."""
    return any(each.opcode.startswith("UTMA") or each.opcode.endswith("GMMA") for each in code.instructions)


def barriers_used(instructions: Iterable[Instruction]) -> int:
    """One more than the highest that it names, or all of them if a register names one."""
    named = [each.operands[0] for each in instructions if each.opcode == "BAR" and each.operands]
    return max((int(it.text, 0) + 1 if isinstance(it, Immediate) else _NAMED_BARRIERS for it in named), default=0)


def is_phase_check(instruction: Instruction) -> bool:
    """Of an mbarrier, from sm_90 on."""
    return instruction.opcode == "SYNCS" and "PHASECHK" in instruction.modifiers


def is_election(instruction: Instruction) -> bool:
    return instruction.opcode == "ELECT"


def is_interchangeable(instruction: Instruction) -> bool:
    """The compiler picks among these to balance its pipes, and their meaning is all there is to them."""
    return _INTERCHANGEABLE.fullmatch(instruction.opcode) is not None


def plain_access(instruction: Instruction, sm: int) -> Node | None:
    """The load, store or copy that an instruction is. Not of a constant bank, a matrix or an mbarrier."""
    meaning = known_semantics(instruction, sm) if family_of(instruction) == "memory" else None
    if meaning is None:
        return None
    accesses = (node for node in meaning.nodes if node.op in ACCESSES)
    return next((node for node in accesses if node.op is not Op.LOAD or node.attr.space is not Space.CONSTANT), None)


def accesses_space(instruction: Instruction, sm: int, space: Space) -> bool:
    access = plain_access(instruction, sm)
    return access is not None and access.op is not Op.ASYNC_COPY and access.attr.space is space


def is_idle(instruction: Instruction, sm: int) -> bool:
    """A NOP, or a branch to itself. Compilers fill the room after a function with these."""
    if instruction.opcode != "BRA":
        return is_nop(instruction)
    meaning = known_semantics(instruction, sm)
    return meaning is not None and meaning.actions[0].attr == instruction.address


def without_padding(instructions: Sequence[Instruction], sm: int) -> Sequence[Instruction]:
    """The code ends with a branch to itself, which nothing reaches, and NOPs."""
    length = len(instructions)
    while length > 1 and is_nop(instructions[length - 1]):
        length -= 1
    if length > 1 and is_idle(instructions[length - 1], sm):
        before = known_semantics(instructions[length - 2], sm)
        if before and before.transfer and before.guard is TRUE:
            length -= 1
    return instructions[:length]
