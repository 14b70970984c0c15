"""`delid check` and `delid perf` on pretrained language models: time, memory and what they find.

Needs the `torch` extra and `transformers`, and downloads the models. Usage: python benchmarks/ane_check.py [TOKENS]
"""

import json
import os
import subprocess
import sys
import tempfile
from collections import Counter
from pathlib import Path

MODELS = ("openai-community/gpt2", "HuggingFaceTB/SmolLM2-135M-Instruct")
TEXT = "The Neural Engine multiplies matrices in half precision, and is found in phones and in laptops. "


def export(repository, folder, tokens):
    import numpy as np
    import torch
    import transformers

    class Logits(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.model = transformers.AutoModelForCausalLM.from_pretrained(repository, dtype=torch.float32)

        def forward(self, input_ids):
            return {"logits": self.model(input_ids=input_ids, use_cache=False).logits}

    text = transformers.AutoTokenizer.from_pretrained(repository)(TEXT * int(tokens), return_tensors="pt")
    ids = text.input_ids[:, : int(tokens)].clone()
    torch.export.save(torch.export.export(Logits().eval(), (ids,)), Path(folder) / "model.pt2")
    np.savez(Path(folder) / "inputs.npz", input_ids=ids.numpy())


def measure(*arguments):
    """The command's JSON report, and its CPU time and peak memory as text."""
    with subprocess.Popen([sys.executable, "-m", "delid", *arguments, "--json"], stdout=subprocess.PIPE) as process:
        report = json.load(process.stdout)
        usage = os.wait4(process.pid, 0)[2]
    return report, f"{usage.ru_utime + usage.ru_stime:.0f} s, {usage.ru_maxrss / 1e6:.1f} GB"


def main(tokens="64"):
    print("| Model | `check` with inputs | `perf` | Findings | Error | After `--fix` |\n" + "|---" * 6 + "|")
    for repository in MODELS:
        with tempfile.TemporaryDirectory() as folder:
            # In a process of its own: a child's peak memory starts from its parent's.
            subprocess.run([sys.executable, __file__, "export", repository, folder, tokens], check=True)
            check, check_cost = measure("check", f"{folder}/model.pt2", "--input", f"{folder}/inputs.npz")
            perf_cost = measure("perf", f"{folder}/model.pt2")[1]
        codes = Counter(finding["code"] for finding in check["findings"] if finding["severity"] != "note")
        found = ", ".join(f"{count} {code}" for code, count in codes.items()) or "none"
        before, after = (float(each["output_errors"]["logits"]) for each in (check, check["repair"] or check))
        print(f"| {repository} | {check_cost} | {perf_cost} | {found} | {before:.2g} | {after:.2g} |", flush=True)


if __name__ == "__main__":
    export(*sys.argv[2:]) if sys.argv[1:2] == ["export"] else main(*sys.argv[1:])
