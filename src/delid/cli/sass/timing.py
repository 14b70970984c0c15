"""What the verbs share to time launches."""

from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from delid.cli.sass.options import BuildOptions
from delid.core.errors import DelidError

if TYPE_CHECKING:
    from delid.sass.emulator.results import Outcome
    from delid.sass.launch import KernelLaunch
    from delid.sass.perf.advice import Advice
    from delid.sass.perf.estimate import KernelEstimate
    from delid.sass.perf.gpus import Model

GpuName = Annotated[
    str | None,
    typer.Option(
        "--gpu",
        metavar="NAME",
        help="SASS: for times: T4, A100, RTX3090, RTX4090, H100, H200 or FILE.toml. The default suits the code.",
    ),
]
_COMPILED_HERE = (".cu", ".cuh", ".ptx", ".py")


def for_gpu(name: str | None, file: Path, build: BuildOptions) -> tuple["Model | None", BuildOptions]:
    """Source is compiled for the GPU that is named."""
    if not name:
        return None, build
    from delid.sass.perf.gpus import model_named

    model = model_named(name)
    return model, build if build.arch or file.suffix.lower() not in _COMPILED_HERE else replace(build, arch=model.arch)


def timed(launch: "KernelLaunch", model: "Model | None", raises_faults: bool = False) -> "KernelEstimate | str":
    """Or why it cannot be."""
    from delid.sass import KernelFault
    from delid.sass.perf.estimate import estimate_launch

    try:
        return estimate_launch(launch, model)
    except DelidError as error:
        if raises_faults and isinstance(error, KernelFault):
            raise
        return str(error).rstrip(".")


def _key(launch: "KernelLaunch") -> object:
    from delid.sass.emulator.runtime.geometry import shape_of

    return launch.code, *shape_of(launch.grid, launch.block, launch.shared)[:3]


class Adviser:
    """It times the first launch of each kernel and shape, and keeps the best of the advice for each place."""

    def __init__(self, model: "Model | None", is_wanted: bool) -> None:
        self._model, self._is_wanted = model, is_wanted
        self._seen: set[object] = set()
        self._found: dict[object, Advice] = {}
        self.notes: dict[str, None] = {}
        self.has_timed = False

    def add(self, launch: "KernelLaunch") -> None:
        if not self._is_wanted or _key(launch) in self._seen:
            return
        self._seen.add(_key(launch))
        if isinstance(estimate := timed(launch, self._model), str):
            self.notes[f"Not timed: {estimate}."] = None
            return
        self.has_timed = True
        if estimate.findings:
            self.notes[f"Gains are predicted for the {estimate.gpu}. {estimate.notes[0]}"] = None
        for advice in estimate.findings:
            place = advice.code, advice.subject, advice.line or advice.address, advice.message.partition(";")[0]
            self._found[place] = max(advice, self._found.get(place, advice), key=lambda each: each.gain)

    @property
    def findings(self) -> list["Advice"]:
        return sorted(self._found.values(), key=lambda each: -max(each.gain, each.full_size_gain))


class Heaviest:
    """It times launches, and keeps only the few that issue the most, since each holds a long log."""

    _KEPT = 4

    def __init__(self, model: "Model | None") -> None:
        self._model = model
        self._estimates: dict[object, KernelEstimate | str] = {}

    def add(self, launch: "KernelLaunch") -> None:
        if _key(launch) not in self._estimates:
            self._estimates[_key(launch)] = timed(launch, self._model)
            work = {key: it.warp_instructions for key, it in self._estimates.items() if not isinstance(it, str)}
            for key in sorted(work, key=work.__getitem__)[: -self._KEPT]:
                self._estimates[key] = "the sample of its blocks issued less than those of other launches; use --kernel"

    def estimate_of(self, outcome: "Outcome") -> "KernelEstimate | str":
        geometry = outcome.geometry
        return self._estimates[outcome.plan.code, geometry.grid, geometry.block, geometry.dynamic_shared_bytes]
