"""The emulator's speed beside PoCL, Triton's interpreter and Numba's simulator, and the cost of its observers.

Usage: python benchmarks/sass_speed.py. A peer that is not installed is left out: pyopencl with PoCL, triton with
torch, numba. Every side is timed warm with its data in place, and results must agree.
"""

import os
import statistics
import tempfile
import time
from importlib.util import find_spec
from pathlib import Path

import numpy as np

from delid import sass

os.environ |= {"NUMBA_ENABLE_CUDASIM": "1", "TRITON_INTERPRET": "1"}

BODY = (Path(__file__).parent / "kernels.inc").read_text()
SPELLINGS = {  # CUDA, OpenCL
    "KERNEL": ('extern "C" __global__ void', "__kernel void"),
    "GLOBAL": ("", "__global"),
    "SHARED": ("__shared__", "__local"),
    "BARRIER": ("__syncthreads()", "barrier(CLK_LOCAL_MEM_FENCE)"),
    "TX": ("threadIdx.x", "(int)get_local_id(0)"),
    "TY": ("threadIdx.y", "(int)get_local_id(1)"),
    "BX": ("blockIdx.x", "(int)get_group_id(0)"),
    "BY": ("blockIdx.y", "(int)get_group_id(1)"),
    "DX": ("blockDim.x", "(int)get_local_size(0)"),
}
LAUNCHES = {  # grid, block, elements, n
    "relu": ((65536,), (256,), 1 << 24, 1 << 24),
    "gelu": ((16384,), (256,), 1 << 22, 1 << 22),
    "rms_norm": ((2048,), (256,), 1 << 23, 4096),
    "square": ((32, 32), (16, 16), 1 << 18, 512),
    "collatz": ((1024,), (256,), 1 << 18, 1 << 18),
}


def source(side):
    return "".join(f"#define {name} {forms[side]}\n" for name, forms in SPELLINGS.items()) + BODY


def median_time(work, repeats=7):
    work()
    stamps = [time.perf_counter(), *((work(), time.perf_counter())[1] for _ in range(repeats))]
    return statistics.median(np.diff(stamps))


def emulate(kernel, grid, block, x, n, **observers):
    gpu = sass.Gpu(**observers)
    arguments = [gpu.upload(x), gpu.zeros(x.shape), n]
    seconds = median_time(lambda: gpu.launch(kernel, grid, block, arguments))
    return seconds, arguments[1].numpy(), gpu.launch(kernel, grid, block, arguments)


def on_pocl(name, grid, block, x, n):
    import pyopencl as cl

    context = cl.create_some_context(interactive=False)
    queue, y = cl.CommandQueue(context), np.zeros_like(x)
    kernel = cl.Kernel(cl.Program(context, source(1)).build(), name)
    buffers = [cl.Buffer(context, cl.mem_flags.COPY_HOST_PTR, hostbuf=array) for array in (x, y)]
    size = tuple(np.multiply(grid, block).tolist())
    seconds = median_time(lambda: kernel(queue, size, block, *buffers, np.int32(n)).wait())
    cl.enqueue_copy(queue, y, buffers[1])
    return seconds, y


def relu_on_triton(x):
    import torch
    import triton
    import triton.language as tl

    globals()["tl"] = tl  # The interpreter looks for the language among a kernel's globals.

    @triton.jit
    def relu(x, y, n):
        i = tl.program_id(0) * 256 + tl.arange(0, 256)
        tl.store(y + i, tl.maximum(tl.load(x + i, i < n), 0.0), i < n)

    y = torch.zeros(x.size)
    return median_time(lambda: relu[(x.size // 256,)](torch.from_numpy(x), y, x.size), 3), y.numpy()


def relu_on_numba(x):
    from numba import cuda

    globals()["cuda"] = cuda  # So does the simulator.

    @cuda.jit
    def relu(x, y, n):
        i = globals()["cuda"].grid(1)
        if i < n:
            y[i] = max(x[i], 0.0)

    y = np.zeros_like(x)
    return median_time(lambda: relu[x.size // 256, 256](x, y, x.size), 1), y


def inputs(count):
    return np.random.default_rng(0).standard_normal(count, dtype=np.float32)


def beside_pocl(module):
    print("kernel    ms      M warp instructions/s  / PoCL  sanitize  count")
    ratios = []
    for name, (grid, block, elements, n) in LAUNCHES.items():
        launch = module[name], grid, block, inputs(elements), n
        seconds, y, _ = emulate(*launch)
        sanitizing = emulate(*launch, sanitize=True)[0]
        counting, _, result = emulate(*launch, count=True)
        ratios.append(float("nan"))
        if find_spec("pyopencl"):
            native, expected = on_pocl(name, *launch[1:])
            np.testing.assert_allclose(y, expected, rtol=1e-3, atol=1e-3)
            ratios[-1] = seconds / native
        rate = result.counters["warp_instructions"] / seconds / 1e6
        costs = f"{ratios[-1]:6.2f}  {sanitizing / seconds:7.1f}x {counting / seconds:5.1f}x"
        print(f"{name:9} {seconds * 1e3:<7.1f} {rate:<22.0f} {costs}")
    print(f"emulator / PoCL, geometric mean: {np.exp(np.log(ratios).mean()):.2f}")


def beside_interpreters(relu):
    peers = [
        ("triton", "Triton's interpreter", relu_on_triton, 1 << 18),
        ("numba", "Numba's simulator", relu_on_numba, 1 << 14),
    ]
    for package, title, run, count in peers:
        if find_spec(package):
            x = inputs(count)
            theirs, expected = run(x)
            ours, y, _ = emulate(relu, count // 256, 256, x, count)
            np.testing.assert_array_equal(y, expected)
            print(f"{title} / emulator, ReLU of {count} elements: {theirs / ours:.0f}")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "kernels.cu")
        path.write_text(source(0))
        module = sass.load(path, arch="sm_90")
        beside_pocl(module)
        beside_interpreters(module["relu"])
