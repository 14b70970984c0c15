"""Instructions that together make one line of pseudo-code."""

from collections.abc import Iterator, Mapping

from delid.sass.explain.meanings import Meaning
from delid.sass.explain.result import Group, Role
from delid.sass.explain.study import Study


def groups_of(study: Study, roles: Mapping[int, Role], meanings: Mapping[int, Meaning]) -> Iterator[Group]:
    """The scheduler interleaves unrelated work. A group follows the data, and stands at its last instruction."""
    for function in study.flow.functions:
        for block in sorted(function.blocks.values(), key=lambda each: each.address):
            addresses = [each.address for each in block.instructions]
            leaders: dict[int, int] = {}
            for address in reversed(addresses):
                partner = _partner(study, roles, address, leaders)
                leaders[address] = address if partner is None else leaders[partner]
            members: dict[int, list[int]] = {}
            for address in addresses:
                members.setdefault(leaders[address], []).append(address)
            for leader in sorted(members):
                yield _group(study, roles[leader], members[leader], meanings)


def _partner(study: Study, roles: Mapping[int, Role], address: int, later: Mapping[int, int]) -> int | None:
    """The later instruction of the block whose line this one is a part of."""
    subjects, whole = study.subjects[address], study.part_of.get(address)
    if whole is not None and address != study.sequences[whole][-1]:
        following = [each for each in study.sequences[whole] if each in later]
        if following:
            return following[0]
    if subjects and subjects[0].part == "low":
        halves = [each for each in study.makers.get(subjects[0].value, ()) if each in later]
        if halves:
            return halves[0]
    is_own_line = study.steps[address].effects or address in study.dependencies.phis_fed or whole is not None
    if is_own_line or (not study.is_move(address) and any(each.value in study.printer.names for each in subjects)):
        return None
    users = [
        user for user, _ in study.dependencies.consumers[address] if user in later and roles[user] is roles[address]
    ]
    return min(users, default=None)


def _group(study: Study, role: Role, addresses: list[int], meanings: Mapping[int, Meaning]) -> Group:
    last = addresses[-1]
    whole = study.part_of.get(last)
    if whole is not None:
        makers = [each for each in addresses if each in study.makers[whole]]
        if not makers:
            return Group(role, tuple(addresses), f"part of {study.text(whole)}", is_prose=False)
        last = makers[-1]
    meaning = meanings[last]
    text = meaning.text.removesuffix("  // high half") if len(addresses) > 1 else meaning.text
    return Group(role, tuple(addresses), None if role is Role.UNKNOWN else text, meaning.is_prose)
