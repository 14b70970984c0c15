"""How a long job tells its caller where it stands."""

from collections.abc import Callable

Progress = Callable[[str, int, int], None]
"""Called with what is being done, the steps finished and the steps in all."""


def silent(stage: str, done: int, total: int) -> None:
    """The default: report nothing."""
