"""A chip's limits and speeds, each speed with its basis."""

from dataclasses import dataclass

from delid.ane.chips.power import Gpu, Power
from delid.core.figures import Figure

FIGURES = {
    "rated_compute": ("peak of the cores", "OP/s"),
    "dram": ("DRAM", "B/s"),
    "gpu_read": ("the GPU reading DRAM", "B/s"),
    "compute": ("fp16 with every lane busy", "OP/s"),
    "winograd": ("the gain of Winograd's transform on 3×3 kernels", ""),
    "elementwise": ("fp16 values read from L2 and written back", "/s"),
    "kernel_dma": ("KernelDMA", "B/s"),
    "weight_prefetch": ("weights fetched ahead of their task", "B"),
    "system_cache": ("weights that stay cached between calls", "B"),
    "tile_dma": ("TileDMA", "B/s"),
    "task_overhead": ("starting a task", "s"),
    "dispatch": ("one call through the driver", "s"),
    "host_in": ("the host copying inputs", "B/s"),
    "host_out": ("the host copying outputs", "B/s"),
}
"""The meaning and the unit of each of a chip's figures."""


@dataclass(frozen=True)
class Limits:
    """`traits.LIMITS` describes each."""

    rank: int
    extent: int
    channels: int
    kernel_width: int
    kernel_height: int
    argmax: int
    resize: bool
    trigonometry: bool
    oblong_kernel_width: int
    max_pool_width: int
    inner_axis: int
    state_multiple: int
    int8_lanes: bool
    l2_bytes: int
    program_bytes: int


@dataclass(frozen=True)
class KernelDmaFault:
    """KernelDMA slows down when a core's share of a transfer is close to a multiple of `period` bytes."""

    period: int
    margin: int
    bandwidth: Figure

    def strikes(self, bytes_per_core: int) -> bool:
        nearest = round(bytes_per_core / self.period) * self.period
        return nearest > 0 and abs(bytes_per_core - nearest) < self.margin


@dataclass(frozen=True, kw_only=True)
class Chip:
    name: str
    title: str
    generation: str
    limits: Limits
    rated_compute: Figure | None = None
    dram: Figure
    gpu_read: Figure | None = None
    compute: Figure
    winograd: Figure | None = None
    elementwise: Figure
    kernel_dma: Figure
    weight_prefetch: Figure | None = None
    system_cache: Figure | None = None
    tile_dma: Figure
    task_overhead: Figure
    dispatch: Figure
    host_in: Figure
    host_out: Figure
    kernel_dma_fault: KernelDmaFault | None = None
    energy: Power | None = None
    gpu: Gpu | None = None
    dmas_overlap: bool = False
    weights_through_l2: bool = False

    @property
    def stands_in(self) -> bool:
        """Whether the M1's task format stands in for this chip's own."""
        return self.generation != "H13"

    def figures(self) -> dict[str, Figure]:
        return {name: figure for name in FIGURES if (figure := getattr(self, name)) is not None}
