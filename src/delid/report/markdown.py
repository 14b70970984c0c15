"""A document as GitHub-flavoured Markdown."""

import re
from urllib.parse import quote

from delid.core.words import printable
from delid.report.document import (
    Bullets,
    Code,
    Column,
    Document,
    Figure,
    Heading,
    Link,
    Paragraph,
    PlainBlock,
    Table,
    anchor,
    plain_blocks,
    spans,
)

_MARKUP = re.compile(r"[\\`*\[\]<>&~$]|(?<![^\W_])_|_(?![^\W_])|^[#+=-]")


def to_markdown(document: Document) -> str:
    parts = [_block(block) for block in (Heading(document.title, 1), *plain_blocks(document.blocks))]
    return printable("\n\n".join(filter(None, parts))) + "\n"


def _block(block: PlainBlock) -> str:
    match block:
        case Heading(text, level):
            return f"{'#' * level} {_prose(text)}"
        case Paragraph(text):
            return _prose(text)
        case Bullets(items):
            return "\n".join(f"- {_prose(item)}" for item in items)
        case Code(text, language):
            fence = _fence(text, 3)
            return f"{fence}{language}\n{text.rstrip()}\n{fence}"
        case Table():
            return _table(block)
        case Figure(_, caption, _, file):
            return f"![]({quote(file)})\n\n{_prose(caption)}" if file else ""


def _table(table: Table) -> str:
    header = [_prose(column.title) for column in table.columns]
    rule = ["--:" if column.kind == "number" else "---" for column in table.columns]
    body = [list(map(_cell, table.columns, row)) for row in table.rows]
    return "\n".join(f"| {' | '.join(cells)} |" for cells in (header, rule, *body))


def _cell(column: Column, text: str) -> str:
    if isinstance(text, Link):
        return _prose(text).replace("|", r"\|")
    render = _code if column.kind == "code" else _prose
    return "<br>".join(render(line) for line in text.splitlines() if line).replace("|", r"\|")


def _prose(text: str) -> str:
    if isinstance(text, Link):
        return f"[{_prose(str(text))}]({quote(text.page)}.md{f'#{anchor(text.section)}' if text.section else ''})"
    pieces = (_code(piece) if is_code else _MARKUP.sub(r"\\\g<0>", piece) for piece, is_code in spans(text))
    return "<br>".join("".join(pieces).splitlines())


def _code(text: str) -> str:
    fence = _fence(text, 1)
    padding = " " if len(fence) > 1 else ""
    return f"{fence}{padding}{text}{padding}{fence}"


def _fence(text: str, shortest: int) -> str:
    return "`" * max([shortest, *(len(run) + 1 for run in re.findall("`+", text))])
