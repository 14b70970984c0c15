import random
import shutil
import subprocess
from dataclasses import replace

import numpy as np
import pytest

from delid import DelidError, sass
from delid.sass.architecture import LIMITS
from delid.sass.code import KernelCode
from delid.sass.emulator.runtime.geometry import geometry_of, shape_of
from delid.sass.listing import parse_instruction
from delid.sass.perf.occupancy import occupancy
from delid.sass.toolchain.locate import include_folders

CALCULATOR = """
#include <cstdio>
#include <cuda_occupancy.h>
int main() {
  int sm, warps, shared, reserved, registers, threads, dynamic, barriers;
  while (scanf("%d%d%d%d%d%d%d%d", &sm, &warps, &shared, &reserved, &registers, &threads, &dynamic, &barriers) == 8) {
    cudaOccDeviceProp device; cudaOccFuncAttributes kernel; cudaOccDeviceState state; cudaOccResult result;
    device.computeMajor = sm / 10, device.computeMinor = sm % 10, device.numSms = 1, device.warpSize = 32;
    device.maxThreadsPerBlock = kernel.maxThreadsPerBlock = 1024, device.maxThreadsPerMultiprocessor = 32 * warps;
    device.regsPerBlock = device.regsPerMultiprocessor = 65536, device.sharedMemPerBlock = 48 << 10;
    device.sharedMemPerMultiprocessor = shared, device.reservedSharedMemPerBlock = reserved;
    kernel.maxDynamicSharedSizeBytes = device.sharedMemPerBlockOptin = shared - reserved;
    kernel.numRegs = registers, kernel.numBlockBarriers = barriers, kernel.shmemLimitConfig = FUNC_SHMEM_LIMIT_OPTIN;
    bool failed = cudaOccMaxActiveBlocksPerMultiprocessor(&result, &device, &kernel, &state, threads, dynamic);
    printf("%d\\n", failed ? -1 : result.activeBlocksPerMultiprocessor);
  }
}
"""
SOURCE = "__global__ void k(int* y) { __shared__ int s[256]; s[threadIdx.x % 256] = 1; __syncthreads(); *y = s[3]; }"


@pytest.mark.skipif(not shutil.which("c++"), reason="needs a C++ compiler")
def test_occupancy_agrees_with_nvidias_calculator(tmp_path):
    (tmp_path / "main.cpp").write_text(CALCULATOR)
    subprocess.run(["c++", "main.cpp", *(f"-I{folder}" for folder in include_folders())], cwd=tmp_path, check=True)
    choose, cases, ours = random.Random(0), [], []
    for sm, limits in [*LIMITS.items()] * 200:
        registers, threads = choose.randint(8, 255), choose.choice([32, 64, choose.randint(1, 1024)])
        dynamic = choose.choice([0, choose.randrange(1 << 14), limits.block_shared_bytes + choose.randint(-1, 1)])
        barriers = choose.choice([1, choose.randint(1, 16)])
        shared = limits.shared_bytes, limits.reserved_shared_bytes
        cases.append((sm, limits.warps, *shared, registers, threads, dynamic, barriers))
        code = KernelCode(
            "k", "k", f"sm_{sm}", (parse_instruction(f"BAR.SYNC {barriers - 1:#x}"),), registers=registers
        )
        ours.append(occupancy(code, limits, threads, dynamic).blocks)
    lines = "\n".join(" ".join(map(str, case)) for case in cases)
    theirs = subprocess.run([tmp_path / "a.out"], input=lines, text=True, capture_output=True, check=True).stdout
    assert dict(zip(cases, ours, strict=True)) == dict(zip(cases, map(int, theirs.split()), strict=True))


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    path = tmp_path_factory.mktemp("limits") / "k.cu"
    path.write_text(SOURCE)
    return path


@pytest.mark.parametrize(("arch", "kib"), [("sm_75", 64), ("sm_90", 227), ("sm_120", 99)])
def test_shared_memory_ends_at_the_architectures_limit(source, arch, kib):
    kernel, y, dynamic = sass.load(source, arch=arch)["k"], np.zeros(1, np.int32), (kib - 1) << 10
    sass.Gpu().launch(kernel, 1, 32, [y], dynamic)
    assert y[0] == 1
    with pytest.raises(DelidError, match=rf"beside its 1024 static; a block on {arch} has at most .*\({kib} KiB\)"):
        sass.Gpu().launch(kernel, 1, 32, [y], dynamic + 1)


def test_a_block_must_fit_in_the_registers(source):
    code = replace(sass.load(source, arch="sm_90")["k"].code, registers=168)
    assert geometry_of(code, shape_of(1, 384, 0), False, False).warps == 12
    with pytest.raises(DelidError, match=r"168 registers a thread.* can have 384 threads"):
        geometry_of(code, shape_of(1, 385, 0), False, False)
