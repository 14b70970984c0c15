"""Convolution and pooling."""

import math

from delid.ane.frontends.coreml.builder import Builder
from delid.ane.frontends.coreml.ops.registry import Ints, choose, mil
from delid.ane.frontends.coreml.tensor import Tensor

_AUTO_PAD = {"same": "SAME_UPPER", "same_lower": "SAME_LOWER"}


def _window(x: Tensor, kernel: Ints, strides: Ints, dilations: Ints, pad_type: str, pad: Ints) -> dict[str, object]:
    """ONNX's attributes for a sliding window, with the padding as numbers where the shape allows."""
    ones = [1] * len(kernel)
    strides, dilations = strides or ones, dilations or ones
    attributes: dict[str, object] = {"kernel_shape": kernel, "strides": strides}
    if pad_type == "valid":
        return attributes
    if pad_type == "custom":
        return attributes | {"pads": [*pad[0::2], *pad[1::2]] or None}
    auto_pad = choose(_AUTO_PAD, pad_type, "padding")
    totals = []
    for size, width, stride, dilation in zip(x.shape[2:], kernel, strides, dilations, strict=True):
        if size is None and stride > 1:
            return attributes | {"auto_pad": auto_pad}
        totals.append(max(0, (width - 1) * dilation - ((size or 1) - 1) % stride))
    return attributes | {"pads": _halves(totals, pad_type)}


def _halves(totals: Ints, pad_type: str) -> list[int]:
    less, more = [total // 2 for total in totals], [total - total // 2 for total in totals]
    return more + less if pad_type == "same_lower" else less + more


def _kernel_of(weight: Tensor) -> list[int]:
    if None in weight.shape:
        raise NotImplementedError("the shape of its weights is flexible")
    return [size or 0 for size in weight.shape[2:]]


@mil
def conv(
    g: Builder,
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    strides: Ints = (),
    pad_type: str = "valid",
    pad: Ints = (),
    dilations: Ints = (),
    groups: int = 1,
) -> Tensor:
    window = _window(x, _kernel_of(weight), strides, dilations, pad_type, pad)
    return g("Conv", x, weight, *filter(None, [bias]), dilations=dilations or None, group=groups, **window)


@mil
def conv_transpose(
    g: Builder,
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    pad: Ints = (),
    output_shape: Ints = (),
    pad_type: str = "valid",
    strides: Ints = (),
    dilations: Ints = (),
    groups: int = 1,
) -> Tensor:
    kernel = _kernel_of(weight)
    count = len(kernel)
    strides, dilations = strides or [1] * count, dilations or [1] * count
    spans = [(width - 1) * dilation + 1 for width, dilation in zip(kernel, dilations, strict=True)]
    # How far the unpadded result reaches past the one that is wanted.
    excess = [span - stride for span, stride in zip(spans, strides, strict=True)]
    has_target = bool(output_shape) and None not in x.shape[2:]
    if has_target:
        sizes = zip(x.shape[2:], strides, excess, output_shape[-count:], strict=True)
        excess = [(size or 0) * stride + extra - target for size, stride, extra, target in sizes]
    if pad_type in _AUTO_PAD:
        before = _halves([max(0, extra) for extra in excess], pad_type)[:count]
    else:
        before = choose({"valid": [], "custom": list(pad[0::2])}, pad_type, "padding") or [0] * count
        if not has_target:
            excess = [a + b for a, b in zip(before, pad[1::2], strict=True)] if any(pad) else before
    after = [extra - first for extra, first in zip(excess, before, strict=True)]
    return g(
        "ConvTranspose",
        *filter(None, [x, weight, bias]),
        kernel_shape=kernel,
        strides=strides,
        dilations=dilations,
        group=groups,
        pads=[*before, *(max(0, amount) for amount in after)],
        output_padding=[max(0, -amount) for amount in after],
    )


@mil
def max_pool(
    g: Builder,
    x: Tensor,
    kernel_sizes: Ints,
    pad_type: str,
    strides: Ints = (),
    pad: Ints = (),
    ceil_mode: bool = False,
) -> Tensor:
    window = _window(x, kernel_sizes, strides, (), pad_type, pad)
    return g("MaxPool", x, ceil_mode=int(ceil_mode), **window)


@mil
def avg_pool(
    g: Builder,
    x: Tensor,
    kernel_sizes: Ints,
    pad_type: str,
    strides: Ints = (),
    pad: Ints = (),
    ceil_mode: bool = False,
    exclude_padding_from_average: bool = False,
) -> Tensor:
    window = _window(x, kernel_sizes, strides, (), pad_type, pad)
    return g(
        "AveragePool", x, ceil_mode=int(ceil_mode), count_include_pad=int(not exclude_padding_from_average), **window
    )


@mil
def l2_pool(
    g: Builder,
    x: Tensor,
    kernel_sizes: Ints,
    pad_type: str,
    strides: Ints = (),
    pad: Ints = (),
    ceil_mode: bool = False,
) -> Tensor:
    mean = avg_pool(g, g("Mul", x, x), kernel_sizes, pad_type, strides, pad, ceil_mode)
    return g("Sqrt", g("Mul", mean, float(math.prod(kernel_sizes))))
