"""Write an atlas as one tree of pages, each as Markdown and as HTML."""

import itertools
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

from delid.atlas import glossary, notes, patterns
from delid.atlas.collection import Atlas
from delid.atlas.titles import title_of
from delid.core.files import write_atomically
from delid.core.guard import check_output
from delid.core.progress import Progress
from delid.core.words import printable
from delid.report.document import Block, Bullets, Document, Figure, Heading, Link, Paragraph, PlainOnly
from delid.report.html import to_html
from delid.report.markdown import to_markdown

_INDEX = "index"


def write(atlas: Atlas, folder: Path, progress: Progress) -> list[str]:
    """Return the pages, as paths without a suffix. Other files in the folder stay."""
    pages: dict[str, Callable[[], Document]] = {}
    if atlas.primitives:
        pages[patterns.PRIMITIVES_PAGE] = partial(patterns.primitives_page, atlas.primitives)
    for page, idioms in patterns.by_page(atlas.notes).items():
        pages[page] = partial(patterns.pattern_page, page, idioms)
    pages[_INDEX] = partial(notes.index_page, atlas, list(pages))
    titles = {page: title_of(page) for page in pages} | {note.page: note.title for note in atlas.notes}
    pages[glossary.PAGE] = glossary.glossary_page
    for note in atlas.notes:
        pages[note.page] = partial(notes.note_page, note, titles)
    for page, suffix in itertools.product(pages, (".md", ".html")):
        check_output(folder / f"{page}{suffix}")
    for done, (page, document) in enumerate(pages.items()):
        progress("Writing pages", done, len(pages))
        _write_page(folder / page, _with_links(document(), page))
    return sorted(pages)


def summary(atlas: Atlas, folder: Path, pages: Sequence[str]) -> Document:
    start = folder / _INDEX
    text = f"Wrote {len(pages)} pages, {len(atlas.notes)} of them on operators. Open `{start}.html` or `{start}.md`."
    blocks: list[Block] = [Paragraph(text, "good")]
    if atlas.skipped:
        blocks += [Paragraph("These files could not be read:", "warning"), notes.skipped_files(atlas)]
    return Document("Operator atlas", blocks)


def _with_links(document: Document, page: str) -> Document:
    """To the index, to the glossary, and in Markdown to the parts of a long page."""
    root, (first, *rest) = "../" * page.count("/"), document.blocks
    items, blocks = (first.items, rest) if isinstance(first, Bullets) else ((), list(document.blocks))
    if len(parts := [each.text for each in blocks if isinstance(each, Heading) and each.level == 2]) > 2:
        contents = Bullets([Link(each, page.rpartition("/")[2], each) for each in dict.fromkeys(parts)])
        blocks.insert(0, PlainOnly([Paragraph("Contents:"), contents]))
    if page == glossary.PAGE:
        return replace(document, blocks=[Bullets([Link("All operators", _INDEX)]), *blocks])
    if page != _INDEX:
        ways = [Link("All operators", root + _INDEX), Link("Glossary", root + glossary.PAGE)]
        document = replace(document, blocks=[Bullets([*ways, *items]), *blocks])
    return replace(document, terms=glossary.term_links(root))


def _write_page(stem: Path, document: Document) -> None:
    numbers = itertools.count(1)
    blocks = [
        replace(block, file=f"{stem.name}.{next(numbers)}.svg") if isinstance(block, Figure) else block
        for block in document.blocks
    ]
    for figure in (block for block in blocks if isinstance(block, Figure)):
        # On its own a picture has black text, whatever the page around it.
        picture = figure.svg.replace(' style="', ' style="background: #fff; ', 1)
        write_atomically(stem.with_name(figure.file), printable(picture))
    write_atomically(f"{stem}.md", to_markdown(replace(document, blocks=blocks)))
    write_atomically(f"{stem}.html", to_html(document))
