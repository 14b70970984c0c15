"""Lifted kernels are compiled again and run beside the originals."""

import re
from dataclasses import replace
from functools import cache
from itertools import islice
from pathlib import Path

import pytest

from delid import sass
from delid.sass.lifting import lift_kernels, verification
from delid.sass.module import prepare
from delid.sass.search.varied import varied_launches

DATA = Path(__file__).parent / "data" / "lift"
BUILDS = {
    "numbers": ("numbers.cu", "sm_90", (), None),
    "flow": ("flow.cu", "sm_86", (), None),
    "warps": ("warps.cu", "sm_90", (), None),
    "fast-math": ("numbers.cu", "sm_86", ("--use_fast_math",), ("roots", "tests", "exponentials")),
    "ampere": ("warps.cu", "sm_86", (), ("shuffles", "first_warp")),
}


def kernel_names(build):
    file, _, _, chosen = BUILDS[build]
    return chosen or re.findall(
        r'^(?:EACH\(|extern "C" __global__ void )(\w+)', (DATA / file).read_text(), re.MULTILINE
    )


@cache
def lifted(build):
    file, arch, options, _ = BUILDS[build]
    module = sass.load(DATA / file, arch, options)
    prepare(module)
    codes = [module[name].code for name in kernel_names(build)]
    return codes, lift_kernels(codes)


def body(build, name):
    """With `v` for whatever was loaded from `x`."""
    text = re.search(rf"void {name}\(.*?^}}", lifted(build)[1].source, re.DOTALL | re.MULTILINE)[0]
    return re.sub(r"x_value\d*|x\[(offset|index)[^]]*\]", "v", text)


@pytest.mark.parametrize("build", BUILDS)
def test_every_kernel_gives_the_same_bits(build, monkeypatch):
    monkeypatch.setattr(verification, "varied_launches", lambda *given: islice(varied_launches(*given), 2))
    codes, result = lifted(build)
    assert result.gaps == ()
    assert [each for each in verification.verify(codes, result.source) if each.result != "same"] == []


@pytest.mark.parametrize(
    ("build", "name", "expected"),
    [
        ("numbers", "unfused", "__fmul_rn(v, v)"),
        ("numbers", "rounded", "__fmaf_rz(v, v, v)"),
        ("numbers", "roots", "sqrtf(v)"),
        ("numbers", "roots", "v / v"),
        ("numbers", "doubles", "sqrt(v) + v / v + fmax(v, v)"),
        ("numbers", "exponentials", "v + expf(v)"),
        ("numbers", "pairs", "__hfma2("),
        ("numbers", "quotients", "v / 7"),
        ("numbers", "quotients", "v % 10"),
        ("numbers", "quotients", "v / (v | 1)"),
        ("numbers", "wide", "v / (v | 1)"),
        ("numbers", "wrapping", "(unsigned)v * v"),
        ("fast-math", "roots", "ptx::sqrt_approx_ftz(v)"),
        ("flow", "choices", "case 2: case 3:"),
        ("flow", "recursive", "fibonacci(x[i] % 9)"),
        ("flow", "tables", "weights[i & 3]"),
        ("ampere", "shuffles", "__shfl_sync(odd, "),
        ("warps", "first_warp", "__shfl_down_sync(0xffffffff, sum, distance)"),
        ("warps", "in_step", "__syncwarp(__activemask());"),
        ("warps", "warp_barrier", "__syncwarp();"),
        ("warps", "atomics", "atomicAdd(&bins["),
        ("warps", "tensor_cores", "ptx::mma_m16n8k16_f32_f16_f16("),
        ("warps", "tensor_cores", "ptx::ldmatrix_x4("),
    ],
)
def test_idioms_come_back(build, name, expected):
    assert expected in body(build, name)


def test_slow_paths_of_idioms_are_not_written():
    assert "__noinline__" not in lifted("numbers")[1].source


@pytest.mark.parametrize("build", ["numbers", "warps"])
def test_structured_code_has_no_goto(build):
    assert "goto" not in lifted(build)[1].source


def test_symbols_and_parameter_layouts_are_kept(tmp_path):
    source = tmp_path / "kernels.cu"
    source.write_text("""
        struct alignas(16) Wide { int at[4]; };
        struct Odd { char at[3]; };
        namespace inner { template <int N> __global__ void scaled(float* y, char tag, Wide wide, Odd odd, double by) {
            y[threadIdx.x] = N * by + wide.at[threadIdx.x % 4] + odd.at[1] + tag;
        } }
        template __global__ void inner::scaled<3>(float*, char, Wide, Odd, double);
        __global__ void plain(const float* a, const float* b, float* c, float* d) { *c = *d = *a + *b; }
    """)
    originals = sass.load(source, "sm_86")
    text = lift_kernels([each.code for each in originals]).source
    (tmp_path / "lifted.cu").write_text(text)
    again = sass.load(tmp_path / "lifted.cu", "sm_86")
    assert "\n__global__ void plain(const float* a, const float* b, float* c, float* d)" in text
    for kernel in originals:
        layouts = (
            [replace(each, name=None, type=None) for each in code.parameters]
            for code in (kernel.code, again[kernel.symbol].code)
        )
        assert next(layouts) == next(layouts)
