"""A document as one HTML file that works offline."""

from functools import cache

from jinja2 import Environment, PackageLoader
from markupsafe import Markup, escape

from delid.report.document import Document, spans


def to_html(document: Document) -> str:
    return _templates().get_template("page.html").render(document=document)


def _prose(text: str) -> Markup:
    pieces = (Markup("<code>%s</code>") % piece if is_code else escape(piece) for piece, is_code in spans(text))
    return Markup().join(pieces)


@cache
def _templates() -> Environment:
    environment = Environment(loader=PackageLoader("delid.report"), autoescape=True, trim_blocks=True)
    environment.filters["prose"] = _prose
    environment.filters["kind"] = lambda block: type(block).__name__
    return environment
