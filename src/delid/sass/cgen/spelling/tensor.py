"""Tensor-core work, with each run of registers as one operand."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

from delid.sass.cgen import c_types as c
from delid.sass.cgen.expression import Binding, Expression, call
from delid.sass.cgen.spelling.memory import whole_run
from delid.sass.cgen.spelling.registry import applied, spelling
from delid.sass.ir.primitives import Op
from delid.sass.ssa.values import Value
from delid.sass.units.operations import Multiply, Rearrange

if TYPE_CHECKING:
    from delid.sass.cgen.printer import Printer

_LONGEST_RUN_SHOWN = 4


@spelling(Op.MATRIX)
def matrix(p: Printer, v: Value) -> Expression:
    work = v.attr
    if isinstance(work, Rearrange):
        name = ("stmatrix" if work.to_rows else "ldmatrix") + ("_trans" if work.layout.startswith("MT") else "")
        name += f"_x{work.words}" if work.words < 4 else ""
        # With fewer than four matrices, the rows of the other lanes are left out.
        is_of_rows = v.args[0].op is Op.ITEM and v.args[0].args[0].site == v.site
        return call(name, c.VOID, *([p.operand(v.args[0].args[0])] if is_of_rows else [_run(p, v.args)]))
    if not isinstance(work, Multiply):
        return applied(p, v, f"mma_m8n8k4_step{work.step}")
    product, runs = work.product, work.operands(v.args)
    shape = f"wgmma_m64n{product.n}k{product.k}" if work.warpgroup else f"mma_m{product.m}n{product.n}k{product.k}"
    unusual = [each for each in runs.accumulate if each.constant != 1]
    shown = (run for run in (runs.a, runs.b, runs.c, runs.metadata, unusual) if run)
    return call(f"{shape}_{product.a.name.lower()}", c.VOID, *(_run(p, run) for run in shown))


def _run(p: Printer, words: Sequence[Value]) -> str:
    first = words[0]
    if all(each.constant == 0 for each in words):
        return "0"
    if (whole := whole_run(words)) is not None or len(words) == 1:
        return p.operand(whole or first).text
    places = [(*each.args, each.attr - at) if each.op is Op.ITEM else None for at, each in enumerate(words)]
    if places[0] and len(set(places)) == 1:
        return f"{p.operand(first.args[0]).within(Binding.ATOM)}[{first.attr}:{first.attr + len(words)}]"
    texts = [p.operand(each).text for each in words]
    return "{" + ", ".join(texts) + "}" if p.writes_runs_out else abridged_run(texts)


def abridged_run(texts: Sequence[str]) -> str:
    return "{" + ", ".join(texts if len(texts) <= _LONGEST_RUN_SHOWN else [texts[0], "…", texts[-1]]) + "}"
