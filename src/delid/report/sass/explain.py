"""The report of `delid explain` on GPU kernels."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby
from pathlib import PurePath
from typing import Any, TypeVar

from delid.core.words import counted
from delid.report.document import Block, Bullets, Code, Column, Document, Heading, Paragraph, Table
from delid.report.sass.page import kernel_figures
from delid.report.sass.summary import facts, place_text, structure, summary, where
from delid.sass.explain.overview import short_name
from delid.sass.explain.result import MAIN_LOOP, ExplainedInstruction, Explanation, Idiom, Role
from delid.sass.instruction import ControlBits

T = TypeVar("T")

LONG_KERNEL = 60
"""In instructions. One that is longer opens with a summary."""
_LONGEST_IN_FULL = 200
_MOST_ROWS = 24
_MOST_INSTRUCTIONS = 40
_MOST_LINES, _MOST_PSEUDO_CODE = 48, 100
_MOST_HOLDINGS = 6
_FOR_MORE = "`--full` shows everything, and `--range FIRST:LAST` the instructions between two addresses."
_CONTROL_LEGEND = (
    "Control bits: the cycles before the next instruction issues; `yield` if the scheduler should turn to another "
    "warp; the scoreboards that it sets until its result is written (`write`) or its sources are read (`read`); those "
    "that it waits for; and the sources that it keeps for `reuse`."
)


@dataclass(frozen=True)
class Options:
    full: bool = False
    control_bits: bool = False
    addresses: range | None = None
    figures: bool = False
    """Whether to build the parts that only HTML shows."""


def document(name: str, explanations: Sequence[Explanation], options: Options) -> Document:
    if len(explanations) == 1:
        return Document(title(explanations[0]), kernel_blocks(explanations[0], options))
    blocks: list[Block] = []
    for each in sorted(explanations, key=lambda each: each.source[-1].first_line if each.source else 0):
        blocks += [Heading(title(each)), *kernel_blocks(each, options, level=3)]
    return Document(f"{name}: {len(explanations)} kernels", blocks)


def title(explanation: Explanation) -> str:
    return f"{short_name(explanation.code.name)} on {explanation.code.arch}"


def data(explanations: Iterable[Explanation]) -> dict[str, Any]:
    return {"kernels": [_kernel_data(each) for each in explanations]}


def _kernel_data(explanation: Explanation) -> dict[str, Any]:
    code = explanation.code
    own = {key: value for key, value in vars(explanation).items() if key not in ("code", "lifetimes")}
    sizes = {"registers": code.registers, "shared_bytes": code.shared_bytes, "stack_bytes": code.stack_bytes}
    return {"name": code.name, "symbol": code.symbol, "arch": code.arch, **sizes, **own}


def kernel_blocks(explanation: Explanation, options: Options, level: int = 2) -> list[Block]:
    return list(_Report(explanation, options, level).blocks())


class _Report:
    def __init__(self, explanation: Explanation, options: Options, level: int) -> None:
        self._of, self._options, self._level = explanation, options, level
        self._at = {each.address: each for each in explanation.instructions}
        routines = [range(each.first, each.last + 1) for each in explanation.functions if each.kind == "routine"]
        running = [each for each in explanation.instructions if each.role is not Role.PADDING]
        self._own = [each for each in running if options.full or not any(each.address in span for span in routines)]
        self._is_cut = not options.full and len(self._own) > _LONGEST_IN_FULL
        self._shown, self._choice = self._choose(running)

    def _choose(self, running: list[ExplainedInstruction]) -> tuple[list[ExplainedInstruction], str | None]:
        """The instructions to go through one by one, and a sentence on which they are if not all."""
        if (span := self._options.addresses) is not None:
            shown = [each for each in running if each.address in span]
            return shown, f"The {counted(len(shown), 'instruction')} from {span.start:#06x} to {span.stop - 1:#06x}."
        if not self._is_cut:
            left_out = len(running) - len(self._own)
            sentence = f"The compiler's slow paths, {left_out} instructions, are left out; `--full` shows them."
            return self._own, sentence if left_out else None
        loop = max(self._of.loops, key=lambda each: (each.depth, len(each.addresses)), default=None)
        main = next((each for each in self._of.phases if each.title == MAIN_LOOP), None)
        chosen = [self._at[each] for each in region.addresses] if (region := main or loop) else self._own
        part = f"The first {_MOST_INSTRUCTIONS} of the" if len(chosen) > _MOST_INSTRUCTIONS else "The"
        name = "main loop" if main else "deepest loop" if loop else "kernel"
        whole = f"{counted(len(chosen), 'instruction')} of the {name}"
        return chosen[:_MOST_INSTRUCTIONS], f"{part} {whole}. {_FOR_MORE}"

    def blocks(self) -> Iterator[Block]:
        yield Paragraph(f"`{self._of.signature}`")
        yield Paragraph(facts(self._of))
        if self._of.notes:
            yield Bullets(self._of.notes)
        if len(self._own) > LONG_KERNEL:
            yield Heading("Summary", self._level)
            yield from summary(self._of, None if self._options.full else _MOST_ROWS // 2)
        elif len(self._of.structure) > 1:
            yield from structure(self._of)
        if self._options.figures:
            yield from kernel_figures(self._of)
        parts = {
            "What it computes": self._computation,
            "The SASS by role": self._groups,
            "Instruction by instruction": self._instructions,
            "Key instructions": self._key_instructions,
            "Register flow": self._register_flow,
            "Skeleton and idioms": self._idioms,
            "Lowering": self._lowering,
        }
        for number, (heading, part) in enumerate(parts.items(), 1):
            yield Heading(f"{number}. {heading}", self._level)
            yield from part()

    def _some(self, items: Sequence[T], most: int = _MOST_ROWS) -> Sequence[T]:
        return items[:most] if self._is_cut else items

    def _rest(self, items: Sequence[object], noun: str, most: int = _MOST_ROWS) -> list[Block]:
        left_out = len(items) - most
        return (
            [Paragraph(f"… and {counted(left_out, 'more ' + noun)}.", "note")] if self._is_cut and left_out > 0 else []
        )

    def _computation(self) -> Iterator[Block]:
        for excerpt in self._some(self._of.source, 2):
            lines = excerpt.text.split("\n")
            width = len(str(excerpt.first_line + len(lines)))
            numbered = [f"{number:>{width}}  {line}".rstrip() for number, line in enumerate(lines, excerpt.first_line)]
            yield Paragraph(f"The source, in {PurePath(excerpt.file).name}:")
            yield Code("\n".join(self._some(numbered, _MOST_LINES)), "cpp")
            yield from self._rest(numbered, "line", _MOST_LINES)
        lines = [each.text for each in self._of.pseudo_code]
        if self._is_cut and self._of.phases and len(lines) > _MOST_PSEUDO_CODE:
            yield Paragraph(
                f"The summary has its phases. `--full` gives what each thread does, in {len(lines):,} lines."
            )
            return
        yield Paragraph("What each thread does, worked out from the machine code:")
        yield Code("\n".join(self._some(lines, _MOST_PSEUDO_CODE)) or "// nothing", "cpp")
        yield from self._rest(lines, "line", _MOST_PSEUDO_CODE)

    def _groups(self) -> Iterator[Block]:
        shown = {each.address for each in self._shown}
        rows = []
        for group in (each for each in self._of.groups if not shown.isdisjoint(each.addresses)):
            members = [self._at[each] for each in group.addresses]
            listing = "\n".join(f"{each.address:04x}  {each.text}" for each in members)
            nesting = "│ " * members[-1].loop_depth
            rows.append([nesting + group.role, listing, _meaning(group.pseudo_code, group.is_prose)])
        if self._choice:
            yield Paragraph(self._choice, "note")
        yield Table([Column("Role"), Column("SASS", "code"), Column("Pseudo-code")], rows)

    def _instructions(self) -> Iterator[Block]:
        columns = [Column("At", "code"), Column("Instruction", "code"), Column("What it does"), Column("Meaning")]
        rows = [[f"{each.address:04x}", each.text, each.does, _account(each)] for each in self._shown]
        if any(each.source for each in self._shown):
            columns.insert(1, Column("Line", "number"))
            for row, each in zip(rows, self._shown, strict=True):
                row.insert(1, place_text(self._of, each.source))
        yield Table(columns, rows)

    def _key_instructions(self) -> Iterator[Block]:
        keys = [self._at[each] for each in self._of.key_instructions]
        spelled: set[tuple[str, str]] = set()
        rows = []
        for each in self._some(keys, _MOST_ROWS // 2):
            new = [term for term in each.terms if (term.text, term.meaning) not in spelled]
            spelled.update((term.text, term.meaning) for term in new)
            rows.append([each.text, "\n".join([each.does, *(f"`{term.text}`: {term.meaning}" for term in new)])])
        yield Table([Column("Instruction", "code"), Column("Spelled out")], rows) if rows else Paragraph("None.")
        yield from self._rest(keys, "kind", _MOST_ROWS // 2)
        if self._options.control_bits:
            yield from self._control_bits()

    def _control_bits(self) -> Iterator[Block]:
        rows = [[f"{each.address:04x}", each.text, *_control(each.control)] for each in self._shown if each.control]
        if not rows:
            yield Paragraph("The listing has no encodings, so its control bits are not known.", "warning")
            return
        yield Paragraph(_CONTROL_LEGEND)
        titles = ("Stall", "Yield", "Write", "Read", "Waits for", "Reuse")
        yield Table([Column("At", "code"), Column("Instruction", "code"), *map(Column, titles)], rows)

    def _register_flow(self) -> Iterator[Block]:
        shown = {each.address for each in self._shown}
        rows = []
        for register, holdings in self._of.register_flow.items():
            held = (_meaning(each.value, each.is_prose) for each in holdings if each.address in shown)
            values = [value for value, _ in groupby(held)]
            if not self._options.full and len(values) > _MOST_HOLDINGS + 1:
                values[_MOST_HOLDINGS:] = [f"{len(values) - _MOST_HOLDINGS} more"]
            if values:
                rows.append([register, ", then ".join(values)])
        yield Table([Column("Register", "code"), Column("Holds")], self._some(rows))
        yield from self._rest(rows, "register")

    def _idioms(self) -> Iterator[Block]:
        yield Code(self._of.skeleton or "(no loads, arithmetic or stores)")
        kinds: dict[str, list[Idiom]] = {}
        for idiom in self._of.idioms:
            kinds.setdefault(idiom.title, []).append(idiom)
        rows = []
        for name, found in kinds.items():
            first = min(found, key=lambda each: each.addresses)
            details = [detail for detail, _ in Counter(each.detail for each in found).most_common(2)]
            details = (
                [first.detail]
                if len(details) == 1 or not details[0].startswith(details[1][:40])
                else [max(details, key=len)]
            )
            count = f" ×{len(found)}" if len(found) > 1 else ""
            rows.append([name + count, where(first.addresses), "\n".join([f"`{first.expression}`", *details])])
        if rows:
            yield Table([Column("Idiom"), Column("First at", "code"), Column("What it is")], rows)

    def _lowering(self) -> Iterator[Block]:
        lowering, has_source = self._of.lowering, bool(self._of.source)
        if self._is_cut and not has_source:
            lowering = tuple({each.primitives: each for each in reversed(lowering)}.values())[::-1]
            yield Paragraph("One example of each kind.", "note")
        columns = (
            [Column("Line", "number"), Column("Source", "code")] if has_source else [Column("Usual source", "code")]
        )
        rows = []
        for each in self._some(lowering):
            row = [each.expression or "", "\n".join(each.rewrite), each.primitives]
            rows.append([place_text(self._of, each.source), *row] if has_source else row)
        if rows:
            yield Table([*columns, Column("The compiler's rewrite", "code"), Column("SASS", "code")], rows)
        yield from self._rest(lowering, "row")
        yield Bullets([*self._some(self._of.conditionals, _MOST_ROWS // 2), *self._of.intermediates])


def _meaning(text: str | None, is_prose: bool) -> str:
    if text is None:
        return "unknown"
    if is_prose:
        return text
    code, _, comment = text.partition("  // ")
    return f"`{code}` ({comment})" if comment else f"`{code}`"


def _account(instruction: ExplainedInstruction) -> str:
    operands = (
        each for each in instruction.operands if each.meaning != instruction.meaning and not instruction.is_prose
    )
    glosses = (
        f"`{each.text}` is {each.meaning if ' half of ' in each.meaning else f'`{each.meaning}`'}" for each in operands
    )
    return "\n".join(filter(None, [_meaning(instruction.meaning, instruction.is_prose), *glosses, instruction.note]))


def _control(bits: ControlBits) -> list[str]:
    scoreboards = ("" if each is None else f"SB{each}" for each in (bits.write_scoreboard, bits.read_scoreboard))
    waits = " ".join(f"SB{each}" for each in bits.waits_for)
    return [str(bits.stall), "yes" if bits.yields else "", *scoreboards, waits, bits.reuse]
