"""From the source's expressions to the primitives that they became, and whether memory comes into it."""

import re
from collections.abc import Iterable, Iterator, Sequence

from delid.core.words import counted
from delid.sass.explain.overview import SPILLS
from delid.sass.explain.result import Group, Idiom, Lowering, Role, Traffic
from delid.sass.explain.skeleton import opcode_counts
from delid.sass.explain.study import Study
from delid.sass.instruction import SourceLine

_WORK = (Role.STORE, Role.ATOMIC, Role.COMPUTE, Role.WARP, Role.LOAD, Role.CALL)
_RANKED = (*_WORK, Role.LOOP, Role.BOUNDS_CHECK, Role.BRANCH, Role.CONDITION, Role.INDEX, Role.SYNC)
"""A line is summed up by its groups of the first of these roles that it has."""
_MOST_REWRITES = 3


def lowering_of(study: Study, groups: Sequence[Group], idioms: Sequence[Idiom]) -> Iterator[Lowering]:
    working = [
        each
        for each in groups
        if each.pseudo_code and not each.is_prose and not study.is_in_routine(each.addresses[0])
        if not all(map(study.is_move, each.addresses))
    ]
    return _by_line(study, working) if study.source.used else _by_idiom(study, working, idioms)


def _primitives(study: Study, addresses: Iterable[int]) -> str:
    return ", ".join(opcode_counts(study.instruction(each).mnemonic for each in addresses if not study.is_move(each)))


def _by_idiom(study: Study, groups: Sequence[Group], idioms: Sequence[Idiom]) -> Iterator[Lowering]:
    known = sorted((each for each in idioms if each.usual_source), key=lambda each: each.addresses[-1])
    for each in known:
        yield Lowering(None, each.usual_source, (each.expression,), _primitives(study, each.addresses), each.addresses)
    covered = {address for each in known for address in each.addresses}
    for group in groups:
        if group.role in (Role.COMPUTE, Role.WARP) and covered.isdisjoint(group.addresses):
            yield Lowering(None, None, (str(group.pseudo_code),), _primitives(study, group.addresses), group.addresses)


def _by_line(study: Study, groups: Sequence[Group]) -> Iterator[Lowering]:
    on_line: dict[SourceLine | None, list[Group]] = {}
    for group in groups:
        on_line.setdefault(study.instruction(group.addresses[-1]).source, []).append(group)
    for place in study.source.used:
        own, line = on_line.get(place, []), study.source.quoted(place)
        role = next((role for role in _RANKED if any(each.role is role for each in own)), None)
        if role is not None and re.search(r"\w", line):
            chosen = [each for each in own if each.role in (_WORK if role in _WORK else (role,))]
            addresses = tuple(sorted(address for each in chosen for address in each.addresses))
            yield Lowering(place, line, _rewrites(study, chosen, role), _primitives(study, addresses), addresses)


def _rewrites(study: Study, groups: Sequence[Group], role: Role) -> tuple[str, ...]:
    """Those that end the line's work, and the definitions of the names in them."""
    definitions = (each for each in groups if each.role is Role.COMPUTE and re.match(r"\w+ = ", str(each.pseudo_code)))
    shown = sorted({*definitions, *(each for each in groups if each.role is role)}, key=lambda each: each.addresses[-1])
    texts = [text for text in dict.fromkeys(str(each.pseudo_code) for each in shown) if not text.startswith("part of")]
    texts = [text for text in texts if not any(text != other and text in other for other in texts[-_MOST_REWRITES:])]
    return tuple(texts if len(texts) <= _MOST_REWRITES else [texts[0], f"// {len(texts) - 2} more", texts[-1]])


def intermediates_of(study: Study, traffic: Sequence[Traffic]) -> Iterator[str]:
    """Whether anything but inputs and results is in memory."""
    passing = [each for each in traffic if each.space in ("local", "shared") and (each.stores or each.atomics)]
    reread = [each.name for each in traffic if each.space in ("global", "generic") and each.stores and each.loads]
    for each in passing:
        if each.name == SPILLS:
            yield f"Registers are spilled to local memory ({_counts(each)}). The pseudo-code follows their values."
        elif each.space == "local":
            yield f"Values pass through local memory ({_counts(each)}): spills, or an array or a stack frame."
        else:
            yield f"Values pass through shared memory, in `{each.name}` ({_counts(each)})."
    if reread:
        yield f"Both read and written in global memory: {', '.join(f'`{name}`' for name in reread)}."
    if study.flow.refusals:
        yield "The unknown instructions may touch memory too."
    elif not passing and reread:
        yield "Nothing is spilled, and nothing passes through shared memory."
    elif not passing:
        yield "No intermediate value reaches memory: between the loads and the stores, all stays in registers."


def _counts(traffic: Traffic) -> str:
    counts = {"store": sum(traffic.stores.values()) + traffic.atomics, "load": sum(traffic.loads.values())}
    return ", ".join(counted(count, kind) for kind, count in counts.items())
