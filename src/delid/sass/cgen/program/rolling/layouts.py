"""What becomes of each array once the loops are known: separate variables again, one variable, or an array's shape."""

import math
from collections.abc import Iterator, Mapping, Sequence
from itertools import pairwise
from typing import NamedTuple

from delid.sass.cgen.program.rolling.arrays import Places, RegisterArray
from delid.sass.cgen.program.rolling.nests import Index, Nest, nests_in
from delid.sass.cgen.program.tree import Variable

Shape = tuple[int, ...]
"""Empty for one variable that holds each element in turn."""


class _Mention(NamedTuple):
    at: Index
    around: tuple[Nest, ...]
    nest: Nest
    is_target: bool


def shapes_of(nests: Sequence[Nest], places: Places) -> Mapping[RegisterArray, Shape]:
    """Of the arrays that a loop goes through."""
    mentions: dict[RegisterArray, list[_Mention]] = {}
    for nest, around in nests_in(nests):
        for step in nest.steps[:1]:
            for at, (slot, index) in enumerate(zip(step.slots, nest.indices, strict=True)):
                if isinstance(slot, Variable) and slot in places:
                    mention = _Mention(index, around, nest, at == 0 and step.target is not None)
                    mentions.setdefault(places[slot][0], []).append(mention)
    return {
        array: () if _is_temporary(own) else _shape(len(array.elements), own)
        for array, own in mentions.items()
        if any(each.at.terms for each in own)
    }


def _is_temporary(mentions: list[_Mention]) -> bool:
    """Whether each round of a loop sets an element before it reads it, and nothing else has the array."""
    first, *others = mentions
    depth = len(first.around)
    return first.is_target and all(
        each.at == first.at
        and each.nest is not first.nest
        and len(each.around) >= depth
        and all(own is other for own, other in zip(each.around, first.around, strict=False))
        for each in others
    )


def _shape(length: int, mentions: list[_Mention]) -> Shape:
    """By the deepest loops that fill it. A row ends where no more indices run across the end than step over it."""
    deepest = max(mentions, key=lambda each: (len(each.at.terms), each.is_target))
    rows = [1]
    for row in sorted(stride for _, stride in deepest.at.terms if isinstance(stride, int) and stride > 1):
        halves = [_split(each.at, row) for each in mentions]
        stepping = sum(bool(each and each[0].terms) for each in halves)
        if length % row == 0 == row % rows[-1] and rows[-1] < row < length and stepping >= halves.count(None) - 1:
            rows.append(row)
    return tuple(longer // shorter for longer, shorter in pairwise([length, *reversed(rows)]))


def _split(index: Index, row: int) -> tuple[Index, Index] | None:
    """The row and the place in it, unless that can run over."""
    terms = [(counter, stride) for counter, stride in index.terms if isinstance(stride, int)]
    within = tuple((counter, stride) for counter, stride in terms if stride % row)
    ends = [[0, (counter.count - 1) * stride] for counter, stride in within]
    least, most = (index.start % row + sum(map(end, ends)) for end in (min, max))
    if len(terms) < len(index.terms) or least < 0 or most >= row:
        return None
    whole = tuple((counter, stride // row) for counter, stride in terms if not stride % row)
    return Index(index.start // row, whole), Index(index.start % row, within)


def subscripts(index: Index, shape: Shape) -> Iterator[str]:
    """From the last."""
    while len(shape) > 1:
        # The fewest of the last dimensions that the index does not run across.
        splits = ((at, _split(index, math.prod(shape[at:]))) for at in range(len(shape) - 1, 0, -1))
        at, halves = next(((at, halves) for at, halves in splits if halves), (0, None))
        if halves is None:
            break
        index, own = halves
        yield from _by_division(str(own), shape[at:])
        shape = shape[:at]
    yield from _by_division(str(index), shape)


def _by_division(flat: str, shape: Shape) -> Iterator[str]:
    flat, row = f"({flat})" if len(shape) > 1 and (" + " in flat or " - " in flat) else flat, 1
    for at, length in reversed(list(enumerate(shape))):
        yield flat + (f" / {row}" if row > 1 else "") + (f" % {length}" if at else "")
        row *= length
