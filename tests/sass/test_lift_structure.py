"""Loops, arrays, tiles and the maths library come back, from a cubin with no source, and keep the bits."""

import re
from dataclasses import replace
from functools import cache
from pathlib import Path

import numpy as np
import pytest
from mutants import mutants
from pasted import analysed, elementwise

from delid import sass
from delid.sass.idioms.maths import FUNCTIONS, _bypasses
from delid.sass.launch import KernelLaunch
from delid.sass.lifting import lift_kernels
from delid.sass.lifting.verification import verify
from delid.sass.module import prepare

PRODUCTS = Path(__file__).parents[2] / "tools/timing/kernels/products.cu"
TILES = """
#define KERNEL extern "C" __global__ void
template <int WIDTH, int MASK> __device__ void transpose(const float* x, float* y, int n) {
    __shared__ float tile[32][WIDTH];
    for (int i = 0; i < 32; i += 8)
        tile[threadIdx.y + i][threadIdx.x ^ (threadIdx.y + i & MASK)] = x[(threadIdx.y + i) * n + threadIdx.x];
    __syncthreads();
    for (int i = 0; i < 32; i += 8)
        y[(threadIdx.y + i) * n + threadIdx.x] = tile[threadIdx.x][threadIdx.y + i ^ (threadIdx.x & MASK)];
}
KERNEL padded(const float* x, float* y, int n) { transpose<33, 0>(x, y, n); }
KERNEL swizzled(const float* x, float* y, int n) { transpose<32, 31>(x, y, n); }
KERNEL sixteen(const float* x, float* y) {
    float v = x[threadIdx.x];
    _Pragma("unroll") for (int i = 0; i < 16; ++i) v = fmaf(v, v, x[i + 32]);
    y[threadIdx.x] = v;
}
KERNEL sines(const float4* x, float4* y) {
    float4 v = x[threadIdx.x];
    y[threadIdx.x] = make_float4(sinf(v.x), sinf(v.y), sinf(v.z), sinf(v.w));
}
KERNEL __maxnreg__(24) spilling(const float* x, float* y, int n) {
    float v[40];
    _Pragma("unroll") for (int i = 0; i < 40; ++i) v[i] = x[i * 32 + threadIdx.x];
    for (int j = 0; j < n; ++j) _Pragma("unroll") for (int i = 0; i < 40; ++i) v[i] = v[i] * 0.5f + v[(i + 7) % 40];
    _Pragma("unroll") for (int i = 0; i < 40; ++i) y[i * 32 + threadIdx.x] = v[i];
}
"""
CALL = 'extern "C" __global__ void k_{0}(const float* x, float* y) {{ y[threadIdx.x] = {0}(x[threadIdx.x]{1}); }}\n'


@pytest.fixture(scope="module")
def small(tmp_path_factory):
    path = tmp_path_factory.mktemp("lift") / "small.cu"
    calls = (CALL.format(name, ", x[threadIdx.x + 1]" if name == "powf" else "") for name in FUNCTIONS)
    path.write_text(TILES + "".join(calls))
    prepare(module := sass.load(path, "sm_86"))
    return module


@cache
def products():
    return sass.load(PRODUCTS, "sm_86")


def bare(kernel):
    instructions = tuple(replace(each, source=None) for each in kernel.code.instructions)
    return replace(kernel.code, instructions=instructions, source_files={}, program={}, ptx="")


def lifted_and_verified(code, grid, block, *arguments):
    source = lift_kernels([code]).source
    (verdict,) = verify(
        [code], source, KernelLaunch(code, grid, block, {f"arg{at}": it for at, it in enumerate(arguments)})
    )
    assert verdict.result == "same", verdict
    return source[source.index("__global__") :]


def normal(*shape):
    return np.random.default_rng(0).standard_normal(shape).astype(np.float32)


@pytest.mark.parametrize("name", ["sgemm_tile8x8", "sgemm_vector", "sgemm_prefetch"])
def test_a_tiled_product_lifts_to_loops_over_an_array_of_sums(name):
    arrays = normal(128, 128), normal(128, 128)[::-1].copy(), np.zeros((128, 128), np.float32)
    text = lifted_and_verified(bare(products()[name]), (1, 1, 1), (256, 1, 1), *arrays, 128)
    assert len(text.splitlines()) < 100
    assert np.prod([int(each) for each in re.findall(r"\d+", re.search(r"float acc((\[\d+\])+)", text)[1])]) == 64


def test_sixteen_repeats_are_a_loop(small):
    text = lifted_and_verified(bare(small["sixteen"]), (1, 1, 1), (32, 1, 1), normal(64) / 8, normal(32))
    assert "for (" in text and text.count("fmaf") <= 2


@pytest.mark.parametrize(
    ("name", "expected"),
    [("padded", r"\[32\]\[33\].*32 rows of 32, padded by 1"), ("swizzled", "32 rows of 32, swizzled")],
)
def test_a_tile_has_its_shape(small, name, expected):
    text = lifted_and_verified(bare(small[name]), (1, 1, 1), (32, 8, 1), normal(32, 32), normal(32, 32), 32)
    assert re.search(expected, text), text


def test_only_a_branch_that_leads_to_nothing_is_skipped():
    idle = "ISETP.EQ.AND P0, PT, R0, RZ, PT; @P0 BRA 0x70; FADD R5, R2, 1; MOV R7, R2"
    loop = "MOV R7, R2; STS [R0], R7; FADD R7, R7, 1; FSETP.GT.AND P0, PT, R7, 9, PT; @P0 BRA 0xa0; BRA 0x50"
    assert [dict(_bypasses(analysed(elementwise(each)))) for each in (idle, loop)] == [{0: 0x70}, {}]


def test_calls_in_a_row_are_each_named(small):
    text = lifted_and_verified(bare(small["sines"]), (1, 1, 1), (32, 1, 1), normal(128) * 1e5, normal(128))
    assert text.count("sinf(") == 4


def test_spills_leave_no_trace(small):
    assert small["spilling"].code.stack_bytes
    assert "local" not in lifted_and_verified(
        bare(small["spilling"]), (1, 1, 1), (32, 1, 1), normal(1280), normal(1280), 3
    )


@pytest.mark.parametrize("name", FUNCTIONS)
def test_the_maths_library_is_named(small, name):
    x = np.random.default_rng(0).integers(1 << 32, size=1025, dtype=np.uint32).view(np.float32)
    x[:512] = normal(512) * 3
    text = lifted_and_verified(small[f"k_{name}"].code, (1, 1, 1), (1024, 1, 1), x, normal(1024))
    assert f"= {name}(" in text and len(text.splitlines()) < 8


@pytest.mark.parametrize("name", ["logf", "tanhf", "erff", "sinf", "powf"])
def test_another_constant_is_another_function(small, name):
    code = small[f"k_{name}"].code
    changed = [mutant for own, mutant in mutants(code) if own.opcode == "FFMA" and not own.modifiers]
    assert changed
    for mutant in changed[:: max(len(changed) // 4, 1)]:
        assert f" {name}(" not in lift_kernels([mutant]).source


def test_verifying_sets_the_variables_that_the_lifted_kernel_keeps(tmp_path):
    (tmp_path / "k.cu").write_text(
        "namespace own { __device__ float used[32], unused; }\n"
        'extern "C" __global__ void k(float* y) { y[threadIdx.x] = own::used[threadIdx.x]; }\n'
        'extern "C" __global__ void other() { own::unused = own::used[0] = 1; }\n'
    )
    code = sass.load(tmp_path / "k.cu")["k"].code
    variables = {name: normal(data.size // 4).tobytes() for name, data in code.module.globals.items()}
    launch = KernelLaunch(code, (1, 1, 1), (32, 1, 1), {"y": np.zeros(32, np.float32)}, variables=variables)
    assert len(variables) == 2
    assert [each.result for each in verify([code], lift_kernels([code]).source, launch)] == ["same"]
