"""MIL operators as ONNX. Importing a family registers its operators."""

from delid.ane.frontends.coreml.ops import (
    control,
    convolution,
    elementwise,
    image,
    indexing,
    layout,
    linear,
    normalisation,
    recurrent,
    reduction,
    slicing,
    weights,
)
from delid.ane.frontends.coreml.ops.registry import OPERATORS, apply

__all__ = [
    "OPERATORS",
    "apply",
    "control",
    "convolution",
    "elementwise",
    "image",
    "indexing",
    "layout",
    "linear",
    "normalisation",
    "recurrent",
    "reduction",
    "slicing",
    "weights",
]
