"""The user's own headers that a source file includes, found as the compiler would find them."""

import os
import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from delid.core.files import read_bytes
from delid.sass.listing.decoding import decode_text

_INCLUDE = re.compile(r'^[ \t]*+#[ \t]*+include[ \t]*+(?:"([^"\n]++)"|<([^>\n]++)>|(\w))', re.MULTILINE)


@dataclass
class SourceTree:
    main: str
    texts: dict[str, str]
    """By absolute path, the main file first."""
    spellings: dict[str, set[str]] = field(default_factory=dict)
    """For each name in an `#include`, the files that it stands for."""
    foreign: dict[str, bool] = field(default_factory=dict)
    """The names that are not the user's files, each with whether it stood in angle brackets."""
    is_complete: bool = True
    """False if a macro names a header, which only the compiler can follow."""


def source_tree(text: str, path: Path, folders: Sequence[Path]) -> SourceTree:
    main = os.path.abspath(path)
    tree = SourceTree(main, {main: text})
    waiting = [main]
    while waiting:
        including = waiting.pop()
        for quoted, angled, by_macro in _INCLUDE.findall(tree.texts[including]):
            name = quoted or angled
            if by_macro:
                tree.is_complete = False
            elif header := _find(name, [Path(including).parent, *folders] if quoted else folders):
                tree.spellings.setdefault(name, set()).add(header)
                if header not in tree.texts:
                    tree.texts[header] = decode_text(read_bytes(header)) or ""
                    waiting.append(header)
            else:
                tree.foreign[name] = bool(angled)
    return tree


def _find(name: str, folders: Sequence[Path]) -> str | None:
    return next((os.path.abspath(folder / name) for folder in folders if os.path.isfile(folder / name)), None)
