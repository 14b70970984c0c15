"""What Core ML and PyTorch know about a model that ONNX has no field for.

It travels as JSON in the model's metadata, so a translated model can be saved and loaded again.
"""

import dataclasses
import json
from collections.abc import Mapping
from dataclasses import dataclass, field

import onnx

from delid.ane.frontends.origins import read_origins
from delid.core.errors import InputError

Shape = tuple[int, ...]

_KEY = "delid.annotations"
_VERSION = 1


@dataclass(frozen=True)
class Annotations:
    """Facts about a translated model. All are empty for a plain ONNX file."""

    default_shapes: Mapping[str, Shape] = field(default_factory=dict)
    """Input name to the shape that it has when the caller names none."""
    enumerated_shapes: Mapping[str, tuple[Shape, ...]] = field(default_factory=dict)
    """Input name to the only shapes that it may have."""
    states: Mapping[str, str] = field(default_factory=dict)
    """Input that holds state, such as a KV cache, to the output that holds its next value."""
    weight_bits: Mapping[str, float] = field(default_factory=dict)
    """Node name to the stored bits of each weight, where the file compresses them."""
    cpu_nodes: Mapping[str, str] = field(default_factory=dict)
    """Node name to the reason why the file itself keeps it off the ANE."""
    omitted_stages: tuple[str, ...] = ()
    """The last stages of a Core ML pipeline, which are not neural networks and were left out."""
    origins: Mapping[str, tuple[str, str]] = field(default_factory=dict)
    """Node name to the name and the type of the Core ML operator that it is a part of."""
    block_scaled: tuple[str, ...] = ()
    """The nodes whose weights have a scale for each block of an output channel."""
    modules: Mapping[str, str] = field(default_factory=dict)
    """Node name to its PyTorch module. This is read from the nodes' origins, and not stored again."""

    def check_shapes(self, shapes: Mapping[str, Shape]) -> None:
        """Refuse a shape that the model does not enumerate, as Core ML does."""
        for name, allowed in self.enumerated_shapes.items():
            if name in shapes and tuple(shapes[name]) not in allowed:
                choices = ", ".join(str(shape) for shape in allowed)
                raise InputError(f"input {name!r} has shape {tuple(shapes[name])}, but the model allows only {choices}")


def write_annotations(model: onnx.ModelProto, annotations: Annotations) -> None:
    """Store the annotations in the model, in place of any that it has."""
    others = {entry.key: entry.value for entry in model.metadata_props}
    text = json.dumps({"version": _VERSION, **dataclasses.asdict(dataclasses.replace(annotations, modules={}))})
    onnx.helper.set_model_props(model, others | {_KEY: text})


def read_annotations(model: onnx.ModelProto) -> Annotations:
    """Return what a front end stored in the model."""
    text = next((entry.value for entry in model.metadata_props if entry.key == _KEY), None)
    origins = read_origins(model)
    is_guessed = any(each.is_nearest for each in origins.values())
    modules = {} if is_guessed else {name: str(each.module) for name, each in origins.items()}
    if text is None:
        return Annotations(modules=modules)
    try:
        data = json.loads(text)
        if data["version"] > _VERSION:
            raise InputError("the model was written by a newer delid; upgrade to read it")
        return Annotations(
            default_shapes={name: tuple(shape) for name, shape in data["default_shapes"].items()},
            enumerated_shapes={
                name: tuple(tuple(shape) for shape in shapes) for name, shapes in data["enumerated_shapes"].items()
            },
            states=dict(data["states"]),
            weight_bits=dict(data["weight_bits"]),
            cpu_nodes=dict(data["cpu_nodes"]),
            omitted_stages=tuple(data["omitted_stages"]),
            origins={node: (str(name), str(kind)) for node, (name, kind) in data.get("origins", {}).items()},
            block_scaled=tuple(data.get("block_scaled", ())),
            modules=modules,
        )
    except (ValueError, KeyError, TypeError, AttributeError) as problem:
        raise InputError(f"the model's {_KEY!r} metadata is damaged: {problem!r}") from problem
