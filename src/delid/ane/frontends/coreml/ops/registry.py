"""A MIL operator is a function of a builder and of MIL's own parameters.

A parameter's annotation says what it receives: a `Tensor`, several, or the Python value of a constant.
"""

import typing
from collections.abc import Callable, Mapping, Sequence
from functools import cache
from typing import Any, TypeVar

from delid.ane.frontends.coreml.builder import Builder
from delid.ane.frontends.coreml.tensor import Tensor

Ints = Sequence[int]
Flags = Sequence[bool]
Tensors = Sequence[Tensor]
Block = Callable[[Tensors], Tensors]
Operator = Callable[..., Tensor | Tensors]

_Function = TypeVar("_Function", bound=Operator)
_Choice = TypeVar("_Choice")

OPERATORS: dict[str, Operator] = {}


def mil(function: _Function) -> _Function:
    """Register an operator under the function's name, less a final underscore."""
    OPERATORS[function.__name__.rstrip("_")] = function
    return function


def apply(g: Builder, kind: str, arguments: Mapping[str, Tensors], blocks: Sequence[Block]) -> Tensors:
    """Translate one operator. A parameter that its function does not take is an error, never ignored."""
    if kind not in OPERATORS:
        raise NotImplementedError("delid does not know this operator")
    hints = _hints(OPERATORS[kind])
    if unknown := arguments.keys() - hints.keys():
        raise NotImplementedError(f"delid does not know its parameter {min(unknown)!r}")
    converted = {name: _convert(tensors, hints[name]) for name, tensors in arguments.items()}
    result = OPERATORS[kind](g, *blocks, **converted)
    return [result] if isinstance(result, Tensor) else result


def choose(choices: Mapping[Any, _Choice], key: object, what: str) -> _Choice:
    if key not in choices:
        raise NotImplementedError(f"delid does not know the {what} {key!r}")
    return choices[key]


@cache
def _hints(function: Operator) -> Mapping[str, Any]:
    return typing.get_type_hints(function)


def _convert(tensors: Tensors, hint: Any) -> Any:
    if hint == Tensors:
        return tensors
    if hint in (Ints, Flags):
        return [item for tensor in tensors for item in tensor.array.ravel().tolist()]
    (tensor,) = tensors
    return tensor if hint in (Tensor, Tensor | None) else tensor.array.item()
