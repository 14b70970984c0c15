"""Logic, shifts and bit fields."""

from delid.sass.ir.primitives import Op, Ty
from delid.sass.isa.builder import Builder
from delid.sass.isa.expr import NEVER, Expr, lookup, make, number, pack
from delid.sass.isa.integer import TYPES
from delid.sass.isa.registry import RECORDED, opcode

_SHIFT_TYPES = {name: TYPES[name] for name in ("S32", "U32", "S64", "U64")}
# Each mode of PRMT is four ordinary selectors, of which the operand's low two bits choose one.
_PERMUTE_MODES = {
    "F4E": 0x6543_5432_4321_3210,
    "B4E": 0x0123_7012_6701_5670,
    "RC8": 0x3333_2222_1111_0000,
    "ECL": 0x3333_3222_3211_3210,
    "ECR": 0x3210_2210_1110_0000,
    "RC16": 0x3232_1010_3232_1010,
}


@opcode("LOP3", "ULOP3", evidence=RECORDED)
def logic(i: Builder) -> None:
    """Any bitwise function of three integers, given by its truth table."""
    i.require("LUT")
    p, d, inputs = i.predicate_output(), i.register(), i.sources(3)
    result, other = lookup(i.integer(), *inputs), i.predicate(NEVER)
    i.write(d, result)
    i.write(p, result.compare("ne", 0) & other if i.flag("PAND") else result.compare("ne", 0) | other)


@opcode("PLOP3", "UPLOP3", evidence=RECORDED)
def predicate_logic(i: Builder) -> None:
    """Any function of three predicates, given by its truth table."""
    i.require("LUT")
    outputs, inputs = [i.register("P", "UP"), i.register("P", "UP")], i.sources(3, Ty.PRED)
    for output in outputs:
        i.write(output, lookup(i.integer(), *inputs))


@opcode("SHF", "USHF", evidence=RECORDED)
def funnel_shift(i: Builder) -> None:
    """Shift a pair of registers, and keep one half."""
    left, upper = i.choice({"L": True, "R": False}), i.flag("HI")
    type, signed = i.choice(_SHIFT_TYPES)
    d, (low, count, high) = i.register(), i.sources(3)
    wraps = i.flag("W")
    if wraps:
        count &= type.bits - 1
    if left != upper:
        # No bits cross from the other half.
        i.write(d, low << count if left else high.shift_right(count, signed))
        return
    if type is Ty.B32 and not wraps:
        count = count.minimum(32)
    i.write(d, (pack(low, high) << count).high if left else pack(low, high).shift_right(count, signed).low)


@opcode("PRMT", "UPRMT", evidence=RECORDED)
def permute(i: Builder) -> None:
    """Pick four of the eight bytes of two registers."""
    d, (a, selector, b) = i.register(), i.sources(3)
    if selectors := i.choice(_PERMUTE_MODES, 0):
        selector = (number(selectors, Ty.B64) >> (selector & 3) * 16).low
    i.write(d, make(Op.PERMUTE, Ty.B32, a, b, selector))


@opcode("POPC", "UPOPC", evidence=RECORDED)
def population_count(i: Builder) -> None:
    """Count the bits that are set."""
    i.write(i.register(), make(Op.POPCOUNT, Ty.B32, i.source()))


@opcode("BREV", "UBREV", evidence=RECORDED)
def reverse(i: Builder) -> None:
    """Reverse the order of the bits."""
    i.write(i.register(), make(Op.REVERSE_BITS, Ty.B32, i.source()))


@opcode("FLO", "UFLO", evidence=RECORDED)
def find_leading_one(i: Builder) -> None:
    """The position of the highest bit that is set, or -1."""
    d, found, a = i.register(), i.predicate_output(), i.source()
    if not i.flag("U32"):
        a ^= a.shift_right(31, signed=True)
    zeros = make(Op.LEADING_ZEROS, Ty.B32, a)
    i.write(d, a.compare("ne", 0).select(zeros, -1) if i.flag("SH") else 31 - zeros)
    i.write(found, a.compare("ne", 0))


def _low_bits(count: Expr) -> Expr:
    return ~(number(-1) << count)


@opcode("BMSK", "UBMSK", evidence=RECORDED)
def bit_mask(i: Builder) -> None:
    """A run of ones, from its position and length."""
    limit = 31 if i.flag("W") else -1
    d, (position, length) = i.register(), i.sources(2)
    i.write(d, _low_bits(length & limit) << (position & limit))


@opcode("SGXT", "USGXT", evidence=RECORDED)
def extend(i: Builder) -> None:
    """Keep some low bits, and extend them with their sign or with zeros."""
    d, (a, length) = i.register(), i.sources(2)
    length = length & 31 if i.flag("W") else length.minimum(32)
    if i.flag("U32"):
        i.write(d, a & _low_bits(length))
    else:
        i.write(d, (a << 32 - length).shift_right(32 - length, signed=True))
