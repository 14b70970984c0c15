"""Accesses that cost more than their bytes: scattered lanes, bank conflicts, and atomics that wait for each other."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from delid.sass.architecture import SCHEDULERS
from delid.sass.emulator.observers.issues import Use
from delid.sass.emulator.observers.requests import SECTOR_BYTES
from delid.sass.ir.primitives import Access, AsyncCopy, Op
from delid.sass.perf.advice.cost import Cost
from delid.sass.perf.timing.state import Action, Stall
from delid.sass.perf.timing.workload import Workload
from delid.sass.remedies import Remedy

_WASTEFUL = 1.5
"""Times the sectors or the wavefronts that the same bytes could take."""
_MOST_OF_A_KIND = 3
_REGULAR = 0.7
_CONTENDERS = 4
_STRIDED = Remedy(
    "let neighbouring lanes take neighbouring elements: swap the indices that `threadIdx.x` stands for, store"
    " structures as one array for each field, or pass a tile through shared memory",
    "let the last axis of the block run along the dimension whose stride is 1, or load a tile and use `tl.trans`",
)
_SCATTERED = Remedy("sort or group the indices, so that a warp's lanes fall into the same sectors")
_CONFLICTS = Remedy(
    "pad each row of the shared array by one access's width, or swizzle it: take the column exclusive-or the row",
    "Triton lays out shared memory itself: try other block sizes or `num_warps`",
)
_CONTENTION = Remedy(
    "add up within the warp and the block first, and let one thread do the atomic; or keep a copy for each block",
    "reduce within the program first, as with `tl.sum`, or keep a copy for each program and add those up afterwards",
)


class _Totals:
    """By site, over the blocks that are replayed."""

    def __init__(self, workload: Workload) -> None:
        self.workload, self.issues, self.plan = workload, workload.trace.issues, workload.sample.plan
        self.issues = self.issues[(self.issues["wavefronts"] | self.issues["sectors"]) != 0]
        self.requests = self._by_site(None)
        names = ("sectors", "fewest_sectors", "wavefronts", "fewest_wavefronts", "repeats")
        self.sums = {name: self._by_site(self.issues[name]) for name in names}

    def _by_site(self, weights: NDArray[Any] | None) -> NDArray[Any]:
        return np.bincount(self.issues["site"], weights, self.plan.end + 1)

    def mean(self, name: str, sites: list[int]) -> float:
        return float(self.sums[name][sites].sum() / self.requests[sites].sum())

    def has(self, site: int, op: Op) -> bool:
        semantics = self.plan.semantics[site]
        return semantics is not None and op in semantics.ops

    def groups(self, chosen: NDArray[np.bool_], waste: NDArray[Any]) -> list[list[int]]:
        """The loads, or the stores, of one source line; each with its worst site first."""
        found = defaultdict(list)
        for site in sorted(np.flatnonzero(chosen).tolist(), key=lambda site: -waste[site]):
            found[self.plan.code.instructions[site].source, self.has(site, Op.STORE)].append(site)
        return sorted(found.values(), key=lambda sites: -waste[sites].sum())[:_MOST_OF_A_KIND]

    def is_glaring(self, waste: NDArray[Any]) -> bool:
        """At a clock for each sector or wavefront, it would take twice as long as issuing all the instructions."""
        return bool(waste.sum() >= 2 * len(self.workload.trace.issues) / SCHEDULERS)

    def verb(self, site: int) -> str:
        kinds = {Op.STORE: "store", Op.ASYNC_COPY: "copy", Op.ATOMIC: "atomic"}
        return next((name for op, name in kinds.items() if self.has(site, op)), "load")

    def width(self, site: int) -> int:
        """The bytes of one lane."""
        semantics = self.plan.semantics[site]
        places = (node.attr for node in (semantics.nodes if semantics else ()))
        return max(
            (it.target if isinstance(it, AsyncCopy) else it).size for it in places if isinstance(it, Access | AsyncCopy)
        )

    def stride(self, site: int) -> int | None:
        """From the first lane to the second, if that is mostly the same."""
        strides, counts = np.unique(self.issues["detail"][self.issues["site"] == site], return_counts=True)
        return int(strides[counts.argmax()]) if counts.max() >= _REGULAR * counts.sum() else None


def access_costs(workload: Workload) -> list[Cost]:
    totals = _Totals(workload)
    is_atomic = totals.sums["repeats"] > 0
    is_atomic[is_atomic] = [totals.has(site, Op.ATOMIC) for site in np.flatnonzero(is_atomic).tolist()]
    is_access = np.isin(workload.sites["action"], (Action.ACCESS, Action.COPY)) & ~is_atomic
    return [*_uncoalesced(totals, is_access), *_conflicts(totals, is_access), *_contended(totals, is_atomic)]


def _ideal(sites: list[int], workload: Workload, **shares: float) -> Workload:
    table = workload.sites.copy()
    for name, value in {"is_ideal": 1, **shares}.items():
        table[name][sites] = value
    return replace(workload, sites=table)


def _uncoalesced(totals: _Totals, candidates: NDArray[np.bool_]) -> Iterator[Cost]:
    sectors, fewest = totals.sums["sectors"], totals.sums["fewest_sectors"]
    for sites in totals.groups(candidates & (sectors > _WASTEFUL * fewest), sectors - fewest):
        touched, needed, stride = (
            totals.mean("sectors", sites),
            totals.mean("fewest_sectors", sites),
            totals.stride(sites[0]),
        )
        if stride is None:
            seen = "lanes go to scattered addresses"
        elif abs(stride) > totals.width(sites[0]):
            seen = f"lanes are {abs(stride):,} bytes apart"
        else:
            seen = "a few lanes at a time are neighbours, and those runs lie apart"
        verb = totals.verb(sites[0])
        message = f"a {verb} touches {touched:.3g} sectors for a warp, where {needed:.3g} would hold its bytes"
        remedy = _SCATTERED if stride is None else _STRIDED
        without, is_glaring = partial(_coalesced, sites, needed), totals.is_glaring((sectors - fewest)[sites])
        yield Cost("uncoalesced-access", sites[0], message, "were it coalesced", seen, remedy, without, is_glaring)


def _coalesced(sites: list[int], needed: float, workload: Workload) -> Workload:
    """Sectors that L1 or L2 passes on to later requests were no waste, so the traffic only falls to what is used."""
    _, stalls, traffic, _ = workload.replayed
    used, (moved, in_dram) = max(stalls[sites, Stall.SELECTED].sum() * needed, 1), traffic[sites].sum(axis=0)
    sector = SECTOR_BYTES * workload.costs.hertz * workload.blocks / workload.depth / workload.model["dram_bandwidth"]
    return _ideal(sites, workload, l2_share=used / max(moved, used), dram_share=used / max(in_dram / sector, used))


def _conflicts(totals: _Totals, candidates: NDArray[np.bool_]) -> Iterator[Cost]:
    wavefronts, fewest = totals.sums["wavefronts"], totals.sums["fewest_wavefronts"]
    for sites in totals.groups(candidates & (wavefronts > _WASTEFUL * fewest), wavefronts - fewest):
        taken, needed, verb = (
            totals.mean("wavefronts", sites),
            totals.mean("fewest_wavefronts", sites),
            totals.verb(sites[0]),
        )
        stride = None if verb == "copy" else totals.stride(sites[0])
        seen = f"{taken:.3g} wavefronts for a warp, where {needed:.3g} would do"
        if stride and abs(stride) > totals.width(sites[0]):
            seen = f"lanes are {abs(stride):,} bytes apart: {seen}"
        message = f"a {verb} in shared memory has {taken / needed:.2g}-way bank conflicts"
        without, is_glaring = partial(_ideal, sites), totals.is_glaring((wavefronts - fewest)[sites])
        yield Cost("bank-conflict", sites[0], message, "without them", seen, _CONFLICTS, without, is_glaring)


def _contended(totals: _Totals, candidates: NDArray[np.bool_]) -> Iterator[Cost]:
    workload, issues = totals.workload, totals.issues[totals.issues["lines"] != 0]
    issues = issues[workload.sample.lines["use"][issues["first_line"]] & Use.WRITE != 0]
    by_buffer = workload.traffic.costs(workload.model, workload.costs.hertz, workload.multiprocessors)["contenders"]
    contenders = np.ones(len(candidates))
    contenders[issues["site"]] = by_buffer[workload.footprint.touches["buffer"][issues["first_line"]]]
    repeats = totals.sums["repeats"]
    is_shared = (repeats > _WASTEFUL * totals.requests) & (workload.sites["adds_up_lanes"] == 0)
    for sites in totals.groups(candidates & (is_shared | (contenders >= _CONTENDERS)), repeats * contenders):
        lanes = totals.mean("repeats", sites)
        parts = [f"up to {lanes:.3g} lanes of a warp have the same address"] if lanes > _WASTEFUL else []
        if contenders[sites[0]] >= _CONTENDERS:
            parts.append(f"about {contenders[sites[0]]:.0f} multiprocessors work on the same addresses")
        message, seen = "an atomic waits for others at the same addresses", ", and ".join(parts)
        yield Cost(
            "contended-atomic", sites[0], message, "without the waiting", seen, _CONTENTION, partial(_ideal, sites)
        )
