"""A Python script as the file of a verb: it is run, and the Triton kernels that it launches are the module."""

import runpy
import sys
import traceback
import warnings
from collections.abc import Callable, Sequence
from contextlib import redirect_stdout
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import delid
from delid.core.errors import DelidError, InputError
from delid.core.findings import Finding, any_serious
from delid.core.words import printable

if TYPE_CHECKING:
    from delid.sass import Kernel
    from delid.sass.emulator.observers import Observers
    from delid.sass.emulator.results import Outcome
    from delid.sass.launch import KernelLaunch


class ScriptRun(NamedTuple):
    outcomes: "dict[Kernel, list[Outcome]]"
    """Of each kernel's launches."""
    findings: tuple[Finding, ...]


def is_script(file: Path) -> bool:
    return file.suffix.lower() == ".py"


def refuse_options(file: Path, *given: object) -> None:
    if any(given):
        raise InputError(
            f"{file} compiles and launches its own kernels, so it takes no such options but --arch and --timeout"
        )


def run_script(
    file: Path,
    arch: str | None,
    autotune: str | None,
    name: str | None,
    observers: "Observers",
    timeout: float | None,
    before: "Callable[[KernelLaunch], None] | None" = None,
) -> ScriptRun:
    """For the kernels of this name, or all. What the script prints goes to standard error, apart from the report."""
    from delid.sass.emulator.device import Device
    from delid.sass.triton.session import emulate_gpu, run_on
    from delid.sass.triton.tuning import tuning_named

    device, outcomes, findings = Device(), dict["Kernel", list["Outcome"]](), list[Finding]()

    def on_launch(kernel: "Kernel", launch: "KernelLaunch") -> None:
        if before and name in (None, kernel.name):
            before(launch)
        outcome = run_on(device, launch, observers)
        outcomes.setdefault(kernel, []).append(outcome)
        findings.extend(outcome.findings)

    require_script(file)
    with emulate_gpu(arch, on_launch, tuning_named(autotune), findings.append, timeout), redirect_stdout(sys.stderr):
        try:
            execute(file)
        except InputError:
            # A script that checks its results fails after a faulty kernel, and the findings say why.
            if not observers.sanitize or not any_serious(each for each in findings if name in (None, each.subject)):
                raise
    chosen = {kernel: each for kernel, each in outcomes.items() if name in (None, kernel.name)}
    if not chosen:
        launched = ", ".join(dict.fromkeys(kernel.name for kernel in outcomes))
        raise InputError(f"{file} launched no Triton kernel" + (f" named {name}, only {launched}" if launched else ""))
    return ScriptRun(chosen, tuple(dict.fromkeys(each for each in findings if name in (None, each.subject))))


def require_script(file: Path) -> None:
    if not file.is_file():
        raise InputError(f"cannot read {file}: no such file")


def execute(file: Path, arguments: Sequence[str] = ()) -> None:
    """As `python FILE ARGUMENTS` would."""
    own_arguments, folders = sys.argv, sys.path[:]
    sys.argv, sys.path[:] = [str(file), *arguments], [str(file.resolve().parent), *folders]
    try:
        with warnings.catch_warnings():
            # Triton 3.9 says this of every program.
            warnings.filterwarnings("ignore", "TRITON_DEFAULT_FP_FUSION is unset")
            runpy.run_path(str(file), run_name="__main__")
    except SystemExit as ending:
        if ending.code:
            raise InputError(f"{file} ended with {ending.code!r}") from None
    except Exception as problem:
        _print_traceback(problem)
        if isinstance(problem, DelidError):
            raise
        first_line = str(problem).strip().partition("\n")[0]
        raise InputError(f"{file} failed: {type(problem).__name__}: {first_line}") from problem
    finally:
        sys.argv, sys.path[:] = own_arguments, folders


def _print_traceback(problem: Exception) -> None:
    """Without the frames that start the script, nor delid's own unless it is to blame."""
    report, package = traceback.TracebackException.from_exception(problem), str(Path(delid.__file__).parent)
    frames = [frame for frame in report.stack[1:] if "runpy" not in Path(frame.filename).name]
    if isinstance(problem, DelidError):
        frames = [frame for frame in frames if not frame.filename.startswith(package)]
    report.stack[:] = frames
    sys.stderr.write(printable("".join(report.format())))
