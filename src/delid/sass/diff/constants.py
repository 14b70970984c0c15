"""What a word of constant memory stands for, wherever the compiler has put it."""

import re
from functools import cached_property

from delid.sass.abi import USER_BANK, driver_bank
from delid.sass.code import Data, KernelCode, Relocation
from delid.sass.diff.terms import digest_of
from delid.sass.names import demangled

DESCRIPTOR = "global_descriptor"
_PER_BUILD = re.compile(r"_INTERNAL_\w+::|(?:_V_\d+_SM_\w+|(?:CUB|THRUST)_\d+\w*_NS)::|(?<=^\$str)\$\d+$")


def stable_name(name: str) -> str:
    """Without the parts that change with the file's path, the architecture or a library's version."""
    return _PER_BUILD.sub("", name)


class Constants:
    def __init__(self, code: KernelCode, with_data: bool) -> None:
        self._code, self._driver = code, driver_bank(code.sm)
        self._banks = {**code.module.constant_banks, **code.constant_banks} if with_data else {}
        self._fields = {offset: name for name, offset in self._driver.fields.items()}
        self._whole: dict[int, str] = {}

    def word(self, bank: int, offset: int, size: int) -> str | int:
        """A description, or the bits where they cannot change."""
        name = self._word(bank, offset, size)
        return name if size == 4 or isinstance(name, int) else f"{name}, {size} bytes"

    def whole(self, bank: int) -> str:
        """For a read at a computed offset."""
        if bank not in self._whole:
            data = self._banks.get(bank)
            variables = [f"{stable_name(demangled(v.name))}@{v.offset}" for v in self._code.module.constant_variables]
            held = digest_of(f"{self._contents(data, set())} {variables * (bank == USER_BANK)}").hex() if data else ""
            self._whole[bank] = f"c[{bank:#x}] {held} {self._driver.first_parameter * (bank == 0)}"
        return self._whole[bank]

    def _word(self, bank: int, offset: int, size: int) -> str | int:
        place = f"c[{bank:#x}][{offset:#x}]"
        if bank == 0:
            return self._driver_word(offset) or place
        if bank not in self._banks:
            return place
        if relocation := self._relocations.get((bank, offset)):
            return f"&{self._symbol(relocation, set())}" + ".high" * (offset > relocation.offset)
        bits = int.from_bytes(self._banks[bank].initial[offset : offset + size], "little")
        if bank != USER_BANK:
            return bits
        for variable in self._code.module.constant_variables:
            if 0 <= offset - variable.offset < variable.size:
                place = f"{stable_name(demangled(variable.name))}+{offset - variable.offset:#x}"
        return f"{place}, at first {bits:#x}"

    def _driver_word(self, offset: int) -> str | None:
        if offset >= self._driver.first_parameter:
            return f"parameters+{offset - self._driver.first_parameter:#x}"
        return DESCRIPTOR if self._fields.get(offset - 4) == DESCRIPTOR else self._fields.get(offset)

    @cached_property
    def _relocations(self) -> dict[tuple[int, int], Relocation]:
        entries = ((bank, entry) for bank, data in self._banks.items() for entry in data.relocations)
        return {(bank, entry.offset + half): entry for bank, entry in entries for half in range(0, entry.size, 4)}

    def _symbol(self, relocation: Relocation, seen: set[str]) -> str:
        name = stable_name(demangled(relocation.symbol)) + (f"{relocation.addend:+#x}" if relocation.addend else "")
        data = self._code.module.globals.get(relocation.symbol)
        if data is None or relocation.symbol in seen:
            return name
        seen.add(relocation.symbol)
        return f"{name} (contents {self._contents(data, seen)})"

    def _contents(self, data: Data, seen: set[str]) -> str:
        pointers = [(entry.offset, self._symbol(entry, seen)) for entry in data.relocations]
        return digest_of(f"{data.size} {pointers}", [data.initial.rstrip(b"\0")]).hex()[:16]
