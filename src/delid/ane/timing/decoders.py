"""The sizes of a language model that decide its speed, and how to read them from a Hugging Face config.json."""

import json
import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from delid.core.errors import InputError, UnsupportedError
from delid.core.files import read_bytes

_UNGATED = {"bloom", "codegen", "falcon", "gpt2", "gpt_bigcode", "gpt_neo", "gpt_neox", "gptj", "mpt", "nemotron"}
_UNGATED |= {"openai-gpt", "opt", "persimmon", "phi", "starcoder2", "xglm"}
_ENCODERS = ("bert", "electra", "mpnet", "vit", "clip", "wav2vec")
_OTHER_DESIGNS = {
    "kv_lora_rank": "latent attention",
    "state_size": "state-space layers",
    "mamba_d_state": "state-space layers",
    "linear_conv_kernel_dim": "linear attention",
    "conv_L_cache": "convolution layers",
    "is_encoder_decoder": "an encoder and a decoder",
}
_MOST = 1 << 20
_MOST_LAYERS = 1024


@dataclass(frozen=True)
class Matrix:
    """Weights that one token is multiplied with."""

    name: str
    inputs: int
    outputs: int
    count: int = 1
    experts: int = 1
    """How many such matrices each of `count` layers holds."""
    active: int = 1
    """How many of those one token uses."""


@dataclass(frozen=True)
class Attention:
    heads: int
    kv_heads: int
    head_size: int
    count: int
    window: int | None = None


@dataclass(frozen=True)
class Decoder:
    name: str
    width: int
    matrices: tuple[Matrix, ...]
    attention: tuple[Attention, ...]
    head: Matrix | None
    """The projection to the vocabulary, which a prompt needs only for its last token."""
    longest_context: int | None = None

    @property
    def layers(self) -> int:
        return sum(attention.count for attention in self.attention)

    @property
    def weights(self) -> int:
        """Without the embedding, of which a token reads one row."""
        matrices = (*self.matrices, *filter(None, [self.head]))
        return sum(matrix.inputs * matrix.outputs * matrix.count * matrix.experts for matrix in matrices)


def read_config(path: str | os.PathLike[str]) -> Decoder:
    """`path` is a config.json or the folder that holds one."""
    file = Path(path) / "config.json" if Path(path).is_dir() else Path(path)
    try:
        config = json.loads(read_bytes(file))
    except (ValueError, RecursionError) as error:
        raise InputError(f"{file} is not JSON: {error}") from None
    if not isinstance(config, dict):
        raise InputError(f"{file} is not a model's configuration")
    text = config.get("text_config")
    try:
        return _Config(config | text if isinstance(text, dict) else config).decoder()
    except (InputError, UnsupportedError) as error:
        raise type(error)(f"{file}: {error}") from None


class _Config:
    def __init__(self, values: dict[str, Any]) -> None:
        self.values, self.type = values, str(values.get("model_type", "decoder"))

    def decoder(self) -> Decoder:
        self._refuse_other_designs()
        width = self._number("hidden_size", "n_embd", "d_model", "n_embed", "dim")
        layers = self._number("num_hidden_layers", "n_layer", "num_layers", "n_layers", most=_MOST_LAYERS)
        heads = self._number("num_attention_heads", "n_head", "num_heads", "n_heads", "attention_heads")
        head_size = self._number("head_dim", default=max(1, width // heads))
        single = self.values.get("multi_query") and not self.values.get("new_decoder_architecture")
        kv_heads = 1 if single else self._number("num_key_value_heads", "num_kv_heads", "n_kv_heads", default=heads)
        matrices = (
            Matrix("query", width, heads * head_size, layers),
            Matrix("key and value", width, kv_heads * head_size, 2 * layers),
            Matrix("attention output", heads * head_size, width, layers),
            *self._feed_forward(width, layers),
        )
        windowed, window = self._windowed_layers(layers)
        kinds = ((layers - windowed, None), (windowed, window))
        return Decoder(
            name=self.type,
            width=width,
            matrices=matrices,
            attention=tuple(Attention(heads, kv_heads, head_size, count, limit) for count, limit in kinds if count),
            head=Matrix("vocabulary", width, self._number("vocab_size")),
            longest_context=self._number("max_position_embeddings", "n_positions", default=0, most=1 << 32) or None,
        )

    def _refuse_other_designs(self) -> None:
        if any(name in self.type for name in _ENCODERS):
            raise UnsupportedError(f"{self.type} is an encoder and makes no tokens; give the model file instead")
        for key, design in _OTHER_DESIGNS.items():
            if self.values.get(key):
                raise UnsupportedError(f"{self.type} has {design} ({key}), which is not estimated from a configuration")

    def _number(self, *keys: str, default: int | None = None, most: int = _MOST) -> int:
        for key in keys:
            if value := self.values.get(key):
                if type(value) is not int or not 0 < value <= most:
                    raise InputError(f"{key} must be a whole number from 1 to {most}, not {value!r}")
                return value
        if default is None:
            raise InputError(f"it has no {keys[0]}, so it does not describe a transformer")
        return default

    def _feed_forward(self, width: int, layers: int) -> list[Matrix]:
        inner = self._number("intermediate_size", "n_inner", "ffn_dim", "ffn_hidden_size", default=4 * width)
        experts = self._number("num_local_experts", "num_experts", "n_routed_experts", default=1)
        parts = [("feed-forward", inner, 1, 1)]
        if experts > 1:
            active = min(experts, self._number("num_experts_per_tok"))
            parts = [("experts", self._number("moe_intermediate_size", default=inner), experts, active)]
            if shared := self._number("shared_expert_intermediate_size", default=0):
                parts.append(("shared expert", shared, 1, 1))
        ups = 1 if self.type in _UNGATED else 2
        return [
            matrix
            for name, size, *choice in parts
            for matrix in (
                Matrix(f"{name} up", width, size, ups * layers, *choice),
                Matrix(f"{name} down", size, width, layers, *choice),
            )
        ]

    def _windowed_layers(self, layers: int) -> tuple[int, int]:
        window = self._number("sliding_window", default=0)
        if not window or self.values.get("use_sliding_window") is False:
            return 0, 0
        if isinstance(kinds := self.values.get("layer_types"), list):
            return min(layers, kinds.count("sliding_attention")), window
        period = self._number("sliding_window_pattern", default=2 if self.type == "gemma2" else 0)
        return layers - (layers // period if period else 0), window
