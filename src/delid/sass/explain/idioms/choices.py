"""The forms that a conditional takes: a minimum or maximum, a clamp, a select, predication or a branch."""

from collections.abc import Iterator, Mapping
from typing import NamedTuple

from delid.sass.analysis.blocks import EXIT
from delid.sass.analysis.rules.comparisons import MIRRORED
from delid.sass.analysis.values import Value
from delid.sass.explain.result import Idiom, Role
from delid.sass.explain.study import Study
from delid.sass.explain.subjects import plain
from delid.sass.ir.primitives import Op, Ty

_EXTREMES = {Op.FMAX: "max", Op.MAX: "max", Op.FMIN: "min", Op.MIN: "min"}
_ON_NAN = " If one operand is NaN the result is the other."


class _Bound(NamedTuple):
    """`max(operand, limit)` or `min(operand, limit)`, however it is computed."""

    kind: str
    operand: Value
    limit: Value
    test: Value | None


def find(study: Study, roles: Mapping[int, Role]) -> Iterator[Idiom]:
    covered: set[Value] = set()
    for value in reversed(study.values):
        if value not in covered and (clamp := _clamp(study, value)):
            covered.update((value, clamp[1]))
            yield clamp[0]
    for value in (each for each in study.values if each not in covered):
        if value.op in _EXTREMES:
            yield _extreme(study, value)
        elif value.op is Op.SELECT and value.type is not Ty.PRED and _selects(study, value):
            detail = "Both sides are computed and one is kept, so the warp never diverges."
            yield Idiom("select", "Select", study.addresses_of(value.args[0], value), study.text(value), detail)
        elif getattr(value.attr, "saturate", False) and value.type.is_float:
            detail = "The clamp to [0, 1] is a modifier of the arithmetic, and costs nothing. NaN gives 0."
            yield Idiom("saturate", "Clamp by saturation", study.addresses_of(value), study.text(value), detail)
    yield from _predication(study)
    yield from _branches(study, roles)


def _same(first: Value, second: Value) -> bool:
    return plain(first) is plain(second) or first.constant == second.constant is not None


def _bounds(study: Study, value: Value) -> list[_Bound]:
    """Each way to read a value as a bound."""
    value = plain(value)
    if isinstance(value.op, Op) and value.op in _EXTREMES:
        return [_Bound(_EXTREMES[value.op], operand, limit, None) for operand, limit in (value.args, value.args[::-1])]
    if value.op is not Op.SELECT or value.args[0].op is not Op.COMPARE or value.args[0].attr.relation not in MIRRORED:
        return []
    test, chosen, other = value.args
    left, right = test.args
    if not ((_same(left, chosen) and _same(right, other)) or (_same(left, other) and _same(right, chosen))):
        return []
    kind = "min" if test.attr.relation.startswith("l") == _same(left, chosen) else "max"
    return [_Bound(kind, chosen, other, test), _Bound(kind, other, chosen, test)]


def _nested(study: Study, value: Value) -> Iterator[tuple[_Bound, _Bound, Value]]:
    """`x < lo ? lo : (x > hi ? hi : x)`, where the outer test looks at `x` itself."""
    if value.op is not Op.SELECT or value.args[0].op is not Op.COMPARE:
        return
    for test, limit, rest in (value.args, (study.analysis.graph.invert(value.args[0]), *value.args[:0:-1])):
        for inner in _bounds(study, rest) if test.attr.relation in MIRRORED else ():
            for relation, (left, right) in (
                (test.attr.relation, test.args),
                (MIRRORED[test.attr.relation], test.args[::-1]),
            ):
                if _same(left, inner.operand) and _same(right, limit):
                    yield (
                        _Bound("max" if relation.startswith("l") else "min", rest, limit, value.args[0]),
                        inner,
                        plain(rest),
                    )


def _clamp(study: Study, value: Value) -> tuple[Idiom, Value] | None:
    chained = (
        (outer, inner, plain(outer.operand))
        for outer in _bounds(study, value)
        for inner in _bounds(study, outer.operand)
    )
    pairs = [
        each for each in (*chained, *_nested(study, value)) if each[0].kind != each[1].kind and plain(value) is value
    ]
    if not pairs:
        return None
    outer, inner, middle = max(pairs, key=lambda pair: _varies(study, pair[1].operand) - _varies(study, pair[1].limit))
    low, high = (
        study.printer.text(each.limit, study.types.of(value))
        for each in sorted((outer, inner), key=lambda each: each.kind)
    )
    x, tests = (
        study.printer.text(inner.operand, study.types.of(value)),
        [each.test for each in (outer, inner) if each.test],
    )
    addresses, expression = study.addresses_of(value, middle, *tests), f"clamp({x}, {low}, {high})"
    is_float = study.types.of(value).kind == "float"
    if not tests:
        on_nan = (
            f" A NaN comes out as `{low if inner.kind == 'max' else high}`." if is_float and not middle.attr else ""
        )
        usual = f"fminf(fmaxf({x}, {low}), {high})" if is_float else f"min(max({x}, {low}), {high})"
        detail = "Two min/max instructions, with no predicate and no branch." + on_nan
        return Idiom("clamp-min-max", "Clamp by min and max", addresses, expression, detail, usual), middle
    keeps_nan = is_float and all(_keeps_nan(each, made) for each, made in ((outer, value), (inner, middle)))
    detail = (
        "A comparison and a select for each bound, with no branch."
        if len(tests) == 2
        else "One bound is a comparison and a select, the other a min/max."
    )
    detail += " A NaN passes through, which it would not with `fminf` and `fmaxf`." * keeps_nan
    usual = f"{x} < {low} ? {low} : {x} > {high} ? {high} : {x}"
    return Idiom("clamp-compare-select", "Clamp by compare and select", addresses, expression, detail, usual), middle


def _varies(study: Study, value: Value) -> int:
    return study.is_thread_dependent(value) + (value.op is not Op.CONST)


def _keeps_nan(bound: _Bound, select: Value) -> bool:
    if bound.test is None:
        return False
    return _same(select.args[1 if bound.test.attr.unordered else 2], bound.operand)


def _extreme(study: Study, value: Value) -> Idiom:
    assert isinstance(value.op, Op)
    kind, is_float = _EXTREMES[value.op], value.type.is_float
    left, right = (study.printer.text(each) for each in value.args)
    is_relu = kind == "max" and is_float and value.args[1].constant == 0
    detail = "One instruction picks the result, with no comparison, select or branch."
    detail += (" NaN gives NaN." if value.attr else " NaN gives 0." if is_relu else _ON_NAN) * is_float
    usual = f"{left} {'>' if kind == 'max' else '<'} {right} ? {left} : {right}"
    title = f"Branchless {kind}" + " (ReLU)" * is_relu
    return Idiom(f"branchless-{kind}", title, study.addresses_of(value), study.text(value), detail, usual)


def _selects(study: Study, value: Value) -> bool:
    """By an instruction of its own, and not by a guard."""
    return any(study.instruction(each).guard is None for each in study.makers.get(value, ()))


def _predication(study: Study) -> Iterator[Idiom]:
    guarded: dict[Value, list[int]] = {}
    for address, step in study.steps.items():
        if step.guard.op is not Op.CONST and (step.writes or step.effects) and address not in study.part_of:
            guarded.setdefault(step.guard, []).append(address)
    detail = "A guard switches instructions off in some lanes. There is no branch: they are always issued."
    for guard, addresses in guarded.items():
        yield Idiom("predication", "Predication", tuple(addresses), study.printer.text(guard), detail)


def _branches(study: Study, roles: Mapping[int, Role]) -> Iterator[Idiom]:
    for at, condition in study.analysis.conditions.items():
        block = study.flow.block_of[at]
        address, text = block.instructions[-1].address, study.printer.text(condition)
        addresses = tuple(sorted({address, *study.makers.get(condition, ())}))
        if condition.type is not Ty.PRED:
            yield Idiom(
                "jump-table",
                "Jump table",
                (address,),
                text,
                "A `switch` that jumps through a table in constant memory.",
            )
        elif roles[address] is Role.BOUNDS_CHECK and EXIT in block.successors:
            detail = "Threads past the end leave by a guarded EXIT, with no branch."
            yield Idiom("bounds-check", "Bounds check", addresses, text, detail)
        elif roles[address] in (Role.BRANCH, Role.BOUNDS_CHECK) and EXIT not in block.successors:
            varies = study.is_thread_dependent(condition)
            detail = (
                "The condition depends on the thread, so a warp may run both sides in turn."
                if varies
                else "The condition is not seen to depend on the thread."
            )
            yield Idiom("branch", "Real branch", addresses, text, detail)
