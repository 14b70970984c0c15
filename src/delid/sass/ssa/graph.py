"""Makes values: each distinct one once, and in the simplest form that a set of rules reaches."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from types import ModuleType
from typing import Any, NamedTuple

from delid.sass.cfg.flow import Flow
from delid.sass.cfg.liveness import Liveness
from delid.sass.ir.primitives import INTEGERS, Op, Ty
from delid.sass.ssa.values import Form, Value

Rewrite = Callable[["Graph", Value], Value | None]

_DEEPEST_REWRITE = 60
"""Rules call rules. Past this depth a value is left as it is, which is as correct and keeps the stack small."""


class Join(NamedTuple):
    """Different values that meet in one register, or in a pair, at the start of a block."""

    block: int
    incoming: Mapping[int, Value]
    """By predecessor."""
    chosen: Callable[[], Value | None]
    """The same as a choice by the conditions of the branches. None if a loop or a jump table lies between."""
    liveness: Liveness


@dataclass(frozen=True)
class Rule:
    ops: tuple[Op | Form, ...]
    rewrite: Rewrite


@dataclass(frozen=True)
class JoinRule:
    rewrite: Callable[[Graph, Join], Value | None]
    """It may find one value for those that meet."""


def rule(*ops: Op | Form) -> Callable[[Rewrite], Rule]:
    """A rewrite must keep every bit for all inputs."""
    return lambda rewrite: Rule(ops, rewrite)


class RuleSet:
    """The first rule to give a value wins. A module stands for its rules, in their order."""

    def __init__(self, *parts: RuleSet | ModuleType | Rule | JoinRule) -> None:
        self.rules = [each for part in parts for each in _rules_in(part)]
        self.at_joins = [each.rewrite for each in self.rules if isinstance(each, JoinRule)]
        self.by_op: dict[int, list[Rewrite]] = {}
        for each in self.rules:
            if isinstance(each, Rule):
                for op in each.ops:
                    self.by_op.setdefault(id(op), []).append(each.rewrite)


def _rules_in(part: RuleSet | ModuleType | Rule | JoinRule) -> Iterable[Rule | JoinRule]:
    if isinstance(part, ModuleType):
        return (each for each in vars(part).values() if isinstance(each, Rule | JoinRule))
    return part.rules if isinstance(part, RuleSet) else [part]


class Graph:
    def __init__(self, flow: Flow, rules: RuleSet) -> None:
        self.flow, self.code, self._rules = flow, flow.code, rules
        self._values: dict[tuple[Any, ...], Value] = {}
        self._count = 0
        self._depth = 0
        self.memo: dict[Any, dict[Any, Any]] = {}
        """Facts about values, by whoever works them out."""
        self.true, self.false = self.const(Ty.PRED, 1), self.const(Ty.PRED, 0)

    def make(self, op: Op | Form, type: Ty, *args: Value, attr: Any = None, site: int | None = None) -> Value:
        # Enum members hash in Python, which is slow.
        key = (id(op), id(type), args, attr, site)
        value = self._values.get(key)
        if value is None:
            self._count += 1
            value = self._values[key] = Value(op, type, args, attr, site, self._count)
            if (rewrites := self._rules.by_op.get(key[0])) and self._depth < _DEEPEST_REWRITE:
                value = self._values[key] = self._simplified(value, rewrites)
        return value

    def _simplified(self, value: Value, rewrites: list[Rewrite]) -> Value:
        self._depth += 1
        try:
            for rewrite in rewrites:
                if (simpler := rewrite(self, value)) is not None:
                    return simpler
            return value
        finally:
            self._depth -= 1

    def redirect(self, aliases: Mapping[Value, Value]) -> None:
        """From now on, making one of these values gives its alias."""
        self._values = {key: aliases.get(value, value) for key, value in self._values.items()}

    def joined(self, join: Join) -> Value | None:
        """The one value that stands for all that meet, if there is one."""
        first, *others = join.incoming.values()
        if all(value is first for value in others):
            return first
        return next(filter(None, (rewrite(self, join) for rewrite in self._rules.at_joins)), None)

    def const(self, type: Ty, bits: int) -> Value:
        return self.make(Op.CONST, type, attr=bits & (1 << type.bits) - 1)

    def binary(self, op: Op, left: Value, right: Value | int) -> Value:
        return self.make(op, left.type, left, self.const(left.type, right) if isinstance(right, int) else right)

    def shift(self, op: Op, value: Value, count: int) -> Value:
        return self.make(op, value.type, value, self.const(Ty.B32, count))

    def invert(self, value: Value) -> Value:
        return self.make(Op.NOT, value.type, value)

    def select(self, condition: Value, if_true: Value, if_false: Value) -> Value:
        return self.make(Op.SELECT, if_true.type, condition, if_true, if_false)

    def pack(self, low: Value, high: Value) -> Value:
        return self.make(Op.PACK, INTEGERS[2 * low.type.bits], low, high)

    def low(self, value: Value) -> Value:
        return self.make(Op.TRUNC, INTEGERS[value.type.bits // 2], value)

    def high(self, value: Value) -> Value:
        return self.make(Op.HIGH, INTEGERS[value.type.bits // 2], value)
