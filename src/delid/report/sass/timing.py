"""A kernel's predicted time, and where it goes."""

from collections.abc import Iterator, Mapping
from itertools import groupby
from pathlib import PurePath
from typing import Any

import numpy as np

from delid.core.words import counted
from delid.report.document import Block, Bullets, Column, Document, Figure, Heading, Paragraph, Table
from delid.report.findings import finding_blocks
from delid.report.plots import Span, strips
from delid.report.quantities import quantity
from delid.sass.code import KernelCode
from delid.sass.instruction import SourceLine
from delid.sass.perf.estimate import KernelEstimate, Stalls
from delid.sass.perf.timing.state import Stall

Times = tuple[KernelEstimate | str, KernelEstimate | str]
"""Of an old kernel and a new one, or why there is none."""

_SHOWN, _VISIBLE = 6, 0.005
_STEPS = 200
_NO_ADVICE = (
    "Little would be gained from coalescing, bank conflicts, atomics, divergence, `wgmma`'s waits, more warps or loads"
    " in flight, or the last wave."
)
_MEANINGS = {
    Stall.SELECTED: "issuing",
    Stall.NOT_SELECTED: "ready, while another warp issues",
    Stall.WAIT: "a fixed latency, from the stall count",
    Stall.SHORT_SCOREBOARD: "a result from shared memory, a shuffle, a special function or a constant",
    Stall.LONG_SCOREBOARD: "data from global or local memory",
    Stall.MATH_PIPE_THROTTLE: "a busy arithmetic pipe",
    Stall.MIO_THROTTLE: "a full queue to shared memory",
    Stall.LG_THROTTLE: "a full queue to global memory",
    Stall.BARRIER: "the other warps, at a barrier",
    Stall.MEMBAR: "a fence",
    Stall.BRANCH_RESOLVING: "a taken branch",
    Stall.NO_INSTRUCTION: "the instruction cache",
    Stall.IMC_MISS: "the constant cache",
    Stall.DISPATCH_STALL: "the register file's ports",
    Stall.GMMA: "`wgmma`",
    Stall.DRAIN: "its last accesses, after `EXIT`",
}
_COLOURED = {
    "arithmetic": (Stall.SELECTED, Stall.NOT_SELECTED, Stall.WAIT, Stall.MATH_PIPE_THROTTLE, Stall.DISPATCH_STALL),
    "global memory": (Stall.LONG_SCOREBOARD, Stall.LG_THROTTLE, Stall.DRAIN, Stall.MEMBAR),
    "shared memory": (Stall.SHORT_SCOREBOARD, Stall.MIO_THROTTLE),
    "barrier": (Stall.BARRIER,),
    "wgmma": (Stall.GMMA,),
    "code": (Stall.BRANCH_RESOLVING, Stall.NO_INSTRUCTION, Stall.IMC_MISS),
}


def document(estimate: KernelEstimate) -> Document:
    launch = f"{counted(estimate.geometry.blocks, 'block')} of {counted(estimate.geometry.threads, 'thread')}"
    blocks = [*summary(estimate, launch, None), *breakdown(estimate, all_rows=False), timeline(estimate)]
    return Document(f"{estimate.code.name} on the {estimate.gpu}", blocks)


def summary(estimate: KernelEstimate, launch: str, bound: str | None) -> Iterator[Block]:
    (unit, share), *_ = estimate.workload.utilisation.items()
    verb, floor = "takes" if estimate.geometry.blocks == 1 else "take", f" ({bound})" if bound else ""
    headline = f"{launch} {verb} about {quantity(estimate.seconds, 's')}{floor}."
    if (launch_share := estimate.workload.model["launch"] / estimate.seconds) >= 0.2:
        headline += f" The launch itself is {launch_share:.0%} of that."
    yield Paragraph(f"{headline} The busiest unit is {unit}, at {share:.0%}. {_hottest(estimate)}")
    yield Bullets(estimate.notes)
    yield Heading("What to do next")
    yield from finding_blocks(estimate.findings) if estimate.findings else [Paragraph(_NO_ADVICE, "good")]


def _hottest(estimate: KernelEstimate) -> str:
    if lines := estimate.stalls_by_line:
        line, stalls = max(lines.items(), key=lambda item: sum(item[1].values()))
        text = source_text(estimate.code, line).replace("`", "'")
        where = f"line is {place_of(line)}" + (f", `{text}`" if text else "")
    else:
        instruction, stalls = max(estimate.stalls_by_instruction.items(), key=lambda item: sum(item[1].values()))
        where = f"instruction is at {instruction.address:04x}, `{instruction.text.replace('`', '')}`"
    return f"The hottest {where}, with {sum(stalls.values()):.0%} of the warps' time, mostly `{next(iter(stalls))}`."


def breakdown(estimate: KernelEstimate, all_rows: bool) -> Iterator[Block]:
    yield Heading("Where the time goes")
    units = [[unit, f"{share:.0%}"] for unit, share in estimate.workload.utilisation.items() if share >= 0.05]
    if units:
        yield Table([Column("unit"), Column("busy", "number")], units)
    reasons = [
        [name, f"{share:.0%}", _MEANINGS[Stall[name.upper()]]]
        for name, share in estimate.stalls.items()
        if share >= 0.01
    ]
    yield Table(
        [Column("stall reason", "code"), Column("of warps' time", "number"), Column("the warp waits for")], reasons
    )
    columns = Column("time", "number"), Column("mostly")
    if lines := _hot(estimate.stalls_by_line, all_rows):
        rows = [[place_of(line), *_cells(stalls), source_text(estimate.code, line)] for line, stalls in lines]
        yield Table([Column("line", "code"), *columns, Column("source", "code")], rows)
    rows = [
        [f"{instruction.address:04x}", *_cells(stalls), instruction.text]
        for instruction, stalls in _hot(estimate.stalls_by_instruction, all_rows)
    ]
    yield Table([Column("address", "code"), *columns, Column("instruction that waits", "code")], rows)


def _hot(stalls: Mapping[Any, Stalls], all_rows: bool) -> list[tuple[Any, Stalls]]:
    ranked = sorted(stalls.items(), key=lambda item: -sum(item[1].values()))
    return [
        item for rank, item in enumerate(ranked) if rank < _SHOWN or (all_rows and sum(item[1].values()) >= _VISIBLE)
    ]


def _cells(stalls: Stalls) -> list[str]:
    total, (first, *others) = sum(stalls.values()), stalls
    return [f"{total:.1%}", ", ".join([first, *(name for name in others if stalls[name] >= total / 4)])]


def place_of(line: SourceLine) -> str:
    return f"{PurePath(line.file).name}:{line.line}"


def source_text(code: KernelCode, place: SourceLine) -> str:
    lines = code.source_files.get(place.file, "").split("\n")
    return lines[place.line - 1].strip() if 0 < place.line <= len(lines) else ""


def timeline(estimate: KernelEstimate) -> Figure:
    clocks, step = estimate.workload.timeline(_STEPS)
    grouped = np.stack([clocks[:, :, list(reasons)].sum(axis=2) for reasons in _COLOURED.values()], axis=2)
    colours, names, warps = (
        np.where(grouped.any(axis=2), grouped.argmax(axis=2), -1),
        [*_COLOURED],
        estimate.geometry.warps,
    )
    lanes, spans = [f"block {row // warps}, warp {row % warps}" for row in range(len(colours))], []
    for lane, row in zip(lanes, colours.tolist(), strict=True):
        start = 0
        for colour, run in groupby(row):
            length = len(list(run))
            spans += [Span(lane, start * step, length * step, names[colour], colour)] if colour >= 0 else []
            start += length
    caption = "Each row is a place for a warp, coloured by what it mostly waits for. A gap is between two blocks."
    return Figure(strips(lanes, spans, names), caption, "The first waves on one multiprocessor")


def data(estimate: KernelEstimate) -> dict[str, Any]:
    workload = estimate.workload
    return {
        "seconds": estimate.seconds,
        "is_checked": bool(workload.model.checked),
        "notes": estimate.notes,
        "sampled_blocks": estimate.sampled_blocks,
        "blocks_differ": workload.sample.is_uneven,
        "waves": workload.waves,
        "achieved_occupancy": estimate.achieved_occupancy,
        "dram_bytes": dict(zip(("read", "written"), map(round, workload.traffic.totals), strict=True)),
        "utilisation": workload.utilisation,
        "stalls": estimate.stalls,
        "lines": [{**line._asdict(), "stalls": stalls} for line, stalls in estimate.stalls_by_line.items()],
        "instructions": [
            {"address": each.address, "stalls": stalls} for each, stalls in estimate.stalls_by_instruction.items()
        ],
    }
