"""A document as one HTML file that works offline, or as part of a notebook's page."""

import re
from collections import Counter
from collections.abc import Iterator, Mapping
from functools import cache
from typing import NamedTuple
from urllib.parse import quote

from jinja2 import Environment, PackageLoader, pass_context
from jinja2.runtime import Context
from markupsafe import Markup, escape

from delid.core.words import printable
from delid.report.document import Document, Figure, Heading, Link, anchor, spans

_FEWEST_PARTS = 5


class _Part(NamedTuple):
    anchor: str
    title: str
    level: int


def to_html(document: Document) -> str:
    parts = _parts(document)
    listed = [each for each in parts.values() if each.level <= 3 and not re.fullmatch(r"Task \d+", each.title)]
    page = _templates().get_template("page.html")
    return printable(
        page.render(document=document, parts=parts, contents=listed if len(listed) >= _FEWEST_PARTS else ())
    )


def to_html_fragment(document: Document) -> str:
    """Its styles reach nothing outside it."""
    return printable(_templates().get_template("report.html").render(document=document, parts={}, contents=()))


def _parts(document: Document) -> dict[int, _Part]:
    """By the index of the block."""
    parts, seen = {}, Counter[str]()
    for index, block in enumerate(document.blocks):
        if title := block.text if isinstance(block, Heading) else block.title if isinstance(block, Figure) else "":
            name = re.sub(r"^(?![a-z])", "part-", anchor(title))
            level = block.level if isinstance(block, Heading) else 2
            parts[index] = _Part(f"{name}-{seen[name]}" if seen[name] else name, title, level)
            seen[name] += 1
    return parts


@pass_context
def _prose(context: Context, text: str, with_terms: bool = False) -> Markup:
    if isinstance(text, Link):
        return _link(text, _prose(context, str(text)))
    terms = context["document"].terms if with_terms else {}
    pieces = (Markup("<code>%s</code>") % it if is_code else _with_terms(it, terms) for it, is_code in spans(text))
    return Markup().join(pieces)


def _link(link: Link, text: Markup, kind: str = "") -> Markup:
    target = f"{quote(link.page)}.html" + (f"#{anchor(link.section)}" if link.section else "")
    if kind:
        return Markup('<a href="%s" class="%s" title="%s">%s</a>') % (target, kind, str(link), text)
    return Markup('<a href="%s">%s</a>') % (target, text)


def _with_terms(text: str, terms: Mapping[str, Link]) -> Markup:
    def pieces() -> Iterator[Markup]:
        for index, piece in enumerate(re.split(rf"\b({'|'.join(map(re.escape, terms))})(?=s?\b)", text)):
            yield _link(terms[piece], escape(piece), "term") if index % 2 else escape(piece)

    return Markup().join(pieces()) if terms else escape(text)


@cache
def _templates() -> Environment:
    environment = Environment(loader=PackageLoader("delid.report"), autoescape=True, trim_blocks=True)
    environment.filters["prose"] = _prose
    environment.filters["kind"] = lambda block: type(block).__name__
    return environment
