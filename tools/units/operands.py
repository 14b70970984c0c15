"""Seeded matrix elements that press on a tensor core's alignment, rounding and special values."""

from enum import Enum, auto

import numpy as np

# Exponent and fraction widths. A tf32 operand is a whole binary32, whose low bits must not count.
FLOATS = {
    "f64": (11, 52),
    "f32": (8, 23),
    "tf32": (8, 23),
    "f16": (5, 10),
    "bf16": (8, 7),
    "e4m3": (4, 3),
    "e5m2": (5, 2),
}
INTEGERS = {"s32": 32, "s8": 8, "u8": 8, "s4": 4, "u4": 4, "b1": 1}


class Style(Enum):
    ORDINARY = auto()
    WIDE = auto()
    SUBNORMAL_A = auto()
    UNDERFLOW = auto()
    OVERFLOW = auto()
    EDGES = auto()
    CANCELLING = auto()
    MOSTLY_ZERO = auto()
    NEGATIVE_ZERO = auto()
    ANY_BITS = auto()
    ZERO_PRODUCTS = auto()
    TINY_TIES = auto()
    WHOLE_NUMBERS = auto()


def width(kind):
    return INTEGERS.get(kind) or 1 + sum(FLOATS[kind])


def elements(random, kind, count, style, role):
    """Return the bits of `count` elements of operand `role`, which is "a", "b" or "c"."""
    bits = random.randint(0, 1 << 64, count, dtype=np.uint64) >> np.uint64(64 - width(kind))
    if kind in FLOATS and style is not Style.ANY_BITS:
        return _floats(random, kind, bits, style, role)
    if kind == "s32" and style in (Style.OVERFLOW, Style.EDGES):
        return (bits >> np.uint64(16)) + np.uint64(0x7FFF8000)
    return bits


def words(random, kind, count, style, role):
    """Return `count` 32-bit words packed with elements, lowest bits first."""
    size = width(kind)
    bits = elements(random, kind, count * 32 // size, style, role)
    if size == 64:
        return bits.view(np.uint32)
    shifts = np.arange(0, 32, size, dtype=np.uint64)
    return (bits.reshape(count, -1) << shifts).sum(axis=1).astype(np.uint32)


def _floats(random, kind, bits, style, role):
    exponent_bits, fraction_bits = FLOATS[kind]
    top, ones = (1 << exponent_bits) - 1, (1 << fraction_bits) - 1
    sign = (bits >> np.uint64(width(kind) - 1)).astype(np.int64)
    fraction = (bits & np.uint64(ones)).astype(np.int64)
    low, high = _exponent_range(top // 2, style, role)
    exponent = np.clip(random.randint(low, high + 1, bits.size), 0, top - 1)
    if style is Style.CANCELLING:
        fraction = random.choice([0, 0, 1, ones], bits.size)
        exponent = np.maximum(top // 2 - random.choice([0, 0, 6, 12], bits.size), 0)
    if style is Style.WHOLE_NUMBERS:
        exponent, fraction = np.maximum(exponent, top // 2 + 1), fraction & 1 << fraction_bits - 1
    magnitude = exponent << fraction_bits | fraction
    if style is Style.TINY_TIES:  # in binary16, half of the least subnormal beside products far smaller
        magnitude = random.choice([1, 2, 2 << fraction_bits, 3 << fraction_bits], bits.size)
    chance = random.random_sample(bits.size)
    if style is Style.EDGES:
        infinity = top << fraction_bits
        edges = [0, 1, ones, ones + 1, infinity - 1, infinity, infinity, infinity + 1, infinity | ones]
        magnitude = np.where(chance < 0.04, random.choice(edges, bits.size), magnitude)
    if style is Style.NEGATIVE_ZERO:
        sign = np.full_like(sign, role != "b")
    magnitude[chance < _share_of_zeros(style, role)] = 0
    return magnitude.astype(np.uint64) | sign.astype(np.uint64) << np.uint64(width(kind) - 1)


def _exponent_range(bias, style, role):
    """The least and greatest biased exponent, before clipping to finite values."""
    match style, role:
        case ((Style.WIDE | Style.MOSTLY_ZERO), _):
            return bias - 14, bias + (12 if bias > 15 else 5)
        case (Style.SUBNORMAL_A, "a" | "c") | (Style.UNDERFLOW | Style.ZERO_PRODUCTS, "c"):
            return -2, 2
        case Style.UNDERFLOW, _:
            return bias // 2 - 16, bias // 2 - (6 if bias > 15 else 2)
        case Style.OVERFLOW, "c":
            return 2 * bias - 2, 2 * bias
        case Style.OVERFLOW, _:
            return bias + bias // 2 - 3, bias + bias // 2 + 1
    return bias - 2, bias + 2


def _share_of_zeros(style, role):
    if style is Style.MOSTLY_ZERO:
        return 0.6
    if style is Style.TINY_TIES:
        return 1.0 if role == "c" else 0.6
    if style is Style.ZERO_PRODUCTS:
        return 0.0 if role == "c" else 0.9
    if style is Style.NEGATIVE_ZERO:
        return 0.0 if role == "b" else 0.97
    return 0.5 if role == "c" and style in (Style.SUBNORMAL_A, Style.UNDERFLOW) else 0.0
