"""Products and attention that use TMA, from CUTLASS 3 and Triton, for the tools that record launches.

python -m tools.hopper.libraries CUTLASS FOLDER    builds CUTLASS's kernels; name the folder in $CUTLASS_BUILDS
"""

import ctypes
import os
import subprocess
import sys
from functools import partial
from itertools import product
from pathlib import Path

_MACROS = ("INPUT", "TILE_M", "CLUSTER_M", "CLUSTER_N", "SCHEDULE", "EPILOGUE")
_CUTLASS = {
    "cooperative": ("half_t", 128, 2, 1, "KernelTmaWarpSpecializedCooperative", "TmaWarpSpecializedCooperative"),
    "pingpong": ("bfloat16_t", 64, 2, 2, "KernelTmaWarpSpecializedPingpong", "TmaWarpSpecialized"),
    "specialized": ("tfloat32_t", 64, 1, 2, "KernelTmaWarpSpecialized", "NoSmemWarpSpecialized"),
    "plain": ("half_t", 128, 1, 1, "KernelTma", "NoSmemWarpSpecialized"),
    "fp8": ("float_e4m3_t", 128, 1, 2, "KernelTmaWarpSpecializedCooperative", "TmaWarpSpecializedCooperative"),
    "copies": ("half_t", 128, 1, 1, "KernelCpAsyncWarpSpecializedCooperative", "NoSmemWarpSpecialized"),
}
_TORCH_TYPES = {"half_t": "float16", "bfloat16_t": "bfloat16", "tfloat32_t": "float32", "float_e4m3_t": "float8_e4m3fn"}


def build(cutlass, folder):
    folder.mkdir(parents=True, exist_ok=True)
    for name, values in _CUTLASS.items():
        macros = [f"-D{macro}={value}" for macro, value in zip(_MACROS, values, strict=True)]
        flags = ["-std=c++17", "-O2", "-DNDEBUG", "--expt-relaxed-constexpr", "-gencode=arch=compute_90a,code=sm_90a"]
        source, target = Path(__file__).with_name("cutlass_gemm.cu"), folder / f"{name}.so"
        library = ["-shared", "-Xcompiler=-fPIC", "-o", target]
        subprocess.run(["nvcc", *flags, *macros, f"-I{cutlass / 'include'}", source, *library], check=True)


def cutlass_workloads(m, n, k):
    """Each is a name, a function and its arguments."""
    import torch

    def multiply(library, a, b, c):
        assert not library.multiply(*(ctypes.c_void_p(each.data_ptr()) for each in (a, b, c)), m, n, k)

    for name, (type, *_) in _CUTLASS.items():
        library = ctypes.CDLL(f"{os.environ['CUTLASS_BUILDS']}/{name}.so")
        a, b = (torch.randn(rows, k, device="cuda").to(getattr(torch, _TORCH_TYPES[type])) for rows in (m, n))
        yield name, multiply, (library, a, b, torch.zeros(m, n, dtype=torch.float16, device="cuda"))


def descriptor_workloads(m, n, k):
    import torch
    import triton
    from triton.tools.tensor_descriptor import TensorDescriptor

    from tools.hopper import triton_kernels

    triton.set_allocator(lambda size, *_: torch.zeros(size, dtype=torch.int8, device="cuda"))
    a, b, c = (torch.randn(*shape, device="cuda").half() for shape in ((m, k), (n, k), (m, n)))
    tiles = ((128, 128, 64, 4), (64, 128, 64, 3), (128, 64, 32, 5))
    for (rows, columns, depth, stages), specialise, persist in product(tiles, (False, True), (False, True)):
        count = triton.cdiv(m, rows) * triton.cdiv(n, columns)
        grid = (min(count, 132) if persist else count,)
        options = {"ROWS": rows, "COLUMNS": columns, "DEPTH": depth, "SPECIALISE": specialise, "num_stages": stages}
        name = f"{rows}x{columns}x{depth}{'_specialised' * specialise}"
        if persist:
            yield f"{name}_persistent", partial(triton_kernels.own_descriptors[grid], **options), (a, b, c, m, n, k)
        else:
            boxes = ((a, [rows, depth]), (b, [columns, depth]), (c, [rows, columns]))
            described = [TensorDescriptor.from_tensor(*each) for each in boxes]
            yield name, partial(triton_kernels.given_descriptors[grid], **options), (*described, n, k)


if __name__ == "__main__":
    build(*map(Path, sys.argv[1:]))
