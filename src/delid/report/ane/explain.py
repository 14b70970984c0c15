"""The report of `delid explain` on a model or a Neural Engine program."""

import itertools
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from typing import Any

from delid.ane.compiler.placement import Operator
from delid.ane.descriptor import FIELDS, Indexing, Symmetry
from delid.ane.descriptor.tables import NO_KNOTS
from delid.ane.explain import ExplainedTable, ExplainedTask, Explanation
from delid.ane.modules import module_tree
from delid.core.evidence import Mark
from delid.core.words import counted, listed
from delid.report.ane.modules import tree
from delid.report.ane.pictures import pictures
from delid.report.ane.program import overview, overview_data, provenance, shape_text
from delid.report.document import Block, Bullets, Code, Column, Document, Heading, Paragraph, PlainOnly, Table
from delid.report.quantities import quantity

_MOST_TASKS_WITH_FIELDS, _MOST_SECTIONS = 32, 24
_MOST_FOLDED_NAMES = 12
_KNOTS_IN_A_LINE = 11
_ROLES = {"folded": "Folded into it", "fused": "Fused into it", "recognised": "Recognised from"}
_INDEXING = {
    Indexing.POSITIVE: "knots {step} apart, from 0 up",
    Indexing.CENTRED: "knots {step} apart, centred on 0",
    Indexing.NEGATIVE: "knots {step} apart, ending at 0",
    Indexing.FRACTION: "the fraction of the input, with no knots",
    Indexing.INTEGER: "the integer part of the input, with no knots",
    Indexing.EXP2: "knots {step} apart, over the input's fraction",
}
_SYMMETRY = {Symmetry.NONE: "", Symmetry.ODD: "; odd", Symmetry.POSITIVE_ONLY: "; 0 for a negative input"}


def document(name: str, explanation: Explanation, *, registers: bool = False) -> Document:
    program = explanation.program
    is_long = sum(each.device != "folded" for each in explanation.operators) > _MOST_SECTIONS
    parts = details(explanation, registers, as_tree=is_long)
    blocks = [*parts, *pictures(program)] if is_long else [*pictures(program), *parts]
    return Document(name, [*overview(program), *provenance(program), *blocks])


def details(explanation: Explanation, registers: bool = False, as_tree: bool = False) -> list[Block]:
    """The operators, their tasks and their tables."""
    program, tasks = explanation.program, explanation.tasks
    with_fields = registers or len(tasks) <= _MOST_TASKS_WITH_FIELDS
    blocks: list[Block] = []
    if with_fields:
        blocks.append(Paragraph("Register fields that are zero are left out. A `*` marks one whose place is assumed."))
    else:
        blocks.append(Paragraph("For the register fields, add `--operator NAME` or `--registers`.", "note"))

    def section(operator: Operator) -> list[Block]:
        return [*_operator(operator), *_tasks([tasks[index] for index in operator.tasks], with_fields)]

    running = [each for each in explanation.operators if each.device != "folded"]
    if as_tree:
        modules = module_tree(running)
        shown = running if registers else [each for module in modules for each in module.unrepeated()]
        sections = [block for each in shown for block in section(each)]
        if len(shown) < len(running):
            count = f"{len(shown)} of {len(running)} operators"
            note = f"Of like blocks only the first follows, which leaves {count}. `-o FILE.html` has all."
            sections.insert(0, Paragraph(note, "note"))
        folding = tree(program, modules, details=lambda operator: section(operator)[1:])
        blocks = [Heading("Modules"), *blocks, folding, PlainOnly(sections)]
    else:
        blocks += (block for each in running for block in section(each))
    if not program.operators:
        blocks += _tasks(list(tasks.values()), with_fields)
    blocks += _folded([operator for operator in explanation.operators if operator.device == "folded"])
    for table in explanation.tables:
        blocks += _table(table)
    if assumed := Counter(text for task in tasks.values() for text in task.assumed):
        blocks += [Heading("Assumed encodings"), Paragraph("No known program from Apple's compiler shows these.")]
        blocks.append(Bullets([f"{text}: {counted(count, 'task')}" for text, count in assumed.most_common()]))
    return blocks


def data(explanation: Explanation) -> dict[str, Any]:
    return {
        **overview_data(explanation.program),
        "outputs": explanation.program.outputs,
        "note": explanation.program.image.note,
        "operators": explanation.operators,
        "tasks": [vars(task) | {"steps": dict(task.steps)} for task in explanation.tasks.values()],
        "tables": [_table_data(item) for item in explanation.tables],
    }


def _operator(operator: Operator) -> Iterator[Block]:
    yield Heading(f"{operator.name}: {operator.kind}")
    results = ", ".join(f"`{name}` {shape_text(s)}" for name, s in zip(operator.outputs, operator.shapes, strict=False))
    flow = f"{', '.join(f'`{name}`' for name in operator.inputs)} → {results}"
    work = f", {quantity(operator.macs)} multiply-adds" if operator.macs else ""
    if operator.reason:
        yield Paragraph(f"{flow}{work}. On the CPU: {operator.reason.text}.", "warning")
        if evidence := operator.reason.evidence:
            yield Paragraph(f"This is {evidence}.")
    elif operator.approximation and not operator.tasks:
        doubt = "so its numbers and its time are approximate"
        yield Paragraph(f"{flow}{work}. On the ANE, but {operator.approximation.text}, {doubt}.", "note")
    else:
        how = counted(len(operator.tasks), "task") if operator.tasks else "no task: only the view changes"
        yield Paragraph(f"{flow}{work}. On the ANE, {how}.")
    items = [
        f"{title}: {', '.join(names)}."
        for role, title in _ROLES.items()
        if (names := [f"`{node.name}` ({node.op_type})" for node in operator.nodes if node.role == role])
    ]
    items += [f"{note[0].upper()}{note[1:]}." for note in filter(None, operator.notes)]
    for loss in operator.constants:
        lost = [f"{count:,} to {what}" for count, what in ((loss.infinite, "infinity"), (loss.zeroed, "zero")) if count]
        items.append(f"Of the {counted(loss.size, 'value')} in `{loss.name}`, fp16 rounds {' and '.join(lost)}.")
    if items:
        yield Bullets(items)


def _tasks(tasks: Sequence[ExplainedTask], with_fields: bool) -> Iterator[Block]:
    if not with_fields:
        if tasks:
            yield Bullets([_repeated(list(same)) for _, same in itertools.groupby(tasks, _summary)])
        return
    for task in tasks:
        yield Heading(f"Task {task.index}", 3)
        yield Paragraph(f"{_summary(task)}.")
        yield Paragraph(f"Bytes: {', '.join(f'{step.name} {step.bytes:,}' for step in task.steps)}.")
        if task.assumed:
            yield Paragraph(f"Assumed: {'; '.join(task.assumed)}.", "note")
        yield Table([Column("Register", "code"), Column("Fields", "code")], _register_rows(task))


def _summary(task: ExplainedTask) -> str:
    return task.summary + (f"; table `{task.table}`" if task.table else "")


def _repeated(tasks: list[ExplainedTask]) -> str:
    which = f"Task {tasks[0].index}" if len(tasks) == 1 else f"Tasks {tasks[0].index} to {tasks[-1].index}"
    return f"{which}: {_summary(tasks[0])}"


def _register_rows(task: ExplainedTask) -> list[tuple[str, str]]:
    registers = defaultdict(list)
    for name, value in task.fields.items():
        register, _, field = name.rpartition(".")
        mark = "*" if name in FIELDS and FIELDS[name].evidence.mark is Mark.ASSUMED else ""
        registers[register].append(f"{field}{mark}={value}")
    rows = []
    # The registers of an array, such as one for each core, share a row.
    for array, items in itertools.groupby(registers.items(), lambda item: item[0].partition("[")[0]):
        names, fields = zip(*((name, " ".join(values)) for name, values in items), strict=True)
        if len(names) == 1:
            rows.append((names[0], fields[0]))
        else:
            indices = [name.partition("[")[2][:-1] for name in names]
            rows.append((f"{array}[]", ", ".join(_array_runs(indices, fields))))
    return rows


def _array_runs(indices: Sequence[str], fields: Sequence[str]) -> Iterator[str]:
    for (text, _), run in itertools.groupby(enumerate(indices), lambda item: (fields[item[0]], int(item[1]) - item[0])):
        first, *rest = (index for _, index in run)
        yield f"[{first}–{rest[-1]}] {text}" if rest else f"[{first}] {text}"


def _folded(operators: Sequence[Operator]) -> Iterator[Block]:
    if not operators:
        return
    names = defaultdict(list)
    for operator in operators:
        names[operator.kind].append(operator.name)
    rows = [(kind, f"{len(its):,}", listed(its, _MOST_FOLDED_NAMES)) for kind, its in names.items()]
    yield Heading("Folded away")
    yield Paragraph("These nodes were evaluated while compiling, or no output needs them.")
    yield Table([Column("Type"), Column("Nodes", "number"), Column("Names", "code")], rows)


def _table(item: ExplainedTable) -> Iterator[Block]:
    table = item.table
    yield Heading(f"Table: {item.name}")
    layout = _INDEXING.get(table.indexing, "knots {step} apart, over the input's mantissa")
    layout = "two lines, with no knots" if table.resolution == NO_KNOTS else layout.format(step=2.0**-table.resolution)
    origin = " These are the values that Apple's compiler emits." if item.function else ""
    yield Paragraph(f"Mode {table.indexing.name.lower()}: {layout}{_SYMMETRY[table.symmetry]}.{origin}")
    (low, high), (below, above) = table.limits, table.beyond
    left, right = (f"{slope:.5g}·x {intercept:+.5g}" for slope, intercept in (table.left, table.right))
    yield Bullets(
        [
            f"{below:.5g} up to {low:.5g}, and {above:.5g} from {high:.5g} on.",
            f"Left of the knots {left}, and right of them {right}.",
        ]
    )
    if table.resolution != NO_KNOTS and any(table.knots):
        lines = (
            table.knots[start : start + _KNOTS_IN_A_LINE] for start in range(0, len(table.knots), _KNOTS_IN_A_LINE)
        )
        yield Code("\n".join(" ".join(f"{knot:9.4g}" for knot in line) for line in lines))


def _table_data(item: ExplainedTable) -> dict[str, Any]:
    modes = {"indexing": item.table.indexing.name.lower(), "symmetry": item.table.symmetry.name.lower()}
    return {"name": item.name, "function": item.function, **vars(item.table), **modes}
