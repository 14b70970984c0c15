"""The report of `delid check` on kernels."""

from collections.abc import Sequence
from typing import Any

from delid.core.findings import Finding
from delid.report.document import Document, Paragraph
from delid.report.findings import finding_blocks


def document(name: str, kernels: int, was_run: bool, findings: Sequence[Finding]) -> Document:
    scope = f"{kernels} kernel{'s' * (kernels != 1)} checked for slow code"
    scope += ", and run under the sanitizer." if was_run else ". Races and bad accesses need a run: give a launch."
    return Document(f"Check of {name}", [Paragraph(scope), *finding_blocks(findings)])


def data(kernels: int, was_run: bool, findings: Sequence[Finding]) -> dict[str, Any]:
    return {"kernels": kernels, "sanitized": was_run, "findings": findings}
