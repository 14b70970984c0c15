"""nvdisasm's spelling of a word, whatever case it was typed in."""

import re

_MIXED_CASE = (
    *("c", "cx", "desc", "gdesc", "idesc", "tmem", "reuse", "tnspA", "tnspB", "negA", "negB", "gsb0"),
    *("SR_CgaCtaId", "SR_CgaSize", "SR_GpcLocalCgaId", "SR_CgaLinearMemoryAddress"),
)
_BY_UPPER_CASE = {word.upper(): word for word in _MIXED_CASE}
_LOWER_CASE = re.compile(r"0X[0-9A-F]+|\d+E[+-]?\d*|\d+DP\d+BIT")
_TIMES = re.compile(r"(?<=\d)X(?=\d)")
_WORD = re.compile(r"\w+")


def respelled(text: str) -> str:
    return _WORD.sub(_respell, text)


def _respell(match: re.Match[str]) -> str:
    word = match[0].upper()
    if word in _BY_UPPER_CASE:
        return _BY_UPPER_CASE[word]
    return word.lower() if _LOWER_CASE.fullmatch(word) else _TIMES.sub("x", word)
