"""Cutting C++ into declarations, closely enough to remove whole ones."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property

from delid.sass.names import without_template_arguments
from delid.sass.source.masking import closing_brackets

IDENTIFIER = re.compile(r"[A-Za-z_]\w*+")
_STOP = re.compile(r"[;{}(]")
_START = re.compile(r"\S")
_OPENS_SCOPE = re.compile(r"(?:(?:inline\s++)?namespace\b[\w\s:]*+|extern\s*+)")
_MACRO_CALL = re.compile(r"[A-Z][A-Z0-9_]*+\s*+")
_LINE_END = re.compile(r"[ \t]*+\n\s*+(?![{;])")
_ACCESS = re.compile(r"(?:public|private|protected)\s*+:(?!:)")
_NAME_BEFORE_PARENTHESIS = re.compile(r"\b(?!__\w*__\b|(?:alignas|alignof|sizeof|decltype|__declspec)\b)(\w++)\s*+\(")
_CLASS = re.compile(r"\s*+(?:template\s*+)?(?:struct|class|union|enum)\b")
_NOT_A_FUNCTION = re.compile(r"\b(?:typedef|static_assert)\b|\w\s*+\[(?!\[)|=|\(\*")
_AFTER_MEMBER_INITIALISER = re.compile(r"\s*+[,{]")


@dataclass(frozen=True)
class Declaration:
    start: int
    end: int
    text: str
    """Without comments, literals and preprocessor lines."""
    body: int | None
    """Where in the text its first braces open."""

    @cached_property
    def identifiers(self) -> frozenset[str]:
        return frozenset(IDENTIFIER.findall(self.text))

    @property
    def head(self) -> str:
        return self.text[: self.body]

    @cached_property
    def function_name(self) -> str | None:
        """If it declares or defines a function. Every operator is named `operator`."""
        return _function_name(self.head)

    def members(self) -> list["Declaration"]:
        if self.body is None or self.function_name:
            return []
        return list(declarations(self.text[self.body + 1 :], self.start + self.body + 1))


def declarations(code: str, origin: int = 0) -> Iterator[Declaration]:
    """Those of namespaces and `extern "C"` blocks too. `code` is masked, and begins at offset `origin`."""
    closing, position = closing_brackets(code), 0
    while first := _START.search(code, position):
        start = first.start()
        if label := _ACCESS.match(code, start):
            position = label.end()
            continue
        position, body, is_declaration = _extent(code, start, closing)
        if is_declaration:
            yield Declaration(origin + start, origin + position, code[start:position], body and body - start)


def _extent(code: str, start: int, closing: Mapping[int, int]) -> tuple[int, int | None, bool]:
    """Where the thing at `start` ends, where its braces open, and whether it is a declaration."""
    position, body, is_function = start, None, False
    while stop := _STOP.search(code, position):
        at = stop.start()
        if stop[0] in ";}":
            return at + 1, body, stop[0] == ";" and at > start
        if stop[0] == "{" and body is None:
            if _OPENS_SCOPE.fullmatch(code, start, at):
                return at + 1, None, False
            body, is_function = at, _function_name(code[start:at]) is not None
        position = closing.get(at, len(code) - 1) + 1
        if stop[0] == "(" and _MACRO_CALL.fullmatch(code, start, at) and _LINE_END.match(code, position):
            return position, None, True
        if stop[0] == "{" and is_function and not _AFTER_MEMBER_INITIALISER.match(code, position):
            return position, body, True
    return len(code), body, True


def _function_name(head: str) -> str | None:
    if re.search(r"\boperator\b", head):
        return "operator"
    plain = without_template_arguments(head.replace("->", " "))
    name = _NAME_BEFORE_PARENTHESIS.search(plain)
    if not name or _NOT_A_FUNCTION.search(plain, 0, name.end() + 1):
        return None
    is_class = _CLASS.match(plain) and not plain.rstrip(" \n;").endswith(")")
    return None if is_class else name[1]
