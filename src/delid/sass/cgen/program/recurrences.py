"""Finds chains in which each value comes from the last by the same few operations, as in an unrolled hash."""

from collections import Counter
from collections.abc import Callable, Hashable, Iterator, Sequence
from itertools import pairwise

from delid.sass.ir.primitives import Op
from delid.sass.ssa.values import Value

_LONGEST_STEP, _FEWEST_STEPS, _FEWEST_OPERATIONS = 24, 4, 8


def recurrences(
    values: Sequence[Value], reads: Callable[[Value], Sequence[Value]], can_be_named: Callable[[Value], bool]
) -> Iterator[list[Value]]:
    """For each, the value before the first step and that after each. `values` has operands before their users."""
    depth: dict[Value, int] = {}
    deepest: dict[Value, Value] = {}
    uses = Counter(operand for value in values for operand in reads(value))
    for value in values:
        # An address leads to a load, but is no earlier step of it.
        operands = [each for each in reads(value) if each in depth] if value.op is not Op.LOAD else []
        depth[value] = 1 + max(map(depth.__getitem__, operands), default=0)
        if operands:
            deepest[value] = max(operands, key=depth.__getitem__)
    for last in reversed(values):
        chain = [last]
        while chain[-1] in deepest:
            chain.append(deepest.pop(chain[-1]))
        for start, stop, length in _repeats([_operation(*pair, reads) for pair in pairwise(chain)]):
            ends = (at for at in range(start, start + length) if can_be_named(chain[at]))
            end = max(ends, key=lambda at: uses[chain[at + length]] > 1, default=None)
            if end is not None:
                yield chain[end : stop + 1 : length][::-1]


def _operation(value: Value, earlier: Value, reads: Callable[[Value], Sequence[Value]]) -> Hashable:
    return value.op, value.type, value.attr, frozenset(each.op for each in reads(value) if each is not earlier)


def _repeats(operations: list[Hashable]) -> Iterator[tuple[int, int, int]]:
    """The start, the end and the length of a step."""
    start = 0
    while start + _FEWEST_OPERATIONS <= len(operations):
        found = [(_end_of_repeats(operations, start, length), length) for length in range(1, _LONGEST_STEP + 1)]
        long = [it for it in found if it[0] - start >= max(_FEWEST_STEPS * it[1], _FEWEST_OPERATIONS)]
        stop, length = max(long, key=lambda each: each[0], default=(start + 1, 0))
        if length:
            yield start, stop, length
        start = stop


def _end_of_repeats(operations: list[Hashable], start: int, length: int) -> int:
    end = start + length
    while end < len(operations) and operations[end] == operations[end - length]:
        end += 1
    return min(end, len(operations))
