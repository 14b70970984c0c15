"""A model's operators as a tree of its modules, with repeats of one block folded together."""

import re
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

from delid.ane.compiler.placement import Operator

_LONGEST_BLOCK = 400
_DEEPEST = 24
_FEWEST_FOLDED = 7
"""The operators that a fold must hide."""
_DOT_BEFORE_A_NAME = re.compile(r"\.(?!\d)")


@dataclass(frozen=True, eq=False)
class Module:
    """An operator, a module, or several like blocks in a row."""

    name: str
    parts: tuple["Module", ...] = ()
    operator: Operator | None = None
    is_repeat: bool = False
    """Its parts have the same operators, of the same shapes, on the same devices."""

    @cached_property
    def operators(self) -> tuple[Operator, ...]:
        return (self.operator,) if self.operator else tuple(each for part in self.parts for each in part.operators)

    @cached_property
    def form(self) -> Hashable:
        return tuple((each.kind, each.shapes, each.device, each.reason and each.reason.code) for each in self.operators)

    def unrepeated(self) -> Iterator[Operator]:
        """Its operators, with only the first of each run of like blocks."""
        yield from [self.operator] if self.operator else ()
        for part in self.parts[:1] if self.is_repeat else self.parts:
            yield from part.unrepeated()


def module_tree(operators: Sequence[Operator]) -> tuple[Module, ...]:
    """Where the file names no modules, only the repeats give it a structure."""
    return _level([(_path(each), each) for each in operators if each.device != "folded"])


def _path(operator: Operator) -> list[str]:
    if operator.module:
        *modules, name = *_DOT_BEFORE_A_NAME.split(operator.module), operator.name
    else:
        *modules, name = list(filter(None, operator.name.split("/"))) or [operator.name]
    return [*modules[:_DEEPEST], name]


def _level(paths: Sequence[tuple[Sequence[str], Operator]]) -> tuple[Module, ...]:
    groups: dict[str | int, list[tuple[Sequence[str], Operator]]] = {}
    for place, (path, operator) in enumerate(paths):
        groups.setdefault(path[0] if len(path) > 1 else place, []).append((path, operator))
    return tuple(_folded([_module(each) for each in groups.values()]))


def _module(paths: Sequence[tuple[Sequence[str], Operator]]) -> Module:
    """A module with a single part is one with it."""
    (name, *rest), operator = paths[0]
    if not rest:
        return Module(name, operator=operator)
    parts = _level([(path[1:], each) for path, each in paths])
    only = parts[0]
    return (
        Module(name, parts) if parts[1:] else Module(f"{name}/{only.name}", only.parts, only.operator, only.is_repeat)
    )


def _folded(modules: Sequence[Module]) -> Iterator[Module]:
    numbers: dict[Hashable, int] = {}
    forms, start = [numbers.setdefault(each.form, len(numbers)) for each in modules], 0
    while start < len(modules):
        length, times = _best_repeat(forms, start)
        blocks = [modules[start + at * length : start + (at + 1) * length] for at in range(times)]
        if (times - 1) * sum(len(each.operators) for each in blocks[0]) >= _FEWEST_FOLDED:
            parts = tuple(block[0] if length == 1 else Module(_span(block), tuple(_folded(block))) for block in blocks)
            yield Module(_span([blocks[0][0], blocks[-1][-1]]), parts, is_repeat=True)
            start += length * times
        else:
            yield modules[start]
            start += 1


def _best_repeat(forms: Sequence[int], start: int) -> tuple[int, int]:
    """The length and the count of the repeat from here that saves the most."""
    best = 1, 1
    for length in range(1, min(_LONGEST_BLOCK, (len(forms) - start) // 2) + 1):
        if forms[start + length] == forms[start]:
            block, times = forms[start : start + length], 1
            while forms[start + times * length : start + (times + 1) * length] == block:
                times += 1
            best = max(best, (length, times), key=lambda each: each[0] * (each[1] - 1))
    return best


def _span(modules: Sequence[Module]) -> str:
    return f"{modules[0].name} … {modules[-1].name}"
