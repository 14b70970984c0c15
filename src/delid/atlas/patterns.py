"""The pattern pages: each idiom that the kernels show, and the table of expressions and primitives."""

import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from delid.atlas.collection import PATTERNS, Note
from delid.atlas.primitives import EXPRESSIONS, Primitives
from delid.atlas.titles import title_of
from delid.report.document import Block, Bullets, Code, Column, Document, Heading, Link, Paragraph, Table
from delid.sass.explain import Explanation
from delid.sass.explain.result import Idiom
from delid.sass.instruction import SourceLine

PRIMITIVES_PAGE = f"{PATTERNS}/primitives"

_PAGES = {
    "control_f32": ("branch", "clamp", "select", "saturate", "predication", "jump-table"),
    "indexing": ("thread-index", "bounds-check", "wide-address", "grid-stride", "64-bit"),
    "integer_division": ("integer-division", "division-by-constant"),
    "arithmetic_f32": ("fma", "float-division", "square-root", "rsqrt", "reciprocal", "hfma2-constant", "fp64"),
    "transcendental_f32": ("approximation", "exp", "log", "tanh", "erf", "sine", "power"),
    "memory": ("vector-access", "async-copy", "bulk-copy", "atomic"),
    "warp": ("warp-", "tensor-core"),
}
"""The idioms of each page, by the start of their codes."""
_SIGNS = {
    **dict.fromkeys(("branchless", "clamp", "saturate"), r"\?|\bif\b|max|min|saturate"),
    **dict.fromkeys(("branch", "select", "predication", "bounds-check"), r"\?|\b(if|for|while)\b"),
    "jump-table": r"\bswitch\b",
    "fma": r"\*|fma",
}
"""What a line of source must have, by the start of an idiom's code."""
_MOST_NOTES = 3


@dataclass(frozen=True, eq=False)
class Sighting:
    note: Note
    explanation: Explanation
    idiom: Idiom


def page_of(idiom: Idiom) -> str:
    return f"{PATTERNS}/{next((page for page, starts in _PAGES.items() if idiom.code.startswith(starts)), 'other')}"


def sightings_in(note: Note) -> Iterator[Sighting]:
    for explanation in (note.explanation, *(variant.explanation for variant in note.variants)):
        yield from (Sighting(note, explanation, idiom) for idiom in explanation.idioms)


def by_page(notes: Sequence[Note]) -> dict[str, dict[str, list[Sighting]]]:
    """Page, then the idiom's title, then wherever it was seen."""
    pages: dict[str, dict[str, list[Sighting]]] = defaultdict(lambda: defaultdict(list))
    for sighting in (sighting for note in notes for sighting in sightings_in(note)):
        pages[page_of(sighting.idiom)][sighting.idiom.title].append(sighting)
    return dict(sorted(pages.items()))


def pattern_page(page: str, idioms: Mapping[str, Sequence[Sighting]]) -> Document:
    return Document(title_of(page), [block for title, seen in idioms.items() for block in _pattern(title, seen)])


def _pattern(title: str, seen: Sequence[Sighting]) -> Iterator[Block]:
    # The shortest kernel shows it most plainly.
    example = min(seen, key=lambda it: (not _source_of(it), len(it.explanation.instructions), len(it.idiom.addresses)))
    instructions = [each for each in example.explanation.instructions if each.address in example.idiom.addresses]
    lines = _source_of(example)
    yield Heading(title)
    if form := "\n".join(lines) or example.idiom.usual_source:
        yield Heading("CUDA form" if lines else "Usual CUDA form", 3)
        yield Code(form, "cpp")
    yield Heading(f"Observed SASS, in `{example.explanation.code.name}` on {example.explanation.code.arch}", 3)
    rows = [(each.text, each.meaning or "unknown") for each in instructions]
    yield Table([Column("Instruction", "code"), Column("What it computes", "code")], rows)
    yield Heading("Meaning", 3)
    yield Code(example.idiom.expression, "cpp")
    yield Heading("Seen in", 3)
    yield Bullets([Link(note.title, f"../{note.page}") for note in dict.fromkeys(each.note for each in seen)])
    yield Heading("Notes", 3)
    yield Bullets(list(dict.fromkeys(each.idiom.detail for each in (example, *seen)))[:_MOST_NOTES])


def _source_of(sighting: Sighting) -> list[str]:
    """Its lines, if they show it. The compiler also makes branches and selects for lines that have no condition."""
    explanation, idiom = sighting.explanation, sighting.idiom
    places = {each.source for each in explanation.instructions if each.address in idiom.addresses}
    lines = [
        line.strip()
        for excerpt in explanation.source
        for number, line in enumerate(excerpt.text.split("\n"), excerpt.first_line)
        if SourceLine(excerpt.file, number) in places
    ]
    sign = next((sign for start, sign in _SIGNS.items() if idiom.code.startswith(start)), "")
    return [each for each in lines if re.search(sign, each)]


def primitives_page(primitives: Primitives) -> Document:
    rows = []
    for expression in EXPRESSIONS:
        off, on = (
            [primitives.opcodes[expression, arch, fast] for arch in primitives.architectures] for fast in (False, True)
        )
        rows += [[expression, "on or off", *off]] if off == on else [[expression, "off", *off], [expression, "on", *on]]
    columns = [
        Column("Expression", "code"),
        Column("Fast math"),
        *(Column(a, "code") for a in primitives.architectures),
    ]
    method = (
        "Each expression was compiled alone, on `float` values. Moves, slow paths and modifiers such as `.FTZ`, "
        "which fast math adds, are left out."
    )
    return Document(title_of(PRIMITIVES_PAGE), [Paragraph(method), Table(columns, rows)])
