"""How threads divide the work, and how they put their results together."""

from collections.abc import Iterator, Mapping
from typing import NamedTuple

from delid.sass.explain.result import Idiom, Role
from delid.sass.explain.study import Study
from delid.sass.explain.subjects import plain
from delid.sass.ir.primitives import Op
from delid.sass.ssa.linear import linear_form
from delid.sass.ssa.values import Form, Value

COMBINATIONS: dict[Op | Form, str] = {
    **dict.fromkeys((Op.FADD, Op.ADD), "sum"),
    **dict.fromkeys((Op.FMAX, Op.MAX), "max"),
    **dict.fromkeys((Op.FMIN, Op.MIN), "min"),
    **dict.fromkeys((Op.FMUL, Op.MUL), "product"),
    **{op: op.name.lower() for op in (Op.AND, Op.OR, Op.XOR)},
}


class _Round(NamedTuple):
    """`own` combined with its own value in another lane."""

    own: Value
    shuffle: Value
    combination: str


def find(study: Study, roles: Mapping[int, Role]) -> Iterator[Idiom]:
    yield from _reductions(study)
    for value in study.values:
        if value.op is Op.REDUCE and value.attr != "first":
            detail = "One REDUX combines the values of all active lanes."
            yield Idiom("warp-reduction", "Warp reduction", study.addresses_of(value), study.text(value), detail)
        elif value.op is Op.ADD and value in study.makers and (axis := _global_index_axis(study, value)):
            detail = f"The block's offset plus the thread's place in the block, along {axis}."
            yield Idiom("thread-index", "Global thread index", study.addresses_of(value), study.text(value), detail)
        elif value.op is Form.PHI and (step := _grid_stride(study, value)):
            detail = "The loop advances by the number of threads in the grid, so that any grid covers all the data."
            yield Idiom("grid-stride-loop", "Grid-stride loop", study.addresses_of(step), study.text(step), detail)


def _shuffle_of(value: Value) -> tuple[Value, Value] | None:
    """The shuffle, and what it moves. A 64-bit value goes in two."""
    value = plain(value)
    halves = value.args if value.op is Op.PACK else (value,)
    if any(each.op is not Op.SHUFFLE or each.attr not in ("bfly", "down") for each in halves):
        return None
    moved = halves[-1].args[0]
    return halves[-1], plain(moved.args[0] if len(halves) == 2 and moved.op is Op.HIGH else moved)


def _round(value: Value) -> _Round | None:
    if value.op not in COMBINATIONS:
        return None
    for own, other in (value.args, value.args[::-1]):
        if (found := _shuffle_of(other)) and found[1] is plain(own):
            return _Round(plain(own), found[0], COMBINATIONS[value.op])
    return None


def _reductions(study: Study) -> Iterator[Idiom]:
    rounds = {value: found for value in study.values if (found := _round(value))}
    inner = {
        each.own
        for value, each in rounds.items()
        if each.own in rounds and rounds[each.own].combination == each.combination
    }
    for last in (each for each in rounds if each not in inner):
        chain = [last]
        while rounds[chain[-1]].own in inner:
            chain.append(rounds[chain[-1]].own)
        shuffles = [rounds[each].shuffle for each in chain]
        distances = sorted(each.args[1].constant or 0 for each in shuffles)
        is_loop = len(chain) == 1 and rounds[last].own.op is Form.PHI and shuffles[0].args[1].op is not Op.CONST
        if not is_loop and (len(chain) < 2 or distances != [1 << step for step in range(len(chain))]):
            continue
        lanes = "a loop of shuffles" if is_loop else f"{len(chain)} shuffles over {1 << len(chain)} lanes"
        holder = "Every lane ends" if all(each.attr == "bfly" for each in shuffles) else "Only the first lane ends"
        detail = f"A tree of {lanes}, which uses no memory. {holder} with the result."
        expression = f"warp_{rounds[last].combination}({study.printer.text(rounds[chain[-1]].own)})"
        yield Idiom("warp-reduction", "Warp reduction", study.addresses_of(*chain, *shuffles), expression, detail)


def _names(value: Value) -> set[object]:
    return {each.attr for each in value.args if each.op is Form.BUILTIN} if value.op is Op.MUL else set()


def _global_index_axis(study: Study, value: Value) -> str | None:
    form = linear_form(study.analysis.graph, value)
    builtins = {term.attr: factor for term, factor in form.terms.items() if term.op is Form.BUILTIN}
    for axis in "xyz" if len(form.terms) == 2 and not form.constant else "":
        scaled = any(
            factor == 1 and _names(term) == {f"blockIdx.{axis}", f"blockDim.{axis}"}
            for term, factor in form.terms.items()
        )
        if builtins.get(f"threadIdx.{axis}") == 1 and (scaled or builtins.get(f"blockIdx.{axis}", 0) > 1):
            return axis
    return None


def _grid_stride(study: Study, phi: Value) -> Value | None:
    """The next value of a counter that moves on by a multiple of the grid's size."""
    for following in study.analysis.inputs_of(phi):
        terms = dict(linear_form(study.analysis.graph, following).terms) if following.op is Op.ADD else {}
        if terms.pop(phi, None) == 1 and len(terms) == 1:
            (step,) = terms
            if _names(step.args[0] if step.op in (Op.ZEXT, Op.SEXT) else step) == {"blockDim.x", "gridDim.x"}:
                return following
    return None
