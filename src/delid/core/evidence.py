"""How well a hardware fact is known."""

from dataclasses import dataclass
from enum import StrEnum


class Mark(StrEnum):
    MEASURED = "measured"
    """Compared with silicon."""
    DECODED = "decoded"
    """Read from the vendor's compiler output, its documents or a working driver."""
    ASSUMED = "assumed"


@dataclass(frozen=True)
class Evidence:
    mark: Mark
    source: str

    def __str__(self) -> str:
        return f"{self.mark}: {self.source}"


def measured(source: str) -> Evidence:
    return Evidence(Mark.MEASURED, source)


def decoded(source: str) -> Evidence:
    return Evidence(Mark.DECODED, source)


def assumed(reason: str) -> Evidence:
    return Evidence(Mark.ASSUMED, reason)
