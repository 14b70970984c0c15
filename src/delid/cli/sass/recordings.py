"""A recording, or a folder of them, as the file of a verb: it holds the kernel and the launch too."""

import os
from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from delid.cli.output import progress_bar
from delid.cli.sass.launching import LaunchOptions, indices, run
from delid.core.errors import DelidError, InputError, UnsupportedError
from delid.core.findings import Finding, Severity

if TYPE_CHECKING:
    from delid.report.sass.replay import Replay
    from delid.sass import Module
    from delid.sass.emulator.observers import Observers
    from delid.sass.emulator.results import Outcome
    from delid.sass.launch import KernelLaunch
    from delid.sass.recording.replay import Recording

_MARKS = (b'"delid-recording"', b'"pointers"', b'"cubins/')
_BYTES_SEARCHED = 1 << 16


def recording_paths(file: Path) -> list[Path]:
    """Empty for any other file."""
    return [*filter(_is_recording, sorted(file.glob("*.json")) if os.path.isdir(file) else [file])]


def _is_recording(file: Path) -> bool:
    if file.suffix.lower() != ".json" or not os.path.isfile(file):
        return False
    with file.open("rb") as opened:
        start = opened.read(_BYTES_SEARCHED)
    return any(mark in start for mark in _MARKS)


def load_recordings(file: Path, arch: str | None, flags: object, kernel: str | None) -> list["Recording"]:
    """Those of the kernels of this name, or all."""
    from delid.sass.architecture import arch_named, sm_of
    from delid.sass.recording.replay import open_recordings

    if flags:
        raise InputError(f"{file} holds compiled code, so it takes no options for the compiler")
    recordings = [*open_recordings(recording_paths(file))]
    if arch:
        held = ", ".join(sorted({each.kernel.arch for each in recordings}))
        recordings = [each for each in recordings if sm_of(each.kernel.arch) == sm_of(arch_named(arch))]
        if not recordings:
            raise InputError(f"{file} holds code for {held}, not for {arch}")
    chosen = module_of(file, recordings).find(kernel)
    return [each for each in recordings if each.kernel in chosen]


def module_of(file: Path, recordings: list["Recording"]) -> "Module":
    from delid.sass import Module

    return Module.of(str(file), dict.fromkeys(each.kernel for each in recordings))


def recorded_launch(recording: "Recording", options: LaunchOptions) -> "KernelLaunch":
    only_block = getattr(options, "only_block", None)
    allowed = {name: None for name in ("heap", "only_block") if hasattr(options, name)}
    if replace(options, **allowed).is_given:
        raise InputError(f"{recording.path} holds its launch, so it takes none but --only-block, --heap and --timeout")
    launch = replace(recording.launch(), timeout=options.timeout, only_block=indices("--only-block", only_block))
    return launch if options.heap is None else replace(launch, heap=options.heap)


def run_recordings(
    recordings: list["Recording"],
    options: LaunchOptions,
    observers: "Observers",
    before: "Callable[[KernelLaunch], None]",
) -> tuple[list["Outcome"], list[Finding]]:
    """With what the observers found. Among several, one that delid cannot run becomes a warning."""
    outcomes, findings = [], list[Finding]()
    for recording in _with_progress(recordings):
        try:
            before(launch := recorded_launch(recording, options))
            outcomes.append(run(launch, observers))
            findings += outcomes[-1].findings
        except UnsupportedError as error:
            if len(recordings) == 1:
                raise
            message = f"{recording.path.name} was not run: {error}"
            findings.append(Finding("unknown-instruction", Severity.WARNING, recording.kernel.name, message))
    return outcomes, [*dict.fromkeys(findings)]


def replay(
    recording: "Recording",
    launch: "KernelLaunch",
    observers: "Observers",
    thread: tuple[int, ...] | None,
    deterministic: bool,
) -> tuple["Replay", "Outcome | None"]:
    """There is no outcome if the kernel faults."""
    from delid.report.sass.replay import Replay
    from delid.sass import KernelFault

    placed, gpu_fault = launch.place(), recording.description.fault
    result = Replay(recording.name, recording.kernel.name, recording.description.gpu, gpu_fault)
    try:
        outcome = run(placed, observers, thread, deterministic)
    except KernelFault as fault:
        if fault.finding.code == "timeout":
            raise
        return replace(result, fault=str(fault)), None
    if launch.only_block:
        return replace(result, not_compared="only one block ran"), outcome
    return replace(result, differences=() if gpu_fault else recording.differences(placed)), outcome


def replay_all(recordings: list["Recording"], options: LaunchOptions, deterministic: bool) -> Iterator["Replay"]:
    from delid.report.sass.replay import Replay
    from delid.sass.emulator.observers import Observers

    for recording in _with_progress(recordings):
        launch = recorded_launch(recording, options)
        try:
            yield replay(recording, launch, Observers(), None, deterministic)[0]
        except DelidError as error:
            yield Replay(recording.name, recording.kernel.name, recording.description.gpu, not_compared=str(error))


def _with_progress(recordings: list["Recording"]) -> Iterator["Recording"]:
    from delid.sass.module import prepare

    prepare(each.kernel for each in recordings)
    with progress_bar() as progress:
        for done, recording in enumerate(recordings):
            progress("Running recordings", done, len(recordings))
            yield recording
