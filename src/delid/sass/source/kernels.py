"""The kernels that a source file defines, read from its text."""

import re
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import NamedTuple

from delid.sass.names import split_arguments, west_const
from delid.sass.source.macros import Macro, expanded, kernel_macros
from delid.sass.source.masking import closing_brackets, code_only

_NAME_AND_PARENTHESIS = re.compile(r"\b(\w++)\s*+(?:<[^;{}()]*>\s*+)?\(")
_ATTRIBUTES = re.compile(r"__\w+__|__declspec|alignas|decltype")
_QUALIFIERS = re.compile(r"\b(?:__restrict__|__restrict|__grid_constant__)\b|\[\[.*?\]\]")
_DECLARATOR = re.compile(r"(.*[\s*&>.])(\w+)\s*((?:\[[^\]]*\]\s*)*)", re.DOTALL)
_FUNCTION_POINTER = re.compile(r"\(\s*\*\s*(\w+)\s*\)")
_TYPE_WORDS = {"int", "char", "short", "long", "float", "double", "unsigned", "signed", "bool", "const"}
_LONGEST_HEAD = 500
_BODY = re.compile(r"[;{]")


class DeclaredParameter(NamedTuple):
    name: str | None
    type: str


@dataclass(frozen=True)
class KernelDeclaration:
    parameters: tuple[DeclaredParameter, ...]
    lines: range
    head: str
    """What stands before `__global__`, such as `template <class T>`."""


@lru_cache(maxsize=64)
def declared_kernels(text: str, macros: tuple[Macro, ...]) -> Mapping[str, Sequence[KernelDeclaration]]:
    """By name, without namespace. Overloads share one."""
    if not any(word in text for word in ("__global__", *(macro.name for macro in macros))):
        return {}
    code = expanded(code_only(text), macros)
    closing = closing_brackets(code)
    newlines = [match.start() for match in re.finditer("\n", code)]
    found, previous = defaultdict(list), 0
    for marker in re.finditer(r"\b__global__\b", code):
        start = max(previous, *(code.rfind(stop, previous, marker.start()) for stop in ";{}"))
        previous = marker.end()
        head = _name_after(code, marker.end(), closing)
        body = head and _BODY.search(code, closing[head.end() - 1])
        if not head or not body or body.start() not in closing:
            continue
        pieces = split_arguments(code[head.end() : closing[head.end() - 1]])
        parameters = tuple(_parameter(piece) for piece in pieces if piece != "void")
        lines = range(bisect_left(newlines, marker.start()) + 1, bisect_left(newlines, closing[body.start()]) + 2)
        found[head[1]].append(KernelDeclaration(parameters, lines, code[start : marker.start()]))
    return dict(found)


def declared_templates(texts: Collection[str]) -> dict[str, KernelDeclaration]:
    macros = kernel_macros(texts)
    kernels = (item for text in texts for item in declared_kernels(text, macros).items())
    return {name: kernel for name, overloads in kernels for kernel in reversed(overloads) if "template" in kernel.head}


def _name_after(code: str, position: int, closing: Mapping[int, int]) -> re.Match[str] | None:
    while (
        head := _NAME_AND_PARENTHESIS.search(code, position, position + _LONGEST_HEAD)
    ) and head.end() - 1 in closing:
        if not _ATTRIBUTES.fullmatch(head[1]):
            return head
        position = closing[head.end() - 1]
    return None


def _parameter(text: str) -> DeclaredParameter:
    text = " ".join(_QUALIFIERS.sub(" ", text.partition("=")[0]).split())
    if pointer := _FUNCTION_POINTER.search(text):
        return DeclaredParameter(pointer[1], text.replace(pointer[0], "(*)"))
    match = _DECLARATOR.fullmatch(text)
    if not match or match[2] in _TYPE_WORDS or match[1].strip() == "const":
        return DeclaredParameter(None, text)
    type_name = re.sub(r" ?([*&]) ?(?:const\b)?", r"\1", match[1]).strip() + ("*" if match[3] else "")
    type_name = west_const(type_name)
    return DeclaredParameter(match[2], type_name if "*" in type_name else type_name.removeprefix("const "))
