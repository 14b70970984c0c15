"""A long kernel as a prologue, its main loops and an epilogue, each with what it does to whole tiles."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from delid.core.words import counted
from delid.sass.cfg.blocks import Loop
from delid.sass.explain.result import Phase, Statement
from delid.sass.explain.structure.data_flow import DataFlow, function_of, space_of
from delid.sass.ir.primitives import Op, Space
from delid.sass.isa.properties import family_of
from delid.sass.ssa.values import Value
from delid.sass.units.operations import Rearrange

_MOST_LINES = 24
_SYNCHRONISATION = {
    "mbarrier_init": "set up mbarriers",
    "mbarrier_arrive_expect": "tell an mbarrier how many bytes will come",
    "mbarrier_arrive": "arrive at an mbarrier",
    "mbarrier_wait": "wait at an mbarrier",
    "mbarrier_try_wait": "wait at an mbarrier",
}


class Action(NamedTuple):
    text: str
    means: str = ""
    """What is counted."""
    is_wait: bool = False


def phases_of(flow: DataFlow, loops: Mapping[Loop, str], known: Mapping[Value, Action]) -> Iterator[Phase]:
    """`loops` have their titles. `known` has the actions that only the whole kernel shows."""
    function, parts = flow.function, dict[object, tuple[str, list[int]]]()
    later = {loop: _after(flow, loop.header) for loop in loops}
    leading = {at for loop in loops for at in function.blocks if loop.header in _after(flow, at)} if loops else set()
    for at in function.blocks:
        around = [loop for loop in loops if at in loop.blocks]
        behind = [loop for loop in loops if at in later[loop]]
        key: object
        if around:
            key, title = around[-1], loops[around[-1]]
        elif not behind:
            key, title = (0, "Prologue") if at in leading else (1, "Other paths")
        elif at in leading:
            key, title = tuple(behind), "Between the loops"
        else:
            is_producer = all(loops[each].startswith("Producer") for each in behind)
            key, title = (2, "The producer's end") if is_producer else (3, "Epilogue")
        parts.setdefault(key, (title, []))[1].append(at)
    actions: dict[int, list[Action]] = {}
    for value in flow.values:
        if action := known.get(value) or _action(flow, value):
            actions.setdefault(flow.address(value), []).append(action)
    found = []
    for title, blocks in parts.values():
        addresses = [each.address for at in blocks for each in function.blocks[at].instructions]
        own = [(at, action) for at in addresses for action in actions.get(at, ())[-1:]]
        if title == "Prologue" or not all(action.is_wait for _, action in own):
            found.append(Phase(title, tuple(sorted(addresses)), _lines(own) or (Statement("work out addresses", ()),)))
    yield from sorted(found, key=lambda each: not each.title.startswith(("Prologue", "Producer", "The producer")))


def _after(flow: DataFlow, start: int) -> set[int]:
    """Without going round a loop."""
    function, found = flow.function, {start}
    for at in function.blocks:
        if at in found:
            found.update(it for it in function.inner_successors(at) if function.rank[it] > function.rank[at])
    return found


def _action(flow: DataFlow, value: Value) -> Action | None:
    if name := function_of(value):
        return Action({"root": "square root", "division": "divide"}.get(name, name), "for each thread")
    match value.op:
        case Op.ASYNC_COPY:
            return Action(_moving(flow, value), f"cp.async of {value.attr.target.size} bytes")
        case Op.BULK_COPY:
            return Action(_moving(flow, value), "TMA")
        case Op.LOAD | Op.STORE | Op.ATOMIC if value.site is not None and space_of(value) is not Space.LOCAL:
            return _access(flow, value)
        case Op.BARRIER if family_of(flow.study.instruction(flow.address(value))) == "tensor":
            return Action("wait for the products", is_wait=True)
        case Op.BARRIER | Op.CLUSTER_BARRIER if value.attr != "arrive":
            return Action("barrier" if value.op is Op.BARRIER else "cluster barrier", is_wait=True)
        case Op.ASYNC_WAIT:
            return Action(f"wait for copies{f', but for the last {value.attr}' if value.attr else ''}", is_wait=True)
        case Op.INTRINSIC:
            text = next((text for name, text in _SYNCHRONISATION.items() if value.attr.name.startswith(name)), None)
            return Action(text, is_wait=True) if text else None
    return None


def _moving(flow: DataFlow, copy: Value) -> str:
    return f"{flow.array(copy)} ← {flow.array(copy, is_source=True)}".replace("tensor of ", "")


def _access(flow: DataFlow, access: Value) -> Action:
    array = flow.array(access)
    if access.op is Op.ATOMIC:
        return Action(f"{array} ← atomic {access.attr.operation.partition('.')[0]}", "for each thread")
    is_fragment = any(isinstance(each.attr, Rearrange) for each in flow.study.steps[flow.address(access)].effects)
    if access.op is Op.LOAD:
        return Action(
            f"{'fragments' if is_fragment else 'registers'} ← {array}",
            "ldmatrix" if is_fragment else f"{access.attr.size} bytes",
        )
    return Action(
        f"{array} ← {'fragments' if is_fragment else 'registers'}",
        "stmatrix" if is_fragment else f"{access.attr.size} bytes",
    )


def _lines(actions: Sequence[tuple[int, Action]]) -> tuple[Statement, ...]:
    """An action stands where it first happens. A wait stands wherever something new has come since the last."""
    lines: list[tuple[str, list[tuple[int, Action]]]] = []
    places: dict[str, int] = {}
    for address, action in actions:
        at = places.get(action.text)
        if at is None or (action.is_wait and any(not own[0][1].is_wait for _, own in lines[at:])):
            at = places[action.text] = len(lines)
            lines.append((action.text, []))
        lines[at][1].append((address, action))
    width = max((len(text) for text, own in lines if own[0][1].means), default=0)
    written = [Statement(_with_counts(text, width, own), tuple(at for at, _ in own)) for text, own in lines]
    rest = [Statement(f"// and {counted(len(written) - _MOST_LINES, 'more step')}", ())] * (len(written) > _MOST_LINES)
    return (*written[:_MOST_LINES], *rest)


def _with_counts(text: str, width: int, actions: Sequence[tuple[int, Action]]) -> str:
    counts = Counter(action.means for _, action in actions if action.means)
    means = (f"{count} {each}" if each.startswith("for ") else f"{count} × {each}" for each, count in counts.items())
    return f"{text:{width}}  // {', '.join(means)}" if counts else text
