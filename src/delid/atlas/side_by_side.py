"""One operator on both chips: what it becomes, what it gives, and where it sits on each roofline."""

from collections.abc import Iterator

import numpy as np

from delid.ane.explain import Explanation as AneExplanation
from delid.atlas.trial import SPECIAL_INPUTS, Trial
from delid.report.ane.perf import roofs
from delid.report.ane.pictures import table_plot
from delid.report.ane.program import shape_text
from delid.report.document import Block, Column, Figure, Heading, Paragraph, Table
from delid.report.plots import Curve, Point, Roof, curves, roofline
from delid.report.quantities import plain, quantity

_MODES = (
    "NE.MACCfg.OpMode",
    "NE.MACCfg.NonlinearMode",
    "PE.Cfg.OpMode",
    "PE.Cfg.PoolMode",
    "PE.Cfg.Cond",
    "PE.Cfg.Finish",
)
_NO_ARITHMETIC = "it adds and multiplies nothing, so it lies off the left edge of the roofline, on the memory side."
_CURVE_BINS = 200
_SMALLEST_ERROR_DRAWN = 1e-10


def on_both_chips(trial: Trial, ane: AneExplanation) -> Iterator[Block]:
    inputs = ", ".join(f"`{name}` {shape_text(shape)}" for name, shape in trial.operator.inputs.items())
    yield Heading("On both chips")
    yield Paragraph(f"Both ran in delid on the same random {inputs}. The model is `{trial.operator.graph}`.")
    yield _overview(trial, ane)
    yield Paragraph(trial.estimate.notes[0], "note")
    if trial.on_ane.specials:
        yield from _special_values(trial)
    if trial.operator.exact:
        yield from _error_curves(trial)
    for item in ane.tables:
        yield Figure(table_plot(item.table, item.name), f"The Neural Engine's table `{item.name}`, with its knots.")
    yield from _rooflines(trial)


def ane_work(ane: AneExplanation) -> list[str]:
    """A line for each task, or for each operator that falls back."""
    tasks = []
    for task in ane.tasks.values():
        work = task.summary.partition(";")[0]
        tasks.append(f"{work} `{task.table}`" if task.table else work)
    return tasks + [f"on the CPU: {op.reason.text}" for op in ane.operators if op.reason]


def _overview(trial: Trial, ane: AneExplanation) -> Table:
    profile, estimate = trial.profile, trial.program.estimate()
    modes = dict.fromkeys(
        f"`{name}` = {task.fields[name]}" for task in ane.tasks.values() for name in _MODES if name in task.fields
    )
    on_ane = f"{quantity(estimate.device_seconds, 's')}, bound by {estimate.total.bound}" if estimate.tasks else "none"
    if estimate.cpu_operators:
        on_ane = "untimed, as it runs on the CPU" if not estimate.tasks else f"{on_ane}, without the CPU's part"
    becomes = [f"`{opcodes}`" if opcodes else "loads and stores only" for opcodes in trial.opcodes.values()]
    if len(becomes) > 1:
        becomes = [f"{label}: {text}" for label, text in zip(trial.opcodes, becomes, strict=True)]
    errors = (f"{each.error:.1e}" if each.error else "0" for each in (trial.on_gpu[trial.operator.name], trial.on_ane))
    rows = [
        ("Becomes", "\n".join(becomes), "\n".join(ane_work(ane))),
        ("Chosen by", "the opcode", "\n".join(modes) or "modes that are all 0" if ane.tasks else "no task"),
        ("Largest error against fp32, as a share of the largest result", *errors),
        ("Bytes of DRAM traffic", f"{sum(profile.footprint):,}", f"{estimate.total.dram_bytes:,}"),
        ("Predicted time", f"{quantity(trial.estimate.seconds, 's')}, with the launch", on_ane),
        ("Lower bound", f"{quantity(profile.seconds, 's')}, by {profile.bound}", ""),
    ]
    titles = (
        "",
        f"GPU: {profile.code.arch}, timed as the {profile.model.name}",
        f"Neural Engine: {estimate.chip.title}",
    )
    return Table([Column(title) for title in titles], rows)


def _special_values(trial: Trial) -> Iterator[Block]:
    results = {f"`{label}`": each.specials for label, each in trial.on_gpu.items()} | {"ANE": trial.on_ane.specials}
    rows = [[f"{value:.5g}" for value in row] for row in zip(SPECIAL_INPUTS, *results.values(), strict=True)]
    yield Heading("Special values", 3)
    yield Table([Column(title, "number") for title in ("Input", *results)], rows)
    for column, variant in enumerate(trial.operator.variants, 2):
        differing = [f"`{row[0]}`" for row in rows if row[1] != row[column]]
        verdict = f"differ on {', '.join(differing)}" if differing else "agree on all of these"
        yield Paragraph(f"`{trial.operator.name}` and `{variant}` {verdict}.", "warning" if differing else "plain")


def _error_curves(trial: Trial) -> Iterator[Block]:
    behaviours = {**trial.on_gpu, "ANE": trial.on_ane}
    errors = {label: each.curve_errors for label, each in behaviours.items() if each.curve_errors is not None}
    middles = [float(part.mean()) for part in np.array_split(trial.curve, _CURVE_BINS)]
    series = []
    for label, error in errors.items():
        peaks = [max(part.max(), _SMALLEST_ERROR_DRAWN) for part in np.array_split(error, _CURVE_BINS)]
        series.append(Curve(label, list(zip(middles, np.log10(peaks).tolist(), strict=True))))
    yield Heading("Error against the true function", 3)
    yield Figure(curves(series, "x"), "The base-10 logarithm of the largest absolute error near each x.")
    rows = [(label, f"{error.max():.1e}", f"{trial.curve[error.argmax()]:.4g}") for label, error in errors.items()]
    yield Table([Column(""), Column("Largest absolute error", "number"), Column("At x", "number")], rows)


def _rooflines(trial: Trial) -> Iterator[Block]:
    profile, estimate, name = trial.profile, trial.program.estimate(), trial.operator.name
    yield Heading("Rooflines", 3)
    if kind := profile.main_type:
        roof = Roof(f"{profile.model.name}, {kind}", profile.model.peak(kind), profile.model.bytes_per_second)
        point = Point(name, profile.intensity, profile.total.operations[kind] / trial.estimate.seconds)
        yield _placed("GPU", [roof], point)
    else:
        yield Paragraph(f"GPU: {_NO_ARITHMETIC}")
    if estimate.cpu_operators:
        yield Paragraph("Neural Engine: work that falls to the CPU has no place on this chip's roofline.")
    elif operations := estimate.total.operations:
        point = Point(name, estimate.total.intensity, operations / estimate.device_seconds)
        yield _placed("Neural Engine", roofs(estimate.chip), point)
    else:
        yield Paragraph(f"Neural Engine: {_NO_ARITHMETIC}")


def _placed(chip: str, its_roofs: list[Roof], point: Point) -> Figure:
    ridge = its_roofs[0].ridge
    side = "memory" if point.intensity < ridge else "compute"
    caption = f"{chip}: {plain(point.intensity)} operations a byte, on the {side} side of the ridge at {plain(ridge)}."
    return Figure(roofline(its_roofs, [point]), caption)
