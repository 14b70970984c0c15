"""One lowering for each ONNX operator that the ANE can run, grouped by family."""

from delid.ane.compiler.ops import (
    activations,
    arithmetic,
    logic,
    norms,
    pooling,
    products,
    reductions,
    resize,
    shapes,
    spectra,
)
from delid.ane.compiler.ops.site import LOWERINGS, Site

__all__ = [
    "LOWERINGS",
    "Site",
    "activations",
    "arithmetic",
    "logic",
    "norms",
    "pooling",
    "products",
    "reductions",
    "resize",
    "shapes",
    "spectra",
]
