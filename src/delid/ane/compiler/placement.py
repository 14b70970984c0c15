"""Where each operator of a model runs, and what became of it."""

from dataclasses import dataclass
from typing import Literal

from delid.ane.compiler.tensor import Shape

Role = Literal["main", "folded", "fused", "recognised"]
Device = Literal["ane", "cpu", "folded"]
ReasonCode = Literal["rank", "size", "dynamic-shape", "unsupported", "data-type", "declared"]


@dataclass(frozen=True)
class Member:
    """A node of the source model, and the part that it plays in an operator."""

    name: str
    op_type: str
    role: Role = "main"


@dataclass(frozen=True)
class Reason:
    """Why an operator is not on the ANE."""

    code: ReasonCode
    text: str


class NotOnAne(Exception):
    """A lowering raises this to send its node to the CPU."""

    def __init__(self, code: ReasonCode, text: str) -> None:
        super().__init__(text)
        self.reason = Reason(code, text)


@dataclass(frozen=True)
class Rounding:
    """A constant, after folding, of which fp16 turned some values into infinity or zero."""

    name: str
    size: int
    infinite: int
    zeroed: int
    largest: float
    smallest: float
    """The smallest magnitude above zero. Like `largest`, it is taken before rounding, among finite values."""


@dataclass(frozen=True)
class Operator:
    """One node of the model, or several that were joined."""

    name: str
    kind: str
    device: Device
    """`folded` stands for a node that was evaluated while compiling, or that no output needs."""
    nodes: tuple[Member, ...]
    inputs: tuple[str, ...] = ()
    """The tensors that it reads and that are not constant."""
    outputs: tuple[str, ...] = ()
    shapes: tuple[Shape | None, ...] = ()
    """Those of the outputs; None where one depends on the data."""
    reason: Reason | None = None
    tasks: range = range(0)
    """Empty on the ANE if the result is only another view of the input."""
    macs: int = 0
    """The multiply-adds by the operator's definition, wherever it runs."""
    uncounted: bool = False
    """Whether it does multiply-adds that are missing from `macs`, because their number depends on the data."""
    notes: tuple[str, ...] = ()
    constants: tuple[Rounding, ...] = ()
