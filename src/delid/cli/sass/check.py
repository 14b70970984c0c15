"""`delid check` on kernels."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Annotated

import typer

from delid.cli.finding_options import Ignore, Sarif, Select
from delid.cli.options import AsJson, File, Output
from delid.cli.output import emit, is_html, progress_bar
from delid.cli.sass.launching import (
    LaunchOptions,
    PartialLaunchOptions,
    indices,
    run,
)
from delid.cli.sass.options import (
    BuildOptions,
    KernelName,
)
from delid.cli.sass.recordings import module_of, recording_paths, run_recordings
from delid.cli.sass.timing import Adviser, GpuName, for_gpu
from delid.cli.sass.triton import is_script
from delid.core.errors import InputError
from delid.core.files import write_atomically
from delid.core.findings import Finding, Severity, any_serious
from delid.core.selection import Selection
from delid.core.workers import process_pool

if TYPE_CHECKING:
    from delid.report.document import Document
    from delid.report.sass.search import KernelSearch
    from delid.sass import Kernel, Module

_MOST_ILLUSTRATED = 8
Auto = Annotated[
    bool, typer.Option("--auto", help="Look for launches for every kernel, and run them under the sanitizer.")
]


def command(
    *,
    file: File,
    kernel: KernelName = None,
    auto: Auto = False,
    gpu: GpuName = None,
    select: Select = None,
    ignore: Ignore = None,
    sarif: Sarif = None,
    launch: PartialLaunchOptions,
    build: BuildOptions,
    as_json: AsJson = False,
    output: Output = None,
) -> int:
    from delid.report.sarif import to_sarif
    from delid.report.sass import check as sass_check
    from delid.sass.checking import CODES, check
    from delid.sass.checking.codes import ADVICE, STATIC
    from delid.sass.checking.scan import BATCH
    from delid.sass.checking.scope import scope_of
    from delid.sass.emulator.observers import Observers

    if output and output.suffix.lower() == ".sarif" and not sarif:
        sarif, output = output, None
    selection = Selection.of(select or (), ignore or (), CODES)
    runs = is_script(file) or replace(launch, block=None).is_given
    model, build = for_gpu(gpu, file, build)
    coverage, adviser = sass_check.Coverage(), Adviser(model, any(code in selection for code in ADVICE))
    if auto and (launch.is_given or is_script(file) or recording_paths(file)):
        raise InputError("--auto looks for launches by itself, so it takes no launch flags, script or recording")
    if recordings := build.recordings(file, kernel):
        found_running = tuple(run_recordings(recordings, launch, Observers(sanitize=True), adviser.add)[1])
        runs, sizes, kernels = True, None, module_of(file, recordings).kernels
    elif is_script(file):
        outcomes, found_running = build.run_script(file, kernel, Observers(sanitize=True), launch, adviser.add)
        sizes, kernels = None, tuple(outcomes)
    else:
        module = build.load(file)
        kernels = (module.kernel(kernel),) if runs else module.find(kernel)
        coverage = sass_check.Coverage(module.notes, () if kernel else module.uncompiled)
        sizes, found_running = _sanitize(kernels[0], launch) if runs else (indices("--block", launch.block), ())
        if runs and not any(finding.severity is Severity.ERROR for finding in found_running):
            adviser.add(launch.for_kernel(kernels[0]))
        if not launch.is_given and any(code in selection for code in CODES if code not in {**STATIC, **ADVICE}):
            searches = _search(module, kernels, auto, launch.timeout)
            found_running = tuple(finding for each in searches if each.result for finding in each.result.findings)
            coverage = coverage._replace(searches=searches)
    with progress_bar() as progress, process_pool(math.ceil(len(kernels) / BATCH)) as executor:
        static = check(
            kernels, block=sizes, select=select or (), ignore=ignore or (), executor=executor, progress=progress
        )
    findings = [*(finding for finding in (*found_running, *adviser.findings) if finding.code in selection), *static]
    if sarif:
        write_atomically(sarif, to_sarif(findings, CODES, file))
    searched = [each.code for each, search in zip(kernels, coverage.searches, strict=False) if search.was_run]
    ran = [each.code for each in kernels] if runs else searched
    is_sampled = bool(launch.only_block) or any(each.result and each.result.is_sampled for each in coverage.searches)
    scope = scope_of(selection, ran, found_running, is_sampled, adviser.has_timed)
    coverage = coverage._replace(scope=scope, notes=(*coverage.notes, *adviser.notes))
    shown = len(kernels), runs, findings, coverage

    def document() -> "Document":
        report = sass_check.document(file.name, *shown)
        if not is_html(output):
            return report
        flagged = [each for each in kernels if any(finding.subject == each.name for finding in findings)]
        return sass_check.illustrated(report, [each.code for each in flagged[:_MOST_ILLUSTRATED]], findings)

    emit("sass-check", document, lambda: sass_check.data(*shown), as_json=as_json, output=output)
    return int(any_serious(findings))


def _search(
    module: "Module", kernels: Sequence["Kernel"], may_guess: bool, timeout: float | None
) -> list["KernelSearch"]:
    from delid.report.sass.search import KernelSearch
    from delid.sass.module import prepare

    if not may_guess and not module.has_launches:
        return []
    from delid.sass.search.faults import search

    prepare(kernels)
    searches: list[KernelSearch] = []
    with progress_bar() as progress:
        for kernel in kernels:
            progress("Running kernels", len(searches), len(kernels))
            key = kernel.name if kernel.name in module and module.find(kernel.name) == (kernel,) else kernel.key
            searches.append(KernelSearch(kernel.name, key, search(kernel.code, may_guess, timeout)))
    return searches


def _sanitize(kernel: "Kernel", options: LaunchOptions) -> tuple[tuple[int, ...], tuple[Finding, ...]]:
    """The launch's block, and what the run finds."""
    from delid.sass.emulator.observers import Observers

    launch = options.for_kernel(kernel)
    return launch.block, run(launch, Observers(sanitize=True)).findings
