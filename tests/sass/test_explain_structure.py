"""The summary says how a kernel is built, and nothing that its code does not show."""

from functools import cache
from pathlib import Path

import pytest

import delid.atlas
from delid import sass
from delid.sass.explain import explain

ATLAS = Path(delid.atlas.__file__).parent / "kernels"
TIMED = Path(__file__).parents[2] / "tools/timing/kernels"
FILES = {
    "products": (TIMED / "products.cu", "sm_86"),
    "own": (Path(__file__).parent / "kernels/structure.cu", "sm_86"),
    "tensor": (ATLAS / "09_tensor_cores.cu", "sm_86"),
    "hopper": (ATLAS / "10_hopper.cu", "sm_90a"),
    "norms": (ATLAS / "05_normalization.cu", "sm_75"),
    "matmul": (ATLAS / "06_matmul.cu", "sm_120"),
}


@cache
def module(file):
    return sass.load(*FILES[file])


@cache
def explained(file, name):
    return explain(module(file)[name].code)


@pytest.mark.parametrize(
    ("file", "name", "said", "unsaid"),
    [
        ("matmul", "matmul_tiled_f32", ["(GEMM) on fp32", "a 16 × 16 tile", "goes 16 along K"], ["stage"]),
        ("matmul", "matvec_f32", ["Sums of products of `x` and `w`"], ["GEMM"]),
        ("matmul", "gemm_registers_f32", ["a 64 × 64 tile", "register tile of 8 × 8"], ["stage", "next is loaded"]),
        ("products", "sgemm_tile8x1", ["a 64 × 64 tile", "register tile of 8 × 1"], []),
        ("products", "sgemm_prefetch", ["a 128 × 128 tile", "double-buffered"], []),
        ("products", "hgemm_wmma4x4", ["warp computes 64 × 64", "straight from global memory"], ["stage"]),
        ("products", "hgemm_padded", ["warp computes 64 × 32", "by cp.async"], ["stage"]),
        ("tensor", "gemm_tensor_f16", ["mma.m16n8k16 of f16, summed in f32", "A 3-stage pipeline"], ["producer"]),
        ("tensor", "flash_attention_f16", ["Flash attention", "64 × 32 tile", "Online softmax", "divides"], ["masked"]),
        ("hopper", "gemm_tma_f16", ["4-stage", "by TMA", "producer is warp 4", "warps 0 to 3"], ["persistent"]),
        ("norms", "softmax_f32", ["Softmax", "across 32 lanes"], ["Online"]),
        ("norms", "online_softmax_f32", ["Softmax", "Online softmax"], []),
        ("norms", "rmsnorm_f32", ["RMSNorm"], ["LayerNorm"]),
        ("norms", "layernorm_f32", ["LayerNorm"], ["RMSNorm"]),
        ("own", "split_k", ["split-K", "a 16 × 16 tile", "adds the result to `y`"], []),
        ("own", "biased_relu", ["scales the result, adds values from `bias`, applies ReLU"], ["split-K"]),
        ("own", "residual_norm", ["LayerNorm"], ["RMSNorm"]),
        ("own", "softmax_in_place", ["Softmax"], []),
        ("own", "tree_sum", ["A reduction: sum", "by a tree", "across blocks by atomics"], ["scan"]),
        ("own", "warp_scan", ["A scan: prefix sum", "across 32 lanes"], ["reduction"]),
        ("own", "running_sum", ["A scan within each thread"], ["reduction"]),
        ("own", "histogram", ["A histogram"], []),
        ("own", "gather", ["A gather"], ["copy"]),
        ("own", "differences", [], ["reduction", "Welford"]),
        ("own", "smoothing", [], ["reduction", "scan"]),
        ("own", "newton", [], ["reduction"]),
        ("own", "sums_in_memory", [], ["Elementwise"]),
    ],
)
def test_what_is_claimed(file, name, said, unsaid):
    text = " ".join(each.text for each in explained(file, name).structure)
    assert [each for each in said if each not in text] == [], text
    assert [each for each in unsaid if each in text] == [], text


def test_a_claim_points_to_its_instructions():
    explanation = explained("hopper", "gemm_tma_f16")
    opcode_at = {each.address: each.opcode.partition(".")[0] for each in explanation.instructions}
    opcodes = {each.topic: {opcode_at[address] for address in each.addresses} for each in explanation.structure}
    assert [opcodes[each] for each in ("MMA", "pipeline", "epilogue")] == [{"HGMMA"}, {"UTMALDG"}, {"STG"}]


def test_a_long_kernel_is_shown_as_phases_of_whole_tiles():
    phases = explained("tensor", "flash_attention_f16").phases
    assert [each.title for each in phases] == ["Prologue", "Main loop", "Epilogue"]
    steps = [each.text.partition("  //")[0].strip() for each in phases[1].steps]
    wanted = ["S[16×32] += Q[16×64] · Kᵀ[64×32]", "P = exp(S − max)", "O[16×64] += P[16×32] · V[32×64]"]
    assert [each for each in steps if each in wanted] == wanted
    assert [each.title for each in explained("hopper", "gemm_tma_f16").phases][:2] == ["Prologue", "Producer loop"]


def test_ldmatrix_shows_no_shuffle():
    text = "\n".join(each.text for each in explained("own", "two_matrices").pseudo_code)
    assert "ldmatrix_x2(" in text and "shfl" not in text
