"""Which races can change a result, and which of those are one fault."""

from collections.abc import Hashable, Sequence

from delid.sass.code import KernelCode
from delid.sass.emulator.codegen.state import LANES, WINDOW_BITS
from delid.sass.emulator.observers.sanitizer.ordering.state import Agents, Cause, Race, Trait
from delid.sass.emulator.observers.sanitizer.ordering.usage import Usage
from delid.sass.emulator.observers.sanitizer.wording import origin_of
from delid.sass.remedies import is_triton

OF_OWNERS = (Cause.OWNER_EXITS, Cause.OWNER_NOT_STARTED)
_OF_VALUES = (Cause.UNORDERED, Cause.LANES, Cause.NOT_ACQUIRED, Cause.NARROW_SCOPE, Cause.VOLATILE)
_MILD = (Cause.LANES, Cause.NOT_ACQUIRED, Cause.VOLATILE)


def matters(race: Race, usage: Usage, code: KernelCode) -> bool:
    # Triton's branches are the same for all lanes, so they run in step, and its compiler counts on that.
    if race.cause == Cause.LANES and race.earlier.agents is Agents.WARPS and is_triton(code):
        return False
    if race.cause == Cause.VOLATILE and not usage.is_only_data(race.later.site):
        return False
    for party in race.earlier, race.later:
        if not party.traits & Trait.WRITES and party.agents is Agents.WARPS and race.cause in _OF_VALUES:
            if party.traits & Trait.CROWDED and usage.is_clamped_and_discarded(party.site):
                return False
            return bool(usage.lanes_using(party.site, party.thread // LANES, race.readers))
    return True


def follows_from(race: Race, cause: Cause) -> bool:
    """Whether a fault with this cause may be all that is behind the race."""
    if race.cause != Cause.UNORDERED:
        return False
    if cause is Cause.UNEXPECTED_BYTES:
        return race.earlier.agents is Agents.BULK_LOADS
    is_between_blocks, is_shared = race.earlier.block != race.later.block, race.later.traits & Trait.SHARED
    return is_between_blocks and cause is (Cause.OWNER_NOT_STARTED if is_shared else Cause.NARROW_SCOPE)


def by_fault(races: Sequence[Race], code: KernelCode) -> list[list[Race]]:
    """All that races with one line's write of one array is one fault. The most telling race of each comes first."""
    causes = {Cause(race.cause) for race in races}
    faults: list[tuple[set[Hashable], list[Race]]] = []
    for race in races:
        if any(follows_from(race, cause) for cause in causes):
            continue
        signs, members = _signs(race, code), [race]
        for other in [each for each in faults if each[0] & signs]:
            faults.remove(other)
            signs, members = signs | other[0], members + other[1]
        faults.append((signs, members))
    return sorted((sorted(members, key=_precedence) for _, members in faults), key=lambda each: _precedence(each[0]))


def _signs(race: Race, code: KernelCode) -> set[Hashable]:
    """Races that have one in common are one fault."""
    if race.cause in (*OF_OWNERS, Cause.UNEXPECTED_BYTES):
        return {race.cause}
    if race.cause == Cause.NOT_SET_UP:
        return {(race.cause, origin_of(code, race.earlier.site))}
    memory = None if race.later.traits & Trait.SHARED else race.place >> WINDOW_BITS
    parties = [each for each in (race.earlier, race.later) if each.traits & Trait.WRITES]
    if race.earlier.agents is not Agents.WARPS:
        parties.append(race.earlier)
    return {(race.cause == Cause.NO_PROXY_FENCE, memory, origin_of(code, each.site)) for each in parties}


def _precedence(race: Race) -> tuple[int, ...]:
    later, earlier = race.later, race.earlier
    is_mild = race.cause in _MILD or (race.cause == Cause.NO_PROXY_FENCE and bool(later.traits & Trait.WRITES))
    return is_mild, earlier.agents is Agents.WARPS, later.site, earlier.site, later.block, later.thread, race.cause
