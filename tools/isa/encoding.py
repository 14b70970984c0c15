"""The few bit fields that are the same in every instruction from sm_75 on, and nvdisasm's reading of the rest."""

import re
import subprocess
import tempfile
from pathlib import Path

from delid.sass.toolchain import locate

# Position and width.
OPCODE, GUARD, D, A, B, C = (0, 12), (12, 4), (16, 8), (24, 8), (32, 8), (64, 8)
OFFSET, SCHEDULE = (40, 24), (105, 23)
ALWAYS = 7
NOP = 0x918

_LINE = re.compile(r"/\*([0-9a-f]{4,})\*/\s+(.*?)\s*;")
_REFUSED = re.compile(r"at address (0x[0-9a-f]+)")


def field(word, place):
    return word >> place[0] & (1 << place[1]) - 1


def with_fields(word, values):
    for place, value in values.items():
        word ^= (field(word, place) ^ value) << place[0]
    return word


def patient(word, signals=7):
    """Always executed, after every scoreboard has cleared, and followed by the longest stall."""
    return with_fields(word, {GUARD: ALWAYS, SCHEDULE: 15 | signals << 5 | 7 << 8 | 0x3F << 11})


def to_bytes(words):
    return b"".join(word.to_bytes(16, "little") for word in words)


def disassemble(words, sm):
    """The text of each word that is a legal instruction."""
    words = list(dict.fromkeys(words))
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "code")
        while words:
            path.write_bytes(to_bytes(words))
            done = subprocess.run(
                [locate.program("nvdisasm"), "-ndf", "-b", f"SM{sm}", path], capture_output=True, text=True
            )
            refused = {int(address, 16) // 16 for address in _REFUSED.findall(done.stderr)}
            if not refused:
                done.check_returncode()
                texts = {words[int(address, 16) // 16]: text for address, text in _LINE.findall(done.stdout)}
                return {word: text for word, text in texts.items() if "INVALID" not in text and "?" not in text}
            words = [word for index, word in enumerate(words) if index not in refused]
    return {}
