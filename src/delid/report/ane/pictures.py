"""The pictures of a Neural Engine program, for its HTML page."""

import itertools
from collections.abc import Sequence

import numpy as np

from delid.ane import Program
from delid.ane.compiler.placement import Operator
from delid.ane.compiler.tables import APPLE_TABLES
from delid.ane.descriptor import Table, read_table
from delid.ane.engine.halves import widen
from delid.ane.engine.lookup import evaluate
from delid.ane.own_table import marked_inputs, sweep
from delid.report.ane import perf as ane_perf
from delid.report.document import Block, Figure
from delid.report.plots import Curve, curves
from delid.report.svg import COLOURS, element, label, picture, tooltip

_WIDTH, _LEFT, _LANE = 720, 44, 26
_DEVICES = ("ane", "cpu")
_MOST_TABLES = 12


def pictures(program: Program) -> list[Block]:
    running = [operator for operator in program.operators if operator.device in _DEVICES]
    blocks: list[Block] = []
    if running:
        caption = "The operators in the order that they run. Each change of lane is a hand-over."
        blocks.append(Figure(placement_strip(running), caption, "Where it runs"))
    return [*blocks, *ane_perf.figures(program.estimate()), *_tables(program)]


def placement_strip(operators: Sequence[Operator]) -> str:
    step, x = (_WIDTH - _LEFT) / len(operators), float(_LEFT)
    parts = [label(_LEFT - 8, _LANE * lane + 17, device.upper(), "end") for lane, device in enumerate(_DEVICES)]
    # Where single operators would be too thin to point at, a run on one device is one bar.
    runs = [list(run) for _, run in itertools.groupby(operators, lambda op: op.device if step < 4 else id(op))]
    for run in runs:
        first, lane = run[0], _DEVICES.index(run[0].device)
        hint = f"{first.name}: {first.kind}" + (f" and {len(run) - 1} more" if len(run) > 1 else "")
        hint += f". {first.reason.text}" if first.reason else ""
        box = {"x": x, "y": _LANE * lane + 2, "width": max(step * len(run) - 1, 2.0), "height": _LANE - 4}
        parts.append(element("rect", tooltip(hint), fill=COLOURS[lane], **box))
        if len(first.kind) <= step / 7.5:
            parts.append(label(x + step / 2, _LANE * lane + 17, first.kind, fill="#000", pointer_events="none"))
        x += step * len(run)
    return picture(_WIDTH, 2 * _LANE, "Placement", parts)


def table_plot(table: Table, name: str = "table") -> str:
    """What the engine gives for inputs around the knots, with the knots marked."""
    x, knots = sweep(table), marked_inputs(table).astype(np.float16)
    line, marks = (list(zip(widen(each).tolist(), evaluate(table, each).tolist(), strict=True)) for each in (x, knots))
    return curves([Curve(name, line, marks)], "input", width=360, height=220)


def _tables(program: Program) -> list[Block]:
    image, names = program.image, {table: name for name, table in APPLE_TABLES.items()}
    tables = list(dict.fromkeys(filter(None, (read_table(image, operation) for operation in image.operations))))
    if not tables:
        return []
    plots = (
        table_plot(table, names.get(table, f"table {n}")) for n, table in enumerate(tables[:_MOST_TABLES], start=1)
    )
    shown = f" These are the first {_MOST_TABLES} of {len(tables)}." if len(tables) > _MOST_TABLES else ""
    caption = "What each table gives, with its knots. Some use their knots again for every power of two."
    return [Figure("".join(plots), caption + shown, "Tables")]
