"""Moves and selections, within and between the register files."""

from delid.sass.instruction import Immediate, Register, Word
from delid.sass.ir.primitives import Op, Ty
from delid.sass.isa.builder import Builder
from delid.sass.isa.expr import Expr, make, number, special
from delid.sass.isa.operands import read
from delid.sass.isa.registry import COMPILED, RECORDED, opcode
from delid.sass.isa.specials import SPECIAL_REGISTERS

_BYTES = {f"B{index}": index for index in range(4)}
_PREDICATES = 7
# The last convergence barrier, which compilers never reach, stands in for the return-address register.
_SPARE = Register("B", 15)


@opcode("MOV", "UMOV", "MOV32I", "MOV64IUR", evidence=RECORDED)
def move(i: Builder) -> None:
    """Copy a value."""
    i.hints("SPILL")
    i.write(i.register(), i.source(Ty.B64 if i.flag("64") or i.opcode == "MOV64IUR" else Ty.B32))
    if i.next_is(Immediate) and i.integer() != 0xF:
        i.reject_operand()


@opcode("SEL", "USEL", evidence=RECORDED)
def select(i: Builder) -> None:
    """The first value if the predicate is true, else the second."""
    d, (a, b) = i.register(), i.sources(2, Ty.B64 if i.flag("64") else Ty.B32)
    i.write(d, i.predicate().select(a, b))


def _special(i: Builder, name: str) -> Expr:
    if name == "SRZ":
        return number(0)
    return special(name) if name in SPECIAL_REGISTERS else i.reject(f"special register {name}")


@opcode("S2R", "S2UR", evidence=RECORDED)
def read_special(i: Builder) -> None:
    """Read a special register."""
    i.write(i.register(), _special(i, i.take_a(Word).text))


@opcode("CS2R", "CS2UR", evidence=RECORDED)
def read_special_pair(i: Builder) -> None:
    """Read a clock, or set two registers to zero."""
    d, name = i.register(), i.take_a(Word).text
    names = [name] if i.flag("32") else [name, name.removesuffix("LO") + "HI" if name != "SRZ" else name]
    i.write_words(d, [_special(i, each) for each in names])


@opcode("RPCMOV", evidence=COMPILED)
def move_spare(i: Builder) -> None:
    """Park a value in the return-address register, or fetch it back."""
    i.require("32")
    if i.next_is(Word):
        i.word("Rpc.LO", "RPC.LO")
        i.write(_SPARE, i.source())
    else:
        i.write(i.register(), read(_SPARE))
        i.word("Rpc.LO", "RPC.LO")


def _predicate_file(i: Builder) -> list[Register]:
    file = i.word("PR", "UPR").removesuffix("R")
    return [Register(file, index) for index in range(_PREDICATES)]


@opcode("P2R", "UP2UR", evidence=RECORDED)
def predicates_to_register(i: Builder) -> None:
    """Copy the predicates that a mask chooses into the bits of one byte."""
    shift, d, predicates = 8 * i.choice(_BYTES, 0), i.register(), _predicate_file(i)
    a, mask = i.source(), i.source() & 0xFF
    bits = number(0)
    for index, predicate in enumerate(predicates):
        bits |= read(predicate).select(mask & 1 << index, 0)
    i.write(d, a & ~(mask << shift) | bits << shift)


@opcode("R2P", "UR2UP", evidence=RECORDED)
def register_to_predicates(i: Builder) -> None:
    """Set the predicates that a mask chooses from the bits of one byte."""
    predicates, (operand, byte) = _predicate_file(i), i.suffixed(*_BYTES)
    a, mask = i.value(operand), i.source()
    for index, predicate in enumerate(predicates):
        if mask.bit(index).constant != 0:
            i.write(predicate, mask.bit(index).select(a.bit(8 * _BYTES[byte or "B0"] + index), read(predicate)))


@opcode("R2UR", evidence=RECORDED)
def to_uniform(i: Builder) -> None:
    """Copy the first active lane's value to a uniform register, and tell which lanes hold another."""
    i.hints("BROADCAST", "FILL")
    differs, d, a = i.predicate_output(), i.register("UR"), i.source()
    first = make(Op.REDUCE, Ty.B32, a, attr="first")
    i.write(d, first)
    i.write(differs, a.compare("ne", first) | (read(differs) if i.flag("OR") else 0))
