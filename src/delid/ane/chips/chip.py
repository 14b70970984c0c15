"""A chip's limits and speeds, each speed with its basis."""

from dataclasses import dataclass, field, fields
from enum import StrEnum
from typing import Any


class Basis(StrEnum):
    RATED = "rated"
    MEASURED = "measured"
    FITTED = "fitted"
    ASSUMED = "assumed"


@dataclass(frozen=True)
class Figure:
    value: float
    basis: Basis
    source: str


@dataclass(frozen=True)
class Limits:
    rank: int
    extent: int
    """Width and height."""
    channels: int
    kernel_width: int
    kernel_height: int
    argmax: int
    resize: bool
    trigonometry: bool


@dataclass(frozen=True)
class KernelDmaFault:
    """KernelDMA slows down when a core's share of a transfer is close to a multiple of `period` bytes."""

    period: int
    margin: int
    bandwidth: Figure

    def strikes(self, bytes_per_core: int) -> bool:
        nearest = round(bytes_per_core / self.period) * self.period
        return nearest > 0 and abs(bytes_per_core - nearest) < self.margin


def _figure(meaning: str, unit: str, **default: Any) -> Any:
    return field(metadata={"meaning": meaning, "unit": unit}, **default)


@dataclass(frozen=True, kw_only=True)
class Chip:
    name: str
    title: str
    generation: str
    limits: Limits
    rated_compute: Figure | None = _figure("peak of the cores", "OP/s", default=None)
    dram: Figure = _figure("DRAM", "B/s")
    gpu_read: Figure | None = _figure("the GPU reading DRAM, for comparison", "B/s", default=None)
    compute: Figure = _figure("fp16 on the cores with every lane busy", "OP/s")
    elementwise: Figure = _figure("elements through the planar engine, a bypass or a depthwise task", "/s")
    kernel_dma: Figure = _figure("KernelDMA", "B/s")
    tile_dma: Figure = _figure("TileDMA", "B/s")
    task_overhead: Figure = _figure("starting a task", "s")
    dispatch: Figure = _figure("one call through the driver", "s")
    host_in: Figure = _figure("the host copying inputs", "B/s")
    host_out: Figure = _figure("the host copying outputs", "B/s")
    kernel_dma_fault: KernelDmaFault | None = None
    dmas_overlap: bool = False
    weights_through_l2: bool = False

    @property
    def stands_in(self) -> bool:
        """Whether the M1's task format stands in for this chip's own."""
        return self.generation != "H13"

    def figures(self) -> dict[str, Figure]:
        return {name: figure for name in FIGURES if (figure := getattr(self, name)) is not None}


FIGURES: dict[str, tuple[str, str]] = {
    item.name: (item.metadata["meaning"], item.metadata["unit"]) for item in fields(Chip) if item.metadata
}
"""The meaning and the unit of each figure."""
