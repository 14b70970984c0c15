"""Gives the variables that like statements set places in an array, in the order of those statements' other slots.

Loads get theirs from their addresses, and what is computed from them follows.
"""

from collections import Counter
from collections.abc import Hashable, Iterator
from dataclasses import dataclass

from delid.sass.cgen.program.rolling.dependences import Dependences
from delid.sass.cgen.program.rolling.steps import Step
from delid.sass.cgen.program.tree import If, Line, Loop, Variable, parts_of

_REFINEMENTS = 3
_FEWEST_OF_DATA, _FEWEST_INDICES = 2, 3


@dataclass(frozen=True, eq=False)
class RegisterArray:
    number: int
    elements: tuple[Variable, ...]


Places = dict[Variable, tuple[RegisterArray, int]]
_Family = list[Step]


def places_of(steps: list[Step], dependences: Dependences) -> Places:
    lines = list(_assignments(steps, dependences, None))
    loops = (step.statement for top in steps for step in top.within() if isinstance(step.statement, Loop))
    counters = {part.target for loop in loops for part in parts_of(loop) if isinstance(part, Line)}
    candidates = {step.target for step, _ in lines if step.target and step.target not in counters}
    for _ in range(_REFINEMENTS):
        families = _families(lines, candidates)
        candidates = {each for family in families for each in _targets(family, candidates)}
    placer = _Placer(candidates)
    while families:
        families = placer.place(families)
    return placer.places


def _assignments(steps: list[Step], dependences: Dependences, scope: Step | None) -> Iterator[tuple[Step, Hashable]]:
    """Each with what it must have in common with those that it may be in one loop with."""
    phase, repeated = 0, Counter(step.shape for step in steps if isinstance(step.statement, If))
    for step in steps:
        use = dependences.use_of(step.statement)
        own = phase if use.is_tied_to_phase else None
        if step.target:
            yield step, (scope, own)
        for arm, body in enumerate(step.bodies):
            is_one_of_many = repeated[step.shape] > 1
            for inner, key in _assignments(body, dependences, scope if is_one_of_many else step):
                yield inner, (key, arm, own)
        phase += use.starts_phase and not isinstance(step.statement, If)


def _families(lines: list[tuple[Step, Hashable]], candidates: set[Variable]) -> list[_Family]:
    found: dict[Hashable, _Family] = {}
    for step, scope in lines:
        if step.target in candidates:
            scalars = tuple(None if each in candidates else each for each in step.slots if isinstance(each, Variable))
            found.setdefault((scope, step.shape, scalars), []).append(step)
    return list(found.values())


def _targets(family: _Family, wanted: set[Variable]) -> list[Variable]:
    """If they are enough for an array. Two indices that are worked out alike mostly have nothing else in common."""
    targets = list(dict.fromkeys(step.target for step in family if step.target and step.target in wanted))
    is_index = bool(targets) and targets[0].type.endswith(("*", "int", "unsigned", "long"))
    return targets if len(targets) >= (_FEWEST_INDICES if is_index else _FEWEST_OF_DATA) else []


class _Placer:
    def __init__(self, candidates: set[Variable]) -> None:
        self.places, self._waiting, self._count = Places(), set(candidates), 0

    def place(self, families: list[_Family]) -> list[_Family]:
        """Those whose order is best known. Gives the others."""
        for is_ready in self._knows_all, self._tells_apart:
            left = [family for family in families if not (is_ready(family) and self._assign(family))]
            if len(left) < len(families):
                return [family for family in left if _targets(family, self._waiting)]
        first = max(families, key=lambda family: len({self._key(step) for step in family}) > 1)
        self._assign(first)
        return [family for family in families if family is not first and _targets(family, self._waiting)]

    def _key(self, step: Step) -> tuple[int, ...]:
        slots = (each for each in step.slots[1:] if not isinstance(each, Variable) or each in self.places)
        return tuple(self.places[each][1] if isinstance(each, Variable) else each.value for each in slots)

    def _arrays(self, step: Step) -> tuple[int, ...]:
        variables = (each for each in step.slots[1:] if isinstance(each, Variable))
        return tuple(self.places[each][0].number if each in self.places else 0 for each in variables)

    def _tells_apart(self, family: _Family) -> bool:
        return len({(self._arrays(step), self._key(step)) for step in family}) == len(family)

    def _knows_all(self, family: _Family) -> bool:
        own = {step.target for step in family}
        read = (each for step in family for each in step.slots[1:] if isinstance(each, Variable))
        return all(each in own or each not in self._waiting for each in read) and self._tells_apart(family)

    def _assign(self, family: _Family) -> bool:
        parts: dict[Hashable, list[tuple[tuple[int, ...], Step]]] = {}
        turns: Counter[Variable | None] = Counter()
        for step in family:
            turns[step.target] += 1
            parts.setdefault(self._arrays(step), []).append(((turns[step.target], *self._key(step)), step))
        for part in parts.values():
            if targets := _targets([step for _, step in sorted(part, key=lambda each: each[0])], self._waiting):
                self._count += 1
                array = RegisterArray(self._count, tuple(targets))
                self.places |= {each: (array, index) for index, each in enumerate(targets)}
                self._waiting.difference_update(targets)
        return True
