"""The error for a front end whose optional packages are not installed."""

from delid.core.errors import ToolchainError


def missing_extra(what: str, extra: str, packages: str) -> ToolchainError:
    return ToolchainError(
        f'reading {what} needs the {extra} extra: run `pip install {packages}`, or `pip install ".[{extra}]"` '
        "in a clone of delid"
    )
