"""A report as a list of blocks, which the terminal, Markdown and HTML renderers all draw.

In prose, `backticks` mark code. Nothing else is markup, so names from users' files stay text.
"""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal

Tone = Literal["plain", "good", "note", "warning", "error"]


class Link(str):
    """Text that leads to another page. It may stand as a cell or a bullet, and a terminal shows only the text."""

    page: str
    """A relative path without its suffix, which each format adds."""

    section: str = ""
    """A heading on it."""

    def __new__(cls, text: str, page: str, section: str = "") -> "Link":
        link = super().__new__(cls, text)
        link.page, link.section = page, section
        return link


class Measure(str):
    """The text of a cell, with the number that it is sorted by."""

    amount: float

    def __new__(cls, text: str, amount: float) -> "Measure":
        measure = super().__new__(cls, text)
        measure.amount = amount
        return measure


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


@dataclass(frozen=True)
class Branch:
    cells: Sequence[str]
    parts: Sequence["Branch"] = ()
    details: Sequence["Block"] = ()
    """Of a leaf. Only HTML shows them."""
    mark: str = ""
    """Why it, or something in it, stands out."""
    full_name: str = ""
    """Of a leaf, for when it is shown without the branches above it."""
    is_repeat: bool = False
    """Its parts are alike, so that the first can stand for all."""

    @property
    def starts_open(self) -> bool:
        """So that every outermost repeat is in sight."""
        return not self.is_repeat and any(each.is_repeat or each.starts_open for each in self.parts)


@dataclass(frozen=True)
class Tree:
    """A table whose rows nest. In HTML it folds, and its leaves can be searched and sorted."""

    columns: Sequence[Column]
    branches: Sequence[Branch]

    def as_table(self) -> Table:
        def rows(branch: Branch, depth: int) -> Iterator[Sequence[str]]:
            name, *others = branch.cells
            yield ["│ " * depth + name, *others, branch.mark if branch.is_repeat or not branch.parts else ""]
            for part in branch.parts[:1] if branch.is_repeat else branch.parts:
                yield from rows(part, depth + 1)

        return Table([*self.columns, Column("")], [row for each in self.branches for row in rows(each, 0)])


@dataclass(frozen=True)
class PlainOnly:
    """For the terminal and Markdown, where HTML has the same in another place."""

    blocks: Sequence["Block"]


Block = Heading | Paragraph | Bullets | Code | Table | Figure | Tree | PlainOnly
PlainBlock = Heading | Paragraph | Bullets | Code | Table | Figure


def plain_blocks(blocks: Iterable[Block]) -> Iterator[PlainBlock]:
    """For a format in which nothing folds."""
    for block in blocks:
        if isinstance(block, PlainOnly):
            yield from plain_blocks(block.blocks)
        else:
            yield block.as_table() if isinstance(block, Tree) else block


@dataclass(frozen=True)
class Document:
    title: str
    blocks: Sequence[Block]
    terms: Mapping[str, Link] = field(default_factory=dict)
    """Words that lead to their meanings, in HTML."""


def anchor(heading: str) -> str:
    """As GitHub makes it."""
    return re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-")


def spans(prose: str) -> Iterator[tuple[str, bool]]:
    """The pieces of a text, each with whether it is code."""
    for index, piece in enumerate(re.split(r"`([^`\n]+)`", prose)):
        if piece:
            yield piece, index % 2 == 1
