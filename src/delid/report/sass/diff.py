"""The report of `delid diff` on SASS."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from delid.report.document import Block, Column, Document, Heading, Paragraph, Table
from delid.report.quantities import quantity
from delid.sass.diff.changes import Change, Kind
from delid.sass.diff.comparison import KernelDifference, Summary, Verdict
from delid.sass.diff.operations import Operation
from delid.sass.instruction import Instruction

if TYPE_CHECKING:
    from delid.report.sass.timing import Times
    from delid.sass.diff.runs import RunDifference, Storing
    from delid.sass.perf.estimate import KernelEstimate

_MOST_KERNELS_IN_FULL = 20
_MOST_KERNELS_LISTED = 100
_MOST_CHANGES = 30
_MOST_TERMS = 6
_MOST_FEEDS = 24
_SAID = {
    Verdict.IDENTICAL: "identical",
    Verdict.SAME: "the same but for register names and scheduling",
    Verdict.CHANGED: "changed",
    Verdict.ADDED: "only in the new build",
    Verdict.REMOVED: "only in the old build",
}
_NUMBERS = ("no", "one", "two", "three", "four", "five", "six", "seven", "eight", "nine")


def document(
    old: str, new: str, kernels: Sequence[KernelDifference], run: RunDifference | None, times: Times | None = None
) -> Document:
    counts = Counter(kernel.verdict for kernel in kernels)
    blocks: list[Block] = []
    if len(kernels) > 1:
        tally = ", ".join(f"{counts[verdict]} {said}" for verdict, said in _SAID.items() if counts[verdict])
        blocks += [Paragraph(f"{len(kernels)} kernels: {tally}.", "warning" if _any_differ(kernels) else "good")]
        blocks += _overview(kernels)
    detailed = [kernel for kernel in kernels if kernel.verdict is Verdict.CHANGED or len(kernels) == 1]
    for kernel in detailed[:_MOST_KERNELS_IN_FULL]:
        blocks += [Heading(kernel.name)] if len(kernels) > 1 else []
        blocks += _details(kernel)
    if len(detailed) > _MOST_KERNELS_IN_FULL:
        blocks.append(Paragraph("For the other changed kernels, use `--kernel` or `--json`.", "note"))
    return Document(f"{old} → {new}", [*blocks, *(_run(run) if run else ()), *(_times(times) if times else ())])


def data(
    old: str, new: str, kernels: Sequence[KernelDifference], run: RunDifference | None, times: Times | None = None
) -> dict[str, Any]:
    return {
        "old": old,
        "new": new,
        "differs": _any_differ(kernels) or bool(run and run.differing),
        "kernels": [
            {
                "name": kernel.name,
                "verdict": kernel.verdict,
                "summary": sentence(kernel),
                "old": kernel.old,
                "new": kernel.new,
                "changes": [_change_data(change) for change in kernel.changes],
                "notes": kernel.notes,
            }
            for kernel in kernels
        ],
        "run": run and _run_data(run),
        "times": times and {side: _time_data(time) for side, time in zip(("old", "new"), times, strict=True)},
    }


def sentence(kernel: KernelDifference) -> str:
    if kernel.verdict is not Verdict.CHANGED or not kernel.old or not kernel.new:
        return f"`{kernel.name}`: {_SAID[kernel.verdict]}."
    if kernel.old.name == kernel.new.name:
        return f"`{kernel.name}` has changed: the new kernel is the old {_in_operations(kernel)}."
    return f"`{kernel.new.name}` is `{kernel.old.name}` {_in_operations(kernel)}."


def _in_operations(kernel: KernelDifference) -> str:
    """Such as `plus one FMNMX`."""
    counts: dict[Kind, Counter[str]] = {kind: Counter() for kind in Kind}
    for change in kernel.changes:
        counts[change.kind][_called(change)] += 1
    if not kernel.changes and kernel.old and kernel.new:
        old, new = Counter(kernel.old.figures.mix), Counter(kernel.new.figures.mix)
        counts |= {Kind.ADDED: new - old, Kind.REMOVED: old - new}
    words = {Kind.ADDED: "plus", Kind.REMOVED: "minus", Kind.ALTERED: "with"}
    parts = [f"{word} {_listed(counts[kind])}" for kind, word in words.items() if counts[kind]]
    if counts[Kind.REWIRED]:
        parts.append(f"with other inputs or another order from {next(iter(counts[Kind.REWIRED]))} on")
    return "; ".join(parts) or "with the same opcodes, but other constants, inputs, order or launch requirements"


def _called(change: Change) -> str:
    present = [each.instruction for each in (change.old, change.new) if each]
    if change.kind is not Kind.ALTERED:
        return present[0].opcode
    old, new = present[0].mnemonic, present[1].mnemonic
    return f"{old} on other constants" if old == new else f"{new} in place of {old}"


def _listed(counts: Counter[str]) -> str:
    terms = [f"{_NUMBERS[n] if n < len(_NUMBERS) else n} {name}" for name, n in counts.most_common(_MOST_TERMS)]
    if rest := sum(n for _, n in counts.most_common()[_MOST_TERMS:]):
        terms.append(f"{rest} more")
    return " and ".join(filter(None, [", ".join(terms[:-1]), terms[-1]]))


def _any_differ(kernels: Sequence[KernelDifference]) -> bool:
    return any(kernel.differs for kernel in kernels)


def _overview(kernels: Sequence[KernelDifference]) -> Iterator[Block]:
    listed = sorted((each for each in kernels if each.verdict is not Verdict.IDENTICAL), key=lambda k: not k.differs)
    rows = [
        (each.name, each.verdict, _resource(each, "instructions"), _resource(each, "registers"))
        for each in listed[:_MOST_KERNELS_LISTED]
    ]
    if rows:
        titles = Column("Instructions", "number"), Column("Registers", "number")
        yield Table([Column("Kernel", "code"), Column("Verdict"), *titles], rows)
    if len(listed) > len(rows):
        yield Paragraph(f"`--json` also lists the other {len(listed) - len(rows)}.", "note")


def _resource(kernel: KernelDifference, name: str) -> str:
    values = (side.figures.resources.get(name, "?") for side in (kernel.old, kernel.new) if side)
    return " → ".join(map(str, dict.fromkeys(values)))


def _details(kernel: KernelDifference) -> Iterator[Block]:
    yield Paragraph(sentence(kernel), "warning" if kernel.differs else "good")
    yield from (Paragraph(note, "note") for note in kernel.notes)
    if kernel.changes:
        rows = [(each.kind, _quoted(each.old, each.new), _quoted(each.new, each.old)) for each in kernel.changes]
        yield Table([Column("Operation"), Column("Old", "code"), Column("New", "code")], rows[:_MOST_CHANGES])
    if len(kernel.changes) > _MOST_CHANGES:
        yield Paragraph(f"`--json` also lists the other {len(kernel.changes) - _MOST_CHANGES}.", "note")
    if kernel.old and kernel.new and kernel.verdict is not Verdict.IDENTICAL:
        columns = [Column("Figure"), Column("Old", "number"), Column("New", "number"), Column("Change", "number")]
        yield Table(columns, list(_figures(kernel.old, kernel.new)))


def _quoted(operation: Operation | None, other: Operation | None) -> str:
    if operation is None:
        return ""
    tells = other and operation.where and operation.shallow != other.shallow
    return _line(operation.instruction) + (f"\n  where {operation.where}" if tells else "")


def _line(instruction: Instruction) -> str:
    source = f"  // line {instruction.source.line}" if instruction.source else ""
    return f"/*{instruction.address:04x}*/ {instruction.text}{source}"


def _figures(old: Summary, new: Summary) -> Iterator[tuple[str, str, str, str]]:
    before, after = old.figures, new.figures
    if old.arch != new.arch:
        yield "architecture", old.arch, new.arch, ""
    yield from (_row(name, before.resources, after.resources) for name in before.resources if name in after.resources)
    for name, value in before.interface.items():
        if after.interface.get(name, value) != value:
            yield name, value, after.interface[name], ""
    for a, b in ((before.accesses, after.accesses), (before.mix, after.mix)):
        yield from (_row(name, a, b) for name in sorted({*a, *b}) if a.get(name) != b.get(name))


def _row(name: str, old: Mapping[str, int], new: Mapping[str, int]) -> tuple[str, str, str, str]:
    before, after = old.get(name, 0), new.get(name, 0)
    return name, str(before), str(after), f"{after - before:+}" if after != before else ""


def _times(times: Times) -> Iterator[Block]:
    yield Heading("Predicted times")
    old, new = times
    if isinstance(old, str) or isinstance(new, str):
        yield Paragraph(f"There are none: {old if isinstance(old, str) else new}.", "note")
        return
    before, after = (f"{quantity(each.seconds, 's')} on the {each.gpu}" for each in (old, new))
    yield Paragraph(f"The old kernel takes about {before}, and the new {after} ({new.seconds / old.seconds - 1:+.0%}).")
    yield Paragraph(" ".join(dict.fromkeys((old.notes[0], new.notes[0]))) + " `delid perf` says more.", "note")


def _time_data(time: KernelEstimate | str) -> dict[str, Any]:
    if isinstance(time, str):
        return {"seconds": None, "gpu": None, "notes": [time]}
    return {"seconds": time.seconds, "gpu": time.gpu, "notes": time.notes}


def _run(run: RunDifference) -> Iterator[Block]:
    yield Heading("On these inputs")
    if not run.old or not run.new:
        yield Paragraph(f"Both leave the same bits in all {run.compared} elements.", "good")
        return
    counts = ", ".join(f"{count} in `{name}`" for name, count in run.differing.items())
    yield Paragraph(
        f"The first store that differs is to `{run.element}`: {run.old.value} in the old kernel and {run.new.value} in"
        f" the new. Elements that end up different: {counts}.",
        "error",
    )
    yield from _storing("old", run.old)
    yield from _storing("new", run.new)


def _storing(side: str, storing: Storing) -> Iterator[Block]:
    yield Heading(f"The {side} kernel", 3)
    if storing.instruction is None:
        yield Paragraph("No plain store writes this element: it is left alone, or written by an atomic.")
        return
    first = next((index for index, feed in enumerate(storing.feeds) if feed.is_divergent), None)
    parting = "" if first is None else f" The values part at `{_line(storing.feeds[first].instruction)}`."
    yield Paragraph(f"It is stored by {storing.thread}, in `{_line(storing.instruction)}`.{parting}")
    start = max(0, min(len(storing.feeds) - _MOST_FEEDS, len(storing.feeds) if first is None else first - 4))
    shown = storing.feeds[start : start + _MOST_FEEDS]
    rows = [(_line(feed.instruction), feed.result, "first to differ" if feed.is_divergent else "") for feed in shown]
    if rows:
        yield Table([Column("Fed by", "code"), Column("Result", "code"), Column("")], rows)
    if len(shown) < len(storing.feeds):
        yield Paragraph(f"These are {len(shown)} of {len(storing.feeds)} steps. `--json` has all.", "note")


def _instruction_data(instruction: Instruction) -> dict[str, Any]:
    line = instruction.source.line if instruction.source else None
    return {"address": instruction.address, "text": instruction.text, "line": line}


def _change_data(change: Change) -> dict[str, Any]:
    old, new = (each and _instruction_data(each.instruction) for each in (change.old, change.new))
    return {"kind": change.kind, "old": old, "new": new}


def _run_data(run: RunDifference) -> dict[str, Any]:
    old, new = (side and _storing_data(side) for side in (run.old, run.new))
    return {"compared": run.compared, "differing": run.differing, "element": run.element, "old": old, "new": new}


def _storing_data(storing: Storing) -> dict[str, Any]:
    feeds = [
        {**_instruction_data(feed.instruction), "result": feed.result, "first_to_differ": feed.is_divergent}
        for feed in storing.feeds
    ]
    store = storing.instruction and _instruction_data(storing.instruction)
    return {"value": storing.value, "store": store, "thread": storing.thread, "fed_by": feeds}
