"""Choosing findings by their codes."""

from collections.abc import Collection, Iterable
from dataclasses import dataclass

from delid.core.errors import InputError


@dataclass(frozen=True)
class Selection:
    """With nothing selected, all that is not ignored."""

    selected: frozenset[str] = frozenset()
    ignored: frozenset[str] = frozenset()

    @classmethod
    def of(cls, select: Iterable[str], ignore: Iterable[str], known: Collection[str]) -> "Selection":
        """Each item is a code, or several with commas between them."""
        return cls(_codes(select, known), _codes(ignore, known))

    def __contains__(self, code: str) -> bool:
        return code not in self.ignored and (code in self.selected or not self.selected)


def _codes(items: Iterable[str], known: Collection[str]) -> frozenset[str]:
    lists = [items] if isinstance(items, str) else items
    codes = frozenset(code.strip() for item in lists for code in item.split(",")) - {""}
    if unknown := codes.difference(known):
        raise InputError(f"no finding has the code `{min(unknown)}`. The codes are: {', '.join(known)}")
    return codes
