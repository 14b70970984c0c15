"""Brings like statements side by side, in the order of their numbers, as far as their dependences allow."""

import heapq
from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable, Iterator
from graphlib import CycleError, TopologicalSorter

from delid.sass.cgen.program.rolling.dependences import Dependences, Edges
from delid.sass.cgen.program.rolling.folding import Item
from delid.sass.cgen.program.rolling.steps import Step


def side_by_side(steps: list[Step], items: list[Item], dependences: Dependences) -> list[Item]:
    families: dict[Hashable, list[tuple[tuple[int, ...], int]]] = defaultdict(list)
    turns: Counter[Hashable] = Counter()
    phase = 0
    for at, (step, item) in enumerate(zip(steps, items, strict=True)):
        use = dependences.use_of(step.statement)
        key = at if use.starts_phase else (item.key, phase if use.is_tied_to_phase else None)
        # What updates one variable again and again keeps its turn.
        turns[key, use.writes] += bool(use.writes)
        families[key].append(((turns[key, use.writes], *item.numbers), at))
        phase += use.starts_phase
    if len(families) == len(steps):
        return items
    ranked = [[at for _, at in sorted(members)] for members in families.values()]
    return [items[at] for at in _Order(ranked, dependences.edges([step.statement for step in steps])).statements()]


class _Order:
    """A bundle is the families that go into one loop. It is known by the first of them."""

    def __init__(self, families: list[list[int]], edges: Edges) -> None:
        self._families, self._data = families, edges.data
        self._earlier = [data | other for data, other in zip(*edges, strict=True)]
        self._place = {at: (family, rank) for family, members in enumerate(families) for rank, at in enumerate(members)}
        self._bundles = {family: [family] for family in range(len(families))}
        self._before: dict[int, set[int]] = {family: set() for family in self._bundles}
        self._leader = list(self._bundles)
        for at, earlier in enumerate(self._earlier):
            self._before[self._family(at)].update({*map(self._family, earlier)} - {self._family(at)})
        self._join_cycles()
        for producer, consumer in self._private_producers():
            first, second = self._leader[producer], self._leader[consumer]
            if first != second and not self._has_detour(first, second):
                self._join([first, second])

    def _family(self, at: int) -> int:
        return self._place[at][0]

    def _join(self, bundles: Iterable[int]) -> None:
        leader, *others = sorted(set(bundles))
        for other in others:
            for family in self._bundles[other]:
                self._leader[family] = leader
            self._bundles[leader] += self._bundles.pop(other)
            self._before[leader] |= self._before.pop(other)

    def _preceding(self, bundle: int) -> set[int]:
        return {self._leader[family] for family in self._before[bundle]} - {bundle}

    def _sorter(self) -> TopologicalSorter[int]:
        sorter = TopologicalSorter({bundle: self._preceding(bundle) for bundle in self._bundles})
        sorter.prepare()
        return sorter

    def _join_cycles(self) -> None:
        while True:
            try:
                self._sorter()
            except CycleError as error:
                self._join(error.args[1])
            else:
                return

    def _private_producers(self) -> Iterator[tuple[int, int]]:
        """Pairs of families in which each of the first has one user in the second, and each of the second has some."""
        links: dict[tuple[int, int], list[tuple[int, int]]] = defaultdict(list)
        for at, producers in enumerate(self._data):
            for producer in producers:
                links[self._family(producer), self._family(at)].append((producer, at))
        for (first, second), pairs in links.items():
            producers, users = ({*side} for side in zip(*pairs, strict=True))
            if len(pairs) == len(producers) == len(self._families[first]) and 1 < len(users) == len(
                self._families[second]
            ):
                yield first, second

    def _has_detour(self, first: int, second: int) -> bool:
        """Whether another bundle must come between the two."""
        pending = list(self._preceding(second) - {first})
        seen = set(pending)
        while pending and first not in seen:
            more = self._preceding(pending.pop()) - seen
            seen |= more
            pending += more
        return first in seen

    def statements(self) -> Iterator[int]:
        sorter = self._sorter()
        ready: list[tuple[int, int]] = []
        while sorter.is_active():
            for bundle in sorter.get_ready():
                heapq.heappush(ready, (min(self._families[max(self._bundles[bundle])]), bundle))
            _, bundle = heapq.heappop(ready)
            yield from self._within(bundle)
            sorter.done(bundle)

    def _within(self, bundle: int) -> Iterator[int]:
        """Each statement of its last families in turn, after those that it needs."""
        families = self._bundles[bundle]
        members = {at for family in families for at in self._families[family]}
        feeding = {self._family(it) for at in members for it in self._data[at] if self._family(it) != self._family(at)}
        last = [family for family in families if family not in feeding] or [max(families)]
        roots = sorted(
            (at for family in last for at in self._families[family]),
            key=lambda at: ((self._place[at][1] + 1) / len(self._families[self._family(at)]), self._family(at)),
        )
        stack = [(at, False) for at in reversed([*roots, *sorted(members)])]
        while stack:
            at, is_ready = stack.pop()
            if is_ready:
                yield at
            elif at in members:
                members.remove(at)
                needed = sorted(self._earlier[at] & members, key=self._place.__getitem__, reverse=True)
                stack += [(at, True), *((each, False) for each in needed)]
