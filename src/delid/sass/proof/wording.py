"""The sentences of a proof."""

from collections.abc import Iterable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from delid.core.words import joined, listed
from delid.sass.ir.numbers import decode
from delid.sass.proof.pair import Element, Pair, bits_of, type_of
from delid.sass.proof.reals.reading import Reader
from delid.sass.proof.result import Difference
from delid.sass.proof.symbolic.memory import Facts
from delid.sass.proof.trials import Trial

_MOST_LISTED = 6


def assumptions_of(pair: Pair) -> list[str]:
    found = ["The arrays are aligned as `cudaMalloc` aligns them, and overlap only as the arguments do."]
    if pair.given:
        found.append(f"The contents of {joined(sorted(pair.given))} are as given.")
    if others := [name for name in pair.arrays if name not in pair.compared]:
        found.append(f"What is left in {joined(others)} does not matter.")
    return found


def assumptions_from(facts: Iterable[Facts]) -> list[str]:
    facts, found = list(facts), ["The lanes of a warp run together wherever their paths have met."]
    if any(each.has_free_addresses for each in facts):
        found.append("An index that is read from an array stays inside the array that it indexes.")
    if variables := sorted({name for each in facts for name in each.variables}):
        found.append(
            f"Both kernels find {joined(variables)} as initialised, or else with the same contents,"
            " and what they leave there does not matter."
        )
    return found


def assumptions_over(reader: Reader) -> list[str]:
    found = ["Over the reals, inputs are finite, nothing rounds or overflows, and both results are defined."]
    if reader.named:
        readings = (
            f"{np.float32(value) if np.float32(value) == value else value!s} for {reading}"
            for value, reading in reader.named.items()
        )
        found.append(f"These constants stand for the numbers that round to them: {listed(readings, 2 * _MOST_LISTED)}.")
    if reader.reals.ignores_largest:
        found.append("No value lies beyond the largest float.")
    return found


def difference_at(pair: Pair, trial: Trial, element: Element) -> Difference:
    old, new = (_shown(each[element.array], element.number) for each in trial.outputs)
    if old == new:
        old, new = (f"{old} ({bits:#x})" for bits in trial.results(element))
    free = {name: np.flatnonzero(bits_of(array)) for name, array in trial.inputs.items() if name not in pair.given}
    settings = [
        f"{pair.name_of(Element(name, index))} = {_shown(trial.inputs[name], index)}"
        for name, indices in free.items()
        for index in indices[:_MOST_LISTED].tolist()
    ]
    more = sum(map(len, free.values())) - len(settings[:_MOST_LISTED])
    input = ", ".join(settings[:_MOST_LISTED]) + (f", {more:,} more that are not zero" if more else "")
    return Difference(
        pair.name_of(element),
        old,
        new,
        sum(map(len, trial.differing.values())),
        f"{input}, and zeros elsewhere" if input else "all zeros",
    )


def reason_for(difference: Difference) -> str:
    values = f"{difference.old} in the old kernel and {difference.new} in the new"
    return f"{difference.element} is {values}, on {difference.input}"


def _shown(array: NDArray[Any], index: int) -> str:
    if not type_of(array).is_float:
        return hex(array[index]) if array.dtype.kind == "u" and int(array[index]) > 1 << 16 else str(array[index])
    return str(array[index]) if array.dtype.kind == "f" else f"{decode(type_of(array), int(bits_of(array)[index])):.6g}"
