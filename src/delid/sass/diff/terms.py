"""Values without register names, and digests that are equal only for equal values.

Loops make the graph of values cyclic. Digests are refined in rounds until they tell no more values apart. Two values
that still agree then have the same definition all the way round every loop, and so are equal in every iteration.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from hashlib import blake2b


class Term:
    __slots__ = ("args", "bits", "digest", "is_unordered", "label", "late", "serial")

    def __init__(self, serial: int, label: str, args: tuple[Term, ...], is_unordered: bool) -> None:
        self.serial, self.label, self.args, self.is_unordered = serial, label, args, is_unordered
        self.bits: int | None = None
        self.late: list[Term] | None = None
        """Arguments that are made after the term itself, such as what comes round a loop."""
        self.digest = b""


class Terms:
    def __init__(self) -> None:
        self._interned: dict[tuple[str, tuple[Term, ...]], Term] = {}
        self._all: list[Term] = []

    def make(self, label: str, *args: Term) -> Term:
        return self._interned.get((label, args)) or self._add(label, args, False)

    def unordered(self, label: str, args: Iterable[Term]) -> Term:
        ordered = tuple(sorted(args, key=lambda term: term.serial))
        return self._interned.get((label, ordered)) or self._add(label, ordered, True)

    def number(self, bits: int) -> Term:
        term = self.make(f"{bits:#x}")
        term.bits = bits
        return term

    def open(self, label: str, *args: Term) -> Term:
        """A term like no other, whose `late` arguments are still to come."""
        term = Term(len(self._all), label, args, False)
        term.late = []
        self._all.append(term)
        return term

    def _add(self, label: str, args: tuple[Term, ...], is_unordered: bool) -> Term:
        term = self._interned[label, args] = Term(len(self._all), label, args, is_unordered)
        self._all.append(term)
        return term


def reachable(roots: Iterable[Term]) -> set[Term]:
    found, waiting = set(), list(roots)
    while waiting:
        if (term := waiting.pop()) not in found:
            found.add(term)
            waiting += term.args
            waiting += term.late or ()
    return found


class Digests:
    """Sets each term's `digest`. At first that leaves out the late arguments."""

    def __init__(self, root: Term) -> None:
        self._root = root
        self._terms = sorted(reachable([root]), key=lambda term: term.serial)
        self._open = [term for term in self._terms if term.late is not None]
        _digest_all(self._terms, {})

    def whole(self) -> bytes:
        affected = set(self._open)
        for term in self._terms:
            if not affected.isdisjoint(term.args):
                affected.add(term)
        terms = [term for term in self._terms if term in affected]
        kinds = -1
        while kinds < (kinds := len({term.digest for term in self._open})):
            late = {term: [term.digest, *(each.digest for each in term.late or ())] for term in self._open}
            _digest_all(terms, late)
        return digest_of("kernel", [self._root.digest, *sorted({term.digest for term in self._open})])


def _digest_all(terms: Sequence[Term], late: dict[Term, list[bytes]]) -> None:
    for term in terms:
        parts = [each.digest for each in term.args]
        if term.is_unordered:
            parts.sort()
        elif term in late:
            parts += late[term]
        term.digest = digest_of(term.label, parts)


def digest_of(label: str, parts: Iterable[bytes] = ()) -> bytes:
    return blake2b(label.encode(errors="replace") + b"\0" + b"".join(parts), digest_size=16).digest()
