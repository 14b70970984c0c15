"""Inline SVG that follows the page's text colour, so that it suits a light page and a dark one."""

from collections.abc import Iterable
from html import escape

COLOURS = ("#3b82f6", "#f59e0b", "#10b981", "#ef4444", "#a855f7", "#64748b")
KEY_LINE = 16
_LONGEST_NAME = 76


def element(tag: str, *children: str, **attributes: object) -> str:
    """`children` are markup. An underscore in an attribute's name becomes a hyphen."""
    pairs = (f' {name.replace("_", "-")}="{_value(value)}"' for name, value in attributes.items())
    return f"<{tag}{''.join(pairs)}>{''.join(children)}</{tag}>"


def label(x: float, y: float, text: str, anchor: str = "middle", **attributes: object) -> str:
    return element("text", escape(text), x=x, y=y, text_anchor=anchor, **{"fill": "currentColor", **attributes})


def key_line(x: float, y: float, number: int, name: str, remark: str) -> list[str]:
    """What a number in the picture stands for. A very long name loses its middle."""
    half = _LONGEST_NAME // 2
    shown = name if len(name) <= _LONGEST_NAME else f"{name[:half]}…{name[-half:]}"
    return [label(x, y, str(number), "end", font_weight=600), label(x + 8, y, f"{shown}: {remark}", "start")]


def tooltip(text: str) -> str:
    return element("title", escape(text))


def rule(x1: float, y1: float, x2: float, y2: float) -> str:
    return element("line", x1=x1, y1=y1, x2=x2, y2=y2, stroke="currentColor", opacity="0.25")


def picture(width: int, height: int, description: str, parts: Iterable[str]) -> str:
    return element(
        "svg",
        *parts,
        xmlns="http://www.w3.org/2000/svg",
        viewBox=f"0 0 {width} {height}",
        role="img",
        aria_label=description,
        font_family="system-ui, sans-serif",
        font_size=12,
        style=f"width: 100%; max-width: {width}px",
    )


def _value(value: object) -> str:
    return f"{value:.2f}".rstrip("0").rstrip(".") if isinstance(value, float) else escape(str(value))
