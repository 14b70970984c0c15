"""Reading and writing slices. A KV cache is kept with these."""

from collections.abc import Sequence
from dataclasses import dataclass

from delid.ane.frontends.coreml import dims
from delid.ane.frontends.coreml.builder import Builder, known_as
from delid.ane.frontends.coreml.ops.registry import Flags, Ints, mil
from delid.ane.frontends.coreml.tensor import Dim, Tensor


@dataclass(frozen=True)
class _Span:
    """The part of one axis that a slice takes."""

    axis: int
    start: Dim
    stop: Dim
    step: int

    @property
    def depends_on_data(self) -> bool:
        return any(isinstance(bound, Tensor) and bound.from_data for bound in (self.start, self.stop))


def _spans(
    g: Builder, x: Tensor, begin: Tensor, end: Tensor, stride: Ints, masks: tuple[Flags, Flags, Flags]
) -> list[_Span]:
    """The axes that are not taken whole."""
    begins, ends = dims.items(g, begin), dims.items(g, end)
    spans = []
    for axis in range(min(x.rank, len(begins))):
        from_first, to_last, is_single = (axis < len(mask) and mask[axis] for mask in masks)
        step = stride[axis] if axis < len(stride) and not is_single else 1
        first, last = (0, dims.END) if step > 0 else (-1, -dims.END)
        start = first if from_first else begins[axis]
        stop = last if to_last else ends[axis]
        if is_single:
            stop = _one_past(g, start)
        if step > 0 and isinstance(stop, int) and stop >= (x.shape[axis] or dims.END):
            stop = dims.END
        if (start, stop, step) != (0, dims.END, 1):
            spans.append(_Span(axis, start, stop, step))
    return spans


def _one_past(g: Builder, index: Dim) -> Dim:
    if isinstance(index, int):
        return index + 1 or dims.END
    return g("Where", g("Equal", index, -1), dims.END, g("Add", index, 1))


def _squeezed_axes(x: Tensor, squeeze_mask: Flags) -> list[int]:
    return [axis for axis, is_single in enumerate(squeeze_mask[: x.rank]) if is_single]


@mil
def slice_by_index(
    g: Builder,
    x: Tensor,
    begin: Tensor,
    end: Tensor,
    stride: Ints = (),
    begin_mask: Flags = (),
    end_mask: Flags = (),
    squeeze_mask: Flags = (),
) -> Tensor:
    spans = _spans(g, x, begin, end, stride, (begin_mask, end_mask, squeeze_mask))
    squeezed = _squeezed_axes(x, squeeze_mask)
    for span in spans:
        if span.axis in squeezed and span.depends_on_data:  # Unlike a slice, this has a fixed shape.
            x = g("Gather", x, dims.vector(g, [span.start]), axis=span.axis)
        else:
            x = dims.part(g, x, span.axis, span.start, span.stop, span.step)
    return g("Squeeze", x, squeezed) if squeezed else x


@mil
def slice_by_size(g: Builder, x: Tensor, begin: Tensor, size: Tensor) -> Tensor:
    for axis, (start, count) in enumerate(zip(dims.items(g, begin), dims.items(g, size), strict=True)):
        if count == x.shape[axis] or (start, count) == (0, -1):
            continue
        if isinstance(start, int) and start < 0:
            start = dims.compute(g, "Add", start, dims.dim(g, x, axis))
        if isinstance(count, Tensor):
            x = dims.part(g, x, axis, start, g("Where", g("Less", count, 0), dims.END, g("Add", count, start)))
        elif count < 0:
            x = dims.part(g, x, axis, start, dims.END)
        elif isinstance(start, Tensor) and start.from_data:
            x = g("Gather", x, dims.positions(g, count, start), axis=axis)
        else:
            x = dims.part(g, x, axis, start, dims.compute(g, "Add", start, count))
    return x


@mil
def slice_update(
    g: Builder,
    x: Tensor,
    update: Tensor,
    begin: Tensor,
    end: Tensor,
    stride: Ints = (),
    begin_mask: Flags = (),
    end_mask: Flags = (),
    squeeze_mask: Flags = (),
) -> Tensor:
    if update.rank < x.rank:
        update = g("Unsqueeze", update, _squeezed_axes(x, squeeze_mask))
    return _updated(g, x, update, _spans(g, x, begin, end, stride, (begin_mask, end_mask, squeeze_mask)))


def _updated(g: Builder, x: Tensor, update: Tensor, spans: Sequence[_Span]) -> Tensor:
    """Write along the first span's axis, after the others have been written within it."""
    if not spans:
        return update
    span, *inner = spans
    axis = span.axis
    if span.step == 1 and update.shape[axis] is not None and update.shape[axis] == x.shape[axis]:
        return _updated(g, x, update, inner)
    if span.depends_on_data or span.step != 1:
        where = dims.positions(g, dims.dim(g, update, axis), span.start, span.step)
        middle = _updated(g, g("Gather", x, where, axis=axis), update, inner) if inner else update
        indices = dims.expand(g, dims.along(g, where, axis, x.rank), dims.dims(g, middle))
        return g("ScatterElements", x, indices, middle, axis=axis)
    pieces = [_updated(g, dims.part(g, x, axis, span.start, span.stop), update, inner) if inner else update]
    if span.start != 0:
        pieces.insert(0, dims.part(g, x, axis, 0, span.start))
    if span.stop != dims.END:
        pieces.append(dims.part(g, x, axis, span.stop, dims.END))
    return known_as(g("Concat", *pieces, axis=axis), x.shape)
