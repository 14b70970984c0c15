"""What a check returns. Every error is relative to fp32: `norm(got - exact) / norm(exact)`."""

from collections.abc import Mapping
from dataclasses import dataclass, field

import onnx

from delid.ane.compiler.placement import Operator
from delid.ane.program import Program
from delid.core.display import Displayed
from delid.core.findings import Finding

ACCUMULATOR_LIMIT = 2.0**15


@dataclass(frozen=True)
class LayerError:
    """One operator on the ANE, run alone on the inputs that it has in fp32."""

    name: str
    kind: str
    added: float
    rounding: float
    """The part of `added` that any fp16 chip would have."""
    accumulator: float
    """The part from overflow, and from small products that are rounded or dropped."""
    table: float
    """The part from lookup tables. The three parts are sizes of vectors, so they need not sum to `added`."""
    carried: float
    """The error at this point when the whole model runs on the ANE."""
    inherits: bool
    """Whether an earlier operator gave it values that fp16 cannot hold, so that `added` is not its own doing."""
    largest: float
    """The largest magnitude among its results in fp32."""
    accumulator_peak: float | None = None

    @property
    def headroom(self) -> float | None:
        """The factor by which its sums could grow before they overflow."""
        return ACCUMULATOR_LIMIT / self.accumulator_peak if self.accumulator_peak else None


@dataclass(frozen=True)
class Rewrite:
    name: str
    nodes: tuple[str, ...]
    """The nodes that it changed."""


@dataclass(frozen=True)
class Repair:
    """A copy of the model with the standard rewrites applied."""

    model: onnx.ModelProto = field(repr=False)
    rewrites: tuple[Rewrite, ...]
    output_errors: Mapping[str, float]
    """Of the copy on the ANE, against the original in fp32. Empty if there were no inputs."""


@dataclass(frozen=True)
class Check(Displayed):
    program: Program = field(repr=False)
    findings: tuple[Finding, ...]
    layers: tuple[LayerError, ...] = ()
    output_errors: Mapping[str, float] = field(default_factory=dict)
    """Like `layers`, empty if there were no inputs."""
    repair: Repair | None = None

    @property
    def operators(self) -> tuple[Operator, ...]:
        """Those that run, on the ANE or on the CPU."""
        return tuple(operator for operator in self.program.operators if operator.device != "folded")
