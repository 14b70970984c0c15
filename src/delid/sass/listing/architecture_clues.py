"""Which GPU a listing without a header was compiled for."""

import re
from collections.abc import Sequence
from typing import NamedTuple

from delid.sass.instruction import INSTRUCTION_BYTES
from delid.sass.listing.reader import Line


class Guess(NamedTuple):
    arch: str
    reason: str


class _Clue(NamedTuple):
    pattern: str
    arch: str
    reason: str


def _constant(offsets: str) -> str:
    return rf"C\[0X0\]\[0X(?:{offsets})\]"


_BLACKWELL = "as on sm_100 to sm_121"
_AMPERE = "as on sm_80 to sm_89"
# The first that matches decides. Bank 0 of a later GPU covers the offsets of an earlier one, so its clues come later.
_CLUES = (
    _Clue(r"^(?:XMAD|ISCADD|MOV32I|IADD32I|SSY|PBK)|R\d+\.CC", "sm_61", "it uses instructions that Volta dropped"),
    _Clue(r"^(?:UTC[A-Z]*MMA|UTCBAR|LDTM|STTM)", "sm_100a", "it uses tensor memory"),
    _Clue(r"^LDCU", "sm_120", f"it uses LDCU, {_BLACKWELL}"),
    _Clue("R1," + _constant("37C"), "sm_120", f"the stack pointer is at c[0x0][0x37c], {_BLACKWELL}"),
    _Clue(r"^(?:[HIQB]GMMA|WARPGROUP|USETMAXREG)", "sm_90a", "it uses warpgroup instructions"),
    _Clue(_constant("118"), "sm_86", f"the global descriptor is at c[0x0][0x118], {_AMPERE}"),
    _Clue(r"^(?:LDG|STG)\.E[\w.]*\.SYS\w*,?\[R\d+[]+]", "sm_75", "global accesses are written as on sm_70 to sm_75"),
    _Clue(_constant("1[6-9][0-9A-F]"), "sm_86", f"parameters start at c[0x0][0x160], {_AMPERE}"),
    _Clue(_constant("208|21[08C]"), "sm_90", "parameters start at c[0x0][0x210]"),
    _Clue(_constant("358|3[6-9][0-9A-F]"), "sm_120", f"parameters start at c[0x0][0x380], {_BLACKWELL}"),
    _Clue(r"^(?:VIADD|VIMNMX|UTMA|SYNCS|STSM|LDCR1,)|DESC\[", "sm_90", "it uses forms that came with sm_90"),
)
_NO_CLUE = Guess("sm_86", "nothing in it tells, and that is the default")
_GUARD = re.compile(r"^@\s*!?\s*U?P\w")


def guess_arch(lines: Sequence[Line]) -> Guess:
    if any(line.address % INSTRUCTION_BYTES == 8 for line in lines):
        return Guess("sm_61", "its instructions are 8 bytes long")
    text = "\n".join(dict.fromkeys("".join(_GUARD.sub("", line.text.upper()).split()) for line in lines))
    for clue in _CLUES:
        if re.search(clue.pattern, text, re.MULTILINE):
            is_a100 = clue.arch == "sm_86" and "HFMA2.MMA" in text
            return Guess("sm_80" if is_a100 else clue.arch, clue.reason)
    return _NO_CLUE
