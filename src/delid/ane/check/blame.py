"""Finds the operators whose own error reaches an output, and not those that only pass it on."""

from collections import ChainMap, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from delid.ane.check.distance import FP16_MAX, Distance, Tensors, as_read, distance, farthest
from delid.ane.check.layers import Isolate, Layer, Scene, Survey
from delid.ane.check.reference import Reference
from delid.ane.compiler.placement import Operator
from delid.core.progress import Progress

_NEGLIGIBLE = 1e-3
"""About what fp16 rounding adds anyway."""
_TRACED_OF_A_KIND = 3
"""A trace may cost two passes through the model, and a model repeats its blocks."""
_SHARE_OF_A_CULPRIT = 1 / 3


@dataclass(frozen=True)
class Suspect:
    layer: Layer
    exact: Tensors
    """Holds its inputs and results in fp32."""
    is_culprit: bool
    impact: Distance | None = None
    """The error of the outputs if it alone ran on the ANE; None if that was not traced."""


def overflows(layer: Layer) -> bool:
    out_of_range = max(layer.error.largest, layer.largest_input) > FP16_MAX
    return out_of_range or layer.saturated > 0 or layer.overflows_inside


def trace_suspects(
    reference: Reference, scenes: Sequence[Scene], tolerance: float, progress: Progress
) -> Iterator[Suspect]:
    """Judge layers with a large error of their own by what it does to the outputs. Any overflow there counts."""
    traced: dict[tuple[str, bool], list[Suspect]] = defaultdict(list)
    for done, scene in enumerate(scenes):
        progress("tracing errors", done, len(scenes))
        layer, is_overflow = scene.layer, overflows(scene.layer)
        alike = traced[layer.operator.kind, is_overflow]
        cleared = [each for each in alike if not each.is_culprit and each.layer.distance.worst >= layer.distance.worst]
        if sum(each.is_culprit for each in alike) >= _TRACED_OF_A_KIND:
            yield Suspect(layer, scene.exact, True)
        elif is_overflow or len(cleared) < _TRACED_OF_A_KIND:
            impact = _impact(reference, scene)
            is_culprit = impact.worst > _NEGLIGIBLE if is_overflow else impact.judged > tolerance
            alike.append(Suspect(layer, scene.exact, is_culprit, impact))
            yield alike[-1]


def _impact(reference: Reference, scene: Scene) -> Distance:
    """Follow the layer's results through the rest of the model in fp32, for as long as they make a difference."""
    outputs, first = reference.graph.outputs, scene.layer.operator
    exact = dict(scene.exact)
    changed = {name: value if name in outputs else as_read(value) for name, value in scene.results.items()}
    for operator in reference.operators[reference.operators.index(first) + 1 :]:
        if not changed:
            break
        exact |= reference.run(operator, exact)
        if not changed.keys().isdisjoint(operator.inputs):
            for name, value in reference.run(operator, ChainMap(changed, exact)).items():
                if distance(value, exact[name]).worst > _NEGLIGIBLE / 10:
                    changed[name] = as_read(value)
        reference.forget(operator, exact, changed)
    return farthest(changed, exact, changed.keys() & outputs)


def bisect_for_culprit(
    reference: Reference, feed: Tensors, isolate: Isolate, survey: Survey, tolerance: float, progress: Progress
) -> Suspect | None:
    """Run the model's start on the ANE and the rest in fp32, and move the border until the outputs break.

    This finds an error that is small where it arises and is magnified later, such as one row that underflows.
    """
    operators, outputs = reference.operators, reference.graph.outputs

    def advance(tensors: Tensors, steps: Sequence[Operator], on_ane: bool) -> dict[str, Any]:
        live = dict(tensors)
        for operator in steps:
            live |= isolate(operator).run(live) if on_ane and operator.tasks else reference.run(operator, live)
            reference.forget(operator, live)
        return live

    final = farthest(survey.carried, survey.exact, outputs).judged
    low, high, errors, at_low = 0, len(operators), [0.0, final], reference.start(feed)
    while high - low > 1:
        progress("bisecting", len(operators) - (high - low), len(operators))
        middle = (low + high) // 2
        at_middle = advance(at_low, operators[low:middle], on_ane=True)
        error = farthest(advance(at_middle, operators[middle:], on_ane=False), survey.exact, outputs).judged
        if error > min(final, 1) / 2:
            high, errors[1] = middle, error
        else:
            low, errors[0], at_low = middle, error, at_middle
    layer = next((layer for layer in survey.layers if layer.operator is operators[low]), None)
    if layer is None or errors[1] - errors[0] <= max(tolerance, _SHARE_OF_A_CULPRIT * min(final, 1)):
        return None
    exact = advance(reference.start(feed), operators[:low], on_ane=False)
    return Suspect(layer, exact | reference.run(layer.operator, exact), True)
