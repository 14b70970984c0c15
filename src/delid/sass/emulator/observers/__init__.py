"""What a launch can watch besides its results.

An observer is a plug-in of two parts: a `codegen.probes.Probe`, which adds code to the kernel's, and a
`runtime.launch.Observer`, which gives that code memory in a `Slot` and reads the results from it.
"""

from dataclasses import dataclass
from enum import IntEnum

from delid.jit import PTR, Record, Value


@dataclass(frozen=True)
class Observers:
    """Which are wanted."""

    count: bool = False
    sanitize: bool = False
    trace: bool = False
    """Log one thread's registers."""
    stores: bool = False
    """Log every store to global memory."""
    extents: bool = False
    """Note how far each buffer is reached into."""
    unwritten: bool = False
    """While sanitizing, also follow what is read from buffers that start unwritten."""
    issues: bool = False
    """Log what each warp issues, on a private copy of memory."""
    products: bool = True
    """While logging issues, work out the results of tensor cores. They take most of the time, and seldom matter."""


class Slot(IntEnum):
    """The places in `Block.observed`."""

    COUNTS = 0
    FOOTPRINT = 1
    SHADOW = 2
    THREAD_LOG = 3
    STORE_LOG = 4
    FOLLOWER = 5
    EXTENTS = 6
    ORDER = 7
    ISSUES = 8
    ORIGINALS = 9

    def of(self, block: Record) -> Value:
        return block.address.function.load(PTR, block.at("observed").element(PTR, self))
