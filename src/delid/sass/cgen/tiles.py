"""The tiles that a block copies from global to shared memory, found by following each thread's addresses."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import product
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from delid.sass.architecture import MOST_THREADS, WARP
from delid.sass.ir.primitives import Op, Space
from delid.sass.ssa.analysis import Analysis
from delid.sass.ssa.first_round import Block, FirstRound
from delid.sass.ssa.values import Form, Value

Integers = NDArray[np.int64]

_PHASE_ENDS = (Op.BARRIER, Op.ASYNC_COMMIT, Op.ASYNC_WAIT)
BY_ROW = -1
"""In place of a swizzle's width: an element's column is XORed with its row."""
_WORD, _PIECE, _WIDEST_SWIZZLE = 4, 16, 128
_FARTHEST = 6
_SIDES = (1, 2, 4, 8, 16, 32, 64, 128, 256)


@dataclass(frozen=True)
class Tile:
    """Sizes are in bytes, and rows are those that it has in shared memory."""

    source: Value
    """The pointer that it is copied from."""
    offsets: tuple[int, ...]
    """Of each stage that the code is seen to fill."""
    rows: int
    width: int
    pitch: int
    transposed: int
    """The size of an element, if its rows are the source's columns; otherwise 0."""
    swizzle: int | None
    """The bytes within which pieces of 16 are exchanged, by the row. None for another order that is not plain."""
    copies: tuple[Value, ...]

    @property
    def size(self) -> int:
        return self.rows * self.pitch


class Tiling(NamedTuple):
    tiles: tuple[Tile, ...]
    block: Block
    """The largest in which no two threads copy to one place."""
    first_round: FirstRound


class _Piece(NamedTuple):
    """Bytes that each thread copies."""

    effect: Value
    target: Value
    target_offset: int
    source: Value
    source_offset: int
    size: int


_Batches = dict[tuple[int, Value], list[_Piece]]
"""By phase and source."""


def tiling_of(analysis: Analysis, root_of: Callable[[Value], Value | None], end: int | None) -> Tiling | None:
    """`end` is that of shared memory, if the file gives it."""
    batches = _batches(analysis, root_of)
    pointers = {source for _, source in batches}
    blocks = _possible_blocks(analysis) if batches else []
    is_stated = bool(analysis.code.required_block or analysis.code.max_threads)
    for block in blocks:
        first_round = FirstRound(analysis, block, pointers)
        points = {key: found for key, pieces in batches.items() if (found := _points(first_round, pieces))}
        if points and not _collide(points, end):
            # Where nothing bounds the block, any number of rows would fit.
            if block is blocks[0] and not is_stated and end is None:
                return None
            tiles = (_tile(key[1], *each, batches[key]) for key, each in points.items())
            return Tiling(tuple(_with_stages(list(filter(None, tiles)))), block, first_round)
    return None


def _possible_blocks(analysis: Analysis) -> list[Block]:
    """The largest first."""
    code = analysis.code
    if code.required_block:
        return [code.required_block[:2]]
    most = code.max_threads or MOST_THREADS
    if not any(each.op is Form.BUILTIN and each.attr == "threadIdx.y" for each in analysis.users):
        return [(threads, 1) for threads in range(most // WARP * WARP, 0, -WARP)]
    blocks = [(x, y) for x, y in product(_SIDES, repeat=2) if WARP <= x * y <= most]
    return sorted(blocks, key=lambda each: (-each[0] * each[1], abs(each[0] - WARP)))


def _batches(analysis: Analysis, root_of: Callable[[Value], Value | None]) -> _Batches:
    """A loop that only copies does a part of its tile in each round, so the tile's size does not show."""
    function, batches, phase = analysis.flow.functions[0], _Batches(), 0
    addresses = sorted(each.address for each in function.instructions)
    effects = [effect for address in addresses for effect in analysis.steps[address].effects]
    ends = {analysis.flow.block_of[each.site or 0].address for each in effects if each.op in _PHASE_ENDS}
    partial = set()
    for effect in effects:
        phase += effect.op in _PHASE_ENDS
        loop = function.loop_of.get(analysis.flow.block_of[effect.site or 0].address)
        for piece in _pieces(analysis, effect):
            if source := root_of(piece.source):
                batches.setdefault((phase, source), []).append(piece)
                partial |= {(phase, source)} if loop and ends.isdisjoint(loop.blocks) else set()
    return {key: pieces for key, pieces in batches.items() if key not in partial}


def _pieces(analysis: Analysis, effect: Value) -> Iterator[_Piece]:
    if effect.op is Op.ASYNC_COPY:
        yield _Piece(effect, effect.args[0], 0, effect.args[1], 0, effect.attr.target.size)
    elif effect.op is Op.STORE and effect.attr.space is Space.SHARED:
        size = effect.attr.size // len(effect.args[1:])
        for at, stored in enumerate(effect.args[1:]):
            if loaded := _loaded(analysis, stored):
                yield _Piece(effect, effect.args[0], at * size, loaded[0].args[0], loaded[1], size)


def _loaded(analysis: Analysis, value: Value) -> tuple[Value, int] | None:
    """The load from global memory whose bits these are, unless they are zeros for the edge; and where in it."""
    offset = 0
    for _ in range(_FARTHEST):
        if value.op is Op.LOAD:
            return (value, offset) if value.attr.space is Space.GLOBAL else None
        if value.op in (Form.PHI, Op.SELECT):
            arms = value.args[1:] or analysis.inputs_of(value)
            value = next((each for each in arms if each.op is not Op.CONST), arms[0])
        elif value.op in (Op.ITEM, Op.HIGH, Op.TRUNC, Op.ZEXT, Op.BITCAST):
            offset += value.attr * _WORD if value.op is Op.ITEM else value.type.bits // 8 if value.op is Op.HIGH else 0
            value = value.args[0]
        else:
            break
    return None


def _points(first_round: FirstRound, pieces: Sequence[_Piece]) -> tuple[Integers, Integers, int] | None:
    """Each unit's place in global memory and in shared memory, by the first; and the size of a unit."""
    unit, sources, targets = min(each.size for each in pieces), [], []
    for piece in pieces:
        source, target = first_round.of(piece.source), first_round.of(piece.target)
        if source is None or target is None:
            return None
        for at in range(0, piece.size, unit):
            sources.append(source.astype(np.int64) + piece.source_offset + at)
            targets.append(target.astype(np.int64) + piece.target_offset + at)
    order = np.argsort(np.concatenate(sources), kind="stable")
    return np.concatenate(sources)[order], np.concatenate(targets)[order], unit


def _collide(points: dict[tuple[int, Value], tuple[Integers, Integers, int]], end: int | None) -> bool:
    """Whether a phase writes past the end or one place twice, or fetches one element twice."""
    for phase in {phase for phase, _ in points}:
        own = [each for key, each in points.items() if key[0] == phase]
        targets = np.concatenate([each[1] for each in own])
        if len(np.unique(targets)) < len(targets) or (end is not None and targets.max() >= end):
            return True
    return any(not np.diff(sources).all() for sources, _, _ in points.values())


def _tile(source: Value, sources: Integers, targets: Integers, unit: int, pieces: Sequence[_Piece]) -> Tile | None:
    start, copies = int(targets.min()), tuple(dict.fromkeys(each.effect for each in pieces))
    # Where the source's rows lie end to end, only the padding shows them.
    breaks = np.flatnonzero(np.diff(sources) != unit)
    gaps = np.diff(targets)
    if not len(breaks) and len({*gaps.tolist()}) == 2:
        breaks = np.flatnonzero(gaps != unit)
    columns = int(breaks[0]) + 1 if len(breaks) else len(sources)
    rows, places = len(sources) // columns, targets - start
    if rows * columns != len(sources) or not np.array_equal(breaks, np.arange(1, rows) * columns - 1):
        return None
    grid, (row, column) = places.reshape(rows, columns), np.indices((rows, columns))
    down, across = int(grid[min(rows - 1, 1), 0]), int(grid[0, min(columns - 1, 1)])
    if np.array_equal(grid, row * down + column * across) and min(rows, columns) > 1:
        if across == unit:
            return Tile(source, (start,), rows, columns * unit, down, 0, 0, copies)
        if down == unit:
            return Tile(source, (start,), columns, rows * unit, across, unit, 0, copies)
    if places.max() + unit != len(places) * unit or (rows == 1 and np.array_equal(places, np.sort(places))):
        return None
    return Tile(source, (start,), rows, columns * unit, columns * unit, 0, _swizzle(grid, unit), copies)


def _swizzle(grid: Integers, unit: int) -> int | None:
    """A tile that is wider than the swizzle lies in panels, one after the other."""
    (rows, columns), (row, column) = grid.shape, np.indices(grid.shape)
    for panel in columns * unit, _WIDEST_SWIZZLE:
        plain = column * unit // panel * rows * panel + row * panel + column * unit % panel
        exchanged = int(np.bitwise_or.reduce((grid ^ plain).ravel()))
        if exchanged and exchanged % _PIECE == 0 and exchanged < max(panel, _WIDEST_SWIZZLE):
            return 1 << exchanged.bit_length()
    is_by_row = np.array_equal(grid, (row * columns + (column ^ row % columns)) * unit)
    return BY_ROW if is_by_row else None


def _with_stages(tiles: list[Tile]) -> Iterator[Tile]:
    alike: dict[Tile, list[Tile]] = {}
    for tile in tiles:
        alike.setdefault(replace(tile, offsets=(), copies=()), []).append(tile)
    for tile, stages in alike.items():
        offsets = tuple(sorted({offset for each in stages for offset in each.offsets}))
        yield replace(tile, offsets=offsets, copies=tuple(copy for each in stages for copy in each.copies))
