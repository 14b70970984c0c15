"""A warm Triton softmax of 1024 x 1024 on the emulator, beside Triton's own interpreter.

Needs the `triton` extra and PyTorch. Usage: python benchmarks/triton_softmax.py
"""

import os
import runpy
import statistics
import subprocess
import sys
import time
from contextlib import nullcontext
from pathlib import Path

import torch

from delid import sass

KERNELS = Path(__file__).parent.parent / "examples" / "triton_kernels.py"


def median_seconds():
    """Triton reads TRITON_INTERPRET when a kernel is defined, so each side has a process of its own."""
    interprets = os.environ["TRITON_INTERPRET"] == "1"
    softmax, x, times = runpy.run_path(str(KERNELS))["softmax"], torch.randn(1024, 1024), []
    with nullcontext() if interprets else sass.emulate_triton():
        torch.testing.assert_close(softmax(x), x.softmax(1))
        for _ in range(3 if interprets else 15):
            start = time.perf_counter()
            softmax(x)
            times.append(time.perf_counter() - start)
    return statistics.median(times)


def main():
    command = [sys.executable, __file__, "--one-side"]
    emulated, interpreted = (
        float(subprocess.check_output(command, env=os.environ | {"TRITON_INTERPRET": flag})) for flag in "01"
    )
    print(f"delid {emulated * 1e3:.1f} ms, interpreter {interpreted * 1e3:.0f} ms: {interpreted / emulated:.0f} times")


if __name__ == "__main__":
    if sys.argv[1:] == ["--one-side"]:
        print(median_seconds())
    else:
        main()
