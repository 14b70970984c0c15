"""A tensor core's arithmetic, on whole matrices of element bits."""

import math
from fractions import Fraction
from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray

from delid.sass.units import fragments
from delid.sass.units.fragments import Bits, Words
from delid.sass.units.matrix import Element, Product

Floats: TypeAlias = NDArray[np.float64]

QUIET_BIT = 1 << 51
DOUBLE_NAN = 0xFFF8 << 48
"""What an invalid binary64 operation gives."""


def multiply_fragments(product: Product, a: Words, b: Words, c: Words, metadata: Words | None = None) -> Words:
    """D from operands in registers."""
    b_matrix = fragments.read_fragment(b, fragments.operand_layout(product.n, product.k, product.b), product.b)
    return multiply(product, a_matrix(product, a), b_matrix, c, metadata)


def a_matrix(product: Product, fragment: Words) -> Bits:
    return fragments.read_fragment(fragment, fragments.operand_layout(product.m, product.depth, product.a), product.a)


def multiply(product: Product, a: Bits, b: Bits, c: Words, metadata: Words | None = None) -> Words:
    """D from the matrix A, the transpose of the matrix B, and the fragment C."""
    # From here on, both factors are indexed by the result's row and column, and then by term.
    left = a[:, None, :]
    right = b[None] if metadata is None else b[:, fragments.sparse_columns(product, metadata)].swapaxes(0, 1)
    left, right = np.broadcast_arrays(left, right)
    total = fragments.read_fragment(c, fragments.accumulator_layout(product.m, product.n), product.c)
    if product.c is Element.S32:
        total = _integer_sum(product, left, right, total)
    elif product.c is Element.F64:
        total = _chained_sum(product, left, right, total)
    else:
        for start in range(0, product.depth, product.fused_depth):
            part = slice(start, start + product.fused_depth)
            with np.errstate(all="ignore"):
                total = _fused_sum(product, left[..., part], right[..., part], total)
    return fragments.write_accumulator(total, product.c)


def _integer(bits: Bits, element: Element) -> NDArray[np.int64]:
    sign = element.is_signed << element.bits - 1
    return (bits.astype(np.int64) ^ sign) - sign


def _integer_sum(product: Product, a: Bits, b: Bits, c: Bits) -> Bits:
    left, right = _integer(a, product.a), _integer(b, product.b)
    total = (left ^ right if product.exclusive_or else left * right).sum(axis=-1) + _integer(c, product.c)
    bits: Bits = (np.clip(total, -(2**31), 2**31 - 1) if product.saturate else total).astype(np.uint64)
    return bits


def _decode(bits: Bits, element: Element) -> tuple[Floats, NDArray[np.int64]]:
    """Values and exponents. A subnormal has the least normal exponent."""
    kept = bits.astype(np.int64) >> element.ignored_bits
    upper, fraction = np.divmod(kept, 1 << element.fraction_bits)
    sign, field = np.divmod(upper, 1 << element.exponent_bits)
    exponent = np.maximum(field, 1) - element.bias
    value = (fraction * 2.0**-element.fraction_bits + (field > 0)) * 2.0**exponent
    if element is Element.E4M3:
        value = np.where(kept & 0x7F == 0x7F, np.nan, value)
    if element.has_infinity:
        value = np.where(exponent > element.bias, np.where(fraction, np.nan, np.inf), value)
    return np.where(sign & 1, -value, value), exponent


def _fused_sum(product: Product, a: Bits, b: Bits, c: Bits) -> Bits:
    (left, left_exponent), (right, right_exponent) = _decode(a, product.a), _decode(b, product.b)
    addend, addend_exponent = _decode(c[..., None], product.c)
    terms = np.concatenate([(-left if product.negate else left) * right, addend], axis=-1)
    # A product's significand may reach 4, and is not normalised.
    exponents = np.concatenate([left_exponent + right_exponent, addend_exponent], axis=-1)
    largest = exponents.max(axis=-1, keepdims=True, where=terms != 0, initial=product.least_alignment)
    unit = 2.0 ** (largest - product.adder.fraction_bits)
    total = (np.trunc(terms / unit) * unit).sum(axis=-1)
    if product.c is Element.F16:
        bits = total.astype(np.float16).view(np.uint16).astype(np.uint64)
    else:
        unit = 2.0 ** (np.maximum(np.frexp(total)[1] - 1, -126) - min(product.adder.fraction_bits, 23))
        bits = (np.trunc(total / unit) * unit).astype(np.float32).view(np.uint32).astype(np.uint64)
    sign = np.uint64(1 << product.c.bits - 1)
    return np.where(np.isnan(total), sign - np.uint64(1), np.where(bits == sign, np.uint64(0), bits))


def _chained_sum(product: Product, a: Bits, b: Bits, c: Bits) -> Bits:
    """Binary64 is a chain of fused multiply-adds, in order of k."""
    total = c.copy()
    for place in np.ndindex(c.shape):
        for left, right in zip(a[place], b[place], strict=True):
            total[place] = _fused_multiply_add(np.array([left, right, total[place]]), product.rounding)
    return total


def _fused_multiply_add(operands: Bits, rounding: str) -> np.uint64:
    x, y, z = map(float, operands.view(np.float64))
    for index, value in ((1, y), (2, z), (0, x)):
        if math.isnan(value):
            return np.uint64(operands[index] | np.uint64(QUIET_BIT))
    if not (math.isfinite(x) and math.isfinite(y)):
        result = x * y + z
    elif math.isinf(z):
        result = z
    elif exact := Fraction(x) * Fraction(y) + Fraction(z):
        result = _round(exact, rounding)
    else:
        # Terms of opposite signs cancel to +0, or to -0 when rounding down.
        result = -(-x * y - z) if rounding == "RM" else x * y + z
    return np.uint64(DOUBLE_NAN) if math.isnan(result) else np.float64(result).view(np.uint64)


def _round(exact: Fraction, rounding: str) -> float:
    try:
        nearest = float(exact)
    except OverflowError:
        nearest = math.inf if exact > 0 else -math.inf
    if rounding == "RN" or nearest == exact:
        return nearest
    upwards = rounding == "RP" or (rounding == "RZ" and exact < 0)
    return nearest if (nearest > exact) == upwards else math.nextafter(nearest, math.inf if upwards else -math.inf)
