"""Tensor-core products, and the loads, stores and transposes that feed them. See `units.operations`."""

import re
from dataclasses import replace
from typing import Literal

from delid.core.evidence import assumed, measured
from delid.sass.instruction import Immediate, Register, RegisterOperand, Word
from delid.sass.ir.primitives import Access, Op, Space, Ty
from delid.sass.isa import operands
from delid.sass.isa.builder import Builder, View
from delid.sass.isa.expr import ALWAYS, NEVER, Expr, make, number, pack, special
from delid.sass.isa.registry import opcode
from delid.sass.units.matrix import WARP, Element, Product
from delid.sass.units.operations import MatrixOperation, Multiply, QuadStep, Rearrange

PROBED = measured("H200, on edge and random matrices; other generations' rounding is as published")
PUBLISHED = assumed("PTX's layouts, and rounding as published in MMA-Sim (arXiv:2511.10909)")

FIRST_SPARE_BARRIER, _FIRST_WARPGROUP_BARRIER = 8, 16
_SHAPE = re.compile(r"(8|16|64)x?(8|(?<=x)\d+(?=x))x?(\d+)")
_DESCRIPTORS = re.compile(r"gdesc\[UR(\d+|Z)\]((?:\.\w+)*)")
_WHOLE_WARP, _ROW_BYTES = 31, 16

_ACCUMULATORS = {element.name: element for element in (Element.F32, Element.F16)}
_WIDE_FLOATS = {element.name: element for element in (Element.BF16, Element.TF32)}
_NARROW_FLOATS = {name: Element[name] for name in ("E4M3", "E5M2", "E3M2", "E2M3", "E2M1")}
_INTEGERS = {name: Element[name] for name in ("S8", "U8", "S4", "U4")}
_ROUNDINGS: dict[str, Literal["RN", "RZ", "RM", "RP"]] = {"RZ": "RZ", "RM": "RM", "RP": "RP"}
_LAYOUTS: dict[str, dict[str, Literal["M88", "MT88", "MT168", "MT1616"]]] = {
    "16": {"M88": "M88", "MT88": "MT88"},
    "8": {"MT168": "MT168", "MT1616": "MT1616"},
}


def _matrix(operation: MatrixOperation, *arguments: Expr) -> list[Expr]:
    return make(Op.MATRIX, Ty.WORDS, *arguments, attr=operation).words(operation.result_words)


def _elements(i: Builder) -> tuple[Element, Element, Element]:
    """Of A, B and C. The opcode's first letter tells the family."""
    match i.opcode[0]:
        case "H":
            factor = i.choice(_WIDE_FLOATS, Element.F16)
            return factor, factor, i.choice(_ACCUMULATORS if factor is Element.F16 else {"F32": Element.F32})
        case "Q" | "O":
            return i.choice(_NARROW_FLOATS), i.choice(_NARROW_FLOATS), i.choice(_ACCUMULATORS)
        case "I":
            return i.choice(_INTEGERS), i.choice(_INTEGERS), Element.S32
        case "B":
            i.require("POPC")
            return Element.B1, Element.B1, Element.S32
    return Element.F64, Element.F64, Element.F64


def _product(i: Builder, heights: tuple[int, ...]) -> Product:
    """From the modifiers. A sparse product's selector is left at zero."""
    shapes = {name: found for name in i.modifiers if (found := _SHAPE.fullmatch(name))}
    if not shapes:
        i.reject(f"shape of {i.opcode}")
    m, n, k = map(int, i.choice(shapes).groups())
    a, b, c = _elements(i)
    product = Product(
        *(min(m, 16), n, k, a, b, c, i.sm),
        selector=0 if a not in (Element.F64, Element.B1) and i.flag("SP") else None,
        saturate=i.opcode[0] == "I" and i.flag("SAT"),
        exclusive_or=a is Element.B1 and i.one_of("AND", "XOR") == "XOR",
        rounding=i.choice(_ROUNDINGS, "RN") if a is Element.F64 else "RN",
    )
    row_bits = (256,) if m == 64 else (256, 512, 1024) if a is Element.F64 else (128, 256)
    fits = n in (range(8, 257, 8) if m == 64 else (8,)) and k * a.bits / (1 + product.sparse) in row_bits
    if m not in heights or a.bits != b.bits or not fits or (m == 8 and (product.sparse or c.name in _ACCUMULATORS)):
        i.reject(f"shape {m}x{n}x{k} of {i.opcode}")
    return product


def _run(first: Register, count: int) -> list[Expr]:
    return [operands.read(first.after(index)) for index in range(count)]


def _factor(i: Builder, product: Product, count: int, order: str) -> tuple[list[Expr], bool]:
    """A run of registers, and whether it is negated."""
    operand, _ = i.suffixed(order)
    if not isinstance(operand, RegisterOperand) or operand.register.file != "R":
        i.reject_operand()
    negated = operand.negated and product.c.name in _ACCUMULATORS
    if operand != RegisterOperand(operand.register, negated=negated):
        i.reject_operand()
    return _run(operand.register, count), negated


def _sparsity(i: Builder, product: Product) -> tuple[Product, list[Expr]]:
    if not product.sparse:
        return product, []
    metadata, selector = i.words(1), i.integer() if i.next_is(Immediate) else 0
    if selector not in range(product.selectors):
        i.reject_operand()
    return replace(product, selector=selector), metadata


@opcode("HMMA", "IMMA", "DMMA", "BMMA", evidence=PROBED)
def multiply(i: Builder) -> None:
    """Multiply matrices held by the warp and add a third: floats (HMMA), integers, doubles or single bits."""
    if i.opcode == "HMMA" and i.flag("884"):
        _quad_step(i)
        return
    product, d = _product(i, (8, 16)), i.register("R")
    a, negate_a = _factor(i, product, product.a_registers, "ROW")
    b, negate_b = _factor(i, product, product.b_registers, "COL")
    c = i.words(product.c_registers)
    product, metadata = _sparsity(i, replace(product, negate=negate_a != negate_b))
    i.write_words(d, _matrix(Multiply(product), *a, *b, *c, *metadata))


@opcode("QMMA", "OMMA", evidence=PUBLISHED)
def multiply_narrow_floats(i: Builder) -> None:
    """Multiply matrices of 8-, 6- or 4-bit floats held by the warp and add a third; with SF, scale blocks of them."""
    if not i.flag("SF"):
        if i.opcode == "OMMA":
            i.reject("form of OMMA without SF")
        multiply(i)
        return
    i.one_of("16832", "16864", "168128")
    _elements(i)
    i.one_of("E8", "UE4M3")
    i.one_of("1X", "2X", "4X", default="")
    sparse, d = i.flag("SP"), i.register("R")
    read = [*i.words(4), *i.words(4 if sparse else 2), *i.words(4)]
    while i.operands:
        read.append(i.source())
    i.write_words(d, make(Op.UNMODELLED, Ty.WORDS, *read, attr="a block-scaled matrix product").words(4))


def _quad_step(i: Builder) -> None:
    d_element, c_element = i.choice(_ACCUMULATORS), i.choice(_ACCUMULATORS)
    if c_element.bits > d_element.bits:
        i.reject("form of HMMA.884 that narrows its accumulator")
    step = i.choice({f"STEP{step}": step for step in range(d_element.bits // 8)})
    d, factors, orders = i.register("R"), [], []
    for _ in "AB":
        operand, order = i.suffixed("ROW", "COL")
        if order is None or not isinstance(operand, RegisterOperand) or operand != RegisterOperand(operand.register):
            i.reject_operand()
        factors += _run(operand.register, 2)
        orders.append(order)
    operation = QuadStep(step, orders[0] == "ROW", orders[1] == "COL", c_element, d_element, i.sm)
    i.write_words(d, _matrix(operation, *factors, *i.words(2)))


@opcode("HGMMA", "QGMMA", "IGMMA", "BGMMA", evidence=PROBED)
def multiply_in_warpgroup(i: Builder) -> None:
    """Start a product of 64 rows by four warps. B is read from shared memory, and A from there or from registers."""
    product, d = _product(i, (64,)), i.register("R")
    a, negate = ([], False) if i.next_is(Word) else _factor(i, product, product.a_registers, "ROW")
    first, flags = _descriptors(i, product, "B" if a else "AB")
    c, accumulate = i.words(product.c_registers), i.predicate(ALWAYS)
    product, metadata = _sparsity(i, replace(product, negate=negate ^ ("negA" in flags) ^ ("negB" in flags)))
    if i.next_is(Word):
        i.word("gsb0")
    operation = Multiply(product, True, not a, "tnspA" in flags, "tnspB" in flags)
    factors = (*(a or _run(first, 2)), *_run(first.after(2), 2))
    i.write_words(d, _matrix(operation, *factors, *c, *metadata, accumulate.resize(Ty.B32)))


def _descriptors(i: Builder, product: Product, matrices: str) -> tuple[Register, set[str]]:
    """The first of four uniform registers, two for A and two for B, and what is to be done to the matrices."""
    found = _DESCRIPTORS.fullmatch(i.take_a(Word).text) or i.reject_operand()
    treatments = (["neg"] if product.a.is_float else []) + (["tnsp"] if product.a.bits == 16 else [])
    flags = set(found[2].split(".")[1:])
    if not flags <= {treatment + matrix for treatment in treatments for matrix in matrices}:
        i.reject_operand()
    return Register("UR", None if found[1] == "Z" else int(found[1])), flags


@opcode("WARPGROUP", evidence=PROBED)
def order_warpgroup(i: Builder) -> None:
    """Hand registers to the next products (ARRIVE), wait for products (DEPBAR), or for the other warps (WAIT)."""
    action = i.one_of("ARRIVE", "DEPBAR", "WAIT")
    if action == "ARRIVE":
        return
    if action == "DEPBAR":
        # Each warp does its share when it issues it, so the product is finished once all four are here.
        i.require("LE")
        i.word("gsb0")
        i.integer()
    # Source code has only the named barriers to wait with, and takes the upper ones.
    first = FIRST_SPARE_BARRIER if action == "WAIT" and i.view is not View.MACHINE else _FIRST_WARPGROUP_BARRIER
    i.act(Op.BARRIER, (special("SR_WARPID") >> 2) + first, number(4 * WARP), NEVER, attr="sync")


def _from_lane(value: Expr, lane: Expr) -> Expr:
    return make(Op.SHUFFLE, Ty.B32, value, lane, number(_WHOLE_WARP), attr="idx")


def _rearrangement(i: Builder) -> Rearrange:
    layout = i.choice(i.choice(_LAYOUTS))
    words = i.choice({"2": 2} if layout == "MT1616" else {"2": 2, "4": 4}, 1) * (2 if layout == "MT1616" else 1)
    return Rearrange(layout, words)


def _share_of_rows(i: Builder, words: int) -> tuple[Expr, Access]:
    """The first lanes each name a row of 16 bytes. All the lanes share those rows out evenly, in order."""
    (address, offset), lane = i.address(), special("SR_LANEID")
    if i.view is not View.MACHINE:
        # To the source, each lane names its row, and the instruction does the rest.
        return address, Access(Space.SHARED, _ROW_BYTES, offset)
    if words < 4:
        lanes_in_row = 4 // words
        address = _from_lane(address, lane >> lanes_in_row.bit_length() - 1) + (lane & lanes_in_row - 1) * (4 * words)
    return address, Access(Space.SHARED, 4 * words, offset)


@opcode("LDSM", evidence=PROBED)
def load_matrices(i: Builder) -> None:
    """Load one, two or four small matrices from shared memory as fragments. MT transposes them."""
    d = i.register("R")
    if i.one_of("U4x16P64TO8", "U6x16P32TO8", default=""):
        words = i.choice({"M816": 1, "MT1616": 2}) * i.choice({"2": 2, "4": 4}, 1)
        loaded = make(Op.UNMODELLED, Ty.WORDS, i.address()[0], attr="a load of packed 4- or 6-bit matrices")
        i.write_words(d, loaded.words(words))
        return
    operation = _rearrangement(i)
    address, access = _share_of_rows(i, operation.words)
    i.write_words(d, _matrix(operation, *make(Op.LOAD, Ty.WORDS, address, attr=access).words(operation.words)))


@opcode("STSM", evidence=PROBED)
def store_matrices(i: Builder) -> None:
    """Store one, two or four fragments to shared memory as small matrices. MT transposes them."""
    operation = replace(_rearrangement(i), to_rows=True)
    address, access = _share_of_rows(i, operation.words)
    i.act(Op.STORE, address, *_matrix(operation, *i.words(operation.words)), attr=access)


@opcode("MOVM", evidence=PROBED)
def move_matrix(i: Builder) -> None:
    """Transpose an 8×8 fragment of 16-bit elements, or widen a fragment of 4-bit integers to 8 bits."""
    d, source = i.register("R"), i.source()
    if not i.flag("U4TO8"):
        i.require("16", "MT88")
        i.write_words(d, _matrix(Rearrange("MT88", 1), source))
        return
    i.require("M832")
    lane = special("SR_LANEID")
    for index in range(2):
        nibbles = _from_lane(source, (lane & 28) + (lane >> 1 & 1) + 2 * index) >> (lane & 1) * 16
        i.write(d.after(index), pack(*((nibbles >> 4 * place & 15).resize(Ty.B8) for place in range(4))))
