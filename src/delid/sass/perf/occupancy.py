"""How many warps of a kernel a multiprocessor holds at once, and what limits them."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from delid.core.errors import InputError
from delid.sass.architecture import MOST_THREADS, WARP, Limits, warps_allowed_by
from delid.sass.code import KernelCode
from delid.sass.isa.properties import barriers_used


@dataclass(frozen=True)
class Occupancy:
    threads: int
    shared_bytes: int
    """Of one block, as allocated."""
    blocks_allowed: Mapping[str, int]
    """By what limits them."""
    blocks: int
    warps: int
    fraction: float

    @property
    def limits(self) -> list[str]:
        return [name for name, allowed in self.blocks_allowed.items() if allowed == self.blocks]


def threads_in(block: int | Sequence[int]) -> int:
    sizes = block if isinstance(block, Sequence) else [block]
    if not 1 <= len(sizes) <= 3 or not all(hasattr(size, "__index__") and size > 0 for size in sizes):
        raise InputError(f"the block must be one to three positive whole numbers, not {block!r}")
    return int(math.prod(sizes))


def _round_up(number: int, step: int) -> int:
    return -(-number // step) * step


def occupancy(code: KernelCode, limits: Limits, threads: int, dynamic_shared_bytes: int = 0) -> Occupancy:
    warps = _round_up(threads, WARP) // WARP
    asked = code.static_shared_bytes + dynamic_shared_bytes
    shared = _round_up(asked + limits.reserved_shared_bytes, limits.shared_step)
    allowed = {"warps": limits.warps // warps if threads <= MOST_THREADS else 0, "blocks": limits.blocks}
    if code.registers:
        allowed["registers"] = warps_allowed_by(code.registers) // warps
    if shared:
        allowed["shared memory"] = limits.shared_bytes // shared
    if limits.barriers and (barriers := barriers_used(code.instructions)) > limits.barriers // limits.blocks:
        allowed["barriers"] = limits.barriers // barriers
    blocks = min(allowed.values())
    return Occupancy(threads, shared, allowed, blocks, blocks * warps, blocks * warps / limits.warps)
