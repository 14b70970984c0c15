"""The sizes of a language model that decide its speed, and how to read them from a Hugging Face config.json."""

import json
import os
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from delid.core.errors import InputError, UnsupportedError
from delid.core.files import read_bytes

_UNGATED = {"apertus", "arcee", "biogpt", "bloom", "codegen", "falcon", "gpt2", "gpt_bigcode", "gpt_neo", "gpt_neox"}
_UNGATED |= {"gptj", "jais2", "mpt", "nanochat", "nemotron", "openai-gpt", "opt", "persimmon", "phi", "starcoder2"}
_UNGATED |= {"xglm"}
_GATED = {"bitnet", "cohere", "cohere2", "ernie4_5", "exaone4", "gemma", "gemma2", "gemma3_text", "glm", "glm4"}
_GATED |= {"granite", "helium", "llama", "ministral3", "mistral", "olmo", "olmo2", "olmo3", "phi3", "qwen2", "qwen3"}
_GATED |= {"seed_oss", "smollm3", "stablelm"}
_WITH_EXPERTS = {"glm4_moe", "gpt_oss", "granitemoe", "mixtral", "olmoe", "phimoe", "qwen2_moe", "qwen3_moe"}
KNOWN_TYPES = frozenset(_UNGATED | _GATED | _WITH_EXPERTS)
"""The model types that `tools/ane/check_configs.py` compares with the models of transformers."""

_ENCODERS = ("bert", "big_bird", "clip", "data2vec", "electra", "mpnet", "roformer", "vit", "wav2vec", "xmod")
_EXPERT_COUNTS = ("num_local_experts", "num_experts", "n_routed_experts", "moe_num_experts")
_ATTENTION_KINDS = ("full_attention", "sliding_attention")
_OTHER_DESIGNS = {
    "kv_lora_rank": "latent attention",
    "state_size": "state-space layers",
    "mamba_d_state": "state-space layers",
    "linear_conv_kernel_dim": "linear attention",
    "lru_width": "recurrent layers",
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
    is_assumed: bool = False
    """Whether its type is unknown, so that its sizes were read as if it were built like Llama."""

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
            is_assumed=self.type not in KNOWN_TYPES,
        )

    def _refuse_other_designs(self) -> None:
        if any(name in self.type for name in _ENCODERS):
            raise UnsupportedError(f"{self.type} is an encoder and makes no tokens; give the model file instead")
        for key, design in _OTHER_DESIGNS.items():
            if self.values.get(key):
                raise UnsupportedError(f"{self.type} has {design} ({key}), which is not estimated from a configuration")
        for kind in self._layer_types() or ():
            if kind not in _ATTENTION_KINDS:
                raise UnsupportedError(f"{self.type} has {kind} layers, which are not estimated from a configuration")

    def _layer_types(self) -> list[Any] | None:
        kinds = self.values.get("layer_types")
        return kinds if isinstance(kinds, list) else None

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
        experts = self._number(*_EXPERT_COUNTS, default=1)
        dense = min(layers, self._number("first_k_dense_replace", default=0)) if experts > 1 else layers
        parts = [Matrix("feed-forward", width, inner, dense)]
        if experts > 1:
            size = self._number("moe_intermediate_size", default=inner)
            active = min(experts, self._number("num_experts_per_tok", "moe_k", "moe_topk"))
            shared = size * self._number("n_shared_experts", "num_shared_experts", "moe_num_shared_experts", default=0)
            shared = self._number("shared_expert_intermediate_size", "shared_intermediate_size", default=shared)
            parts.append(Matrix("experts", width, size, layers - dense, experts, active))
            parts.append(Matrix("shared expert", width, shared, layers - dense))
        ups = 1 if self.type in _UNGATED else 2
        return [
            matrix
            for up in parts
            if up.count and up.outputs
            for matrix in (
                replace(up, name=f"{up.name} up", count=ups * up.count),
                replace(up, name=f"{up.name} down", inputs=up.outputs, outputs=width),
            )
        ]

    def _windowed_layers(self, layers: int) -> tuple[int, int]:
        window = self._number("sliding_window", default=0)
        if not window or self.values.get("use_sliding_window") is False:
            return 0, 0
        if (kinds := self._layer_types()) is not None:
            return min(layers, kinds.count("sliding_attention")), window
        period = self._number("sliding_window_pattern", default=2 if self.type == "gemma2" else 0)
        return layers - (layers // period if period else 0), window
