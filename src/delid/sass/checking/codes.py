"""The stable code of every finding on a kernel, and choosing among them."""

from collections.abc import Iterable
from dataclasses import dataclass

from delid.core.errors import InputError

CODES = {
    "accidental-fp64": "Single-precision values take a detour through double precision.",
    "scalar-access": "Neighbouring loads or stores could be one wide access.",
    "register-spill": "Registers are spilled to local memory.",
    "local-array": "An array lives in local memory.",
    "local-parameter": "A kernel parameter is copied to local memory.",
    "block-too-large": "The kernel cannot be launched with this many threads in a block.",
    "block-size-limit": "The kernel's registers allow fewer than 1024 threads in a block.",
    "unknown-instruction": "Part of the kernel could not be analysed.",
    # These need a run.
    "out-of-bounds": "An access lies outside its buffer.",
    "misaligned-access": "An address is not a multiple of the access's size.",
    "index-overflow": "A 32-bit index wrapped around.",
    "shared-race": "Two threads use the same shared memory with no barrier between them.",
    "uninitialised-shared-read": "Shared memory is read before it is written.",
    "divergent-barrier": "Only some threads reach a barrier.",
    "not-finite": "A NaN or an infinity is made and stored.",
    "deadlock": "No thread can go on.",
    "assertion-failed": "A device assertion failed.",
    "bad-free": "A pointer is freed that was not allocated.",
    "bad-jump": "A jump leads to no instruction.",
    "bad-barrier": "A barrier's number is out of range.",
    "timeout": "The kernel ran past its time limit.",
}


@dataclass(frozen=True)
class Selection:
    """With nothing selected, all that is not ignored."""

    selected: frozenset[str] = frozenset()
    ignored: frozenset[str] = frozenset()

    @classmethod
    def of(cls, select: Iterable[str], ignore: Iterable[str]) -> "Selection":
        """Each item is a code, or several with commas between them."""
        return cls(_codes(select), _codes(ignore))

    def __contains__(self, code: str) -> bool:
        return code not in self.ignored and (code in self.selected or not self.selected)


def _codes(items: Iterable[str]) -> frozenset[str]:
    lists = [items] if isinstance(items, str) else items
    codes = frozenset(code.strip() for item in lists for code in item.split(",")) - {""}
    if unknown := codes - CODES.keys():
        raise InputError(f"no finding has the code `{min(unknown)}`. The codes are: {', '.join(CODES)}")
    return codes
