"""What a module needs of a cubin or a listing."""

from collections.abc import Sequence
from typing import Protocol

from delid.sass.code import KernelCode


class Unit(Protocol):
    @property
    def symbols(self) -> Sequence[str]:
        """Of its kernels, in file order."""

    def arch_of(self, symbol: str) -> str: ...

    def prepare(self, symbols: Sequence[str]) -> None:
        """Do in one go the work that these kernels share."""

    def load(self, symbol: str) -> KernelCode: ...
