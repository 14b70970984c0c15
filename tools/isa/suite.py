"""A GPU's answers for each instruction form, as they are stored."""

import io
import json
import lzma
import zlib
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from tools.isa.operands import operand_type, rows_of

VERSION = 1
FOLDER = Path(__file__).parents[2] / "tests" / "sass" / "data" / "isa"
RESULT_WORDS = slice(6, 9)
"""R22, R23 and the predicates."""


@dataclass(frozen=True)
class Form:
    text: str
    encoding: int
    checksum: int
    """Of a GPU's answers for all rows."""
    answers: np.ndarray
    """The result words of the first rows."""

    @property
    def rows(self):
        return rows_of(operand_type(self.text))


def checksum(answers):
    return zlib.crc32(np.ascontiguousarray(answers))


def save(path, device, sm, forms):
    listed = [[form.text, f"{form.encoding:032x}", form.checksum] for form in forms]
    header = json.dumps({"version": VERSION, "device": device, "sm": sm, "forms": listed})
    # Only what the instruction changed, a word at a time, which packs far better.
    changes = [(form.answers ^ form.rows[: len(form.answers), RESULT_WORDS]).T for form in forms]
    packed = io.BytesIO()
    np.savez(packed, header=np.frombuffer(header.encode(), np.uint8), changes=np.array(changes))
    path.write_bytes(lzma.compress(packed.getvalue()))


def load(path):
    """The device's name, its architecture's number, and the forms."""
    stored = np.load(io.BytesIO(lzma.decompress(path.read_bytes())))
    header = json.loads(stored["header"].tobytes())
    assert header["version"] == VERSION
    forms = [
        Form(text, int(encoding, 16), total, changes.T ^ rows_of(operand_type(text))[: len(changes.T), RESULT_WORDS])
        for (text, encoding, total), changes in zip(header["forms"], stored["changes"], strict=True)
    ]
    return header["device"], header["sm"], forms
