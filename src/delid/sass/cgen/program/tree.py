"""Structured statements, whose expressions are already text."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, cast

from delid.sass.ssa.values import Value


class Written(NamedTuple):
    """A line of text, and the values that it computes."""

    text: str
    values: frozenset[Value] = frozenset()


@dataclass(frozen=True)
class Variable:
    name: str
    type: str
    shape: tuple[int, ...] = ()
    """Of an array."""


@dataclass(frozen=True)
class Line:
    """`target = text;`, or with no target the whole statement."""

    text: str
    reads: frozenset[Variable] = frozenset()
    target: Variable | None = None
    is_pure: bool = False
    """It touches no memory and no other thread."""
    is_convergent: bool = False
    """Threads must reach it together, so it may not be copied into two branches."""
    values: frozenset[Value] = field(default=frozenset(), compare=False)
    place: str = ""
    """The subscripts of a target that is an array. With none, it is set to zeros."""
    as_operand: tuple[str, ...] = field(default=(), compare=False)
    """For a load that may be written where it is used: its text, and then that of each element of a vector."""


@dataclass(frozen=True)
class Test:
    text: str
    opposite: str
    reads: frozenset[Variable]
    values: frozenset[Value]
    operator: str = ""
    """`&&` or `||`, if that is what `text` ends up with."""
    block: int | None = None
    """The block that it ends, unless it was joined from several."""
    holds_on_entry: bool = False
    """It closes a loop, and would give "go on" before the first round too."""
    guard: int | None = None
    """The block that makes just that first test, before the loop."""

    def negated(self) -> Test:
        operator = {"&&": "||", "||": "&&", "": ""}[self.operator]
        return replace(self, text=self.opposite, opposite=self.text, operator=operator)

    def both(self, other: Test) -> Test:
        text = " && ".join(f"({each.text})" if each.operator == "||" else each.text for each in (self, other))
        opposite = " || ".join(
            f"({each.opposite})" if each.operator == "||" else each.opposite for each in (self, other)
        )
        return Test(text, opposite, self.reads | other.reads, self.values | other.values, "&&")

    def either(self, other: Test) -> Test:
        return self.negated().both(other.negated()).negated()


@dataclass(frozen=True)
class Jump:
    keyword: str
    """break, continue, return or goto."""
    block: int | None = None


@dataclass(frozen=True)
class Label:
    block: int


@dataclass(frozen=True)
class If:
    test: Test
    then: Body
    otherwise: Body = ()


@dataclass(frozen=True)
class Loop:
    body: Body
    test: Test | None = None
    tests_first: bool = True
    start: Line | None = None
    step: Line | None = None


@dataclass(frozen=True)
class Switch:
    subject: Line
    cases: tuple[tuple[tuple[int, ...], Body], ...]


@dataclass(frozen=True)
class Repeat:
    """A loop that the compiler had unrolled."""

    head: str
    body: Body


Statement = Line | Jump | Label | If | Loop | Switch | Repeat
Body = tuple[Statement, ...]


def bodies(statement: Statement) -> tuple[Body, ...]:
    match statement:
        case If():
            return statement.then, statement.otherwise
        case Loop() | Repeat():
            return (statement.body,)
        case Switch():
            return tuple(body for _, body in statement.cases)
    return ()


def with_bodies(statement: Statement, new: list[Body]) -> Statement:
    match statement:
        case If():
            return If(statement.test, *new)
        case Loop() | Repeat():
            return replace(statement, body=new[0])
        case Switch():
            return Switch(statement.subject, tuple(zip((labels for labels, _ in statement.cases), new, strict=True)))
    return statement


def statements_in(body: Body) -> Iterator[Statement]:
    """At every depth."""
    pending = list(reversed(body))
    while pending:
        statement = pending.pop()
        yield statement
        pending.extend(each for inner in reversed(bodies(statement)) for each in reversed(inner))


def goto_targets(body: Body) -> set[int]:
    return {each.block for each in statements_in(body) if isinstance(each, Jump) and each.block is not None}


def parts_of(statement: Statement) -> tuple[Line | Test, ...]:
    """Its own texts, without its bodies."""
    match statement:
        case Line():
            return (statement,)
        case If():
            return (statement.test,)
        case Loop():
            return tuple(filter(None, (statement.start, statement.test, statement.step)))
        case Switch():
            return (statement.subject,)
    return ()


def with_parts(statement: Statement, new: Sequence[Any]) -> Statement:
    match statement:
        case Line():
            return cast(Line, new[0])
        case If():
            return replace(statement, test=new[0])
        case Loop():
            present = [name for name in ("start", "test", "step") if getattr(statement, name)]
            return replace(statement, **dict(zip(present, new, strict=True)))
        case Switch():
            return replace(statement, subject=new[0])
    return statement


def variables_of(statement: Statement) -> frozenset[Variable]:
    """Those that it reads or sets itself, without its bodies."""
    parts = parts_of(statement)
    targets = frozenset(part.target for part in parts if isinstance(part, Line) and part.target)
    return targets.union(*(part.reads for part in parts))
