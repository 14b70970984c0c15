"""Matrix products as 1x1 convolutions: the shared axis on the channels, and one free axis on the width."""

import math
from dataclasses import replace

import numpy as np

from delid.ane.compiler.builder import Builder
from delid.ane.compiler.convolution import as_kernel
from delid.ane.compiler.cores import Product, issue
from delid.ane.compiler.movement import reshape
from delid.ane.compiler.steps import NO_ACTIVATION, Activation
from delid.ane.compiler.tensor import Tensor, allocate, natural
from delid.ane.compiler.weights import Weights, prepare


def linear(
    ane: Builder, x: Tensor, weights: Weights, activation: Activation = NO_ACTIVATION, *, for_host: bool = False
) -> Tensor:
    """`x[..., K]` times constant weights [N, K].

    The result keeps its rows contiguous, which is what the next product wants, unless it is `for_host`.
    """
    rows, channels = math.prod(x.shape[:-1]), len(weights.values)
    shape = (*x.shape[:-1], channels)
    if rows == 1 or x.rank == 1:
        source, y = ane.with_lane(x, None), natural(shape)
        width = 0
    else:
        width = _width_axis(x)
        source = ane.with_lane(x, width)
        y = natural(shape) if for_host else allocate(shape, width)
    views = _task_view(source, width), _task_view(y, width)
    if views[0] is None or views[1] is None:
        flat = linear(ane, reshape(ane, x, (rows, x.shape[-1])), weights, activation, for_host=for_host)
        return reshape(ane, flat, shape)
    issue(ane, Product(views[0], prepare(ane, weights), views[1], activation=activation))
    return y


def _width_axis(x: Tensor) -> int:
    if x.lane is not None and x.lane < x.rank - 1:
        return x.lane
    return max(reversed(range(x.rank - 1)), key=x.shape.__getitem__)


def _task_view(x: Tensor, width: int) -> Tensor | None:
    """[..., K] in the axes of a task, if the rows need no more than width, height and depth."""
    if x.rank == 1:
        x = x.insert_axis(0)
    others = [axis for axis in range(x.rank - 1) if axis != width and x.shape[axis] > 1]
    if len(others) > 2:
        return None
    depth, height = [None] * (2 - len(others)) + others
    axes = (None, depth, x.rank - 1, height, width)
    shape = tuple(1 if axis is None else x.shape[axis] for axis in axes)
    return Tensor(x.buffer, shape, tuple(0 if axis is None else x.strides[axis] for axis in axes), x.offset)


def matmul(ane: Builder, a: Tensor, b: Tensor, activation: Activation = NO_ACTIVATION) -> Tensor:
    """`a[..., M, K]` times `b[..., K, N]`. One of them serves as weights, which the kernel DMA reads from memory."""
    flipped = b.move(-1, -2), a.move(-1, -2)
    if _elements_to_copy(a, b) < _elements_to_copy(*flipped):
        return _weights_times_source(ane, a, b, activation)
    return _weights_times_source(ane, *flipped, activation).move(-1, -2)


def _elements_to_copy(*operands: Tensor) -> int:
    return sum(x.size for x in operands if x.lane != (x.rank - 1 if x.shape[-1] > 1 else None))


def _weights_times_source(ane: Builder, a: Tensor, b: Tensor, activation: Activation) -> Tensor:
    batch = np.broadcast_shapes(a.shape[:-2], b.shape[:-2])
    weights, source = (_as_groups(ane, x, batch) for x in (a, b))
    y = natural((math.prod(batch), a.shape[-2], b.shape[-1]))
    source5, result5 = (x.insert_axis(1).insert_axis(3) for x in (ane.with_lane(source, 2), y))
    # A table travels with the weights, so run-time ones cannot have one.
    issue(ane, Product(source5, as_kernel(ane, weights), result5, activation=replace(activation, table=None)))
    y = reshape(ane, y, (*batch, *y.shape[1:]))
    return y if activation.table is None else ane.look_up(y, activation.table)


def _as_groups(ane: Builder, x: Tensor, batch: tuple[int, ...]) -> Tensor:
    spread = ane.with_lane(x, x.rank - 1).broadcast((*batch, *x.shape[-2:]))
    shape = (math.prod(batch), *x.shape[-2:])
    return spread.view(shape) or reshape(ane, ane.copy(spread, natural(spread.shape)), shape)
