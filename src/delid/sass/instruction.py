"""One SASS instruction as it is printed: an opcode, modifiers and operands, with no meaning attached."""

from dataclasses import dataclass, field
from typing import NamedTuple

INSTRUCTION_BYTES = 16
_NO_SCOREBOARD = 7


class Register(NamedTuple):
    file: str
    """R, UR, P, UP, B (convergence barriers) or SB (scoreboards). In a view of the source, also a spill's slot."""
    number: int | None
    """None for the constant register of a file: RZ, URZ, PT, UPT."""

    def __str__(self) -> str:
        if self.number is None:
            return self.file + ("T" if self.is_predicate else "Z")
        return f"{self.file}{self.number}"

    @property
    def is_predicate(self) -> bool:
        return self.file in ("P", "UP")

    @property
    def is_uniform(self) -> bool:
        return self.file in ("UR", "UP")

    def after(self, count: int) -> "Register":
        """The register `count` places on, as in a pair. RZ stays RZ."""
        return self if self.number is None else Register(self.file, self.number + count)


@dataclass(frozen=True, slots=True)
class RegisterOperand:
    register: Register
    suffixes: tuple[str, ...] = ()
    """Such as `64`, `H0_H0` or `X4`. `reuse` is a hint to the scheduler and is left out."""
    negated: bool = False
    absolute: bool = False
    inverted: bool = False
    """`~` or `!`."""


@dataclass(frozen=True, slots=True)
class Immediate:
    text: str
    """As printed (`0x4`, `-1.5`, `+INF`), because only the opcode knows its type."""


@dataclass(frozen=True, slots=True)
class Address:
    """`[R2.64+UR4+0x10]`, `desc[UR4][R2.64]`."""

    terms: tuple[RegisterOperand, ...]
    offset: int = 0
    descriptor: Register | None = None


@dataclass(frozen=True, slots=True)
class Constant:
    """`c[0x0][0x160]`, `c[0x3][R2+0x4]`. In `cx[UR4][0x8]` the bank is a register."""

    bank: int | Register
    address: Address
    suffixes: tuple[str, ...] = ()
    negated: bool = False
    absolute: bool = False
    inverted: bool = False


@dataclass(frozen=True, slots=True)
class Label:
    """A label or a symbol. A target printed as a number is an `Immediate`."""

    name: str
    address: int | None
    """Its place in this kernel's code, or None if it lies outside."""


@dataclass(frozen=True, slots=True)
class Word:
    """Anything else: `SR_TID.X`, `PR`, `gsb0`, `2D`, `gdesc[UR4].tnspB`."""

    text: str


Operand = RegisterOperand | Immediate | Address | Constant | Label | Word


class SourceLine(NamedTuple):
    file: str
    line: int


@dataclass(frozen=True)
class ControlBits:
    """The scheduling fields in the top of an encoding, which are the same from sm_70 to sm_120."""

    stall: int
    """Cycles before the warp's next instruction may issue."""
    yields: bool
    """The scheduler should rather turn to another warp."""
    write_scoreboard: int | None
    """Released when the result has been written."""
    read_scoreboard: int | None
    """Released when the sources have been read."""
    waits_for: tuple[int, ...]
    reuse: str
    """Which of the sources A, B and C stay in the operand cache."""

    @staticmethod
    def of(encoding: int) -> "ControlBits":
        def bits(first: int, width: int) -> int:
            return encoding >> first & (1 << width) - 1

        written, read = (None if bits(at, 3) == _NO_SCOREBOARD else bits(at, 3) for at in (110, 113))
        waits = tuple(number for number in range(6) if bits(116 + number, 1))
        reuse = "".join(source for position, source in enumerate("ABC") if bits(122 + position, 1))
        return ControlBits(bits(105, 4), not bits(109, 1), written, read, waits, reuse)


@dataclass(frozen=True, slots=True)
class Instruction:
    address: int
    opcode: str
    modifiers: tuple[str, ...]
    operands: tuple[Operand, ...]
    guard: RegisterOperand | None
    text: str = field(compare=False)
    """As printed, without address and semicolon."""
    encoding: int | None = None
    """All 128 bits, where the file has them."""
    source: SourceLine | None = field(default=None, compare=False)
    """The line in the user's own source, also for code inlined from a header."""
    branch_targets: tuple[int, ...] = ()
    """Where an indirect branch or call can go, if known."""
    ptx_line: int | None = field(default=None, compare=False)
    """In `KernelCode.ptx`."""

    @property
    def mnemonic(self) -> str:
        return ".".join((self.opcode, *self.modifiers))

    @property
    def control(self) -> ControlBits | None:
        return None if self.encoding is None else ControlBits.of(self.encoding)
