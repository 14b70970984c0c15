"""Record Triton matmul and attention launches on Hopper: python -m tools.units.triton_record FOLDER

A recording is NAME.json (the launch), NAME.npz (buffers before and after) and an xz-packed cubin.
"""

import json
import lzma
import os
import sys
import zlib
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from pathlib import Path

import ml_dtypes
import numpy as np
import triton
import triton.language as tl
from triton.backends.compiler import GPUTarget
from triton.compiler import ASTSource

from tools.units import device, triton_kernels

DTYPES = {
    "fp64": np.float64,
    "fp32": np.float32,
    "fp16": np.float16,
    "bf16": ml_dtypes.bfloat16,
    "fp8e4nv": ml_dtypes.float8_e4m3fn,
    "fp8e5": ml_dtypes.float8_e5m2,
    "i8": np.int8,
    "i32": np.int32,
}
SCRATCH_POINTERS = 2  # Triton appends these parameters to every kernel


@dataclass(frozen=True)
class Case:
    name: str
    kernel: str
    buffers: dict  # parameter to element type and count; the last is the output
    constants: dict
    grid: tuple
    warps: int
    stages: int
    wgmma: bool


def matmul(kind, out, block, flips="", *, k=None, warps=4, stages=3, wgmma=True, **choices):
    block_m, block_n, block_k = block
    m, n, k = block_m * (2 if block_m < 64 else 1), block_n, k or 3 * block_k
    accumulator = {"i8": tl.int32, "fp64": tl.float64}.get(kind, tl.float32)
    constants = {"m": m, "n": n, "k": k, "block_m": block_m, "block_n": block_n, "block_k": block_k}
    constants |= {"flip_a": "a" in flips, "flip_b": "b" in flips, "accumulator": accumulator}
    constants |= {"precision": "ieee" if kind == "fp64" else "tf32"} | choices
    buffers = {"a": (kind, m * k), "b": (kind, k * n), "c": (out, m * n)}
    traits = [kind, out, "x".join(map(str, block)), flips, *map(str, choices.values())]
    name = "_".join(filter(None, ["matmul", *traits]))
    return Case(name, "matmul", buffers, constants, (m // block_m, 1, 1), warps, stages, wgmma)


def attention(kind, head, block, *, causal=False, warps=4, stages=2, wgmma=True):
    block_m, block_n = block
    length = max(block_m, 2 * block_n)
    constants = {"length": length, "head": head, "block_m": block_m, "block_n": block_n}
    constants["causal"] = causal
    buffers = dict.fromkeys(("queries", "keys", "values", "out"), (kind, length * head))
    name = f"attention_{kind}_{head}_{block_m}x{block_n}{'_causal' * causal}"
    grid = (length // block_m, 1, 1)
    return Case(name, "attention", buffers, constants, grid, warps, stages, wgmma)


CASES = (
    matmul("fp16", "fp16", (128, 128, 64), warps=8),
    matmul("fp16", "fp32", (64, 32, 16), "b", stages=1),
    matmul("fp16", "fp16", (64, 256, 32), "a", stages=4, k=144),
    matmul("fp16", "fp16", (128, 64, 32), "ab", accumulator=tl.float16),
    matmul("bf16", "bf16", (128, 16, 128), "b", stages=2),
    matmul("bf16", "fp32", (64, 64, 32), "a", k=80),
    matmul("bf16", "bf16", (64, 128, 16), warps=8),
    matmul("fp32", "fp32", (64, 32, 32), "b"),
    matmul("fp32", "fp32", (128, 64, 16), "a", stages=2),
    matmul("fp32", "fp32", (64, 32, 16), precision="tf32x3"),
    matmul("fp8e4nv", "fp16", (128, 64, 128), "b"),
    matmul("fp8e5", "fp32", (64, 32, 32)),
    matmul("fp8e4nv", "fp16", (64, 64, 64), "b", accumulator=tl.float16),
    matmul("i8", "i32", (64, 64, 64), "b"),
    matmul("i8", "i32", (128, 32, 32), "a"),
    matmul("fp16", "fp32", (16, 16, 16), warps=1, wgmma=False),
    matmul("fp16", "fp16", (128, 64, 32), "a", wgmma=False),
    matmul("fp16", "fp16", (32, 32, 64), "b", wgmma=False, accumulator=tl.float16),
    matmul("bf16", "bf16", (32, 64, 32), "ab", k=80, wgmma=False),
    matmul("fp32", "fp32", (32, 32, 32), wgmma=False),
    matmul("fp8e4nv", "fp32", (32, 32, 64), "b", wgmma=False),
    matmul("i8", "i32", (32, 32, 64), wgmma=False),
    matmul("fp64", "fp64", (32, 32, 16), wgmma=False),
    attention("fp16", 64, (128, 64), causal=True, warps=8, stages=3),
    attention("fp16", 32, (64, 32), stages=1),
    attention("bf16", 128, (64, 32), causal=True),
    attention("fp32", 32, (64, 32)),
    attention("fp8e4nv", 64, (64, 64)),
    attention("bf16", 64, (32, 32), causal=True, wgmma=False),
    attention("fp16", 16, (16, 16), warps=2, wgmma=False),
    attention("fp32", 32, (32, 16), wgmma=False),
)


def build(case, capability=90):
    """Return the cubin and its dynamic shared bytes. This needs no GPU."""
    os.environ["DISABLE_MMA_V3"] = str(int(not case.wgmma))
    os.environ["TRITON_DISABLE_LINE_INFO"] = "1"  # it would hold this checkout's path
    signature = {name: f"*{kind}" for name, (kind, _) in case.buffers.items()}
    aligned = {(index,): [["tt.divisibility", 16]] for index in range(len(signature))}
    signature |= dict.fromkeys(case.constants, "constexpr")
    source = ASTSource(getattr(triton_kernels, case.kernel), signature, case.constants, aligned)
    options = {"num_warps": case.warps, "num_stages": case.stages}
    compiled = triton.compile(source, GPUTarget("cuda", capability, 32), options)
    return compiled.asm["cubin"], compiled.metadata.shared


def initial_buffers(case):
    random = np.random.RandomState(zlib.crc32(case.name.encode()))
    buffers = {}
    for name, (kind, count) in case.buffers.items():
        values = random.randint(-128, 128, count) if kind == "i8" else random.randn(count)
        buffers[name] = values.astype(DTYPES[kind]).view(np.uint8)
    buffers[name][:] = 0
    return buffers


def record(case, cubin, shared, folder):
    name = f"triton_{case.name}_{'wgmma' if case.wgmma else 'mma'}"
    before, block = initial_buffers(case), (32 * case.warps, 1, 1)
    arguments = [*before.values(), *[np.uint64(0)] * SCRATCH_POINTERS]
    after = device.launch(device.load_kernel(cubin, case.kernel), case.grid, block, arguments, shared)
    *_, output = before
    arrays = {f"before_{key}": data for key, data in before.items()}
    np.savez_compressed(folder / name, **arrays, **{f"after_{output}": after[len(before) - 1]})
    pointers = [[{"at": 0, "buffer": key, "offset": 0}] for key in before] + [[]] * SCRATCH_POINTERS
    launch = {"kernel": case.kernel, "grid": case.grid, "block": block, "shared": shared}
    launch |= {"args": [{"hex": "00" * 8, "pointers": held} for held in pointers]}
    launch |= {"cubin": f"cubins/{name}.cubin.xz", "counters": {}}
    (folder / f"{name}.json").write_text(json.dumps(launch) + "\n")
    (folder / launch["cubin"]).write_bytes(lzma.compress(cubin))


def main(folder):
    (folder / "cubins").mkdir(parents=True, exist_ok=True)
    with ProcessPoolExecutor() as pool:
        built = list(pool.map(build, CASES))
    for case, (cubin, shared) in zip(CASES, built, strict=True):
        record(case, cubin, shared, folder)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
