"""What is known of each chip. A chip is a TOML file; the built-in ones lie beside this module."""

from delid.ane.chips.chip import Chip, KernelDmaFault, Limits
from delid.ane.chips.loading import chip_names, load_chip
from delid.core.figures import Basis, Figure

__all__ = ["Basis", "Chip", "Figure", "KernelDmaFault", "Limits", "chip_names", "load_chip"]
