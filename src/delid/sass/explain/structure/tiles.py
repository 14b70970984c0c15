"""How a product's result is divided among blocks, warps and threads."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from delid.sass.architecture import WARP
from delid.sass.cgen.addresses import accesses_of
from delid.sass.explain.structure.data_flow import DataFlow, is_access
from delid.sass.explain.structure.products import MatrixProduct, Step, load_behind
from delid.sass.explain.structure.warps import most_threads, warps_reaching
from delid.sass.ir.graph import walk
from delid.sass.ir.primitives import Op, Space
from delid.sass.ssa.first_round import Round
from delid.sass.ssa.polynomials import Polynomials
from delid.sass.ssa.values import Form, Value

Tile = tuple[int, int]

_SQUARE = 16
_WRAPPING = (Form.REMAINDER, Op.MIN, Op.MAX, Op.SELECT, Op.SEXT, Op.ZEXT, Op.TRUNC, Op.PACK, Op.OR, Form.PHI)
_DEEPEST = 6


class Tiling(NamedTuple):
    is_matrix: bool
    """Its threads share A by rows and B by columns."""
    block: Tile | None = None
    warp: Tile | None = None
    """For a product on FMAs."""


def factor_addresses(flow: DataFlow, product: MatrixProduct, step: Step) -> tuple[Value | None, Value | None]:
    """Of A and B. For `wgmma` they are in the descriptors."""
    work = product.instruction
    in_shared = (work.a_in_shared, True) if work and work.warpgroup else (False, False)

    def address(word: Value, is_descriptor: bool) -> Value | None:
        load = None if is_descriptor else load_behind(flow, word)
        return word if is_descriptor else load and load.args[0]

    return address(step.a[0], in_shared[0]), address(step.b[0], in_shared[1])


def tiling_of(flow: DataFlow, product: MatrixProduct, others: Sequence[MatrixProduct], by_rows: bool) -> Tiling:
    """`by_rows` says that the grid only divides the rows, as in attention."""
    a, b = factor_addresses(flow, product, product.steps[0])
    if (tile := product.tile) is None or b is None:
        return Tiling(bool(product.instruction))
    if any(each.attr == "threadIdx.y" for each in flow.study.needed):
        return _in_two_dimensions(flow, product, tile, a, b)
    warps = warps_reaching(flow, flow.block(product.values[0]))
    threads = [warp * WARP + lane for warp in warps for lane in range(WARP)][:: product.threads]
    state = Round(flow.analysis, (max(most_threads(flow), WARP * (warps[-1] + 1)), 1), product.loop)
    # With no address of its own, each warp's A is what that warp has computed.
    places = [np.array(threads) if each is None else state.known(each)[threads] for each in (a, b)]

    def covered(count: int) -> Tile | None:
        rows, columns = (len(set(each[:count].tolist())) for each in places)
        return (rows * tile[0], columns * tile[1]) if rows * columns == count else None

    least = max(WARP // product.threads, 1)
    blocks = [block for count in range(least, len(threads) + 1, least) if (block := covered(count))]
    is_matrix = bool(product.instruction) or min(tile) > 1 or any(min(each) > 1 for each in blocks)
    if any(warps_reaching(flow, at) != warps for at in {flow.block(each.values[0]) for each in others if each.loop}):
        block = None
    elif flow.study.code.required_block:
        block = covered(len(threads))
    else:
        steps = _grid_steps(flow, product)
        # A head's width is often a constant, and then a part of the step.
        steps |= {each // product.depth for each in steps if by_rows and not each % product.depth}
        block = _moved_by_grid(blocks, steps, by_rows)
    return Tiling(is_matrix, block, covered(WARP) if product.threads == 1 else None)


def _moved_by_grid(blocks: Sequence[Tile], steps: set[int], by_rows: bool) -> Tile | None:
    """A launch bound only limits the threads. So of the tiles that they may fill, it takes the one of the grid."""
    fitting = [each for each in blocks if steps.issuperset(each[:1] if by_rows else each)]
    if fitting and fitting[-1] == blocks[-1]:
        return blocks[-1]
    fitting = [each for each in fitting if steps == set(each)] or fitting
    return fitting[0] if len(fitting) == 1 else None


def _in_two_dimensions(flow: DataFlow, product: MatrixProduct, tile: Tile, a: Value | None, b: Value) -> Tiling:
    """The block's shape is not known, so only the steps of the grid can give its tile."""
    state = Round(flow.analysis, (_SQUARE * (WARP if product.instruction else 1), _SQUARE), product.loop)
    rows, columns = (len(set(state.known(each).tolist())) if each else 1 for each in (a, b))
    is_matrix = bool(product.instruction) or min(tile) > 1 or (min(rows, columns) > 1 and rows * columns == _SQUARE**2)
    heights, widths = _output_steps(flow)
    is_plain = is_matrix and len(heights) == len(widths) == 1
    block = (min(heights), min(widths)) if is_plain else None
    return Tiling(is_matrix, block if block and not (block[0] % tile[0] or block[1] % tile[1]) else None)


class _Steps(NamedTuple):
    rows: set[int]
    columns: set[int]


def _grid_steps(flow: DataFlow, product: MatrixProduct) -> set[int]:
    """The numbers of elements by which a block's index moves what it reads."""
    bits = product.instruction.product.a.bits if product.instruction else product.values[0].type.bits
    found: set[int] = set()
    for effect in flow.effects:
        if effect.op is Op.BULK_COPY and effect.attr.rank:
            coordinates = effect.args[4 : 4 + effect.attr.rank]
            found.update(step for each in coordinates for step, _ in _block_terms(flow, each, 1))
        elif effect.op is Op.ASYNC_COPY or is_access(effect, Op.LOAD, Space.GLOBAL):
            address = effect.args[effect.op is Op.ASYNC_COPY]
            found.update(step for step, _ in _block_terms(flow, address, max(bits // 8, 1)))
    return found


def _output_steps(flow: DataFlow) -> _Steps:
    found = _Steps(set(), set())
    for store in [each for each in flow.outputs if each.op is not Op.BULK_COPY][:1]:
        base = flow.study.types.location(*accesses_of(store)[0]).base
        size = flow.study.types.element(base).size if base else 0
        for step, has_stride in _block_terms(flow, store.args[0], size or 1):
            (found.rows if has_stride else found.columns).add(step)
    return found


def _block_terms(flow: DataFlow, value: Value, unit: int, depth: int = 0) -> Iterator[tuple[int, bool]]:
    """The factors of what is the same in a whole block, each with whether a stride multiplies it too."""
    study = flow.study
    for term, table in Polynomials.within(flow.analysis.graph).of(value).items():
        for factor in term.product:
            if factor.op in _WRAPPING and depth < _DEEPEST and study.is_thread_dependent(factor):
                inner = unit if factor.type.bits == 64 and table[0] == 1 == len(term.product) else 1
                for operand in flow.operands(factor)[:2]:
                    for step, has_stride in _block_terms(flow, operand, inner, depth + 1):
                        yield step, has_stride or len(term.product) > 1
        is_of_block = not term.axis and not any(map(study.is_thread_dependent, term.product))
        if is_of_block and any(map(_moves_with_block, term.product)) and not any(map(_is_size, term.product)):
            step, rest = divmod(int(table[0]), unit)
            if step > 1 and not rest:
                yield step, len(term.product) > 1


def _moves_with_block(value: Value) -> bool:
    parts = walk([value], stop=lambda each: each.site is not None)
    return any(each.op is Form.PHI or (each.op is Form.BUILTIN and "blockIdx" in each.attr) for each in parts)


def _is_size(value: Value) -> bool:
    return value.op is Form.BUILTIN and "Dim" in value.attr
