"""Write docs/reference/ane-registers.md from the field definitions: python tools/ane/register_page.py"""

import re
from itertools import groupby
from pathlib import Path

from delid.ane.descriptor.registers import FIELDS, HEADER, Field

PAGE = Path(__file__).parents[2] / "docs" / "reference" / "ane-registers.md"

INTRODUCTION = """\
# The registers of an H13 task

`python tools/ane/register_page.py` writes this page from `src/delid/ane/descriptor/registers.py`.

A task is a header of ten words, then packets. A packet's first word holds a register's byte address in bits 0 to 25
and the number of values, minus one, in bits 26 to 31. The values go to consecutive registers. A register that a task
does not write reads as zero. Bits that no field covers survive decoding and encoding.

A field named `Bytes` is shown in bytes, though it counts lines of 64 (DRAM) or 16 (L2). The engine refuses a task that
sets a field marked *refused*. Other fields with no meaning given have no effect on the simulation.
"""


def page() -> str:
    sources = list(dict.fromkeys(field.evidence for field in FIELDS.values()))
    lines = [INTRODUCTION, "| Key | Evidence |", "|---|---|"]
    lines += [f"| {source.mark} {number} | {source.source} |" for number, source in enumerate(sources, start=1)]
    for block, fields in groupby(sorted(FIELDS.values(), key=_order), key=lambda field: field.name.partition(".")[0]):
        lines += ["", f"## {block}", "", "| Address | Field | Bits | Meaning | Evidence |", "|---|---|---|---|---|"]
        for field in fields:
            if name := _listed_name(field):
                evidence = f"{field.evidence.mark} {sources.index(field.evidence) + 1}"
                lines.append(f"| {_address(field)} | `{name}` | {_bits(field)} | {_meaning(field)} | {evidence} |")
    return "\n".join(lines) + "\n"


def _order(field: Field) -> tuple[bool, int, int]:
    return field.address < HEADER, field.address, field.lsb


def _listed_name(field: Field) -> str | None:
    """KernelDMA's arrays are listed once."""
    block, _, name = field.name.partition(".")
    if block != "KernelDMASrc" or "[" not in name:
        return name
    last = max(index for index in range(16) if re.sub(r"\[\d+\]", f"[{index}]", field.name) in FIELDS)
    return name.replace("[0]", f"[0 to {last}]") if "[0]" in name else None


def _address(field: Field) -> str:
    return f"word {(field.address - HEADER) // 4}" if field.address >= HEADER else f"{field.address:#07x}"


def _bits(field: Field) -> str:
    return str(field.lsb) if field.width == 1 else f"{field.lsb}–{field.lsb + field.width - 1}"


def _meaning(field: Field) -> str:
    return "; ".join(filter(None, [field.meaning, "*refused*" * field.refused]))


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8")
