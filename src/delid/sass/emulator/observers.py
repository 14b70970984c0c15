"""What a launch can watch besides its results, and the probes that this puts into the code."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

from delid.jit import Value
from delid.sass.emulator import counting, tracing
from delid.sass.emulator.access import Kind, Request
from delid.sass.emulator.plan import Plan
from delid.sass.emulator.sanitizer import barriers, nonfinite, races
from delid.sass.ir.graph import Semantics

if TYPE_CHECKING:
    from delid.sass.emulator.lowering import Lowering


@dataclass(frozen=True)
class Observers:
    """Each combination is compiled apart, so a plain run pays for none."""

    count: bool = False
    sanitize: bool = False
    trace: bool = False
    """Log one thread's registers."""
    stores: bool = False
    """Log every store to global memory."""


class Probes:
    def __init__(self, observers: Observers, plan: Plan) -> None:
        self.on = observers
        self.granule = races.granule_of(plan) if observers.sanitize else 0
        self._signals = observers.sanitize and races.signals_through_memory(plan)
        self._retried_loads = races.retried_loads(plan) if observers.sanitize else frozenset()

    def instruction(self, warp: "Lowering", group: Value) -> None:
        if self.on.count:
            counting.count_instruction(warp.block, warp.index, group, warp.mask)
        if self.on.trace:
            tracing.log_step(warp.state, warp.site, group, warp.mask)

    def results(self, warp: "Lowering", semantics: Semantics, values: list[Value]) -> None:
        if self.on.sanitize:
            nonfinite.watch_arithmetic(warp, semantics)
        if self.on.trace:
            for value in values:
                tracing.log_value(warp.state, warp.mask, value)

    def load(self, site: int, kind: Kind, request: Request, strong: bool) -> None:
        if self.on.count:
            counting.count_access(kind, request)
        if self.on.sanitize and site not in self._retried_loads:
            races.watch(self.granule, kind, request, "synchronise" if strong else "poll" if self._signals else "read")

    def store(self, kind: Kind, request: Request, strong: bool, words: list[Value]) -> None:
        if self.on.count:
            counting.count_access(kind, request)
        if self.on.sanitize:
            races.watch(self.granule, kind, request, "synchronise" if strong else "write", words)
        if self.on.sanitize and kind.is_wide:
            barriers.note_store(request)
            nonfinite.watch_store(kind, request, words)
        if self.on.stores and kind.is_wide:
            tracing.log_store(kind, request, words)

    def atomic(self, kind: Kind, request: Request, operation: str) -> None:
        if self.on.count:
            counting.count_access(kind, request, is_atomic=True)
        if self.on.sanitize:
            orders = self._signals or operation in ("cas", "exch")
            races.watch(self.granule, kind, request, "lock" if orders else "atomic")
