"""Weights in any of the form's four encodings."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from delid.ane.frontends.coreml.tensor import Tensor, constant
from delid.ane.frontends.coreml.values import unpack_bits


def weights(stored: Any, shape: Sequence[int] = (-1,), channel_axis: int = 0) -> Tensor:
    """Read a `WeightParams`. Quantised ones may have a scale for each index along `channel_axis`."""
    if stored.floatValue:
        return constant(np.array(stored.floatValue, np.float32).reshape(shape))
    if stored.float16Value:
        return constant(np.frombuffer(stored.float16Value, np.float16).reshape(shape))
    quantisation = stored.quantization
    bits = quantisation.numberOfBits
    if not 1 <= bits <= 8:
        raise ValueError("its weights are missing")
    if stored.int8RawValue:
        codes = np.frombuffer(stored.int8RawValue, np.int8)
    else:
        count = len(stored.rawValue) * 8 // bits if -1 in shape else math.prod(shape)
        codes = unpack_bits(np.frombuffer(stored.rawValue, np.uint8), bits, count, order="big")
    codes = codes.reshape(shape)
    if quantisation.HasField("lookupTableQuantization"):
        values = np.array(quantisation.lookupTableQuantization.floatValue, np.float32)[codes]
    else:
        linear, per_channel = quantisation.linearQuantization, [-1] + [1] * (len(shape) - 1 - channel_axis)
        scale, offset = (np.array(part or [0], np.float32).reshape(per_channel) for part in (linear.scale, linear.bias))
        values = codes * scale + offset
    return replace(constant(values), bits=bits)


def bias_of(p: Any, count: int) -> Tensor | None:
    return weights(p.bias, [count]) if p.hasBias else None
