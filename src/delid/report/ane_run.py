"""The report of `delid run` on a model or a Neural Engine program."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from delid.ane.descriptor import describe
from delid.ane.program import Execution, Program
from delid.report.ane_program import counted, fallbacks, overview, overview_data, shape_text
from delid.report.document import Block, Code, Column, Document, Heading, Paragraph, Table

_MOST_VALUES_IN_JSON = 1 << 16
_MOST_VALUES_SHOWN = 64


@dataclass(frozen=True)
class Run:
    name: str
    program: Program
    execution: Execution
    random_inputs: bool
    traced: bool


def document(run: Run) -> Document:
    blocks = [*overview(run.program), *fallbacks(run.program)]
    if run.random_inputs:
        blocks.append(
            Paragraph("The inputs are random, with integers at 1. Give yours with `--input FILE.npz`.", "note")
        )
    for name, value in run.execution.outputs.items():
        blocks += _output(name, value)
    if run.traced and run.execution.tasks:
        blocks += [Heading("The bytes of each step"), _trace(run.execution)]
    return Document(f"Ran {run.name}", blocks)


def data(run: Run) -> dict[str, Any]:
    outputs = {name: _output_data(value) for name, value in run.execution.outputs.items()}
    report = {**overview_data(run.program), "random_inputs": run.random_inputs, "outputs": outputs}
    if run.traced:
        report["trace"] = [
            {"task": task.index, "summary": describe(task.operation), "macs": task.macs, "steps": dict(task.steps)}
            for task in run.execution.tasks
        ]
    return report


def _statistics(array: Any) -> dict[str, Any]:
    if array.dtype.kind not in "biuf":
        return {}
    finite = array[np.isfinite(array)].astype(np.float64)
    spread = {"min": finite.min(), "max": finite.max(), "mean": finite.mean()} if finite.size else {}
    return {**spread, "not_finite": array.size - finite.size}


def _output_data(value: Any) -> dict[str, Any]:
    if not isinstance(value, np.ndarray):
        return {"values": value}
    values = value if value.size <= _MOST_VALUES_IN_JSON and value.dtype.kind != "c" else None
    return {"shape": value.shape, "dtype": value.dtype.name, **_statistics(value), "values": values}


def _output(name: str, value: Any) -> Iterator[Block]:
    yield Heading(name)
    if not isinstance(value, np.ndarray):  # An ONNX sequence or map.
        yield Code(repr(value))
        return
    figures = _statistics(value)
    text = f"{shape_text(value.shape)}, {value.dtype.name}"
    if "min" in figures:
        text += f", from {figures['min']:.5g} to {figures['max']:.5g}, mean {figures['mean']:.5g}"
    yield Paragraph(f"{text}.")
    if count := figures.get("not_finite"):
        yield Paragraph(
            f"{counted(count, 'value')} not finite. `delid check --input` finds where that starts.", "warning"
        )
    yield Code(np.array2string(value.squeeze(), threshold=_MOST_VALUES_SHOWN, edgeitems=3, max_line_width=110))


def _trace(execution: Execution) -> Table:
    steps = [Column(step.name, "number") for step in execution.tasks[0].steps]
    rows = [
        [str(task.index), describe(task.operation), *(f"{step.bytes:,}" for step in task.steps)]
        for task in execution.tasks
    ]
    return Table([Column("Task", "number"), Column("What"), *steps], rows)
