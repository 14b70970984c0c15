"""Front ends: every kind of model that users bring becomes one ONNX graph."""

from delid.ane.frontends.annotations import Annotations, read_annotations
from delid.ane.frontends.loader import MODEL_SUFFIXES, load_model

__all__ = ["MODEL_SUFFIXES", "Annotations", "load_model", "read_annotations"]
