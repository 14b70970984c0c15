"""The facts about a kernel that all parts of its explanation draw on."""

from functools import cached_property

from delid.sass.cfg.saved_registers import saved_registers
from delid.sass.cfg.source_view import source_flow
from delid.sass.cfg.spills import spill_moves
from delid.sass.cgen.inference import infer_types
from delid.sass.cgen.source.names import source_names
from delid.sass.code import KernelCode
from delid.sass.explain.dependencies import Dependencies
from delid.sass.explain.naming import step_printer
from delid.sass.explain.pseudo_code import pseudo_code, routines_of
from delid.sass.explain.subjects import LIBRARY_FORMS, plain, subjects_of
from delid.sass.idioms import WITH_IDIOMS
from delid.sass.idioms.maths import FUNCTIONS, with_library_calls
from delid.sass.instruction import Instruction, Register
from delid.sass.ir.graph import Node
from delid.sass.ir.primitives import Op
from delid.sass.ssa.analysis import analyse
from delid.sass.ssa.values import Form, Value


class Study:
    def __init__(self, code: KernelCode) -> None:
        self.code, self.flow = code, source_flow(code)
        analysis = analyse(self.flow, WITH_IDIOMS, saved_registers(self.flow).preserved)
        self.analysis = with_library_calls(analysis, is_for_reading=True)
        self.steps, self.spills = self.analysis.steps, spill_moves(code)
        self.types = infer_types(self.analysis, for_reading=True)
        self.source, self.source_names = self.types.addresses.source, source_names(self.types)
        self.dependencies = Dependencies(self.analysis)
        self.subjects = subjects_of(self.analysis, self.dependencies)
        self.routines = routines_of(self.analysis)
        self.pseudo_code = pseudo_code(self.types, self.source_names, self.routines)
        self.printer = step_printer(
            self.types, self.dependencies, self.subjects, self.pseudo_code.names, self.source_names
        )

    def instruction(self, address: int) -> Instruction:
        return self.steps[address].instruction

    def nodes(self, address: int) -> tuple[Node, ...]:
        """The primitives of an instruction, before any rewriting."""
        semantics = self.flow.semantics[address]
        return semantics.nodes if semantics else ()

    def approximates(self, address: int) -> str | None:
        """The function that an instruction looks up in the special-function unit."""
        return next((each.attr for each in self.nodes(address) if each.op is Op.MUFU), None)

    def is_in_routine(self, address: int) -> bool:
        return self.flow.function_of[address].entry in self.routines

    def is_move(self, address: int) -> bool:
        """It only copies a register, a constant or a parameter."""
        step = self.steps[address]
        if any(each.is_merged for each in self.subjects[address]):
            return False
        copied = {*step.reads.values(), *step.operands}
        return (
            bool(step.writes)
            and not step.effects
            and all(each in copied or each.op is Op.CONST for each in step.writes.values())
        )

    def condition_at(self, address: int) -> Value | None:
        """Of the conditional branch, exit or return at an address."""
        block = self.flow.block_of[address]
        return self.analysis.conditions.get(block.address) if block.instructions[-1].address == address else None

    @cached_property
    def needed(self) -> set[Value]:
        """What the kernel's results rest on, without the tests that only pick a fast or a slow path."""
        analysis = self.analysis
        tests = {
            analysis.conditions.get(at) for call in self._slow_calls for at in self.flow.block_of[call].predecessors
        }
        in_routines = {condition for at, condition in analysis.conditions.items() if self.is_in_routine(at)}
        inner = {address for addresses in self._detours.values() for address in addresses}
        tests.update(map(self.condition_at, inner))
        roots = (each for each in analysis.roots() if each.site not in inner)
        pending = [each for each in roots if each not in tests and each not in in_routines]
        found = set(pending)
        while pending:
            more = set(analysis.inputs_of(pending.pop())) - found
            found |= more
            pending += more
        return found

    @cached_property
    def _detours(self) -> dict[int, list[int]]:
        """By the block in which they end: the branches inside the maths library's functions, with their sides."""
        found = {}
        for guard, join in self.analysis.bypassed.items():
            function = self.flow.function_of[guard]
            sides = (function.blocks[at] for at in function.body(guard, function.blocks[join].predecessors) - {guard})
            branch = function.blocks[guard].instructions[-1]
            found[join] = [branch.address, *(each.address for block in sides for each in block.instructions)]
        return found

    @cached_property
    def _slow_calls(self) -> set[int]:
        return {address for address, callees in self.flow.calls.items() if self.routines.intersection(callees)}

    @cached_property
    def values(self) -> list[Value]:
        """Those that are needed, arguments first."""
        return sorted(self.needed, key=lambda each: each.number)

    @cached_property
    def makers(self) -> dict[Value, list[int]]:
        """The instructions that compute a value, or a half of it. Those that only copy it are left out."""
        found: dict[Value, list[int]] = {}
        for address, step in self.steps.items():
            made = [each.value for each in self.subjects[address] if not self.is_move(address)]
            for value in dict.fromkeys((*made, *step.effects)):
                found.setdefault(value, []).append(address)
        return found

    def addresses_of(self, *values: Value) -> tuple[int, ...]:
        """Where these values are computed, with the whole sequence of one that takes many instructions."""
        origin = self.analysis.origin
        found = (
            self.sequences.get(value) or self.makers.get(value) or ([origin[value]] if value in origin else [])
            for value in map(plain, values)
        )
        return tuple(sorted({address for addresses in found for address in addresses}))

    @cached_property
    def sequences(self) -> dict[Value, list[int]]:
        """For each division and library function: the instructions that it was expanded into."""
        return {each: self._sequence(each) for each in self.values if each.op in LIBRARY_FORMS and each in self.makers}

    def _sequence(self, result: Value) -> list[int]:
        is_long = result.op is Form.FUNCTION and result.attr in FUNCTIONS

        def is_inner(address: int) -> bool:
            is_shared = any(
                each.value in self.needed and each.value.op is not Op.CONST for each in self.subjects[address]
            )
            is_apart = self.steps[address].effects or self.is_in_routine(address)
            phis = self.dependencies.phis_fed.get(address, ())
            is_carried = any(each in self.needed and each is not result for each in phis) if is_long else bool(phis)
            return not is_shared and not is_apart and not is_carried

        blocks = [self.flow.block_of[call] for call in self._slow_calls_for(result)]
        branches = (self.flow.block_of[at].instructions[-1].address for block in blocks for at in block.predecessors)
        found = self.dependencies.feeding([*self.makers[result], *branches], is_inner)
        for detour in self._detours.values() if is_long else ():
            if not found.isdisjoint(detour):
                found |= self.dependencies.feeding(detour, is_inner)
        return sorted(found.union(each.address for block in blocks for each in block.instructions))

    def _slow_calls_for(self, result: Value) -> set[int]:
        """Those that yield the same result for hard operands."""
        uses = (use for maker in self.makers[result] for use in self.dependencies.consumers[maker])
        return {each for use in uses for each in self._behind_moves(*use)} & self._slow_calls

    def _behind_moves(self, user: int, register: Register) -> set[int]:
        producers = self.dependencies.producers[user][register]
        moves = [each for each in producers if self.is_move(each)]
        return {
            *producers,
            *(inner for each in moves for found in self.dependencies.producers[each].values() for inner in found),
        }

    @cached_property
    def part_of(self) -> dict[int, Value]:
        """By address: the division or library function that an instruction is a step of."""
        return {address: value for value, addresses in reversed(self.sequences.items()) for address in addresses}

    def text(self, value: Value) -> str:
        """Written out, even if it has a name."""
        return self.printer.spell(plain(value)).text

    def is_thread_dependent(self, value: Value) -> bool:
        """Whether it may differ between the lanes of a warp."""
        return value in self._thread_dependent

    @cached_property
    def _thread_dependent(self) -> set[Value]:
        users = self.analysis.users
        pending = [each for each in users if _varies_by_itself(each)]
        found = set(pending)
        while pending:
            more = [
                user for user in users[pending.pop()] if user not in found and user.op not in (Op.BALLOT, Op.REDUCE)
            ]
            found.update(more)
            pending += more
        return found


def _varies_by_itself(value: Value) -> bool:
    if value.op in (Form.BUILTIN, Op.SPECIAL):
        return "threadIdx" in value.attr or "LANE" in value.attr or "MASK" in value.attr
    return value.op in (Op.ATOMIC, Op.MATRIX, Form.INPUT, Form.CALL, Form.UNKNOWN)
