"""Reading users' files with clear errors, and writing so that a failure loses nothing."""

import os
from contextlib import suppress
from pathlib import Path

from delid.core.errors import InputError


def read_bytes(path: str | os.PathLike[str]) -> bytes:
    try:
        return Path(path).read_bytes()
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from None


def write_atomically(path: str | os.PathLike[str], content: bytes | str) -> None:
    """Readers see the old file or the whole new one. Missing folders are made."""
    data = content.encode(errors="backslashreplace") if isinstance(content, str) else content
    try:
        if Path(path).is_char_device() or Path(path).is_fifo():
            Path(path).write_bytes(data)
        else:
            _replace(Path(path).resolve(), data)
    except OSError as error:
        raise InputError(f"cannot write {path}: {error.strerror}") from None


def _replace(target: Path, data: bytes) -> None:
    target.parent.mkdir(parents=True, exist_ok=True)
    draft = target.parent / f".delid-{os.urandom(8).hex()}.tmp"
    try:
        draft.write_bytes(data)
        with suppress(FileNotFoundError):
            draft.chmod(target.stat().st_mode)
        draft.replace(target)
    finally:
        draft.unlink(missing_ok=True)
