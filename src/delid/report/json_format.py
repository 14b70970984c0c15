"""Reports as JSON."""

import dataclasses
import json
import math
import os
from collections.abc import Mapping
from enum import Enum
from typing import Any

REPORT_VERSION = 1
"""Later releases may add keys to a report. Removing one, or changing its meaning, raises the version."""


def to_json(kind: str, data: Mapping[str, Any]) -> str:
    """`kind` names the report, such as `sass-explain`. Dataclasses, enums and NumPy values become plain data."""
    report = {"format": f"delid-{kind}", "version": REPORT_VERSION, **data}
    return json.dumps(_plain(report), indent=2, allow_nan=False) + "\n"


def _plain(value: Any) -> Any:
    if isinstance(value, Enum):
        return _plain(value.value)
    if value is None or isinstance(value, str | int):
        return value
    if isinstance(value, float):
        # JSON has no infinity or NaN.
        return value if math.isfinite(value) else str(value)
    if isinstance(value, Mapping):
        return {str(key): _plain(item) for key, item in value.items()}
    if dataclasses.is_dataclass(value):
        return {field.name: _plain(getattr(value, field.name)) for field in dataclasses.fields(value)}
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if hasattr(value, "tolist"):
        return _plain(value.tolist())
    return [_plain(item) for item in value]
