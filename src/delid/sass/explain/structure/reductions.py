"""Reductions and scans, at each level: in a thread's loop, across lanes, across warps and across blocks."""

from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from typing import NamedTuple

from delid.sass.cfg.blocks import Loop
from delid.sass.explain.idioms.threads import COMBINATIONS
from delid.sass.explain.result import Claim
from delid.sass.explain.structure.data_flow import DataFlow, is_access
from delid.sass.explain.subjects import plain
from delid.sass.idioms.library import FUSED_EXPONENTIAL
from delid.sass.ir.primitives import Op, Space
from delid.sass.ssa.by_thread import signed
from delid.sass.ssa.first_round import Round
from delid.sass.ssa.values import Form, Value

WELFORD, COMPARISON = "mean and variance by Welford's method", "max or min"
_MOVING = (Op.BITCAST, Op.FLUSH, Op.ITEM, Op.PACK, Op.TRUNC, Op.HIGH, Op.SELECT, Form.PHI, Op.FNEG, Op.FLOAT_TO_FLOAT)
_NEAR = 4
_FEWEST_LEVELS = 3
_THREADS = 256


class Combination(NamedTuple):
    kind: str
    value: Value
    """What it gives."""
    exchange: Value | None = None
    """The shuffle or the store. None within a thread."""
    is_scan: bool = False


class Reductions:
    def __init__(self, flow: DataFlow) -> None:
        self._flow, self._from_memory = flow, dict[Loop, set[Value]]()
        self.by_lanes = _in_trees([found for each in flow.effects if (found := self._across_lanes(each))])
        self.by_trees = list(self._trees())
        self.in_threads = [found for each in flow.where(flow.is_carried) if (found := self._running(each))]

    def results(self, *kinds: str) -> list[Value]:
        combinations = (*self.by_lanes, *self.by_trees, *self.in_threads)
        return [each.value for each in combinations if each.kind in kinds and not each.is_scan]

    def _same(self, value: Value) -> set[Value]:
        """What it is a copy of."""
        return {each for each in self._flow.upstream(value, lambda it: it.op in _MOVING) if each.op is not Op.CONST}

    def _across_lanes(self, effect: Value) -> Combination | None:
        if effect.op is Op.REDUCE and effect.attr != "first":
            return Combination(_kind_named(effect.attr) or effect.attr, effect, effect)
        if effect.op is not Op.SHUFFLE or effect.attr == "idx":
            return None
        own, carriers = self._same(effect.args[0]), [effect]
        for _ in range(_NEAR):
            pairs = [(user, each) for each in carriers for user in self._flow.analysis.users.get(each, ())]
            for user, carrier in pairs:
                others = [each for each in user.args if each is not carrier]
                if (kind := _kind(user)) and any(not own.isdisjoint(self._same(each)) for each in others):
                    return Combination(kind, effect if kind == COMPARISON else user, effect, effect.attr == "up")
            carriers = [user for user, _ in pairs if user.op in _MOVING]
        return None

    def _trees(self) -> Iterator[Combination]:
        """An element in shared memory takes in another, at a distance that changes from one level to the next."""
        flow, found = self._flow, dict[tuple[str, str, bool], dict[Combination, int | None]]()
        state = Round(flow.analysis, (_THREADS, 1), None)
        for store in flow.accesses(Op.STORE, Space.SHARED):
            made = next((each for each in flow.upstream(store.args[1], _is_moving) if _combination(each)), None)
            sources = (each for operand in flow.operands(made) for each in self._same(operand)) if made else ()
            loads = [it for it in sources if is_access(it, Op.LOAD, Space.SHARED) and it.args[0] is not store.args[0]]
            if made and len(loads) == 1 and flow.array(loads[0]) == flow.array(store):
                distances = set(signed(state.known(loads[0].args[0]) - state.known(store.args[0]), 32).tolist())
                is_fixed = flow.analysis.graph.binary(Op.SUB, loads[0].args[0], store.args[0]).op is Op.CONST
                if len(distances) == 1 and (distance := distances.pop()):
                    combination = Combination(_combination(made), made, store, distance < 0)
                    level = None if flow.loop_around(store) and not is_fixed else distance
                    found.setdefault((flow.array(store), combination.kind, distance < 0), {})[combination] = level
        for levels in found.values():
            if None in levels.values() or len(set(levels.values())) >= _FEWEST_LEVELS:
                yield from levels

    def _running(self, phi: Value) -> Combination | None:
        """It takes in data in each round."""
        flow, loop = self._flow, self._flow.loop_around(phi)
        assert loop
        nexts = (value for at, value in flow.analysis.phi_of[phi].incoming.items() if at in loop.blocks)
        sources = (
            each for value in nexts for each in flow.upstream(value, lambda it: it is not phi and _is_moving(it))
        )
        for step in (each for each in sources if _accumulation(each) and not _is_integer(each)):
            kind = _accumulation(step)
            if step in self._loaded_in(loop) and phi in flow.upstream(step, partial(_continues, phi, kind)):
                copies = flow.downstream([step], stop=lambda each: not _is_moving(each) and each.op is not Op.STORE)
                return Combination(kind, step, is_scan=any(it in copies for it in flow.within(loop, flow.outputs)))
        return None

    def _loaded_in(self, loop: Loop) -> set[Value]:
        """And all that comes from that."""
        if loop not in self._from_memory:
            loads = (each for each in self._flow.within(loop, self._flow.effects) if each.op is Op.LOAD)
            self._from_memory[loop] = self._flow.downstream(loads)
        return self._from_memory[loop]

    def claims(self) -> Iterator[Claim]:
        for is_scan in False, True:
            lanes, trees = ([it for it in each if it.is_scan == is_scan] for each in (self.by_lanes, self.by_trees))
            if own := [*lanes, *trees]:
                kinds = self.named(own)
                text = f"{kinds[0].upper()}{kinds[1:]}: {'; '.join(self._levels(lanes, trees, is_scan))}."
                exchanges = (each.exchange for each in own if each.exchange)
                yield Claim("scan" if is_scan else "reduction", text, self._flow.study.addresses_of(*exchanges))

    @staticmethod
    def named(combinations: Sequence[Combination]) -> str:
        kinds = list(dict.fromkeys(each.kind for each in combinations))
        kinds = [each for each in kinds if each != "sum" or WELFORD not in kinds]
        joint = ", and " if any(" " in each for each in kinds) else " and "
        return ("prefix " if combinations[0].is_scan else "") + joint.join(kinds)

    def _levels(self, lanes: list[Combination], trees: list[Combination], is_scan: bool) -> Iterator[str]:
        flow, own = self._flow, [each.value for each in (*lanes, *trees)]
        if not is_scan and not flow.downstream(each.value for each in self.in_threads).isdisjoint(own):
            yield "in each thread's loop"
        after = flow.downstream(own)
        if lanes:
            distances = _distances(lanes)
            width = "a warp's lanes" if None in distances or not distances else f"{1 << min(len(distances), 5)} lanes"
            yield f"across {width} by {'shuffles' if distances else 'REDUX'}"
        if trees:
            yield f"in shared memory, by {'steps that reach back ever further' if is_scan else 'a tree'}"
        elif self._meet_in_shared_memory(lanes, after):
            yield "across warps through shared memory"
        if any(is_access(each, Op.ATOMIC, Space.GLOBAL) for each in after):
            yield "across blocks by atomics"
        elif is_scan and polls(flow):
            yield "across blocks, by looking back at their flags in global memory"

    def _meet_in_shared_memory(self, lanes: Sequence[Combination], results: set[Value]) -> bool:
        """Whether the warps' results are combined there, and not only handed round."""
        flow, kinds = self._flow, {each.kind for each in lanes}
        if any(is_access(each, Op.ATOMIC, Space.SHARED) for each in results):
            return True
        later = flow.downstream(each for each in results if is_access(each, Op.LOAD, Space.SHARED))
        return any(each.value in later for each in lanes) or any(COMBINATIONS.get(each.op) in kinds for each in later)


def _distances(combinations: Iterable[Combination]) -> set[int | None]:
    """Between the lanes of shuffles. None for one that varies."""
    shuffles = (each.exchange for each in combinations if each.exchange and each.exchange.op is Op.SHUFFLE)
    return {each.args[1].constant for each in shuffles}


def _in_trees(combinations: Sequence[Combination]) -> list[Combination]:
    """Shuffles over a single distance only fetch a neighbour, as for a stencil."""

    def is_tree(kind: str) -> bool:
        distances = _distances(each for each in combinations if each.kind == kind)
        return len(distances) != 1 or None in distances

    kinds = set(filter(is_tree, {each.kind for each in combinations}))
    return [each for each in combinations if each.kind in kinds]


def _is_moving(value: Value) -> bool:
    return value.op in _MOVING and not _combination(value)


def _is_integer(value: Value) -> bool:
    return not (value.args[0].args[0] if value.op is Op.SELECT else value).type.is_float


def _combination(value: Value) -> str:
    if value.op is Op.SELECT and value.args[0].op is Op.COMPARE and _kind(value.args[0]):
        return COMPARISON if set(map(plain, value.args[0].args)) == set(map(plain, value.args[1:])) else ""
    return COMBINATIONS.get(value.op, "")


def _accumulation(value: Value) -> str:
    return "sum" if value.op is Op.FMA or value.attr == FUSED_EXPONENTIAL else _combination(value)


def _continues(phi: Value, kind: str, value: Value) -> bool:
    return value is not phi and (_is_moving(value) or _accumulation(value) == kind)


def _kind_named(operation: str) -> str | None:
    return next((kind for part, kind in (("add", "sum"), ("max", "max"), ("min", "min")) if part in operation), None)


def _kind(value: Value) -> str | None:
    if value.op is Op.COMPARE:
        return COMPARISON if value.attr.relation in ("lt", "le", "gt", "ge") else None
    if value.op is Form.PAIRWISE:
        return _kind_named(value.attr[0])
    is_difference = value.op is Op.FADD and any(each.op is Op.FNEG for each in value.args)
    return WELFORD if is_difference else COMBINATIONS.get(value.op)


def polls(flow: DataFlow) -> list[Value]:
    """The reads of global memory with which a loop waits for another block."""
    reads = [
        *(it for it in flow.accesses(Op.LOAD, Space.GLOBAL) if it.attr.strong),
        *flow.accesses(Op.ATOMIC, Space.GLOBAL),
    ]
    found = []
    for read in reads:
        loop = flow.loop_around(read)
        if loop and not any(each.op is Op.STORE for each in flow.within(loop, flow.effects)):
            is_swap = read.op is Op.ATOMIC and read.attr.operation == "cas"
            tests = {flow.analysis.conditions.get(at) for at, _ in loop.exits}
            if not is_swap and _leads_to(flow, read, tests):
                found.append(read)
    return found


def _leads_to(flow: DataFlow, value: Value, ends: set[Value | None]) -> bool:
    reached = {value}
    for _ in range(3 * _NEAR):
        reached |= {user for each in reached for user in flow.analysis.users.get(each, ())}
    return not reached.isdisjoint(ends)
