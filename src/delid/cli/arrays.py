"""The .npz files of `--input` and `--save`."""

import io
import zipfile
import zlib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from delid.core.errors import InputError
from delid.core.files import read_bytes, write_atomically


def read_arrays(path: Path) -> dict[str, NDArray[Any]]:
    data = io.BytesIO(read_bytes(path))
    if not zipfile.is_zipfile(data):
        raise InputError(f"{path} is not a .npz file; make one with numpy.savez(path, name=array, ...)")
    try:
        with np.lib.npyio.NpzFile(data, allow_pickle=False) as archive:
            return {name: np.asarray(archive[name]) for name in archive.files}
    except (ValueError, OSError, EOFError, RuntimeError, zipfile.BadZipFile, zlib.error) as problem:
        raise InputError(f"cannot read the arrays in {path}: {problem}") from None


def write_arrays(path: Path, arrays: Mapping[str, NDArray[Any]]) -> None:
    """Unlike `numpy.savez`, this takes any name, such as `file`."""
    data = io.BytesIO()
    with zipfile.ZipFile(data, "w") as archive:
        for name, array in arrays.items():
            if not isinstance(array, np.ndarray):
                raise InputError(f"cannot save {name!r} in {path}: it is not an array")
            with archive.open(f"{name}.npy", "w", force_zip64=True) as entry:
                np.lib.format.write_array(entry, array.astype(str) if array.dtype.hasobject else array)
    write_atomically(path, data.getvalue())
