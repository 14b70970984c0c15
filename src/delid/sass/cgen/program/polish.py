"""Gives nested statements the forms that people write: `for`, `while`, `do`, and no needless label or `if`."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import replace

from delid.sass.cgen.program.tree import (
    Body,
    If,
    Jump,
    Label,
    Line,
    Loop,
    Statement,
    Test,
    Variable,
    bodies,
    goto_targets,
    statements_in,
    variables_of,
    with_bodies,
)

_BREAK = (Jump("break"),)
_LOOK_BACK = 300
_LONGEST_TAIL = 2
"""So few lines at the end of a kernel stand under their condition, and not after an early return."""
_LONGEST_CHOICE = 72


def polished(body: Body) -> Body:
    result = _Polisher(body).body(body)
    for length in range(1, _LONGEST_TAIL + 1):
        match result[-length - 1 :]:
            case (If(test, (Jump("return"),), ()), *tail) if len(tail) == length and all(
                isinstance(each, Line) for each in tail
            ):
                return (*result[: -length - 1], If(test.negated(), tuple(tail)))
    return result


class _Polisher:
    def __init__(self, whole: Body) -> None:
        self._labels = goto_targets(whole)
        self._mentions = _mentions(whole)

    def body(self, body: Body) -> Body:
        result: list[Statement] = []
        for statement in body:
            if isinstance(statement, Label) and statement.block not in self._labels:
                continue
            statement = with_bodies(statement, [self.body(inner) for inner in bodies(statement)])
            if isinstance(statement, Loop):
                statement = _counted(_tested(statement), result)
            result += self._choice(statement) if isinstance(statement, If) else [statement]
        return tuple(result)

    def _choice(self, choice: If) -> Body:
        if not choice.then and choice.otherwise:
            choice = If(choice.test.negated(), choice.otherwise)
        for guarded, other in ((choice.then, choice.otherwise), (choice.otherwise, choice.then)):
            if self._repeats_loop_test(choice.test, guarded, other):
                return guarded
        match choice:
            case If(test, (Line() as first,), (Line() as second,)) if _is_short_choice(test, first, second):
                return (_chosen(test, first, second),)
            case If(test, (If(inner, then, ()),), ()):
                return (If(test.both(inner), then),)
            case If(test, (If(),) as chain, (first, *_) as otherwise) if not isinstance(first, If):
                return (If(test.negated(), otherwise, chain),)
        return (choice,)

    def _repeats_loop_test(self, test: Test, guarded: Body, other: Body) -> bool:
        """Compilers test once before a loop, and then at its end. A `for` or `while` makes the first test itself."""
        loop = guarded[-1] if guarded else None
        if not (isinstance(loop, Loop) and loop.test and loop.tests_first):
            return False
        before = [*guarded[:-1], *filter(None, [loop.start])]
        setup = [line for line in before if isinstance(line, Line) and line.is_pure]
        if test.block is None or loop.test.guard != test.block or setup != before:
            return False
        inside = _mentions(guarded)
        needless = [line.target for line in setup if line not in other]
        is_private = all(each and inside[each] == self._mentions[each] for each in needless)
        return is_private and [line for line in setup if line in other] == list(other)


def _is_short_choice(test: Test, first: Line, second: Line) -> bool:
    text = test.text + first.text + second.text
    is_plain = "?" not in text and not first.is_convergent and not second.is_convergent
    return first.target is not None and first.target == second.target and is_plain and len(text) < _LONGEST_CHOICE


def _chosen(test: Test, first: Line, second: Line) -> Line:
    values = test.values | first.values | second.values
    return Line(
        f"{test.text} ? {first.text} : {second.text}",
        test.reads | first.reads | second.reads,
        first.target,
        is_pure=all(each.site is None for each in values),
        is_convergent=any(each.site is not None for each in test.values),
        values=values,
    )


def _mentions(body: Body) -> Counter[Variable]:
    """A loop counts as its parts would, so that moving a line into its head changes nothing."""
    found: Counter[Variable] = Counter()
    for statement in statements_in(body):
        if isinstance(statement, Loop):
            found.update(statement.test.reads if statement.test else ())
            found.update(each for line in (statement.start, statement.step) if line for each in variables_of(line))
        else:
            found.update(variables_of(statement))
    return found


def _tested(loop: Loop) -> Loop:
    match loop.body:
        case (*rest, If(test, leave, ())) if leave == _BREAK and not _continues(rest):
            return Loop(tuple(rest), test.negated(), tests_first=test.holds_on_entry or not rest)
        case (If(test, leave, ()), *rest) if leave == _BREAK:
            return Loop(tuple(rest), replace(test.negated(), guard=None))
    return loop


def _continues(body: Sequence[Statement]) -> bool:
    return any(
        statement == Jump("continue") or (not isinstance(statement, Loop) and any(map(_continues, bodies(statement))))
        for statement in body
    )


def _counted(loop: Loop, before: list[Statement]) -> Loop:
    """Move the step of the tested variable into the head of the loop, and its start out of `before`."""
    test, body = loop.test, list(loop.body)
    if not (test and loop.tests_first) or _continues(body):
        return loop
    step = _take_last(body, lambda line: line.target in line.reads & test.reads)
    if step is None:
        return loop
    start = _take_last(before, lambda line: line.target == step.target)
    return replace(loop, body=tuple(body), start=start, step=step)


def _take_last(body: list[Statement], is_wanted: Callable[[Line], bool]) -> Line | None:
    """Remove a pure line that could as well stand at the end of the body."""
    passed: list[Line] = []
    for line in body[: -_LOOK_BACK - 1 : -1]:
        if not isinstance(line, Line):
            return None
        if line.is_pure and is_wanted(line):
            if any(line.target in variables_of(later) or later.target in line.reads for later in passed):
                return None
            del body[-len(passed) - 1]
            return line
        passed.append(line)
    return None
