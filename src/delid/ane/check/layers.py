"""Runs each operator alone on the ANE, and splits the error that it adds by cause."""

import dataclasses
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from delid.ane.check.distance import FP16_MAX, Distance, Tensors, distance, farthest, is_float, largest, rounded
from delid.ane.check.reference import Reference
from delid.ane.check.results import LayerError
from delid.ane.chips import Chip
from delid.ane.compiler.pipeline import compile_graph
from delid.ane.compiler.placement import Operator
from delid.ane.descriptor import kernel_of
from delid.ane.engine.probe import Probe, TaskTrace
from delid.ane.frontends import Annotations
from delid.ane.program import Program
from delid.core.progress import Progress

PRODUCT_KINDS = ("Conv", "ConvTranspose", "Gemm", "MatMul")

_SHRINK = 64


@dataclass(frozen=True)
class Layer:
    """All that was seen of one operator, run alone on its fp32 inputs."""

    operator: Operator
    error: LayerError
    distance: Distance
    results: Tensors
    """Kept only if they are further from fp32 than the tolerance."""
    saturated: int
    """Results whose accumulator overflowed."""
    overflows_inside: bool
    """Whether it made an infinity from inputs that fp16 can hold."""
    largest_input: float


@dataclass(frozen=True)
class Survey:
    layers: tuple[Layer, ...]
    exact: Tensors
    """Every tensor in fp32."""
    carried: Tensors
    """Every tensor when each operator reads what the ANE gave before it."""


def survey(
    reference: Reference, feed: Tensors, chip: Chip, annotations: Annotations, tolerance: float, progress: Progress
) -> Survey:
    graph = reference.graph
    given = {name: graph.constants[name] for name in graph.outputs if name in graph.constants} | dict(feed)
    exact = {name: reference.widened(name, value) for name, value in given.items()}
    carried = dict(exact)
    spoilt: set[str] = set()
    layers = []
    for done, operator in enumerate(reference.operators):
        progress("checking layers", done, len(reference.operators))
        exact |= reference.run(operator, exact)
        inherits = not spoilt.isdisjoint(operator.inputs)
        if operator.device == "ane" and operator.tasks:
            program = _alone(reference, operator, chip, annotations)
            carried |= _widened(reference, program.run({name: carried[name] for name in operator.inputs}))
            so_far = farthest(carried, exact, operator.outputs).overall
            layers.append(_measure(reference, operator, program, exact, so_far, inherits, tolerance))
        else:
            is_untouched = all(carried[name] is exact[name] for name in operator.inputs)
            carried |= (
                {name: exact[name] for name in operator.outputs} if is_untouched else reference.run(operator, carried)
            )
        if inherits or (operator.device == "ane" and operator.tasks):
            spoilt.update(name for name in operator.outputs if not _fits(exact[name], tolerance))
    return Survey(tuple(layers), exact, carried)


def _fits(value: Any, tolerance: float) -> bool:
    return distance(rounded(value), value).worst <= tolerance


def _alone(reference: Reference, operator: Operator, chip: Chip, annotations: Annotations) -> Program:
    nodes = tuple(reference.nodes_of(operator))
    part = dataclasses.replace(
        reference.graph, nodes=nodes, inputs=operator.inputs, outputs=operator.outputs, folded=()
    )
    return compile_graph(part, chip, Annotations(weight_bits=annotations.weight_bits))


def _widened(reference: Reference, tensors: Tensors) -> dict[str, Any]:
    return {name: reference.widened(name, value) for name, value in tensors.items()}


def _probed(
    reference: Reference, program: Program, feed: Tensors, probe: Probe
) -> tuple[dict[str, Any], Sequence[TaskTrace]]:
    execution = program.trace(feed, probe=probe)
    return _widened(reference, execution.outputs), execution.tasks


def _peak(traces: Sequence[TaskTrace]) -> float | None:
    return max((trace.accumulator.peak for trace in traces if trace.accumulator), default=None)


def _unbounded_peak(program: Program, feed: Tensors) -> float:
    """A sum stops where it overflows. Shrink one operand, and it shows how far it would have gone."""
    name, value = next(iter(feed.items()))
    traces = program.trace({**feed, name: value / _SHRINK}, probe=Probe(statistics=True)).tasks
    return _SHRINK * (_peak(traces) or 0)


def _measure(
    reference: Reference,
    operator: Operator,
    program: Program,
    exact: Tensors,
    carried: float,
    inherits: bool,
    tolerance: float,
) -> Layer:
    feed, names = {name: exact[name] for name in operator.inputs}, operator.outputs
    results, traces = _probed(reference, program, feed, Probe(statistics=True))
    peak, saturated = _peak(traces), sum(trace.accumulator.saturated for trace in traces if trace.accumulator)

    # Take away one peculiarity after another: the accumulator's, then the tables'. Rounding is what remains.
    wide = results
    if peak is not None:
        wide = _probed(reference, program, feed, Probe(wide_accumulator=True))[0]
    if peak is not None and saturated and operator.kind in PRODUCT_KINDS:
        peak = max(peak, _unbounded_peak(program, feed))
    has_table = any(kernel_of(trace.operation).table for trace in traces)
    ideal = reference.run_in_fp16(operator, exact) if has_table else wide

    total = farthest(results, exact, names)
    error = LayerError(
        name=operator.name,
        kind=operator.kind,
        added=total.overall,
        rounding=farthest(ideal, exact, names).overall,
        accumulator=_step(results, wide, exact, names),
        table=_step(wide, ideal, exact, names),
        carried=carried,
        inherits=inherits,
        largest=largest(*(exact[name] for name in names)),
        accumulator_peak=peak,
    )
    inputs_fit = all(np.abs(value).max(initial=0) <= FP16_MAX for value in feed.values() if is_float(value))
    overflows_inside = inputs_fit and any(trace.infinities for trace in traces)
    kept = results if total.worst > tolerance else {}
    return Layer(operator, error, total, kept, saturated, overflows_inside, largest(*feed.values()))


def _step(after: Tensors, before: Tensors, exact: Tensors, names: Sequence[str]) -> float:
    """The size of `after - before`, relative to the exact result."""
    shifted = {}
    for name in names:
        if after[name] is before[name] or not is_float(exact[name]):
            shifted[name] = exact[name]
            continue
        with np.errstate(invalid="ignore"):
            shifted[name] = exact[name] + np.where(
                after[name] == before[name], 0, after[name] - before[name].astype("f8")
            )
    return farthest(shifted, exact, names).overall
