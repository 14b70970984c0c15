"""A kernel's control flow with intrinsics as its source had them, and without spills, for `explain` and `lift`."""

from collections.abc import Mapping
from dataclasses import replace
from functools import lru_cache
from typing import NamedTuple

from delid.sass import isa
from delid.sass.cfg.expansions import election_loops, wait_loops
from delid.sass.cfg.flow import Flow, control_flow
from delid.sass.cfg.spills import spill_moves
from delid.sass.code import KernelCode
from delid.sass.instruction import Instruction
from delid.sass.ir.graph import FALSE, TRUE, Node, Semantics
from delid.sass.isa.builder import View
from delid.sass.isa.mbarrier import as_wait
from delid.sass.isa.properties import sees_other_blocks

_NOTHING = Semantics(TRUE, (), ())
_IN_TURNS = "the active lanes take turns, so that each issues its own copy"


class Absorbed(NamedTuple):
    """An instruction of a loop that is one statement in the source."""

    semantics: Semantics
    """Under which the loop runs once."""
    purpose: str = ""


def source_flow(code: KernelCode) -> Flow:
    view, absorbed = View.SOURCE if sees_other_blocks(code) else View.SOURCE_OF_ONE_BLOCK, absorbed_instructions(code)
    spills = spill_moves(code)

    def meaning(instruction: Instruction, sm: int) -> Semantics:
        own = absorbed.get(instruction.address)
        return own.semantics if own else spills.get(instruction.address) or isa.semantics(instruction, sm, view)

    return control_flow(code, meaning)


@lru_cache(maxsize=8)
def absorbed_instructions(code: KernelCode) -> Mapping[int, Absorbed]:
    def giving(instruction: Instruction, truth: Node) -> Semantics:
        predicate = next(each for each, _ in isa.semantics(instruction, code.sm).writes if each.is_predicate)
        return Semantics(TRUE, ((predicate, truth),), ())

    found = {}
    for election, _, branch in election_loops(code):
        found[election.address] = Absorbed(giving(election, TRUE), _IN_TURNS)
        found[branch.address] = Absorbed(_NOTHING, _IN_TURNS)
    for repeated, first, _ in wait_loops(code):
        wait = as_wait(isa.semantics(repeated.check, code.sm, View.SOURCE))
        found[repeated.check.address] = Absorbed(replace(giving(repeated.check, TRUE), actions=(wait,)))
        found[repeated.branch.address] = Absorbed(_NOTHING, "look again, until the phase has passed")
        if first:
            place, always = f"{first.target:#06x}", replace(isa.semantics(first.branch, code.sm), guard=TRUE)
            found[first.check.address] = Absorbed(giving(first.check, FALSE), f"a first look at what {place} waits for")
            found[first.branch.address] = Absorbed(always, f"unless the phase has passed, wait at {place}")
    return found
