"""Finds the values that the source's variables stand for.

Line information is too loose to go by alone. An integer is matched by working out its definition and the kernel's
values on the same random inputs; anything else must come from its line and be the right kind of operation.
"""

import ast
import random
import re
from collections.abc import Collection, Iterator, Sequence
from functools import cached_property

from delid.sass.analysis.blocks import Loop
from delid.sass.analysis.c_types import declared_type
from delid.sass.analysis.inference import Types
from delid.sass.analysis.source.arithmetic import constant_values, parsed, value_of
from delid.sass.analysis.source.text import Assignment, SourceText
from delid.sass.analysis.values import Form, Value, bare, signed, walk
from delid.sass.instruction import SourceLine
from delid.sass.ir.evaluate import PURE, apply
from delid.sass.ir.primitives import Op

Samples = tuple[int, ...]

_TRIALS = 6
_WORD = 0xFFFFFFFF
_MOST_UNROLLED = 64
_BUILTINS = [f"{vector}.{axis}" for vector in ("threadIdx", "blockIdx", "blockDim", "gridDim") for axis in "xyz"]
_DATA_KINDS = ("float", "signed", "unsigned", "vector")
_CHOICES = (Op.SELECT, Op.FMAX, Op.FMIN, Op.MAX, Op.MIN)
_CONVERSIONS = (Op.FLOAT_TO_FLOAT, Op.INT_TO_FLOAT, Op.FLOAT_TO_INT)
_CALLS = (*_CHOICES, *_CONVERSIONS, Form.FUNCTION, Op.MUFU, Op.SHUFFLE, Op.ATOMIC, Op.BALLOT, Op.POPCOUNT, Op.REDUCE)
_BY_OPERATOR: dict[str, tuple[Op | Form, ...]] = {
    "Add": (Op.FADD, Op.FMA, Op.ADD, Form.FUNCTION),
    "Sub": (Op.FADD, Op.FMA, Op.SUB),
    "Mult": (Op.FMUL, Op.MUL),
    "Div": (Form.FUNCTION, Form.DIVIDE, Op.FMUL, Op.MUFU),
    "Mod": (Form.REMAINDER,),
    "BitXor": (Op.XOR,),
    "BitOr": (Op.OR,),
    "BitAnd": (Op.AND,),
}


def source_names(types: Types) -> dict[Value, str]:
    """A variable that is assigned more than once names several values."""
    source = types.addresses.source
    return _Matcher(types, source).names if source.used else {}


class _Matcher:
    def __init__(self, types: Types, source: SourceText) -> None:
        self._types, self._analysis, self._source = types, types.analysis, source
        self._random = random.Random(0)
        self._drawn: dict[object, Samples] = {}
        self._samples: dict[Value, Samples] = {}
        values = sorted(self._analysis.users, key=lambda each: each.number)
        self._by_samples: dict[Samples, Value] = {}
        self._by_line: dict[SourceLine | None, list[Value]] = {}
        for value in values:
            self._by_line.setdefault(self._line_of(value), []).append(value)
            if value.args and value.site is None and types.of(value).is_integer:
                self._by_samples.setdefault(self._words(self._sampled(value)), value)
        self._known = self._given_names()
        self._counters: set[str] = set()
        self.names: dict[Value, str] = {}
        for position, assignment in enumerate(source.assignments):
            self._match(assignment, source.assignments[position + 1 :])
        self._spread_through_phis()

    def _given_names(self) -> dict[str, Samples]:
        known = {name: (value,) * _TRIALS for name, value in constant_values(self._source.constants()).items()}
        known |= {name: self._draw(name) for name in _BUILTINS}
        integers = (each for each in self._types.parameters if each.type.is_integer)
        return known | {each.name: self._draw(each.parameter.offset) for each in integers}

    def _draw(self, key: object) -> Samples:
        return self._drawn.setdefault(key, tuple(self._random.randrange(33, 1000) for _ in range(_TRIALS)))

    def _sampled(self, root: Value) -> Samples:
        for value in walk([root], stop=lambda each: each in self._samples or not _is_integer_operation(each)):
            if value not in self._samples:
                self._samples[value] = self._computed(value)
        return self._samples[root]

    def _computed(self, value: Value) -> Samples:
        if value.op is Op.CONST:
            return (value.attr,) * _TRIALS
        if not _is_integer_operation(value):
            return self._draw(value.attr if value.op in (Form.BUILTIN, Form.PARAMETER) else value)
        rows = zip(*(self._samples[each] for each in value.args), strict=True)
        if isinstance(value.op, Op):
            return tuple(apply(value.op, value.type, value.attr, value.args[0].type, row) for row in rows)
        text = "a / b" if value.op is Form.DIVIDE else "a % b"
        width = value.type.bits + (not value.attr)
        return tuple(
            (value_of(text, {"a": signed(a, width), "b": signed(b, width)}) or 0) & value.mask for a, b in rows
        )

    @staticmethod
    def _words(samples: Samples) -> Samples:
        return tuple(each & _WORD for each in samples)

    def _worked_out(self, text: str) -> Samples | None:
        used = {name: samples for name, samples in self._known.items() if name in text}
        results = [value_of(text, {name: samples[at] for name, samples in used.items()}) for at in range(_TRIALS)]
        return None if None in results else tuple(each or 0 for each in results)

    def _line_of(self, value: Value) -> SourceLine | None:
        address = self._analysis.origin.get(value) if value.op is not Form.PHI else None
        return None if address is None else self._analysis.steps[address].instruction.source

    def _match(self, assignment: Assignment, later: Sequence[Assignment]) -> None:
        name = assignment.name
        samples = self._worked_out(assignment.expression) if not assignment.operator else None
        if assignment.type == "*" or (assignment.type is None and name in self._counters):
            return
        self._known.pop(name, None)
        self._counters.discard(name)
        if samples is None or assignment.type in ("float", "double"):
            found = self._on_its_line(assignment)
            self.names |= {value: name for value in found if value not in self.names}
            if len(found) == 1 and self._types.of(found[0]).is_integer and not any(_changes(assignment, later)):
                self._known[name] = self._sampled(found[0])
            return
        change = next(_changes(assignment, later), None)
        if change is not None:
            self._match_counter(name, samples, change)
        if change is not None and _is_step(change, self._known):
            self._counters.add(name)
        elif name not in self._known:
            self._known[name] = samples
            if len(set(samples)) > 1 and (value := self._by_samples.get(self._words(samples))):
                self.names.setdefault(value, name)

    @cached_property
    def _loops_at(self) -> dict[SourceLine | None, list[Loop]]:
        """The loops that hold an instruction of each line."""
        found: dict[SourceLine | None, list[Loop]] = {}
        for function, loop in ((each, loop) for each in self._analysis.flow.functions for loop in each.loops):
            for line in {each.source for at in loop.blocks for each in function.blocks[at].instructions}:
                found.setdefault(line, []).append(loop)
        return found

    def _match_counter(self, name: str, start: Samples, change: Assignment) -> None:
        """A phi that starts where the variable does, in a loop that holds its step."""
        step = self._worked_out(change.expression) if change.operator in ("+", "-") else None
        around = (self._loops_at.get(SourceLine(change.file, line), ()) for line in change.lines)
        for loop in dict.fromkeys(loop for loops in around for loop in loops):
            for phi in self._analysis.phis.get(loop.header, ()):
                firsts = [
                    self._words(self._sampled(each)) for at, each in phi.incoming.items() if at not in loop.blocks
                ]
                is_free = phi.value in self._analysis.users and phi.value not in self.names
                following = phi.incoming[loop.latches[0]]
                moves = step is None or self._advances_by(phi.value, following, step, change.operator)
                if is_free and moves and self._words(start) in firsts:
                    self.names[phi.value] = name
                    self._known.setdefault(name, self._sampled(phi.value))

    def _advances_by(self, phi: Value, following: Value, step: Samples, sign: str) -> bool:
        gains = [after - before for before, after in zip(self._sampled(phi), self._sampled(following), strict=True)]
        factors = range(1, _MOST_UNROLLED + 1) if sign == "+" else range(-1, -_MOST_UNROLLED - 1, -1)
        return any(self._words(tuple(gains)) == self._words(tuple(times * each for each in step)) for times in factors)

    def _on_its_line(self, assignment: Assignment) -> list[Value]:
        """The results of the statement: values of the kind that it ends in, which something beyond it uses."""
        kinds = _final_operations(assignment, self._source.line(SourceLine(assignment.file, assignment.lines[0])))
        own = [each for line in assignment.lines for each in self._by_line.get(SourceLine(assignment.file, line), ())]
        has_floats = assignment.type is None and any(each.type.is_float for each in own)
        wanted = ("float",) if assignment.type in ("float", "double") or has_floats else _DATA_KINDS
        fitting = [each for each in own if each.op in kinds and self._types.of(each).kind in wanted]
        if assignment.type is not None and (declared := declared_type(assignment.type)) and declared.is_integer:
            fitting = [each for each in fitting if self._types.of(each).is_integer]
        results = [each for each in fitting if self._escapes(each, assignment)]
        if not (assignment.operator or assignment.name in assignment.expression):
            return results if len({each.op for each in results}) == 1 else []
        # An update in an unrolled loop is also used by its own next round.
        chain = dict.fromkeys(results)
        for value in reversed(fitting):
            if any(user in chain and user.op is value.op and _carries(user, value) for user in self._real_users(value)):
                chain[value] = None
        return list(chain)

    def _real_users(self, value: Value) -> Iterator[Value]:
        for user in self._analysis.users[value]:
            yield from self._real_users(user) if user.op in (Op.BITCAST, Op.FLUSH) else [user]

    def _escapes(self, value: Value, assignment: Assignment) -> bool:
        return any(not assignment.covers(self._line_of(user)) for user in self._real_users(value))

    def _spread_through_phis(self) -> None:
        """A phi takes the name of what comes into it. A counter of a loop has had its own, stricter test."""
        phis = [each for each in self._analysis.phi_of.values() if each.value in self._analysis.users]
        steps = {
            value: self.names[phi.value]
            for phi in phis
            for value in phi.incoming.values()
            if phi.value in self.names and phi.value in value.args
        }
        for phi in phis * 2:
            found = {self.names.get(bare(each)) or steps.get(each) for each in phi.incoming.values()} - {None}
            is_counter = any(
                each.op is Op.ADD and phi.value in each.args and each not in self.names
                for each in phi.incoming.values()
            )
            if len(found) == 1 and not is_counter:
                self.names.setdefault(phi.value, str(found.pop()))


def _is_integer_operation(value: Value) -> bool:
    is_known = value.op in PURE or value.op in (Form.DIVIDE, Form.REMAINDER)
    return is_known and not any(each.type.is_float for each in (value, *value.args)) and value.op is not Op.MUFU


def _is_step(change: Assignment, known: Collection[str]) -> bool:
    """Whether it moves a counter on, and does not gather data."""
    words = re.findall(r"[A-Za-z_][\w.]*", change.expression)
    return bool(change.operator) and all(word in known for word in words)


def _carries(user: Value, value: Value) -> bool:
    """An FMA accumulates through its addend."""
    return user.op is not Op.FMA or bare(user.args[2]) is value


def _changes(assignment: Assignment, later: Sequence[Assignment]) -> Iterator[Assignment]:
    for other in later:
        if other.name == assignment.name:
            if other.type is not None:
                return
            yield other


def _final_operations(assignment: Assignment, line: str) -> tuple[Op | Form, ...]:
    tree = parsed(f"a {assignment.operator} b" if assignment.operator else assignment.expression)
    conditional = _CHOICES if "?" in assignment.expression or line.startswith("if") else ()
    match tree:
        case ast.BinOp(op=symbol):
            return _BY_OPERATOR.get(type(symbol).__name__, ()) + conditional
        case ast.Subscript():
            return (Op.LOAD, *conditional)
        case ast.Call(ast.Name(name)) if "fma" in name and "fmax" not in name:
            return (Op.FMA,)
        case ast.Call(ast.Name(name)) if "ldg" in name:
            return (Op.LOAD,)
        case ast.Call():
            return _CALLS
    return conditional
