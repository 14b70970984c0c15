"""Findings as a test's failure."""

from collections.abc import Iterable

from delid.core.findings import Finding, Severity


def fail_on(findings: Iterable[Finding]) -> None:
    """Notes pass."""
    __tracebackhide__ = True
    if serious := [finding for finding in findings if finding.severity != Severity.NOTE]:
        raise AssertionError("\n".join(map(described, serious)))


def described(finding: Finding) -> str:
    place = finding.line and f"{finding.file}:{finding.line}"
    return "\n    ".join(
        filter(None, (str(finding), place or None, finding.instruction, finding.value, finding.remedy))
    )
