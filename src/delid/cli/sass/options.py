"""The options of every SASS verb. Use these names for the parameters, too."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from delid.cli.sass.triton import is_script, refuse_options, run_script

if TYPE_CHECKING:
    from delid.sass import Kernel, Module

Arch = Annotated[
    str | None,
    typer.Option("--arch", metavar="sm_XX", help="The GPU to compile for (default sm_86), or to pick from a binary."),
]
"""`arch`"""
FastMath = Annotated[bool, typer.Option("--fast-math", help="Compile with --use_fast_math.")]
"""`fast_math`"""
KernelName = Annotated[
    str | None,
    typer.Option("--kernel", "-k", metavar="NAME", help="A plain or mangled name, or an instance: 'scale<float>'."),
]
"""`kernel`"""
Includes = Annotated[list[Path] | None, typer.Option("-I", metavar="FOLDER", help="Look for headers here too.")]
"""`includes`"""
Defines = Annotated[list[str] | None, typer.Option("-D", metavar="NAME[=VALUE]", help="Define a macro.")]
"""`defines`"""
CompilerOptions = Annotated[
    list[str] | None,
    typer.Option("-X", metavar="OPTION", help="Pass an option to the compiler, as in -X --fmad=false."),
]
"""`compiler_options`"""


def compiler_arguments(
    fast_math: bool, includes: list[Path] | None, defines: list[str] | None, compiler_options: list[str] | None
) -> list[str]:
    return [
        *(["--use_fast_math"] if fast_math else []),
        *(f"-I{folder}" for folder in includes or ()),
        *(f"-D{macro}" for macro in defines or ()),
        *(compiler_options or ()),
    ]


def load_module(
    file: Path,
    arch: str | None,
    fast_math: bool,
    includes: list[Path] | None,
    defines: list[str] | None,
    compiler_options: list[str] | None = None,
) -> "Module":
    from delid.sass import Module, load

    if is_script(file):
        from delid.sass.emulator.observers import Observers

        refuse_options(file, fast_math, includes, defines, compiler_options)
        return Module.of(str(file), run_script(file, arch, None, Observers()))
    return load(file, arch, compiler_arguments(fast_math, includes, defines, compiler_options))


def chosen_kernels(module: "Module", name: str | None) -> tuple["Kernel", ...]:
    """Those of this name, or all, disassembled in one go. For exactly one, use `module.kernel(name)`."""
    from delid.sass.module import prepare

    kernels = module.find(name)
    prepare(kernels)
    return kernels
