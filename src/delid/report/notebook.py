"""The report that Jupyter shows for each kind of result. Each imports its own half, and only when it is asked for."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from delid.core.errors import DelidError
from delid.core.words import counted
from delid.report.document import Block, Code, Column, Document, Heading, Paragraph, Table
from delid.report.findings import finding_blocks
from delid.report.html import to_html_fragment

if TYPE_CHECKING:
    from delid.ane import Program
    from delid.ane.check import Check
    from delid.ane.timing import Estimate
    from delid.sass import Kernel, Module
    from delid.sass.gpu import LaunchResult
    from delid.sass.perf.estimate import KernelEstimate
    from delid.sass.proof import Proof

_MOST_KERNELS = 200


def html_of(result: object) -> str | None:
    """None leaves the notebook to show the plain `repr`."""
    for kind in type(result).__mro__:
        if report := _REPORTS.get(kind.__name__):
            try:
                return to_html_fragment(report(result))
            except DelidError as error:
                return to_html_fragment(Document(kind.__name__, [Paragraph(str(error), "error")]))
    return None


def _kernel(kernel: "Kernel") -> Document:
    from delid.report.sass import explain as sass_explain
    from delid.sass.explain import explain

    return sass_explain.document(kernel.name, [explain(kernel.code)], sass_explain.Options(figures=True))


def _module(module: "Module") -> Document:
    rows = [(kernel.name, kernel.arch, kernel.key) for kernel in module.kernels[:_MOST_KERNELS]]
    blocks: list[Block] = [Table([Column("Kernel", "code"), Column("For"), Column("Symbol", "code")], rows)]
    if len(module) > len(rows):
        blocks.append(Paragraph(f"{len(module) - len(rows)} more follow.", "note"))
    return Document(f"A module of {counted(len(module), 'kernel')}", blocks)


def _launch(result: "LaunchResult") -> Document:
    blocks = finding_blocks(result.findings) if result.findings else []
    if result.counters:
        rows = [(name, f"{count:,}") for name, count in result.counters.items()]
        blocks.append(Table([Column("Counter", "code"), Column("Count", "number")], rows))
    if result.output:
        blocks += [Heading("Printed"), Code(result.output)]
    return Document("The launch has finished", blocks)


def _kernel_estimate(estimate: "KernelEstimate") -> Document:
    from delid.report.sass import timing

    return timing.document(estimate)


def _proof(proof: "Proof") -> Document:
    from delid.report.sass import proof as sass_proof

    return sass_proof.document(proof)


def _program(program: "Program") -> Document:
    from delid.report.ane.pictures import pictures
    from delid.report.ane.program import fallbacks, overview

    return Document("A Neural Engine program", [*overview(program), *fallbacks(program), *pictures(program)])


def _estimate(estimate: "Estimate") -> Document:
    from delid.ane.timing.study import Study
    from delid.report.ane import perf as ane_perf

    return ane_perf.document("the program", Study(estimate))


def _check(check: "Check") -> Document:
    from delid.report.ane.check import check_document

    return check_document(check, "The model", all_rows=True)


_REPORTS: dict[str, Callable[[Any], Document]] = {
    "Kernel": _kernel,
    "Module": _module,
    "LaunchResult": _launch,
    "KernelEstimate": _kernel_estimate,
    "Proof": _proof,
    "Program": _program,
    "Estimate": _estimate,
    "Check": _check,
}
