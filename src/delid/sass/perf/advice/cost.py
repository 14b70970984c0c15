"""Something that a launch may be losing time to."""

from collections.abc import Callable
from typing import NamedTuple

from delid.sass.perf.timing.workload import Workload
from delid.sass.remedies import Remedy


class Cost(NamedTuple):
    code: str
    site: int
    message: str
    change: str
    """What the replay without it assumes, as in "without the conflicts"."""
    seen: str
    remedy: Remedy
    without: Callable[[Workload], Workload]
    is_glaring: bool = False
    """Worth a note even while something else hides it."""
