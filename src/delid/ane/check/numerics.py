"""Findings about a run: which operator goes wrong, and why."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from delid.ane.check import sources
from delid.ane.check.blame import Suspect, overflows
from delid.ane.check.distance import FP16_MAX, FP16_SMALLEST_NORMAL, Distance, Tensors, has_nan, is_float
from delid.ane.check.known_faults import SOFTPLUS_KINDS, softplus_cliff
from delid.ane.check.layers import Layer, Survey
from delid.ane.check.results import ACCUMULATOR_LIMIT
from delid.ane.compiler.placement import Operator
from delid.core.findings import Finding, Severity

_LEAST_HEADROOM = 1.25
_SERIOUS_DRIFT = 0.1
_FP16_NOISE = 1e-3
"""Any change to an operator's arithmetic moves its results by a rounding or two. A cause must do more than that."""
_RANGE_FAULTS = ("overflow", "underflow", "accumulator-overflow", "softplus-cliff")


def suspect_findings(suspects: Sequence[Suspect]) -> Iterator[Finding]:
    for suspect in suspects:
        finding = _diagnosis(suspect.layer, suspect.exact)
        turn = suspect.turn if suspect.is_culprit else None
        if turn and turn.is_step and finding.code not in _RANGE_FAULTS:
            yield _near_tie(suspect.layer, turn.operator)
        elif turn and finding.code == "rounding-error":
            yield _magnified(suspect.layer, turn.operator)
        elif suspect.impact is None:
            yield finding
        elif suspect.is_culprit:
            yield replace(finding, value=f"{finding.value}; by itself it puts an output {_amount(suspect.impact)}")
        elif overflows(suspect.layer):
            message = f"{finding.message}, but with these inputs that does not reach an output"
            yield replace(finding, severity=Severity.NOTE, message=message)


def drift(survey: Survey, output_error: Distance, tolerance: float) -> Finding:
    """For outputs that are wrong though no one operator is to blame."""
    worst = max((layer.error for layer in survey.layers), key=lambda error: (not error.inherits, error.added))
    return Finding(
        "drift",
        Severity.WARNING if output_error.overall > max(_SERIOUS_DRIFT, tolerance) else Severity.NOTE,
        worst.name,
        "small errors build up over the model, and no one operator is to blame; this one adds the most",
        f"an output is {_amount(output_error)}; this operator adds {worst.added:.2%}",
        "judge the model by its task's own metric, or keep its most sensitive layers in float32",
        sources.FP16,
    )


def nan_findings(survey: Survey) -> Iterator[Finding]:
    spoilt = [f"`{name}`" for name, value in survey.exact.items() if has_nan(value)]
    if spoilt and survey.first_nan is not None:
        yield Finding(
            "nan-in-fp32",
            Severity.ERROR,
            survey.first_nan.name,
            "it gives the first NaN in fp32 as well, so the model or its inputs are wrong on any device",
            f"NaN in {', '.join(spoilt)}, where the ANE's results could not be compared",
            "mend this first; the ANE hides it, since it gives 0 or infinity where others give NaN",
            sources.NO_NAN,
        )


def headroom_findings(survey: Survey) -> Iterator[Finding]:
    for layer in survey.layers:
        error = layer.error
        if error.headroom and error.headroom < _LEAST_HEADROOM and not (layer.saturated or error.inherits):
            yield Finding(
                "low-headroom",
                Severity.NOTE,
                error.name,
                "its sums come close to the accumulator's limit, so other inputs may overflow",
                f"a sum reaches {error.accumulator_peak:.5g} of {ACCUMULATOR_LIMIT:.0f}",
                "divide its weights by a power of two, and multiply the result by it",
                sources.ACCUMULATOR_OVERFLOW,
            )


def _amount(error: Distance) -> str:
    if error.overall > 1:
        return "out of all range"
    return f"{error.overall:.1%} off, and {error.peak:.1%} at its worst"


def _diagnosis(layer: Layer, exact: Tensors) -> Finding:
    error = layer.error
    if layer.operator.kind in SOFTPLUS_KINDS and layer.saturated:
        return softplus_cliff(layer.operator, Severity.ERROR, layer.largest_input)
    if layer.saturated:
        return _accumulator_overflow(layer)
    if max(error.largest, layer.largest_input) > FP16_MAX:
        return _overflow(layer)
    if layer.overflows_inside:  # The logarithm or the reciprocal of a value that underflowed is infinite too.
        return _log_softmax_underflow(layer) or _underflow(layer, exact) or _overflow(layer)
    if error.accumulator > max(error.table, error.rounding, _FP16_NOISE):
        return _dropped_products(layer)
    if error.table > max(error.rounding, _FP16_NOISE):
        return _table_error(layer)
    return _underflow(layer, exact) or _rounding_error(layer)


def _near_tie(layer: Layer, tipped: Operator) -> Finding:
    cause = "rounding its input to fp16" if tipped is layer.operator else f"the ordinary error of `{layer.error.name}`"
    return Finding(
        "near-tie",
        Severity.NOTE,
        tipped.name,
        f"{tipped.kind} picks or rounds otherwise than in fp32, where values are close to a tie or a step",
        f"{cause} is enough to tip it, and the outputs differ from there on",
        "judge the model by its task's own metric; if the exact choice matters, keep what leads to it in float32",
        sources.FP16,
    )


def _log_softmax_underflow(layer: Layer) -> Finding | None:
    if layer.operator.kind != "LogSoftmax":
        return None
    return Finding(
        "underflow",
        Severity.ERROR,
        layer.error.name,
        "the ANE stores the softmax as fp16 before it takes the logarithm, so results below about -17 become -45440",
        f"its results go down to {-layer.error.largest:.5g}",
        "write it as x - logsumexp(x)",
        sources.LOG_SOFTMAX,
    )


def _accumulator_overflow(layer: Layer) -> Finding:
    fits = layer.error.largest <= FP16_MAX
    return Finding(
        "accumulator-overflow",
        Severity.ERROR,
        layer.error.name,
        f"its sum passes {ACCUMULATOR_LIMIT:.0f}, where the ANE's fixed-point accumulator overflows to infinity",
        f"sums reach {layer.error.accumulator_peak:.5g}, and {layer.saturated} of them overflow",
        "divide its weights by a power of two, and multiply the result by it"
        if fits
        else "the result is too large for fp16 as well: scale its inputs down, and undo that further on",
        sources.ACCUMULATOR_OVERFLOW,
    )


def _overflow(layer: Layer) -> Finding:
    constants = [constant.largest for constant in layer.operator.constants if constant.infinite]
    sizes = {
        "its input": layer.largest_input,
        "a constant of it": max(constants, default=0),
        "its result": layer.error.largest,
    }
    what = next((what for what, size in sizes.items() if size > FP16_MAX), None)
    return Finding(
        "overflow",
        Severity.ERROR,
        layer.error.name,
        f"{what or 'a value inside it'} passes {FP16_MAX:.0f} and becomes infinite in fp16",
        f"{what} reaches {sizes[what]:.5g}" if what else f"its input reaches {layer.largest_input:.5g}",
        "scale the values down before it and undo that after; in a norm, divide by the largest magnitude first",
        sources.FP16,
    )


def _dropped_products(layer: Layer) -> Finding:
    return Finding(
        "dropped-products",
        Severity.ERROR,
        layer.error.name,
        "its products are so small that the ANE's accumulator, which counts in steps of 2^-16, loses them",
        f"the accumulator adds {layer.error.accumulator:.1%} of error, and fp16 alone {layer.error.rounding:.2%}",
        "multiply its weights by a power of two, and divide the result by it",
        sources.SMALL_PRODUCTS,
    )


def _table_error(layer: Layer) -> Finding:
    fused = [member.name for member in layer.operator.nodes if member.role == "fused"]
    return Finding(
        "table-error",
        Severity.ERROR,
        fused[0] if fused else layer.error.name,
        "the ANE's 33-knot table is too coarse for these values",
        f"the table adds {layer.error.table:.1%} of error to results of up to {layer.error.largest:.3g}",
        "use a form that is accurate in this range, or keep the operator in float32",
        sources.TABLES,
    )


def _underflow(layer: Layer, exact: Tensors) -> Finding | None:
    """Blame underflow if a fair share of what it reads or writes is below fp16's full precision."""
    operator = layer.operator
    tiny = [constant.smallest for constant in operator.constants if constant.zeroed == constant.size]
    for name in (*operator.outputs, *operator.inputs):
        if is_float(exact[name]):
            sizes = np.abs(exact[name][exact[name] != 0])
            small = sizes[sizes < FP16_SMALLEST_NORMAL]
            if small.size > sizes.size / 1000:
                tiny.append(float(np.median(small)))
    if not tiny:
        return None
    return Finding(
        "underflow",
        Severity.ERROR,
        operator.name,
        "its values are too small for fp16, which loses digits below 6.1e-05 and has none below 3e-08",
        f"values of about {tiny[0]:.2g}",
        "scale the values up before it and undo that after; in a norm, divide by the largest magnitude first",
        sources.FP16,
    )


def _rounding_error(layer: Layer) -> Finding:
    error = layer.error
    return Finding(
        "rounding-error",
        Severity.ERROR,
        error.name,
        "the outputs depend on more digits here than fp16's three, as when large values cancel",
        f"inputs of up to {layer.largest_input:.5g} give results of up to {error.largest:.5g}, {error.added:.2%} off",
        "remove any common offset before the values reach the ANE, or keep these operators in float32",
        sources.FP16,
    )


def _magnified(layer: Layer, magnifier: Operator) -> Finding:
    return replace(
        _rounding_error(layer),
        message="its rounding is ordinary, but the operators after it magnify that until an output is wrong",
        value=f"its results are {layer.error.added:.2%} off, and that passes the tolerance at `{magnifier.name}`",
        remedy=f"keep all that leads to `{magnifier.name}` in float32, or judge the model by its task's own metric",
    )
