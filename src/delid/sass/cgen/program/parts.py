"""The part that a value plays, as a name for its variable."""

from collections.abc import Sequence
from functools import cached_property

from delid.sass.cgen.addresses import Array, accesses_of
from delid.sass.cgen.inference import Types
from delid.sass.cgen.neighbours import is_stride
from delid.sass.ir.primitives import Op, Space, Ty
from delid.sass.ssa.by_thread import is_worked_out
from delid.sass.ssa.polynomials import Polynomials
from delid.sass.ssa.values import Form, Value, bare
from delid.sass.units.operations import Multiply

COUNTERS, DISTANCE = "ijkl", "distance"
_GLOBAL_INDEX = {"x": ("i", "index"), "y": ("row",), "z": ("layer",)}
_BY_OPERATION: dict[Op | Form, str] = {
    Op.FMAX: "largest",
    Op.FMIN: "smallest",
    Op.MAX: "bounded",
    Op.MIN: "bounded",
    Op.FMUL: "product",
    Op.FADD: "total",
    Op.FABS: "magnitude",
    Op.ABS: "magnitude",
    Op.AND: "bits",
    Op.OR: "bits",
    Op.XOR: "bits",
    Op.LSHR: "bits",
    Op.PERMUTE: "bytes",
    Op.PACK: "pair",
    Op.BALLOT: "lanes",
    Op.MATCH: "peers",
    Op.SHUFFLE: "neighbour",
    Op.ATOMIC: "old",
    Op.BARRIER: "votes",
    Op.POPCOUNT: "count",
    Op.ROUND: "whole",
    Op.FLOAT_TO_INT: "whole",
    Op.FLOAT_TO_FLOAT: "converted",
    Op.INT_TO_FLOAT: "converted",
    Form.DIVIDE: "quotient",
    Form.REMAINDER: "rest",
    Form.CALL: "result",
}
_BY_FUNCTION = {
    "div": "quotient",
    "rcp": "reciprocal",
    "rsq": "inverse_root",
    "sqrt": "root",
    "ex": "exponential",
    "log": "logarithm",
    "lg2": "logarithm",
    "sin": "sine",
    "cos": "cosine",
    "pow": "power",
}
_RUNNING: dict[Op | Form, str] = {Op.FMAX: "running_max", Op.FMIN: "running_min"}
_CARRYING = (Op.BITCAST, Op.ITEM, Op.TRUNC, Op.HIGH, Op.SEXT, Op.ZEXT, Op.SELECT, Op.PACK, Form.PHI)
_FARTHEST = 4


class Parts:
    def __init__(self, types: Types) -> None:
        self._types, self._users = types, types.analysis.users
        self._polynomials = Polynomials.within(types.analysis.graph)

    def names_for(self, held: Sequence[Value], is_array: bool, is_rolled: bool) -> Sequence[str]:
        """In a function with rolled loops, the short names are left for those."""
        first, type = min(held, key=lambda each: each.number), self._types.of(held[0])
        if type.kind == "pointer":
            return [f"{array}_at" if (array := self._array_of(first)) else "pointer"]
        if first.type is Ty.PRED:
            return ["flag" if len(held) > 1 else "in_bounds" if self._is_bounds_check(first) else "condition"]
        if type.is_integer and (step := _step_of(held)):
            return self._counter(held, step) if is_rolled else [*COUNTERS, "k"]
        if name := self._running(held):
            return ["acc" if name == "sum" and is_array else name]
        names = position_names(first) or filter(None, [self._index(held, first) or self._data(held, first)])
        return list(names) or ["value"]

    def _counter(self, held: Sequence[Value], step: Value) -> Sequence[str]:
        if any(user.op is Op.COMPARE for each in held for user in self._users.get(each, ())):
            return ["step" if step.constant in (1, step.mask) else "start"]
        return [f"{array}_offset" if (array := self._indexed_by(held)) else "offset"]

    def _running(self, held: Sequence[Value]) -> str | None:
        operations = {each.op for each in held}
        if any(each.op is Op.ITEM and isinstance(each.args[0].attr, Multiply) for each in held):
            return "acc"
        if len(held) < 2:
            return None
        if operations & {Op.FADD, Op.FMA, Form.FUNCTION} and self._accumulates(held):
            return "sum"
        return next((name for op, name in _RUNNING.items() if {op, Form.PHI} <= operations), None)

    def _accumulates(self, held: Sequence[Value]) -> bool:
        adding = (each.args if each.op is Op.FADD else each.args[-1:] for each in held if each.op is not Form.PHI)
        return any(bare(term) in held or bare(term).op is Op.FADD for terms in adding for term in terms)

    def _is_bounds_check(self, test: Value) -> bool:
        if test.op is Op.AND:
            return any(map(self._is_bounds_check, test.args))
        if test.op is not Op.COMPARE or test.args[0].type.is_float or test.attr.relation not in ("lt", "gt"):
            return False
        index, bound = test.args if test.attr.relation == "lt" else test.args[::-1]
        return is_stride(bound) and any(term.axis for term in self._polynomials.of(index))

    def _index(self, held: Sequence[Value], first: Value) -> str | None:
        """For an integer that addresses are made from."""
        if not any(each in self._arrays for each in held) or first.op is Op.LOAD:
            return None
        polynomial, array = self._polynomials.of(first), self._indexed_by(held)
        varies = any(term.axis for term in polynomial)
        with_stride = [any(map(is_stride, term.product)) for term in polynomial]
        if is_stride(first):
            return "stride"
        if any(user.op is Op.MUL and any(map(_is_length, user.args)) for user in self._taking(first)):
            return "row" if varies or first.op is Form.DIVIDE else "first_row"
        if all(with_stride) and with_stride:
            return "row_start"
        if not any(with_stride) and any(map(self._adds_row, self._taking(first))):
            return "column" if varies or first.op is Form.REMAINDER else "first_column"
        if first in self._subscripts:
            return self._subscripts[first]
        stem = "offset" if first.op in (Op.MUL, Op.SHL) else "index"
        return f"{array}_{stem}" if array else stem

    def _adds_row(self, user: Value) -> bool:
        terms = self._polynomials.of(user) if user.op in (Op.ADD, Op.OR) else {}
        return any(len(term.product) + bool(term.axis) > 1 and any(map(_is_length, term.product)) for term in terms)

    def _taking(self, value: Value) -> list[Value]:
        """Its users, and those of its extensions."""
        users = self._users.get(value, [])
        return [*users, *(it for user in users if user.op in (Op.SEXT, Op.ZEXT) for it in self._users.get(user, ()))]

    def _indexed_by(self, held: Sequence[Value]) -> str | None:
        arrays = {array for each in held for array in self._arrays.get(each, ())}
        return arrays.pop() if len(arrays) == 1 else None

    @cached_property
    def _arrays(self) -> dict[Value, set[str | None]]:
        """For each integer that goes into an address: two of the arrays at most."""
        found: dict[Value, set[str | None]] = {}
        for effect in self._types.analysis.effects():
            for address, access in accesses_of(effect):
                base = self._types.location(address, access).base
                array, pending = base.name if isinstance(base, Array) else self._array_of(address), [address]
                while pending:
                    arrays = found.setdefault(value := pending.pop(), set())
                    if array not in arrays and len(arrays) < 2:
                        arrays.add(array)
                        is_open = is_worked_out(value) or value.op is Form.PHI
                        pending += self._types.analysis.inputs_of(value) if is_open else ()
        return found

    @cached_property
    def _subscripts(self) -> dict[Value, str]:
        """The parts of the thread's index that pick a row or a column of a tile."""
        found: dict[Value, str] = {}
        for effect in self._types.analysis.effects():
            for address, access in accesses_of(effect):
                base, terms, _ = self._types.location(address, access)
                if isinstance(base, Array) and base.rows and base.element:
                    row_bytes = base.rows[1] * base.element.size
                    parts = (self._types.addresses.parts_of_term(*each, row_bytes)[0] for each in terms.items())
                    for part, factor in (item for each in parts for item in each.items()):
                        found.setdefault(part, f"{base.name}_{'column' if factor % row_bytes else 'row'}")
        return found

    def _data(self, held: Sequence[Value], first: Value) -> str | None:
        if first in self._subscripts:
            return self._subscripts[first]
        if factor := self._factor(first):
            return f"{factor}_fragment"
        source = self._source_of(first)
        if source.op is Op.LOAD and (array := self._array_of(source.args[0], source)):
            return f"{array}_value"
        if first.op is Op.MATRIX:
            return "product" if isinstance(first.attr, Multiply) else "fragment"
        if first.op in (Form.FUNCTION, Op.MUFU):
            return next((name for part, name in _BY_FUNCTION.items() if part in first.attr.lower()), None)
        if first.op is Op.FADD and any(each.op is Op.FNEG for each in first.args):
            return "difference"
        if first.op is Op.FMA and self._is_stored(first):
            return "result"
        if self._polynomials.axis_of(first):
            return "position"
        known = (_BY_OPERATION.get(each.op) for each in sorted([*held, source], key=lambda each: each.number))
        return next(filter(None, known), None)

    def _source_of(self, value: Value) -> Value:
        for _ in range(_FARTHEST):
            if value.op in _CARRYING:
                sources = self._types.addresses.sources(value) or value.args
                value = next((each for each in sources if each.op is not Op.CONST), value)
        return value

    def _ends(self, value: Value) -> list[tuple[Value, Value]]:
        """What uses its bits unchanged, each with the operand that has them."""
        ends, carriers = [], [value]
        for _ in range(_FARTHEST):
            uses = [(user, each) for each in carriers for user in self._users.get(each, ())[:_FARTHEST]]
            carriers = list(dict.fromkeys(user for user, _ in uses if user.op in _CARRYING))
            ends += [use for use in uses if use[0].op not in _CARRYING]
        return ends

    def _factor(self, value: Value) -> str | None:
        for user, operand in self._ends(value):
            if isinstance(user.attr, Multiply) and not user.attr.a_in_shared:
                operands = user.attr.operands(user.args)
                return "a" if operand in operands.a else "b" if operand in operands.b else None
        return None

    def _is_stored(self, value: Value) -> bool:
        return any(user.op is Op.STORE and user.attr.space is Space.GLOBAL for user, _ in self._ends(value))

    def _array_of(self, address: Value, load: Value | None = None) -> str | None:
        addresses = self._types.addresses
        base = addresses.location(address, load.attr).base if load else addresses.base_of(address)
        if isinstance(base, Array):
            return base.name
        for root in addresses.roots(base):
            if root.op is Form.PARAMETER and (parameter := self._types.parameter_at(root.attr)).type.kind == "pointer":
                return parameter.name
        return None


def _is_length(value: Value) -> bool:
    """Whether it comes from the parameters alone."""
    return value.op not in (Op.CONST, Form.BUILTIN) and is_stride(value)


def _step_of(held: Sequence[Value]) -> Value | None:
    """What a counter moves on by."""
    sums = (each for each in held if each.op is Op.ADD)
    return next((each.args[1] for each in sums if each.args[0].op is Form.PHI and each.args[0] in held), None)


def position_names(value: Value) -> Sequence[str]:
    """For the usual ways in which a thread finds its place."""
    match value.op, [each.attr if each.op in (Form.BUILTIN, Op.CONST) else each.op for each in value.args]:
        case Op.AND, ["threadIdx.x", 31]:
            return ["lane"]
        case Op.LSHR, ["threadIdx.x", 5]:
            return ["warp"]
        case Op.ADD, [Op.MUL | Op.SHL, str(thread)] | [str(thread), Op.MUL | Op.SHL] if thread.startswith("threadIdx"):
            block = thread.replace("thread", "block")
            if any(factor.attr == block for each in value.args for factor in each.args):
                return _GLOBAL_INDEX[thread[-1]]
    return ()
