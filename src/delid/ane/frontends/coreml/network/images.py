"""Layers that see their input as images: the last three axes are channels, height and width."""

from collections.abc import Callable
from typing import Any

import numpy as np

from delid.ane.frontends.coreml import dims
from delid.ane.frontends.coreml.builder import Builder
from delid.ane.frontends.coreml.network.registry import layer
from delid.ane.frontends.coreml.network.weights import bias_of, weights
from delid.ane.frontends.coreml.ops import convolution, image, layout, normalisation
from delid.ane.frontends.coreml.ops.registry import Ints, Tensors, choose
from delid.ane.frontends.coreml.tensor import Tensor, constant
from delid.ane.frontends.coreml.values import enum_name

_SAMPLING_MODES = {
    "STRICT_ALIGN_ENDPOINTS_MODE": "STRICT_ALIGN_CORNERS",
    "ALIGN_ENDPOINTS_MODE": "ALIGN_CORNERS",
    "UPSAMPLE_MODE": "DEFAULT",
    "ROI_ALIGN_MODE": "OFFSET_CORNERS",
}
_SIDES = ("Front", "Back", "Top", "Bottom", "Left", "Right")
_VOLUME_AXES = ("Depth", "Height", "Width")

_ImageLayer = Callable[..., Tensor]


def _image_layer(kind: str) -> Callable[[_ImageLayer], _ImageLayer]:
    """Register a layer that is written for rank 4."""

    def register(function: _ImageLayer) -> _ImageLayer:
        layer(kind)(lambda g, p, x, *more: dims.on_images(g, x, lambda images: function(g, p, images, *more)))
        return function

    return register


def _borders(amounts: Any) -> list[int]:
    return [size for edge in amounts.borderAmounts for size in (edge.startEdgeSize, edge.endEdgeSize)] or [0] * 4


def _padding(p: Any) -> dict[str, Any]:
    if p.HasField("same"):
        return {"pad_type": "same_lower" if enum_name(p.same, "asymmetryMode") == "TOP_LEFT_HEAVY" else "same"}
    return {"pad_type": "custom", "pad": _borders(p.valid.paddingAmounts)}


def _volume_padding(p: Any) -> dict[str, Any]:
    amounts = [getattr(p, f"customPadding{side}") for side in _SIDES]
    return {"pad_type": enum_name(p, "paddingType").lower(), "pad": amounts}


def _volume(p: Any, setting: str) -> list[int]:
    return [getattr(p, setting + axis) for axis in _VOLUME_AXES]


def _convolve(g: Builder, p: Any, x: Tensor, kernel: Tensor | None, size: Ints, channels: int, **window: Any) -> Tensor:
    groups, bias = p.nGroups or 1, bias_of(p, p.outputChannels)
    if p.isDeconvolution:
        kernel = kernel or weights(p.weights, [-1, p.outputChannels // groups, *size], channel_axis=1)
        return convolution.conv_transpose(g, x, kernel, bias, output_shape=p.outputShape, groups=groups, **window)
    kernel = kernel or weights(p.weights, [p.outputChannels, channels, *size])
    return convolution.conv(g, x, kernel, bias, groups=groups, **window)


@_image_layer("convolution")
def convolution_2d(g: Builder, p: Any, x: Tensor, kernel: Tensor | None = None) -> Tensor:
    window = {"strides": list(p.stride), "dilations": list(p.dilationFactor), **_padding(p)}
    return _convolve(g, p, x, kernel, p.kernelSize or [3, 3], p.kernelChannels, **window)


@layer("convolution3d")
def convolution_3d(g: Builder, p: Any, x: Tensor) -> Tensor:
    window = {"strides": _volume(p, "stride"), "dilations": _volume(p, "dilation"), **_volume_padding(p)}
    channels, size = p.inputChannels // (p.nGroups or 1), _volume(p, "kernel")
    kernel = None
    if p.isDeconvolution and p.nGroups > 1:
        raise NotImplementedError("it is transposed and grouped")
    if p.isDeconvolution:  # Stored with the output channels first, unlike the 2-D layer's.
        stored = weights(p.weights, [-1, p.inputChannels, *size])
        kernel = stored.with_value(stored.array.swapaxes(0, 1))
    return _convolve(g, p, x, kernel, size, channels, **window)


def _pool(g: Builder, x: Tensor, kind: str, excludes_padding: bool, **window: Any) -> Tensor:
    if kind == "AVERAGE":
        return convolution.avg_pool(g, x, exclude_padding_from_average=excludes_padding, **window)
    return choose({"MAX": convolution.max_pool, "L2": convolution.l2_pool}, kind, "pooling")(g, x, **window)


def _global_pool(g: Builder, x: Tensor, kind: str) -> Tensor:
    op_type = choose({"MAX": "ReduceMax", "AVERAGE": "ReduceMean", "L2": "ReduceL2"}, kind, "pooling")
    return g(op_type, x, list(range(2, x.rank)))


@_image_layer("pooling")
def pooling(g: Builder, p: Any, x: Tensor) -> Tensor:
    kind = enum_name(p, "type")
    if p.globalPooling:
        return _global_pool(g, x, kind)
    padding = _padding(p)
    if p.HasField("includeLastPixel"):
        padding |= {"pad": np.repeat(p.includeLastPixel.paddingAmounts or [0, 0], 2).tolist(), "ceil_mode": True}
    size = list(p.kernelSize or [3, 3])
    return _pool(g, x, kind, p.avgPoolExcludePadding, kernel_sizes=size, strides=list(p.stride), **padding)


@layer("pooling3d")
def pooling_3d(g: Builder, p: Any, x: Tensor) -> Tensor:
    window = {"kernel_sizes": _volume(p, "kernel"), "strides": _volume(p, "stride"), **_volume_padding(p)}
    return _pool(g, x, enum_name(p, "type"), p.countExcludePadding, **window)


layer("globalPooling3d")(lambda g, p, x: _global_pool(g, x, enum_name(p, "type")))


@_image_layer("batchnorm")
def batch_norm(g: Builder, p: Any, x: Tensor) -> Tensor:
    gamma, beta = weights(p.gamma, [p.channels]), weights(p.beta, [p.channels])
    epsilon = p.epsilon or 1e-5
    if not p.computeMeanVar:
        mean, variance = weights(p.mean, [p.channels]), weights(p.variance, [p.channels])
        return normalisation.batch_norm(g, x, mean, variance, gamma, beta, epsilon)
    if not p.instanceNormalization and x.shape[0] != 1:
        raise NotImplementedError("it takes its statistics over the batch")
    return normalisation.instance_norm(g, x, gamma, beta, epsilon)


@_image_layer("mvn")
def mean_variance_normalisation(g: Builder, p: Any, x: Tensor) -> Tensor:
    axes = [1, 2, 3] if p.acrossChannels else [2, 3]
    if p.normalizeVariance:
        return normalisation.layer_norm(g, x, axes, epsilon=p.epsilon or 1e-6)
    return g("Sub", x, g("ReduceMean", x, axes))


layer("l2normalize")(lambda g, p, x: normalisation.l2_norm(g, x, p.epsilon or 1e-6))


@_image_layer("lrn")
def local_response_norm(g: Builder, p: Any, x: Tensor) -> Tensor:
    return normalisation.local_response_norm(g, x, p.localSize, p.alpha, p.beta, p.k or 1.0)


@layer("padding")
def padding(g: Builder, p: Any, x: Tensor) -> Tensor:
    modes = {"constant": "constant", "reflection": "reflect", "replication": "replicate"}
    mode = choose(modes, p.WhichOneof("PaddingType"), "padding")
    return layout.pad_(g, x, constant(_borders(p.paddingAmounts)), mode, p.constant.value)


@layer("crop")
def crop(g: Builder, p: Any, x: Tensor, like: Tensor | None = None) -> Tensor:
    if like is None:
        amounts = _borders(p.cropAmounts)
        return layout.crop(g, x, amounts[:2], amounts[2:])
    for axis, start in zip((-2, -1), p.offset, strict=True):
        x = dims.part(g, x, axis, start, dims.compute(g, "Add", dims.dim(g, like, axis), start))
    return x


@layer("upsample")
def upsample(g: Builder, p: Any, x: Tensor) -> Tensor:
    height, width = p.fractionalScalingFactor or p.scalingFactor or (1, 1)
    if enum_name(p, "mode") == "NN":
        return image.upsample_nearest_neighbor(g, x, height, width)
    mode = enum_name(p, "linearUpsampleMode")
    return image.upsample_bilinear(g, x, height, width, mode == "ALIGN_CORNERS_TRUE", mode == "ALIGN_CORNERS_FALSE")


def _sampling_mode(p: Any) -> str:
    return choose(_SAMPLING_MODES, enum_name(p.mode, "samplingMethod"), "sampling mode")


@layer("resizeBilinear")
def resize_bilinear(g: Builder, p: Any, x: Tensor) -> Tensor:
    height, width = p.targetSize or (1, 1)
    return image.resize_bilinear(g, x, height, width, _sampling_mode(p))


@layer("cropResize")
def crop_resize(g: Builder, p: Any, x: Tensor, boxes: Tensor) -> Tensor:
    crops = image.crop_resize(
        g,
        dims.reshape(g, x, [-1, *dims.dims(g, x)[-3:]]),
        roi=dims.reshape(g, boxes, [-1, 1, dims.dim(g, boxes, -3), 1, 1]),
        target_height=p.targetSize[0],
        target_width=p.targetSize[1],
        normalized_coordinates=p.normalizedCoordinates,
        spatial_scale=p.spatialScale or 1.0,
        box_coordinate_mode=enum_name(p.boxIndicesMode, "boxMode"),
        sampling_mode=_sampling_mode(p),
    )
    return crops if boxes.rank == 5 else g("Squeeze", crops, [1])


@_image_layer("reorganizeData")
def reorganise(g: Builder, p: Any, x: Tensor) -> Tensor:
    operators: dict[str, Callable[[Builder, Tensor, int], Tensor]] = {
        "SPACE_TO_DEPTH": layout.space_to_depth,
        "DEPTH_TO_SPACE": layout.depth_to_space,
        "PIXEL_SHUFFLE": layout.pixel_shuffle,
    }
    return choose(operators, enum_name(p, "mode"), "mode")(g, x, p.blockSize)


def _channels_last(g: Builder, x: Tensor) -> Tensor:
    return g("Transpose", x, perm=[0, 2, 3, 1])


@_image_layer("flatten")
def flatten(g: Builder, p: Any, x: Tensor) -> Tensor:
    batch, *sizes = dims.dims(g, x)
    ordered = _channels_last(g, x) if enum_name(p, "mode") == "CHANNEL_LAST" else x
    return dims.reshape(g, ordered, [batch, dims.product(g, sizes), 1, 1])


@layer("reshape")
def reshape(g: Builder, p: Any, x: Tensor) -> Tensor:
    *sequence, channels, height, width = p.targetShape
    leading = dims.dims(g, x)[:-3]
    leading[: len(sequence)] = sequence
    if enum_name(p, "mode") == "CHANNEL_FIRST":
        return dims.reshape(g, x, [*leading, channels, height, width])
    ordered = _channels_last(g, dims.reshape(g, x, [-1, *dims.dims(g, x)[-3:]]))
    moved = g("Transpose", dims.reshape(g, ordered, [-1, height, width, channels]), perm=[0, 3, 1, 2])
    return dims.reshape(g, moved, [*leading, channels, height, width])


@layer("permute")
def permute(g: Builder, p: Any, x: Tensor) -> Tensor:
    """It orders sequence, channels, height and width. At rank 5 the batch stays second."""
    if x.rank == 4:
        return g("Transpose", x, perm=list(p.axis))
    first, *others = (axis and axis + 1 for axis in p.axis)
    return g("Transpose", x, perm=[first, 1, *others])


layer("concat")(lambda g, p, *inputs: g("Concat", *inputs, axis=0 if p.sequenceConcat else -3))


@layer("split")
def split(g: Builder, p: Any, x: Tensor) -> Tensors:
    return layout.split(g, x, -3, p.nOutputs)


@layer("slice")
def slice_(g: Builder, p: Any, x: Tensor) -> Tensor:
    axis = {"CHANNEL_AXIS": -3, "HEIGHT_AXIS": -2, "WIDTH_AXIS": -1}[enum_name(p, "axis")]
    return dims.part(g, x, axis, p.startIndex, p.endIndex, p.stride or 1)


@layer("sequenceRepeat")
def sequence_repeat(g: Builder, p: Any, x: Tensor) -> Tensor:
    return layout.tile(g, x, constant([p.nRepetitions or 1] + [1] * (x.rank - 1)))


layer("loadConstant")(lambda g, p: weights(p.data, [1, *p.shape]))
