"""Removing host code, which NVRTC cannot compile. Every line that stays keeps its number."""

import re
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterable, Sequence, Set
from itertools import chain

from delid.sass.source.declarations import IDENTIFIER, Declaration, declarations
from delid.sass.source.macros import Macro
from delid.sass.source.masking import DIRECTIVE, blank, code_only, without_comments

DEVICE_WORDS = frozenset({"__global__", "__device__", "__constant__", "__shared__", "__managed__"})
_CHANGES_MEANING_SILENTLY = re.compile(r"template\s*<[^{]*\b(?:struct|class)\s+[\w:]+\s*<|static_assert\b")


class DeviceSource:
    """One file, from which declarations are removed as they turn out to be for the host."""

    def __init__(self, text: str, markers: Set[str]) -> None:
        self._text, self._markers = text, markers
        self.declarations = list(declarations(code_only(text)))
        self._line_starts = [0, *(match.end() for match in re.finditer("\n", text))]
        self._removed: dict[int, Declaration] = {}

    def remove(self, declaration: Declaration) -> None:
        self._removed[declaration.start] = declaration

    def host_function_name(self, declaration: Declaration) -> str | None:
        """If it declares or defines a function with nothing to say that device code may call it."""
        words = declaration.identifiers
        is_for_device = words & self._markers or "constexpr" in declaration.head
        return None if is_for_device or declaration.function_name == "operator" else declaration.function_name

    def remove_launchers(self) -> None:
        for declaration in self.declarations:
            for part in (declaration, *declaration.members()):
                if part.function_name and "<<<" in part.text and not part.identifiers & self._markers:
                    self.remove(part)

    def remove_at(self, line: int) -> list[Declaration]:
        """Remove what is not device code on a line that has an error."""
        if not 0 < line <= len(self._line_starts):
            return []
        span = self._line_starts[line - 1], (self._line_starts[line : line + 1] or [len(self._text)])[0]
        found = []
        for declaration in _overlapping(self.declarations, *span):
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


def remove_unused_functions(files: Iterable[DeviceSource], macros: Iterable[Macro], used: Iterable[str]) -> None:
    """Remove the host functions that nothing else leads to. Names are followed through functions and macros."""
    unused: dict[str, list[tuple[DeviceSource, Declaration]]] = defaultdict(list)
    bodies: dict[str, list[str]] = defaultdict(list)
    for macro in macros:
        bodies[macro.name] += IDENTIFIER.findall(macro.body)
    waiting = list(used)
    for file in files:
        file.remove_launchers()
        for declaration in file.declarations:
            name = file.host_function_name(declaration)
            if name and name not in bodies:
                unused[name].append((file, declaration))
            else:
                waiting += declaration.identifiers
    while waiting:
        if (name := waiting.pop()) != "main":
            waiting += bodies.pop(name, ())
            waiting += (word for _, declaration in unused.pop(name, ()) for word in declaration.identifiers)
    for file, declaration in chain.from_iterable(unused.values()):
        file.remove(declaration)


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
