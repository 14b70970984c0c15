"""Which kinds of fault a check looked for, and which it did not."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from delid.core.findings import Finding
from delid.core.selection import Selection
from delid.core.words import counted
from delid.sass.checking.codes import ADVICE, FOUND_BY_RUNNING, STATIC
from delid.sass.code import KernelCode
from delid.sass.ptx import ptx_of

_STOPS = set(FOUND_BY_RUNNING["launches that cannot finish"])


class Scope(NamedTuple):
    looked_for: Sequence[str] = ()
    not_looked_for: Sequence[str] = ()


def scope_of(
    selection: Selection, run: Sequence[KernelCode], findings: Sequence[Finding], one_block: bool, was_timed: bool
) -> Scope:
    """`run` has the kernels that ran under the sanitizer, and `findings` all that they gave."""
    looked_for, left_out = list[str](), list[str]()
    for kind, codes in {"slow code": STATIC, **FOUND_BY_RUNNING, "what slows a launch": ADVICE}.items():
        skipped = [f"`{code}`" for code in codes if code not in selection]
        if len(skipped) < len(codes) and (was_timed if codes is ADVICE else run or codes is STATIC):
            looked_for.append(kind)
            left_out += skipped
        else:
            left_out.append(kind)
    if run:
        left_out += _blind_spots(run, {finding.code for finding in findings}, one_block)
    return Scope(looked_for, left_out)


def _blind_spots(run: Sequence[KernelCode], found: set[str], one_block: bool) -> Iterator[str]:
    yield "faults that need other inputs or sizes"
    if one_block:
        yield "faults in and between the other blocks"
    if found & _STOPS:
        yield "faults after the point where a launch stopped"
    yield "races between launches"
    if "races-not-checked" in found:
        yield "races after the search ran out of memory"
    yield "unwritten global memory outside `empty` buffers"
    yield "overruns between local arrays or inside one shared array"
    if bare := [code for code in run if not ptx_of(code).statements]:
        which = "the cubin has" if len(run) == 1 else f"{counted(len(bare), 'kernel')} of {len(run)} came with"
        yield f"overruns between shared arrays and most lane masks, as {which} no PTX (build with -lineinfo)"
