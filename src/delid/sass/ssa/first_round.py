"""Where the threads of the first block go in the first round of every loop, with sizes made up for the parameters."""

import math
import random
from collections.abc import Collection

import numpy as np

from delid.sass.architecture import WARP
from delid.sass.cfg.blocks import Loop
from delid.sass.ir.primitives import Op
from delid.sass.ssa.analysis import Analysis
from delid.sass.ssa.by_thread import ByThread, Numbers, number
from delid.sass.ssa.values import Form, Value

Block = tuple[int, int]

POINTER_SHIFT = 44
"""A pointer parameter is its offset, shifted by this."""
_SIZES = range(1 << 14, 1 << 17, 1 << 10)
"""Far larger than a tile, and with every alignment."""
_GRID = 64


class FirstRound:
    def __init__(self, analysis: Analysis, block: Block, pointers: Collection[Value]) -> None:
        self._analysis, self._pointers, self.threads = analysis, pointers, math.prod(block)
        thread = np.arange(self.threads, dtype=np.uint64)
        self._builtins = {
            "threadIdx.x": thread % np.uint64(block[0]),
            "threadIdx.y": thread // np.uint64(block[0]),
            "SR_LANEID": thread % np.uint64(WARP),
            "SR_WARPID": thread // np.uint64(WARP),
            **{f"blockDim.{axis}": number(size) for axis, size in zip("xyz", (*block, 1), strict=True)},
            **{f"gridDim.{axis}": number(_GRID) for axis in "xyz"},
        }
        self._values = ByThread(self._leaf)

    def of(self, value: Value) -> Numbers | None:
        """For each thread. None if it depends on data."""
        found = self._values.of(value)
        return None if found is None else np.broadcast_to(found, self.threads)

    def _leaf(self, value: Value) -> Numbers | None:
        match value.op:
            case Form.BUILTIN | Op.SPECIAL:
                return self._builtins.get(value.attr, number(0))
            case Form.PARAMETER if value in self._pointers:
                return number(value.attr << POINTER_SHIFT)
            case Form.PARAMETER:
                return number(random.Random(value.attr).choice(_SIZES) & value.mask)
            case Form.PHI:
                return self._values.of(self._start_of(value))
            case Op.SHUFFLE if value.attr == "idx":
                return self._from_lanes(value.args[0], self._values.of(value.args[1]))
            case Op.REDUCE if value.attr == "first":
                return self._from_lanes(value.args[0], number(0))
        return None

    def _start_of(self, phi: Value) -> Value:
        """Where paths meet, a constant is for the path that does no work."""
        function = self._analysis.flow.function_of[phi.site or 0]
        incoming, back = self._analysis.phi_of[phi].incoming, function.returning(phi.site or 0)
        return min((value for at, value in incoming.items() if at not in back), key=lambda it: it.op is Op.CONST)

    def _from_lanes(self, value: Value, lanes: Numbers | None) -> Numbers | None:
        own = self.of(value)
        if own is None or lanes is None:
            return None
        threads = np.arange(self.threads) // WARP * WARP + lanes.astype(np.int64) % WARP
        return np.asarray(own[threads.clip(max=self.threads - 1)])


class Round(FirstRound):
    """Any round of one loop, by the way that the last thread takes. What depends on data is taken to be zero."""

    def __init__(self, analysis: Analysis, block: Block, loop: Loop | None, before: "Round | None" = None) -> None:
        super().__init__(analysis, block, ())
        self._block, self._loop, self._before = block, loop, before

    def known(self, value: Value) -> Numbers:
        numbers = self.of(value)
        assert numbers is not None
        return numbers

    def following(self) -> "Round":
        return Round(self._analysis, self._block, self._loop, self)

    def _leaf(self, value: Value) -> Numbers:
        loop = self._loop
        if value.op is Form.PHI and loop and value.site in loop.blocks:
            incoming = self._analysis.phi_of[value].incoming
            if value.site == loop.header and self._before:
                return self._before.known(incoming[self._before._way_to(loop.header, loop.header) or loop.latches[0]])
            function = self._analysis.flow.function_of[loop.header]
            if value.site and not function.returning(value.site):
                source = self._way_to(value.site, function.dominators.parent[value.site])
                return self.known(self._start_of(value) if source is None else incoming[source])
        found = super()._leaf(value)
        return number(0) if found is None else found

    def _way_to(self, target: int, block: int) -> int | None:
        """The block from which the way that starts at `block` enters the target. Inner loops go round once."""
        function = self._analysis.flow.function_of[target]
        entries = [at for at in function.blocks[target].predecessors if function.dominators.dominates(block, at)]
        between = function.body(block, entries)
        while len(entries) > 1:
            successors = function.blocks[block].successors
            ways = [
                at for at in successors if at == target or (at in between and function.rank[at] > function.rank[block])
            ]
            if not ways:
                return None
            is_choice = len(ways) == len(successors) == 2
            way = ways[not self.known(self._analysis.conditions[block])[-1]] if is_choice else ways[0]
            if way == target:
                return block
            block = way
        return entries[0] if entries else None
