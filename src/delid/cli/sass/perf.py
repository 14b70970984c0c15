"""`delid perf` on kernels."""

import sys
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from delid.cli.options import AsJson, File, Output
from delid.cli.output import emit, is_html
from delid.cli.sass.launching import LaunchOptions, indices, run
from delid.cli.sass.options import (
    BuildOptions,
    KernelName,
    chosen_kernels,
)
from delid.cli.sass.recordings import run_recordings
from delid.cli.sass.timing import GpuName, Heaviest, for_gpu, timed
from delid.cli.sass.triton import is_script
from delid.core.errors import DelidError, InputError
from delid.core.words import printable

if TYPE_CHECKING:
    from delid.sass import Kernel
    from delid.sass.code import KernelCode
    from delid.sass.launch import KernelLaunch
    from delid.sass.perf.estimate import KernelEstimate
    from delid.sass.perf.gpus import Model
    from delid.sass.perf.profile import Profile
    from delid.sass.recording.replay import Recording

_CountAll = Annotated[
    bool, typer.Option("--count-all", help="SASS: count every block of a long launch, and not only a sample.")
]
_Study = tuple["Profile", "KernelEstimate | str"]
"""With the reason, if there is no estimate."""
_SECONDS_UNASKED = 30


def command(
    *,
    file: File,
    kernel: KernelName = None,
    gpu: GpuName = None,
    count_all: _CountAll = False,
    launch: LaunchOptions,
    build: BuildOptions,
    as_json: AsJson = False,
    output: Output = None,
) -> int:
    from delid.report.sass import perf as sass_perf
    from delid.sass.perf.gpus import model_for
    from delid.sass.perf.outlook import outlook

    if (launch.shared or 0) < 0:
        raise InputError(f"--shared cannot be {launch.shared} bytes")
    model, build = for_gpu(gpu, file, build)
    study = None
    if (recordings := build.recordings(file, kernel)) or is_script(file):
        study = _longest(file, kernel, recordings, launch, build, model)
    elif replace(launch, block=None, shared=None).is_given:
        study = _studied(launch.for_kernel(build.load(file).kernel(kernel)), model, count_all)
    else:
        kernels = chosen_kernels(build.load(file), kernel)
        codes = [each.code for each in kernels]
        if len(codes) == 1 and not launch.is_given:
            study = _as_in_source(kernels[0], launch, model, count_all)
    if study:
        illustrated = sass_perf.illustrated if is_html(output) else partial(sass_perf.document, all_rows=bool(output))
        document, data = partial(illustrated, *study), partial(sass_perf.data, *study)
    else:
        block = indices("--block", launch.block)
        found = [outlook(code, model or model_for(code.sm), *_shape(code, block, launch.shared)) for code in codes]
        document, data = partial(sass_perf.outlook_document, file.name, found), partial(sass_perf.outlook_data, found)
    emit("sass-perf", document, data, as_json=as_json, output=output)
    return 0


def _studied(launch: "KernelLaunch", model: "Model | None", count_all: bool) -> _Study:
    from delid.sass.emulator.observers import Observers
    from delid.sass.perf.gpus import model_for
    from delid.sass.perf.profile import is_worth_sampling, profile, sampled_profile

    estimate = timed(launch, model, raises_faults=True)
    if not isinstance(estimate, str) and not count_all and is_worth_sampling(estimate):
        return sampled_profile(launch, estimate), estimate
    return profile(run(launch, Observers(count=True)), model or model_for(launch.code.sm)), estimate


def _as_in_source(kernel: "Kernel", options: LaunchOptions, model: "Model | None", count_all: bool) -> _Study | None:
    """None unless the source states a launch, and that runs."""
    from delid.sass.source.launches import sure_launches_of

    if not any(each.grid and each.block for each in sure_launches_of(kernel.code)):
        return None
    try:
        launch = replace(options, timeout=options.timeout or _SECONDS_UNASKED).for_kernel(kernel)
        study = _studied(launch, model, count_all)
    except DelidError as error:
        print(printable(f"The file's own launch was not counted: {error}"), file=sys.stderr)
        return None
    print(printable(f"Launched {launch.origin}."), file=sys.stderr)
    return study


def _shape(code: "KernelCode", block: tuple[int, ...] | None, shared: int | None) -> tuple[tuple[int, ...] | None, int]:
    """The block and the dynamic shared memory. Without flags, those of the source if it has but one choice."""
    from delid.sass.source.launches import sure_launches_of

    stated = set() if block else {(each.block, each.shared) for each in sure_launches_of(code)}
    own_block, own_shared = stated.pop() if len(stated) == 1 else (None, 0)
    return block or own_block, (own_shared or 0) if shared is None else shared


def _longest(
    file: Path,
    kernel: str | None,
    recordings: list["Recording"],
    options: LaunchOptions,
    build: BuildOptions,
    model: "Model | None",
) -> _Study:
    """Of the recordings or the script's launches, the one that ran the most instructions."""
    from delid.sass.emulator.observers import Observers
    from delid.sass.perf.gpus import model_for
    from delid.sass.perf.profile import profile

    heaviest = Heaviest(model)
    if recordings:
        outcomes, findings = run_recordings(recordings, options, Observers(count=True), heaviest.add)
    else:
        script = build.run_script(file, kernel, Observers(count=True), options, heaviest.add)
        outcomes, findings = [each for own in script.outcomes.values() for each in own], [*script.findings]
    sys.stderr.writelines(f"{printable(str(finding))}\n" for finding in findings)
    if not outcomes:
        raise InputError("none of the launches could be run")
    if len(outcomes) > 1:
        print(
            f"Of {len(outcomes)} launches, this one ran the most instructions. --kernel narrows them.", file=sys.stderr
        )
    outcome = max(outcomes, key=lambda outcome: outcome.counters["warp_instructions"])
    return profile(outcome, model or model_for(outcome.plan.code.sm)), heaviest.estimate_of(outcome)
