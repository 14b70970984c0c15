"""Finds the operators whose own error reaches an output, and not those that only pass it on."""

import bisect
from collections import ChainMap, Counter
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache
from typing import Any

from delid.ane.check.distance import FP16_MAX, Tensors, as_read, distance, farthest
from delid.ane.check.layers import Layer, Survey
from delid.ane.check.reference import Reference

_NEGLIGIBLE = 1e-3
"""About what fp16 rounding adds anyway."""
_TRACED_OF_A_KIND = 3
_SHARE_OF_A_CULPRIT = 1 / 3


@dataclass(frozen=True)
class Suspect:
    layer: Layer
    is_culprit: bool
    impact: float | None
    """The error of the outputs if it alone ran on the ANE; None if it was judged by others like it."""


def overflows(layer: Layer) -> bool:
    out_of_range = max(layer.error.largest, layer.largest_input) > FP16_MAX
    return out_of_range or layer.saturated > 0 or layer.overflows_inside


def find_suspects(reference: Reference, survey: Survey, output_error: float, tolerance: float) -> list[Suspect]:
    """The operators that add more error than the tolerance, in the order that they run."""
    suspects = list(_by_own_error(reference, survey, output_error > tolerance, tolerance))
    if output_error > tolerance and not any(suspect.is_culprit for suspect in suspects):
        suspects += _by_bisection(reference, survey, tolerance)
    return suspects


def _by_own_error(reference: Reference, survey: Survey, outputs_are_wrong: bool, tolerance: float) -> Iterator[Suspect]:
    culprits: Counter[tuple[str, bool]] = Counter()
    for layer in survey.layers:
        is_overflow = overflows(layer)
        if layer.distance.worst <= tolerance or layer.error.inherits or not (is_overflow or outputs_are_wrong):
            continue
        kind = layer.operator.kind, is_overflow
        if culprits[kind] >= _TRACED_OF_A_KIND:  # Each trace may cost a pass through the model.
            yield Suspect(layer, True, None)
            continue
        impact = _impact(reference, survey.exact, layer)
        is_culprit = impact > (_NEGLIGIBLE if is_overflow else tolerance)
        culprits[kind] += is_culprit
        yield Suspect(layer, is_culprit, impact)


def _impact(reference: Reference, exact: Tensors, layer: Layer) -> float:
    """Follow the layer's results through the rest of the model in fp32, for as long as they make a difference."""
    outputs = reference.graph.outputs
    changed = {name: value if name in outputs else as_read(value) for name, value in layer.results.items()}
    tensors = ChainMap(changed, dict(exact))
    for operator in reference.operators[reference.operators.index(layer.operator) + 1 :]:
        if not changed.keys().isdisjoint(operator.inputs):
            for name, value in reference.run(operator, tensors).items():
                if distance(value, exact[name]).worst > _NEGLIGIBLE / 10:
                    changed[name] = as_read(value)
    return farthest(tensors, exact, outputs).worst


def _by_bisection(reference: Reference, survey: Survey, tolerance: float) -> list[Suspect]:
    """Move the border between the ANE and fp32 until the outputs break.

    This finds an error that is small where it arises and is magnified later, such as one row that underflows.
    """

    @cache
    def error_with(count: int) -> float:
        start = reference.operators.index(survey.layers[count - 1].operator) + 1 if count else len(reference.operators)
        tensors: dict[str, Any] = dict(survey.carried if count else survey.exact)
        for operator in reference.operators[start:]:
            tensors |= reference.run(operator, tensors)
        return farthest(tensors, survey.exact, reference.graph.outputs).worst

    final = min(error_with(len(survey.layers)), 1.0)
    count = bisect.bisect_left(range(len(survey.layers)), final / 2, key=error_with)
    if count == 0:
        return []
    jump = error_with(count) - error_with(count - 1)
    is_decisive = jump > max(tolerance, _SHARE_OF_A_CULPRIT * final)
    return [Suspect(survey.layers[count - 1], True, jump)] if is_decisive else []
