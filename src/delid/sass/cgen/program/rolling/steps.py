"""Statements as fixed text with slots: the numbers and the variables in which one repeat may differ from another."""

import re
from collections.abc import Hashable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from delid.sass.cgen.program.tree import Body, If, Jump, Line, Statement, Test, Variable, bodies, parts_of
from delid.sass.cgen.spelling.leaves import COMPONENTS
from delid.sass.cgen.terms import AFTER_NUMBER, BEFORE_NUMBER

_TOKEN = re.compile(
    r'"(?:\\.|[^"\\])*"'
    rf"|(?<={BEFORE_NUMBER})(?P<kept>-?\d+)(?={AFTER_NUMBER})"
    r"|(?:\.|::)\w+|\w+<[\w\s:*,]*>(?=\()|\d+(?:\.\d*)?e[-+]\d+\w*|\d+\.\w*"
    r"|(?P<number>0x[0-9a-f]{1,7}|\d{1,9})\b"
    rf"|(?P<name>\w+)(?:\.(?P<component>[{COMPONENTS}])\b)?"
)


class Number(NamedTuple):
    value: int
    text: str


class Component(NamedTuple):
    """Of the variable before it."""

    value: int


Slot = Number | Component | Variable


class Phrase(NamedTuple):
    """There is a text before and after each slot. A line's target is its first slot."""

    texts: tuple[str, ...]
    slots: tuple[Slot, ...]


def phrase_of(part: Line | Test) -> Phrase:
    variables, text = {each.name: each for each in part.reads}, part.text
    target = part.target if isinstance(part, Line) else None
    texts, end = [""] if target else [], 0
    slots: list[Slot] = [target] if target else []
    for found in _TOKEN.finditer(text):
        if found["kept"] or found["number"]:
            slots.append(Number(int(found[0], 0), found[0]))
        elif found["name"] in variables:
            slots.append(variables[found["name"]])
        else:
            continue
        texts.append(text[end : found.start()])
        end = found.end()
        if found["component"]:
            texts.append("")
            slots.append(Component(COMPONENTS.index(found["component"])))
    return Phrase((*texts, text[end:]), tuple(slots))


@dataclass(frozen=True, eq=False)
class Step:
    statement: Statement
    phrases: tuple[Phrase, ...]
    """Of its `parts_of`."""
    bodies: tuple[list["Step"], ...]

    @cached_property
    def slots(self) -> tuple[Slot, ...]:
        return tuple(slot for phrase in self.phrases for slot in phrase.slots)

    @cached_property
    def shape(self) -> Hashable:
        """Without its bodies. What cannot stand in a loop has a shape that nothing else has."""
        statement = self.statement
        if statement == Jump("return"):
            return statement
        if not isinstance(statement, Line | If):
            return self
        has_target = isinstance(statement, Line) and statement.target is not None
        kinds = tuple(slot.type if isinstance(slot, Variable) else type(slot).__name__ for slot in self.slots)
        return isinstance(statement, If), has_target, self.phrases[0].texts, kinds

    @property
    def target(self) -> Variable | None:
        return self.statement.target if isinstance(self.statement, Line) else None

    def within(self) -> Iterator["Step"]:
        """Itself, and all at any depth."""
        yield self
        for body in self.bodies:
            for step in body:
                yield from step.within()


def steps_of(body: Body) -> list[Step]:
    return [Step(each, tuple(map(phrase_of, parts_of(each))), tuple(map(steps_of, bodies(each)))) for each in body]
