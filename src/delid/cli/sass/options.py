"""The options that say how a file is built, for every SASS verb."""

import sys
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from delid.cli.sass.recordings import load_recordings, module_of, recording_paths
from delid.cli.sass.triton import ScriptRun, is_script, refuse_options, run_script
from delid.core.errors import InputError
from delid.core.words import printable

if TYPE_CHECKING:
    from delid.cli.sass.launching import LaunchOptions
    from delid.sass import Kernel, Module
    from delid.sass.emulator.observers import Observers
    from delid.sass.launch import KernelLaunch
    from delid.sass.recording.replay import Recording

KernelName = Annotated[
    str | None,
    typer.Option("--kernel", "-k", metavar="NAME", help="A plain or mangled name, or an instance: 'scale<float>'."),
]
"""`kernel`"""


@dataclass(frozen=True)
class CompilerFlags:
    fast_math: Annotated[bool, typer.Option("--fast-math", help="Compile with --use_fast_math.")] = False
    includes: Annotated[list[Path] | None, typer.Option("-I", metavar="FOLDER", help="Look for headers here too.")] = (
        None
    )
    defines: Annotated[list[str] | None, typer.Option("-D", metavar="NAME[=VALUE]", help="Define a macro.")] = None
    compiler_options: Annotated[
        list[str] | None,
        typer.Option("-X", metavar="OPTION", help="Pass an option to the compiler, as in -X --fmad=false."),
    ] = None
    compile_commands: Annotated[
        Path | None,
        typer.Option(
            "--compile-commands",
            "-p",
            metavar="PATH",
            help="Take the file's flags from this compile_commands.json, or from `none`. By default, the nearest.",
        ),
    ] = None

    @property
    def flags(self) -> tuple[str, ...]:
        flags = ["--use_fast_math"] if self.fast_math else []
        flags += [f"-I{folder}" for folder in self.includes or ()]
        flags += [f"-D{macro}" for macro in self.defines or ()]
        flags += [f"--compile-commands={self.compile_commands}"] if self.compile_commands else []
        return (*flags, *(self.compiler_options or ()))


@dataclass(frozen=True)
class BuildOptions(CompilerFlags):
    arch: Annotated[
        str | None,
        typer.Option(
            "--arch", metavar="sm_XX", help="The GPU to compile for (default sm_86), or to pick from a binary."
        ),
    ] = None

    autotune: Annotated[
        str | None,
        typer.Option(
            "--autotune",
            metavar="first|fastest|all",
            help="For a Triton script: the first configuration that fits, the fastest by estimate (default), or all.",
        ),
    ] = None

    def load(self, file: Path) -> "Module":
        from delid.sass import Module, load

        if is_script(file):
            from delid.sass.emulator.observers import Observers

            return Module.of(str(file), self.run_script(file, None, Observers()).outcomes)
        if self.autotune:
            raise InputError(f"--autotune is for Python scripts, and {file} is not one")
        if recordings := self.recordings(file, None):
            return module_of(file, recordings)
        return load(file, self.arch, self.flags)

    def recordings(self, file: Path, kernel: str | None) -> list["Recording"]:
        """Empty for any other kind of file."""
        return load_recordings(file, self.arch, self.flags or self.autotune, kernel) if recording_paths(file) else []

    def run_script(
        self,
        file: Path,
        kernel: str | None,
        observers: "Observers",
        launch: "LaunchOptions | None" = None,
        before: "Callable[[KernelLaunch], None] | None" = None,
    ) -> ScriptRun:
        refuse_options(file, self.flags, launch and launch.is_given)
        timeout = launch.timeout if launch else None
        return run_script(file, self.arch, self.autotune, kernel, observers, timeout, before)


def chosen_kernels(module: "Module", name: str | None) -> tuple["Kernel", ...]:
    """Those of this name, or all, disassembled in one go. For exactly one, use `module.kernel(name)`."""
    from delid.sass.module import prepare

    kernels = module.find(name)
    prepare(kernels)
    if name is None and module.uncompiled:
        print(printable(f"Left out, for want of an instance: {', '.join(module.uncompiled)}"), file=sys.stderr)
    return kernels
