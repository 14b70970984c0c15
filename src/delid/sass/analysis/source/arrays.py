"""`__shared__` arrays, which a cubin does not name, from their declarations."""

import math
import re
from collections.abc import Iterator, Mapping

from delid.sass.analysis.c_types import CType, declared_type
from delid.sass.analysis.source.arithmetic import constant_values, value_of
from delid.sass.analysis.source.text import SourceText
from delid.sass.code import Variable

_DECLARATION = re.compile(r"(\bextern\s+)?(?:\bvolatile\s+)?\b__shared__\b([^;]*);")
_ALIGNMENT = re.compile(r"(?:alignas|__align__)\s*\([^)]*\)|\bextern\b")
_DECLARATOR = re.compile(r"(\w+)\s*((?:\[[^\]]*\]\s*)*)$")
_WIDEST_ALIGNMENT = 16


def declared_arrays(source: SourceText, start: int, end: int) -> dict[Variable, CType | None]:
    """In the order of their declarations, if that fills the static shared memory exactly. With their element types."""
    constants = constant_values(source.constants())
    declared = [each for passage in source.passages for each in _declarations(passage.code, constants)]
    fixed = [(name, type, count) for name, type, count in declared if count != 0]
    found: dict[Variable, CType | None] = {}
    offset = start
    for name, type, count in fixed:
        if type is None or count is None:
            return {Variable(name, start, end - start): type} if len(declared) == 1 else {}
        offset += -offset % type.size
        found[Variable(name, offset, count * type.size)] = type
        offset += count * type.size
    if not 0 <= max(end, start) - offset < _WIDEST_ALIGNMENT:
        return {}
    dynamic = [(name, type) for name, type, count in declared if count == 0]
    return found | {Variable(name, offset + -offset % _WIDEST_ALIGNMENT, 0): type for name, type in dynamic[:1]}


def _declarations(code: str, constants: Mapping[str, int]) -> Iterator[tuple[str, CType | None, int | None]]:
    """Each array's name, element and length, which is 0 for dynamic shared memory."""
    for found in _DECLARATION.finditer(code):
        type = None
        for position, text in enumerate(_ALIGNMENT.sub("", found[2]).split(",")):
            if declarator := _DECLARATOR.search(text.strip()):
                type = declared_type(text.strip()[: declarator.start()]) if position == 0 else type
                sizes = [
                    value_of(each, constants) if each.strip() else 0 for each in re.findall(r"\[(.*?)\]", declarator[2])
                ]
                yield declarator[1], type, None if None in sizes else math.prod(each or 0 for each in sizes)
