"""Puts `logf(x)` and the like in place of the maths library's code, if all of that is what a compiler makes of it.

A constant only proposes the operand. The fingerprint then covers every path from there to the result.
"""

import heapq
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import lru_cache
from itertools import product
from pathlib import Path
from typing import NamedTuple

from delid.core.errors import DelidError
from delid.sass.architecture import OLDEST_COMPILED_SM
from delid.sass.binary.cubin import Cubin
from delid.sass.cfg.blocks import EXIT
from delid.sass.cfg.flow import control_flow
from delid.sass.idioms import KNOWN_IDIOMS
from delid.sass.idioms.fingerprints import Fingerprints, TooIntricateError
from delid.sass.idioms.known import known_function
from delid.sass.idioms.unfolding import Unfolding
from delid.sass.ir.primitives import Op, Space, Ty
from delid.sass.ir.traits import CONVERGENCE
from delid.sass.loading.cubins import CubinUnit
from delid.sass.source.compiler import CudaProgram
from delid.sass.ssa.analysis import Analysis, analyse, analyse_again
from delid.sass.ssa.gating import substituted
from delid.sass.ssa.graph import Graph
from delid.sass.ssa.rules import EXACT
from delid.sass.ssa.values import Form, Value, bare

_LOGARITHMS, _OF_ANGLES = ("logf", "log2f", "log10f"), ("sinf", "cosf")
_SIGNS: dict[tuple[Op | Form, int], tuple[str, ...]] = {
    (Op.FMUL, 0x4B000000): _LOGARITHMS,
    (Op.FMUL, 0x4038AA3B): ("tanhf",),
    (Op.COMPARE, 0x3F8060FE): ("erff",),
    (Op.COMPARE, 0x3F807B28): ("erff",),
    (Op.FMUL, 0x3F22F983): _OF_ANGLES,
    (Op.FMUL, 0x4B800000): ("powf",),
}
"""By the first operation on the operand, or on its magnitude, and the constant in that."""
FUNCTIONS = tuple(dict.fromkeys(name for names in _SIGNS.values() for name in names))
_BORDERS = (0, 0x47CE4780, 160 << 23, 192 << 23, 224 << 23, 255 << 23, (255 << 23) + 1, 1 << 31)
_SPANS_OF_ANGLES = [range(*_BORDERS[at : at + 2]) for at in range(len(_BORDERS) - 1)]
"""A large angle is reduced with the words of 2/π that its exponent picks, so each choice is followed by itself."""
_FARTHEST_RESULT = 160


class _Call(NamedTuple):
    name: str
    operands: tuple[Value, ...]


def with_library_calls(analysis: Analysis, is_for_reading: bool) -> Analysis:
    """For a reader, any known compiler's form will do. For the same bits it must be the installed one's."""
    g, replacements = analysis.graph, dict[Value, Value]()
    aliases: dict[Value, Value] = {}
    for result, call in sorted(_calls_in(analysis, is_for_reading), key=lambda each: each[0].number):
        operands = (g.make(Op.BITCAST, Ty.F32, substituted(g, each, replacements)) for each in call.operands)
        named = g.make(Op.BITCAST, result.type, g.make(Form.FUNCTION, Ty.F32, *operands, attr=call.name))
        # Its operand may hold an earlier call, and then it is made as another value.
        aliases[result] = aliases[substituted(g, result, replacements)] = replacements[result] = named
    if not aliases:
        return analysis
    g.redirect(aliases)
    named_analysis = analyse_again(analysis)
    return replace(named_analysis, bypassed=dict(_bypasses(named_analysis)))


def _calls_in(analysis: Analysis, is_for_reading: bool) -> Iterator[tuple[Value, _Call]]:
    found: set[Value] = set()
    for first in analysis.users:
        constant = next((each for each in first.args if each.op is Op.CONST and each.type is Ty.F32), None)
        if constant is None or len(first.args) != 2 or not (names := _SIGNS.get((first.op, constant.attr))):
            continue
        x = first.args[first.args[0] is constant]
        while x.op in (Op.FABS, Op.FLUSH):
            x = x.args[0]
        if x.op is Op.CONST:
            continue
        following = list(_following(analysis, first))
        for operands in _exponents(x, following) if names == ("powf",) else [(x,)]:
            fingerprint = _fingerprinter(analysis, operands, names[0])
            for result in (each for each in following if _may_be_result(each) and each not in found):
                if name := _name_of(fingerprint(result), names, operands, analysis.code.sm, is_for_reading):
                    found.add(result)
                    yield result, _Call(name, operands)


def _following(analysis: Analysis, first: Value) -> Iterator[Value]:
    """The nearest of the values that rest on it."""
    pending, seen = [(first.number, first)], {first}
    while pending and len(seen) - len(pending) < _FARTHEST_RESULT:
        _, value = heapq.heappop(pending)
        yield value
        for user in analysis.users[value]:
            if user not in seen and user.number > first.number and (user.site is None or user.op is Form.PHI):
                seen.add(user)
                heapq.heappush(pending, (user.number, user))


def _may_be_result(value: Value) -> bool:
    return value.op in (Op.SELECT, Form.PHI, Op.FMUL) and value.type in (Ty.B32, Ty.F32)


def _exponents(x: Value, following: Sequence[Value]) -> Iterator[tuple[Value, Value]]:
    """`powf` rounds the product of the exponent and a logarithm to a whole number."""
    products = [each.args[0] for each in following if each.op is Op.ROUND and each.args[0].op is Op.FMUL][:1]
    return ((x, factor) for each in products for factor in each.args if factor not in following)


def _fingerprinter(analysis: Analysis, operands: Sequence[Value], name: str) -> Callable[[Value], str | None]:
    plain = Graph(replace(analysis.flow, code=replace(analysis.code, parameters=())), EXACT)
    spans: Sequence[range | None] = _SPANS_OF_ANGLES if name in _OF_ANGLES else [None]
    unfoldings, fingerprints = [Unfolding(analysis, plain, operands, span) for span in spans], Fingerprints(plain, {})

    def fingerprint(result: Value) -> str | None:
        try:
            return fingerprints.together([each.of(result) for each in unfoldings])
        except TooIntricateError:
            return None

    return fingerprint


def _name_of(
    fingerprint: str | None, names: Sequence[str], operands: Sequence[Value], sm: int, is_for_reading: bool
) -> str | None:
    exponent = operands[-1].constant
    if fingerprint is None or (is_for_reading and exponent is None and known_function(fingerprint) in names):
        return known_function(fingerprint)
    return compiled_fingerprints(tuple(names), exponent, sm).get(fingerprint)


def reference_source(names: Sequence[str], exponent: int | None = None) -> str:
    """The compiler arranges one call by itself otherwise than several."""
    second = "y[0]" if exponent is None else f"__uint_as_float({exponent}u)"
    lines = []
    for name, count in product(names, (1, 3)):
        calls = (f"z[{at}] = {name}(x[{at}]{f', {second}' if name == 'powf' else ''});" for at in range(count))
        lines.append(f'extern "C" __global__ void {name}_{count}(float* x, float* y, float* z) {{ {" ".join(calls)} }}')
    return "\n".join(lines)


def fingerprints_in(cubin: bytes) -> Iterator[tuple[str, str]]:
    """Of the kernels of a `reference_source`, each with its function."""
    unit = CubinUnit(Cubin(cubin), {})
    unit.prepare(unit.symbols)
    for symbol in unit.symbols:
        analysis, name = analyse(control_flow(unit.load(symbol)), KNOWN_IDIOMS), symbol.partition("_")[0]
        accesses = (each for each in analysis.effects() if each.op in (Op.LOAD, Op.STORE))
        firsts = sorted(
            (each for each in accesses if each.args[0].op is Form.PARAMETER), key=lambda it: it.args[0].attr
        )
        loads, stores = ([each for each in firsts if each.op is op] for op in (Op.LOAD, Op.STORE))
        if len(stores) == 1 and (fingerprint := _fingerprinter(analysis, loads[:2], name)(bare(stores[0].args[1]))):
            yield fingerprint, name


@lru_cache(maxsize=256)
def compiled_fingerprints(names: tuple[str, ...], exponent: int | None, sm: int) -> dict[str, str]:
    """What the installed compiler makes of the functions. Nothing, with no compiler."""
    source, arch = reference_source(names, exponent), f"sm_{max(sm, OLDEST_COMPILED_SM)}"
    try:
        return dict(fingerprints_in(CudaProgram(source, Path("reference.cu"), arch, ()).build().cubin))
    except DelidError:
        return {}


def _bypasses(analysis: Analysis) -> Iterator[tuple[int, int]]:
    """For each branch whose sides now lead to nothing: its block, and the block in which they meet again."""
    for guard, condition in analysis.conditions.items():
        function = analysis.flow.function_of[guard]
        join = function.postdominators.parent.get(guard, EXIT)
        if join < 0 or function.dominators.parent.get(join) != guard or function.returning(join):
            continue
        if any(phi.value in analysis.users for phi in analysis.phis.get(join, ())):
            continue
        # A large angle is reduced in a scratch array.
        is_of_angle = _BORDERS[1] in (each.constant for each in condition.args)
        region = function.body(guard, function.blocks[join].predecessors) - {guard}
        steps = (analysis.steps[each.address] for at in region for each in function.blocks[at].instructions)
        effects = (effect for step in steps for effect in step.effects if effect.op not in CONVERGENCE)
        is_idle = all(not analysis.has_side_effect(it) or (is_of_angle and _is_local_store(it)) for it in effects)
        # A side that leaves the region goes round a loop.
        targets = {target for at in (guard, *region) for target in function.blocks[at].successors}
        if is_idle and targets <= region | {join}:
            yield guard, join


def _is_local_store(effect: Value) -> bool:
    return effect.op is Op.STORE and effect.attr.space is Space.LOCAL
