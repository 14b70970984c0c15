"""Shared arrays for the tiles, where neither the file nor the source names any."""

from collections.abc import Iterator, Sequence
from string import ascii_lowercase

from delid.core.words import counted
from delid.sass.cgen import c_types as c
from delid.sass.cgen.c_types import CType
from delid.sass.cgen.source.arrays import Declared
from delid.sass.cgen.tiles import BY_ROW, Tile, Tiling
from delid.sass.code import Variable
from delid.sass.ir.primitives import Op, Space, Ty
from delid.sass.ssa.analysis import Analysis
from delid.sass.ssa.leaves import parameter_at
from delid.sass.ssa.values import Form, Value
from delid.sass.units.operations import Multiply

_OF_PRODUCTS = {"F16": c.HALF, "BF16": c.BFLOAT, "TF32": c.FLOAT, "F64": c.DOUBLE}


def element_of(analysis: Analysis, tile: Tile) -> CType | None:
    """From the parameter's type, or else from what is done with shared memory's contents."""
    parameter = parameter_at(analysis.code, tile.source.attr) if tile.source.op is Form.PARAMETER else None
    declared = c.declared_type(parameter.type) if parameter and parameter.type else None
    if declared and declared.pointee and declared.pointee.kind in ("float", "signed", "unsigned"):
        return declared.pointee
    factors = {each.attr.product.a for each in analysis.users if isinstance(each.attr, Multiply)}
    if len(factors) == 1:
        factor = factors.pop()
        return _OF_PRODUCTS.get(factor.name, c.BYTE if factor.bits == 8 else None)
    floats = {each.type for each in analysis.users if each.op is Op.BITCAST and _is_from_shared(each.args[0])}
    return c.FLOATS[floats.pop()] if len(floats) == 1 and floats <= {Ty.F16, Ty.BF16, Ty.F32, Ty.F64} else None


def _is_from_shared(value: Value) -> bool:
    while value.op in (Op.ITEM, Op.TRUNC, Op.HIGH, Op.PACK):
        value = value.args[0]
    return value.op is Op.LOAD and value.attr.space is Space.SHARED


def described(tile: Tile, element: CType | None) -> str:
    """Such as `8 rows of 128, transposed, padded by 4`."""
    size = element.size if element else tile.transposed or 1
    unit = "" if element else " bytes" if size == 1 else f" elements of {size} bytes"
    parts = [f"{counted(tile.rows, 'row')} of {tile.width // size}{unit}" if tile.rows > 1 else f"{tile.width:,} bytes"]
    parts += ["transposed"] if tile.transposed else []
    parts += [f"padded by {(tile.pitch - tile.width) // size}"] if tile.pitch > tile.width else []
    if tile.swizzle == BY_ROW:
        parts.append("swizzled as column ^ row")
    elif tile.swizzle != 0:
        parts.append(f"with a {tile.swizzle}-byte swizzle" if tile.swizzle else "in a permuted order")
    return ", ".join(parts)


def arrays_for(analysis: Analysis, tiling: Tiling, start: int, end: int | None) -> dict[Variable, Declared]:
    """None unless the tiles divide the memory between them, with the stages of each side by side."""
    tiles = sorted(tiling.tiles, key=lambda each: each.offsets)
    borders = [*(each.offsets[0] for each in tiles[1:]), end]
    ends = (each.offsets[-1] + each.size - each.pitch + each.width for each in tiles)
    if not tiles or any(border is not None and last > border for last, border in zip(ends, borders, strict=False)):
        return {}
    in_order = sorted(tiles, key=lambda each: str(each.source.attr).zfill(8))
    found: dict[Variable, Declared] = {}
    if tiles[0].offsets[0] > start:
        found[Variable("shared", start, tiles[0].offsets[0] - start)] = Declared("shared", None, None)
    for tile, border in zip(tiles, borders, strict=True):
        name = "tile" if len(tiles) == 1 else f"tile_{ascii_lowercase[in_order.index(tile) % len(ascii_lowercase)]}"
        found |= _arrays(name, tile, element_of(analysis, tile), border)
    return found if _keeps_within(analysis, tiling, list(found)) else {}


def _arrays(name: str, tile: Tile, element: CType | None, border: int | None) -> Iterator[tuple[Variable, Declared]]:
    """With what lies behind it, if that is not more of its stages."""
    offset = tile.offsets[0]
    room = 0 if border is None else border - offset
    stages = max(room // tile.size, 1) if len(tile.offsets) > 1 or room % tile.size == 0 else 1
    size = stages * tile.size if room else 0
    if element is None and tile.transposed:
        element = c.integer(tile.transposed, signed=False)
    is_plain = tile.swizzle == 0 and stages == len(tile.offsets) == 1
    shape = (tile.rows, tile.pitch // element.size) if element and is_plain and not tile.pitch % element.size else None
    note = described(tile, element) + (f"; room for {stages}" if stages > 1 else "")
    yield Variable(name, offset, size), Declared(name, element, shape, note)
    if room - size >= tile.pitch:
        yield Variable("shared", offset + size, room - size), Declared("shared", None, None)


def _keeps_within(analysis: Analysis, tiling: Tiling, arrays: Sequence[Variable]) -> bool:
    """Whether each access stays in one of them, as it would not if the epilogue used the memory for something else."""
    starts = sorted(each.offset for each in arrays)
    for effect in analysis.effects():
        if effect.op in (Op.LOAD, Op.STORE) and effect.attr.space is Space.SHARED:
            places = tiling.first_round.of(effect.args[0])
            if places is not None and any(places.min() < start <= places.max() for start in starts):
                return False
    return True
