"""The parameters of a listed kernel, from its mangled name or from how it reads constant bank 0."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

from delid.sass.code import Parameter
from delid.sass.instruction import Address, Constant, Instruction, Operand, Register, RegisterOperand

_SCALAR_BYTES = {
    **dict.fromkeys(("bool", "char", "signed char", "unsigned char", "__nv_fp8_e4m3", "__nv_fp8_e5m2"), 1),
    **dict.fromkeys(("short", "unsigned short", "__half", "__nv_bfloat16"), 2),
    **dict.fromkeys(("int", "unsigned int", "float", "__half2", "__nv_bfloat162"), 4),
    **dict.fromkeys(("long", "unsigned long", "long long", "unsigned long long", "double", "float2", "int2"), 8),
    **dict.fromkeys(("float4", "int4", "uint4", "double2"), 16),
}
_MOST_PARAMETER_BYTES = 32764
_LOADS = ("LDC", "ULDC", "LDCU")
_MOVES = (*_LOADS, "MOV", "UMOV", "R2UR")
_LOAD_BYTES = {"U8": 1, "S8": 1, "U16": 2, "S16": 2, "64": 8, "128": 16}
_ON_DOUBLES = ("DADD", "DMUL", "DFMA", "DSETP")
_Words = frozenset[int]


def from_types(types: Sequence[str], start: int, instructions: Sequence[Instruction]) -> tuple[Parameter, ...] | None:
    """None if a type's size is unknown, or the code reads beyond them."""
    parameters, end = [], 0
    for name in types:
        size = 8 if name.endswith(("*", "&")) or "(*)" in name else _SCALAR_BYTES.get(name)
        if size is None:
            return None
        end += -end % size
        parameters.append(Parameter(start + end, size, type=name))
        end += size
    return None if any(offset >= start + end for offset in _reads(instructions, start)) else tuple(parameters)


def from_reads(instructions: Sequence[Instruction], start: int) -> tuple[Parameter, ...]:
    """One for each word that is read, or pair of words that is used as one value. Others fill what is never read."""
    reads, upper_halves = _reads(instructions, start), _upper_halves(instructions)
    parameters: list[Parameter] = []
    end = start
    for offset in sorted(reads):
        is_pair = offset % 8 == 0 and offset + 4 in upper_halves
        if offset < end:
            continue
        size = 8 if is_pair else reads[offset]
        parameters += _unread(end, offset, size)
        parameters.append(Parameter(offset, size))
        end = offset + size
    return tuple(parameters)


def _unread(end: int, offset: int, next_size: int) -> Iterator[Parameter]:
    while end + -end % next_size < offset and (end := end + -end % 4) + 4 <= offset:
        size = 8 if end % 8 == 0 and end + 8 <= offset else 4
        if end % 8 == 0 or offset - end < 12:
            yield Parameter(end, size)
        end += size


def _reads(instructions: Sequence[Instruction], start: int) -> dict[int, int]:
    """The size of the read at each offset, in words at most."""
    reads: dict[int, int] = {}
    for instruction in instructions:
        for index, operand in enumerate(instruction.operands):
            offset = _bank_0_offset(operand)
            if offset is not None and start <= offset < start + _MOST_PARAMETER_BYTES:
                size = _operand_bytes(instruction, index)
                reads |= {word: min(size, 4) for word in range(offset, offset + size, 4)}
    return reads


def _bank_0_offset(operand: Operand) -> int | None:
    return operand.address.offset % 2**16 if isinstance(operand, Constant) and operand.bank == 0 else None


def _operand_bytes(instruction: Instruction, index: int) -> int:
    if instruction.opcode in _MOVES:
        return next((_LOAD_BYTES[name] for name in instruction.modifiers if name in _LOAD_BYTES), 4)
    return 8 if _is_pair(instruction, index) else 4


def _is_pair(instruction: Instruction, index: int) -> bool:
    modifiers = set(instruction.modifiers)
    if instruction.opcode in ("IMAD", "UIMAD"):
        values = [place for place, operand in enumerate(instruction.operands) if not _is_predicate(operand)]
        return "WIDE" in modifiers and index == values[-1]
    if instruction.opcode in ("IADD", "ISETP", "UISETP", "UIADD3"):
        return bool(modifiers & {"64", "S64", "U64"})
    if instruction.opcode in ("F2F", "F2I", "I2F"):
        return instruction.modifiers[-1:] in (("F64",), ("S64",), ("U64",)) and index > 0
    return instruction.opcode in _ON_DOUBLES


def _is_predicate(operand: Operand) -> bool:
    return isinstance(operand, RegisterOperand) and operand.register.is_predicate


def _upper_halves(instructions: Sequence[Instruction]) -> set[int]:
    """Follows copies of bank 0's words down the listing, to the places that want the upper half of something."""
    held: dict[Register, _Words] = defaultdict(frozenset)

    def words(operand: Operand, step: int) -> _Words:
        if (offset := _bank_0_offset(operand)) is not None:
            return frozenset([offset + 4 * step])
        return held[operand.register.after(step)] if isinstance(operand, RegisterOperand) else frozenset()

    upper: set[int] = set()
    for instruction in instructions:
        takes_carry = bool({"X", "EX"} & set(instruction.modifiers))
        for index, operand in enumerate(instruction.operands):
            if isinstance(operand, Address) and "E" in instruction.modifiers:
                upper.update(*(words(term, 1) for term in operand.terms if "U32" not in term.suffixes))
            elif index and takes_carry:
                upper |= words(operand, 0)
            elif index and _is_pair(instruction, index):
                upper |= words(operand, 1)
        target = instruction.operands[0] if instruction.operands else None
        if isinstance(target, RegisterOperand) and target.register.number is not None:
            is_move = instruction.opcode in _MOVES or "MOV" in instruction.modifiers
            steps = range(max(_operand_bytes(instruction, 0) // 4, 1))
            copied = [words(instruction.operands[-1], step) if is_move else frozenset() for step in steps]
            held.update({target.register.after(step): value for step, value in enumerate(copied)})
    return upper
