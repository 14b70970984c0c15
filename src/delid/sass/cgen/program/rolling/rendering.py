"""Turns nests back into statements."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Protocol

from delid.sass.cgen.program.parts import DISTANCE
from delid.sass.cgen.program.rolling.arrays import Places, RegisterArray
from delid.sass.cgen.program.rolling.layouts import shapes_of, subscripts
from delid.sass.cgen.program.rolling.nests import Index, Nest, nests_in
from delid.sass.cgen.program.rolling.steps import Component, Number, Phrase
from delid.sass.cgen.program.tree import (
    Body,
    Line,
    Repeat,
    Statement,
    Test,
    Variable,
    parts_of,
    with_bodies,
    with_parts,
)
from delid.sass.cgen.spelling.leaves import COMPONENTS
from delid.sass.cgen.terms import AFTER_NUMBER, BEFORE_NUMBER, tidied

_ZEROS = ("0", "0.0f", "0.0", "false")
_LOOSE_BEFORE, _LOOSE_AFTER = (
    ("[", "(", ", ", " + ", ":", BEFORE_NUMBER),
    ("]", ")", ",", " + ", ";", ":", AFTER_NUMBER),
)


class Namer(Protocol):
    def name(self, variable: Variable, is_array: bool) -> str: ...

    def counters(self) -> Sequence[str]:
        """Names that no variable has."""


def rendered(nests: list[Nest], places: Places, namer: Namer | None) -> tuple[Body, Mapping[Variable, str]]:
    """With no namer, variables keep their names."""
    renderer = _Renderer(nests, places, namer)
    return renderer.body(nests), {variable: renderer.text_of(variable) for variable in renderer.variables}


class _Renderer:
    def __init__(self, nests: list[Nest], places: Places, namer: Namer | None) -> None:
        self._shapes = shapes_of(nests, places)
        self._places = {variable: place for variable, place in places.items() if place[0] in self._shapes}
        steps = (step for nest, _ in nests_in(nests) for step in nest.steps)
        self.variables = dict.fromkeys(each for step in steps for each in step.slots if isinstance(each, Variable))
        self._new: dict[Variable | RegisterArray, Variable] = {}
        for variable in self.variables:
            if (owner := self._owner(variable)) not in self._new:
                shape = self._shapes[owner] if isinstance(owner, RegisterArray) else ()
                name = namer.name(variable, bool(shape)) if namer else variable.name
                self._new[owner] = Variable(name, variable.type, shape)
        if namer:
            _name_counters(nests, namer.counters())

    def _owner(self, variable: Variable) -> Variable | RegisterArray:
        return self._places[variable][0] if variable in self._places else variable

    def text_of(self, variable: Variable, index: Index | None = None) -> str:
        new = self._new[self._owner(variable)]
        if not new.shape:
            return new.name
        places = list(subscripts(index or Index(self._places[variable][1]), new.shape))
        return new.name + "".join(f"[{each}]" for each in reversed(places))

    def body(self, nests: Sequence[Nest]) -> Body:
        return tuple(self._cleared(nest) or self._statement(nest) for nest in nests)

    def _cleared(self, nest: Nest) -> Line | None:
        """A loop that only sets a whole array to zero."""
        counters = []
        while nest.counter and len(nest.bodies[0]) == 1:
            counters.append(nest.counter)
            (nest,) = nest.bodies[0]
        line = nest.steps[0].statement if counters and nest.steps else None
        if not (isinstance(line, Line) and line.target and all(_is_zero(step.statement) for step in nest.steps)):
            return None
        array, rounds = self._new[self._owner(line.target)], math.prod(each.count for each in counters)
        is_whole = len({step.target for step in nest.steps[:rounds]}) == math.prod(array.shape) > 1
        return Line("{}", target=array, is_pure=True) if is_whole else None

    def _statement(self, nest: Nest) -> Statement:
        bodies = [self.body(body) for body in nest.bodies]
        if nest.counter:
            return Repeat(nest.counter.head, bodies[0])
        first, indices = nest.steps[0], iter(nest.indices)
        alike = zip(*(parts_of(step.statement) for step in nest.steps), strict=True)
        parts = [self._part(own, phrase, indices) for own, phrase in zip(alike, first.phrases, strict=True)]
        return with_parts(with_bodies(first.statement, bodies), parts)

    def _part(self, alike: Sequence[Line | Test], phrase: Phrase, indices: Iterator[Index]) -> Line | Test:
        first, pieces = alike[0], [phrase.texts[0]]
        for slot, following in zip(phrase.slots, phrase.texts[1:], strict=True):
            index = next(indices)
            if isinstance(slot, Component):
                whole = pieces[-2]
                pieces[-2:] = [f"(&{whole}.x)[{index}]" if index.terms else f"{whole}.{COMPONENTS[index.start]}"]
            elif isinstance(slot, Number):
                pieces.append(_number(index, pieces[-1], following) if index.terms else slot.text)
            else:
                pieces.append(self.text_of(slot, index))
            pieces.append(following)
        target = first.target if isinstance(first, Line) else None
        read = phrase.slots[1:] if target else phrase.slots
        reads = frozenset(self._new[self._owner(each)] for each in read if isinstance(each, Variable))
        values, text = (
            frozenset().union(*(each.values for each in alike)),
            tidied("".join(pieces[2 if target else 0 :])),
        )
        if isinstance(first, Test) or target is None:
            return replace(first, text=text, reads=reads, values=values)
        new = self._new[self._owner(target)]
        return replace(first, text=text, reads=reads, values=values, target=new, place=pieces[1][len(new.name) :])


def _is_zero(statement: Statement) -> bool:
    return isinstance(statement, Line) and statement.text in _ZEROS


def _number(index: Index, before: str, after: str) -> str:
    text = str(index)
    stands_free = before.endswith(_LOOSE_BEFORE) and after.startswith(_LOOSE_AFTER)
    return text if stands_free or text.isidentifier() or text.startswith("(") else f"({text})"


def _name_counters(nests: Sequence[Nest], free: Sequence[str]) -> None:
    """`k` is for a loop that goes over the same array again in each round, as a product's does."""
    for nest, around in nests_in(nests):
        if (counter := nest.counter) is None:
            continue
        inside = [each for each, _ in nests_in([nest])]
        indices = (index for each in inside for index in each.indices)
        uses = {(index.start, stride) for index in indices for own, stride in index.terms if own is counter}
        if len(uses) == 1 and isinstance((only := uses.pop())[1], str):
            counter.doubling = only
        targets = [each.indices[0] for each in inside if each.steps and each.steps[0].target]
        is_reduction = bool(targets) and all(counter not in dict(each.terms) for each in targets)
        best = DISTANCE if counter.doubling else "k" if is_reduction else None
        outer = {each.counter.name for each in around if each.counter}
        counter.name = min((name for name in free if name not in outer), key=lambda name: name != best)
