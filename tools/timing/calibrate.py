"""Work out a GPU's figures from timed launches: python -m tools.timing.calibrate FILE.toml FOLDER...

Each figure takes the value at which the model gives the real time of the microbenchmarks that isolate it. The few that
no microbenchmark isolates are fitted to ordinary launches in the same way, and marked so. The file is rewritten, but
for the figures that it gives as assumed.
"""

import re
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np

from delid import DelidError
from delid.core.figures import Basis, Figure
from delid.core.files import write_atomically
from delid.sass.perf.gpus import model_named
from delid.sass.perf.timing.workload import Workload
from tools.timing.compare import estimate, timed_in

MEASURED = {
    "launch": "nothing_once",
    "block_interval": "nothing_many_128",
    "block_turnaround": "nothing_alone_32",
    "warp_interval": "nothing_alone_1024",
    "branch_penalty": "branch_32",
    "instruction_fetch": "code_4096_often",
    "special_latency": "special_latency",
    "constant_interval": "constant_rate_4",
    "constant_latency": "constant_latency_0",
    "wide_dispatch": "wide_multiply_mixed",
    "special_dispatch": "special_mixed",
    "mma_slowdown": "tensor_rate",
    "mma_dispatch": "tensor_mixed",
    "warpgroup_latency": "warpgroup_128_1_x1",
    "barrier_interval": "barrier_rate",
    "barrier_latency": "barrier_latency",
    "cluster_barrier_latency": "cluster_barrier",
    "shared_latency": "shared_4_latency_4",
    "wavefront_latency": "shared_4_latency_128",
    "mbarrier_latency": "mbarrier_32",
    "fence_latency": "fence_latency",
    "l1_latency": "l1_4_latency_4",
    "l2_latency": "l2_latency",
    "dram_latency": "dram_latency",
    "dram_spread": "dram_flight_16x128",
    "first_access": "one_load_once",
    "port_write": "l2_write_16_16_one",
    "l2_bandwidth": "l2_tiles_copied_132_of_132",
    "l2_fill_bandwidth": "l2_write_16_16_all",
    "dram_bandwidth": "dram_read_1024",
    "dram_queueing": "dram_flight_4x1024",
    "dram_copy_bandwidth": "dram_copy_512",
    "l2_dirty_bytes": "dram_copy_64",
    "dram_access": "random_read_1024",
    "l2_bytes": "random_read_48",
    "atomic_interval": "hot_add_float_4",
    "float_atomic_interval": "hot_add_float_0",
}
"""In the order in which they build on each other."""
FITTED = {
    "dram_copy_queueing": ("copies with few loads in flight", r"cuda_copy_(scalar|shifted|loop_grid1056)_large"),
    "l2_shared_bandwidth": ("products that L2 bounds", r"triton_(hmatmul_(32|64)|descriptors_64x128x64_l).*arge"),
    "instruction_miss": ("short launches of long kernels", r"aten_(argmax|variance|total|embedding|avgpool)_small"),
}
_REACH, _STEPS = 4, 10


def solve(model, key, workloads):
    """The value, within a factor of the present one, at which the times are right on average."""

    def excess(value):
        trial = replace(model, figures=model.figures | {key: Figure(value, Basis.ASSUMED, "")})
        return np.mean([np.log(Workload.of(each.sample, trial).seconds * 1e6 / real) for each, real in workloads])

    low, high = model[key] / _REACH, model[key] * _REACH
    sign = np.sign(excess(low))
    if sign == np.sign(excess(high)):
        return None
    for _ in range(_STEPS):
        middle = (low * high) ** 0.5
        low, high = (middle, high) if np.sign(excess(middle)) == sign else (low, middle)
    return float(f"{middle:.3g}")


def main(path, folders):
    jobs = {key: (Basis.MEASURED, f"micro_{name}", f"^micro_{name}$") for key, name in MEASURED.items()}
    for key, (basis, source, only) in (jobs | {key: (Basis.FITTED, *job) for key, job in FITTED.items()}).items():
        if re.search(rf'(?m)^{key} = .*"assumed"', path.read_text()):
            continue
        try:
            workloads = [(estimate(it, path).workload, it.fields["microseconds"]) for it in timed_in(folders, only)]
        except DelidError as error:
            sys.exit(f"{key}: {error}")
        model = model_named(path)
        if not workloads:
            continue
        value = solve(model, key, workloads)
        print(f"{key}: {model[key]:g} to {value:g}" if value else f"{key}: no value fits", flush=True)
        if value is not None:
            line = f'{key} = {{ value = {value:g}, basis = "{basis}", source = "{source}" }}\n'
            text, count = re.subn(rf"(?m)^{key} = .*\n", line, path.read_text())
            write_atomically(path, text if count else text + line)


if __name__ == "__main__":
    main(Path(sys.argv[1]), list(map(Path, sys.argv[2:])))
