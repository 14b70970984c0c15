"""`delid diff` on two files, sets of flags, architectures or kernels, or on a file and a baseline."""

import shlex
import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from delid.cli.options import AsJson, File, OtherFile, Output
from delid.cli.output import emit, progress_bar
from delid.cli.sass.launching import LaunchOptions
from delid.cli.sass.options import BuildOptions, CompilerFlags, chosen_kernels
from delid.cli.sass.proving import ProofOptions, prove_and_report
from delid.cli.sass.recordings import recorded_launch
from delid.cli.sass.timing import GpuName, for_gpu, timed
from delid.cli.sass.triton import is_script
from delid.cli.verbs import chip_of
from delid.core.errors import InputError
from delid.core.progress import Progress
from delid.core.words import counted

if TYPE_CHECKING:
    from delid.report.sass.timing import Times
    from delid.sass import Kernel
    from delid.sass.diff.comparison import Side
    from delid.sass.diff.runs import RunDifference
    from delid.sass.launch import KernelLaunch
    from delid.sass.perf.gpus import Model
    from delid.sass.recording.replay import Recording

_Launches = Sequence[Callable[[], "KernelLaunch"]]
"""For the old side and the new, or for neither. Each gives fresh arrays every time."""

Archs = Annotated[
    list[str] | None, typer.Option("--arch", metavar="sm_XX", help="The GPU. Give it twice to compare two.")
]
Kernels = Annotated[
    list[str] | None,
    typer.Option("--kernel", "-k", metavar="NAME", help="Compare only this kernel. Give it twice to pair two."),
]
OldFlags = Annotated[str | None, typer.Option("--old-flags", metavar="FLAGS", help="Compiler flags for the old side.")]
NewFlags = Annotated[
    str | None,
    typer.Option("--new-flags", metavar="FLAGS", help="Compiler flags for the new side, such as --use_fast_math."),
]
Baseline = Annotated[
    Path | None, typer.Option("--baseline", metavar="FILE.json", help="Compare with the kernels recorded here.")
]
Update = Annotated[bool, typer.Option("--update", help="Record the kernels in the baseline instead.")]


@dataclass(frozen=True)
class _Build:
    file: Path
    arch: str | None
    kernel: str | None
    flags: tuple[str, ...]

    def kernels(self) -> tuple["Kernel", ...]:
        return chosen_kernels(BuildOptions(compiler_options=[*self.flags], arch=self.arch).load(self.file), self.kernel)

    def recordings(self) -> list["Recording"]:
        return BuildOptions(arch=self.arch).recordings(self.file, self.kernel)

    def label(self, other: "_Build") -> str:
        """With what sets it apart from the other."""
        apart = [own for own, theirs in ((self.kernel, other.kernel), (self.arch, other.arch)) if own and own != theirs]
        apart += [flag for flag in self.flags if flag not in other.flags]
        name = str(self.file) if self.file != other.file and self.file.name == other.file.name else self.file.name
        return f"{name} ({' '.join(apart)})" if apart else name


def command(
    *,
    file: File,
    other: OtherFile = None,
    archs: Archs = None,
    kernels: Kernels = None,
    compiler: CompilerFlags,
    old_flags: OldFlags = None,
    new_flags: NewFlags = None,
    baseline: Baseline = None,
    update: Update = False,
    gpu: GpuName = None,
    launch: LaunchOptions,
    proof: ProofOptions,
    as_json: AsJson = False,
    output: Output = None,
) -> int:
    from delid.report.sass import diff as sass_diff
    from delid.sass.diff.baseline import write_baseline
    from delid.sass.diff.comparison import compare, side_of

    model, build = for_gpu(gpu, file, BuildOptions())
    archs = archs or ([build.arch] if build.arch else None)
    sides = zip((file, other or file), _two("--arch", archs), _two("--kernel", kernels), strict=True)
    flags = ((*compiler.flags, *_split(own)) for own in (old_flags, new_flags))
    old, new = (_Build(*side, own) for side, own in zip(sides, flags, strict=True))
    _check_request(old, new, other, baseline, update, launch, proof)
    if recorded := old.recordings() or new.recordings():
        # What is compiled is compiled for the GPU that the recording is from.
        old, new = (
            it if it.arch or it.recordings() else replace(it, arch=recorded[0].kernel.arch) for it in (old, new)
        )
    if proof.prove:
        with progress_bar() as progress:
            loaded = _load([old, new], progress)
        title = f"{old.label(new)} → {new.label(old)}"
        return prove_and_report(loaded, next(iter(recorded), None), launch, proof, title, as_json, output)
    with progress_bar() as progress:
        loaded = _load([new] if baseline else [old, new], progress)
        after = [side_of(kernel) for kernel in loaded[-1]]
        if baseline and update:
            write_baseline(baseline, after, bool(kernels), progress)
            print(f"Recorded {counted(len(after), 'kernel')} in {baseline}", file=sys.stderr)
            return 0
        before = _recorded(baseline, after if kernels else None) if baseline else [*map(side_of, loaded[0])]
        differences = compare(before, after, progress)
    if recorded and not baseline:
        launches = _as_recorded(loaded, recorded, launch)
    else:
        launches = _as_given(loaded, launch) if launch.is_given else ()
    run, times = _run_both(launches, model) if launches else (None, None)
    names = baseline.name if baseline else old.label(new), new.label(old)
    emit(
        "sass-diff",
        lambda: sass_diff.document(*names, differences, run, times),
        lambda: sass_diff.data(*names, differences, run, times),
        as_json=as_json,
        output=output,
    )
    return int(any(each.differs for each in differences) or bool(run and run.differing))


def _two(option: str, values: list[str] | None) -> Sequence[str | None]:
    if len(values or ()) > 2:
        raise InputError(f"give {option} once for both sides, or twice: first for the old, then for the new")
    return (values[0], values[-1]) if values else (None, None)


def _split(flags: str | None) -> list[str]:
    try:
        return ["--use_fast_math" if flag == "--fast-math" else flag for flag in shlex.split(flags or "")]
    except ValueError as error:
        raise InputError(f"cannot read the flags {flags}: {error}") from None


def _check_request(
    old: _Build,
    new: _Build,
    other: Path | None,
    baseline: Path | None,
    update: bool,
    launch: LaunchOptions,
    proof: ProofOptions,
) -> None:
    proof.check()
    if other and chip_of(other) != "sass":
        raise InputError(f"{other} is not a GPU kernel. A baseline goes after --baseline")
    if update and not baseline:
        raise InputError("--update needs --baseline FILE.json")
    if baseline and (other or old != new or launch.is_given or proof.prove):
        raise InputError("--baseline takes one build, and cannot be run")
    is_relaunched = proof.new_grid or proof.new_block or proof.new_arguments or proof.new_shared is not None
    if not baseline and not other and old == new and not is_relaunched:
        raise InputError(
            "nothing to compare: give a second file, --arch or --kernel twice, --new-flags, or --baseline FILE.json"
        )
    if not baseline and str(old.file) == str(new.file) == "-":
        raise InputError("standard input can be only one side")


def _load(builds: Sequence[_Build], progress: Progress) -> list[tuple["Kernel", ...]]:
    """Side by side, since the time goes to the compiler and the disassembler."""
    from concurrent.futures import ThreadPoolExecutor, wait

    if any(is_script(build.file) for build in builds):
        return [build.kernels() for build in builds]  # A script takes over the process.
    with ThreadPoolExecutor() as pool:
        futures = [pool.submit(build.kernels) for build in builds]
        while pending := wait(futures, timeout=0.5).not_done:
            progress("Compiling and disassembling", len(futures) - len(pending), len(futures))
    return [future.result() for future in futures]


def _recorded(baseline: Path, chosen: Sequence["Side"] | None) -> list["Side"]:
    from delid.sass.diff.baseline import read_baseline

    names = {side.name for side in chosen or ()}
    return [side for side in read_baseline(baseline) if chosen is None or side.name in names]


def _as_recorded(
    loaded: Sequence[Sequence["Kernel"]], recordings: Sequence["Recording"], options: LaunchOptions
) -> _Launches:
    """The first recorded launch, if there is one kernel on each side and both can take it."""
    launch, codes = recorded_launch(recordings[0], options), [kernel.code for kernels in loaded for kernel in kernels]
    interfaces = {(code.required_block, *(each.size for each in code.parameters)) for code in codes}
    if len(codes) != 2 or len(interfaces) != 1 or not launch.arrays:
        print("Not run: that needs one kernel on each side, with the same parameters and block.", file=sys.stderr)
        return ()
    return [launch.with_code(code).copy for code in codes]


def _as_given(loaded: Sequence[Sequence["Kernel"]], options: LaunchOptions) -> _Launches:
    if any(len(kernels) != 1 for kernels in loaded):
        raise InputError("choose the kernel to run with --kernel")
    return [partial(options.for_kernel, kernels[0]) for kernels in loaded]


def _run_both(launches: _Launches, model: "Model | None") -> tuple["RunDifference", "Times"]:
    from delid.sass.diff.runs import compare_runs

    old, new = launches
    return compare_runs(old, new), (timed(old(), model), timed(new(), model))
