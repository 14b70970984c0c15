"""Decompiles kernels to CUDA C++ that gives the same bits."""

from typing import TYPE_CHECKING

from delid.sass.lifting.prelude import Gap
from delid.sass.lifting.source import Lifted, lift_kernels

if TYPE_CHECKING:
    from delid.sass.module import Kernel

__all__ = ["Gap", "Lifted", "lift", "lift_kernels"]


def lift(kernel: "Kernel") -> str:
    """CUDA source for a kernel, with the same symbol and parameter sizes. Compile it with no fast-math options.

    What cannot be lifted stands in its place as a call of `not_lifted`, which traps.
    """
    return lift_kernels([kernel.code]).source
