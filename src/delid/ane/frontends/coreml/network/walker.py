"""Walks the layers of a neural network, from its image preprocessing to its declared outputs."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from delid.ane.frontends.coreml import dims
from delid.ane.frontends.coreml.builder import Builder
from delid.ane.frontends.coreml.network import arithmetic, arrays, images, recurrent  # noqa: F401 (they register layers)
from delid.ane.frontends.coreml.network.registry import LAYERS
from delid.ane.frontends.coreml.ops.elementwise import linear_activation
from delid.ane.frontends.coreml.ops.registry import choose
from delid.ane.frontends.coreml.tensor import FLOAT, Tensor
from delid.ane.frontends.coreml.values import enum_name


def translate_network(g: Builder, network: Any, description: Any, given: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """Return the network's outputs by name."""
    # The oldest networks see each array as [sequence, batch, C, H, W]. The first two are one axis here.
    is_rank_five = enum_name(network, "arrayInputShapeMapping") == "RANK5_ARRAY_MAPPING"
    blobs = {}
    for feature in description.input:
        with g.operator(f"{feature.name}/prepare", "input"):
            blobs[feature.name] = _prepared(g, network, feature, given[feature.name], is_rank_five)
    for layer in network.layers:
        kind = layer.WhichOneof("layer")
        with g.operator(layer.name or "layer", kind):
            _translate(g, layer, kind, blobs)
    if description.predictedProbabilitiesName and network.layers:
        source = getattr(network, "labelProbabilityLayerName", "") or network.layers[-1].output[0]
        with g.operator(description.predictedProbabilitiesName, "output"):
            blobs[description.predictedProbabilitiesName] = dims.reshape(g, blobs[source], [-1])
    outputs = [feature for feature in description.output if feature.name in blobs]
    return {feature.name: _as_declared(g, feature, blobs[feature.name]) for feature in outputs}


def _translate(g: Builder, layer: Any, kind: str, blobs: dict[str, Tensor]) -> None:
    known = choose(LAYERS, kind, "layer")
    inputs = [blobs[name] if known.takes_integers else dims.cast(g, blobs[name], FLOAT) for name in layer.input]
    result = known.translate(g, getattr(layer, kind), *inputs)
    # A recurrent layer may leave its final states unnamed.
    for name, tensor in zip(layer.output, [result] if isinstance(result, Tensor) else result, strict=False):
        g.call(tensor, name)
        blobs[name] = tensor


def _prepared(g: Builder, network: Any, feature: Any, x: Tensor, is_rank_five: bool) -> Tensor:
    if feature.type.HasField("imageType"):
        for step in network.preprocessing:
            if step.featureName in ("", feature.name):
                x = _preprocessed(g, step, enum_name(feature.type.imageType, "colorSpace"), x)
        has_sequence = not is_rank_five and enum_name(network, "imageInputShapeMapping") == "RANK5_IMAGE_MAPPING"
        return g("Unsqueeze", x, [0]) if has_sequence else x
    if not is_rank_five or x.rank == 4:
        return x
    shape = dims.dims(g, x)
    return dims.reshape(g, x, [-1, *shape[-3:]] if x.rank >= 3 else [-1, shape[-1], 1, 1])


def _preprocessed(g: Builder, step: Any, colours: str, x: Tensor) -> Tensor:
    if step.HasField("meanImage"):
        return g("Sub", x, np.array(step.meanImage.meanImage, FLOAT).reshape([size or -1 for size in x.shape]))
    scaler = step.scaler
    rgb = [scaler.redBias, scaler.greenBias, scaler.blueBias]
    biases = {"RGB": rgb, "BGR": rgb[::-1]}.get(colours, [scaler.grayBias])
    scaled = linear_activation(g, x, scaler.channelScale)
    return g("Add", scaled, np.array(biases, FLOAT).reshape(-1, 1, 1)) if any(biases) else scaled


def _as_declared(g: Builder, feature: Any, x: Tensor) -> Tensor:
    array = feature.type.multiArrayType
    with g.operator(f"{feature.name}/finish", "output"):
        if array.shape and None not in x.shape and math.prod(array.shape) == math.prod(filter(None, x.shape)):
            x = dims.reshape(g, x, list(array.shape))
        return dims.cast(g, x, np.dtype(np.int32) if enum_name(array, "dataType") == "INT32" else FLOAT)
