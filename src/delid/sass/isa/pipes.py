"""Which pipe of the multiprocessor takes an instruction, as Nsight Compute's guide describes them."""

from enum import IntEnum, auto

from delid.sass.instruction import Immediate, Instruction, RegisterOperand
from delid.sass.isa.properties import family_of


class Pipe(IntEnum):
    NONE = 0
    ALU = auto()
    FMA = auto()
    MULTIPLY = auto()
    """The half of the FMA lanes that also takes integers and pairs of halves."""
    HALF = auto()
    DOUBLE = auto()
    SPECIAL = auto()
    TENSOR = auto()
    UNIFORM = auto()
    CONSTANT = auto()
    """Constants by a register's index, and special registers."""
    SHARED = auto()
    """The queue for shared memory and shuffles."""
    GLOBAL = auto()
    """The queue for global and local memory."""


_OPCODES = {
    Pipe.NONE: "DEPBAR LDGDEPBAR WARPGROUP UCGABAR_ARV UCGABAR_WAIT FENCE",
    Pipe.ALU: "VOTE VOTEU ELECT",
    Pipe.FMA: "FADD FADD32I FMUL FMUL32I FFMA FFMA32I FADD2 FMUL2 FFMA2",
    Pipe.MULTIPLY: "IMAD IMUL IMUL32I IDP VIADD",
    Pipe.DOUBLE: "DADD DMUL DFMA DSETP",
    Pipe.SPECIAL: "MUFU FCHK POPC FLO BREV I2F F2I F2F FRND I2I REDUX MATCH",
    Pipe.CONSTANT: "LDC S2R S2UR B2R",
    Pipe.UNIFORM: "ULDC LDCU R2UR",
    Pipe.SHARED: "LDS STS ATOMS LDSM STSM MOVM",
}
_BY_OPCODE = {opcode: pipe for pipe, opcodes in _OPCODES.items() for opcode in opcodes.split()}
_BY_FAMILY = {
    **dict.fromkeys(("memory", "atomic"), Pipe.GLOBAL),
    **dict.fromkeys(("mbarrier", "bulk", "warp"), Pipe.SHARED),
    "control": Pipe.NONE,
    "tensor": Pipe.TENSOR,
}


def pipe_of(instruction: Instruction, sm: int) -> Pipe:
    opcode, family = instruction.opcode, family_of(instruction)
    if opcode in _BY_OPCODE:
        # With 64 FMA lanes, all of them take integers.
        return Pipe.FMA if sm < 86 and _BY_OPCODE[opcode] is Pipe.MULTIPLY else _BY_OPCODE[opcode]
    if family == "half":
        return Pipe.HALF if sm < 90 or "MMA" in instruction.modifiers else Pipe.MULTIPLY
    return _BY_FAMILY.get(family, Pipe.UNIFORM if opcode.startswith("U") else Pipe.ALU)


def turns_of(instruction: Instruction) -> int:
    """How many times it goes through its pipe."""
    is_wide = not {"WIDE", "HI"}.isdisjoint(instruction.modifiers)
    return 2 if instruction.opcode == "IMAD" and is_wide else 1


def bypasses_l1(instruction: Instruction) -> bool:
    modifiers = set(instruction.modifiers)
    return "BYPASS" in modifiers or ("STRONG" in modifiers and bool(modifiers & {"GPU", "SYS"}))


def adds_up_lanes(instruction: Instruction) -> bool:
    """Whether an atomic serves all the lanes that have one address at once."""
    return instruction.opcode == "ATOMS" and "POPC" in instruction.modifiers


def awaited_scoreboard(instruction: Instruction) -> tuple[int, int] | None:
    """For a DEPBAR, its scoreboard and how many operations may still be under way on it."""
    match instruction.operands:
        case (RegisterOperand(register), Immediate(text), *_) if instruction.opcode == "DEPBAR":
            return register.number or 0, int(text, 0)
    return None


def is_untimed(instruction: Instruction) -> bool:
    """Whether it stands for work or a wait that its pipe does not show: a system call, a sleep or a prefetch."""
    modifiers = set(instruction.modifiers)
    return instruction.opcode in ("NANOSLEEP", "UTMAPF", "UBLKPF") or bool(
        modifiers & {"CALL": {"ABS"}, "CCTL": {"PF1", "PF2"}}.get(instruction.opcode, set())
    )
