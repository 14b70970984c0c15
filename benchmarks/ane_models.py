"""Compile pretrained models for the M1, run them, and set the results beside onnxruntime's fp32.

Usage: python benchmarks/ane_models.py [NAME ...]

Needs torch, onnxscript and transformers, and Hugging Face the first time. The exports stay in delid's cache folder.
Exits with 1 if ResNet-50 leaves the ANE, gives another top class, or compiles in more than 15 s or 2 GB.
"""

import multiprocessing
import resource
import sys
import time
from concurrent.futures import ProcessPoolExecutor

import numpy as np
import platformdirs

FOLDER = platformdirs.user_cache_path("delid") / "benchmark-models"
RANDOM = np.random.default_rng(0)
# Blocks of colour, since a network answers alike to all white noise.
IMAGE = {"pixel_values": RANDOM.standard_normal((1, 3, 14, 14), np.float32).repeat(16, 2).repeat(16, 3)}
TEXT = {"input_ids": RANDOM.integers(1000, 20000, (1, 32)), "attention_mask": np.ones((1, 32), np.int64)}
SOUND = {"input_features": RANDOM.standard_normal((1, 80, 3000), np.float32) * 0.3}

MODELS = {
    "resnet-50": ("microsoft/resnet-50", "AutoModelForImageClassification", IMAGE),
    "vit-base": ("google/vit-base-patch16-224", "AutoModelForImageClassification", IMAGE),
    "distilbert": ("distilbert/distilbert-base-uncased", "AutoModel", TEXT),
    "gpt2": ("openai-community/gpt2", "AutoModelForCausalLM", TEXT),
    "whisper-tiny-encoder": ("openai/whisper-tiny", "AutoModel", SOUND),
}


def export(name):
    import torch
    import transformers

    repository, loader, feed = MODELS[name]
    model = getattr(transformers, loader).from_pretrained(repository)
    model.config.use_cache = False

    class FirstOutput(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.model = model.encoder if name.endswith("encoder") else model

        def forward(self, *values):
            return self.model(**dict(zip(feed, values, strict=True)))[0]

    FOLDER.mkdir(parents=True, exist_ok=True)
    inputs = tuple(map(torch.from_numpy, feed.values()))
    torch.onnx.export(
        FirstOutput().eval(), inputs, FOLDER / f"{name}.onnx", input_names=list(feed), opset_version=20, verbose=False
    )


def measure(name):
    """Print one row, and say whether the model meets its targets."""
    from delid import ane

    path, feed = FOLDER / f"{name}.onnx", MODELS[name][2]
    start = time.process_time()
    program = ane.compile(path)
    seconds = time.process_time() - start
    gigabytes = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / (1e9 if sys.platform == "darwin" else 1e6)

    import onnxruntime

    (got,) = program.run(feed).values()
    (expected,) = onnxruntime.InferenceSession(path).run(None, feed)
    error = np.linalg.norm(got - expected) / np.linalg.norm(expected)
    agreement = np.mean(got.argmax(-1) == expected.argmax(-1))
    on_cpu = sum(operator.device == "cpu" for operator in program.operators)
    print(
        f"| {name} | {program.image.task_count} | {on_cpu} | {program.ane_share:.1%} | {error:.2%} | {agreement:.0%} "
        f"| {seconds:.1f} s | {gigabytes:.2f} GB |",
        flush=True,
    )
    return name != "resnet-50" or (on_cpu == 0 and agreement == 1 and seconds <= 15 and gigabytes <= 2)


def in_new_process(function, name):
    """So that each peak of memory is its own."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, name).result()


def main(names):
    for name in names:
        if not (FOLDER / f"{name}.onnx").exists():
            in_new_process(export, name)
    print(
        "| Model | Tasks | Operators on the CPU | Multiply-adds on the ANE | Error | Same arg-max | Compile | Memory |"
    )
    print("|---" * 8 + "|", flush=True)
    passed = [in_new_process(measure, name) for name in names]
    return int(not all(passed))


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:] or list(MODELS)))
