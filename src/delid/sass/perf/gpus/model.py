"""What is known of one GPU."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple

from delid.core.figures import Figure
from delid.sass.architecture import Limits, limits_of

RATED_TYPES = (
    *("fp16", "fp32", "fp64", "special"),
    *(f"tensor {type}" for type in ("fp64", "tf32", "fp16", "fp8", "int8", "int4")),
)


class Quantity(NamedTuple):
    meaning: str
    unit: str


FIGURES = {
    "multiprocessors": Quantity("multiprocessors", ""),
    "clock": Quantity("the highest boost clock", "Hz"),
    "tensor_clock": Quantity("the clock of a kernel that uses tensor cores below fp64", "Hz"),
    "dram_peak": Quantity("DRAM's rated bandwidth, for the lower bound", "B/s"),
    "launch": Quantity("starting and ending a kernel", "s"),
    "block_interval": Quantity("between two blocks' starts, on the whole GPU", "s"),
    "block_turnaround": Quantity("from a block's end to the start of the next in its place", "clocks"),
    "warp_interval": Quantity("between the starts of a block's warps", "clocks"),
    "branch_penalty": Quantity("a taken branch, beyond its stall count", "clocks"),
    "instruction_cache": Quantity("code that a multiprocessor holds", "B"),
    "instruction_fetch": Quantity("fetching one instruction that it does not hold", "clocks"),
    "instruction_miss": Quantity("the first jump into code that has not been prefetched", "clocks"),
    "constant_miss": Quantity("the first read of 64 bytes of constants", "clocks"),
    "wide_dispatch": Quantity("for which a 64-bit multiplication holds up its scheduler", "clocks"),
    "mma_dispatch": Quantity("the same for `mma.sync`", "clocks"),
    "special_dispatch": Quantity("the same for each result of a special function", "clocks"),
    "special_latency": Quantity("a special function or a conversion", "clocks"),
    "double_latency": Quantity("fp64, where it has a scoreboard", "clocks"),
    "constant_latency": Quantity("reading a constant or a special register", "clocks"),
    "constant_interval": Quantity("for a special register, or for each address of an indexed constant", "clocks"),
    "mma_slowdown": Quantity("the time of `mma.sync` over that at the tensor cores' peak", ""),
    "warpgroup_latency": Quantity("from the end of a `wgmma` to its result", "clocks"),
    "barrier_latency": Quantity("from the last arrival at a barrier to the release", "clocks"),
    "barrier_interval": Quantity("between two warps' arrivals at a barrier", "clocks"),
    "mbarrier_latency": Quantity("from the last arrival at an mbarrier to the release", "clocks"),
    "cluster_barrier_latency": Quantity("from the last arrival at a cluster's barrier to the release", "clocks"),
    "fence_latency": Quantity("a fence for the whole GPU", "clocks"),
    "shared_latency": Quantity("a load from shared memory, or a shuffle", "clocks"),
    "wavefront_latency": Quantity("what each further wavefront adds to that", "clocks"),
    "memory_queue": Quantity("a scheduler's memory instructions that can wait for their unit", ""),
    "l1_bytes": Quantity("L1 and shared memory together", "B"),
    "l1_latency": Quantity("a load that hits L1", "clocks"),
    "port_sharers": Quantity("multiprocessors that share a port to L2", ""),
    "port_read": Quantity("bytes in a clock through that port from L2", ""),
    "port_write": Quantity("bytes in a clock through that port to L2", ""),
    "l2_latency": Quantity("what L2 adds to a load", "clocks"),
    "first_access": Quantity("what a kernel's first access to memory takes beyond the others", "clocks"),
    "l2_bytes": Quantity("data that L2 keeps for all multiprocessors", "B"),
    "l2_dirty_bytes": Quantity("written data that is still in L2 when a kernel ends", "B"),
    "l2_bandwidth": Quantity("reading L2", "B/s"),
    "l2_shared_bandwidth": Quantity("reading L2, when multiprocessors read the same data", "B/s"),
    "l2_fill_bandwidth": Quantity("data into L2, from writes and from DRAM together", "B/s"),
    "atomic_interval": Quantity("an atomic on one sector, among those on the same 512 bytes", "clocks"),
    "float_atomic_interval": Quantity("a float atomic, among those on the same address", "clocks"),
    "dram_latency": Quantity("what an idle DRAM adds to a load, on average", "clocks"),
    "dram_spread": Quantity("how far that varies each way", "clocks"),
    "dram_queueing": Quantity("what it grows by when DRAM is busy half the time", "clocks"),
    "dram_copy_queueing": Quantity("the same, with reads and writes in equal parts", "clocks"),
    "dram_bandwidth": Quantity("reading DRAM in order", "B/s"),
    "dram_copy_bandwidth": Quantity("reading and writing DRAM in equal parts", "B/s"),
    "dram_access": Quantity("between two accesses at scattered places", "s"),
}


@dataclass(frozen=True, eq=False)
class Model:
    name: str
    sm: int
    rates: Mapping[str, float]
    """Operations of each type in a clock, on one multiprocessor. A multiply-add is two."""
    figures: Mapping[str, Figure]
    """By the keys of `FIGURES`."""
    checked: str
    """How its predictions compared with real times. Empty if they never were."""

    def __getitem__(self, key: str) -> float:
        return self.figures[key].value

    @property
    def multiprocessors(self) -> int:
        return int(self["multiprocessors"])

    @property
    def hertz(self) -> float:
        return self["clock"]

    @property
    def bytes_per_second(self) -> float:
        return self["dram_peak"]

    @property
    def arch(self) -> str:
        """With Hopper's own instructions."""
        return f"sm_{self.sm}{'a' if self.sm == 90 else ''}"

    @property
    def limits(self) -> Limits:
        return limits_of(self.sm)

    def peak(self, type: str) -> float:
        return self.rates[type] * self.multiprocessors * self.hertz
