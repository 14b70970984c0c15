"""Predicted times, stall reasons and advice, beside what an H100 took."""

import json
from functools import cache

import numpy as np
import pytest

from delid import DelidError, sass
from delid.sass.perf.gpus import FOLDER, model_named, models
from tools.timing import cases
from tools.timing.compare import estimate
from tools.timing.launches import KERNELS, kept_times, write_case
from tools.units.launcher import Stored

SOURCE = """
__global__ void spin(float* y) {
    float a = threadIdx.x;
    for (int i = 0; i < 1000; i++) a = a * a + 0.1f;
    if (a == 1.f) y[0] = a;
}
__global__ void count(int* total, float* y) { y[blockIdx.x] = atomicAdd(total, 1); printf("%d", 1); }
__global__ void columns(const float* x, float* y) {
    __shared__ float t[32][32];
    for (int j = 0; j < 32; j++) t[threadIdx.x][j] = x[threadIdx.x * 1024 + j * 32];
    __syncthreads();
    for (int j = 0; j < 32; j++) y[threadIdx.x * 1024 + j * 32] = t[31 - threadIdx.x][j];
}
__global__ void triangle(float* y) {
    float a = threadIdx.x;
    for (int i = 0; i < blockIdx.x; i++) a = a * a + 0.1f;
    y[blockIdx.x] = a;
}
__global__ void named_barriers() { asm volatile("bar.sync 15, 64;"); }
__global__ void heap(void** y) { *y = malloc(4); }
"""
CASES = {case.name: case for case in cases.cases()}
REAL = kept_times("h100")


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    path = tmp_path_factory.mktemp("times") / "kernels.cu"
    path.write_text(SOURCE)
    return path


@pytest.fixture(scope="module")
def module(source):
    return sass.load(source, "sm_90")


@pytest.fixture(scope="module")
def predicted(tmp_path_factory):
    folder = tmp_path_factory.mktemp("cases")

    @cache
    def run(name):
        write_case(folder, CASES[name], cases.cubin_of(CASES[name].source))
        return estimate(Stored(folder / f"{name}.json"), "h100")

    return run


@pytest.mark.parametrize(
    "name",
    [
        "cuda_copy_vector_large",
        "cuda_transpose_conflicts_large",
        "cuda_softmax_block_large",
        "cuda_divide_double_large",
        "cuda_sum_warps_large",
        "cuda_uneven_mandelbrot_large",
        "cuda_hgemm_stages_small",
    ],
)
def test_a_time_is_near_the_real_one(predicted, name):
    assert predicted(name).seconds * 1e6 == pytest.approx(REAL[name], rel=0.3)


def test_the_sgemm_ladder_comes_in_the_real_order(predicted):
    names = [f"cuda_sgemm_{step}_small" for step in ("uncoalesced", "coalesced", "shared", "tile8x1", "tile4x4")]
    assert sorted(names, key=lambda name: predicted(name).seconds) == sorted(names, key=REAL.get)


@pytest.mark.parametrize(
    ("code", "before", "after"),
    [
        ("uncoalesced-access", "transpose_scatter", "transpose_padded"),
        ("bank-conflict", "transpose_conflicts", "transpose_padded"),
        ("contended-atomic", "sum_warps", "sum_blocks"),
        ("divergence", "cases_by_lane", "cases_by_warp"),
        ("last-wave", "waves_133", "waves_132"),
    ],
)
def test_the_first_advice_is_the_remedy_that_works_and_its_gain_is_near_the_real_one(predicted, code, before, after):
    before, after = f"cuda_{before}_large", f"cuda_{after}_large"
    first = predicted(before).findings[0]
    assert (first.code, first.severity) == (code, "warning")
    assert first.gain == pytest.approx(1 - REAL[after] / REAL[before], abs=0.15)
    left = max((each.gain for each in predicted(after).findings if each.code == code), default=0)
    assert left * REAL[after] < 0.2 * first.gain * REAL[before]


def test_one_block_more_than_the_multiprocessors_takes_a_second_wave(module):
    full, over = (sass.Gpu().estimate(module["spin"], grid, 1024, [np.zeros(1, "f4")]) for grid in (132, 133))
    assert over.seconds > 1.6 * full.seconds
    assert ([each.code for each in full.findings], [each.code for each in over.findings]) == ([], ["last-wave"])


def test_an_estimate_writes_and_prints_nothing(module, capfd):
    gpu, total = sass.Gpu(), np.zeros(1, np.int32)
    y = gpu.upload(np.full(500, 7, "f4"))
    assert gpu.estimate(module["count"], 500, 32, [total, y]).seconds > 0
    assert (total[0], set(y.numpy()), capfd.readouterr().out) == (0, {7}, "")


def test_blocks_that_differ_are_sampled_further_and_said_to(module):
    found = sass.Gpu().estimate(module["triangle"], 2000, 64, [np.zeros(2000, "f4")])
    assert any("Blocks differ" in note for note in found.notes)
    counted = sass.Gpu(count=True).launch(module["triangle"], 2000, 64, [np.zeros(2000, "f4")])
    assert found.warp_instructions == pytest.approx(counted.counters["warp_instructions"], rel=0.05)


def test_stalls_add_up_and_fall_on_the_line_that_waits(predicted):
    found = predicted("cuda_copy_vector_large")
    assert sum(found.stalls.values()) == pytest.approx(1)
    waiting = max(found.stalls_by_instruction, key=lambda each: sum(found.stalls_by_instruction[each].values()))
    assert (next(iter(found.stalls)), waiting.opcode) == ("long_scoreboard", "STG")
    assert 0.5 < found.achieved_occupancy < 1


def test_what_cannot_be_timed_is_named(module, examples):
    with pytest.raises(DelidError, match="malloc"):
        sass.Gpu().estimate(module["heap"], 1, 1, [np.zeros(1, "u8")])
    (pasted,) = sass.load(examples / "relu.sass")
    with pytest.raises(DelidError, match="no encodings"):
        sass.Gpu().estimate(pasted, 1, 32, [np.zeros(32, "f4"), np.zeros(32, "f4"), 32])


def test_named_barriers_limit_the_blocks(cli, source):
    shown = cli("perf", source, "-k", "named_barriers", "--gpu", "h100", "--block", 64, "--json")
    (found,) = json.loads(shown.stdout)["kernels"][0]["occupancy"]
    assert (found["blocks"], found["limited_by"]) == (4, ["barriers"])


def test_check_gives_the_pattern_of_each_slow_access(cli, source):
    launch = "--grid", 1, "--block", 32, "-a", "normal:32768", "-a", "zeros:32768"
    result = cli("check", source, "-k", "columns", *launch, "--json")
    findings = json.loads(result.stdout)["findings"]
    assert result.returncode == 1
    assert {(each["code"], each["line"]) for each in findings} == {
        (code, line) for code in ("uncoalesced-access", "bank-conflict") for line in (10, 12)
    }
    assert "lanes are 4,096 bytes apart" in json.dumps(findings[0])


def test_diff_gives_both_times(cli):
    kernels = "-k", "transpose_conflicts", "-k", "transpose_padded"
    launch = "--grid", "32,32", "--block", "32,8", "-a", "normal:1024x1024", "-a", "zeros:1024x1024", "-a", 1024
    report = json.loads(cli("diff", KERNELS / "memory.cu", *kernels, *launch, "--gpu", "h100", "--json").stdout)
    old, new = (report["times"][side]["seconds"] for side in ("old", "new"))
    assert new < 0.8 * old


@pytest.mark.parametrize("model", models(), ids=lambda model: model.name)
def test_only_measured_gpus_claim_to_be_checked(source, model):
    found = sass.Gpu().estimate(sass.load(source, model.arch)["spin"], 1, 32, [np.zeros(1, "f4")], model=model.name)
    assert ("unchecked" in found.notes[0]) == (model.name not in ("H100", "H200"))
    assert all(figure.source for figure in model.figures.values())


def test_a_users_file_changes_the_figures_that_it_gives(module, tmp_path):
    (path := tmp_path / "half.toml").write_text('\ufeffbase = "h100"\r\nmultiprocessors = 66\r\n')
    half, whole = (
        sass.Gpu().estimate(module["spin"], 528, 1024, [np.zeros(1, "f4")], model=it) for it in (path, "h100")
    )
    assert 1.7 < half.seconds / whole.seconds < 2
    assert "unchecked" in half.notes[0]


def test_a_copy_of_a_built_in_file_is_the_same_gpu(tmp_path):
    (path := tmp_path / "copy.toml").write_text((FOLDER / "h100.toml").read_text())
    assert model_named(path).figures == model_named("h100").figures


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ('base = "h100"\nclok = 1e9', "unknown key 'clok'"),
        ('base = "h100"\nclock = -1', "clock"),
        ('base = "h100"\nversion = 2', "version 1"),
        ('base = "h900"', "no figures for the GPU `h900`"),
        ("sm = 90", "it lacks multiprocessors"),
        ("= 1", "line 1"),
    ],
)
def test_a_bad_file_is_refused_with_the_cause(tmp_path, text, cause):
    (path := tmp_path / "gpu.toml").write_text(text)
    with pytest.raises(DelidError, match=cause):
        model_named(path)
