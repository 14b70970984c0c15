"""The report of `delid perf` on a model."""

from collections.abc import Iterator, Sequence
from typing import Any

from delid.ane.chips import Chip
from delid.ane.chips.chip import FIGURES
from delid.ane.timing import Estimate, OperatorTime, Resource
from delid.ane.timing.language import TokenRate
from delid.ane.timing.study import Study
from delid.core.words import counted, listed
from delid.report.ane import energy
from delid.report.ane.floor_plan import floor_plan
from delid.report.ane.program import caveats, caveats_data
from delid.report.ane.token_rates import rate_data, token_rates
from delid.report.document import Block, Bullets, Column, Document, Figure, Heading, Paragraph, Table
from delid.report.plots import Point, Roof, Span, roofline, timeline
from delid.report.quantities import plain, quantity

_MOST_ROWS = 20
_MOST_NAMES = 5
_LANES = (Resource.KERNEL_DMA, Resource.TILE_DMA, Resource.CORES, Resource.PLANAR, Resource.OVERHEAD)
_BYTES_OF_A_MULTIPLY_ADD = 4
"""Two fp16 operands, for two operations."""


def document(name: str, study: Study, every_task: bool = False) -> Document:
    estimate = study.detailed
    blocks = [
        *token_rates(study),
        *_call(study),
        *_breakdown(estimate, every_task),
        *figures(estimate),
        *_what_if(study),
        *energy.blocks(study),
        *_chip(estimate.chip),
    ]
    return Document(f"`{name}` on the {estimate.chip.title} Neural Engine", blocks)


def data(study: Study) -> dict[str, Any]:
    estimate, chip = study.detailed, study.detailed.chip
    return {
        "chip": {"name": chip.name, "title": chip.title, "stands_in": chip.stands_in, "figures": chip.figures()},
        **_call_data(estimate),
        "busy": estimate.busy(),
        "cpu_operators": estimate.cpu_operators,
        "untimed_share": estimate.untimed_share,
        "approximate_operators": estimate.approximate_operators,
        "costly_layouts": study.costly_layouts,
        **caveats_data(study.operators, study.warnings),
        "operators": [{"name": operator.name, **_time_data(operator)} for operator in estimate.operators],
        "tasks": [
            {"index": index, "operator": task.operator, "slow_transfer": task.slow_transfer}
            | {"steps": dict(task.work.traffic.steps), **_time_data(OperatorTime("", (task,)))}
            for index, task in enumerate(estimate.tasks)
        ],
        "language_model": study.decoder and {"sizes": study.decoder, "rates": list(map(rate_data, study.rates))},
        "energy": energy.data(study),
        "what_if": [{"change": name, "seconds": other.seconds} for name, other in study.alternatives.items()],
        "target": study.target and {"per_second": study.target, "bandwidth_factor": study.target_factor},
    }


def roofs(chip: Chip) -> list[Roof]:
    """The rated roof, and the lower ones that weights and activations meet."""
    rated = [Roof("rated", chip.rated_compute.value, chip.dram.value)] if chip.rated_compute else []
    paths = (("TileDMA", chip.tile_dma), ("KernelDMA", chip.kernel_dma))
    names = (f"cores ({chip.compute.basis}) on {name} ({dma.basis})" for name, dma in paths)
    return rated + [Roof(name, chip.compute.value, dma.value) for name, (_, dma) in zip(names, paths, strict=True)]


def figures(estimate: Estimate) -> list[Block]:
    if not estimate.tasks:
        return []
    points = [
        Point(part.name, part.intensity, part.operations / part.seconds, part.seconds / estimate.device_seconds)
        for part in estimate.operators
        if part.seconds
    ]
    return [
        Figure(
            timeline(_LANES, list(_spans(estimate))),
            "When each part of the engine works. A low bar is busy for only part of its width.",
            "Timeline",
        ),
        Figure(
            roofline(roofs(estimate.chip), points),
            "Each operator, sized by its share of the time. Those that would overlap share a dot.",
            "Roofline",
        ),
        Figure(floor_plan(estimate.busy()), "The share of the device's time in which each part is busy.", "Floor plan"),
    ]


def _spans(estimate: Estimate) -> Iterator[Span]:
    start = 0.0
    for task in estimate.tasks:
        yield Span(Resource.OVERHEAD, start, task.overhead_seconds, task.operator)
        begun = start + task.overhead_seconds
        fetched = begun - task.prefetched_seconds
        yield Span(Resource.KERNEL_DMA, fetched, task.kernel_seconds, task.operator)
        tile_start = begun if estimate.chip.dmas_overlap else fetched + task.kernel_seconds
        yield Span(Resource.TILE_DMA, tile_start, task.tile_seconds, task.operator)
        start += task.seconds
        yield Span(task.work.unit, start - task.compute_seconds, task.compute_seconds, task.operator)


def _numbers(*titles: str) -> list[Column]:
    return [Column(title, "number") for title in titles]


def _call(study: Study) -> Iterator[Block]:
    estimate, total = study.detailed, study.detailed.total
    yield Heading("One call" if study.compiled else f"One token, {_setting(study.rates[0])}")
    if estimate.cpu_operators:
        yield Paragraph(f"At least {quantity(estimate.seconds, 's')}. {_untimed(estimate)}", "warning")
    shares = ", ".join(
        f"{name} {time / total.seconds:.0%}"
        for name, time in total.seconds_bound_by.items()
        if time > total.seconds / 100
    )
    copied = " in and ".join(quantity(size, "B") for size in estimate.host_bytes)
    rows = [
        ("device", estimate.device_seconds, f"{counted(len(estimate.tasks), 'task')}, bound by {shares or 'nothing'}"),
        ("dispatch", estimate.dispatch_seconds, f"{counted(estimate.calls, 'call')} through the driver"),
        ("host copies", estimate.host_seconds, f"{copied} out"),
    ]
    cells = [(part, quantity(seconds, "s"), what) for part, seconds, what in rows]
    if estimate.cpu_operators:
        cells.append(("total", f"at least {quantity(estimate.seconds, 's')}", "without the CPU's part"))
    else:
        cells.append(("total", quantity(estimate.seconds, "s"), "as the caller would time it"))
    yield Table([Column("Part"), *_numbers("Time"), Column("What")], cells)
    if estimate.tasks:
        yield Paragraph(
            f"{quantity(total.operations, 'OP')} on {quantity(total.dram_bytes, 'B')} of DRAM traffic is "
            f"{plain(total.intensity)} OP/B, at {quantity(total.operations / total.seconds, 'OP/s')}."
        )
    yield from _warnings(estimate)
    for layout in study.costly_layouts:
        cost = f"`{layout.operator}` takes {layout.share:.0%} of the device's time"
        yield Paragraph(f"{cost}: {layout.cause}. To avoid that, {layout.remedy}.", "warning")
    yield from caveats(study.operators, study.warnings, estimate.chip)


def _untimed(estimate: Estimate) -> str:
    share, operators = estimate.untimed_share, counted(len(estimate.cpu_operators), "operator")
    if share is None:
        work = "multiply-adds whose number depends on the data"
    else:
        work = f"{share if share == 1 else min(share, 0.999):.1%} of the multiply-adds"
    return f"Untimed: {operators} on the CPU, with {work}: {_some(estimate.cpu_operators)}."


def _warnings(estimate: Estimate) -> Iterator[Block]:
    struck = list(dict.fromkeys(task.operator for task in estimate.tasks if task.slow_transfer))
    if struck and (fault := estimate.chip.kernel_dma_fault):
        yield Paragraph(
            f"Weights stream at {quantity(fault.bandwidth.value, 'B/s')} ({fault.bandwidth.basis}), not "
            f"{quantity(estimate.chip.kernel_dma.value, 'B/s')}, where each core's share is a multiple of "
            f"{fault.period / 2**20:g} MiB: {_some(struck)}. Split or pad those weights.",
            "warning",
        )


def _breakdown(estimate: Estimate, every_task: bool) -> Iterator[Block]:
    tasks = [OperatorTime(f"{index} {task.operator}", (task,)) for index, task in enumerate(estimate.tasks)]
    few_and_finer = len(estimate.operators) < len(tasks) <= _MOST_ROWS
    tables = [("Operator", estimate.operators)] if tasks else []
    if tasks and (every_task or few_and_finer):
        tables.append(("Task", tuple(tasks)))
    for kind, parts in tables:
        yield Heading(f"{kind}s")
        shown = parts
        if len(parts) > _MOST_ROWS and not every_task:
            shown = tuple(sorted(parts, key=lambda part: -part.seconds)[:_MOST_ROWS])
            yield Paragraph(f"The slowest {_MOST_ROWS} of {len(parts)}. `--tasks` lists all, and each task.", "note")
        titles = ("Tasks", "Operations", "KernelDMA", "TileDMA", "OP/B", "Time", "Share")
        columns = [Column(kind, "code"), *_numbers(*titles), Column("Bound by")]
        yield Table(columns, [_row(part, estimate.device_seconds) for part in shown])


def _row(part: OperatorTime, whole: float) -> tuple[str, ...]:
    work = (quantity(part.operations), quantity(part.kernel_bytes, "B"), quantity(part.tile_bytes, "B"))
    time = (quantity(part.seconds, "s"), f"{part.seconds / whole:.0%}")
    return part.name, str(len(part.tasks)), *work, plain(part.intensity), *time, part.bound


def _what_if(study: Study) -> Iterator[Block]:
    now, unit = study.repeated, "tokens/s" if study.rates else "calls/s"
    if not now.tasks:
        return
    yield Heading("What if" + (f" (decoding, {_setting(study.rates[0])})" if study.rates else ""))
    most = "at most " if now.cpu_operators else ""
    rows = [
        (
            change,
            quantity(other.device_seconds, "s"),
            most + plain(1 / other.seconds),
            f"{now.seconds / other.seconds:.2f}×",
        )
        for change, other in {"nothing changes": now, **study.alternatives}.items()
    ]
    yield Table([Column("If"), *_numbers("Device time", unit, "Gain")], rows)
    if study.target is None:
        return
    if (factor := study.target_factor) is None:
        yield Paragraph(f"No bandwidth gives {study.target:g} {unit}: the rest of a call takes too long.", "warning")
    else:
        kernel, tile = (quantity(factor * dma.value, "B/s") for dma in (now.chip.kernel_dma, now.chip.tile_dma))
        yield Paragraph(
            f"{study.target:g} {unit} takes {plain(factor)} times the streaming bandwidth: "
            f"KernelDMA at {kernel} and TileDMA at {tile}."
        )


def _chip(chip: Chip) -> Iterator[Block]:
    yield Heading("The chip's figures")
    rows = [
        (FIGURES[name][0], quantity(figure.value, FIGURES[name][1], 4), figure.basis, figure.source)
        for name, figure in chip.figures().items()
    ]
    yield Table([Column("Figure"), *_numbers("Value"), Column("Basis"), Column("Source")], rows)
    notes = [
        "Here the two DMAs overlap." if chip.dmas_overlap else "The times of the two DMAs add, as measured on an M1.",
        "It is assumed that computing overlaps the transfers, and that chained tasks run at once.",
        "A fitted dispatch and fitted host copies include the harness that timed the chip: Python, an app or Xcode.",
    ]
    if chip.rated_compute:
        peak = chip.rated_compute.value
        notes.append(
            f"The rated ridge is {plain(peak / chip.dram.value)} operations a byte. If no operand were reused, "
            f"the rated peak would need {quantity(peak / 2 * _BYTES_OF_A_MULTIPLY_ADD, 'B/s')}."
        )
    if chip.weights_through_l2:
        notes.append("Here weights go through L2, by TileDMA.")
    if chip.stands_in:
        notes.append(f"The M1's task format and KMem stand in for those of the {chip.title}.")
    yield Bullets(notes)


def _setting(rate: TokenRate) -> str:
    return f"{rate.bits}-bit weights, context {rate.context}"


def _some(names: Sequence[str]) -> str:
    return listed((f"`{name}`" for name in names), _MOST_NAMES)


def _call_data(estimate: Estimate) -> dict[str, Any]:
    parts = ("seconds", "device_seconds", "dispatch_seconds", "host_seconds")
    return _time_data(estimate.total) | {name: getattr(estimate, name) for name in parts}


def _time_data(part: OperatorTime) -> dict[str, Any]:
    names = ("operations", "kernel_bytes", "tile_bytes", "dram_bytes", "intensity", "seconds", "bound")
    return {name: getattr(part, name) for name in names}
