"""What a module needs of a cubin or a listing."""

from collections.abc import Sequence
from typing import Protocol

from delid.sass.code import KernelCode
from delid.sass.names import Signature


class Unit(Protocol):
    @property
    def symbols(self) -> Sequence[str]:
        """Of its kernels, in file order."""

    @property
    def arch(self) -> str: ...

    def signature(self, symbol: str) -> Signature: ...

    def fingerprint(self, symbol: str) -> bytes:
        """Equal for two copies of one kernel."""

    def prepare(self, symbols: Sequence[str]) -> None:
        """Do in one go the work that these kernels share."""

    def load(self, symbol: str) -> KernelCode: ...
