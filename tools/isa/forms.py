"""Find the forms of the arithmetic opcodes, by varying modifier bits and asking nvdisasm what they mean.

The forms chosen for an opcode hold every pair of its modifiers that the search meets, and every sign and suffix of
each operand. The search takes most of a minute, so its result is kept in a file beside this one.
"""

import itertools
import random
import re
from pathlib import Path

from tools.isa import encoding
from tools.isa.harness import REGISTERS

OPCODES = (
    *("MOV", "SEL", "P2R", "R2P", "IADD", "IADD3", "IMAD", "LEA", "IABS", "ISETP", "IDP", "LOP3", "PLOP3", "SHF"),
    *("PRMT", "POPC", "BREV", "FLO", "BMSK", "SGXT", "VIADD", "VIMNMX", "VIMNMX3", "VIADDMNMX", "VABSDIFF"),
    *("VABSDIFF4", "FADD", "FMUL", "FFMA", "FMNMX", "FMNMX3", "FSEL", "FSET", "FSETP", "FCHK", "MUFU", "DADD", "DMUL"),
    *("DFMA", "DSETP", "HADD2", "HMUL2", "HFMA2", "HMNMX2", "VHMNMX", "HSET2", "HSETP2", "I2F", "I2FP", "F2I", "FRND"),
    *("F2F", "F2FP", "I2I", "I2IP", "F2IP"),
)
_WITH_REGISTERS, _WITH_IMMEDIATE = range(0x200, 0x400), (*range(0x400, 0x600), *range(0x800, 0xA00))
_MODIFIERS, _IMMEDIATE = (72, 19), (32, 32)
_PREDICATE_OUTPUTS = (81, 3), (84, 3)
# The chip refuses these opcodes unless the predicates that they do not use are constant.
_STRICT, _PREDICATE_BITS = ("IMAD", "LEA", "VIMNMX"), range(81, 91)
_MODIFIER_BITS = (*range(58, 64), *range(72, 91))
_SEEDS_PER_NUMBER, _ROUNDS, _MUTANTS = 24, 7, 14
_UNFIT = re.compile(r"\bU[RP]|c\[|(P\d), \1,")


def opcode_of(text):
    return re.match(r"\w+", text)[0]


def is_ambiguous(word, text):
    """With its first carry dropped, IADD3 prints the second as if it were the first. Compilers never do that."""
    first, second = (encoding.field(word, place) for place in _PREDICATE_OUTPUTS)
    return opcode_of(text) == "IADD3" and first == encoding.ALWAYS != second


def _traits(word, text):
    mnemonic, _, operands = text.partition(" ")
    number, modifiers = encoding.field(word, encoding.OPCODE), list(enumerate(mnemonic.split(".")))
    shapes = [re.sub(r"(?<=[RP])\d+|^-?\d.*", "", operand) for operand in operands.split(", ")]
    if number not in _WITH_REGISTERS:
        return {(number, "BF16" in text), *((number, shape) for shape in shapes)}
    pairs = [*itertools.combinations(modifiers, 2), *enumerate(shapes), len(shapes)]
    return {(number, trait) for trait in pairs}


def _seeds(chance):
    for number in (*_WITH_REGISTERS, *_WITH_IMMEDIATE):
        word = encoding.with_fields(encoding.patient(number), REGISTERS)
        if number in _WITH_IMMEDIATE:
            word = encoding.with_fields(word, {_IMMEDIATE: 0x3FC5BD12})
        for attempt in range(_SEEDS_PER_NUMBER):
            bits = chance.getrandbits(19) & chance.getrandbits(19) if attempt else 0
            yield encoding.with_fields(word, {_MODIFIERS: bits})


def _mutant(word, chance):
    for bit in chance.sample(_MODIFIER_BITS, chance.randint(1, 4)):
        word ^= 1 << bit
    return word


def _without_idle_bits(forms, sm):
    """Bits that nvdisasm ignores might still mean something to the chip. They get the values that compilers use."""
    texts = encoding.disassemble([word ^ 1 << bit for word in forms for bit in _MODIFIER_BITS], sm)
    tidied = []
    for word, text in forms.items():
        idle = [bit for bit in _MODIFIER_BITS if texts.get(word ^ 1 << bit) == text]
        ones = [bit for bit in idle if bit in _PREDICATE_BITS and opcode_of(text) in _STRICT]
        tidied.append(encoding.with_fields(word, {(bit, 1): int(bit in ones) for bit in idle}))
    return encoding.disassemble(tidied, sm)


def find_forms(sm):
    """Encoding to text."""
    chance, forms, covered = random.Random(sm), {}, set()
    candidates = list(_seeds(chance))
    for _ in range(_ROUNDS):
        for word, text in encoding.disassemble(candidates, sm).items():
            fits = opcode_of(text) in OPCODES and not _UNFIT.search(text) and not is_ambiguous(word, text)
            if fits and (new := _traits(word, text) - covered):
                forms[word] = text
                covered |= new
        candidates = [_mutant(word, chance) for word in forms for _ in range(_MUTANTS)]
    return dict(sorted(_without_idle_bits(forms, sm).items(), key=lambda form: form[1]))


def forms_of(sm):
    """Encoding to text. Delete the file to search again."""
    path = Path(__file__).with_name(f"forms_sm{sm}.txt")
    if not path.exists():
        path.write_text("".join(f"{word:032x} {text}\n" for word, text in find_forms(sm).items()))
    return {int(line[:32], 16): line[33:] for line in path.read_text().splitlines()}
