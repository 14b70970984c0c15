"""The same tasks on a chip that is built differently."""

import math
from dataclasses import replace

from delid.ane.chips import Basis, Chip, Figure
from delid.ane.timing.estimates import Estimate
from delid.core.errors import InputError

_FACTOR_RANGE = (2.0**-20, 2.0**20)
_HALVINGS = 20
_BANDWIDTHS = (1e6, 1e15)


def altered(
    chip: Chip,
    overlap_dmas: bool = False,
    weights_through_l2: bool = False,
    kernel_dma: float | None = None,
    tile_dma: float | None = None,
) -> Chip:
    """Bandwidths are in bytes a second."""
    for rate in (kernel_dma, tile_dma):
        if rate is not None and not _BANDWIDTHS[0] <= rate <= _BANDWIDTHS[1]:
            raise InputError(f"a bandwidth must be from 0.001 to a million GB/s, not {rate / 1e9:g}")
    if kernel_dma is not None:
        chip = replace(chip, kernel_dma=_supposed(kernel_dma))
    if tile_dma is not None:
        chip = replace(chip, tile_dma=_supposed(tile_dma))
    return replace(
        chip,
        dmas_overlap=chip.dmas_overlap or overlap_dmas,
        weights_through_l2=chip.weights_through_l2 or weights_through_l2,
    )


def alternatives(estimate: Estimate) -> dict[str, Estimate]:
    """The usual suggestions, as far as the chip does not already follow them."""
    chip = estimate.chip
    chips = {
        "KernelDMA and TileDMA overlap": altered(chip, overlap_dmas=True),
        "weights go through L2, by TileDMA": altered(chip, weights_through_l2=True),
        "both DMAs are twice as fast": _streaming(chip, 2),
        "the cores are twice as fast": replace(chip, compute=_supposed(2 * chip.compute.value)),
    }
    if any(task.slow_transfer for task in estimate.tasks):
        chips["transfers are split to avoid the KernelDMA fault"] = replace(chip, kernel_dma_fault=None)
    return {name: estimate.on(other) for name, other in chips.items() if other != chip}


def bandwidth_factor(estimate: Estimate, per_second: float) -> float | None:
    """How many times today's streaming bandwidth this many calls a second need. None if no bandwidth is enough."""
    if not 0 < per_second < math.inf:
        raise InputError(f"a target must be a positive rate, not {per_second}")

    def reaches(factor: float) -> bool:
        return estimate.on(_streaming(estimate.chip, factor)).seconds * per_second <= 1

    low, high = _FACTOR_RANGE
    if not reaches(high):
        return None
    for _ in range(_HALVINGS):
        middle = math.sqrt(low * high)
        low, high = (low, middle) if reaches(middle) else (middle, high)
    return high


def _supposed(value: float) -> Figure:
    return Figure(value, Basis.ASSUMED, "what-if")


def _streaming(chip: Chip, factor: float) -> Chip:
    fault = chip.kernel_dma_fault
    return replace(
        chip,
        kernel_dma=_supposed(chip.kernel_dma.value * factor),
        tile_dma=_supposed(chip.tile_dma.value * factor),
        dram=_supposed(chip.dram.value * factor),
        kernel_dma_fault=fault and replace(fault, bandwidth=_supposed(fault.bandwidth.value * factor)),
    )
