"""Running the `MATRIX` primitive."""

from __future__ import annotations

from typing import TYPE_CHECKING
from weakref import WeakKeyDictionary

from delid.jit import F32, I8, I16, I32, VOID, Value, outlined
from delid.sass.emulator.codegen.access import split
from delid.sass.emulator.codegen.arithmetic.elements import decode, encode_sums, exponent_of, join
from delid.sass.emulator.codegen.state import LANES, REGISTER_BYTES, WORDS, first_lane
from delid.sass.emulator.codegen.tensor.double import multiply_doubles
from delid.sass.emulator.codegen.tensor.product import TILE, multiply_accumulate
from delid.sass.emulator.codegen.tensor.shared import Fetch, fetch_fragment
from delid.sass.emulator.codegen.tensor.sums import Terms, extreme_sum
from delid.sass.ir.graph import Node
from delid.sass.units.fragments import byte_sources, quad_half, quad_position
from delid.sass.units.matrix import Element
from delid.sass.units.operations import Multiply, QuadStep, Rearrange

if TYPE_CHECKING:
    from delid.sass.emulator.codegen.lowering import Lowering

# The most registers that A, B, C and the metadata can take.
_OPERAND_REGISTERS = (16, 128, 128, 1)
_ABOUT_ONE = 0x3F803C00
"""As a float, as either of two halves, and as the upper word of a double."""
_workspaces: WeakKeyDictionary[Lowering, list[Value]] = WeakKeyDictionary()


def lower_matrix(warp: Lowering, node: Node) -> list[Value]:
    operation = node.attr
    if isinstance(operation, Multiply):
        if any(probe.skips_products for probe in warp.probes):
            return [warp.f.const(WORDS, _ABOUT_ONE)] * operation.result_words
        return _multiply(warp, operation, [warp.value(argument) for argument in node.args])
    write = _rearrange if isinstance(operation, Rearrange) else _quad_step
    joined = outlined(write, (operation,), I32.vector(LANES * operation.result_words), *map(warp.vector, node.args))
    return split(joined)


def _workspace(warp: Lowering) -> list[Value]:
    """One for all the products in a region, so that it stays in the host's cache."""
    if warp not in _workspaces:
        _workspaces[warp] = [warp.f.scratch(WORDS, count) for count in _OPERAND_REGISTERS]
    return _workspaces[warp]


def _multiply(warp: Lowering, operation: Multiply, arguments: list[Value]) -> list[Value]:
    f, product, operands = warp.f, operation.product, operation.operands(arguments)
    a, b, c, metadata = _workspace(warp)

    def put(words: list[Value], target: Value) -> None:
        for index, word in enumerate(words):
            f.store(word.splat(LANES), target.element(WORDS, index))

    put(operands.c, c)
    put(operands.metadata, metadata)
    if operation.a_in_shared:
        what = Fetch(2, product.a_registers // 2, operation.a_transposed, by_tile=False)
        fetch_fragment(warp, what, operands.a, (warp.special("SR_WARPID") & 3) * 2, a)
    else:
        put(operands.a, a)
    if operation.warpgroup:
        tiles = product.n // TILE
        what = Fetch(tiles, product.b_registers // tiles, operation.b_transposed, by_tile=True)
        fetch_fragment(warp, what, operands.b, f.const(I32, 0), b)
        with f.if_(first_lane(operands.accumulate[0], warp.mask).eq(0)):
            f.fill(c, 0, product.c_registers * REGISTER_BYTES)
    else:
        put(operands.b, b)
    if product.c is Element.F64:
        outlined(multiply_doubles, (product,), VOID, a, b, c)
    else:
        multiply_accumulate(f, product, c, a, b, c, metadata)
    return [f.load(WORDS, c.element(WORDS, index)) for index in range(product.c_registers)]


def _rearrange(operation: Rearrange, *words: Value) -> Value:
    joined = join(words)
    return (
        joined.reinterpret(I8.vector(4 * joined.type.lanes))
        .shuffle(byte_sources(operation).tolist())
        .reinterpret(joined.type)
    )


def _quad_step(operation: QuadStep, *words: Value) -> Value:
    a, b, c = (join(words[start : start + 2]).reinterpret(I16.vector(4 * LANES)) for start in (0, 2, 4))

    def result(item: int) -> Value:
        row, column = quad_position(operation, item)
        places = [
            (quad_half(row, k, operation.a_by_rows), quad_half(column, k, operation.b_by_columns)) for k in range(4)
        ]
        values = [(_half(a, left.tolist()), _half(b, right.tolist())) for left, right in places]
        exponents = [(exponent_of(left, Element.F16), exponent_of(right, Element.F16)) for left, right in values]
        if operation.c is Element.F16:
            addend = _half(c, quad_half(row, column % 4).tolist())
        else:
            addend = words[4 + item].bitcast(F32)
        return extreme_sum(operation.product, Terms(values.__getitem__, exponents.__getitem__), addend)

    return join(encode_sums([result(item) for item in range(64 // operation.d.bits)], operation.d))


def _half(halves: Value, places: list[int]) -> Value:
    return decode(halves.shuffle(places).zext(I32), Element.F16)
