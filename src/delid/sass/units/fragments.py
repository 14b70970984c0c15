"""Where a matrix's elements lie: in a warp's registers, or in shared memory behind a descriptor.

The layouts are those of the PTX ISA manual's `mma` and `wgmma` sections, and were checked on an H200.
A fragment is an array of 32-bit words by register and lane.
"""

from dataclasses import dataclass
from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray

from delid.sass.units.matrix import WARP, Element, Product
from delid.sass.units.operations import QuadStep, Rearrange

Words: TypeAlias = NDArray[np.uint32]
Bits: TypeAlias = NDArray[np.uint64]
Indices: TypeAlias = NDArray[np.int64]


def operand_layout(rows: int, columns: int, element: Element) -> tuple[Indices, Indices]:
    """The lane, and the place among that lane's elements, of each element of A or of B's transpose."""
    row, column = np.indices((rows, columns))
    run = max(32 // element.bits, 1)
    return row % 8 * 4 + column // run % 4, (column // (4 * run) * (rows // 8) + row // 8) * run + column % run


def accumulator_layout(rows: int, columns: int) -> tuple[Indices, Indices]:
    """Likewise for C and D, where a lane holds pairs of neighbours whatever their width."""
    return operand_layout(rows, columns, Element.F16)


def elements_of(words: Words, element: Element) -> Bits:
    """Split the last axis into elements, lowest bits first."""
    if element.bits == 64:
        return np.ascontiguousarray(words).view(np.uint64)
    shifts = np.arange(0, 32, element.bits, dtype=np.uint64)
    return (words[..., None] >> shifts & np.uint64((1 << element.bits) - 1)).reshape(*words.shape[:-1], -1)


def read_fragment(fragment: Words, layout: tuple[Indices, Indices], element: Element) -> Bits:
    return elements_of(fragment.T, element)[layout]


def write_accumulator(matrix: Bits, element: Element) -> Words:
    by_lane = np.zeros((WARP, matrix.size // WARP), f"uint{element.bits}")
    by_lane[accumulator_layout(*matrix.shape)] = matrix
    return by_lane.view(np.uint32).T


def metadata_layout(product: Product) -> tuple[Indices, Indices]:
    """The lane and the bit at which the two-bit position of each stored element of a sparse A begins."""
    row, column = np.indices((product.m, product.depth))
    granule = column * product.a.bits // product.granule_bits
    first = row % 8 * 4 + (product.selector or 0) * 4 // product.selectors
    if product.granule_bits == 16:
        return first + granule // 8, row // 8 * 16 + granule % 8 * 2
    return first + granule // 16 * 2 + row // 8, granule % 16 * 2


def sparse_candidates(product: Product) -> Indices:
    """For each stored column of a sparse A, the four columns of the whole A that its metadata can name."""
    size, granule = product.a.bits, product.granule_bits
    group, within = np.divmod(np.arange(product.depth)[:, None] * size, 2 * granule)
    columns: Indices = ((4 * group + np.arange(4)) * granule + within % granule) // size
    return columns


def sparse_columns(product: Product, metadata: Words) -> Indices:
    """The column of the whole A that each stored element belongs to."""
    lane, shift = metadata_layout(product)
    columns: Indices = sparse_candidates(product)[np.arange(product.depth), metadata[lane] >> shift & 3]
    return columns


def byte_sources(operation: Rearrange) -> Indices:
    """For each byte of the results, its place in the arguments; both run by word, then lane, then byte."""
    word, group, member, byte = np.indices((operation.words, WARP // 4, 4, 4)).reshape(4, -1)
    row, column = {
        "M88": (8 * word + group, 4 * member + byte),
        "MT88": (8 * word + 2 * member + byte // 2, 2 * group + byte % 2),
        "MT168": (8 * word + 2 * member + byte % 2, group + byte // 2 * 8),
        "MT1616": (word // 2 * 16 + 4 * member + byte, group + word % 2 * 8),
    }[operation.layout]
    lane, within = np.divmod(16 * row + column, 4 * operation.words)
    places: Indices = (within // 4 * WARP + lane) * 4 + within % 4
    return np.argsort(places) if operation.to_rows else places


def quad_position(operation: QuadStep, item: int) -> tuple[Indices, Indices]:
    """The row and the column of each lane's result number `item` of a step."""
    lane, index = np.arange(WARP), operation.step * 64 // operation.d.bits + item
    if operation.d is Element.F16:
        return lane % 4 + lane // 16 * 4, np.full(WARP, index)
    return lane % 2 + (index & 2) + lane // 16 * 4, (index & 5) + (lane & 2)


def quad_half(line: Indices, k: Indices | int, lane_holds_line: bool = True) -> Indices:
    """Which of two registers' halves, counted by word and then lane, is item `k` of a row of A or a column of B."""
    member, item = (line % 4, k) if lane_holds_line else (k, line % 4)
    lane = (np.arange(WARP) & 12) + line // 4 * 16 + member
    return np.asarray((item // 2 * WARP + lane) * 2 + item % 2, np.int64)


@dataclass(frozen=True)
class Descriptor:
    """A warpgroup instruction's 64-bit description of a matrix in shared memory. All but the phase are in bytes."""

    start: int
    leading: int
    stride: int
    phase: int
    """The 128-byte line at which the swizzle's pattern starts."""
    span: int
    """The width within which 16-byte pieces are swizzled; 16 for none."""

    @classmethod
    def decode(cls, bits: int) -> "Descriptor":
        start, leading, stride = ((bits >> at & 0x3FFF) * 16 for at in (0, 16, 32))
        return cls(start, leading, stride, bits >> 49 & 7, (16, 128, 64, 32)[bits >> 62])

    def address(self, line: Indices, byte: Indices, transposed: bool) -> Indices:
        """Lines run along k, or across it if transposed. Eight lines of `span` bytes make a tile."""
        down, along = (self.leading, self.stride) if transposed and self.span == 16 else (self.stride, self.leading)
        plain = self.start + line // 8 * down + line % 8 * self.span + byte // self.span * along + byte % self.span
        return plain ^ (plain // 128 - self.phase) % (self.span // 16) * 16


def read_shared(
    shared: NDArray[np.uint8], descriptor: int, rows: range, columns: int, element: Element, transposed: bool
) -> Bits:
    """Some rows of A, or of B's transpose."""
    row, byte = np.meshgrid(np.array(rows), np.arange(columns * element.bits // 8), indexing="ij")
    if transposed:
        size = element.bits // 8
        row, byte = byte // size, row * size + byte % size
    addresses = Descriptor.decode(descriptor).address(row, byte, transposed)
    return elements_of(shared[addresses].view(np.uint32), element)
