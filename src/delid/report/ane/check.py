"""The check of a model, as a document and as JSON data."""

import math
from collections.abc import Iterator, Sequence
from itertools import groupby
from typing import Any

from delid.ane.check import Check, LayerError
from delid.ane.compiler.placement import Operator
from delid.ane.modules import module_tree
from delid.core.words import counted
from delid.report.ane.findings import condensed_blocks
from delid.report.ane.modules import tree
from delid.report.ane.pictures import pictures
from delid.report.ane.repair import compression_blocks, repair_blocks
from delid.report.ane.scores import error_text, percent, score_blocks
from delid.report.document import Block, Column, Document, Figure, Heading, Paragraph, PlainOnly, Table
from delid.report.quantities import plain, quantity
from delid.report.svg import COLOURS, KEY_LINE, element, key_line, label, picture, rule, tooltip

_SHOWN_ROWS = 20
_WIDTH, _LEFT, _TOP, _BOTTOM = 760, 60, 28, 228
_NAMED_BARS, _NUMBER_WIDTH = 12, 16
_DECADES = range(-5, 1)


def check_data(check: Check) -> dict[str, Any]:
    repair, generation = check.repair, check.generation
    return {
        "chip": check.program.chip.name,
        "findings": check.findings,
        "ane_share": check.program.ane_share if check.ane_share is None or check.uncounted else check.ane_share,
        "handovers": check.program.handovers,
        "operators": [
            {
                "name": operator.name,
                "kind": operator.kind,
                "device": operator.device,
                "reason": operator.reason,
                "multiply_adds": operator.macs,
                "nodes": [member.name for member in operator.nodes],
            }
            for operator in check.operators
        ],
        "output_errors": check.output_errors,
        "samples": check.samples,
        "scores": check.scores,
        "generation": generation and vars(generation) | {"parts_at": generation.parts_at},
        "layers": [vars(layer) | {"headroom": layer.headroom} for layer in check.layers],
        "sensitivities": check.sensitivities,
        "compression": check.compression,
        "declined": check.declined,
        "repair": repair
        and {
            **{name: getattr(repair, name) for name in ("rewrites", "output_errors", "before", "after", "notes")},
            "path": repair.path and str(repair.path),
            "check": repair.check and check_data(repair.check),
        },
    }


def check_document(check: Check, name: str, *, all_rows: bool) -> Document:
    """Without `all_rows`, a long table keeps only its most telling rows."""
    blocks = [
        *_summary(check),
        Heading("Findings"),
        *condensed_blocks(check),
        *repair_blocks(check),
        *compression_blocks(check, all_rows),
    ]
    # In a terminal, the tables of the model as it was would push the result of the repair out of sight.
    if all_rows or not (check.compression or (check.repair and check.repair.path)):
        placement = [Heading("Placement"), *_placement(check.operators, all_rows)]
        if all_rows and len(check.operators) > _SHOWN_ROWS:
            modules = tree(check.program, module_tree(check.operators), check.layers, _why)
            placement = [Heading("Modules"), modules, PlainOnly(placement)]
        blocks += placement
        if check.layers:
            blocks += [Heading("Error by layer"), *_layers(check.layers, all_rows)]
    if all_rows:
        blocks += pictures(check.program)
    return Document(f"{name} on the {check.program.chip.title}'s Neural Engine", blocks)


def _why(operator: Operator) -> list[Block]:
    return [Paragraph(f"On the CPU: {operator.reason.text}.", "warning")] if operator.reason else []


def _summary(check: Check) -> Iterator[Block]:
    on_ane = sum(operator.device == "ane" for operator in check.operators)
    bound = "at most " if check.uncounted else ""
    work = "" if check.ane_share is None else f", with {bound}{percent(check.ane_share)} of the multiply-adds"
    if check.uncounted:
        work += f" (not counting {counted(check.uncounted, 'product')} on the CPU, whose size depends on the data)"
    handovers = counted(check.program.handovers, "hand-over")
    yield Paragraph(f"On the ANE: {on_ane} of {len(check.operators)} operators{work}; {handovers} with the CPU.")
    yield from score_blocks(check)
    if check.program.chip.stands_in:
        yield Paragraph(
            f"The limits are the {check.program.chip.title}'s; the M1's task format and arithmetic stand in.", "note"
        )


def _placement(operators: Sequence[Operator], all_rows: bool) -> Iterator[Block]:
    """One row for each operator, or in a long model for each run of operators that stay for the same reason."""
    groups = [[operator] for operator in operators]
    if not all_rows and len(groups) > _SHOWN_ROWS:
        groups = [list(run) for _, run in groupby(operators, lambda op: op.reason and op.reason.code)]
    shown = groups if all_rows else groups[:_SHOWN_ROWS]
    columns = [
        Column("Operator", "code"),
        Column("Type"),
        Column("On"),
        Column("Multiply-adds", "number"),
        Column("Why"),
    ]
    yield Table(columns, [_placement_row(group) for group in shown])
    if len(shown) < len(groups):
        yield Paragraph(
            f"{sum(map(len, groups[len(shown) :]))} more operators follow. `-o` and `--json` list them all."
        )


def _placement_row(group: Sequence[Operator]) -> list[str]:
    first, macs = group[0], sum(operator.macs for operator in group)
    return [
        first.name if len(group) == 1 else f"{first.name} to {group[-1].name}",
        first.kind if len(group) == 1 else f"{len(group)} operators",
        first.device.upper(),
        quantity(macs) if macs else "",
        first.reason.text if first.reason else "",
    ]


def _layers(layers: Sequence[LayerError], all_rows: bool) -> Iterator[Block]:
    yield Paragraph(
        "Each layer ran alone on its fp32 inputs. The error that it adds is split into fp16 rounding and the ANE's own "
        "accumulator and tables. Carried is the error there in a whole run. Headroom is how far its sums can grow."
    )
    if math.isnan(layers[0].carried):
        yield Paragraph("In a model this large, only `-o` and `--json` measure what is carried.")
    else:
        yield Figure(_error_plot(layers), "Relative error against fp32, layer by layer. Point at a bar for its name.")
    shown = layers
    if not all_rows and len(layers) > _SHOWN_ROWS:
        worst = set(sorted(layers, key=lambda layer: (layer.inherits, -layer.added))[:_SHOWN_ROWS])
        shown = [layer for layer in layers if layer in worst]
        yield Paragraph(f"The {len(shown)} of {len(layers)} layers that add the most. `-o` and `--json` list them all.")
    numbers = ("Added", "Rounding", "Accumulator", "Table", "Carried", "Headroom")
    columns = [Column("Layer", "code"), Column("Type"), *(Column(title, "number") for title in numbers)]
    yield Table(columns, [_layer_row(layer) for layer in shown])


def _layer_row(layer: LayerError) -> list[str]:
    parts = [error_text(part) if part else "" for part in (layer.rounding, layer.accumulator, layer.table)]
    added = ["inherited", "", "", ""] if layer.inherits else [error_text(layer.added), *parts]
    return [
        layer.name,
        f"{layer.kind} + {layer.activation}" if layer.activation else layer.kind,
        *added,
        "" if math.isnan(layer.carried) else error_text(layer.carried),
        f"{plain(layer.headroom)}×" if layer.headroom else "",
    ]


def _height_of(error: float) -> float:
    decade = min(max(math.log10(error or 1e-30), _DECADES[0]), _DECADES[-1])
    return _BOTTOM - (_BOTTOM - _TOP) * (decade - _DECADES[0]) / (len(_DECADES) - 1)


def _error_plot(layers: Sequence[LayerError]) -> str:
    """A bar for what each layer adds, in the colour of its largest part, and a line for what is carried."""
    legend = ("added: rounding", "added: accumulator", "added: table", "carried")
    parts = [
        label(_LEFT + 150 * index, 14, f"■ {text}", "start", fill=COLOURS[index]) for index, text in enumerate(legend)
    ]
    for decade in _DECADES:
        y = _height_of(10.0**decade)
        parts += [rule(_LEFT, y, _WIDTH, y), label(_LEFT - 6, y + 4, f"1e{decade}" if decade else "≥ 1", "end")]
    step = (_WIDTH - _LEFT) / len(layers)
    width, points = min(step * 0.8, 24.0), []
    for index, layer in enumerate(layers):
        x, top = _LEFT + step * (index + 0.5), _height_of(0 if layer.inherits else layer.added)
        causes = (layer.rounding, layer.accumulator, layer.table)
        hint, colour = tooltip(f"{layer.name} adds {error_text(layer.added)}"), COLOURS[causes.index(max(causes))]
        parts.append(element("rect", hint, x=x - width / 2, y=top, width=width, height=_BOTTOM - top, fill=colour))
        points.append(f"{x:.1f},{_height_of(layer.carried):.1f}")
    parts.append(element("polyline", points=" ".join(points), fill="none", stroke=COLOURS[3], stroke_width=2))
    key, bottom = _names_of_bars(layers, step)
    return picture(_WIDTH, bottom, "error by layer", [*parts, *key])


def _names_of_bars(layers: Sequence[LayerError], step: float) -> tuple[list[str], int]:
    """The bars that add the most get numbers, and a key below. It also gives the height that this takes."""
    parts = [label((_LEFT + _WIDTH) / 2, _BOTTOM + 32, "layers, in the order that they run")]
    named: dict[int, float] = {}
    for index in sorted(range(len(layers)), key=lambda at: (layers[at].inherits, -layers[at].added)):
        x = _LEFT + step * (index + 0.5)
        if len(named) < _NAMED_BARS and all(abs(x - other) >= _NUMBER_WIDTH for other in named.values()):
            named[index] = x
    for number, index in enumerate(sorted(named), 1):
        layer = layers[index]
        added = "inherits its error" if layer.inherits else f"adds {error_text(layer.added)}"
        parts.append(label(named[index], _BOTTOM + 14, str(number)))
        parts += key_line(_LEFT, _BOTTOM + 34 + KEY_LINE * number, number, layer.name, added)
    return parts, _BOTTOM + 42 + KEY_LINE * len(named)
