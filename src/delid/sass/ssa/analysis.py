"""A whole kernel in static single assignment form."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property

from delid.sass.cfg.blocks import EXIT, OUTSIDE, RETURN, Function
from delid.sass.cfg.flow import Flow
from delid.sass.cfg.liveness import Liveness, in_order
from delid.sass.code import KernelCode
from delid.sass.instruction import Register
from delid.sass.ir.graph import walk
from delid.sass.ir.primitives import Op, Ty
from delid.sass.ir.traits import CONVERGENCE, CROSS_LANE
from delid.sass.ir.verifier import verify
from delid.sass.ssa.builder import build
from delid.sass.ssa.graph import Graph, RuleSet
from delid.sass.ssa.registers import RegisterFile
from delid.sass.ssa.translation import SsaInstruction, Translation
from delid.sass.ssa.values import VALUE_TRAITS, Form, Phi, Value


@dataclass(frozen=True)
class Signature:
    inputs: tuple[Register, ...]
    outputs: tuple[Register, ...]
    is_pure: bool
    """Its outputs follow from its inputs, and it does nothing else."""


@dataclass(frozen=True, eq=False)
class Analysis:
    code: KernelCode
    flow: Flow
    liveness: Liveness
    graph: Graph
    steps: Mapping[int, SsaInstruction]
    """By address, each function in the order of its blocks. Padding has none."""
    phis: Mapping[int, tuple[Phi, ...]]
    """By block, for the blocks that have any."""
    conditions: Mapping[int, Value]
    """By block: whether it goes to its first successor, or the address to which a jump table leads."""
    registers_after: Mapping[int, RegisterFile]
    """By block."""
    bypassed: Mapping[int, int] = field(default_factory=dict)
    """Blocks whose branches only serve a library call, each with the block in which they all meet again."""

    @cached_property
    def returns(self) -> Mapping[int, Mapping[Register, Value]]:
        """By the block that returns: its function's outputs."""
        return {
            at: {each: self.registers_after[at].read(each) for each in in_order(self.liveness.outputs[function.entry])}
            for function in self.flow.functions
            for at, block in function.blocks.items()
            if RETURN in block.successors
        }

    def after(self, effect: Value) -> tuple[Value, ...]:
        """What an effect must follow. The last is the latest barrier or the like, or the start of its block."""
        return self.steps[effect.site or 0].after[effect]

    def verify(self) -> None:
        held = (value for step in self.steps.values() for value in (step.guard, *step.effects, *step.writes.values()))
        incoming = (value for phi in self.phi_of.values() for value in (phi.value, *phi.incoming.values()))
        verify(walk([*held, *incoming, *self.conditions.values()]), VALUE_TRAITS)

    @cached_property
    def phi_of(self) -> Mapping[Value, Phi]:
        return {phi.value: phi for phis in self.phis.values() for phi in phis}

    @cached_property
    def signatures(self) -> Mapping[int, Signature]:
        """By the entry of each function."""
        pure: set[int] = set()
        while more := [
            each.entry for each in self.flow.functions if each.entry not in pure and self._is_pure(each, pure)
        ]:
            pure.update(more)
        live_in, outputs = self.liveness.live_in, self.liveness.outputs
        return {at: Signature(in_order(live_in[at]), in_order(outputs[at]), at in pure) for at in outputs}

    def has_side_effect(self, effect: Value) -> bool:
        """Whether an effect matters even if nothing uses its result."""
        if effect.op is Op.LOAD:
            return bool(effect.attr.strong)
        if effect.op is Form.CALL and effect.attr.entry is not None:
            return not self.signatures[effect.attr.entry].is_pure
        return effect.op not in CROSS_LANE and effect.op is not Op.SPECIAL

    def inputs_of(self, value: Value) -> tuple[Value, ...]:
        """Its arguments, with what a phi chooses from and the guard of an effect."""
        if value.op is Form.PHI:
            return tuple(self.phi_of[value].incoming.values())
        if value.site is not None and (guard := self.steps[value.site].guard) is not self.graph.true:
            return (*value.args, guard)
        return value.args

    @cached_property
    def users(self) -> Mapping[Value, list[Value]]:
        """For each value that a side effect, a branch or a return rests on: the others of these that use it."""
        users: dict[Value, list[Value]] = {root: [] for root in self.roots()}
        pending = list(users)
        while pending:
            user = pending.pop()
            for value in self.inputs_of(user):
                if value not in users:
                    users[value] = []
                    pending.append(value)
                users[value].append(user)
        return users

    @cached_property
    def returned(self) -> frozenset[Value]:
        """What device functions hand back to their callers."""
        return frozenset(value for outputs in self.returns.values() for value in outputs.values())

    @cached_property
    def needed(self) -> frozenset[Value]:
        return frozenset(self.users)

    @cached_property
    def origin(self) -> Mapping[Value, int]:
        """The first instruction that computes each value."""
        origin: dict[Value, int] = {}
        for address, step in self.steps.items():
            for value in walk([step.guard, *step.effects, *step.writes.values()], stop=origin.__contains__):
                origin.setdefault(value, address if value.site is None else value.site)
        return origin

    @cached_property
    def leftovers(self) -> Mapping[Value, tuple[int, Register]]:
        """What a fragment computes for the code after it, and where: results that it does not read itself."""
        ends = (block.successors for function in self.flow.functions for block in function.blocks.values())
        if not any(OUTSIDE in successors for successors in ends):
            return {}
        read = [value for step in self.steps.values() for value in (step.guard, *step.reads.values())]
        read += [value for phi in self.phi_of.values() for value in phi.incoming.values()]
        used = {*walk(read), *(self.graph.invert(each) for each in read if each.type is Ty.PRED)}
        return {
            value: (address, register)
            for address, step in self.steps.items()
            for register, value in step.writes.items()
            if (value.args or value.site is not None) and value not in used
        }

    def effects(self) -> Iterator[Value]:
        return (effect for step in self.steps.values() for effect in step.effects)

    def roots(self) -> Iterator[Value]:
        yield from filter(self.has_side_effect, self.effects())
        yield from self.conditions.values()
        yield from self.leftovers
        yield from (value for outputs in self.returns.values() for value in outputs.values())

    def _is_pure(self, function: Function, pure: set[int]) -> bool:
        if any(target in (EXIT, OUTSIDE) for block in function.blocks.values() for target in block.successors):
            return False
        effects = (effect for each in function.instructions for effect in self.steps[each.address].effects)
        return all(each.op in CONVERGENCE or (each.op is Form.CALL and each.attr.entry in pure) for each in effects)


def analyse(
    flow: Flow,
    rules: RuleSet,
    preserved: Mapping[int, frozenset[Register]] | None = None,
    translation: type[Translation] = Translation,
) -> Analysis:
    """`preserved` gives, by a function's entry, the registers that its callers find unchanged."""
    return _analysed(Graph(flow, rules), Liveness(flow, preserved), translation)


def analyse_again(analysis: Analysis) -> Analysis:
    """After some of its graph's values have been redirected."""
    return _analysed(analysis.graph, analysis.liveness, Translation)


def _analysed(graph: Graph, liveness: Liveness, translation: type[Translation]) -> Analysis:
    flow = graph.flow
    built = [build(graph, liveness, function, translation) for function in flow.functions]
    return Analysis(
        flow.code,
        flow,
        liveness,
        graph,
        steps={address: step for each in built for address, step in each.steps.items()},
        phis={block: phis for each in built for block, phis in each.phis.items()},
        conditions={block: value for each in built for block, value in each.conditions.items()},
        registers_after={block: registers for each in built for block, registers in each.after.items()},
    )
