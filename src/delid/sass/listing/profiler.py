"""Listings from Nsight Compute and cuda-gdb, which show code at the addresses it was loaded to."""

import csv
import io
import re
from dataclasses import replace

from delid.sass.listing.lines import unaddressed
from delid.sass.listing.reader import Function
from delid.sass.listing.syntax import SassSyntaxError

_ADDRESS_TITLE = re.compile(r'(?:^|([,;\t|]))[ "]*+Address[ "]*+(?=([,;\t|])|$)', re.IGNORECASE | re.MULTILINE)
_ADDRESS = re.compile(r"(?:0x)?[0-9a-f ]{1,20}", re.IGNORECASE)
_FURTHEST_HEADER = 1 << 16
_ABSOLUTE = 1 << 28
_LONG_NUMBER = re.compile(r"0x[0-9a-f]{8,16}\b", re.IGNORECASE)


def from_csv(text: str) -> str:
    """The source page of Nsight Compute as a plain listing, line for line. Other text is left as it is."""
    title = _ADDRESS_TITLE.search(text, 0, _FURTHEST_HEADER)
    delimiter = title and (title[1] or title[2])
    if not title or not delimiter or "/*0" in text:
        return text
    reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True)
    lines: list[str] = []
    columns = None
    try:
        for row in reader:
            cells = [" ".join(cell.split()) for cell in row]
            titles = [cell.lower() for cell in cells]
            lines += [""] * (reader.line_num - 1 - len(lines))
            if "address" in titles and (name := next((name for name in ("source", "sass") if name in titles), None)):
                columns = titles.index("address"), titles.index(name)
            elif "kernel name" in titles[:-1]:
                lines.append(f"Function : {cells[titles.index('kernel name') + 1]}")
            elif columns and len(cells) > max(columns):
                lines.append(_instruction(cells[columns[0]], cells[columns[1]], reader.line_num))
    except csv.Error as error:
        if columns:
            raise SassSyntaxError(f"line {reader.line_num}: {error}") from None
    return "\n".join(lines) if columns else text


def _instruction(address: str, text: str, number: int) -> str:
    if _ADDRESS.fullmatch(address):
        return f"/*{address.replace(' ', '')}*/ {text}"
    if unaddressed(text):
        raise SassSyntaxError(f"line {number}: `{address[:40]}` is not an address")
    return ""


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
