"""Keeping long code out of line, so that it is compiled once however often it is used."""

from collections.abc import Callable, Hashable
from functools import cache

from delid.jit.function import Effort, Routine
from delid.jit.types import Type
from delid.jit.values import Value


def outlined(
    write: Callable[..., Value | None],
    settings: tuple[Hashable, ...],
    result: Type,
    *arguments: Value,
    effort: Effort = "light",
) -> Value:
    """Like `write(*settings, *arguments)`, but through a call. `write` must be a module-level function."""
    types = tuple(argument.type for argument in arguments)
    return arguments[0].function.call(_routine(write, settings, result, types, effort), *arguments)


@cache
def _routine(
    write: Callable[..., Value | None],
    settings: tuple[Hashable, ...],
    result: Type,
    types: tuple[Type, ...],
    effort: Effort,
) -> Routine:
    return Routine(write.__name__, result, types, lambda _, *values: write(*settings, *values), effort)
