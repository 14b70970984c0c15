"""A document as something that Rich can print."""

from rich import box, table
from rich.console import Group, RenderableType
from rich.text import Text

from delid.core.words import printable
from delid.report.document import (
    Block,
    Bullets,
    Code,
    Column,
    Document,
    Figure,
    Heading,
    Paragraph,
    Table,
    plain_blocks,
    spans,
)

_TONES = {"plain": "", "good": "green", "note": "dim", "warning": "yellow", "error": "red"}


def to_terminal(document: Document) -> RenderableType:
    parts: list[RenderableType] = [_prose(document.title, "bold underline")]
    previous: Block | None = None
    for block in plain_blocks(document.blocks):
        if not isinstance(block, Figure):
            parts += [_block(block)] if isinstance(previous, Heading) else ["", _block(block)]
            previous = block
    return Group(*parts)


def _block(block: Heading | Paragraph | Bullets | Code | Table) -> RenderableType:
    match block:
        case Heading(text, level):
            return _prose(text, "bold magenta" if level <= 2 else "bold")
        case Paragraph(text, tone):
            return _prose(text, _TONES[tone])
        case Bullets(items):
            return Group(*(_prose(f"• {item}") for item in items))
        case Code(text):
            return Text("\n".join(f"  {line}" for line in printable(text).splitlines()), "cyan")
        case Table():
            return _table(block)


def _table(source: Table) -> RenderableType:
    drawn = table.Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True)
    for column in source.columns:
        drawn.add_column(_prose(column.title), justify="right" if column.kind == "number" else "left", overflow="fold")
    for row in source.rows:
        drawn.add_row(*map(_cell, source.columns, row))
    return drawn


def _cell(column: Column, text: str) -> Text:
    return Text(printable(text), "cyan") if column.kind == "code" else _prose(text)


def _prose(text: str, style: str = "") -> Text:
    pieces = ((piece, "cyan" if is_code else "") for piece, is_code in spans(printable(text)))
    return Text.assemble(*pieces, style=style)
