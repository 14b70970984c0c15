"""Known ways of doing things, found in the graph of values. Register names and scheduling play no part."""

from collections.abc import Mapping

from delid.sass.explain.idioms import arithmetic, choices, machine, threads
from delid.sass.explain.result import Idiom, Role
from delid.sass.explain.study import Study


def idioms_of(study: Study, roles: Mapping[int, Role]) -> tuple[Idiom, ...]:
    found = [idiom for family in (choices, arithmetic, threads, machine) for idiom in family.find(study, roles)]
    reducing = {address for each in found if each.code == "warp-reduction" for address in each.addresses}
    return tuple(
        each
        for each in found
        if each.addresses and not study.is_in_routine(each.addresses[0])
        if not (each.code.startswith("branchless") and reducing.issuperset(each.addresses))
    )
