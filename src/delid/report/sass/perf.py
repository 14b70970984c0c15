"""The report of `delid perf` on kernels."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict
from typing import Any

from delid.core.words import counted
from delid.report.document import Block, Column, Document, Figure, Heading, Paragraph, Table
from delid.report.plots import Point, Roof, roofline
from delid.report.quantities import plain, quantity
from delid.report.sass import timing
from delid.sass.architecture import runs_on
from delid.sass.code import KernelCode
from delid.sass.perf.estimate import KernelEstimate
from delid.sass.perf.gpus import Model
from delid.sass.perf.occupancy import Occupancy
from delid.sass.perf.outlook import Outlook
from delid.sass.perf.profile import Profile, Tally

_BUSIEST = 12
_BOUND = (
    "Each resource at its published peak, with no latency and no launch. The data is taken to start and end in DRAM."
)
_TALLY_COLUMNS = (
    *(Column(title, "number") for title in ("warp instr.", "lanes", "sectors", "coalesced", "bank conflicts")),
    Column("operations"),
)


def document(profile: Profile, estimate: KernelEstimate | str, all_rows: bool) -> Document:
    """In place of an estimate, there may be the reason why there is none."""
    geometry, model = profile.geometry, profile.model
    launch = f"{counted(geometry.blocks, 'block')} of {counted(geometry.threads, 'thread')}"
    bound = f"at least {quantity(profile.seconds, 's')}, bound by {profile.bound}"
    if isinstance(estimate, str):
        blocks: list[Block] = [Paragraph(f"{launch} take {bound}. There is no estimate: {estimate}.")]
        blocks += _caveats(profile.code, model)
    else:
        blocks = [*timing.summary(estimate, launch, bound), *timing.breakdown(estimate, all_rows)]
    blocks += [Heading("Lower bound"), Paragraph(_BOUND)]
    if profile.multiprocessors < model.multiprocessors:
        idle = f"Only {profile.multiprocessors} of the {model.multiprocessors} multiprocessors get a block."
        blocks.append(Paragraph(idle, "note"))
    bounds = [[name, quantity(time, "s"), f"{time / profile.seconds:.0%}"] for name, time in profile.bounds.items()]
    blocks += [Table([Column("resource"), Column("needs", "number"), Column("of the bound", "number")], bounds)]
    blocks += [*_roofline(profile), Heading("Counts")]
    if profile.counted_blocks < geometry.blocks:
        scaled = f"They are scaled up from {counted(profile.counted_blocks, 'block')}. `--count-all` runs them all."
        blocks.append(Paragraph(scaled, "note"))
    blocks += [Table([Column("what"), Column("count", "number")], _totals(profile)), Heading("Occupancy")]
    achieved = None if isinstance(estimate, str) else estimate.achieved_occupancy
    blocks += [_occupancy_table([profile.occupancy], achieved), *_by_line(profile), *_by_instruction(profile, all_rows)]
    return Document(f"{profile.code.name} on the {model.name}", blocks)


def illustrated(profile: Profile, estimate: KernelEstimate | str) -> Document:
    """With a timeline, and the code beside its time, which only HTML can show."""
    from delid.report.sass.page import kernel_figures
    from delid.sass.explain import explain

    report = document(profile, estimate, all_rows=True)
    counts = {each.address: tally.counts["warp_instructions"] for each, tally in profile.by_instruction}
    if isinstance(estimate, str):
        return Document(report.title, [*report.blocks, *kernel_figures(explain(profile.code), (), counts)])
    heat = {each.address: stalls for each, stalls in estimate.stalls_by_instruction.items()}
    linked, *others = kernel_figures(explain(profile.code), estimate.findings, counts, heat=heat)
    at = report.blocks.index(Heading("Lower bound"))
    return Document(
        report.title, [*report.blocks[:at], linked, timing.timeline(estimate), *report.blocks[at:], *others]
    )


def _caveats(code: KernelCode, model: Model) -> list[Block]:
    if runs_on(code.arch, model.arch):
        return []
    return [
        Paragraph(f"This is {code.arch} code, and the {model.name} is sm_{model.sm}: use `--arch` to match.", "note")
    ]


def _roofline(profile: Profile) -> Iterator[Block]:
    model, type = profile.model, profile.main_type
    if type is None or not any(profile.footprint):
        return
    roof = Roof(f"{model.name}, {type}", model.peak(type), model.bytes_per_second)
    rate = profile.total.operations[type] / profile.seconds
    side = "memory" if profile.intensity < roof.ridge else "compute"
    yield Heading("Roofline")
    yield Paragraph(
        f"It does {plain(profile.intensity)} {type} operations for each byte of DRAM traffic. The ridge is at"
        f" {plain(roof.ridge)}, so it lies under the {side} roof, of {quantity(roof.at(profile.intensity), 'OP/s')}."
        f" It can reach at most {quantity(rate, 'OP/s')}."
    )
    point = Point(profile.code.name, profile.intensity, rate)
    yield Figure(roofline([roof], [point]), "The kernel's best possible place on the roofline")


def _totals(profile: Profile) -> list[list[str]]:
    total, counts = profile.total, profile.total.counts
    rows = {
        "warp instructions": counts["warp_instructions"],
        **{f"{type} operations": count for type, count in total.operations.items()},
        **{
            name.replace("_", " "): count
            for name, count in counts.items()
            if name.startswith(("global", "local", "shared", "bulk"))
        },
        "distinct bytes read": profile.footprint.read,
        "distinct bytes written": profile.footprint.written,
    }
    shares = [["active lanes", f"{total.lanes:.1f} of 32"], ["coalesced", _share(total.coalescing)]]
    return [*([name, f"{count:,}"] for name, count in rows.items() if count), *(row for row in shares if row[1])]


def _share(fraction: float | None) -> str:
    return "" if fraction is None else f"{fraction:.0%}"


def _cells(tally: Tally) -> list[str]:
    conflicts = tally.counts["shared_bank_conflicts"]
    return [
        f"{tally.counts['warp_instructions']:,}",
        f"{tally.lanes:.1f}",
        f"{tally.sectors:,}" if tally.sectors else "",
        _share(tally.coalescing),
        f"{conflicts:,}" if tally.counts["shared_requests"] else "",
        ", ".join(f"{quantity(count)} {type}" for type, count in tally.operations.items()),
    ]


def _by_line(profile: Profile) -> Iterator[Block]:
    rows = [
        [timing.place_of(place), *_cells(tally), timing.source_text(profile.code, place)]
        for place, tally in profile.by_line.items()
    ]
    if rows:
        yield Heading("Counts by source line")
        yield Table([Column("line", "code"), *_TALLY_COLUMNS, Column("source", "code")], rows)


def _by_instruction(profile: Profile, all_rows: bool) -> Iterator[Block]:
    shown = list(profile.by_instruction)
    yield Heading("Counts by instruction")
    if not all_rows and len(shown) > 3 * _BUSIEST:
        yield Paragraph(f"The {_BUSIEST} busiest of {len(shown)} that ran. `--json` and `-o` give them all.")
        shown = sorted(sorted(shown, key=lambda row: -_load(row[1]))[:_BUSIEST], key=lambda row: row[0].address)
    rows = [[f"{instruction.address:04x}", instruction.text, *_cells(tally)] for instruction, tally in shown]
    yield Table([Column("address", "code"), Column("instruction", "code"), *_TALLY_COLUMNS], rows)


def _load(tally: Tally) -> int:
    return tally.counts["warp_instructions"] + tally.sectors + 4 * tally.counts["shared_wavefronts"]


def _occupancy_table(occupancies: Sequence[Occupancy], achieved: float | None = None) -> Table:
    titles = (
        "threads",
        "shared bytes",
        "blocks",
        "warps",
        *(("theoretical", "achieved") if achieved else ("occupancy",)),
    )
    rows = [
        [
            *(f"{number:,}" for number in (each.threads, each.shared_bytes, each.blocks, each.warps)),
            _share(each.fraction) if each.blocks else "cannot launch",
            *([_share(achieved)] if achieved else []),
            ", ".join(each.limits),
        ]
        for each in occupancies
    ]
    return Table([*(Column(title, "number") for title in titles), Column("limited by")], rows)


def outlook_document(name: str, outlooks: Sequence[Outlook]) -> Document:
    blocks: list[Block] = [
        Paragraph("Counts and times need a run: give `--grid`, `--block` and the arguments.", "note")
    ]
    for each in outlooks:
        registers = "an unknown number of" if each.code.registers is None else each.code.registers
        mix = [
            [
                str(depth),
                str(sum(families.values())),
                ", ".join(f"{count} {family}" for family, count in families.items()),
            ]
            for depth, families in each.instructions.items()
        ]
        blocks += [Heading(each.code.name), *_caveats(each.code, each.model)]
        blocks += [Paragraph(f"With {registers} registers a thread, a multiprocessor of the {each.model.name} holds:")]
        blocks += [_occupancy_table(each.occupancies)]
        blocks += [Table([Column("loop depth", "number"), Column("instructions", "number"), Column("of which")], mix)]
    return Document(f"Occupancy of {name}", blocks)


def data(profile: Profile, estimate: KernelEstimate | str) -> dict[str, Any]:
    kernel = {
        **_identity(profile.code, profile.model),
        "grid": profile.geometry.grid,
        "block": profile.geometry.block,
        "estimate": None if isinstance(estimate, str) else timing.data(estimate),
        "not_estimated": estimate if isinstance(estimate, str) else None,
        "findings": () if isinstance(estimate, str) else estimate.findings,
        "counted_blocks": profile.counted_blocks,
        "lower_bound_seconds": profile.seconds,
        "bound": profile.bound,
        "seconds_by_resource": profile.bounds,
        "roofline": {"type": profile.main_type, "operations_per_byte": profile.intensity}
        if profile.main_type
        else None,
        "distinct_bytes": profile.footprint._asdict(),
        "occupancy": [_occupancy_data(profile.occupancy)],
        **_tally_data(profile.total),
        "lines": [{**place._asdict(), **_tally_data(tally)} for place, tally in profile.by_line.items()],
        "instructions": [
            {"address": each.address, "text": each.text, **_tally_data(tally)} for each, tally in profile.by_instruction
        ],
    }
    return {"kernels": [kernel]}


def outlook_data(outlooks: Sequence[Outlook]) -> dict[str, Any]:
    kernels = [
        {
            **_identity(each.code, each.model),
            "occupancy": [_occupancy_data(occupancy) for occupancy in each.occupancies],
            "instructions_by_loop_depth": each.instructions,
        }
        for each in outlooks
    ]
    return {"kernels": kernels}


def _identity(code: KernelCode, model: Model) -> dict[str, Any]:
    return {"name": code.name, "arch": code.arch, "registers": code.registers, "gpu": model.name}


def _occupancy_data(occupancy: Occupancy) -> dict[str, Any]:
    return {**asdict(occupancy), "limited_by": occupancy.limits}


def _tally_data(tally: Tally) -> Mapping[str, Any]:
    return {"counters": tally.counts, "operations": tally.operations, "coalescing": tally.coalescing}
