"""Compare the weights that delid counts from a config.json with those of the model that transformers builds from it.

Needs PyTorch and `transformers`, and downloads nothing. Usage: python tools/ane/check_configs.py [MODEL_TYPE ...]
Without arguments it takes every type that delid claims to know. The exit status is 1 if one is off by more than 1%.
"""

import sys
import tempfile

import torch
import transformers

from delid.ane.timing.decoders import KNOWN_TYPES, read_config

TOLERANCE = 0.01


def multiplied_weights(config):
    """Of every matrix but the embeddings, with the projection to the vocabulary."""
    with torch.device("meta"):
        model = transformers.AutoModelForCausalLM.from_config(config)
    head = model.get_output_embeddings().weight
    apart = {id(head), *(id(part.weight) for part in model.modules() if isinstance(part, torch.nn.Embedding))}
    return head.numel() + sum(each.numel() for each in model.parameters() if each.ndim > 1 and id(each) not in apart)


def main(*types):
    worst = 0
    for name in types or sorted(KNOWN_TYPES):
        config = transformers.AutoConfig.for_model(name)
        if getattr(config, "num_key_value_heads", 1) is None:  # Nemotron's default cannot be built.
            config.num_key_value_heads = config.num_attention_heads
        with tempfile.TemporaryDirectory() as folder:
            config.to_json_file(f"{folder}/config.json", use_diff=False)
            error = read_config(folder).weights / multiplied_weights(config) - 1
        print(f"{name:16} {error:+.2%}")
        worst = max(worst, abs(error))
    return int(worst > TOLERANCE)


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
