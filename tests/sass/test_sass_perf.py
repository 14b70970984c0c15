"""`delid perf` on kernels: counts that can be worked out on paper, occupancy, and the bounds."""

import json
from dataclasses import replace

import numpy as np
import pytest

from delid import sass
from delid.core.errors import InputError
from delid.sass.architecture import threads_allowed_by
from delid.sass.code import KernelCode
from delid.sass.emulator.device import Device, Options
from delid.sass.emulator.observers import Observers
from delid.sass.perf.gpus import model_named
from delid.sass.perf.occupancy import occupancy
from delid.sass.perf.profile import profile
from tools.units.tensor_probes import PROBES

SOURCE = """
__global__ void gather(const float* x, float* y, int stride, int lanes) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (threadIdx.x % 32 < lanes)
        y[i] = x[i * stride] * 3.0f + 1.0f;
}
__global__ void churn(double* x) {
    double value = x[threadIdx.x];
    for (int i = 0; i < 100; ++i)
        value = value * value + 0.5;
    x[threadIdx.x] = value;
}
"""
H200 = model_named("H200")


@pytest.fixture(scope="module")
def module(tmp_path_factory):
    path = tmp_path_factory.mktemp("perf") / "kernels.cu"
    products = (PROBES[name].source() for name in ("m16n8k16_f16_f16_f32", "m64n16k32_e4m3_e4m3_f32"))
    path.write_text(SOURCE + "".join(products))
    return sass.load(path, "sm_90a")


def profiled(kernel, grid, block, arguments, model=H200):
    return profile(Device().launch(kernel.code, grid, block, arguments, 0, Options(Observers(count=True))), model)


def gathered(module, stride, lanes=32):
    return profiled(module["gather"], 8, 128, [np.ones(1 << 14, np.float32), np.ones(1024, np.float32), stride, lanes])


@pytest.mark.parametrize(
    ("stride", "sectors", "distinct"), [(0, 32, 32), (1, 128, 4096), (2, 256, 8192), (9, 1024, 32768)]
)
def test_sectors_and_distinct_bytes_follow_the_stride(module, stride, sectors, distinct):
    found = gathered(module, stride)
    assert found.total.counts["global_load_sectors"] == sectors
    assert found.footprint == (distinct, 4096)
    assert found.bounds["DRAM"] == pytest.approx((distinct + 4096) / H200.bytes_per_second)


def test_a_source_line_gets_its_lanes_operations_and_coalescing(module):
    lines = {place.line: tally for place, tally in gathered(module, stride=2, lanes=8).by_line.items()}
    assert (lines[2].lanes, lines[5].lanes) == (32, 8)
    assert lines[5].operations["fp32"] == 2 * 32 * 8
    assert lines[5].coalescing == pytest.approx(2 / 3)


def test_doubles_bound_a_kernel_far_more_on_a_gaming_gpu(module):
    hopper, ada = (profiled(module["churn"], 1, 64, [np.zeros(64)], model) for model in (H200, model_named("4090")))
    assert hopper.total.operations["fp64"] == 2 * 100 * 64
    assert (hopper.bound, ada.bound, ada.main_type) == ("fp64", "fp64", "fp64")
    assert ada.seconds == pytest.approx(100 * 64 / 2 / 2.52e9)
    assert hopper.intensity == 2 * 100 / 16


@pytest.mark.parametrize(("name", "type"), [("m16n8k16_f16_f16_f32", "fp16"), ("m64n16k32_e4m3_e4m3_f32", "fp8")])
def test_a_matrix_product_counts_two_operations_for_each_term(module, name, type):
    probe = PROBES[name]
    found = profiled(module[name], 3, probe.threads, probe.arguments(3))
    assert found.total.operations[f"tensor {type}"] == 3 * 2 * probe.m * probe.n * probe.k


@pytest.mark.parametrize(
    ("gpu", "type", "published"),
    [
        ("T4", "fp32", 8.1e12),
        ("T4", "tensor fp16", 65e12),
        ("A100", "fp64", 9.7e12),
        ("A100", "tensor fp16", 312e12),
        ("rtx-4090", "fp32", 82.6e12),
        ("RTX 4090", "tensor int8", 660.6e12),
        ("h100", "fp32", 67e12),
        ("h200", "tensor fp64", 67e12),
    ],
)
def test_peaks_equal_the_data_sheets(gpu, type, published):
    assert model_named(gpu).peak(type) == pytest.approx(published, rel=0.01)


@pytest.mark.parametrize(
    ("gpu", "registers", "threads", "shared", "blocks", "limits"),
    [
        ("A100", 16, 32, 0, 32, ["blocks"]),
        ("A100", 33, 256, 0, 6, ["registers"]),
        ("A100", 16, 128, 48 << 10, 3, ["shared memory"]),
        ("T4", 24, 96, 0, 10, ["warps"]),
        ("H100", 72, 1024, 0, 0, ["registers"]),
        ("H100", 32, 128, 227 << 10, 1, ["shared memory"]),
    ],
)
def test_occupancy_names_its_limit(gpu, registers, threads, shared, blocks, limits):
    code = replace(KernelCode("k", "k", "sm_80", ()), registers=registers)
    found = occupancy(code, model_named(gpu).limits, threads, shared)
    assert (found.blocks, found.limits) == (blocks, limits)


def test_registers_are_given_out_in_eights_to_four_partitions():
    assert [threads_allowed_by(count) for count in (64, 65, 80, 81, 168, 169, 255)] == [
        1024,
        896,
        768,
        640,
        384,
        256,
        256,
    ]


def test_an_unknown_gpu_is_refused_with_the_choices():
    with pytest.raises(InputError, match="T4, A100"):
        model_named("GTX 480")


def test_the_command_with_and_without_a_launch(cli, examples, tmp_path):
    launch = ["--grid", "2,2", "--block", "16,16", *["-a", "ones:32x32"] * 3, "-a", 32]
    (kernel,) = json.loads(cli("perf", examples / "matmul.cu", "--gpu", "a100", *launch, "--json").stdout)["kernels"]
    assert (kernel["arch"], kernel["operations"]["fp32"]) == ("sm_80", 2 * 32**3)
    assert kernel["lower_bound_seconds"] == max(kernel["seconds_by_resource"].values())
    assert (
        sum(each["counters"]["warp_instructions"] for each in kernel["lines"])
        == kernel["counters"]["warp_instructions"]
    )
    cli("perf", examples / "matmul.cu", "--gpu", "a100", *launch, "-o", tmp_path / "perf.html")
    assert all(text in (tmp_path / "perf.html").read_text() for text in ("<svg", "Lower bound", "The first waves"))
    static = cli("perf", examples / "matmul.cu", "--gpu", "a100", "--block", 2048)
    assert (static.returncode, "cannot launch" in static.stdout) == (0, True)
