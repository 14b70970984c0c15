"""Gathers, scatters and other operators that pick elements by position."""

import numpy as np

from delid.ane.frontends.coreml import dims
from delid.ane.frontends.coreml.builder import Builder
from delid.ane.frontends.coreml.ops.registry import choose, mil
from delid.ane.frontends.coreml.tensor import INT, Tensor, constant

_SCATTER_REDUCTIONS = {
    "update": "none",
    "add": "add",
    "sub": "add",
    "mul": "mul",
    "div": "mul",
    "max": "max",
    "min": "min",
}

# onnxruntime checks every index, so `validate_indices` changes nothing here.


@mil
def gather(
    g: Builder, x: Tensor, indices: Tensor, axis: int = 0, batch_dims: int = 0, validate_indices: bool = False
) -> Tensor:
    if x.items is not None and indices.value is not None and indices.rank == 0:
        return dims.reshape(g, dims.vector(g, [x.items[indices.value]]), [])
    indices = dims.cast(g, indices, INT)
    if batch_dims == 0:
        return g("Gather", x, indices, axis=axis)
    axis %= x.rank
    shape, picked = dims.dims(g, x), dims.dims(g, indices)
    # With both as [batch, before, along, after], each batch picks along the third axis.
    batch, before, after = (
        dims.product(g, part) for part in (shape[:batch_dims], shape[batch_dims:axis], shape[axis + 1 :])
    )
    count = dims.product(g, picked[batch_dims:])
    spread = dims.expand(g, dims.reshape(g, indices, [batch, 1, count, 1]), [batch, before, count, after])
    found = g("GatherElements", dims.reshape(g, x, [batch, before, shape[axis], after]), spread, axis=2)
    return dims.reshape(g, found, [*shape[:axis], *picked[batch_dims:], *shape[axis + 1 :]])


@mil
def gather_along_axis(g: Builder, x: Tensor, indices: Tensor, axis: int = 0, validate_indices: bool = False) -> Tensor:
    return g("GatherElements", x, dims.cast(g, indices, INT), axis=axis)


@mil
def gather_nd(g: Builder, x: Tensor, indices: Tensor, batch_dims: int = 0, validate_indices: bool = False) -> Tensor:
    return g("GatherND", x, dims.cast(g, indices, INT), batch_dims=batch_dims)


def _scatter(
    g: Builder, op_type: str, data: Tensor, indices: Tensor, updates: Tensor, mode: str, **axis: int
) -> Tensor:
    reduction = choose(_SCATTER_REDUCTIONS, mode, "mode")
    if mode in ("sub", "div"):
        updates = g("Neg" if mode == "sub" else "Reciprocal", updates)
    return g(op_type, data, dims.cast(g, indices, INT), updates, reduction=reduction, **axis)


@mil
def scatter_along_axis(
    g: Builder,
    data: Tensor,
    indices: Tensor,
    updates: Tensor,
    axis: int = 0,
    mode: str = "add",
    validate_indices: bool = False,
) -> Tensor:
    return _scatter(g, "ScatterElements", data, indices, updates, mode, axis=axis)


@mil
def scatter(
    g: Builder,
    data: Tensor,
    indices: Tensor,
    updates: Tensor,
    axis: int = 0,
    mode: str = "add",
    validate_indices: bool = False,
) -> Tensor:
    sizes = dims.dims(g, data)
    sizes[axis] = dims.product(g, dims.dims(g, indices))
    spread = dims.expand(g, dims.along(g, indices, axis, data.rank), sizes)
    return scatter_along_axis(g, data, spread, dims.reshape(g, updates, sizes), axis, mode)


@mil
def scatter_nd(
    g: Builder, data: Tensor, indices: Tensor, updates: Tensor, mode: str = "add", validate_indices: bool = False
) -> Tensor:
    return _scatter(g, "ScatterND", data, indices, updates, mode)


@mil
def one_hot(
    g: Builder,
    indices: Tensor,
    one_hot_vector_size: Tensor,
    axis: int = -1,
    on_value: Tensor | None = None,
    off_value: Tensor | None = None,
) -> Tensor:
    (size,) = dims.items(g, one_hot_vector_size)
    classes = dims.along(g, dims.positions(g, size), axis, indices.rank + 1)
    is_hot = g("Equal", g("Unsqueeze", dims.cast(g, indices, INT), [axis]), classes)
    return g("Where", is_hot, on_value or constant(1), off_value or constant(0))


@mil
def non_zero(g: Builder, x: Tensor) -> Tensor:
    return g("Transpose", g("NonZero", x), perm=[1, 0])


@mil
def band_part(g: Builder, x: Tensor, lower: int = -1, upper: int = -1) -> Tensor:
    """A negative count keeps that whole triangle."""
    below = x if lower < 0 else g("Trilu", x, -lower, upper=1)
    return below if upper < 0 else g("Trilu", below, upper, upper=0)


@mil
def sliding_windows(g: Builder, x: Tensor, axis: int, size: int, stride: int = 1) -> Tensor:
    room = dims.compute(g, "Sub", dims.dim(g, x, axis), size - stride)
    starts = dims.positions(g, dims.compute(g, "Div", room, stride), step=stride)
    return g("Gather", x, g("Add", dims.reshape(g, starts, [-1, 1]), np.arange(size)), axis=axis)


@mil
def reverse_sequence(g: Builder, x: Tensor, lengths: Tensor, seq_axis: int = 0, batch_axis: int = 0) -> Tensor:
    steps = dims.along(g, dims.positions(g, dims.dim(g, x, seq_axis)), seq_axis, x.rank)
    ends = dims.along(g, dims.cast(g, lengths, INT), batch_axis, x.rank)
    sources = g("Where", g("Less", steps, ends), g("Sub", g("Sub", ends, 1), steps), steps)
    return g("GatherElements", x, dims.expand(g, sources, dims.dims(g, x)), axis=seq_axis)
