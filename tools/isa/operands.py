"""The rows of register values that the suite feeds to each form: edge cases, near misses and random bits.

Recorded answers belong to exactly these rows, so any change here needs a new measurement.
"""

import random
import re
from fractions import Fraction
from functools import cache
from math import isfinite

import numpy as np

from delid.sass.ir.numbers import FORMATS, decode, encode
from delid.sass.ir.primitives import Ty

ROWS = 2048
_SOURCES = {"D": Ty.F64, "H": Ty.F16, "F": Ty.F32}


def _below(chance, limit):
    """Python promises the same numbers in every version only for `random()`."""
    return (int(chance.random() * 2**53) << 53 | int(chance.random() * 2**53)) % limit


def _pick(chance, options):
    return options[_below(chance, len(options))]


def _integer(chance, width=32):
    power = 1 << _below(chance, width)
    nearly = _pick(chance, (0, 0, power, -power, 1 << width - 1)) + _pick(chance, (0, 0, 1, -1))
    edgy_bytes = int.from_bytes(bytes(_pick(chance, (0, 1, 0x7F, 0x80, 0xFF)) for _ in range(width // 8)), "little")
    tie = _below(chance, 1 << _pick(chance, (9, 12, 25, 54))) * power
    choices = (nearly, nearly, nearly, _below(chance, 70), edgy_bytes, tie, *[_below(chance, 1 << width)] * 2)
    return _pick(chance, choices) % (1 << width)


def _integers(chance):
    words = [_integer(chance) for _ in range(6)]
    words[2] = _pick(chance, (words[2], words[2], words[2], words[0]))
    pairs = [words[at] | words[at + 1] << 32 for at in (0, 2, 4)]
    return pairs if _below(chance, 4) else [_integer(chance, 64) for _ in pairs]


def _float(chance, type):
    format = FORMATS[type]
    unit, top = format.smallest_normal, 2 * format.bias + 1
    if not _below(chance, 5):
        special = (0, 0, format.infinity, format.infinity | 1 + _below(chance, unit - 1), format.one, unit, 1)
        return _pick(chance, (*special, unit - 1, format.largest)) | _pick(chance, (0, format.sign))
    limit = _pick(chance, (-149, -133, -126, -24, -14, -9, -6, 7, 8, 15, 16, 31, 32, 63, 64, 127))
    near = [format.bias + centre + _below(chance, 3) - 1 for centre in (0, 2, limit, limit)]
    exponent = min(max(_pick(chance, (*near, 0, 1, top - 1, _below(chance, top), _below(chance, top))), 0), top - 1)
    step = 1 << _below(chance, format.fraction_bits)
    fraction = _below(chance, unit)
    fraction = _pick(chance, (fraction, fraction, fraction // step * step, unit - step, 0))
    return exponent * unit | fraction | _pick(chance, (0, format.sign))


def _floats(chance, type):
    """Three operands, often such that a sum cancels or a product lies at the edge of the normal range."""
    format, (a, b, c) = FORMATS[type], (_float(chance, type) for _ in range(3))
    x, y, nudge, case = decode(type, a), decode(type, b), _below(chance, 3) - 1, _below(chance, 12)
    if case == 0:
        b = a + nudge ^ _pick(chance, (0, format.sign))
    elif case == 1:
        a, b, c = (format.infinity | _below(chance, 2 * format.sign) if _below(chance, 4) else v for v in (a, b, c))
    elif case == 2 and isfinite(x) and isfinite(y):
        c = encode(type, -Fraction(x) * Fraction(y)) + nudge
    elif case in (3, 4):
        a = format.one - 1 - _below(chance, format.smallest_normal >> _below(chance, format.fraction_bits))
        b = encode(type, Fraction(decode(type, format.smallest_normal)) / Fraction(decode(type, a))) + nudge
        c = _pick(chance, (0, 0, c))
    return [bits % (1 << type.bits) for bits in (a, b, c)]


def _operands(chance, type):
    if not type.is_float:
        return _integers(chance)
    triples = [_floats(chance, type) for _ in range(64 // type.bits)]
    return [sum(triple[at] << index * type.bits for index, triple in enumerate(triples)) for at in range(3)]


@cache
def rows_of(type):
    """ROWS rows in the harness's layout."""
    chance, rows = random.Random(type.label), []
    for _ in range(ROWS):
        a, b, c = _operands(chance, type)
        rows.append([a, b, c, _below(chance, 1 << 64), _below(chance, 128), 0])
    return np.array(rows, np.uint64).view(np.uint32)


def operand_type(text):
    """The type that a form's sources have, as far as choosing rows goes."""
    opcode, *modifiers = text.partition(" ")[0].split(".")
    named = [Ty[name] for modifier in modifiers for name in re.findall(r"^(?:B?F16|F32|F64|E4M3|E5M2)", modifier)]
    if opcode in ("F2F", "F2FP", "F2I", "FRND", "MUFU"):
        return named[-1] if named and named[-1].bits > 8 else Ty.B32 if named else Ty.F32
    if opcode == "FLO":
        return Ty.B32
    type = _SOURCES.get(opcode.removeprefix("V")[0], Ty.B32)
    return Ty.BF16 if type is Ty.F16 and Ty.BF16 in named else type
