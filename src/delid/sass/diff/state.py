"""What the registers hold at one place in a function, and how far its effects have come."""

from collections.abc import Callable, Sequence
from enum import Flag, auto
from typing import NamedTuple

from delid.sass.diff.terms import Term, Terms
from delid.sass.instruction import Register

_SELECT, _NOT = "select", "not"
_MOST_SIDE_BY_SIDE = 256


class Order(Flag):
    """What an effect cannot be moved past."""

    GLOBAL = auto()
    SHARED = auto()
    LOCAL = auto()
    CONTROL = auto()
    MEMORY = GLOBAL | SHARED | LOCAL
    ALL = MEMORY | CONTROL


class Registers:
    def __init__(self, terms: Terms, unwritten: Callable[[Register], Term], held: dict[Register, Term]) -> None:
        self._terms, self._unwritten, self.held = terms, unwritten, held

    def copy(self) -> "Registers":
        return Registers(self._terms, self._unwritten, dict(self.held))

    def given(self, condition: Term | None) -> "Registers":
        """As they are on the side of a branch where the condition holds."""
        known = self.copy()
        if condition is not None:
            chosen = (register for register, term in self.held.items() if term.label == _SELECT)
            known.held |= {register: self.read(register, condition) for register in chosen}
        return known

    def read(self, register: Register, guard: Term | None = None) -> Term:
        """Under a guard, a value that was written under the same guard, or its opposite, is known."""
        term = self.held.get(register) or self._unwritten(register)
        if guard is not None:
            condition, side = (guard.args[0], 2) if guard.label == _NOT else (guard, 1)
            while term.label == _SELECT and term.args[0] is condition:
                term = term.args[side]
        return term

    def write(self, register: Register, term: Term, guard: Term | None) -> None:
        if guard is not None:
            term = select(self._terms, guard, term, self.read(register, negation(self._terms, guard)))
        self.held[register] = term


def negation(terms: Terms, condition: Term) -> Term:
    return condition.args[0] if condition.label == _NOT else terms.make(_NOT, condition)


def select(terms: Terms, condition: Term, if_true: Term, if_false: Term) -> Term:
    if condition.label == _NOT:
        condition, if_true, if_false = condition.args[0], if_false, if_true
    return if_true if if_true is if_false else terms.make(_SELECT, condition, if_true, if_false)


def merged(terms: Terms, label: str, incoming: Sequence[Registers]) -> Registers:
    result = incoming[0].copy()
    differing = {register for other in incoming[1:] for register, _ in other.held.items() ^ result.held.items()}
    for register in sorted(differing):
        values = [registers.read(register) for registers in incoming]
        result.held[register] = values[0] if len(set(values)) == 1 else terms.make(label, *values)
    return result


class Footprint(NamedTuple):
    base: Term
    span: range

    def misses(self, other: "Footprint") -> bool:
        return self.base is other.base and (self.span.stop <= other.span.start or other.span.stop <= self.span.start)


class Effects:
    """Of one block. Each takes the latest change of the kinds that it must follow as an argument.

    Reads may change places with each other, and accesses with those that provably touch other bytes.
    """

    def __init__(self, terms: Terms, block: str) -> None:
        self._terms = terms
        self._latest = dict.fromkeys(Order.ALL, terms.make(block))
        self._side_by_side: dict[Order, list[tuple[Footprint, Term]]] = {}
        """The stores since then, which all miss each other."""
        self._all: list[Term] = []

    def add(
        self, label: str, args: Sequence[Term], order: Order, is_change: bool, footprint: Footprint | None = None
    ) -> Term:
        """Only a plain access to one kind of memory has a footprint."""
        for kind in order:
            stores = self._side_by_side.get(kind, [])
            if stores and not (footprint and len(stores) < _MOST_SIDE_BY_SIDE and _misses_all(footprint, stores)):
                self._latest[kind] = self._terms.unordered("stores", [term for _, term in self._side_by_side.pop(kind)])
        term = self._terms.make(label, *args, *(self._latest[kind] for kind in order | Order.CONTROL))
        if is_change and footprint:
            self._side_by_side.setdefault(order, []).append((footprint, term))
        elif is_change:
            self._latest |= dict.fromkeys(order, term)
        self._all.append(term)
        return term

    def together(self) -> Term:
        return self._terms.unordered("effects", self._all)


def _misses_all(footprint: Footprint, stores: Sequence[tuple[Footprint, Term]]) -> bool:
    return all(footprint.misses(other) for other, _ in stores)
