"""The check from start to end: compile, survey the layers, lay blame, and try the rewrites."""

import dataclasses
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx

from delid.ane.check import known_faults, numerics
from delid.ane.check.blame import find_suspects
from delid.ane.check.constants import constant_findings
from delid.ane.check.distance import Tensors, distance, farthest
from delid.ane.check.fallbacks import fallback_findings
from delid.ane.check.layers import Survey, survey
from delid.ane.check.reference import Reference
from delid.ane.check.results import Check, Repair, Rewrite
from delid.ane.check.rewrites import Edit, apply_edits, find_edits
from delid.ane.chips import Chip, load_chip
from delid.ane.compiler.graph.binding import Shapes
from delid.ane.compiler.graph.model import Graph
from delid.ane.compiler.pipeline import compile_graph, load_graph
from delid.ane.frontends import Annotations, load_model, read_annotations
from delid.ane.program import Program
from delid.core.errors import InputError
from delid.core.findings import Finding, Severity
from delid.core.progress import Progress, silent

DEFAULT_TOLERANCE = 0.02
_SHOWN_OF_A_KIND = 3


def check_model(
    source: Any,
    inputs: Mapping[str, Any] | None = None,
    *,
    chip: str | Chip = "m1",
    shapes: Shapes | None = None,
    tolerance: float = DEFAULT_TOLERANCE,
    progress: Progress = silent,
) -> Check:
    """Check where a model runs and what fp16 does to its constants; with `inputs`, also its numbers.

    `tolerance` is the relative error that an output may have before an operator is blamed for it.
    """
    if not tolerance > 0:
        raise InputError(f"the tolerance must be above 0, not {tolerance}")
    feed = None if inputs is None else {name: np.asarray(value) for name, value in inputs.items()}
    whole_shapes = {name: shape for name, shape in (shapes or {}).items() if isinstance(shape, Sequence)}
    model = load_model(source, shapes=whole_shapes, inputs=feed)
    sizes = {**(shapes or {}), **{name: value.shape for name, value in (feed or {}).items()}}
    job = _Job(load_chip(chip), read_annotations(model), sizes, feed, tolerance, progress)

    check, edits, exact_outputs = _examine(job, model)
    repair = _repair(job, model, list(edits.values()), exact_outputs) if edits else None
    findings = [_with_rewrite(finding, edits.get(finding), repair) for finding in check.findings]
    kinds = {member.name: operator.kind for operator in check.operators for member in operator.nodes}
    return dataclasses.replace(check, findings=tuple(_condensed(findings, kinds)), repair=repair)


@dataclass(frozen=True)
class _Job:
    chip: Chip
    annotations: Annotations
    shapes: Shapes
    feed: Tensors | None
    tolerance: float
    progress: Progress

    def compile(self, model: onnx.ModelProto) -> tuple[Graph, Program]:
        graph = load_graph(model, self.shapes, self.progress)
        # State is compared like any other input and output.
        annotations = dataclasses.replace(self.annotations, states={})
        return graph, compile_graph(graph, self.chip, annotations, self.progress)

    def full_feed(self, shapes: Mapping[str, Any]) -> Tensors:
        """The inputs, with zeros for any state that they leave out."""
        return {name: np.zeros(shapes[name], np.float32) for name in self.annotations.states} | dict(self.feed or {})


def _examine(job: _Job, model: onnx.ModelProto) -> tuple[Check, dict[Finding, Edit], Tensors]:
    """Everything large that this makes is freed when it returns, before the repaired copy is compiled."""
    graph, program = job.compile(model)
    operators = tuple(operator for operator in program.operators if operator.device != "folded")
    reference = Reference(graph, operators)
    check = Check(job.chip, (), operators, program.handovers, program.ane_share)
    static = [
        *constant_findings(graph, operators),
        *fallback_findings(graph, operators),
        *known_faults.transfer_findings(program.estimate()),
        *_omitted_stage_findings(job.annotations),
    ]
    if job.feed is None:
        findings = [*known_faults.softplus_findings(reference, None), *static]
        return (
            dataclasses.replace(check, findings=tuple(findings)),
            _editable(model, find_edits(graph, findings, {})),
            {},
        )

    feed = job.full_feed(program.inputs)
    outputs = program.run(feed, progress=job.progress)
    del program
    seen = survey(reference, feed, job.chip, job.annotations, job.tolerance, job.progress)
    findings = [*_run_findings(job, reference, seen, outputs), *static]
    edits = find_edits(graph, findings, {layer.operator.name: layer for layer in seen.layers})
    exact_outputs = {name: seen.exact[name] for name in graph.outputs}
    check = dataclasses.replace(
        check,
        findings=tuple(findings),
        layers=tuple(layer.error for layer in seen.layers),
        output_errors=_errors(outputs, exact_outputs),
    )
    return check, _editable(model, edits), exact_outputs


def _run_findings(job: _Job, reference: Reference, seen: Survey, outputs: Tensors) -> Iterator[Finding]:
    # Two runs draw different random numbers. The survey's own run shares its draws with the reference.
    is_random = any(
        operator.kind.startswith(("Random", "Bernoulli", "Multinomial")) for operator in reference.operators
    )
    error = farthest(seen.carried if is_random else outputs, seen.exact, reference.graph.outputs)
    suspects = find_suspects(reference, seen, error.worst, job.tolerance)
    yield from numerics.suspect_findings(suspects, seen.exact)
    if not any(suspect.is_culprit for suspect in suspects):
        yield from numerics.drift_findings(seen, error.overall, job.tolerance)
    yield from numerics.headroom_findings(seen)
    yield from known_faults.softplus_findings(reference, seen)
    yield from known_faults.slice_findings(reference, seen, job.chip)


def _omitted_stage_findings(annotations: Annotations) -> Iterator[Finding]:
    for stage in annotations.omitted_stages:
        message = "this stage of the pipeline is no neural network, so it was left out; the outputs are those before it"
        yield Finding("omitted-stage", Severity.NOTE, stage, message)


def _editable(model: onnx.ModelProto, edits: Mapping[Finding, Edit]) -> dict[Finding, Edit]:
    """Nodes that came from inside a function or a branch are not in the model's own graph."""
    names = {node.name for node in model.graph.node}
    return {finding: edit for finding, edit in edits.items() if names.issuperset(edit.replacements)}


def _errors(outputs: Tensors, exact: Tensors) -> dict[str, float]:
    return {name: distance(outputs[name], value).overall for name, value in exact.items()}


def _repair(job: _Job, model: onnx.ModelProto, edits: Sequence[Edit], exact_outputs: Tensors) -> Repair:
    repaired = apply_edits(model, edits)
    rewrites = tuple(dict.fromkeys(Rewrite(edit.name, tuple(edit.replacements)) for edit in edits))
    if job.feed is None:
        return Repair(repaired, rewrites, {})
    program = job.compile(repaired)[1]
    return Repair(
        repaired, rewrites, _errors(program.run(job.full_feed(program.inputs), progress=job.progress), exact_outputs)
    )


def _with_rewrite(finding: Finding, edit: Edit | None, repair: Repair | None) -> Finding:
    if edit is None or repair is None:
        return finding
    outcome = (
        f", after which the outputs' error is {max(repair.output_errors.values()):.2g}" if repair.output_errors else ""
    )
    return dataclasses.replace(finding, remedy=f"{finding.remedy}. `--fix` applies the {edit.name}{outcome}")


def _condensed(findings: Sequence[Finding], kinds: Mapping[str, str]) -> Iterator[Finding]:
    """A model repeats its blocks, and so their faults. After the first few, one finding stands for the rest."""
    alike: dict[tuple[str, Severity, str | None], list[Finding]] = defaultdict(list)
    for finding in findings:
        kind = None if finding.severity == Severity.NOTE else kinds.get(finding.subject)
        alike[finding.code, finding.severity, kind].append(finding)
    shown = {}
    for group in alike.values():
        count = 1 if group[0].severity == Severity.NOTE and len(group) > _SHOWN_OF_A_KIND else _SHOWN_OF_A_KIND
        shown |= {finding: finding for finding in group[:count]}
        if rest := [f"`{finding.subject}`" for finding in group[count:]]:
            last, names = (
                group[count - 1],
                ", ".join(rest[:_SHOWN_OF_A_KIND]) + (", ..." * (len(rest) > _SHOWN_OF_A_KIND)),
            )
            shown[last] = dataclasses.replace(last, message=f"{last.message} (and {len(rest)} more like it: {names})")
    return (shown[finding] for finding in dict.fromkeys(findings) if finding in shown)
