"""Recurrent layers. Their arrays are `[steps, batch, features, 1, 1]`, without the batch in the oldest networks."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from delid.ane.frontends.coreml import dims
from delid.ane.frontends.coreml.builder import Builder
from delid.ane.frontends.coreml.network.registry import layer
from delid.ane.frontends.coreml.network.weights import weights
from delid.ane.frontends.coreml.ops import recurrent
from delid.ane.frontends.coreml.ops.registry import Tensors, choose
from delid.ane.frontends.coreml.tensor import Tensor, constant

_ACTIVATIONS = {"sigmoid": "sigmoid", "tanh": "tanh", "ReLU": "relu", "sigmoidHard": "hard_sigmoid", "linear": "linear"}
_LSTM_GATES = ("inputGate", "forgetGate", "outputGate", "blockInput")
_GRU_GATES = ("resetGate", "outputGate", "updateGate")


def _names(activations: Sequence[Any]) -> list[str]:
    return [choose(_ACTIVATIONS, each.WhichOneof("NonlinearityType"), "activation") for each in activations]


def _joined(stored: Any, gates: Sequence[str], field: str, shape: Sequence[int]) -> Tensor:
    return constant(np.concatenate([weights(getattr(stored, gate + field), shape).array for gate in gates]))


def _matrices(p: Any, stored: Any, gates: Sequence[str], has_bias: bool) -> tuple[Tensor, Tensor, Tensor | None]:
    hidden = p.outputVectorSize
    return (
        _joined(stored, gates, "WeightMatrix", [hidden, p.inputVectorSize]),
        _joined(stored, gates, "RecursionMatrix", [hidden, hidden]),
        _joined(stored, gates, "BiasVector", [hidden]) if has_bias else None,
    )


def _steps_and_states(g: Builder, p: Any, x: Tensor, given: Tensors, count: int) -> tuple[Tensor, list[Tensor]]:
    """The input as `[steps, batch, features]`, and `count` states as `[batch, hidden]`: zeros unless given."""
    batch = dims.dim(g, x, 1) if x.rank == 5 else 1
    states = [dims.reshape(g, state, [batch, p.outputVectorSize]) for state in given]
    states += [dims.expand(g, constant(0.0), [batch, p.outputVectorSize]) for _ in range(count - len(given))]
    return dims.reshape(g, x, [-1, batch, p.inputVectorSize]), states


def _shaped_like(g: Builder, x: Tensor, results: Tensors) -> Tensors:
    batch = [dims.dim(g, x, 1)] if x.rank == 5 else []
    return [dims.reshape(g, result, [-1, *batch, dims.dim(g, result, -1), 1, 1]) for result in results]


def _direction(p: Any) -> str:
    return "reverse" if p.reverseInput else "forward"


@layer("simpleRecurrent")
def simple_recurrent(g: Builder, p: Any, x: Tensor, *given: Tensor) -> Tensors:
    steps, (state,) = _steps_and_states(g, p, x, given, 1)
    hidden = p.outputVectorSize
    matrices = weights(p.weightMatrix, [hidden, p.inputVectorSize]), weights(p.recursionMatrix, [hidden, hidden])
    bias = weights(p.biasVector, [hidden]) if p.hasBiasVector else None
    (activation,) = _names([p.activation])
    return _shaped_like(
        g, x, recurrent.rnn(g, steps, state, *matrices, bias, _direction(p), p.sequenceOutput, activation)
    )


@layer("gru")
def gru(g: Builder, p: Any, x: Tensor, *given: Tensor) -> Tensors:
    steps, (state,) = _steps_and_states(g, p, x, given, 1)
    gate, output = _names(p.activations)
    matrices = _matrices(p, p, _GRU_GATES, p.hasBiasVectors)
    return _shaped_like(g, x, recurrent.gru(g, steps, state, *matrices, _direction(p), p.sequenceOutput, gate, output))


def _lstm(g: Builder, p: Any, steps: Tensor, states: Tensors, directions: Sequence[Any], **settings: Any) -> Tensors:
    options = p.params
    if options.forgetBias or options.coupledInputAndForgetGate:
        raise NotImplementedError("its forget gate is coupled or has a separate bias")
    for suffix, stored in zip(("", "_back"), directions, strict=False):
        matrices = _matrices(p, stored, _LSTM_GATES, options.hasBiasVectors)
        settings |= zip((f"weight_ih{suffix}", f"weight_hh{suffix}", f"bias{suffix}"), matrices, strict=True)
        if options.hasPeepholeVectors:
            settings[f"peephole{suffix}"] = _joined(stored, _LSTM_GATES[:3], "PeepholeVector", [p.outputVectorSize])
    names = _names(p.activations if len(directions) == 1 else p.activationsForwardLSTM)
    settings |= zip(("recurrent_activation", "cell_activation", "activation"), names, strict=True)
    if options.cellClipThreshold:
        settings["clip"] = options.cellClipThreshold
    return recurrent.lstm(g, steps, states[0], states[1], output_sequence=options.sequenceOutput, **settings)


@layer("uniDirectionalLSTM")
def lstm(g: Builder, p: Any, x: Tensor, *given: Tensor) -> Tensors:
    steps, states = _steps_and_states(g, p, x, given, 2)
    return _shaped_like(g, x, _lstm(g, p, steps, states, [p.weightParams], direction=_direction(p)))


@layer("biDirectionalLSTM")
def bidirectional_lstm(g: Builder, p: Any, x: Tensor, *given: Tensor) -> Tensors:
    """Its states come and go as hidden and cell forwards, then hidden and cell backwards."""
    steps, states = _steps_and_states(g, p, x, given, 4)
    paired = [g("Concat", states[index], states[index + 2], axis=1) for index in (0, 1)]
    sequence, *finals = _lstm(g, p, steps, paired, p.weightParams, direction="bidirectional")
    hidden = p.outputVectorSize
    halves = [dims.part(g, final, 1, start, start + hidden) for start in (0, hidden) for final in finals]
    return _shaped_like(g, x, [sequence, *halves])
