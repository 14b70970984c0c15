"""The loops that are worth keeping, with each slot's number in terms of their counters."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from typing import NamedTuple

from delid.sass.cgen.program.rolling.folding import Item, Stride
from delid.sass.cgen.program.rolling.steps import Step

_FEWEST_STATEMENTS, _FEWEST_IN_A_PAIR = 4, 12


@dataclass(eq=False)
class LoopCounter:
    count: int
    name: str = ""
    doubling: tuple[int, Stride] | None = None
    """Its start and its step, if it does not count from 0 but doubles or halves."""

    @property
    def head(self) -> str:
        """What stands in the parentheses of its `for`."""
        if self.doubling is None:
            return f"int {self.name} = 0; {self.name} < {self.count}; ++{self.name}"
        start, name = self.doubling[0], self.name
        if self.doubling[1] == "<<":
            return f"int {name} = {start}; {name} <= {start << self.count - 1}; {name} *= 2"
        return f"int {name} = {start}; {name} > {start >> self.count}; {name} /= 2"


class Index(NamedTuple):
    start: int
    terms: tuple[tuple[LoopCounter, Stride], ...] = ()

    def __str__(self) -> str:
        for counter, stride in self.terms:
            if isinstance(stride, str):
                return counter.name if counter.doubling else f"({self.start} {stride} {counter.name})"
        parts = [(int(stride), counter.name) for counter, stride in self.terms]
        parts.sort(key=lambda part: (part[0] < 0, -abs(part[0])))
        if self.start or not parts:
            parts.insert(len(parts) if not parts or parts[0][0] > 0 else 0, (self.start, ""))
        text = "".join(
            f" {'-' if factor < 0 else '+'} {' * '.join(filter(None, [name, _shown(abs(factor), name)]))}"
            for factor, name in parts
        )
        return text[3:] if text[1] == "+" else f"-{text[3:]}"


def _shown(factor: int, name: str) -> str:
    return "" if factor == 1 and name else str(factor)


class Nest(NamedTuple):
    """A statement, with all the steps that it stands for; or a loop, with one body."""

    steps: Sequence[Step]
    indices: Sequence[Index]
    """For each slot."""
    bodies: Sequence[list["Nest"]]
    counter: LoopCounter | None = None


def nests_of(items: Iterable[Item]) -> list[Nest]:
    nests: list[Nest] = []
    for item in items:
        if item.step:
            own = list(map(Index, item.numbers[: len(item.step.slots)]))
            nests.append(Nest([item.step], own, [nests_of(body) for body in item.bodies]))
        elif item.weight >= (_FEWEST_STATEMENTS if len(item.bodies) > 2 else _FEWEST_IN_A_PAIR) or _is_nest(item):
            nests.append(_nest([item], map(Index, item.numbers)))
        else:
            nests += nests_of(each for body in item.bodies for each in body)
    return nests


def _is_nest(loop: Item) -> bool:
    return loop.weight >= _FEWEST_STATEMENTS and any(item.step is None for item in loop.bodies[0])


def _nest(alike: list[Item], indices: Iterator[Index]) -> Nest:
    first = alike[0]
    if first.step:
        own = list(islice(indices, len(first.step.slots)))
        bodies = [_body([item.bodies[arm] for item in alike], indices) for arm in range(len(first.bodies))]
        return Nest([item.step for item in alike if item.step], own, bodies)
    counter = LoopCounter(len(first.bodies))
    moving = [
        Index(index.start, (*index.terms, (counter, stride))) if stride else index
        for stride, index in zip(first.strides, indices, strict=False)
    ]
    return Nest((), (), [_body([each for item in alike for each in item.bodies], iter(moving))], counter)


def _body(alike: list[list[Item]], indices: Iterator[Index]) -> list[Nest]:
    return [_nest(list(items), indices) for items in zip(*alike, strict=True)]


def nests_in(nests: Iterable[Nest], around: tuple[Nest, ...] = ()) -> Iterator[tuple[Nest, tuple[Nest, ...]]]:
    """At every depth, each with those that it lies in."""
    for nest in nests:
        yield nest, around
        for body in nest.bodies:
            yield from nests_in(body, (*around, nest))


def has_loops(nests: Iterable[Nest]) -> bool:
    return any(nest.counter for nest, _ in nests_in(nests))
