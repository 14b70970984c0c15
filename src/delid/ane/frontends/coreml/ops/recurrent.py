"""Recurrent cells. Inputs are `[steps, batch, features]` in MIL and in ONNX."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from delid.ane.frontends.coreml import dims
from delid.ane.frontends.coreml.builder import Builder
from delid.ane.frontends.coreml.ops.registry import Tensors, choose, mil
from delid.ane.frontends.coreml.tensor import Array, Tensor

_ACTIVATIONS = {"sigmoid": "Sigmoid", "tanh": "Tanh", "relu": "Relu", "hard_sigmoid": "HardSigmoid", "linear": "Affine"}
# Where ONNX's gates lie in MIL's order: input, output, forget, cell; and update, reset, output.
_LSTM_GATES = (0, 2, 1, 3)
_GRU_GATES = (2, 0, 1)
# coremltools writes this or more for a cell that is not clipped.
_NO_CLIPPING = 500.0


def _by_direction(tensors: Sequence[Tensor | None], gates: Sequence[int], rows: int) -> Array:
    """One row for each direction, with the gates in ONNX's order and zeros for what is absent."""
    arrays = [np.zeros(rows) if tensor is None else tensor.array for tensor in tensors]
    return np.stack([np.concatenate([np.split(array, len(gates))[gate] for gate in gates]) for array in arrays])


def _activations(names: Sequence[str]) -> dict[str, Any]:
    kinds = [choose(_ACTIVATIONS, name, "activation") for name in names]
    parameters = [{"HardSigmoid": (0.2, 0.5), "Affine": (1.0, 0.0)}.get(kind) for kind in kinds]
    alphas, betas = ([pair[index] for pair in parameters if pair] or None for index in (0, 1))
    return {"activations": kinds, "activation_alpha": alphas, "activation_beta": betas}


def _cell(
    g: Builder,
    op_type: str,
    x: Tensor,
    weights: Sequence[Array],
    states: Tensors,
    output_sequence: bool,
    peephole: Array | None = None,
    **attributes: Any,
) -> Tensors:
    directions, _, hidden = weights[1].shape
    initial = [g("Transpose", dims.reshape(g, state, [-1, directions, hidden]), perm=[1, 0, 2]) for state in states]
    operands = [x, *weights, None, *initial, *([] if peephole is None else [peephole])]
    steps, *finals = g.several(1 + len(states), op_type, *operands, hidden_size=hidden, **attributes)
    batch = dims.dim(g, x, 1)
    finals = [dims.reshape(g, g("Transpose", final, perm=[1, 0, 2]), [batch, directions * hidden]) for final in finals]
    if not output_sequence:
        return [g("Unsqueeze", finals[0], [0]), *finals]
    sequence = dims.reshape(g, g("Transpose", steps, perm=[0, 2, 1, 3]), [-1, batch, directions * hidden])
    # MIL gives a reversed cell's steps in the order that it computed them.
    is_reversed = attributes["direction"] == "reverse"
    return [dims.part(g, sequence, 0, -1, -dims.END, -1) if is_reversed else sequence, *finals]


@mil
def rnn(
    g: Builder,
    x: Tensor,
    initial_h: Tensor,
    weight_ih: Tensor,
    weight_hh: Tensor,
    bias: Tensor | None = None,
    direction: str = "forward",
    output_sequence: bool = False,
    activation: str = "tanh",
) -> Tensors:
    rows = len(weight_hh.array)
    weights = [weight_ih.array[None], weight_hh.array[None], _by_direction([bias, None], (0,), rows).reshape(1, -1)]
    return _cell(g, "RNN", x, weights, [initial_h], output_sequence, direction=direction, **_activations([activation]))


@mil
def gru(
    g: Builder,
    x: Tensor,
    initial_h: Tensor,
    weight_ih: Tensor,
    weight_hh: Tensor,
    bias: Tensor | None = None,
    direction: str = "forward",
    output_sequence: bool = False,
    recurrent_activation: str = "sigmoid",
    activation: str = "tanh",
    reset_after: bool = False,
    input_bias: Tensor | None = None,
) -> Tensors:
    rows = len(weight_hh.array)
    weights = [_by_direction([weight], _GRU_GATES, rows) for weight in (weight_ih, weight_hh)]
    weights.append(_by_direction([input_bias, bias], _GRU_GATES, rows).reshape(1, -1))
    attributes = _activations([recurrent_activation, activation])
    attributes["linear_before_reset"] = int(reset_after)
    return _cell(g, "GRU", x, weights, [initial_h], output_sequence, direction=direction, **attributes)


@mil
def lstm(
    g: Builder,
    x: Tensor,
    initial_h: Tensor,
    initial_c: Tensor,
    weight_ih: Tensor,
    weight_hh: Tensor,
    bias: Tensor | None = None,
    peephole: Tensor | None = None,
    weight_ih_back: Tensor | None = None,
    weight_hh_back: Tensor | None = None,
    bias_back: Tensor | None = None,
    peephole_back: Tensor | None = None,
    direction: str = "forward",
    output_sequence: bool = False,
    recurrent_activation: str = "sigmoid",
    cell_activation: str = "tanh",
    activation: str = "tanh",
    clip: float = _NO_CLIPPING,
) -> Tensors:
    if clip < _NO_CLIPPING:
        raise NotImplementedError("it clips its cell state, which ONNX cannot express")
    count, rows = 2 if direction == "bidirectional" else 1, len(weight_hh.array)
    pairs = ((weight_ih, weight_ih_back), (weight_hh, weight_hh_back), (bias, bias_back))
    w, r, b = (_by_direction(pair[:count], _LSTM_GATES, rows) for pair in pairs)
    peepholes = _by_direction((peephole, peephole_back)[:count], _LSTM_GATES[:3], rows * 3 // 4)
    attributes = _activations([recurrent_activation, cell_activation, activation] * count)
    weights = [w, r, np.concatenate([b, np.zeros_like(b)], axis=1)]
    states = [initial_h, initial_c]
    return _cell(g, "LSTM", x, weights, states, output_sequence, peepholes, direction=direction, **attributes)
