"""The steps from a pair of launches to a verdict, the cheap ones first."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cache
from typing import Any

import numpy as np

from delid.core.errors import UnsupportedError
from delid.core.findings import Finding
from delid.core.words import counted, joined
from delid.sass.emulator.results import RACES
from delid.sass.ir.primitives import Op, Ty
from delid.sass.ir.traits import FLOAT_ARITHMETIC
from delid.sass.proof import causes, solver, trials, wording
from delid.sass.proof.bits import smt
from delid.sass.proof.bits.equality import BitProver, Model
from delid.sass.proof.comparison import Comparison, OverTheReals, compare
from delid.sass.proof.limits import Deadline, OutOfTimeError, UndecidedError
from delid.sass.proof.pair import Arrays, Element, Pair, bits_of, type_of
from delid.sass.proof.reals.evidence import Evidence
from delid.sass.proof.reals.printing import Printer
from delid.sass.proof.reals.solving import RealSolver
from delid.sass.proof.result import Proof, Verdict
from delid.sass.proof.shrinking import shrink
from delid.sass.proof.solver import z3
from delid.sass.proof.symbolic.program import program_of
from delid.sass.proof.table import Mask
from delid.sass.proof.trials import Trial
from delid.sass.ssa.values import Form

_SECONDS_TO_SHRINK = 4.0
_SECONDS_FOR_DETAILS = 3.0
_ELEMENTS_EXAMINED = 3
_STOPPED = "timeout"
_ROUNDING = FLOAT_ARITHMETIC | {Op.MUFU, Op.MATRIX, Op.FLOAT_TO_FLOAT, Op.INT_TO_FLOAT, Form.FUNCTION}


class Prover:
    """`bits` may come from earlier pairs, whose proofs it keeps. Without `is_thorough`, `real` has no details."""

    def __init__(self, pair: Pair, bits: BitProver, deadline: Deadline, is_thorough: bool = True) -> None:
        self._pair, self._bits, self._deadline, self._is_thorough = pair, bits, deadline, is_thorough
        self._steps: list[str] = []
        self._assumptions = wording.assumptions_of(pair)
        self._warnings: tuple[Finding, ...] = ()
        self._runs = 0

    def prove(self) -> Proof:
        try:
            self._first = self._first_trial()
            return self._decide()
        except UndecidedError as error:
            return self._proof(
                Verdict.UNKNOWN, str(error), findings=(error.finding,) if error.finding else self._warnings
            )
        except UnsupportedError as error:
            return self._proof(Verdict.UNKNOWN, str(error))
        except MemoryError:
            return self._proof(Verdict.UNKNOWN, "the memory ran out")

    def _proof(self, verdict: Verdict, reason: str, **details: Any) -> Proof:
        steps = (*self._steps, f"Ran both in the emulator on {counted(self._runs, 'input')}.")
        agrees = details.setdefault("agrees_over_reals", verdict in (Verdict.EXACT, Verdict.REAL))
        assumptions = tuple(self._assumptions) if agrees else ()
        old, new = self._pair.sides
        return Proof(verdict, reason, old, new, self._pair.described(), assumptions=assumptions, steps=steps, **details)

    def _first_trial(self) -> Trial:
        """Under the sanitizer. Integers may be indices, so a fault counts only if zeros give one too."""
        has_integers = any(
            not type_of(each).is_float for name, each in self._pair.arrays.items() if name not in self._pair.given
        )
        for recipe in (trials.ORDINARY, trials.HARMLESS)[: 1 + has_integers]:
            trial, self._runs = (
                Trial(self._pair, trials.inputs_by(recipe, self._pair, 0), self._deadline, sanitize=True),
                self._runs + 1,
            )
            if not trial.errors:
                self._warnings = tuple(each for side in trial.findings for each in side if each.code != "not-finite")
                return trial
            if not all(trial.findings) or any(each.code in RACES for each in trial.errors):
                break
        error = trial.errors[0]
        if error.code == _STOPPED:
            raise OutOfTimeError("the time ran out in the emulator")
        raise UndecidedError(
            f"{'there is a race' if error.code in RACES else 'there is a fault'}: in {error.subject}, {error.message}",
            error,
        )

    def _run(self, inputs: Arrays) -> Trial:
        self._deadline.check("running the kernels on special values")
        trial, self._runs = Trial(self._pair, inputs, self._deadline.share(0.1)), self._runs + 1
        if len(trial.errors) == 1 and (error := trial.errors[0]).code != _STOPPED:
            raise UndecidedError(f"on some input only {error.subject} faults: {error.message}", error)
        return trial

    def _tried(self, comparison: Comparison | None, only_real: bool = False) -> Iterator[Trial]:
        yield self._first
        budget = self._deadline.share(0.3)
        if comparison and (lone := comparison.lone_input()):
            yield from map(self._run, trials.with_spikes(self._first.inputs, lone))
        for seed, recipe in enumerate(trials.recipes(comparison.constants() if comparison else {}), 1):
            if budget.remaining and (recipe.is_real or not only_real):
                yield self._run(trials.inputs_by(recipe, self._pair, seed))

    def _from_models(self, models: list[Model]) -> Iterator[Trial]:
        while models:
            yield self._run(trials.with_elements(self._first.inputs, models.pop()))

    def _decide(self) -> Proof:
        try:
            comparison = compare(self._pair, self._bits, self._first, self._pair.given, self._deadline.share(0.85))
        except UndecidedError as error:
            if error.finding is None and (proof := self._different_without_terms()):
                return proof
            raise
        self._assumptions += wording.assumptions_from(comparison.facts)
        remaining, is_unordered = len(comparison.old), any(each.has_unordered_sums for each in comparison.facts)
        identical = f"{comparison.written - remaining:,} of the {counted(comparison.written, 'element')} written"
        self._steps.append(f"Ran both symbolically: {identical} have identical terms.")
        if not remaining:
            checks = (self._first, self._run(trials.inputs_by(trials.ANYTHING, self._pair, 1)))
            return self._real(comparison, None, None, is_unordered) if is_unordered else self._exact(comparison, checks)
        witness = next((each for each in self._tried(comparison) if each.differing), None)
        if witness is None and not is_unordered:
            if self._equal_bits(comparison, np.ones(remaining, bool), self._deadline.share(0.6)).all():
                return self._exact(comparison, ())
            witness = next((each for each in self._from_models(self._bits.models) if each.differing), None)
        reals = comparison.over_the_reals(self._deadline)
        is_open = ~reals.identities.are_equal
        self._steps.append(
            f"Identity testing over the reals: {remaining - is_open.sum():,} of {counted(remaining, 'element')} agree."
        )
        if is_open.any() and (proof := self._settle(comparison, reals, is_open, witness)):
            return proof
        self._assumptions += wording.assumptions_over(reals.reader)
        if witness is None and not is_unordered:
            reason = "they are the same function of real numbers, and no input was found that changes a bit, but"
            return self._proof(
                Verdict.UNKNOWN,
                f"{reason} {self._bits.obstacle}",
                agrees_over_reals=True,
                chance_of_error=reals.identities.chance,
            )
        return self._real(comparison, reals, witness, is_unordered)

    def _equal_bits(self, comparison: Comparison, which: Mask, deadline: Deadline, scope: str = "") -> Mask:
        bits, are_equal = self._bits, np.zeros(len(which), bool)
        before = bits.normalised, bits.solved
        bits.obstacle = "the time ran out"
        with suppress(OutOfTimeError):
            are_equal[which] = bits.equal(comparison.old[which], comparison.new[which], deadline)
        self._steps.append(
            f"Bit for bit{scope}: {are_equal.sum():,} of {counted(int(which.sum()), 'element')} agree, with "
            f"{counted(bits.normalised - before[0], 'proof')} by normal forms"
            f" and {bits.solved - before[1]} by the solver."
        )
        return are_equal

    def _settle(
        self, comparison: Comparison, reals: OverTheReals, is_open: Mask, witness: Trial | None
    ) -> Proof | None:
        """Finds a counterexample among the elements that are open, or returns None once all are proved."""
        evidence = cache(
            lambda at: Evidence(
                comparison.terms, reals.reader.reals, int(reals.old[at]), int(reals.new[at]), comparison.type_of(at)
            )
        )

        def refuted(candidates: Iterator[Trial]) -> Proof | None:
            for trial in candidates:
                for entry in _widest_apart(comparison, trial, is_open):
                    shows = self._showing(evidence(entry), comparison.element(entry))
                    if shows(trial):
                        return self._different(comparison, reals, entry, trial, shows)
            return None

        if proof := refuted(iter([witness] if witness else [])) or refuted(self._tried(comparison, only_real=True)):
            return proof
        over_reals = RealSolver(comparison.terms, reals.reader.reals, reals.identities.values)
        with suppress(OutOfTimeError):
            is_open[is_open] = ~over_reals.equal(reals.old[is_open], reals.new[is_open], self._deadline.share(0.4))
        if solver.is_installed():
            left = counted(int(is_open.sum()), "element")
            self._steps.append(f"The solver over the reals: {counted(over_reals.solved, 'proof')}, leaving {left}.")
        if proof := refuted(self._from_models(over_reals.models)):
            return proof
        if is_open.any():
            self._bits = BitProver(comparison.terms, self._restricted(smt.is_real))
            is_open &= ~self._equal_bits(comparison, is_open.copy(), self._deadline.share(0.8), ", on finite inputs")
            if proof := refuted(self._from_models(self._bits.models)):
                return proof
        if is_open.any():
            element = self._pair.name_of(comparison.element(int(is_open.argmax())))
            advice = "" if solver.is_installed() else f", and {solver.ADVICE}"
            if witness is None:
                raise UndecidedError(
                    f"no input was found that changes a bit of {element}, but there is no proof: {self._bits.obstacle}"
                )
            raise UndecidedError(
                f"the bits differ, but rounding may explain that; {element} was not shown to be the same function"
                f" of real numbers, nor another{advice}"
            )
        return None

    def _restricted(self, holds: Callable[[Ty, Any], Any]) -> Callable[[str, Any], Any]:
        types = {name: type_of(array) for name, array in self._pair.arrays.items()}
        return lambda name, bits: holds(types[name], bits) if types[name].is_float else None

    def _showing(self, evidence: Evidence, element: Element) -> Callable[[Trial], bool]:
        return lambda trial: (
            trial.differs_at(element)
            and evidence.shows_difference(trial.inputs, trial.results(element), self._deadline)
        )

    def _exact(self, comparison: Comparison, checks: Sequence[Trial]) -> Proof:
        if any(each.differing for each in checks):
            raise UndecidedError(
                "the terms are identical, but the emulator tells the kernels apart; one may read what nothing has set"
            )
        reason = "the same bits in every array, for all contents" if comparison.written else "neither writes any array"
        return self._proof(Verdict.EXACT, reason, findings=self._warnings)

    def _real(
        self, comparison: Comparison, reals: OverTheReals | None, witness: Trial | None, is_unordered: bool
    ) -> Proof:
        why, details, scope = [causes.ATOMICS] if is_unordered else [], dict[str, Any](), ""
        if reals:
            details["chance_of_error"] = reals.identities.chance
        if (
            reals
            and witness
            and self._is_thorough
            and (entries := _widest_apart(comparison, witness, np.ones(len(comparison.old), bool)))
        ):
            element, used = comparison.element(entry := entries[0]), comparison.inputs_of(entries[0])
            cause = self._cause(witness, element, used)
            witness = self._shrunk(
                witness,
                used,
                lambda trial: (
                    trial.differs_at(element) and (cause is not None or self._cause(trial, element, used) is None)
                ),
            )
            cause = self._cause(witness, element, used)
            why += (
                [cause]
                if cause
                else causes.by_operations(comparison.terms, int(comparison.old[entry]), int(comparison.new[entry]))
            )
            if cause == causes.NAN and not is_unordered and self._is_exact_without_nan(comparison):
                scope = "; on all inputs without a NaN, the bits are the same"
            details |= self._counterexample(witness, element, reals, entry)
        reason = "the same function of real numbers, but other bits" + (f", because of {joined(why)}" if why else "")
        return self._proof(Verdict.REAL, reason + scope, causes=tuple(why), findings=self._warnings, **details)

    def _cause(self, trial: Trial, element: Element, used: dict[str, Any]) -> str | None:
        arrays = ((type_of(array), bits_of(array)[used.get(name, slice(None))]) for name, array in trial.inputs.items())
        values = ((type, each) for type, bits in arrays for each in _extremes(type, bits))
        return causes.by_values(values, type_of(trial.inputs[element.array]), trial.results(element))

    def _is_exact_without_nan(self, comparison: Comparison) -> bool:
        prover = BitProver(comparison.terms, self._restricted(lambda type, bits: z3.Not(smt.is_nan(type, bits))))
        with suppress(OutOfTimeError):
            return bool(
                prover.equal(comparison.old, comparison.new, self._deadline.share(0.5, _SECONDS_FOR_DETAILS)).all()
            )
        return False

    def _shrunk(self, trial: Trial, used: dict[str, Any], shows: Callable[[Trial], bool]) -> Trial:
        return shrink(self._pair, trial, used, shows, self._deadline.share(0.5, _SECONDS_TO_SHRINK))

    def _different(
        self, comparison: Comparison, reals: OverTheReals, entry: int, trial: Trial, shows: Callable[[Trial], bool]
    ) -> Proof:
        element = comparison.element(entry)
        details = self._counterexample(self._shrunk(trial, comparison.inputs_of(entry), shows), element, reals, entry)
        return self._proof(
            Verdict.DIFFERENT, wording.reason_for(details["difference"]), findings=self._warnings, **details
        )

    def _counterexample(
        self, trial: Trial, element: Element, reals: OverTheReals | None = None, entry: int = 0
    ) -> dict[str, Any]:
        difference = wording.difference_at(self._pair, trial, element)
        if reals:
            reader = reals.reader
            text = Printer(
                reader.terms,
                reader.reals,
                reals.identities.values,
                self._pair.name_of,
                int(reals.old[entry]),
                int(reals.new[entry]),
            )
            if text.old != text.new:
                difference = replace(
                    difference, old_expression=text.old, new_expression=text.new, definitions=tuple(text.definitions)
                )
        inputs = [self._pair.as_given(each, trial.inputs) for each in self._pair.arguments]
        return {"difference": difference, "inputs": inputs, "stored_inputs": self._pair.stored(trial.inputs)}

    def _different_without_terms(self) -> Proof | None:
        """A run may still show a difference: outright if nothing rounds, or by terms for the run's own integers."""
        pair = self._pair
        ops = {each.op for launch in pair.launches for each in program_of(launch.code).needed}
        integers = {name for name, array in pair.arrays.items() if not type_of(array).is_float}
        rounds = not ops.isdisjoint(_ROUNDING)
        if self._warnings or (rounds and integers <= pair.given):
            return None
        for trial in self._tried(None, only_real=True):
            if not trial.differing:
                continue
            if not rounds and Op.ATOMIC not in ops and Op.SPECIAL not in ops:
                return self._plainly_different(trial)
            with suppress(UndecidedError):
                return self._different_for_integers(trial, integers | pair.given)
            return None
        return None

    def _plainly_different(self, trial: Trial) -> Proof | None:
        name, indices = next(iter(trial.differing.items()))
        element = Element(name, int(indices[0]))

        def shows(each: Trial) -> bool:
            return each.differs_at(element) and self._cause(each, element, {}) is None

        if not shows(trial) or Trial(
            self._pair, (trial := self._shrunk(trial, {}, shows)).inputs, self._deadline, sanitize=True
        ).findings != [(), ()]:
            return None
        details = self._counterexample(trial, element)
        return self._proof(Verdict.DIFFERENT, wording.reason_for(details["difference"]), **details)

    def _different_for_integers(self, trial: Trial, given: set[str]) -> Proof | None:
        comparison = compare(self._pair, self._bits, trial, given, self._deadline)
        if not len(comparison.old):
            return None
        reals = comparison.over_the_reals(self._deadline)
        self._steps.append("Ran both symbolically, with the integer arrays of one input.")
        self._pair.given = given
        for entry in _widest_apart(comparison, trial, ~reals.identities.are_equal):
            evidence = Evidence(
                comparison.terms,
                reals.reader.reals,
                int(reals.old[entry]),
                int(reals.new[entry]),
                comparison.type_of(entry),
            )
            if (shows := self._showing(evidence, comparison.element(entry)))(trial):
                return self._different(comparison, reals, entry, trial, shows)
        return None


def _extremes(type: Ty, bits: Any) -> list[int]:
    """Of an array's floats, those that could be special."""
    if not type.is_float or not len(bits):
        return []
    sign = 1 << type.bits - 1
    magnitudes = bits & sign - 1
    return [
        int(magnitudes.max()),
        int(magnitudes.min(initial=sign - 1, where=magnitudes > 0)) % (sign - 1),
        sign * bool((bits == sign).any()),
    ]


def _widest_apart(comparison: Comparison, trial: Trial, among: Mask) -> list[int]:
    """The entries most likely to show a true difference: finite results first, by how far they are apart."""
    entries, gaps = np.flatnonzero(comparison.differing_in(trial) & among), []
    for number, name in enumerate(comparison.names):
        with np.errstate(all="ignore"):
            old, new = (
                each[name][comparison.indices[entries[comparison.arrays[entries] == number]]].astype(np.float64)
                for each in trial.outputs
            )
            gaps.append(np.nan_to_num(abs(old - new), nan=-1, posinf=-1))
    chosen = entries[np.argsort(-np.concatenate(gaps), kind="stable")]
    return list(dict.fromkeys([*chosen[: _ELEMENTS_EXAMINED - 1].tolist(), *chosen[-1:].tolist()]))
