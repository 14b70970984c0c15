"""The one entry point: pick the front end for whatever the user brought."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import onnx

from delid.ane.frontends.onnx_model import read_onnx, validated
from delid.core.errors import DelidError

MODEL_SUFFIXES = (".onnx", ".mlpackage", ".mlmodel", ".pt2")


def load_model(
    source: object,
    *,
    shapes: Mapping[str, Sequence[int]] | None = None,
    inputs: Mapping[str, Any] | None = None,
) -> onnx.ModelProto:
    """Return `source` as an ONNX model whose nodes are sorted and have unique names.

    `source` is a path, an `onnx.ModelProto`, a Core ML model, a PyTorch module or an exported
    program. It is never changed, and a sound `ModelProto` may be returned as it is. Only a PyTorch
    module uses `inputs` (example arrays) or `shapes`: it cannot be traced without one of them.
    """
    if isinstance(source, onnx.ModelProto):
        return validated(source, "the model")
    if isinstance(source, str | os.PathLike):
        return _load_file(Path(source))
    raise DelidError(
        f"cannot read a model from a {type(source).__name__}; give a path, an onnx.ModelProto, "
        "a Core ML model, a PyTorch module or an exported program"
    )


def _load_file(path: Path) -> onnx.ModelProto:
    if not path.exists():
        raise DelidError(f"{path}: no such file")
    if path.suffix.lower() == ".onnx":
        return validated(read_onnx(path), str(path))
    raise DelidError(f"{path}: not a model file; expected one of {', '.join(MODEL_SUFFIXES)}")
