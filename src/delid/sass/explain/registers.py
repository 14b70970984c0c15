"""What each register holds in turn, and for how long."""

from collections.abc import Iterator, Mapping
from itertools import pairwise

from delid.sass.cfg.blocks import Block, Function
from delid.sass.cfg.spills import SLOT
from delid.sass.explain.meanings import Meaning
from delid.sass.explain.result import Holding, Lifetime
from delid.sass.explain.study import Study
from delid.sass.instruction import Register

_FILES = ("R", "UR", "P", "UP", "B")


def _order(register: Register) -> tuple[int, int]:
    return _FILES.index(register.file) if register.file in _FILES else len(_FILES), register.number or 0


def register_flow(study: Study, meanings: Mapping[int, Meaning]) -> dict[str, tuple[Holding, ...]]:
    flow: dict[Register, list[Holding]] = {}
    for address in sorted(study.steps):
        if study.is_in_routine(address):
            continue
        for register, text in meanings[address].held:
            flow.setdefault(register, []).append(Holding(address, text, meanings[address].is_prose))
    return {str(register): tuple(flow[register]) for register in sorted(flow, key=_order)}


def lifetimes(study: Study) -> Iterator[Lifetime]:
    """A life that runs on from one block into the next is one."""
    addresses = sorted(study.steps)
    following = dict(pairwise(addresses))
    spans: dict[Register, list[tuple[int, int, bool]]] = {}
    for function in study.flow.functions:
        for block in function.blocks.values():
            for register, span in _spans(study, function, block):
                spans.setdefault(register, []).append(span)
    for register in sorted((each for each in spans if each.file != SLOT), key=_order):
        merged: list[list[int]] = []
        for first, last, is_inherited in sorted(spans[register], key=lambda span: (span[0], not span[2])):
            if merged and is_inherited and following.get(merged[-1][1]) == first:
                merged[-1][1] = last
            else:
                merged.append([first, last])
        yield from (Lifetime(str(register), first, last) for first, last in merged)


def _spans(study: Study, function: Function, block: Block) -> Iterator[tuple[Register, tuple[int, int, bool]]]:
    """Each with whether the value comes from before the block."""
    liveness, end = study.analysis.liveness, block.instructions[-1].address
    _, live = next(liveness.live_after(function, block))
    needed_until = dict.fromkeys(live, end)
    for address in (each.address for each in reversed(block.instructions)):
        step, use = study.steps[address], liveness.uses[address]
        for register in step.writes:
            yield register, (address, needed_until.pop(register, address), False)
            if use.is_guarded and register in liveness.live_in[block.address]:
                needed_until[register] = address
        for register in use.reads.union(step.reads):
            needed_until.setdefault(register, address)
    yield from ((register, (block.address, last, True)) for register, last in needed_until.items())
