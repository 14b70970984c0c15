"""Record Nsight Compute's shared-memory wavefronts for access patterns: python -m tools.perf.banks OUT.json"""

import csv
import json
import subprocess
import sys
from itertools import product
from pathlib import Path

import numpy as np

from tools.units import device

TYPES = {1: "unsigned char", 4: "unsigned", 8: "uint2", 16: "uint4"}
KERNEL = """
extern "C" __global__ void {name}(const int* items, {type}* data) {{
  extern __shared__ {type} tile_{name}[];
  int item = items[threadIdx.x];
  if (item >= 0) {statement};
}}
"""
STATEMENTS = {"load": "data[threadIdx.x] = {tile}[item]", "store": "{tile}[item] = data[threadIdx.x]"}
SOURCE = "".join(
    KERNEL.format(name=f"{kind}{size}", type=type, statement=statement.format(tile=f"tile_{kind}{size}"))
    for (kind, statement), (size, type) in product(STATEMENTS.items(), TYPES.items())
)
KERNELS = [f"{kind}{size}" for kind, size in product(STATEMENTS, TYPES)]
SHARED_BYTES = 32 << 10
METRIC = "l1tex__data_pipe_lsu_wavefronts_mem_shared_op_{}.sum"


def patterns():
    """Each lane's item, or -1 for an idle lane."""
    lane, random = np.arange(32), np.random.RandomState(0)
    regular = [lane * stride for stride in (0, 1, 2, 3, 4, 8, 16, 32, 33)]
    regular += [lane // group * stride for group, stride in product((2, 4, 8, 16), (1, 4, 32))]
    regular += [lane % period * stride for period, stride in product((2, 4, 8, 16), (1, 8))]
    regular += [
        lane // 4 * 2 + lane % 2,
        np.where(lane < 16, lane // 2, lane),
        np.where(lane < 16, lane // 2, lane & ~2),
    ]
    scattered = [random.randint(0, limit, 32) for limit in (2, 8, 64, 1024)]
    scattered += [random.randint(0, 256, 16)[lane // 2] for _ in range(2)]
    masks = (lane < 1, lane < 8, lane < 16, lane >= 24, lane % 2 == 0, lane % 16 < 3, lane % 8 < 3)
    partial = [np.where(mask, lane * stride, -1) for mask, stride in product(masks, (1, 8))]
    return np.int32([*regular, *scattered, *partial])


def arguments(items):
    return [items, np.zeros(32 * 16, np.uint8)]


def launch_all():
    cubin = device.compile_cubin(SOURCE, "sm_90")
    for name in KERNELS:
        kernel = device.load_kernel(cubin, name)
        for items in patterns():
            device.launch(kernel, (1,), (32,), arguments(items), SHARED_BYTES)


def main(path):
    metrics = ",".join(METRIC.format(operation) for operation in ("ld", "st"))
    profiler = ["ncu", "--csv", "--clock-control", "none", "--cache-control", "none", "--metrics", metrics]
    printed = subprocess.check_output([*profiler, sys.executable, "-m", __spec__.name], text=True)
    recorded = {name: [] for name in KERNELS}
    for row in csv.DictReader(line for line in printed.splitlines() if line.startswith('"')):
        if row["Metric Name"] == METRIC.format("ld" if "load" in row["Kernel Name"] else "st"):
            recorded[row["Kernel Name"]].append(int(row["Metric Value"]))
    lines = (f"{json.dumps(name)}: {json.dumps(counts)}" for name, counts in recorded.items())
    path.write_text("{\n" + ",\n".join(lines) + "\n}\n")


if __name__ == "__main__":
    main(Path(sys.argv[1])) if sys.argv[1:] else launch_all()
