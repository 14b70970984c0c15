"""Operators that make tensors, or rearrange them without reading their values."""

from dataclasses import replace

import numpy as np

from delid.ane.frontends.coreml import dims
from delid.ane.frontends.coreml.builder import Builder, known_as
from delid.ane.frontends.coreml.ops.registry import Flags, Ints, Tensors, choose, mil
from delid.ane.frontends.coreml.tensor import INT, Dim, Tensor, constant

_PAD_MODES = {"constant": "constant", "reflect": "reflect", "replicate": "edge"}
_LONGEST_SHAPE = 16


@mil
def shape_(g: Builder, x: Tensor) -> Tensor:
    return dims.vector(g, dims.dims(g, x))


@mil
def fill(g: Builder, shape: Tensor, value: Tensor | None = None) -> Tensor:
    return dims.expand(g, value or constant(0.0), dims.items(g, shape))


@mil
def fill_like(g: Builder, ref_tensor: Tensor, value: Tensor | None = None) -> Tensor:
    return fill(g, shape_(g, ref_tensor), value)


@mil
def range_1d(g: Builder, start: Tensor, end: Tensor, step: Tensor) -> Tensor:
    return g("Range", *(dims.reshape(g, bound, []) for bound in (start, end, step)))


@mil
def reshape(g: Builder, x: Tensor, shape: Tensor) -> Tensor:
    """A zero copies a size of `x`, counting from the right."""
    wanted = dims.items(g, shape)
    sizes: list[Dim] = []
    for from_right, size in enumerate(wanted, -len(wanted)):
        if size == 0:
            size = dims.dim(g, x, from_right) if -from_right <= x.rank else 1
        sizes.append(size)
    return dims.reshape(g, x, sizes)


@mil
def reshape_like(g: Builder, x: Tensor, ref_tensors: Tensors, begins: Ints, ends: Ints, end_masks: Flags) -> Tensor:
    sizes = [
        dims.dim(g, reference, axis)
        for reference, begin, end, to_end in zip(ref_tensors, begins, ends, end_masks, strict=True)
        for axis in range(reference.rank)[begin : None if to_end else end]
    ]
    return dims.reshape(g, x, sizes)


@mil
def flatten2d(g: Builder, x: Tensor, axis: int = 1) -> Tensor:
    return g("Flatten", x, axis=axis)


@mil
def expand_dims(g: Builder, x: Tensor, axes: Ints) -> Tensor:
    return g("Unsqueeze", x, axes)


@mil
def squeeze(g: Builder, x: Tensor, axes: Ints = ()) -> Tensor:
    """MIL leaves an axis alone if it is longer than one."""
    removable = (1, None) if axes else (1,)
    chosen = [axis for axis in axes or range(x.rank) if x.shape[axis] in removable]
    return g("Squeeze", x, chosen) if chosen else x


@mil
def transpose(g: Builder, x: Tensor, perm: Ints) -> Tensor:
    return g("Transpose", x, perm=[axis % x.rank for axis in perm])


@mil
def concat(g: Builder, values: Tensors, axis: int, interleave: bool = False) -> Tensor:
    if interleave:
        sizes = dims.dims(g, values[0])
        sizes[axis] = dims.compute(g, "Mul", sizes[axis], len(values))
        return dims.reshape(g, stack(g, values, axis % values[0].rank + 1), sizes)
    if all(_could_be_sizes(value) for value in values):
        return dims.vector(g, [item for value in values for item in dims.items(g, value)])
    return g("Concat", *(value if value.rank else dims.reshape(g, value, [1]) for value in values), axis=axis)


def _could_be_sizes(x: Tensor) -> bool:
    return x.dtype == INT and (x.rank == 0 or (x.rank == 1 and x.shape[0] in range(_LONGEST_SHAPE)))


@mil
def stack(g: Builder, values: Tensors, axis: int) -> Tensor:
    if values[0].rank == 0:
        return concat(g, values, 0)
    return g("Concat", *(g("Unsqueeze", value, [axis]) for value in values), axis=axis)


@mil
def split(g: Builder, x: Tensor, axis: int, num_splits: int = 0, split_sizes: Tensor | None = None) -> Tensors:
    if split_sizes is None:  # As NumPy's array_split: the first pieces take what is left over.
        padded = (dims.compute(g, "Add", dims.dim(g, x, axis), extra) for extra in reversed(range(num_splits)))
        sizes = [dims.compute(g, "Div", length, num_splits) for length in padded]
    else:
        sizes = dims.items(g, split_sizes)
    if len(sizes) == 1:
        return [x]
    if all(isinstance(size, int) for size in sizes):
        return g.several(len(sizes), "Split", x, dims.vector(g, sizes), axis=axis)
    # ONNX infers no rank for a split at flexible positions.
    pieces = []
    start: Dim = 0
    for size in sizes:
        stop = dims.compute(g, "Add", start, size)
        pieces.append(dims.part(g, x, axis, start, stop))
        start = stop
    return pieces


@mil
def tile(g: Builder, x: Tensor, reps: Tensor) -> Tensor:
    counts = dims.items(g, reps)
    counts = [1] * (x.rank - len(counts)) + counts
    if all(count == 1 for count in counts):
        return x
    unchanged = [size if count == 1 else None for size, count in zip(x.shape, counts, strict=True)]
    return known_as(g("Tile", x, dims.vector(g, counts)), unchanged)


@mil
def pad_(g: Builder, x: Tensor, pad: Tensor, mode: str = "constant", constant_val: float = 0.0) -> Tensor:
    amounts = dims.items(g, pad)
    amounts = [0] * (2 * x.rank - len(amounts)) + amounts
    pads = dims.vector(g, amounts[0::2] + amounts[1::2])
    return g("Pad", x, pads, np.array(constant_val, x.dtype), mode=choose(_PAD_MODES, mode, "mode"))


@mil
def reverse(g: Builder, x: Tensor, axes: Ints = ()) -> Tensor:
    count = len(axes or x.shape)
    reversed_ = g("Slice", x, [-1] * count, [-dims.END] * count, list(axes or range(x.rank)), [-1] * count)
    return replace(reversed_, shape=x.shape)


@mil
def depth_to_space(g: Builder, x: Tensor, block_size: int) -> Tensor:
    return g("DepthToSpace", x, blocksize=block_size, mode="DCR")


@mil
def space_to_depth(g: Builder, x: Tensor, block_size: int) -> Tensor:
    return g("SpaceToDepth", x, blocksize=block_size)


@mil
def pixel_shuffle(g: Builder, x: Tensor, upscale_factor: int) -> Tensor:
    return g("DepthToSpace", x, blocksize=upscale_factor, mode="CRD")


@mil
def pixel_unshuffle(g: Builder, x: Tensor, downscale_factor: int) -> Tensor:
    batch, channels, height, width = dims.dims(g, x)
    planes = space_to_depth(g, dims.reshape(g, x, [-1, 1, height, width]), downscale_factor)
    depth = dims.compute(g, "Mul", channels, downscale_factor**2)
    return dims.reshape(g, planes, [batch, depth, *dims.dims(g, planes)[2:]])


@mil
def space_to_batch(g: Builder, x: Tensor, block_shape: Ints, paddings: Ints) -> Tensor:
    padded = pad_(g, x, constant(paddings))
    phases = [g("Slice", padded, phase, [dims.END] * 2, [2, 3], block_shape) for phase in np.ndindex(*block_shape)]
    return g("Concat", *phases, axis=0)


@mil
def batch_to_space(g: Builder, x: Tensor, block_shape: Ints, crops: Ints) -> Tensor:
    _, channels, height, width = dims.dims(g, x)
    phases = dims.reshape(g, x, [*block_shape, -1, height, width])
    sizes = [dims.compute(g, "Mul", size, block) for size, block in zip((height, width), block_shape, strict=True)]
    merged = dims.reshape(g, g("Transpose", phases, perm=[2, 3, 0, 4, 1]), [-1, channels, *sizes])
    return crop(g, merged, crops[:2], crops[2:])


@mil
def crop(g: Builder, x: Tensor, crop_height: Ints, crop_width: Ints) -> Tensor:
    ends = [-amounts[1] or dims.END for amounts in (crop_height, crop_width)]
    return g("Slice", x, [crop_height[0], crop_width[0]], ends, [x.rank - 2, x.rank - 1])
