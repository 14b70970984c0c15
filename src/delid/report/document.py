"""A report as a list of blocks, which the terminal, Markdown and HTML renderers all draw.

In prose, `backticks` mark code. Nothing else is markup, so names from users' files stay text.
"""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Literal

Tone = Literal["plain", "good", "note", "warning", "error"]


class Link(str):
    """Text that leads to another page. It may stand as a cell or a bullet, and a terminal shows only the text."""

    page: str
    """A relative path without its suffix, which each format adds."""

    def __new__(cls, text: str, page: str) -> "Link":
        link = super().__new__(cls, text)
        link.page = page
        return link


@dataclass(frozen=True)
class Heading:
    text: str
    level: int = 2


@dataclass(frozen=True)
class Paragraph:
    text: str
    tone: Tone = "plain"


@dataclass(frozen=True)
class Bullets:
    items: Sequence[str]


@dataclass(frozen=True)
class Code:
    text: str
    language: str = "text"


@dataclass(frozen=True)
class Column:
    title: str
    kind: Literal["prose", "code", "number"] = "prose"


@dataclass(frozen=True)
class Table:
    columns: Sequence[Column]
    rows: Sequence[Sequence[str]]
    """A cell may hold several lines."""


@dataclass(frozen=True)
class Figure:
    """A picture. Only HTML shows it."""

    svg: str
    """Markup that is trusted: its maker escapes all text in it."""
    caption: str
    title: str = ""
    """A heading above it."""
    file: str = ""
    """Where a copy lies beside the page, which lets Markdown show it too."""


Block = Heading | Paragraph | Bullets | Code | Table | Figure


@dataclass(frozen=True)
class Document:
    title: str
    blocks: Sequence[Block]


def spans(prose: str) -> Iterator[tuple[str, bool]]:
    """The pieces of a text, each with whether it is code."""
    for index, piece in enumerate(re.split(r"`([^`\n]+)`", prose)):
        if piece:
            yield piece, index % 2 == 1
