"""Compiles lifted code again, and runs it beside the original in the emulator."""

import time
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from delid.core.errors import DelidError, InputError
from delid.core.files import scratch_folder
from delid.sass.cfg.flow import control_flow
from delid.sass.cgen.addresses import identifier
from delid.sass.code import KernelCode
from delid.sass.emulator.observers import Observers
from delid.sass.emulator.results import RACES, Outcome
from delid.sass.launch import KernelLaunch
from delid.sass.lifting.parameters import lifted_symbol
from delid.sass.module import load, prepare
from delid.sass.search.runs import SECONDS
from delid.sass.search.varied import varied_launches

Result = Literal["same", "different", "no evidence", "does not compile"]
_SLOWDOWN = 20
_GRAVEST_FIRST: tuple[Result, ...] = ("does not compile", "different", "same")


@dataclass(frozen=True)
class Comparison:
    inputs: str
    result: Result
    detail: str


@dataclass(frozen=True)
class Verdict:
    kernel: str
    comparisons: tuple[Comparison, ...]
    instructions_run: int
    """Of the original, in the runs that count. The rest is untested."""
    instructions: int

    @property
    def result(self) -> Result:
        results = {each.result for each in self.comparisons}
        return next((each for each in _GRAVEST_FIRST if each in results), "no evidence")


class _Run(NamedTuple):
    outcome: Outcome
    before: Mapping[str, bytes]
    after: Mapping[str, bytes]


def verify(
    codes: Sequence[KernelCode], source: str, given: KernelLaunch | None = None, timeout: float | None = None
) -> Iterator[Verdict]:
    """With no launch given, several are made up. Runs agree if all memory and printed text are the same after them."""
    with scratch_folder() as folder:
        path = folder / "lifted.cu"
        path.write_text(source, encoding="utf-8")
        try:
            # Some of cuBLAS's cubins for sm_90 hold instructions that PTX only allows on sm_90a.
            module = load(path, arch="sm_90a" if codes[0].arch == "sm_90" and "wgmma." in source else codes[0].arch)
            prepare(module)
            copies = [module[lifted_symbol(code)].code for code in codes]
        except InputError as error:
            yield from (_verdict(code, [(Comparison("any", "does not compile", str(error)), None)]) for code in codes)
            return
        for code, lifted in zip(codes, copies, strict=True):
            try:
                trials = [given] if given else [*varied_launches(code, timeout)]
            except InputError as error:
                yield _verdict(code, [(Comparison("any", "no evidence", f"no launch was found: {error}"), None)])
                continue
            named = (replace(trial, origin=trial.origin or "as given") for trial in trials)
            yield _verdict(code, [_compare(code, lifted, trial, given is None, timeout) for trial in named])


def _verdict(code: KernelCode, runs: Sequence[tuple[Comparison, Outcome | None]]) -> Verdict:
    counts = (outcome.counts[:, 0] for comparison, outcome in runs if outcome and comparison.result == "same")
    reached = {site for column in counts for site in np.flatnonzero(column)}
    total = len(code.instructions) - len(control_flow(code).padding)
    return Verdict(code.name, tuple(comparison for comparison, _ in runs), len(reached), total)


def _compare(
    code: KernelCode, lifted: KernelCode, trial: KernelLaunch, is_generated: bool, timeout: float | None
) -> tuple[Comparison, Outcome | None]:
    timeout = timeout or (SECONDS if is_generated else None)
    start = time.monotonic()
    try:
        # With the search's own observers, the code that it compiled serves again.
        original = _run(code, trial, Observers(count=True, extents=is_generated), timeout)
    except DelidError as error:
        if not is_generated:
            raise
        return Comparison(trial.origin, "no evidence", f"the original stops: {error}"), None
    try:
        # A lifted kernel that is wrong may never end.
        patience = timeout or SECONDS + _SLOWDOWN * (time.monotonic() - start)
        difference = next(_differences(original, _run(lifted, trial, Observers(), patience)), None)
    except DelidError as error:
        difference = f"only the lifted kernel stops: {error}"
    if difference is None:
        return _agreement(trial, original), original.outcome
    findings = _run(code, trial, Observers(sanitize=True), timeout).outcome.findings
    if race := next((each for each in findings if each.severity == "error" and each.code in RACES), None):
        detail = f"{difference}, but the original has no one result here: {race.message}"
        return Comparison(trial.origin, "no evidence", detail), None
    return Comparison(trial.origin, "different", difference), None


def _agreement(trial: KernelLaunch, run: _Run) -> Comparison:
    changed = sum(np.count_nonzero(_unequal(run.before[name], content)) for name, content in run.after.items())
    effects = [f"{changed:,} bytes changed"] if changed else []
    if run.outcome.output:
        effects.append(f"{len(run.outcome.output):,} characters printed")
    if not effects:
        return Comparison(trial.origin, "no evidence", "neither kernel changed any memory")
    return Comparison(trial.origin, "same", " and ".join(effects))


def _unequal(first: bytes, second: bytes) -> NDArray[np.bool_]:
    return np.not_equal(np.frombuffer(first, np.uint8), np.frombuffer(second, np.uint8))


def _differences(original: _Run, lifted: _Run) -> Iterator[str]:
    for name, wanted in original.after.items():
        # A variable that the lifted kernel never names is not in its module.
        found = lifted.after.get(name, original.before[name])[: len(wanted)]
        if len(found) == len(wanted) and (wrong := np.flatnonzero(_unequal(wanted, found))).size:
            at = int(wrong[0]) // 4 * 4
            words = (int.from_bytes(each[at : at + 4], "little") for each in (wanted, found))
            change = f"at byte {at}, {next(words):#010x} became {next(words):#010x}"
            yield f"{wrong.size:,} bytes of {name} differ; {change}{_remark_on_nans(wanted, found, wrong)}"
    if sorted(original.outcome.output.splitlines()) != sorted(lifted.outcome.output.splitlines()):
        yield "they print different text"


def _remark_on_nans(wanted: bytes, found: bytes, wrong: NDArray[np.intp]) -> str:
    doubles = (np.frombuffer(each + bytes(-len(each) % 8), np.float64)[wrong // 8] for each in (wanted, found))
    if all(np.isnan(each).all() for each in doubles):
        return ". Read as doubles, all are NaN in both; which of two NaNs is passed on is the compiler's choice"
    return ""


def _run(code: KernelCode, trial: KernelLaunch, observers: Observers, timeout: float | None) -> _Run:
    placed = replace(trial.copy().untyped().with_code(code), timeout=timeout).place()
    variables = placed.device.image(code).globals
    memory = placed.launch.arrays | {
        f"the variable {identifier(name)}": variables[name].numpy()
        for name, data in code.module.globals.items()
        if "$" not in name and not data.relocations
    }
    before = {name: array.tobytes() for name, array in memory.items()}
    outcome = placed.run(observers, deterministic=True)
    return _Run(outcome, before, {name: array.tobytes() for name, array in memory.items()})
