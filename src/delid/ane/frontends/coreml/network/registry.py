"""A layer is a function of a builder, of the layer's parameter message, and of its inputs."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import TypeVar

from delid.ane.frontends.coreml.ops.registry import Operator


@dataclass(frozen=True)
class Layer:
    translate: Operator
    takes_integers: bool
    """The format has only floats. Indices stay integers through these layers, so that fp16 never rounds them."""


_Function = TypeVar("_Function", bound=Operator)

LAYERS: dict[str, Layer] = {}


def layer(*kinds: str, takes_integers: bool = False) -> Callable[[_Function], _Function]:
    """Register a function for these fields of `NeuralNetworkLayer`."""

    def register(function: _Function) -> _Function:
        LAYERS.update(dict.fromkeys(kinds, Layer(function, takes_integers)))
        return function

    return register
