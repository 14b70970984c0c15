"""Where each operator of a model runs, and what became of it."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Literal

from delid.ane.chips import Chip
from delid.ane.chips.traits import LIMITS, Cause, limit_evidence
from delid.ane.compiler.tensor import Shape
from delid.core.evidence import Evidence

Role = Literal["main", "folded", "fused", "recognised"]
Device = Literal["ane", "cpu", "folded"]
ReasonCode = Literal["rank", "size", "dynamic-shape", "unsupported", "data-type", "declared", "block-scales"]


@dataclass(frozen=True)
class Member:
    """A node of the source model, and the part that it plays in an operator."""

    name: str
    op_type: str
    role: Role = "main"


@dataclass(frozen=True)
class Reason:
    """Why an operator has no tasks."""

    code: ReasonCode
    text: str
    cause: Cause = "chip"
    evidence: Evidence | None = None


def beyond_limit(chip: Chip, name: str, code: ReasonCode, seen: str = "") -> Reason:
    """The diagnostic of one of `traits.LIMITS`, after what was `seen` in the model."""
    limit = LIMITS[name]
    who = "Core ML" if limit.cause == "coreml" else f"the {chip.title}"
    text = f"{who} {limit.text.format(limit=getattr(chip.limits, name))}"
    return Reason(code, f"{seen}, and {text}" if seen else text, limit.cause, limit_evidence(chip.generation, limit))


def misaligned_states(states: Mapping[str, Shape], chip: Chip) -> dict[str, Reason]:
    """The states whose width stops Core ML from running the model on the ANE."""
    return {
        name: beyond_limit(chip, "state_multiple", "size", f"the state `{name}` is {shape[-1]} wide")
        for name, shape in states.items()
        if shape and shape[-1] % chip.limits.state_multiple
    }


def oversized_program(weight_bytes: int, chip: Chip) -> Reason | None:
    if weight_bytes <= chip.limits.program_bytes:
        return None
    return beyond_limit(chip, "program_bytes", "size", f"the weights take {weight_bytes:,} bytes")


class NotOnAne(Exception):
    """A lowering raises this to send its node to the CPU."""

    def __init__(self, code: ReasonCode, text: str, cause: Cause = "chip", evidence: Evidence | None = None) -> None:
        super().__init__(text)
        self.reason = Reason(code, text, cause, evidence)


class NoTask(NotOnAne):
    """A lowering raises this for a form that the ANE runs and delid cannot write. onnxruntime then stands in."""

    def __init__(self, what: str) -> None:
        super().__init__("unsupported", f"delid has no task for {what} yet", "delid")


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


def as_range(tasks: Sequence[int]) -> Sequence[int]:
    """Rising indices as a range, unless those of other operators lie between them."""
    if not tasks:
        return range(0)
    return range(tasks[0], tasks[-1] + 1) if tasks[-1] - tasks[0] == len(tasks) - 1 else tuple(tasks)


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
    """Why it is on the CPU."""
    tasks: Sequence[int] = range(0)
    """Rising. Empty on the ANE if the result is only another view of the input, or if delid has no task for it."""
    macs: int = 0
    """The multiply-adds by the operator's definition, wherever it runs."""
    uncounted: bool = False
    """Whether it does multiply-adds that are missing from `macs`, because their number depends on the data."""
    notes: tuple[str, ...] = ()
    constants: tuple[Rounding, ...] = ()
    approximation: Reason | None = None
    """Set if it is on the ANE and delid has no task for it. If it has none at all, its numbers are onnxruntime's."""
    operand_bytes: int = 0
    """Of all that it reads and writes, weights included, as fp16."""
    module: str = ""
    """The PyTorch module that it came from, where the file records that beside its name."""

    @property
    def is_work(self) -> bool:
        """False if it is folded away, or only changes a view."""
        return bool(self.tasks or self.reason or self.approximation)

    @property
    def result_elements(self) -> int:
        return sum(math.prod(shape) for shape in self.shapes if shape is not None)
