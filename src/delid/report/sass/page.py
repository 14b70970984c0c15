"""The interactive parts of a kernel's HTML report."""

from collections.abc import Iterator, Mapping, Sequence
from html import escape
from importlib.resources import files

from delid.core.findings import Finding
from delid.report.document import Figure
from delid.report.sass.pictures import control_flow_picture, lifetimes_picture
from delid.report.svg import element
from delid.sass.explain.mentions import Definition, Mention, mentions_of
from delid.sass.explain.result import ExplainedInstruction, Explanation, Role
from delid.sass.instruction import Register, SourceLine

Counts = Mapping[int, int]
Heat = Mapping[int, Mapping[str, float]]
"""By address: shares of the time, by their reasons."""

_LINKED = (
    "Point at a line to see what it corresponds to, and click to keep that. "
    "Click a register to light what wrote its value, in orange, and all that read it, in green."
)
_KEYS = (
    "In a pane, the up and down keys choose a line, and left and right one of its registers. "
    "N and P go to the next and the previous line that is lit, and Esc lets go."
)
_LIFETIMES = (
    "A bar runs from the instruction that writes a register to the last that needs it. "
    "Blue is an index, orange an address, green a loaded value and purple a computed one."
)
_CONTROL_FLOW = "Blocks in the order of their addresses. Jumps forward are on the right, loops on the left."


def kernel_figures(
    explanation: Explanation,
    findings: Sequence[Finding] = (),
    counts: Counts | None = None,
    unit: str = "warps",
    heat: Heat | None = None,
) -> list[Figure]:
    """Findings that have an address, and counts by address, are shown beside their instructions."""
    counted = f" The numbers count {unit}." if counts else ""
    counted += " Red is the share of the warps' time." if heat else ""
    linked = _linked_views(explanation, findings, counts or {}, heat or {})
    return [
        Figure(linked, _LINKED + counted, "Source, SASS and pseudo-code"),
        Figure(lifetimes_picture(explanation), _LIFETIMES, "Register lifetimes"),
        Figure(control_flow_picture(explanation, counts or {}), _CONTROL_FLOW, "Control flow"),
    ]


def _linked_views(explanation: Explanation, findings: Sequence[Finding], counts: Counts, heat: Heat) -> str:
    running = [each for each in explanation.instructions if each.role is not Role.PADDING]
    panes = {
        "Structure": list(_structure_rows(explanation)),
        "Source": list(_source_rows(explanation, running, findings, heat)),
        "Pseudo-code": [_row(each.addresses, _cell("text", each.text or " ")) for each in explanation.pseudo_code],
        "SASS": list(_instruction_rows(running, mentions_of(explanation.code), findings, counts, heat)),
    }
    sections = (_pane(title, rows) for title, rows in panes.items() if rows)
    footer = element("footer", aria_live="polite", data_keys=_KEYS)
    style, script = (
        (files("delid.report") / "templates" / f"kernel.{kind}").read_text("utf-8") for kind in ("css", "js")
    )
    return element("div", element("style", style), *sections, footer, element("script", script), **{"class": "linked"})


def _pane(title: str, rows: Sequence[str]) -> str:
    lines = element("div", *rows, tabindex=0, role="group", aria_label=title, **{"class": "lines"})
    return element("section", element("header", title), lines, **{"class": title.lower()})


def _cell(kind: str, text: str, **attributes: object) -> str:
    return element("span", escape(text), **{"class": kind}, **attributes)


def _row(addresses: Sequence[int], *cells: str, **attributes: object) -> str:
    return element("div", *cells, data_at=" ".join(f"{each:x}" for each in addresses), **attributes)


def _structure_rows(explanation: Explanation) -> Iterator[str]:
    for claim in explanation.structure if len(explanation.structure) > 1 else ():
        yield _row(claim.addresses, _cell("role", claim.topic), _cell("text", claim.text.replace("`", "")))
    for phase in explanation.phases:
        yield _row(phase.addresses, _cell("text", phase.title))
        yield from (_row(step.addresses, _cell("text", f"    {step.text}")) for step in phase.steps)


def _source_rows(
    explanation: Explanation, instructions: Sequence[ExplainedInstruction], findings: Sequence[Finding], heat: Heat
) -> Iterator[str]:
    on_line: dict[SourceLine | None, list[int]] = {}
    for each in instructions:
        on_line.setdefault(each.source, []).append(each.address)
    severities = {each.address: each.severity.value for each in findings}
    hottest = max((_share(addresses, heat) for addresses in on_line.values()), default=0)
    for excerpt in explanation.source:
        for number, text in enumerate(excerpt.text.split("\n"), excerpt.first_line):
            addresses = on_line.get(SourceLine(excerpt.file, number), [])
            marks = " ".join(sorted({severities[each] for each in addresses if each in severities}))
            cells = _cell("at", str(number)), *_heat(addresses, heat, hottest), _cell(f"text {marks}", text or " ")
            yield _row(addresses, *cells)


def _share(addresses: Sequence[int], heat: Heat) -> float:
    return sum(share for address in addresses for share in heat.get(address, {}).values())


def _heat(addresses: Sequence[int], heat: Heat, hottest: float) -> Iterator[str]:
    if hottest:
        share = _share(addresses, heat)
        yield _cell("heat", f"{share:.1%}" if share >= 0.0005 else "", style=f"--share: {share / hottest:.0%}")


def _instruction_rows(
    instructions: Sequence[ExplainedInstruction],
    mentions: Mapping[int, Sequence[Mention]],
    findings: Sequence[Finding],
    counts: Counts,
    heat: Heat,
) -> Iterator[str]:
    found: dict[int | None, list[Finding]] = {}
    for finding in findings:
        found.setdefault(finding.address, []).append(finding)
    numbers: dict[Definition, int] = {}
    largest = max(counts.values(), default=0)
    hottest = max((_share([address], heat) for address in heat), default=0)
    for each in instructions:
        count = counts.get(each.address, 0)
        tally = [_cell("count", f"{count:,}", style=f"--share: {count / largest:.0%}")] if largest else []
        cells = (
            _cell("at", f"{each.address:04x}"),
            *_heat([each.address], heat, hottest),
            *tally,
            _cell("role", "│" * each.loop_depth + each.role.value.split()[0]),
            element("span", *_with_registers(each.text, mentions.get(each.address, ()), numbers), **{"class": "text"}),
            _cell("meaning", (each.meaning or "unknown").replace("`", "")),
        )
        hints = [each.does, *(f"{term.text}: {term.meaning}" for term in (*each.operands, *each.terms))]
        hints += [f"{reason}: {share:.1%}" for reason, share in heat.get(each.address, {}).items() if share >= 0.0005]
        yield _row([each.address], *cells, title="\n".join(filter(None, hints)) or each.meaning or "unknown")
        for finding in found.get(each.address, ()):
            message = f"{finding.severity} [{finding.code}] {finding.message}".replace("`", "")
            yield _row([each.address], _cell(f"finding {finding.severity}", message))


def _with_registers(text: str, mentions: Sequence[Mention], numbers: dict[Definition, int]) -> Iterator[str]:
    """`numbers` gains one for each value that is new."""
    position = 0
    for each in mentions:
        values = {
            key: " ".join(str(numbers.setdefault(value, len(numbers))) for value in definitions)
            for key, definitions in (("data_reads", each.reads), ("data_writes", each.writes))
            if definitions
        }
        yield escape(text[position : each.start])
        yield element("b", escape(text[each.start : each.end]), title=_names(each.registers), **values)
        position = each.end
    yield escape(text[position:])


def _names(registers: Sequence[Register]) -> str:
    is_run = len(registers) > 2 and registers[0].after(len(registers) - 1) == registers[-1]
    return f"{registers[0]} to {registers[-1]}" if is_run else ", ".join(map(str, registers))
