"""What is known of each chip. A chip is a TOML file; the built-in ones lie beside this module."""

from delid.ane.chips.chip import Basis, Chip, Figure, KernelDmaFault, Limits
from delid.ane.chips.loading import chip_names, load_chip

__all__ = ["Basis", "Chip", "Figure", "KernelDmaFault", "Limits", "chip_names", "load_chip"]
