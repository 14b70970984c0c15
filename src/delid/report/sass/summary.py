"""The summary that a long kernel's explanation opens with."""

import textwrap
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import PurePath

from delid.core.words import counted
from delid.report.document import Block, Bullets, Code, Column, Paragraph, Table
from delid.sass.cgen.addresses import first_shared_byte, function_identifier
from delid.sass.explain.result import Explanation, Role, Traffic
from delid.sass.instruction import INSTRUCTION_BYTES, SourceLine

_MOST_OPCODES = 8
_MOST_RESULTS = 5
_LONGEST_RESULT = 140
_MOST_SPANS = 3


def where(addresses: Sequence[int]) -> str:
    """`0040–0060 00b0`. Many runs are given as one."""
    spans: list[list[int]] = []
    for address in addresses:
        if spans and address - spans[-1][1] == INSTRUCTION_BYTES:
            spans[-1][1] = address
        else:
            spans.append([address, address])
    if len(spans) > _MOST_SPANS:
        spans = [[addresses[0], addresses[-1]]]
    return "\n".join(f"{first:04x}" if last == first else f"{first:04x}–{last:04x}" for first, last in spans)


def place_text(explanation: Explanation, place: SourceLine | None) -> str:
    """The file is named unless it is the one whose source is shown first."""
    if place is None:
        return ""
    is_main = bool(explanation.source) and place.file == explanation.source[0].file
    return str(place.line) if is_main else f"{PurePath(place.file).name}:{place.line}"


def facts(explanation: Explanation) -> str:
    code = explanation.code
    running = sum(each.role is not Role.PADDING for each in explanation.instructions)
    shared = (code.shared_bytes or 0) - first_shared_byte(code)
    parts = [
        counted(running, "instruction"),
        code.registers and counted(code.registers, "register"),
        shared > 0 and f"{shared:,} bytes of static shared memory",
        code.stack_bytes and f"{code.stack_bytes:,} bytes of stack",
        code.cluster and f"clusters of {' × '.join(map(str, code.cluster))} blocks",
        explanation.loops and counted(len(explanation.loops), "loop"),
    ]
    return ", ".join(str(each) for each in parts if each) + "."


def structure(explanation: Explanation) -> Iterator[Block]:
    rows = [[each.topic, each.text, span(each.addresses)] for each in explanation.structure]
    if rows:
        yield Table([Column(""), Column("What the code shows"), Column("At", "code")], rows)


def phases(explanation: Explanation) -> Iterator[Block]:
    lines = []
    for each in explanation.phases:
        lines.append(f"{each.title}: {counted(len(each.addresses), 'instruction')}, from {each.addresses[0]:04x}")
        lines += (f"    {step.text}" for step in each.steps)
    if lines:
        yield Code("\n".join(lines))


def span(addresses: Sequence[int]) -> str:
    return f"{addresses[0]:04x}" if len(addresses) == 1 else f"{addresses[0]:04x}–{addresses[-1]:04x}"


def summary(explanation: Explanation, most: int | None) -> Iterator[Block]:
    """`most` limits the rows of each table."""
    yield from structure(explanation)
    yield from phases(explanation)
    yield Bullets(list(_points(explanation)))
    if explanation.traffic:
        columns = [Column("Memory", "code"), Column("Space"), Column("Loads"), Column("Stores"), Column("Atomics")]
        rows = [
            [each.name, each.space, *_accesses(each), str(each.atomics or "")] for each in explanation.traffic[:most]
        ]
        yield Table(columns, rows)
    if explanation.loops:
        yield from _loops(explanation, most)


def _loops(explanation: Explanation, most: int | None) -> Iterator[Block]:
    largest = sorted(explanation.loops, key=lambda each: -len(each.addresses))[:most]
    rows = []
    for loop in sorted(largest, key=lambda each: (each.first, each.depth)):
        line = f" (line {place_text(explanation, loop.source)})" if loop.source else ""
        nesting = "│ " * (loop.depth - 1)
        rows.append([f"{nesting}`{loop.first:04x}–{loop.last:04x}`{line}", str(len(loop.addresses)), loop.skeleton])
    yield Table([Column("Loop"), Column("Instructions", "number"), Column("Body", "code")], rows)
    if left_out := len(explanation.loops) - len(largest):
        yield Paragraph(f"… and {counted(left_out, 'smaller loop')}.", "note")


def _points(explanation: Explanation) -> Iterator[str]:
    routines = [each for each in explanation.functions if each.kind == "routine"]
    own = [
        each
        for each in explanation.instructions
        if each.role is not Role.PADDING
        and not any(routine.first <= each.address <= routine.last for routine in routines)
    ]
    for output in explanation.outputs[:_MOST_RESULTS]:
        line = f" on line {place_text(explanation, output.source)}" if output.source else ""
        text = textwrap.shorten(output.text, _LONGEST_RESULT, placeholder=" …")
        yield f"Result{line}, in {counted(len(output.addresses), 'store')}: `{text}`"
    if len(explanation.outputs) > _MOST_RESULTS:
        yield f"… and {counted(len(explanation.outputs) - _MOST_RESULTS, 'more result')}."
    roles = Counter(each.role for each in own)
    yield f"By role: {', '.join(f'{role} {count}' for role, count in roles.most_common())}."
    opcodes = Counter(each.opcode.partition(".")[0] for each in own)
    yield f"Most used: {', '.join(f'{name} {count}' for name, count in opcodes.most_common(_MOST_OPCODES))}."
    if idioms := Counter(each.title for each in explanation.idioms):
        named = (f"{name} ×{count}" if count > 1 else name for name, count in idioms.items())
        yield f"Idioms: {', '.join(named)}."
    callees = [each for each in explanation.functions if each.kind in ("device", "routine")][:_MOST_OPCODES]
    if calls := [f"`{function_identifier(each.name)}` at {each.first:#06x}" for each in callees]:
        yield f"Calls: {', '.join(calls)}."


def _accesses(traffic: Traffic) -> Iterator[str]:
    kinds = ("load", traffic.loads, traffic.bulk_loads), ("store", traffic.stores, traffic.bulk_stores)
    for noun, counts, in_bulk in kinds:
        parts = [f"{counted(count, noun)} of {counted(size, 'byte')}" for size, count in counts.items()]
        yield ", ".join([*parts, f"{in_bulk} by TMA"] if in_bulk else parts)
