"""Whether what a load read can matter.

Compilers let threads load what they have no use for: Triton has every warp read a sum that only one stores. Such a
load may race with a store, and no result depends on who wins.
"""

from collections.abc import Iterator
from functools import cache
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from delid.sass.emulator.codegen.plan import Plan
from delid.sass.instruction import Register
from delid.sass.ir.graph import TRUE, Semantics, walk
from delid.sass.ir.primitives import Op, Space, accesses_in
from delid.sass.ir.traits import CROSS_LANE

_Registers = frozenset[Register]
_FARTHEST_CLAMP = 64


class _Reach(NamedTuple):
    """The registers that depend on the load."""

    in_own_lane: _Registers = frozenset()
    in_any_lane: _Registers = frozenset()


class Usage:
    def __init__(self, plan: Plan, stored: NDArray[np.uint32]) -> None:
        """`stored` has, by site and warp, the lanes that have run a store."""
        self._plan, self._stored = plan, stored
        self._stores_of = cache(self._follow)

    def is_only_data(self, load: int) -> bool:
        """Whether the value does nothing but go into results in global memory, as no flag would."""
        stores = self._stores_of(load)
        actions = (action for site in stores or () if (each := self._plan.semantics[site]) for action in each.actions)
        return stores is not None and all(accesses_in(action.attr)[0].space is not Space.SHARED for action in actions)

    def lanes_using(self, load: int, warp: int, lanes: int) -> int:
        if (stores := self._stores_of(load)) is None:
            return lanes
        using = 0
        for site, is_across_lanes in stores.items():
            storing = int(self._stored[site, warp])
            using |= lanes if storing and is_across_lanes else lanes & storing
        return using

    def is_clamped_and_discarded(self, load: int) -> bool:
        """As in `v = x[min(i, n - 1)]; if (i < n) y[i] = v;`, where the lanes past the end all read one element."""
        return _is_clamped(self._plan, load) and _is_used_conditionally(self._plan, load)

    def _follow(self, load: int) -> dict[int, bool] | None:
        """Those that the value reaches, and whether through other lanes. None if it matters whoever stores."""
        first = self._plan.semantics[load]
        if first is None or first.actions:
            return None
        stores: dict[int, bool] = {}
        before: dict[int, _Reach] = {}
        pending = [(load + 1, _Reach(frozenset(register for register, _ in first.writes)))]
        while pending:
            site, reach = pending.pop()
            known = before.get(site, _Reach())
            reach = _Reach(reach.in_own_lane | known.in_own_lane, reach.in_any_lane | known.in_any_lane)
            if reach == known or (semantics := self._plan.semantics[site]) is None:
                continue
            before[site] = reach
            depends = bool(semantics.reads & (reach.in_own_lane | reach.in_any_lane))
            crosses = bool(semantics.reads & reach.in_any_lane) or (depends and _mixes_lanes(semantics))
            if depends and semantics.actions:
                if not _is_plain_store(semantics, reach):
                    return None
                stores[site] = stores.get(site, False) or crosses
            after = _after(semantics, reach, depends, crosses)
            pending += ((each, after) for each in self._plan.successors(site))
        return stores


def _is_clamped(plan: Plan, load: int) -> bool:
    wanted = {register for each in filter(None, [plan.semantics[load]]) for register in each.reads}
    for semantics in filter(None, reversed(plan.semantics[max(load - _FARTHEST_CLAMP, 0) : load])):
        if written := wanted.intersection(register for register, _ in semantics.writes):
            if Op.MIN in semantics.ops:
                return True
            wanted = wanted - written | semantics.reads
    return False


def _is_used_conditionally(plan: Plan, load: int) -> bool:
    """Whether a branch, or a guard of its own, stands before the first instruction that reads the value."""
    first, *following = filter(None, plan.semantics[load:])
    for semantics in following:
        is_reader = any(register in semantics.reads for register, _ in first.writes)
        if is_reader or semantics.transfer:
            return semantics.guard is not TRUE
    return False


def _mixes_lanes(semantics: Semantics) -> bool:
    return bool(semantics.ops & CROSS_LANE) or any(register.is_uniform for register, _ in semantics.writes)


def _guarding(semantics: Semantics) -> Iterator[Register]:
    return (node.attr for node in walk([semantics.guard]) if node.op is Op.REGISTER)


def _is_plain_store(semantics: Semantics, reach: _Reach) -> bool:
    """One that is seen to run, and whose running does not itself depend on the load."""
    if any(register in reach.in_own_lane | reach.in_any_lane for register in _guarding(semantics)):
        return False
    return all(
        action.op is Op.ATOMIC or (action.op is Op.STORE and action.attr.space is not Space.LOCAL)
        for action in semantics.actions
    )


def _after(semantics: Semantics, reach: _Reach, depends: bool, crosses: bool) -> _Reach:
    written = frozenset(register for register, _ in semantics.writes)
    own, other = (each - written if semantics.guard is TRUE else each for each in reach)
    if crosses:
        return _Reach(own, other | written)
    return _Reach(own | written if depends else own, other)
