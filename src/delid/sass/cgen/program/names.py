"""Names for variables, each used once in a function."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from itertools import count

from delid.sass.cgen.program.parts import COUNTERS, DISTANCE, Parts
from delid.sass.cgen.program.tree import Variable
from delid.sass.ssa.values import Value

_MOST_COUNTERS = 40


class Names:
    def __init__(self, parts: Parts, reserved: set[str], wished: Mapping[Value, str], is_rolled: bool = False) -> None:
        self._parts, self._taken, self._wished, self._is_rolled = parts, set(reserved), wished, is_rolled
        self._wished_names = set(wished.values())
        self._last_number: Counter[str] = Counter()

    def give(self, held: Sequence[Value], is_array: bool = False) -> str:
        """A new name, for a variable that holds these values in turn."""
        wished = [self._wished[each] for each in held if each in self._wished][:1]
        wishes = self._parts.names_for(held, is_array, self._is_rolled)
        invented = (each for each in self._candidates(*wishes) if each not in self._wished_names)
        name = next(each for each in (self._candidates(*wished) if wished else invented) if each not in self._taken)
        self._taken.add(name)
        return name

    def counters(self) -> list[str]:
        numbered = (f"i{number}" for number in range(2, _MOST_COUNTERS))
        return [each for each in (*COUNTERS, *"uvpq", *numbered, DISTANCE) if each not in self._taken]

    def _candidates(self, *wishes: str) -> Iterator[str]:
        yield from wishes
        stem = wishes[-1] + ("_" if wishes[-1][-1].isdigit() else "")
        for number in count(max(self._last_number[stem], 1) + 1):
            self._last_number[stem] = number
            yield f"{stem}{number}"


class Renamer:
    """Names the variables afresh once loops are rolled, so that their numbers have no gaps."""

    def __init__(self, names: Names, held: Mapping[Variable, Sequence[Value]]) -> None:
        self._names, self._held = names, held
        self.counters = names.counters

    def name(self, variable: Variable, is_array: bool) -> str:
        return self._names.give(self._held[variable], is_array)
