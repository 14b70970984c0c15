"""Small pieces of text that messages and reports share."""

import re
from collections.abc import Iterable, Sequence
from itertools import islice

_CONTROL_CHARACTERS = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")


def counted(count: int, noun: str, plural: str | None = None) -> str:
    """`1 kernel`, `1,024 kernels`. Give `plural` where it is not the noun and an s."""
    if count == 1:
        return f"1 {noun}"
    return f"{count:,} {plural or noun + 's'}"


def listed(items: Iterable[object], most: int) -> str:
    """With commas, and an ellipsis for those beyond the first few."""
    texts = [str(item) for item in islice(items, most + 1)]
    if len(texts) > most:
        texts[most] = "…"
    return ", ".join(texts)


def printable(text: str) -> str:
    """Names from users' files must not steer a terminal, or reverse the text around them."""
    return _CONTROL_CHARACTERS.sub("\ufffd", text.replace("\r\n", "\n"))


def joined(items: Sequence[str]) -> str:
    """As in `a, b and c`."""
    return " and ".join(filter(None, (", ".join(items[:-1]), items[-1])))
