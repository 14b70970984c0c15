"""What would make a launch faster. Each gain comes from a replay with that one cost taken away."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import reduce

from delid.core.findings import Finding, Severity
from delid.core.words import counted
from delid.sass.perf.advice.accesses import access_costs
from delid.sass.perf.advice.cost import Cost
from delid.sass.perf.advice.scheduling import divergence, latency_costs, serialised_products
from delid.sass.perf.timing.state import Stall
from delid.sass.perf.timing.workload import Workload
from delid.sass.remedies import Remedy

_WARNING, _WORTH_A_NOTE = 0.1, 0.03
_FULL_SIZE_WAVES = 4
_LONGER_THAN_LAUNCH = 4
_LAST_WAVE = Remedy(
    "make the grid a multiple of the blocks that run at once, or use smaller blocks so that there are more waves",
    "choose block sizes that make the grid a multiple of the programs that run at once, or loop over tiles in each",
)
_SMALL_GRID = Remedy(
    "split the work over more blocks, with smaller tiles or by splitting a reduction",
    "split the work over more programs, with smaller block sizes or by splitting a reduction",
)


@dataclass(frozen=True)
class Advice(Finding):
    gain: float = 0.0
    """The share of this launch's time that the model expects to go."""
    full_size_gain: float = 0.0
    """The same for a grid that fills the GPU for some waves, without the launch itself."""


def advice_for(workload: Workload) -> tuple[Advice, ...]:
    waves = max(int(workload.waves), _FULL_SIZE_WAVES)
    full = replace(workload, blocks=waves * workload.resident * workload.multiprocessors)
    accesses = access_costs(workload)
    found = [_advice(workload, full, cost, [other for other in accesses if other is not cost]) for cost in accesses]
    found += [_advice(workload, full, cost) for cost in (*divergence(workload), *serialised_products(workload))]
    # Two ways to hide the same latency.
    hiding = filter(None, (_advice(workload, full, cost) for cost in latency_costs(full, workload)))
    found += [max(hiding, key=lambda each: each.full_size_gain, default=None), *_last_wave(workload)]
    return tuple(sorted(filter(None, found), key=lambda each: -max(each.gain, each.full_size_gain)))


def _advice(workload: Workload, full: Workload, cost: Cost, others: list[Cost] | None = None) -> Advice | None:
    """`others` are costs that may hide this one."""
    at_full_size = gain = _gain(full, cost.without(full))
    is_worth_saying = at_full_size >= _WORTH_A_NOTE or cost.is_glaring
    if not is_worth_saying and not others:
        return None
    if workload.waves < _FULL_SIZE_WAVES:
        gain = _gain(workload, cost.without(workload))
    gain *= 1 - workload.model["launch"] / workload.seconds
    worth = f"about {gain:.0%} of the time would go"
    if abs(at_full_size - gain) >= _WORTH_A_NOTE:
        worth += f", or {at_full_size:.0%} on a grid that fills the GPU"
    if others and at_full_size < _WARNING:
        rest = reduce(lambda changed, other: other.without(changed), others, full)
        if (uncovered := _gain(rest, cost.without(rest))) >= _WARNING:
            worth += f", and {uncovered:.0%} of what is left once the other accesses are mended"
            is_worth_saying = True
    message = f"{cost.message}; {cost.change}, {worth}"
    return _finding(workload, cost, message, gain, at_full_size) if is_worth_saying else None


def _gain(before: Workload, after: Workload) -> float:
    return max(1 - float(after.replayed.clocks / before.replayed.clocks), 0)


def _finding(workload: Workload, cost: Cost, message: str, gain: float, at_full_size: float) -> Advice:
    code = workload.sample.plan.code
    instruction = code.instructions[cost.site]
    severity = Severity.WARNING if at_full_size >= _WARNING else Severity.NOTE
    file, line = instruction.source or (None, None)
    place = file, line, instruction.address, instruction.text
    remedy = cost.remedy.for_kernel(code)
    return Advice(cost.code, severity, code.name, message, cost.seen, remedy, None, *place, gain, at_full_size)


def _last_wave(workload: Workload) -> Iterator[Advice]:
    """Without it, the time would rise in a straight line from one whole wave to the next."""
    count, blocks, launch = workload.multiprocessors, workload.blocks, workload.model["launch"]
    wave = count * (workload.resident if workload.waves > 1 else 1)
    whole, rest = divmod(blocks, wave)
    is_brief = workload.seconds < launch * _LONGER_THAN_LAUNCH
    if not rest or whole > 1 / _WORTH_A_NOTE or workload.sample.shares_work or (is_brief and not whole):
        return
    fewer, more = (replace(workload, blocks=n * wave).seconds if n else launch for n in (whole, whole + 1))
    if (gain := 1 - (fewer + (more - fewer) * rest / wave) / workload.seconds) < _WORTH_A_NOTE:
        return
    first = int(workload.replayed.stalls[:, Stall.SELECTED].nonzero()[0][0])
    if whole:
        message = f"the last wave has only {rest:,} of {wave:,} blocks; were it shared out evenly"
        seen = f"{blocks:,} blocks, {wave // count} at a time on each of {count} multiprocessors"
    else:
        message = f"only {blocks} of the {count} multiprocessors get a block; were the work shared among all"
        seen = f"{counted(blocks, 'block')} in the grid"
    cost = Cost("last-wave", first, message, "", seen, _LAST_WAVE if whole else _SMALL_GRID, lambda same: same)
    yield _finding(workload, cost, f"{message}, about {gain:.0%} of the time would go", gain, gain if whole else 0)
