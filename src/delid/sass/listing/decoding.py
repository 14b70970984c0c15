"""Text from bytes, however an editor or a shell saved it."""

import codecs
import re

_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
)
_SAMPLE_BYTES = 4096
_MOST_STRAY_BYTES = 2
_COLOUR = re.compile("\x1b\\[[0-9;]*+m")
_ODD_SPACE = re.compile("[\u00a0\u2000-\u200a\u202f\u3000]")
_INVISIBLE = re.compile("[\ufeff\u200b]")


def decode_text(content: bytes) -> str | None:
    """With Unix line ends, or None if this is not text."""
    text = content.decode(_encoding(content), errors="replace")
    sample = text[:_SAMPLE_BYTES].rstrip("\0")
    if "\0" in sample and sample.count("\0") + sample.count("\ufffd") > _MOST_STRAY_BYTES:
        return None
    return text.replace("\0", "").removeprefix("\ufeff").replace("\r\n", "\n").replace("\r", "\n")


def without_paste_debris(text: str) -> str:
    """A web page adds odd spaces, a terminal colours, and joined files their byte-order marks."""
    text = _COLOUR.sub("", text)
    return text if text.isascii() else _ODD_SPACE.sub(" ", _INVISIBLE.sub("", text))


def _encoding(content: bytes) -> str:
    for mark, encoding in _MARKS:
        if content.startswith(mark):
            return encoding
    sample = content[:_SAMPLE_BYTES]
    even, odd = sample[0::2].count(0), sample[1::2].count(0)
    if max(even, odd) > len(sample) * 0.4 and min(even, odd) < len(sample) * 0.05:
        return "utf-16-le" if odd > even else "utf-16-be"
    return "utf-8"
