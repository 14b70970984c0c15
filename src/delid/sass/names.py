"""C++ names: demangling, and matching what a user typed."""

import re
from dataclasses import dataclass

import pycxxfilt

_LONGEST_SYMBOL = 20_000
"""The demangler recurses, so longer symbols stay mangled."""
_OPENING, _CLOSING = "<([{", ">)]}"
_ANONYMOUS = "(anonymous namespace)"
_EAST_CONST = re.compile(r"([^*&()]+?) const\b(.*)")


@dataclass(frozen=True)
class Signature:
    name: str
    """With namespaces and template arguments."""
    parameter_types: tuple[str, ...] | None
    """None for a C symbol, which does not tell them."""

    def __str__(self) -> str:
        return self.name if self.parameter_types is None else f"{self.name}({', '.join(self.parameter_types)})"


def signature_of(symbol: str) -> Signature:
    """`symbol` may be mangled, plain, or demangled already."""
    text = demangled(symbol).strip()
    opening = _last_opening_parenthesis(text)
    if not opening:
        return Signature(text, None)
    types = [piece for piece in split_arguments(text[opening + 1 : -1]) if piece != "void"]
    return Signature(text[:opening].removeprefix("void ").strip(), tuple(map(west_const, types)))


def demangled(symbol: str) -> str:
    if not symbol.startswith("_Z") or len(symbol) > _LONGEST_SYMBOL or not symbol.isascii():
        return symbol
    try:
        return pycxxfilt.demangle(symbol) or symbol
    except ValueError:
        return symbol


def split_arguments(text: str) -> list[str]:
    """Split at the commas that lie outside all brackets."""
    pieces, depth, start = [], 0, 0
    for match in re.finditer(r"->|<<|[<>()\[\]{},]", text):
        if match[0] == "," and depth == 0:
            pieces.append(text[start : match.start()].strip())
            start = match.end()
        depth += (match[0] in _OPENING) - (match[0] in _CLOSING)
    last = text[start:].strip()
    return [*pieces, last] if last else pieces


def without_template_arguments(name: str) -> str:
    kept, depth = [], 0
    for piece in re.split(r"([<>])", name):
        depth += piece == "<"
        if depth == 0:
            kept.append(piece)
        depth -= piece == ">"
    return "".join(kept)


def base_name(name: str) -> str:
    """`reduce` for `ops::reduce<float>`."""
    return without_template_arguments(name).rpartition("::")[2].strip()


def answers_to(signature: Signature, wanted: str) -> int:
    """How closely `wanted` names this function, from 3 (in full) to 1 (without template arguments), or 0."""
    wanted = _comparable(str(signature_of(wanted)))
    name = _comparable(signature.name)
    if wanted in (name, _comparable(str(signature))):
        return 3
    if name.endswith("::" + wanted):
        return 2
    return int(f"::{without_template_arguments(name)}".endswith("::" + wanted))


def _comparable(name: str) -> str:
    plain = re.sub(r"(?<=\d)[ul]+\b", "", name.replace(_ANONYMOUS + "::", ""))
    return "".join(plain.split())


def _last_opening_parenthesis(text: str) -> int | None:
    if not text.endswith(")"):
        return None
    depth = 0
    for index in range(len(text) - 1, -1, -1):
        depth += (text[index] == ")") - (text[index] == "(")
        if depth == 0:
            return index
    return None


def west_const(type_name: str) -> str:
    """`const float*` for the demangler's `float const*`."""
    match = _EAST_CONST.fullmatch(type_name)
    return f"const {match[1]}{match[2]}" if match and match[1].count("<") == match[1].count(">") else type_name
