"""Removing host code, which NVRTC cannot compile. Every line that stays keeps its number."""

import re
from bisect import bisect_right
from collections.abc import Sequence, Set

from delid.sass.source.declarations import Declaration, declarations
from delid.sass.source.masking import DIRECTIVE, blank, code_only, without_comments

DEVICE_WORDS = frozenset({"__global__", "__device__", "__constant__", "__shared__", "__managed__"})
_CHANGES_MEANING_SILENTLY = re.compile(r"template\s*<[^{]*\b(?:struct|class)\s+[\w:]+\s*<|static_assert\b")


class DeviceSource:
    """One file, from which declarations are removed as they turn out to be for the host."""

    def __init__(self, text: str, markers: Set[str]) -> None:
        self._text, self._markers = text, markers
        self._declarations = list(declarations(code_only(text)))
        self._line_starts = [0, *(match.end() for match in re.finditer("\n", text))]
        self._removed: dict[int, Declaration] = {}

    def remove_unused_functions(self, used_elsewhere: Set[str]) -> None:
        """Those that are not marked as device code, and that nothing else names."""
        unused: dict[str, list[Declaration]] = {}
        waiting = [*used_elsewhere, "operator"]
        for declaration in self._declarations:
            if declaration.function_name and not declaration.identifiers & self._markers:
                unused.setdefault(declaration.function_name, []).append(declaration)
            elif declaration.body is not None or "=" in declaration.text:
                waiting += declaration.identifiers
        while waiting:
            if (name := waiting.pop()) != "main":
                waiting += (word for declaration in unused.pop(name, ()) for word in declaration.identifiers)
        self._removed |= {declaration.start: declaration for group in unused.values() for declaration in group}
        self.remove_launchers()

    def remove_launchers(self) -> None:
        for declaration in self._declarations:
            for part in (declaration, *declaration.members()):
                if part.function_name and "<<<" in part.text and not part.identifiers & self._markers:
                    self._removed[part.start] = part

    def remove_at(self, line: int) -> list[Declaration]:
        """Remove what is not device code on a line that has an error."""
        if not 0 < line <= len(self._line_starts):
            return []
        span = self._line_starts[line - 1], (self._line_starts[line : line + 1] or [len(self._text)])[0]
        found = []
        for declaration in _overlapping(self._declarations, *span):
            if not declaration.identifiers & self._markers:
                found += [] if _CHANGES_MEANING_SILENTLY.match(declaration.text) else [declaration]
            else:
                # A data member has to stay, or the layout would change.
                methods = [member for member in _overlapping(declaration.members(), *span) if "(" in member.head]
                found += [method for method in methods if not method.identifiers & self._markers and method.body]
        new = [declaration for declaration in found if declaration.start not in self._removed]
        self._removed |= {declaration.start: declaration for declaration in new}
        return new

    def text(self) -> str:
        pieces, position = [], 0
        for start, declaration in sorted(self._removed.items()):
            if start >= position:
                pieces += [self._text[position:start], _directives_only(self._text[start : declaration.end])]
                position = declaration.end
        return "".join(pieces) + self._text[position:]


def _overlapping(ordered: Sequence[Declaration], start: int, end: int) -> Sequence[Declaration]:
    first = bisect_right(ordered, start, key=lambda declaration: declaration.end)
    return ordered[first : bisect_right(ordered, end - 1, key=lambda declaration: declaration.start)]


def _directives_only(text: str) -> str:
    """An `#if` or a `#define` inside a function reaches beyond it."""
    text = without_comments(text)
    pieces, position = [], 0
    for directive in DIRECTIVE.finditer(text):
        is_kept = re.match(r"\s*#\s*(?:if|el|endif|define|undef)", directive[0])
        pieces += [blank(text[position : directive.start()]), directive[0] if is_kept else blank(directive[0])]
        position = directive.end()
    return "".join(pieces) + blank(text[position:])
