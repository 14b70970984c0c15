"""Takes out of the machine code what only the machine needs, and what the compiler will put back."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise

from delid.sass.cfg.flow import Flow, control_flow
from delid.sass.cfg.returns import stray_returns
from delid.sass.cfg.saved_registers import STACK_POINTER, saved_registers
from delid.sass.cfg.source_view import source_flow
from delid.sass.code import KernelCode
from delid.sass.idioms import WITH_IDIOMS
from delid.sass.idioms.maths import with_library_calls
from delid.sass.instruction import INSTRUCTION_BYTES, Immediate, Instruction, Label, Operand, RegisterOperand
from delid.sass.ir.numbers import to_signed
from delid.sass.ir.primitives import Op, Space
from delid.sass.isa.properties import Wait, family_of, is_move, is_nop, wait_of
from delid.sass.lifting.prelude import RESERVED
from delid.sass.ssa.analysis import Analysis, analyse

_EVERYONE = Immediate("0xffffffff")
_NOWHERE = Immediate("0xfffffff0")
_FARTHEST_WAIT = 24
_FARTHEST_UNION = 256
_RECURSION_STACK_BYTES = 1024
"""CUDA's default, for a stack whose depth the compiler cannot tell."""

Instructions = Mapping[int, Instruction]


@dataclass(frozen=True)
class Prepared:
    analysis: Analysis
    originals: Instructions
    divergent_paths: frozenset[int]
    """Where the compiler's copies of warp operations for a split warp begin."""


def prepared(code: KernelCode) -> Prepared:
    originals = {each.address: each for each in code.instructions}
    flow = control_flow(code)
    saved = saved_registers(flow)
    changed = {address: _as(originals[address], "NOP") for address in saved.instructions}
    changed |= {each.address: _under_guard(each, "BRA", _NOWHERE) for each in stray_returns(flow)}
    # A sleep computes nothing, but must keep its place among the accesses. So it is analysed as a WARPSYNC.
    sleeps = (each for each in code.instructions if wait_of(each) is Wait.SLEEP)
    for instruction in (*sleeps, *_warp_barriers(flow)):
        changed[instruction.address] = _as_wait(instruction, instruction.operands)
    tests = (each for each in code.instructions if wait_of(each) is Wait.DIVERGENCE_TEST)
    paths = {_without_slow_path(each, flow, originals, changed) for each in tests}
    parameters = tuple(
        replace(each, name=f"{each.name}_") if each.name in RESERVED else each for each in code.parameters
    )
    code = replace(code, instructions=tuple((originals | changed).values()), parameters=parameters)
    analysis = with_library_calls(analyse(source_flow(code), WITH_IDIOMS, saved.preserved), is_for_reading=False)
    code = replace(code, stack_bytes=_stack_bytes(analysis))
    return Prepared(replace(analysis, code=code), originals, frozenset(paths))


def reachable(flow: Flow, entry: int) -> set[int]:
    """The functions that one may call, directly or not."""
    found: set[int] = set()
    pending = [entry]
    while pending:
        caller = pending.pop()
        new = {each for at, callees in flow.calls.items() if flow.function_of[at].entry == caller for each in callees}
        pending += new - found
        found |= new
    return found


def _stack_bytes(analysis: Analysis) -> int:
    """One array stands for the stack, so it has room for the frames of all the functions at once."""
    total = 0
    for address, step in analysis.steps.items():
        moved, entry = step.writes.get(STACK_POINTER), analysis.flow.function_of[address].entry
        if (
            moved
            and moved.op is Op.ADD
            and moved.args[1].op is Op.CONST
            and (size := -to_signed(moved.args[1].attr, 32)) > 0
        ):
            total += _RECURSION_STACK_BYTES if entry in reachable(analysis.flow, entry) else size
    return -(-max(analysis.code.stack_bytes or 0, total) // 16) * 16


def _warp_barriers(flow: Flow) -> Iterator[Instruction]:
    """Where the warp is together anyway, `__syncwarp()` leaves a NOP. Others only align what follows."""
    code = flow.code
    library = min((at for name, at in code.functions.items() if "__cuda_" in name), default=1 << 32)
    has_stored = any(Space.SHARED in _stores_to(flow, each) for each in code.instructions)
    for instruction, following in pairwise(code.instructions):
        has_stored |= bool(_stores_to(flow, instruction) - {Space.LOCAL}) or family_of(instruction) == "atomic"
        aligns = is_nop(following) or (code.sm >= 100 and Op.CONVERGE_WAIT in _ops(flow, following))
        if is_nop(instruction) and has_stored and not aligns and instruction.address < library:
            yield instruction


def _ops(flow: Flow, instruction: Instruction) -> frozenset[Op]:
    semantics = flow.semantics[instruction.address]
    return semantics.ops if semantics else frozenset()


def _stores_to(flow: Flow, instruction: Instruction) -> set[Space]:
    semantics = flow.semantics[instruction.address]
    return {each.attr.space for each in semantics.actions if each.op is Op.STORE} if semantics else set()


def _without_slow_path(
    branch: Instruction, flow: Flow, originals: Instructions, changed: dict[int, Instruction]
) -> int:
    """A branch on divergence only picks a slower way to wait for a mask, which `__shfl_sync` and the like do anyway.

    So it becomes a wait for that mask. Gives the start of the path that is dropped.
    """
    *mask, target = branch.operands
    following = branch.address + INSTRUCTION_BYTES
    start = _address_in(target) if "DIV" in branch.modifiers else following
    wait = changed[branch.address] = _as_wait(replace(branch, guard=None), mask or _awaited(flow, originals, start))
    if union := _union_of_masks(flow, wait):
        changed[union.address] = _as(union, "R2UR", *union.operands)
    if start != following or following not in originals:
        return start
    changed[following] = _as(originals[following], "BRA", target)
    return following + INSTRUCTION_BYTES


def _union_of_masks(flow: Flow, wait: Instruction) -> Instruction | None:
    """Where lanes may name different masks, the branch tests their union. In source, each lane waits for its own."""
    (mask,) = wait.operands
    if not (isinstance(mask, RegisterOperand) and mask.register.is_uniform):
        return None
    for address in range(wait.address, wait.address - _FARTHEST_UNION * INSTRUCTION_BYTES, -INSTRUCTION_BYTES):
        semantics = flow.semantics.get(address)
        if semantics and (written := dict(semantics.writes).get(mask.register)):
            is_union = written.op is Op.REDUCE and written.attr == "or"
            return next(each for each in flow.code.instructions if each.address == address) if is_union else None
    return None


def _awaited(flow: Flow, originals: Instructions, address: int) -> list[Operand]:
    """Turing's branch names no mask. It is the one that the slow path waits for, before any copies of it."""
    copies: dict[Operand, Operand] = {}
    for _ in range(_FARTHEST_WAIT):
        if (instruction := originals.get(address)) is None or not instruction.operands:
            break
        first, last = instruction.operands[0], instruction.operands[-1]
        if wait_of(instruction) is Wait.MASK:
            return [copies.get(first, first)]
        copies[first] = copies.get(last, last) if is_move(instruction) else _EVERYONE
        address = _address_in(last) if Op.CALL in _ops(flow, instruction) else address + INSTRUCTION_BYTES
    return []


def _address_in(target: Operand) -> int:
    if isinstance(target, Immediate):
        return int(target.text, 0)
    return target.address if isinstance(target, Label) and target.address is not None else -1


def _as(instruction: Instruction, opcode: str, *operands: Operand) -> Instruction:
    """Semantics are remembered by an instruction's text, so that changes too."""
    text = f"{opcode} {operands}"
    return replace(instruction, opcode=opcode, modifiers=(), operands=operands, guard=None, text=text)


def _as_wait(instruction: Instruction, operands: Sequence[Operand]) -> Instruction:
    values = [each for each in operands if not (isinstance(each, RegisterOperand) and each.register.is_predicate)]
    return _under_guard(instruction, "WARPSYNC", (values or [_EVERYONE])[0])


def _under_guard(instruction: Instruction, opcode: str, operand: Operand) -> Instruction:
    changed = _as(instruction, opcode, operand)
    return replace(changed, guard=instruction.guard, text=f"{instruction.guard} {changed.text}")
