"""Finds statements in a row that repeat, with numbers that move on by fixed steps."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from typing import Literal

from delid.sass.cgen.program.rolling.arrays import Places
from delid.sass.cgen.program.rolling.steps import Step
from delid.sass.cgen.program.tree import Variable

Stride = int | Literal["<<", ">>"]
"""What a number grows by in each round, or that it doubles or halves."""

_LONGEST_BODY = 96
_HEAVY = 4
"""The statements from which a body is worth a loop of two."""


@dataclass(frozen=True, eq=False)
class Item:
    """A statement or a loop. Two with the same key differ only in their numbers."""

    key: int
    numbers: tuple[int, ...]
    """Of its own slots and then of its bodies; for a loop, those of the first round."""
    weight: int
    """The statements that it stands for."""
    bodies: Sequence[list["Item"]]
    """For a loop, its rounds."""
    step: Step | None = None
    strides: tuple[Stride, ...] = ()


class Folder:
    def __init__(self, places: Places) -> None:
        self._places = places
        self._keys: dict[Hashable, int] = {}

    def _key(self, *parts: Hashable) -> int:
        return self._keys.setdefault(parts, len(self._keys))

    def item(self, step: Step, bodies: list[list[Item]]) -> Item:
        places = [self._places.get(it, (it, 0)) if isinstance(it, Variable) else (None, it.value) for it in step.slots]
        inner = [item for body in bodies for item in body]
        key = self._key(step.shape, *(it for it, _ in places), *(tuple(item.key for item in body) for body in bodies))
        numbers = *(number for _, number in places), *_numbers(inner)
        return Item(key, numbers, 1 + sum(item.weight for item in inner), bodies, step)

    def folded(self, items: list[Item]) -> list[Item]:
        """The innermost loops first."""
        length = 1
        while length <= min(_LONGEST_BODY, len(items) // 2):
            shorter = self._with_loops(items, length)
            items, length = shorter, 1 if len(shorter) < len(items) else length + 1
        return items

    def _with_loops(self, items: list[Item], length: int) -> list[Item]:
        keys, at = [item.key for item in items], 0
        result: list[Item] = []
        while at < len(items):
            is_repeated = keys[at : at + length] == keys[at + length : at + 2 * length]
            loop = self._loop_at(items, at, length) if is_repeated else None
            if loop and len(loop.bodies) == 2 and not self._is_sound_pair(loop, items, at, result):
                loop = None
            result.append(loop or items[at])
            at += length * len(loop.bodies) if loop else 1
        return result

    def _is_sound_pair(self, pair: Item, items: list[Item], at: int, before: list[Item]) -> bool:
        """Any two numbers make a progression. So a pair must not rob a longer loop, and a small one needs a twin."""
        length = len(pair.bodies[0])
        if (longer := self._loop_at(items, at + length, length)) and len(longer.bodies) > 2:
            return False
        twins = [*before[-1:], *filter(None, [self._loop_at(items, at + 2 * length, length)])]
        is_nest = length == 1 and pair.bodies[0][0].step is None
        return is_nest or pair.weight >= 2 * _HEAVY or any(each.key == pair.key for each in twins)

    def _loop_at(self, items: list[Item], start: int, length: int) -> Item | None:
        keys = [item.key for item in items[start : start + length]]
        rounds: list[list[Item]] = []
        numbers: list[tuple[int, ...]] = []
        strides: tuple[Stride, ...] = ()
        for at in range(start, len(items) - length + 1, length):
            if [item.key for item in items[at : at + length]] != keys:
                break
            numbers.append(_numbers(items[at : at + length]))
            if len(numbers) in (2, 3):
                strides = tuple(map(_stride, *numbers[:3])) if len(numbers) == 2 else _refined(strides, numbers)
            if len(numbers) > 1 and numbers[-1] != tuple(map(_next, numbers[-2], strides)):
                strides = strides if len(numbers) > 3 else tuple(map(_stride, *numbers[:2]))
                break
            rounds.append(items[at : at + length])
        if len(rounds) < 2:
            return None
        # A loop around this one cannot move a number that doubles.
        fixed = tuple(number for number, stride in zip(numbers[0], strides, strict=True) if isinstance(stride, str))
        key = self._key(tuple(keys), len(rounds), strides, fixed)
        return Item(key, numbers[0], sum(item.weight for each in rounds for item in each), rounds, None, strides)


def _numbers(items: Sequence[Item]) -> tuple[int, ...]:
    return items[0].numbers if len(items) == 1 else tuple(number for item in items for number in item.numbers)


def _stride(first: int, second: int) -> Stride:
    return second - first


def _refined(strides: tuple[Stride, ...], numbers: list[tuple[int, ...]]) -> tuple[Stride, ...]:
    """By the third round."""
    return tuple(
        "<<" if 0 < 4 * first == 2 * second == third else ">>" if 0 < first == 2 * second == 4 * third else stride
        for stride, first, second, third in zip(strides, *numbers, strict=True)
    )


def _next(number: int, stride: Stride) -> int:
    return number + stride if isinstance(stride, int) else number << 1 if stride == "<<" else number >> 1
