"""Time that schedulers lose: to idle lanes, to products that wait for each other, and to latency."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from delid.sass.architecture import WARP
from delid.sass.emulator.codegen.plan import Plan
from delid.sass.perf.advice.cost import Cost
from delid.sass.perf.timing.state import PRODUCTS_BOARD, Action, Stall
from delid.sass.perf.timing.workload import Workload
from delid.sass.remedies import Remedy

_HEAVY = 0.25
"""The share of all issued lanes that are idle."""
_CLOSE = 16
_WELL_USED = 0.6
"""Once a unit is this busy, latency is not what bounds the kernel."""
_LATENCY_STALLS = [Stall.LONG_SCOREBOARD, Stall.SHORT_SCOREBOARD, Stall.WAIT, Stall.BARRIER]
_DIVERGENCE = Remedy(
    "give the lanes of a warp the same path: group the work by its case, or branch on the warp's number"
)
_SERIALISED = Remedy(
    "issue the products back to back and wait once. If ptxas warned that it serialised them (C7510), keep calls and"
    " other uses of the accumulator out from between them",
    "keep other uses of the accumulator out of the loop around `tl.dot`",
)
_MORE_LOADS = Remedy(
    "load 16 bytes at a time or several elements for each thread, and start the loads before the first is used",
    "give each program a larger block for the same `num_warps`",
)
_MORE_STAGES = Remedy("add a stage to the pipeline, so that copies start earlier", "raise `num_stages`")
_MORE_WARPS = {
    "registers": Remedy(
        "use fewer registers, with a smaller tile for each thread or `__launch_bounds__`",
        "use smaller block sizes, more `num_warps` or `maxnreg`",
    ),
    "shared memory": Remedy("use less shared memory for each warp", "use fewer `num_stages`, or smaller block sizes"),
    "barriers": Remedy("use fewer named barriers, or larger blocks"),
    "blocks": Remedy("use larger blocks, of 128 threads or more", "raise `num_warps`"),
    "warps": Remedy("use blocks whose warps divide the multiprocessor's", "choose another `num_warps`"),
}


def divergence(workload: Workload) -> Iterator[Cost]:
    """A lane that works alone, as after an election, has nothing to be grouped with."""
    issues, full = workload.trace.issues, min(workload.sample.geometry.threads, WARP)
    active = issues["active"].astype(np.int32)
    idle = np.where((active > 1) & (issues["lines"] == 0), full - active, 0)
    if idle.sum() < _HEAVY * full * len(issues):
        return
    splits = np.flatnonzero((active[1:] < active[:-1]) & (issues["stream"][1:] == issues["stream"][:-1]))
    if not len(splits):
        return
    site = int(np.bincount(issues["site"][splits], np.add.reduceat(idle, splits + 1)).argmax())
    is_plain = np.isin(workload.sites["action"], (Action.PLAIN, Action.ACCESS, Action.CONSTANT))[issues["site"]]
    # As many of a warp's issues go as its idle lanes add up to.
    trace = workload.trace.without(np.diff((idle * is_plain).cumsum() // full, prepend=0) > 0)
    message, seen = "a branch splits its warps", f"{active.mean():.3g} of {full} lanes are active on average"
    yield Cost("divergence", site, message, "with full warps", seen, _DIVERGENCE, lambda it: replace(it, trace=trace))


def serialised_products(workload: Workload) -> Iterator[Cost]:
    sites, plan = workload.sites, workload.sample.plan
    is_wait = (sites["action"] == Action.AWAIT) & (sites["awaited_board"] == PRODUCTS_BOARD) & (sites["pending"] == 0)
    steps = np.flatnonzero(is_wait | (sites["action"] == Action.PRODUCT) & (sites["interval"] > 0)).tolist()
    needless = [
        wait
        for earlier, before, wait, after in zip([None, *steps], steps, steps[1:], steps[2:], strict=False)
        if is_wait[wait] and not is_wait[before] and not is_wait[after] and (earlier is None or is_wait[earlier])
        if _is_one_product(plan, before, after)
    ]
    if needless:
        trace = workload.trace.without(np.isin(workload.trace.issues["site"], needless))
        message, seen = "each wgmma is waited for before the next starts", f"{len(needless)} waits lie between products"
        yield Cost(
            *("serialised-wgmma", needless[0], message, "with one wait for them all", seen, _SERIALISED),
            lambda it: replace(it, trace=trace),
        )


def _is_one_product(plan: Plan, first: int, second: int) -> bool:
    """Whether nothing but the wait keeps two `wgmma` apart."""
    one, other = (plan.code.instructions[site].operands[0] for site in (first, second))
    return (one == other or second - first <= _CLOSE) and all(map(plan.falls_through, range(first, second)))


def latency_costs(workload: Workload, as_launched: Workload) -> Iterator[Cost]:
    """`workload` is the same on a grid that fills the GPU."""
    if max(share for unit, share in workload.utilisation.items() if unit != "DRAM") >= _WELL_USED:
        return
    stalls, occupancy, limits = workload.replayed.stalls, workload.sample.occupancy, workload.model.limits
    waiting, dram = stalls[:, Stall.LONG_SCOREBOARD], workload.utilisation.get("DRAM", 0)
    if (share := waiting.sum() / stalls.sum()) > _HEAVY:
        is_pipelined = np.isin(workload.sites["action"], (Action.COPY, Action.BULK_COPY)).any()
        yield Cost(
            "few-loads-in-flight",
            int(waiting.argmax()),
            "too few loads are under way to hide memory's latency",
            "with twice as many",
            f"warps wait for memory {share:.0%} of the time, and DRAM is {dram:.0%} busy",
            _MORE_STAGES if is_pipelined else _MORE_LOADS,
            lambda it: replace(it, latency_share=0.5),
        )
    # A grid that is cut to fit the GPU once has no blocks to spare.
    is_one_wave = as_launched.blocks >= as_launched.multiprocessors / 2 and as_launched.waves <= 1
    if 2 * occupancy.warps <= limits.warps and not is_one_wave:
        yield Cost(
            "low-occupancy",
            int(stalls[:, _LATENCY_STALLS].sum(axis=1).argmax()),
            "too few warps fit a multiprocessor to hide latency",
            "with twice as many",
            f"{occupancy.warps} of {limits.warps} warps, limited by {' and '.join(occupancy.limits)}",
            _MORE_WARPS[occupancy.limits[0]],
            lambda it: replace(it, resident=2 * it.resident),
        )
