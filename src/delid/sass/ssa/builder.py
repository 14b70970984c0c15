"""Follows a function from block to block, with a value in each register and a phi where paths meet."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import partial

from delid.sass.cfg.blocks import START, Block, Function
from delid.sass.cfg.liveness import Liveness, in_order
from delid.sass.instruction import INSTRUCTION_BYTES, Register
from delid.sass.ir.graph import walk
from delid.sass.ir.primitives import Op, Ty
from delid.sass.ssa.gating import Gates
from delid.sass.ssa.graph import Graph, Join
from delid.sass.ssa.ordering import MemoryOrder
from delid.sass.ssa.pairs import Pair, halves_in
from delid.sass.ssa.registers import RegisterFile
from delid.sass.ssa.translation import SsaInstruction, Translation
from delid.sass.ssa.values import Form, Phi, Value, bare
from delid.sass.units.operations import Multiply

_MOST_PASSES = 4


@dataclass
class FixpointState:
    """What one pass over a function finds out about its loops, for the next pass to start from."""

    pairs: dict[int, list[Pair]] = field(default_factory=dict)
    unchanged: set[tuple[int, Register]] = field(default_factory=set)


def build(
    g: Graph, liveness: Liveness, function: Function, translation: type[Translation] = Translation
) -> "SsaBuilder":
    state = FixpointState()
    builder = SsaBuilder(g, liveness, function, translation, state)
    for _ in range(_MOST_PASSES - 1):
        if translation.keeps_every_register or not builder.refine():
            break
        builder = SsaBuilder(g, liveness, function, translation, state)
    return builder


class SsaBuilder:
    def __init__(
        self, g: Graph, liveness: Liveness, function: Function, translation: type[Translation], state: FixpointState
    ) -> None:
        self._g, self._liveness, self._translation = g, liveness, translation
        self._function, self._state = function, state
        self._is_pruned = not translation.keeps_every_register
        self._open: dict[int, list[Value]] = {}
        self.after = {START: RegisterFile(self._g, function.entry)}
        self.steps: dict[int, SsaInstruction] = {}
        self.conditions: dict[int, Value] = {}
        self._facts: dict[int, Value] = {}
        for block in function.blocks.values():
            self._run(block)
        self.phis = {at: self._closed(at, values) for at, values in self._open.items() if values}

    def refine(self) -> bool:
        """Add to the fixpoint state, and tell whether there was anything to add."""
        found = [pair for at, phis in self.phis.items() for pair in self._pairs_on_edges(at, phis)]
        is_new = False
        for at, pair in [*found, *self._pairs_in_use()]:
            known = self._state.pairs.setdefault(at, [])
            if not any(register in other for other in known for register in pair):
                known.append(pair)
                is_new = True
        for at, phis in self.phis.items():
            for phi in phis:
                others = {value for value in phi.incoming.values() if value is not phi.value}
                if len(others) == 1 and self._function.returning(at):
                    is_new |= (at, phi.registers[0]) not in self._state.unchanged
                    self._state.unchanged.update((at, register) for register in phi.registers)
        return is_new

    def _pairs_on_edges(self, at: int, phis: Iterable[Phi]) -> Iterator[tuple[int, Pair]]:
        singles = [phi for phi in phis if len(phi.registers) == 1]
        for source in self._sources(at):
            held = {phi.registers[0]: phi.incoming[source] for phi in singles}
            yield from ((at, pair) for pair in halves_in(self._g, held))

    def _pairs_in_use(self) -> Iterator[tuple[int, Pair]]:
        if not self.phis:
            return
        roots = [value for step in self.steps.values() for value in (*step.effects, *step.writes.values())]
        roots += [value for phis in self.phis.values() for phi in phis for value in phi.incoming.values()]
        incoming = {phi.value: phi.incoming.values() for phis in self.phis.values() for phi in phis}
        for value in walk(roots):
            if value.op is Op.PACK and value.type is Ty.B64:
                low, high = value.args
                are_phis = low.op is high.op is Form.PHI and low.site == high.site and low is not high
                sources = (source for each in incoming.get(low, ()) for source in incoming.get(each, [each]))
                if are_phis and low.site is not None and not any(map(_is_float_word, sources)):
                    yield low.site, (low.attr[0], high.attr[0])

    def _sources(self, at: int) -> tuple[int, ...]:
        predecessors = self._function.blocks[at].predecessors
        return (START, *predecessors) if at == self._function.entry else predecessors

    def _run(self, block: Block) -> None:
        g, registers, order = self._g, self._enter(block.address), MemoryOrder(self._g, block.address)
        for instruction in block.instructions:
            step = self._translation(g, self._liveness, registers, order, instruction).run()
            self.steps[instruction.address] = step
        self.after[block.address] = registers
        semantics = g.flow.semantics[step.instruction.address]
        op = semantics.transfer.op if semantics and semantics.transfer else None
        if step.target is not None and op is Op.BRANCH_INDIRECT:
            following = g.const(Ty.B32, step.instruction.address + INSTRUCTION_BYTES)
            self.conditions[block.address] = g.select(step.guard, step.target, following)
        elif len(block.successors) > 1 and step.target is not None and op in (Op.BRANCH, Op.EXIT):
            taken = step.guard if step.target is g.true else g.binary(Op.AND, step.guard, step.target)
            self.conditions[block.address] = self._facts[block.address] = taken
        elif len(block.successors) > 1:
            self.conditions[block.address] = step.guard

    def _along(self, source: int, target: int) -> RegisterFile:
        """The registers on an edge, where the branch's condition is known."""
        fact = self._facts.get(source)
        if fact is not None and self._function.blocks[source].successors[0] != target:
            fact = self._g.invert(fact)
        return self.after[source].given(fact)

    def _enter(self, at: int) -> RegisterFile:
        sources = self._sources(at)
        earlier = {source: self._along(source, at) for source in sources if source in self.after}
        first, *others = earlier.values()
        if len(sources) == 1:
            return first
        rewritten = self._rewritten(at) if len(earlier) < len(sources) else frozenset()
        followed = (
            self._liveness.live_in[at] if self._is_pruned else rewritten.union(*(e.held for e in earlier.values()))
        )
        held = {register: first.read(register) for register in in_order(followed)}
        varying = [
            register
            for register, value in held.items()
            if register in rewritten or any(other.read(register) is not value for other in others)
        ]
        joins = {group: self._join(at, group, earlier) for group in self._groups(at, varying, earlier.values())}
        joined = {group: self._g.joined(join) for group, join in joins.items() if rewritten.isdisjoint(group)}
        self._open[at] = []
        for group in joins:
            value = joined.get(group)
            if value is None:
                value = self._g.make(Form.PHI, first.read_all(group).type, attr=group, site=at)
                self._open[at] += [value] if (value.op, value.site, value.attr) == (Form.PHI, at, group) else []
            halves = [self._g.low(value), self._g.high(value)] if len(group) == 2 else [value]
            held.update(zip(group, halves, strict=True))
        return first.holding(held)

    def _join(self, at: int, group: tuple[Register, ...], earlier: Mapping[int, RegisterFile]) -> Join:
        incoming = {source: registers.read_all(group) for source, registers in earlier.items()}
        return Join(at, incoming, partial(self._chosen, at, incoming), self._liveness)

    def _chosen(self, at: int, incoming: Mapping[int, Value]) -> Value | None:
        above = self._function.dominators.parent.get(at)
        return None if above is None else Gates(self._g, self._function, self.conditions).chosen(above, at, incoming)

    def _rewritten(self, header: int) -> frozenset[Register]:
        """The registers that may have changed when control comes back to a block."""
        function, liveness = self._function, self._liveness
        body = function.body(header, function.returning(header))
        instructions = (each for at in body for each in function.blocks[at].instructions)
        written = frozenset().union(*(liveness.written(each.address) for each in instructions))
        if function.entry in body - {header} and (self._is_pruned or function.kind != "kernel"):
            # A way into the loop that passes by its header brings the function's inputs as they were.
            written |= liveness.live_in[function.entry]
        return frozenset(each for each in written if (header, each) not in self._state.unchanged)

    def _groups(self, at: int, varying: list[Register], earlier: Iterable[RegisterFile]) -> list[tuple[Register, ...]]:
        pairs = list(self._state.pairs.get(at, ()))
        if self._is_pruned:
            for registers in earlier:
                pairs += halves_in(self._g, {register: registers.read(register) for register in varying})
        single = set(varying)
        groups: list[tuple[Register, ...]] = []
        for low, high in pairs:
            if low in single and high in single and low != high:
                single -= {low, high}
                groups.append((low, high))
        return sorted(groups + [(register,) for register in single])

    def _closed(self, at: int, values: list[Value]) -> tuple[Phi, ...]:
        edges = {source: self._along(source, at) for source in self._sources(at)}
        return tuple(
            Phi(value, value.attr, {source: registers.read_all(value.attr) for source, registers in edges.items()})
            for value in values
        )


def _is_float_word(value: Value) -> bool:
    """Two of those are stored together, but are no 64-bit number."""
    work = value.args[0].attr if value.op is Op.ITEM else None
    return bare(value).type is Ty.F32 or (isinstance(work, Multiply) and work.product.c.bits <= 32)
