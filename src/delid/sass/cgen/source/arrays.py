"""`__shared__` arrays, which a cubin does not name, from their declarations."""

import math
import re
from collections.abc import Iterator, Mapping
from typing import NamedTuple

from delid.sass.cgen.c_types import CType, declared_type
from delid.sass.code import Variable
from delid.sass.source.arithmetic import constant_values, value_of
from delid.sass.source.statements import SourceText

_DECLARATION = re.compile(r"\b__shared__\b([^;]*);")
_QUALIFIER = re.compile(r"(?:alignas|__align__)\s*\([^)]*\)|\bextern\b")
_DECLARATOR = re.compile(r"(\w++)\s*+((?:\[[^\]]*+\]\s*+)*+)$")
_WIDEST_ALIGNMENT = 16
_LONGEST_DECLARATION = 400


class Declared(NamedTuple):
    name: str
    element: CType | None
    shape: tuple[int, ...] | None
    """(0,) for dynamic shared memory. None if a length is not a plain constant."""
    note: str = ""
    """How it is laid out, for one that no source declares."""


def declared_arrays(source: SourceText, start: int, end: int) -> dict[Variable, Declared]:
    """In the order of their declarations, if that fills the static shared memory exactly."""
    constants = constant_values(source.constants())
    declared = [each for passage in source.passages for each in _declarations(passage.code, constants)]
    found: dict[Variable, Declared] = {}
    offset = start
    for each in (each for each in declared if each.shape != (0,)):
        if each.element is None or each.shape is None:
            return {Variable(each.name, start, end - start): each} if len(declared) == 1 else {}
        offset += -offset % each.element.size
        size = math.prod(each.shape) * each.element.size
        found[Variable(each.name, offset, size)] = each
        offset += size
    if not 0 <= max(end, start) - offset < _WIDEST_ALIGNMENT:
        return {}
    dynamic = [each for each in declared if each.shape == (0,)]
    return found | {Variable(each.name, offset + -offset % _WIDEST_ALIGNMENT, 0): each for each in dynamic[:1]}


def _declarations(code: str, constants: Mapping[str, int]) -> Iterator[Declared]:
    for found in _DECLARATION.finditer(code):
        element = None
        for position, text in enumerate(_QUALIFIER.sub("", found[1][:_LONGEST_DECLARATION]).split(",")):
            if declarator := _DECLARATOR.search(text.strip()):
                element = declared_type(text.strip()[: declarator.start()]) if position == 0 else element
                lengths = [value_of(each.strip() or "0", constants) for each in re.findall(r"\[(.*?)\]", declarator[2])]
                shape = tuple(each for each in lengths if each is not None)
                yield Declared(declarator[1], element, shape if len(shape) == len(lengths) else None)
