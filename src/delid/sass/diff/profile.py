"""What is compared of a kernel. A baseline keeps all of it but the instructions."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Protocol, TypeGuard

from delid.sass.code import KernelCode
from delid.sass.diff.constants import Constants
from delid.sass.diff.meaning import Meaning, meaning_of
from delid.sass.diff.terms import digest_of
from delid.sass.instruction import Constant, Instruction, Label, Operand

_ACCESSES = {
    "LDG": "global loads",
    "STG": "global stores",
    "LDS": "shared loads",
    "STS": "shared stores",
    "LDL": "local loads",
    "STL": "local stores",
    "LD": "generic loads",
    "ST": "generic stores",
    "LDGSTS": "asynchronous copies",
}
_WIDTHS = {"U8": 1, "S8": 1, "U16": 2, "S16": 2, "64": 8, "128": 16, "256": 32}


@dataclass(frozen=True)
class Figures:
    resources: Mapping[str, int]
    """Registers, spills and shared memory, as far as the file states them."""
    accesses: Mapping[str, int]
    """Instructions by kind and width, such as `16-byte global loads`."""
    mix: Mapping[str, int]
    """Instructions by opcode, without the padding."""
    interface: Mapping[str, str]
    """What a launch has to agree with."""


class Profile(Protocol):
    @property
    def arch(self) -> str: ...

    @property
    def exact(self) -> str:
        """A digest of the instructions as they stand, and of the data that they read."""

    @property
    def digest(self) -> str:
        """A digest of the meaning."""

    @property
    def figures(self) -> Figures: ...


class CodeProfile:
    """`with_data` is false beside a listing, which has no constant banks, globals or encodings to compare."""

    def __init__(self, code: KernelCode, with_data: bool = True) -> None:
        self.code, self.arch, self._with_data = code, code.arch, with_data

    @cached_property
    def meaning(self) -> Meaning:
        return meaning_of(self.code, self._with_data)

    @property
    def digest(self) -> str:
        return self.meaning.digest.hex()

    @cached_property
    def exact(self) -> str:
        instructions, constants = self.code.instructions, Constants(self.code, self._with_data)
        banks = {each.bank for item in instructions for each in item.operands if type(each) is Constant}
        lines = [constants.whole(bank) for bank in sorted(bank for bank in banks if isinstance(bank, int))]
        return digest_of("\n".join([self.arch, *lines, *map(self._as_it_stands, instructions)])).hex()

    def _as_it_stands(self, item: Instruction) -> str:
        text = item.text
        if "(" in text or "LBB" in text:
            # Labels are numbered through the whole file, so only where they lead counts.
            operands = [each.address if _is_placed(each) else each for each in item.operands]
            text = repr((item.guard, item.opcode, item.modifiers, operands))
        return f"{item.address} {text} {item.branch_targets} {item.encoding if self._with_data else ''}"

    @cached_property
    def figures(self) -> Figures:
        code, body = self.code, _without_padding(self.code.instructions)
        mix = Counter(item.opcode for item in body)
        resources = {
            "instructions": len(body),
            "registers": code.registers,
            "stack bytes": code.stack_bytes,
            "spills and other local stores": mix["STL"],
            "shared bytes": code.shared_bytes,
        }
        accesses = Counter(f"{_width(item)}-byte {_ACCESSES[item.opcode]}" for item in body if item.opcode in _ACCESSES)
        stated = {name: value for name, value in resources.items() if value is not None}
        return Figures(stated, dict(sorted(accesses.items())), dict(sorted(mix.items())), _interface(code))


def _is_placed(operand: Operand) -> TypeGuard[Label]:
    return isinstance(operand, Label) and operand.address is not None


def _without_padding(instructions: tuple[Instruction, ...]) -> list[Instruction]:
    body = [item for item in instructions if item.opcode != "NOP"]
    ends_with_spin = len(body) > 1 and body[-1].opcode == "BRA" and body[-2].opcode in ("EXIT", "RET", "BRA")
    return body[:-1] if ends_with_spin and not body[-2].guard else body


def _width(item: Instruction) -> int:
    return next((_WIDTHS[name] for name in item.modifiers if name in _WIDTHS), 4)


def _interface(code: KernelCode) -> dict[str, str]:
    if code.from_listing:
        return {}
    reserved = 1024 if code.sm >= 90 else 0
    return {
        "parameter sizes": str([parameter.size for parameter in code.parameters]),
        "static shared bytes": str(max((code.shared_bytes or 0) - reserved, 0)),
        "launch bounds": str(code.max_threads or "none"),
        "required block": str(code.required_block or "none"),
        "cluster": str(code.cluster or "none"),
    }
