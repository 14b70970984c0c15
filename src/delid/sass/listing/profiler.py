"""Listings from Nsight Compute and cuda-gdb, which show code at the addresses it was loaded to."""

import csv
import re
from dataclasses import replace

from delid.sass.listing.reader import Function
from delid.sass.listing.syntax import SassSyntaxError

_HEADER = re.compile(r'^[ \t]*+(?:"?#"? *+([,;\t]) *+)?"?Address"? *+([,;\t]) *+"?Source\b', re.I | re.M)
_ABSOLUTE = 1 << 28
_LONG_NUMBER = re.compile(r"0x[0-9a-f]{8,16}\b", re.IGNORECASE)


def from_csv(text: str) -> str:
    """The source page of Nsight Compute as a plain listing, line for line. Other text is left as it is."""
    header = _HEADER.search(text)
    if not header:
        return text
    first = 1 if header[1] else 0
    return "\n".join(_row(number, line, header[2], first) for number, line in enumerate(text.split("\n"), 1))


def _row(number: int, line: str, delimiter: str, first: int) -> str:
    try:
        cells = [cell.strip() for cell in next(csv.reader([line.strip()], delimiter=delimiter, skipinitialspace=True))]
    except csv.Error as error:
        raise SassSyntaxError(f"line {number}: {error}") from None
    if len(cells) > 1 and cells[0].lower() == "kernel name":
        return f"Function : {cells[1]}"
    if len(cells) > first + 1 and re.fullmatch(r"(?:0x)?[0-9a-f ]+", cells[first], re.IGNORECASE):
        return f"/*{cells[first].replace(' ', '')}*/ {cells[first + 1]}"
    return line


def rebased(function: Function) -> Function:
    """With its first instruction at 0, if its addresses are absolute."""
    base, end = function.lines[0].address, function.lines[-1].address
    if base < _ABSOLUTE:
        return function

    def target(match: re.Match[str]) -> str:
        address = int(match[0], 16)
        return hex(address - base) if base <= address < end + _ABSOLUTE and address >> 32 else match[0]

    return replace(
        function,
        lines=[
            line._replace(address=line.address - base, text=_LONG_NUMBER.sub(target, line.text))
            for line in function.lines
        ],
        labels={name: address - base for name, address in function.labels.items()},
        encodings={address - base: word for address, word in function.encodings.items()},
    )
