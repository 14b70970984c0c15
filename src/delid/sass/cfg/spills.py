"""Stack slots as further registers, so that a spilled value stays the value that it was."""

from collections.abc import Mapping
from functools import lru_cache

from delid.sass import isa
from delid.sass.cfg.saved_registers import STACK_POINTER
from delid.sass.code import KernelCode
from delid.sass.instruction import Instruction, Register
from delid.sass.ir.graph import Node, Semantics
from delid.sass.ir.primitives import Op, Space, Ty
from delid.sass.isa.expr import make
from delid.sass.isa.properties import accesses_space, known_semantics, plain_access

SLOT = "slot"
"""The register file. A slot's number is its word in the frame."""
_WORD = 4


@lru_cache(maxsize=8)
def spill_moves(code: KernelCode) -> Mapping[int, Semantics]:
    """Each store and load of a spill in the kernel's own frame, as a copy."""
    if not any(accesses_space(each, code.sm, Space.LOCAL) for each in code.instructions):
        return {}
    end = min(filter(None, code.functions.values()), default=code.instructions[-1].address + 1)
    fixed = {each: access for each in code.instructions if each.address < end and (access := _fixed_access(each, code))}
    stored = {word for access in fixed.values() if access.op is Op.STORE for word in _words(access)}
    slots = stored & {word for access in fixed.values() if access.op is Op.LOAD for word in _words(access)}
    if _frame_has_other_users(code, fixed):
        # Arrays have fixed slots too, but only a spill's load is marked as a last use.
        slots &= {word for each, access in fixed.items() if "LU" in each.modifiers for word in _words(access)}
    while mixed := [it for it in fixed.values() if slots.intersection(_words(it)) and not _is_within(it, slots)]:
        slots -= {word for access in mixed for word in _words(access)}
    return {each.address: _as_copy(each, it, code.sm) for each, it in fixed.items() if _is_within(it, slots)}


def _fixed_access(instruction: Instruction, code: KernelCode) -> Node | None:
    access = plain_access(instruction, code.sm)
    is_local = access is not None and access.op in (Op.LOAD, Op.STORE) and access.attr.space is Space.LOCAL
    return access if access and is_local and access.args[0].attr == STACK_POINTER else None


def _words(access: Node) -> range:
    return range(access.attr.offset // _WORD, -(-(access.attr.offset + access.attr.size) // _WORD))


def _is_within(access: Node, slots: set[int]) -> bool:
    return access.attr.size >= _WORD and slots.issuperset(_words(access))


def _frame_has_other_users(code: KernelCode, fixed: Mapping[Instruction, Node]) -> bool:
    others = [known_semantics(each, code.sm) for each in code.instructions if each not in fixed]
    # What moves the stack pointer itself only makes the frame.
    return any(
        each is None or (STACK_POINTER in each.reads and STACK_POINTER not in dict(each.writes)) for each in others
    )


def _as_copy(instruction: Instruction, access: Node, sm: int) -> Semantics:
    own, slots = isa.semantics(instruction, sm), [Register(SLOT, word) for word in _words(access)]
    if access.op is Op.STORE:
        return Semantics(own.guard, tuple(zip(slots, access.args[1:], strict=True)), ())
    words = ((register, make(Op.REGISTER, Ty.B32, attr=slots[item.attr]).node) for register, item in own.writes)
    return Semantics(own.guard, tuple(words), ())
