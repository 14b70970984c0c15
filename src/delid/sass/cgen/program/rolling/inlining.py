"""Puts loads where their values are used, however far the compiler moved them ahead."""

import re
from collections import Counter
from dataclasses import replace

from delid.sass.cgen.program.rolling.dependences import Dependences
from delid.sass.cgen.program.tree import Body, Line, Statement, Variable, bodies, with_bodies
from delid.sass.cgen.spelling.leaves import COMPONENTS
from delid.sass.ir.primitives import Op, Space
from delid.sass.ssa.values import Form

_PRODUCTS = (Op.FMA, Op.FMUL, Form.PAIRWISE)


def with_loads_inline(body: Body, dependences: Dependences, mentions: Counter[Variable]) -> Body:
    """`mentions` counts the statements of the whole function that have each variable."""
    statements: list[Statement] = [
        with_bodies(each, [with_loads_inline(inner, dependences, mentions) for inner in bodies(each)]) for each in body
    ]
    if not any(isinstance(each, Line) and each.as_operand for each in statements):
        return tuple(statements)
    edges, gone = dependences.edges(statements), set()
    users: list[list[int]] = [[] for _ in statements]
    limits = [len(statements)] * len(statements)
    for at in reversed(range(len(statements))):
        for earlier in edges.data[at]:
            users[earlier].append(at)
        for earlier in edges.other[at]:
            limits[earlier] = at
    for at, load in enumerate(statements):
        if not (isinstance(load, Line) and load.target and load.as_operand and users[at]):
            continue
        is_private = mentions[load.target] == len(users[at]) + 1 and load.target not in load.reads
        lines = [line for user in users[at] if isinstance(line := statements[user], Line)]
        if is_private and max(users[at]) <= limits[at] and len(lines) == len(users[at]) and _reads_well(load, lines):
            gone.add(at)
            for user, line in zip(users[at], lines, strict=True):
                statements[user] = _with_load(line, load)
    return tuple(each for at, each in enumerate(statements) if at not in gone)


def _mentions_of(load: Line) -> re.Pattern[str]:
    assert load.target
    return re.compile(rf"(?<![\w.:]){load.target.name}\b(?:\.([{COMPONENTS}])\b)?")


def _reads_well(load: Line, users: list[Line]) -> bool:
    """It is used once and whole, or it is an element of a tile that only goes into products."""
    components = [each for line in users for each in _mentions_of(load).findall(line.text)]
    if any(line.target == load.target or line.as_operand for line in users) or len(components) < len(users):
        return False
    if components == [""]:
        return True
    is_of_tile = any(each.op is Op.LOAD and each.attr.space is Space.SHARED for each in load.values)
    are_products = all(line.target and any(each.op in _PRODUCTS for each in line.values) for line in users)
    return is_of_tile and are_products and all(bool(each) == (len(load.as_operand) > 1) for each in components)


def _with_load(line: Line, load: Line) -> Line:
    whole, *elements = load.as_operand
    text = _mentions_of(load).sub(lambda found: elements[COMPONENTS.index(found[1])] if found[1] else whole, line.text)
    reads = line.reads - {load.target} | load.reads
    return replace(line, text=text, reads=reads, is_pure=False, values=line.values | load.values)
