"""Where an observer adds its own code to a kernel's."""

from collections.abc import Callable, Sequence
from enum import Enum, auto
from typing import TYPE_CHECKING, NamedTuple

from delid.jit import Routine, Value
from delid.sass.emulator.codegen.access import Kind, Request
from delid.sass.emulator.codegen.plan import Plan
from delid.sass.ir.graph import Node, Semantics

if TYPE_CHECKING:
    from delid.sass.emulator.codegen.lowering import Lowering


class Bulk(Enum):
    """What a bulk copy does to a run of bytes."""

    READ_MAP = auto()
    READ_GLOBAL = auto()
    WRITE_GLOBAL = auto()
    REDUCE_GLOBAL = auto()
    READ_SHARED = auto()
    WRITE_SHARED = auto()
    REDUCE_SHARED = auto()
    COMPLETE = auto()
    """It has just credited so many bytes to the mbarrier at this address."""


class Inspection(NamedTuple):
    """What a probe wants to be given at one instruction."""

    number: int
    """Any 64 bits."""
    nodes: tuple[Node, ...] = ()
    """Of at most 32 bits, and made of the instruction's own nodes."""


class Probe:
    """Its methods are called while code is written. Each set of probes gets its own, so one that is off is free."""

    sees_every_issue = False
    """Whether instructions must issue as often as on a GPU, which rules out shortcuts that only keep the results."""
    skips_products = False
    """Whether tensor cores give a constant, which saves most of the time where only the addresses matter."""

    def __init__(self, plan: Plan) -> None:
        self.plan = plan

    def at(self, site: int) -> Sequence["Probe"]:
        """The probes whose other methods are called for this instruction.

        The interpreter shares its code among the instructions that have the same probes, so a probe can tell one from
        another only by handing out different parts here. Make each part once.
        """
        return (self,)

    def instruction(self, warp: "Lowering", group: Value) -> None:
        """Before the instruction. `group` is the active lanes, and `warp.mask` those whose guard holds."""

    def computed(self, warp: "Lowering", node: Node) -> None:
        """`warp.value` now gives this node and its arguments. The interpreter leaves out those that only move bits."""

    def inspection(self, semantics: Semantics) -> Inspection | None:
        """None leaves out `inspect`."""
        return None

    def inspect(self, warp: "Lowering", group: Value, number: Value, values: Callable[[], Sequence[Value]]) -> None:
        """After the accesses, and before any register is written. `values` may be called inside a condition."""

    def result(self, warp: "Lowering", value: Value) -> None:
        """For each register that the instruction writes, in order."""

    def bulk_copy(self, warp: "Lowering", node: Node) -> None:
        """Before the copy. Its accesses go to the `bulk_watcher`, and not to the three below."""

    def bulk_watcher(self, event: Bulk) -> Routine | None:
        """Called for each run of bytes once it is checked, with the warp, the site, the lane, the address (I64), the
        size and the mbarrier or 0. Shared addresses have their rank. Make each routine once, for all kernels.
        """
        return None

    def load(self, kind: Kind, request: Request, strong: bool) -> None:
        """Before the access, as with the two below, so the addresses are not yet checked."""

    def store(self, kind: Kind, request: Request, strong: bool, words: Sequence[Value]) -> None:
        pass

    def atomic(self, kind: Kind, request: Request, operation: str) -> None:
        pass
