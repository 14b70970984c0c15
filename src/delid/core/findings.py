"""What a check reports, on either chip."""

from collections.abc import Iterable
from dataclasses import dataclass
from enum import StrEnum

from delid.core.evidence import Evidence


class Severity(StrEnum):
    ERROR = "error"
    """The result is wrong."""
    WARNING = "warning"
    """The code is slow or fragile."""
    NOTE = "note"


@dataclass(frozen=True)
class Finding:
    code: str
    """A stable name in kebab case, such as `shared-race`."""
    severity: Severity
    subject: str
    """The kernel, or the model's node."""
    message: str
    value: str | None = None
    """What was seen."""
    remedy: str | None = None
    evidence: Evidence | None = None
    file: str | None = None
    line: int | None = None
    address: int | None = None
    instruction: str | None = None

    def __str__(self) -> str:
        return f"{self.severity} [{self.code}] {self.subject}: {self.message}"


def any_serious(findings: Iterable[Finding]) -> bool:
    """Whether there is more than notes."""
    return any(finding.severity != Severity.NOTE for finding in findings)
