"""What there is to say about one kernel, as plain values."""

from collections.abc import Mapping
from dataclasses import dataclass
from enum import StrEnum

from delid.sass.code import KernelCode
from delid.sass.instruction import ControlBits, SourceLine

MAIN_LOOP = "Main loop"


class Role(StrEnum):
    SETUP = "setup"
    INDEX = "index"
    BOUNDS_CHECK = "bounds check"
    ADDRESS = "address"
    LOAD = "load"
    COMPUTE = "compute"
    WARP = "warp exchange"
    STORE = "store"
    ATOMIC = "atomic"
    LOOP = "loop"
    BRANCH = "branch"
    CONDITION = "condition"
    """Of guarded instructions."""
    CALL = "call"
    SYNC = "sync"
    EXIT = "exit"
    PADDING = "padding"
    UNKNOWN = "unknown"


@dataclass(frozen=True)
class Gloss:
    """A piece of an instruction's text, and what it stands for."""

    text: str
    meaning: str


@dataclass(frozen=True)
class ExplainedInstruction:
    address: int
    text: str
    opcode: str
    """With its modifiers."""
    role: Role
    does: str
    """On the machine, in words. For an unknown instruction, what about it is unknown."""
    meaning: str | None
    """In the source's terms. None for an unknown instruction."""
    is_prose: bool
    """The meaning is in words, and not in C."""
    note: str | None
    operands: tuple[Gloss, ...]
    """Its constants and special registers, in the source's terms."""
    terms: tuple[Gloss, ...]
    """Its modifiers and special operands."""
    source: SourceLine | None
    loop_depth: int
    control: ControlBits | None


@dataclass(frozen=True)
class Group:
    """Instructions of one role that together make one line of pseudo-code."""

    role: Role
    addresses: tuple[int, ...]
    pseudo_code: str | None
    is_prose: bool


@dataclass(frozen=True)
class Statement:
    """A line of the kernel's pseudo-code."""

    text: str
    addresses: tuple[int, ...]


@dataclass(frozen=True)
class Output:
    """The stores to global memory that come from one source line, or with no source those to one array."""

    source: SourceLine | None
    text: str
    """The source's line, or else the plainest of the stores."""
    addresses: tuple[int, ...]


@dataclass(frozen=True)
class Claim:
    """Something that the code shows about what the kernel is, or how it is built."""

    topic: str
    text: str
    addresses: tuple[int, ...]


@dataclass(frozen=True)
class Phase:
    title: str
    addresses: tuple[int, ...]
    steps: tuple[Statement, ...]
    """At the level of tiles."""


@dataclass(frozen=True)
class Holding:
    address: int
    value: str
    is_prose: bool


@dataclass(frozen=True)
class Lifetime:
    register: str
    first: int
    last: int
    """From the instruction that writes it, or where its block starts, to the last that needs it kept."""


@dataclass(frozen=True)
class Idiom:
    code: str
    """A stable name in kebab case."""
    title: str
    addresses: tuple[int, ...]
    expression: str
    detail: str
    usual_source: str | None = None
    """How such code is commonly written, which the machine code cannot prove."""


@dataclass(frozen=True)
class Lowering:
    source: SourceLine | None
    expression: str | None
    """The source's line. With no source, how such code is commonly written."""
    rewrite: tuple[str, ...]
    primitives: str
    addresses: tuple[int, ...]


@dataclass(frozen=True)
class LoopSummary:
    first: int
    last: int
    depth: int
    addresses: tuple[int, ...]
    source: SourceLine | None
    skeleton: str


@dataclass(frozen=True)
class Traffic:
    """The instructions that touch one array."""

    name: str
    space: str
    loads: Mapping[int, int]
    """How many there are of each width in bytes."""
    stores: Mapping[int, int]
    atomics: int
    bulk_loads: int = 0
    """Bulk copies that read it."""
    bulk_stores: int = 0


@dataclass(frozen=True)
class BlockSummary:
    first: int
    last: int
    successors: tuple[int, ...]
    """The first addresses of blocks. The thread's end and a return are not among them."""
    leaves: bool
    loop_depth: int


@dataclass(frozen=True)
class FunctionSummary:
    name: str
    kind: str
    """kernel, device, fragment, or routine for the compiler's own slow path of a division or a root."""
    first: int
    last: int
    blocks: tuple[BlockSummary, ...]


@dataclass(frozen=True)
class Excerpt:
    file: str
    first_line: int
    text: str


@dataclass(frozen=True)
class Explanation:
    code: KernelCode
    signature: str
    notes: tuple[str, ...]
    """What was inferred, and what is missing."""
    source: tuple[Excerpt, ...]
    computes: tuple[str, ...]
    """Each store to global memory, as an assignment."""
    outputs: tuple[Output, ...]
    pseudo_code: tuple[Statement, ...]
    groups: tuple[Group, ...]
    instructions: tuple[ExplainedInstruction, ...]
    key_instructions: tuple[int, ...]
    register_flow: Mapping[str, tuple[Holding, ...]]
    lifetimes: tuple[Lifetime, ...]
    skeleton: str
    idioms: tuple[Idiom, ...]
    lowering: tuple[Lowering, ...]
    conditionals: tuple[str, ...]
    """What became of each `if` and `?:`."""
    intermediates: tuple[str, ...]
    """Whether values other than results reach memory."""
    traffic: tuple[Traffic, ...]
    loops: tuple[LoopSummary, ...]
    functions: tuple[FunctionSummary, ...]
    structure: tuple[Claim, ...]
    """The operator comes first, if it is known."""
    phases: tuple[Phase, ...]
