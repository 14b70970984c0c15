"""Writes nested statements as C++, with each variable declared as late and as deep as it can be."""

import re
from collections.abc import Iterable, Iterator
from itertools import accumulate

from delid.sass.cgen.program.tree import (
    Body,
    If,
    Jump,
    Label,
    Line,
    Loop,
    Repeat,
    Statement,
    Switch,
    Variable,
    Written,
    bodies,
    statements_in,
    variables_of,
)

INDENT = "    "
_OPERATORS = (("?",), ("||",), ("&&",), ("|",), ("^",), ("&",), ("<<", ">>"), ("+", "-"), ("*", "/", "%"))
"""From the loosest. Comparisons never stand at the top of a number."""
_COMMUTATIVE = ("+", "*", "|", "^", "&")
_SHORT_LINE = 80
_CLOSE = Written("}")

Path = tuple[int, ...]
"""The way to a statement: its index in a body, which of its bodies to enter, the index in that, and so on."""


def lines_of(body: Body) -> list[Written]:
    return list(_Text(body).body(body, ()))


class _Text:
    def __init__(self, whole: Body) -> None:
        labels = (each.block for each in statements_in(whole) if isinstance(each, Label))
        self._labels = {block: f"join{number}" for number, block in enumerate(labels, 1)}
        self._first: dict[Variable, Path] = {}
        self._only_there: set[Variable] = set()
        self._locate(whole, ())
        self._declared_at: dict[Path, list[Variable]] = {}
        for variable, path in self._first.items():
            self._declared_at.setdefault(path, []).append(variable)

    def _locate(self, body: Body, path: Path) -> None:
        """Find, for each variable, the first statement of the innermost body that holds all its mentions."""
        for index, statement in enumerate(body):
            here = (*path, index)
            for variable in sorted(variables_of(statement), key=lambda each: each.name):
                self._mention(variable, here)
            for arm, inner in enumerate(bodies(statement)):
                self._locate(inner, (*here, arm))

    def _mention(self, variable: Variable, here: Path) -> None:
        first = self._first.setdefault(variable, here)
        if first is here:
            self._only_there.add(variable)
        elif here[: len(first)] != first:
            differing = next((at for at, (a, b) in enumerate(zip(first, here, strict=False)) if a != b), len(here) - 1)
            self._first[variable] = first[: differing + 1 - differing % 2]
            (self._only_there.add if differing % 2 else self._only_there.discard)(variable)

    def body(self, body: Body, path: Path) -> Iterator[Written]:
        # C++ lets no jump pass an initialisation, so what is declared between a goto and its label moves up.
        jumped = _jumped_over(body)
        for index, statement in enumerate(body):
            if jumped and index == jumped.start:
                yield from _declarations(each for at in jumped for each in self._declared_at.get((*path, at), ()))
            new = [] if index in jumped else list(self._declared_at.get((*path, index), ()))
            own = self._declared_by(statement, new)
            yield from _declarations(each for each in new if each != own)
            yield from self._statement(statement, (*path, index), declares=own is not None)

    def _declared_by(self, statement: Statement, new: list[Variable]) -> Variable | None:
        line = statement.start if isinstance(statement, Loop) else statement
        if not isinstance(line, Line) or line.target not in new or line.target in line.reads or line.place:
            return None
        return line.target if line is statement or line.target in self._only_there else None

    def _statement(self, statement: Statement, path: Path, declares: bool) -> Iterator[Written]:
        match statement:
            case Line():
                text = f"{_line(statement, declares)};" if statement.target else _compounded(statement.text)
                yield from (Written(each, statement.values) for each in text.splitlines())
            case Jump(keyword, block):
                yield Written(f"{keyword};" if block is None else f"goto {self._labels[block]};")
            case Label(block):
                yield Written(f"{self._labels[block]}:;")
            case If():
                yield from self._choice(statement, path)
            case Loop():
                yield from self._loop(statement, path, declares)
            case Switch():
                yield from self._switch(statement, path)
            case Repeat():
                yield from self._repeat(statement, path)

    def _choice(self, choice: If, path: Path) -> Iterator[Written]:
        head = f"if ({choice.test.text})"
        then, otherwise = (list(self.body(body, (*path, arm))) for arm, body in enumerate(bodies(choice)))
        if len(then) == 1 and len(head + then[0].text) < _SHORT_LINE and not otherwise:
            yield Written(f"{head} {then[0].text}", choice.test.values | then[0].values)
            return
        yield from (Written(f"{head} {{", choice.test.values), *_indented(then))
        if len(choice.otherwise) == 1 and otherwise and re.fullmatch(r"if \(.*\{", otherwise[0].text):
            yield from (Written(f"}} else {otherwise[0].text}", otherwise[0].values), *otherwise[1:])
        else:
            yield from (Written("} else {"), *_indented(otherwise), _CLOSE) if otherwise else [_CLOSE]

    def _loop(self, loop: Loop, path: Path, declares: bool) -> Iterator[Written]:
        body = _indented(self.body(loop.body, (*path, 0)))
        test = loop.test.text if loop.test else "true"
        values = frozenset().union(*(part.values for part in (loop.start, loop.test, loop.step) if part))
        if not loop.tests_first:
            yield from (Written("do {"), *body, Written(f"}} while ({test});", values))
            return
        start = _line(loop.start, declares) if loop.start else ""
        head = f"for ({start}; {test}; {_line(loop.step, False)})" if loop.step else f"while ({test})"
        yield from (Written(f"{head} {{", values), *body, _CLOSE) if body else [Written(f"{head} {{}}", values)]

    def _repeat(self, loop: Repeat, path: Path) -> Iterator[Written]:
        head = f"for ({loop.head})"
        body = list(self.body(loop.body, (*path, 0)))
        if len(body) == 1 and len(head + body[0].text) < _SHORT_LINE:
            yield Written(f"{head} {body[0].text}", body[0].values)
        elif len(loop.body) == 1 and (*path, 0, 0) not in self._declared_at:
            yield from (Written(head), *_indented(body))
        else:
            yield from (Written(f"{head} {{"), *_indented(body), _CLOSE)

    def _switch(self, switch: Switch, path: Path) -> Iterator[Written]:
        yield Written(f"switch ({switch.subject.text}) {{", switch.subject.values)
        for arm, (values, body) in enumerate(switch.cases):
            labels = [f"case {value}:" for value in values] + (["default:"] if arm == len(switch.cases) - 1 else [])
            ending = [] if body and isinstance(body[-1], Jump) else [Written("break;")]
            yield from (Written(" ".join(labels) + " {"), *_indented([*self.body(body, (*path, arm)), *ending]), _CLOSE)
        yield _CLOSE


def _indented(lines: Iterable[Written]) -> list[Written]:
    return [Written(INDENT + text, values) for text, values in lines]


def _jumped_over(body: Body) -> range:
    labels = {statement.block: index for index, statement in enumerate(body) if isinstance(statement, Label)}
    if not labels:
        return range(0)
    jumps = (
        index
        for index, statement in enumerate(body)
        if any(isinstance(each, Jump) and each.block in labels for each in statements_in((statement,)))
    )
    return range(min(next(jumps, 0), *labels.values()), max(labels.values()))


def _declarations(variables: Iterable[Variable]) -> Iterator[Written]:
    by_type: dict[str, list[str]] = {}
    for variable in variables:
        by_type.setdefault(variable.type, []).append(_declarator(variable))
    for type, names in by_type.items():
        width = 1 if type.endswith("*") else 8
        yield from (Written(f"{type} {', '.join(names[at : at + width])};") for at in range(0, len(names), width))


def _declarator(variable: Variable) -> str:
    return variable.name + "".join(f"[{length}]" for length in variable.shape)


def _line(line: Line, declares: bool) -> str:
    target = line.target
    assert target is not None
    if declares:
        return f"{target.type} {_declarator(target)} = {line.text}"
    if target.shape and not line.place:
        return f"memset({target.name}, 0, sizeof {target.name})"
    return _assignment(target.name + line.place, line.text, commutes=target.type != "double")


def _compounded(statement: str) -> str:
    place, _, stored = statement.removesuffix(";").partition(" = ")
    return (
        f"{_assignment(place, stored, commutes=False)};"
        if stored and "\n" not in stored and "{" not in place
        else statement
    )


def _assignment(place: str, text: str, commutes: bool) -> str:
    """Which NaN a sum of two doubles gives depends on their order."""
    left, operator, right = _top_operator(text)
    if right == place and operator in _COMMUTATIVE and commutes:
        left, right = right, left
    if left != place or operator in ("?", "||", "&&"):
        return f"{place} = {text}"
    return f"{operator * 2}{place}" if right == "1" and operator in ("+", "-") else f"{place} {operator}= {right}"


def _top_operator(text: str) -> tuple[str, str, str]:
    """The operator that is applied last, and the two sides of it."""
    depths = list(accumulate((character in "([{") - (character in ")]}") for character in text))
    outer = [found for found in re.finditer(r" (\S{1,2})(?= )", text) if depths[found.start()] == 0]
    if any(found[1] in ("<", ">", "<=", ">=", "==", "!=") for found in outer):
        return "", "", ""
    for level in _OPERATORS:
        if last := [found for found in outer if found[1] in level][-1:]:
            return text[: last[0].start()], last[0][1], text[last[0].end() + 1 :]
    return "", "", ""
