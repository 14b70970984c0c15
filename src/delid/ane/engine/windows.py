"""Sliding a window over a tensor, for convolution and pooling."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from delid.ane.descriptor import Shape, Window
from delid.ane.engine.memory import check_size

_SPATIAL_AXES = (1, 3, 4)


def windows(tensor: NDArray[Any], window: Window, out: Shape, fill: float | None = 0.0) -> NDArray[Any]:
    """A view as groups × channels × out's depth, height, width × the window's. With no `fill`, edges repeat."""
    padded = _padded(tensor, window, out, fill)
    group, depth, channel, row, column = padded.strides
    steps = (depth, row, column)
    strides = (group, channel, *(step * stride for step, stride in zip(steps, window.stride, strict=True)), *steps)
    shape = (out.groups, tensor.shape[2], *out.extents, *window.size)
    return np.lib.stride_tricks.as_strided(padded, shape, strides, writeable=False)


def _padded(tensor: NDArray[Any], window: Window, out: Shape, fill: float | None) -> NDArray[Any]:
    """The upsampled and padded input, at least as long as the last window needs."""
    shape, targets, sources = list(tensor.shape), [slice(None)] * 5, [slice(None)] * 5
    for index, axis in enumerate(_SPATIAL_AXES):
        pad, apart = window.pad[index], window.upsample[index]
        shape[axis] = (out.extents[index] - 1) * window.stride[index] + window.size[index]
        used = min(tensor.shape[axis], len(range(pad, shape[axis], apart)))
        targets[axis], sources[axis] = slice(pad, pad + used * apart, apart), slice(used)
    inside = all(needed <= present for needed, present in zip(shape, tensor.shape, strict=True))
    if inside and window.pad == (0, 0, 0) and window.upsample == (1, 1, 1):
        return tensor
    check_size(Shape(*shape))
    if fill is None:
        for pad, axis in zip(window.pad, _SPATIAL_AXES, strict=True):
            tensor = tensor.take(np.arange(shape[axis]) - pad, axis, mode="clip")
        return tensor
    padded = np.full(shape, fill, tensor.dtype)
    padded[tuple(targets)] = tensor[tuple(sources)]
    return padded
