"""Reduce any axes of any length, in as few passes of the planar engine as they allow."""

import math
from collections.abc import Iterable
from typing import Any

from delid.ane.compiler.builder import Builder
from delid.ane.compiler.mapping import LIMITS, WIDTH
from delid.ane.compiler.movement import concat
from delid.ane.compiler.tensor import Shape, Tensor, allocate
from delid.ane.descriptor import Finish, Function, Reduction

_LONGEST = LIMITS[WIDTH]


def reduce(ane: Builder, x: Tensor, axes: Iterable[int], reduction: Reduction, **finishing: Any) -> Tensor:
    """The reduced axes stay, with size 1. `finishing` holds the settings of `Elementwise` that follow the reduction."""
    return _reduce(ane, [x], list(axes), reduction, {}, finishing)


def mean(ane: Builder, x: Tensor, axes: Iterable[int]) -> Tensor:
    axes = list(axes)
    return _reduce(ane, [x], axes, Reduction.SUM, {}, {"final_scale": 1 / _count(x, axes)})


def mean_square(ane: Builder, x: Tensor, centre: Tensor | None, axes: Iterable[int], **finishing: Any) -> Tensor:
    """The mean of `(x - centre)^2`. The squares stay inside the engine, where they cannot overflow."""
    axes = list(axes)
    squaring = {"function": Function.SQUARED_SUM, "negate_second": centre is not None}
    sources = [x] if centre is None else [x, centre.broadcast(x.shape)]
    return _reduce(ane, sources, axes, Reduction.SUM, squaring, finishing | {"final_scale": 1 / _count(x, axes)})


def standardise(ane: Builder, x: Tensor, axes: Iterable[int], epsilon: float) -> tuple[Tensor, Tensor, Tensor]:
    """The standardised tensor, its mean and the inverse of its deviation. Three tasks as a rule, as Apple has it."""
    axes = [axis for axis in axes if x.shape[axis] > 1]
    if not axes or not _fits_one_pass(x, axes):
        centre = mean(ane, x, axes)
        inverse = mean_square(ane, x, centre, axes, epsilon=epsilon, finish=Finish.RSQRT)
        return ane.multiply(ane.add(x, centre, negate_second=True), inverse), centre, inverse
    terms = allocate((2, *_kept_shape(x, axes)), None if x.lane is None or x.lane in axes else x.lane + 1)
    share = 1 / _count(x, axes)
    centre = ane.reduce_into(terms.item(0), [x], axes, Reduction.SUM, final_scale=share)
    squaring = {"function": Function.SQUARED_SUM, "negate_second": True, "epsilon": epsilon, "finish": Finish.RSQRT}
    inverse = ane.reduce_into(terms.item(1), [x, centre], axes, Reduction.SUM, final_scale=share, **squaring)
    return ane.shift_and_scale(x, terms, axes), centre, inverse


def _fits_one_pass(x: Tensor, axes: list[int]) -> bool:
    """Height and depth take any axis, and the width only a lane."""
    return len(axes) <= 2 + (x.lane in axes) and all(x.shape[axis] <= _LONGEST for axis in axes)


def _kept_shape(x: Tensor, axes: list[int]) -> Shape:
    return tuple(1 if axis in axes else size for axis, size in enumerate(x.shape))


def _room_for(x: Tensor, axes: list[int]) -> Tensor:
    return allocate(_kept_shape(x, axes), None if x.lane in axes else x.lane)


def _count(x: Tensor, axes: Iterable[int]) -> int:
    return math.prod(x.shape[axis] for axis in axes)


def _reduce(
    ane: Builder,
    sources: list[Tensor],
    axes: list[int],
    reduction: Reduction,
    opening: dict[str, Any],
    finishing: dict[str, Any],
) -> Tensor:
    x = sources[0]
    axes = sorted(axis for axis in axes if x.shape[axis] > 1)
    if not axes:
        return ane.planar(*sources, **opening, **finishing)
    if _fits_one_pass(x, axes):
        return ane.reduce_into(_room_for(x, axes), sources, axes, reduction, **opening, **finishing)

    # Partial results pass through fp16, so a mean divides as it goes.
    first = [axis for axis in axes if x.shape[axis] > _LONGEST][:1] or axes[-2:]
    scale = finishing.get("final_scale", 1.0)
    early_scale = 1.0 if scale == 1 else 1 / _count(x, first)
    length = x.shape[first[0]]
    pieces = [
        [source.slice(first[0], start, min(_LONGEST, length - start)) for source in sources]
        for start in range(0, length, _LONGEST)
    ]
    partial = [
        ane.reduce_into(_room_for(x, first), piece, first, reduction, final_scale=early_scale, **opening)
        for piece in pieces
    ]
    remaining = finishing | {"final_scale": scale / early_scale}
    return _reduce(ane, [concat(ane, partial, first[0])], axes, reduction, {}, remaining)
