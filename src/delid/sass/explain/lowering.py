"""From the source's expressions to the primitives that they became."""

import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence

from delid.sass.analysis.blocks import EXIT
from delid.sass.explain.result import Group, Idiom, Lowering, Role, Traffic
from delid.sass.explain.skeleton import opcode_counts
from delid.sass.explain.study import Study
from delid.sass.instruction import SourceLine
from delid.sass.ir.primitives import Op

_RESULT_ROLES = (
    Role.STORE,
    Role.ATOMIC,
    Role.COMPUTE,
    Role.WARP,
    Role.LOAD,
    Role.CALL,
    Role.BOUNDS_CHECK,
    Role.BRANCH,
    Role.LOOP,
    Role.INDEX,
    Role.SYNC,
)
"""A line is summed up by its groups of the first of these that it has."""
_MOST_REWRITES = 2
_CONDITIONAL = re.compile(r"\bif\s*\(|\?")
_MIN_MAX_CALL = re.compile(r"(max|min)f?\s*\(")


def lowering_of(
    study: Study, roles: Mapping[int, Role], groups: Sequence[Group], idioms: Sequence[Idiom]
) -> Iterator[Lowering]:
    if study.source.used:
        yield from _by_line(study, roles, groups)
        return
    for idiom in (each for each in idioms if each.usual_source):
        yield Lowering(
            None, idiom.usual_source, (idiom.expression,), _primitives(study, idiom.addresses), idiom.addresses
        )
    covered = {address for each in idioms if each.usual_source for address in each.addresses}
    for group in groups:
        is_work = group.role in (Role.COMPUTE, Role.WARP) and not all(map(study.is_move, group.addresses))
        if (
            is_work
            and group.pseudo_code
            and covered.isdisjoint(group.addresses)
            and not study.is_in_routine(group.addresses[0])
        ):
            yield Lowering(None, None, (group.pseudo_code,), _primitives(study, group.addresses), group.addresses)


def _primitives(study: Study, addresses: Sequence[int]) -> str:
    return ", ".join(opcode_counts(study.opcode(each) for each in addresses if not study.is_move(each)))


def _by_line(study: Study, roles: Mapping[int, Role], groups: Sequence[Group]) -> Iterator[Lowering]:
    on_line: dict[SourceLine | None, list[Group]] = {}
    for group in groups:
        if not study.is_in_routine(group.addresses[0]) and not all(map(study.is_move, group.addresses)):
            on_line.setdefault(study.instruction(group.addresses[-1]).source, []).append(group)
    for place in study.source.used:
        own = [each for each in on_line.get(place, ()) if each.pseudo_code and not each.is_prose]
        role = next((role for role in _RESULT_ROLES if any(each.role is role for each in own)), None)
        if role is None or not re.search(r"\w", line := study.source.line(place)):
            continue
        is_work = role in _RESULT_ROLES[:6]
        shown = [
            each
            for each in own
            if each.role is role or (is_work and each.role is Role.COMPUTE and _is_named(study, each))
        ]
        rewrites = list(
            dict.fromkeys(
                each.pseudo_code or "" for each in shown if not (each.pseudo_code or "").startswith("part of")
            )
        )
        if len(rewrites) > _MOST_REWRITES + 1:
            rewrites = [rewrites[0], f"// {len(rewrites) - 2} more", rewrites[-1]]
        counted = (each for each in own if (each.role in _RESULT_ROLES[:6] if is_work else each.role is role))
        addresses = tuple(sorted(address for each in counted for address in each.addresses))
        yield Lowering(place, line, tuple(rewrites), _primitives(study, addresses), addresses)


def _is_named(study: Study, group: Group) -> bool:
    return any(each.value in study.printer.names for address in group.addresses for each in study.subjects[address])


def conditionals_of(study: Study, idioms: Sequence[Idiom]) -> Iterator[str]:
    """What became of the source's conditionals. With no source, what is striking about those that there may have been."""
    by_line: dict[SourceLine | None, list[Idiom]] = {}
    for idiom in idioms:
        for place in {study.instruction(each).source for each in idiom.addresses}:
            by_line.setdefault(place, []).append(idiom)
    for passage in study.source.passages:
        for place in (SourceLine(passage.file, number) for number in passage.lines):
            line = study.source.line(place)
            if _CONDITIONAL.search(line):
                yield from (f"Line {place.line}: {each}" for each in _outcomes(study, place, by_line))
    if not study.source.used:
        extremes = [each for each in idioms if each.code.startswith("branchless") or each.code == "clamp-min-max"]
        for idiom in extremes[:1]:
            yield f"If the source had a conditional for `{idiom.expression}`, {_no_branch(study, idiom)}"


def _no_branch(study: Study, idiom: Idiom) -> str:
    opcode = study.instruction(idiom.addresses[-1]).opcode
    test = "FSETP" if opcode.startswith(("F", "H")) else "ISETP"
    return f"it did not become the {test} with a BRA or a SEL that one would expect. {opcode} does it alone, with no predicate and no divergence."


def _outcomes(study: Study, place: SourceLine, by_line: Mapping[SourceLine | None, Sequence[Idiom]]) -> Iterator[str]:
    line, found = study.source.line(place), {each.code: each for each in by_line.get(place, ())}
    own = [address for address, step in study.steps.items() if step.instruction.source == place]
    tests = [each for each in own if any(subject.value.op is Op.COMPARE for subject in study.subjects[each])]
    users = [user for each in tests for user, _ in study.dependencies.consumers[each]]
    extreme = next(
        (each for code, each in found.items() if code.startswith("branchless") or code == "clamp-min-max"), None
    )
    if extreme and not _MIN_MAX_CALL.search(line):
        yield f"the conditional is `{extreme.expression}`: {_no_branch(study, extreme)}"
    kinds = Counter(
        _kind_of_use(study, user)
        for user in dict.fromkeys([*users, *(each for each in own if study.condition_at(each))])
    )
    kinds.pop(None, None)
    if kinds:
        yield f"the conditional became {', and '.join(map(str, kinds))}."
    elif not extreme and not own:
        yield "no instruction is left of the conditional on this line. It was decided at compile time, or merged with another."


def _kind_of_use(study: Study, user: int) -> str | None:
    instruction = study.instruction(user)
    if user in study.part_of:
        return None
    if study.condition_at(user) is not None:
        leaves = EXIT in study.flow.block_of[user].successors
        return "a guarded EXIT, with no branch" if leaves else f"a real branch ({instruction.opcode})"
    if instruction.opcode.endswith("SEL"):
        return f"a comparison and a select ({instruction.opcode}), with no branch"
    return "guards on single instructions, with no branch" if instruction.guard else None


def intermediates_of(study: Study, traffic: Sequence[Traffic]) -> Iterator[str]:
    """Whether anything but inputs and results is in memory."""
    passing = [each for each in traffic if each.space in ("local", "shared") and (each.stores or each.atomics)]
    reread = [each.name for each in traffic if each.space in ("global", "generic") and each.stores and each.loads]
    for each in passing:
        counts = _counts(each)
        if each.space == "local":
            yield f"Values pass through local memory ({counts}): spilled registers, or an array that could not stay in registers."
        else:
            yield f"Values pass through shared memory, in `{each.name}` ({counts})."
    if reread:
        yield f"Both read and written in global memory: {', '.join(f'`{name}`' for name in reread)}."
    if any(semantics is None for semantics in study.flow.semantics.values()):
        yield "The unknown instructions may touch memory too."
    elif not passing:
        yield (
            "No intermediate value reaches memory: between the loads and the stores, everything stays in registers."
            if not reread
            else "Nothing is spilled, and nothing passes through shared memory."
        )


def _counts(traffic: Traffic) -> str:
    counts = {"store": sum(traffic.stores.values()) + traffic.atomics, "load": sum(traffic.loads.values())}
    return ", ".join(f"{count} {kind}{'s' * (count != 1)}" for kind, count in counts.items())
