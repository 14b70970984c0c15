"""Tasks whose operands have no addresses yet."""

from collections.abc import Callable
from dataclasses import dataclass
from enum import Enum, auto

from delid.ane.compiler.tensor import Tensor
from delid.ane.descriptor import Operation, Table


class Unit(Enum):
    """What a step runs on. Results stream only from one kind of engine to the other, as in Apple's programs."""

    CORES = auto()
    BYPASS = auto()
    PLANAR = auto()
    POOLING = auto()


@dataclass(frozen=True)
class Step:
    """Its tensors have the five axes of a task: group, depth, channel, height and width."""

    unit: Unit
    sources: tuple[Tensor, ...]
    """On the cores a second source holds weights."""
    result: Tensor
    build: Callable[..., Operation]
    """Takes the place of each source, then that of the result."""

    @property
    def operands(self) -> tuple[Tensor, ...]:
        return (*self.sources, self.result)


@dataclass(frozen=True)
class Activation:
    """What a core can do to a result on its way out: scale it, then apply ReLU or a table."""

    scale: float = 1.0
    relu: bool = False
    table: Table | None = None


NO_ACTIVATION = Activation()
