"""The page of one operator, and the index of all."""

import itertools
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace

from delid.ane.explain import explain
from delid.atlas import glossary, patterns
from delid.atlas.collection import Atlas, Note
from delid.atlas.primitives import arithmetic_of
from delid.atlas.side_by_side import ane_work, on_both_chips
from delid.atlas.titles import title_of
from delid.core.version import __version__
from delid.report.ane import explain as ane_explain
from delid.report.ane.program import provenance
from delid.report.document import Block, Bullets, Column, Document, Heading, Link, Paragraph, Table
from delid.report.sass import diff as sass_diff
from delid.report.sass import explain as sass_explain
from delid.report.sass import proof as sass_proof
from delid.sass.diff.comparison import KernelDifference
from delid.sass.explain import Explanation

_INTRODUCTION = (
    "What does an operator become on the chip? Each note takes one operator to an NVIDIA GPU, as SASS, and to Apple's "
    "Neural Engine, as tasks. It shows the code, how exact the result is, and how long it is predicted to take.",
    "The notes go from simple to tuned, and each is compared with a simpler one, so start with the copy. "
    "The patterns at the end collect the idioms that recur. Everything ran on a CPU, and no time was measured.",
)
_INTRODUCTION_OF_A_FOLDER = (
    "Each note explains the SASS of one kernel, and compares it with the nearest simpler one. "
    "The patterns at the end collect the idioms that recur.",
)


def note_page(note: Note, titles: Mapping[str, str]) -> Document:
    """`titles` has the pages that exist, and so can be linked."""
    seen = sorted({patterns.page_of(sighting.idiom) for sighting in patterns.sightings_in(note)})
    related = [Link(f"Idioms: {titles[page]}", f"../{page}") for page in seen]
    if note.simpler and note.simpler in titles:
        related.insert(0, Link(f"Simpler: {titles[note.simpler]}", f"../{note.simpler}"))
    blocks: list[Block] = [Bullets(related)] if related else []
    blocks += (Paragraph(each.text) for each in note.explanation.structure[:1])
    on_ane = explain(note.trial.program) if note.trial else None
    if note.trial and on_ane:
        blocks += on_both_chips(note.trial, on_ane)
    if note.difference and note.difference.old:
        blocks += [Heading(f"Compared with `{note.difference.old.name}`"), *_comparison(note.difference)]
    blocks += [Heading(f"On the GPU: {note.explanation.code.arch}"), *_analysis(note.explanation)]
    for variant, difference, proof in note.variants:
        blocks += [Heading(f"Another lowering: `{variant.code.name}`"), *_demoted(sass_proof.document(proof).blocks)]
        blocks += [Heading("The code", level=3), *_comparison(difference), *_analysis(variant)]
    if on_ane:
        blocks += [Heading("On the Neural Engine"), *provenance(on_ane.program), *_demoted(ane_explain.details(on_ane))]
    return Document(f"{note.title}: `{note.name}`" if note.title != note.name else note.name, blocks)


def _analysis(explanation: Explanation) -> list[Block]:
    return sass_explain.kernel_blocks(explanation, sass_explain.Options(full=True), level=3)


def _comparison(difference: KernelDifference) -> Iterator[Block]:
    """A difference is the point here, so it is no warning."""
    for block in sass_diff.document("", "", [difference], None).blocks:
        yield replace(block, tone="plain") if isinstance(block, Paragraph) and block.tone != "note" else block


def _demoted(blocks: Iterable[Block]) -> Iterator[Block]:
    return (replace(block, level=block.level + 1) if isinstance(block, Heading) else block for block in blocks)


def index_page(atlas: Atlas, pattern_pages: Iterable[str]) -> Document:
    options = f", with `{' '.join(atlas.options)}`" if atlas.options else ""
    is_built_in = any(note.trial for note in atlas.notes)
    blocks: list[Block] = [
        *map(Paragraph, _INTRODUCTION if is_built_in else _INTRODUCTION_OF_A_FOLDER),
        Bullets([Link("Glossary", glossary.PAGE)]),
        Paragraph(f"Built by delid {__version__} from its own compiles and runs{options}.", "note"),
    ]
    for family, notes in itertools.groupby(sorted(atlas.notes, key=lambda n: n.family), lambda note: note.family):
        blocks += [Heading(title_of(family) if is_built_in else family), _family_table(list(notes))]
    blocks += [Heading("Patterns"), Bullets([Link(title_of(page), page) for page in pattern_pages])]
    if atlas.skipped:
        blocks += [Heading("Files that could not be read"), skipped_files(atlas)]
    return Document("Operator atlas", blocks)


def skipped_files(atlas: Atlas) -> Table:
    return Table([Column("File", "code"), Column("Why", "code")], list(atlas.skipped.items()))


def _family_table(notes: list[Note]) -> Table:
    columns = [Column("Operator"), Column("Arithmetic on the GPU", "code")]
    rows = [[Link(note.title, note.page), arithmetic_of(note.explanation)] for note in notes]
    if notes[0].trial:
        columns.append(Column("Tasks on the Neural Engine"))
    for row, note in zip(rows, notes, strict=True):
        if note.trial:
            row.append("\n".join(ane_work(explain(note.trial.program))))
    return Table(columns, rows)
