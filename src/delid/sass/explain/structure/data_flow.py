"""Where a kernel's data goes: through registers, loops and on-chip memory, but not into addresses or tests."""

from collections import deque
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from functools import cached_property

from delid.core.words import joined
from delid.sass.cfg.blocks import Loop
from delid.sass.explain.overview import UNNAMED, touched
from delid.sass.explain.study import Study
from delid.sass.ir.graph import walk
from delid.sass.ir.primitives import Op, Space, Ty
from delid.sass.ssa.values import Form, Value

COPYING = (Op.LOAD, Op.STORE, Op.ITEM, Op.BITCAST, Op.PACK, Op.TRUNC, Op.HIGH, Op.ZEXT, Op.PERMUTE, Op.SELECT, Form.PHI)
SCALING = (Op.FADD, Op.FMUL, Op.FMA, Op.FNEG, Op.BITCAST, Op.FLUSH, Op.SELECT)
FLOATS = {Ty.F16: "fp16", Ty.BF16: "bf16", Ty.F32: "fp32", Ty.F64: "fp64"}
FUNCTION_NAMES = {"root": "a square root", "division": "a division"}
_ON_CHIP = (Space.SHARED, Space.LOCAL)
_FARTHEST = 64
_MOST_NAMES = 4
_FUNCTIONS = {
    "exp": ("expf", "exp2f", "EX2"),
    "log": ("logf", "log2f", "log10f", "LG2"),
    "root": ("sqrt", "RSQ", "SQRT"),
    "division": ("div_", "rcp_", "RCP"),
    "tanh": ("tanhf", "TANH"),
    "erf": ("erff",),
    "pow": ("powf",),
    "sin": ("sinf", "SIN"),
    "cos": ("cosf", "COS"),
}


def function_of(value: Value) -> str | None:
    """Whether it is the library's or the hardware's."""
    name = value.attr if value.op in (Form.FUNCTION, Op.MUFU) else value.attr[0] if value.op is Form.PAIRWISE else ""
    return next((kind for kind, parts in _FUNCTIONS.items() if any(part in name for part in parts)), None)


def space_of(value: Value) -> Space | None:
    """Of a load, a store or an atomic. A generic address counts as global."""
    if value.op not in (Op.LOAD, Op.STORE, Op.ATOMIC):
        return None
    space: Space = (value.attr.access if value.op is Op.ATOMIC else value.attr).space
    return Space.GLOBAL if space is Space.GENERIC else space


def is_access(value: Value, op: Op, space: Space) -> bool:
    return value.op is op and space_of(value) is space


class DataFlow:
    def __init__(self, study: Study, spaces: Collection[Space] = _ON_CHIP) -> None:
        """Data is followed through memory in `spaces`."""
        self._spaces = spaces
        self.study, self.analysis, self.function = study, study.analysis, study.flow.functions[0]
        self._addresses: dict[Value, int] = {}
        self._following: dict[int, set[int]] = {}
        computed = (each for each in study.values if each.args or each.site is not None)
        self.values = [each for each in computed if not study.is_in_routine(self.address(each))]
        self.effects = [each for each in self.values if each.site is not None and each.op is not Form.PHI]

    @cached_property
    def data(self) -> set[Value]:
        """All that comes from global memory."""
        return self.downstream(self.accesses(Op.LOAD, Space.GLOBAL))

    def where(self, is_wanted: Callable[[Value], object]) -> list[Value]:
        return list(filter(is_wanted, self.values))

    def accesses(self, op: Op, space: Space) -> list[Value]:
        return [each for each in self.effects if is_access(each, op, space)]

    @cached_property
    def outputs(self) -> list[Value]:
        """What writes global memory."""
        bulk = (each for each in self.effects if each.op is Op.BULK_COPY and each.attr.target is not Space.SHARED)
        return [*self.accesses(Op.STORE, Space.GLOBAL), *self.accesses(Op.ATOMIC, Space.GLOBAL), *bulk]

    def address(self, value: Value) -> int:
        if value.site is not None:
            return value.site
        if value not in self._addresses:
            makers = self.study.makers.get(value) or [self.analysis.origin.get(value, 0)]
            self._addresses[value] = makers[-1] or max(map(self.address, value.args), default=self.function.entry)
        return self._addresses[value]

    def block(self, value: Value) -> int:
        return self.study.flow.block_of[self.address(value)].address

    def loop_around(self, value: Value) -> Loop | None:
        return self.function.loop_of.get(self.block(value))

    def within(self, loop: Loop | None, values: Iterable[Value]) -> list[Value]:
        return [each for each in values if loop is None or self.block(each) in loop.blocks]

    def moves_with(self, loop: Loop, store: Value) -> bool:
        """Whether each round writes another place."""
        place = store.args[4:] if store.op is Op.BULK_COPY else store.args[:1]
        return any(each.op is Form.PHI and each.site == loop.header for each in walk(place))

    def is_carried(self, value: Value) -> bool:
        """Round a loop."""
        return value.op is Form.PHI and bool((loop := self.loop_around(value)) and loop.header == value.site)

    def operands(self, value: Value) -> Sequence[Value]:
        """Those that are data."""
        if value.op is Form.PHI:
            return self.analysis.inputs_of(value)
        if value.op in (Op.LOAD, Op.STORE, Op.ATOMIC, Op.SELECT):
            return value.args[1:]
        return value.args[:1] if value.op is Op.SHUFFLE else [each for each in value.args if each.type is not Ty.PRED]

    def users(self, value: Value) -> list[Value]:
        return [each for each in self.analysis.users.get(value, ()) if value in self.operands(each)]

    def upstream(self, value: Value, is_open: Callable[[Value], bool] = lambda _: True) -> Iterator[Value]:
        """Itself and the nearest values that it is made from, in registers alone."""
        pending, seen = deque([value]), {value}
        while pending and len(seen) - len(pending) < _FARTHEST:
            yield (current := pending.popleft())
            for each in self.operands(current) if is_open(current) else ():
                if each not in seen:
                    seen.add(each)
                    pending.append(each)

    def feeding(self, effects: Iterable[Value]) -> set[Value]:
        """All that they are made from, in registers alone."""
        found = set(effects)
        pending = list(found)
        while pending:
            more = set(self.operands(pending.pop())) - found
            found |= more
            pending += more
        return found

    def downstream(self, sources: Iterable[Value], stop: Callable[[Value], bool] = lambda _: False) -> set[Value]:
        """With the sources. A store may reach any later load of the same array."""
        found, stores = set(sources), set()
        pending = list(found)
        while pending:
            value = pending.pop()
            more = self.users(value)
            if value.op is Op.STORE and space_of(value) in self._spaces:
                place = self.array(value), self.block(value)
                more = [] if place in stores else self._reading_after(*place)
                stores.add(place)
            for each in more:
                if each not in found and not stop(each):
                    found.add(each)
                    pending.append(each)
        return found

    def _reading_after(self, array: str, block: int) -> list[Value]:
        following = self.following(block)
        return [each for each in self._readers.get(array, ()) if self.block(each) in following]

    @cached_property
    def _readers(self) -> dict[str, list[Value]]:
        found: dict[str, list[Value]] = {}
        for effect in (each for each in self.effects if each.op in (Op.LOAD, Op.BULK_COPY)):
            for name, space, op, _ in touched(self.study, effect):
                if op is Op.LOAD and space in self._spaces:
                    found.setdefault(name, []).append(effect)
        return found

    def following(self, block: int) -> set[int]:
        """It and the blocks that may come after it."""
        if block not in self._following:
            function, found, pending = self.study.flow.function_of[block], {block}, [block]
            while pending:
                more = set(function.inner_successors(pending.pop())) - found
                found |= more
                pending += more
            self._following[block] = found
        return self._following[block]

    def array(self, effect: Value, is_source: bool = False) -> str:
        """A copy has two."""
        ends = [name for name, *_ in touched(self.study, effect)]
        return ends[-1 if is_source else 0]

    def listed(self, effects: Iterable[Value], is_source: bool = False) -> str:
        """Their arrays, for a sentence."""
        names = list(dict.fromkeys(self.array(each, is_source) for each in effects))
        if not names or len(names) > _MOST_NAMES or any(each in UNNAMED or " or " in each for each in names):
            return "global memory"
        order = {each.name: at for at, each in enumerate(self.study.types.parameters)}
        names = sorted((name.removeprefix("tensor of ") for name in names), key=lambda name: (order.get(name, 0), name))
        return joined([f"`{name}`" for name in names])
