"""Sizes and indices: plain numbers where they are known, small integer graphs where the shape is flexible."""

import operator
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from functools import reduce
from typing import Any

import numpy as np

from delid.ane.frontends.coreml.builder import Builder, element_type, known_as
from delid.ane.frontends.coreml.tensor import INT, Dim, Tensor, constant

END = 2**63 - 1
"""The stop of a slice that runs to the end of its axis."""

_ARITHMETIC: dict[str, Callable[[int, int], int]] = {
    "Add": operator.add,
    "Sub": operator.sub,
    "Mul": operator.mul,
    "Div": operator.floordiv,
}


def cast(g: Builder, x: Tensor, dtype: np.dtype[Any]) -> Tensor:
    if x.dtype == dtype:
        return x
    if x.value is not None:
        return Tensor(x.name, dtype, x.shape, x.value.astype(dtype))
    return g("Cast", x, to=element_type(dtype))


def dim(g: Builder, x: Tensor, axis: int) -> Dim:
    size = x.shape[axis]
    return g("Gather", g("Shape", x), [axis % x.rank]) if size is None else size


def dims(g: Builder, x: Tensor) -> list[Dim]:
    return [dim(g, x, axis) for axis in range(x.rank)]


def items(g: Builder, x: Tensor) -> list[Dim]:
    """The elements of an integer vector or scalar."""
    if x.value is not None:
        return [int(item) for item in x.value.ravel()]
    if x.items is not None:
        return list(x.items)
    x = cast(g, x, INT)
    if x.rank == 0:
        return [g("Unsqueeze", x, [0])]
    length = x.shape[0]
    if length is None:
        raise NotImplementedError(f"the length of {x.name!r} is known only when it runs")
    return [x] if length == 1 else [g("Gather", x, [index]) for index in range(length)]


def vector(g: Builder, elements: Sequence[Dim]) -> Tensor:
    if all(isinstance(element, int) for element in elements):
        return constant(np.array(elements, INT))
    pieces = [[element] if isinstance(element, int) else element for element in elements]
    return replace(g("Concat", *pieces, axis=0), items=tuple(elements))


def compute(g: Builder, op_type: str, a: Dim, b: Dim) -> Dim:
    if isinstance(a, int) and isinstance(b, int):
        return _ARITHMETIC[op_type](a, b)
    return g(op_type, a, b)


def product(g: Builder, elements: Iterable[Dim]) -> Dim:
    one: Dim = 1
    return reduce(lambda a, b: compute(g, "Mul", a, b), elements, one)


def positions(g: Builder, count: Dim, start: Dim = 0, step: int = 1) -> Tensor:
    """The vector `start + step * arange(count)`."""
    if isinstance(count, int):
        steps = constant(np.arange(count) * step)
    else:
        steps = g("Range", 0, g("Squeeze", g("Mul", count, step), [0]), step)
    if isinstance(start, int) and steps.value is not None:
        return constant(steps.value + start)
    return g("Add", steps, start)


def partial_shape(elements: Sequence[Dim]) -> list[int | None]:
    return [element if isinstance(element, int) and element > 0 else None for element in elements]


def reshape(g: Builder, x: Tensor, shape: Sequence[Dim]) -> Tensor:
    if tuple(shape) == x.shape:
        return x
    if x.value is not None and all(isinstance(size, int) for size in shape):
        return x.with_value(x.value.reshape(vector(g, shape).array))
    return known_as(g("Reshape", x, vector(g, shape)), partial_shape(shape))


def at_least_vector(g: Builder, x: Tensor) -> Tensor:
    return x if x.rank else reshape(g, x, [1])


def expand(g: Builder, x: Tensor, shape: Sequence[Dim]) -> Tensor:
    return known_as(g("Expand", x, vector(g, shape)), partial_shape(shape))


def along(g: Builder, x: Tensor, axis: int, rank: int) -> Tensor:
    """A vector shaped to broadcast along one axis of a tensor of the given rank."""
    return reshape(g, x, [-1] + [1] * (rank - 1 - axis % rank))


def on_images(g: Builder, x: Tensor, function: Callable[[Tensor], Tensor]) -> Tensor:
    """Apply a function of `[N, C, H, W]` to the last three axes of a tensor of any rank."""
    if x.rank == 4:
        return function(x)
    shape = dims(g, x)
    result = function(reshape(g, x, [product(g, shape[:-3]), *shape[-3:]]))
    return reshape(g, result, [*shape[:-3], *dims(g, result)[1:]])


def part(g: Builder, x: Tensor, axis: int, start: Dim, stop: Dim, step: int = 1) -> Tensor:
    """`x[start:stop:step]` along one axis."""
    sliced = g("Slice", x, vector(g, [start]), vector(g, [stop]), [axis], [step])
    return known_as(sliced, [None if index == axis % x.rank else size for index, size in enumerate(x.shape)])
