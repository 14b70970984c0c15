"""The options that name a model's chip and shapes, and opening a file by them."""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from delid.core.errors import InputError
from delid.core.progress import Progress

if TYPE_CHECKING:
    from delid.ane import Program

ChipName = Annotated[
    str | None,
    typer.Option("--chip", metavar="NAME", help="ANE: m1 (the default), m2-pro, m4, ..., or a chip's .toml file."),
]
"""`chip`"""
Shapes = Annotated[
    list[str] | None,
    typer.Option(
        "--shape",
        metavar="NAME=SIZES",
        help="ANE: the shape of an input (x=1,3,224,224) or the size of a named dimension (batch=1). Repeatable.",
        show_default=False,
    ),
]
"""`shapes`"""

PROGRAM_SUFFIXES = (".hwx", ".ane", ".anec")


def parse_shapes(options: list[str] | None) -> dict[str, tuple[int, ...]]:
    shapes = {}
    for option in options or ():
        name, _, sizes = option.rpartition("=")
        numbers = re.split(r"\s*[,x]\s*", sizes.strip(" ()[],"))
        if not name or not all(number.isdecimal() for number in numbers):
            raise InputError(f"--shape takes NAME=SIZES, such as x=1,3,224,224 or batch=1, and not {option!r}")
        shapes[name] = tuple(map(int, numbers))
    return shapes


def open_program(
    file: Path, chip: str | None, shapes: list[str] | None, inputs: Mapping[str, Any] | None, progress: Progress
) -> "Program":
    """Load a program, or compile a model."""
    from delid import ane

    if file.suffix.lower() not in PROGRAM_SUFFIXES:
        return ane.compile(file, chip or "m1", parse_shapes(shapes), inputs=inputs, progress=progress)
    if shapes:
        raise InputError(f"--shape does not apply to {file}: the shapes of a compiled program are fixed")
    return ane.load(file, chip)
