"""Compare the lower bound of `delid perf` with real times of the example kernels.

python -m tools.perf.timings measure FILE.json    on a Hopper GPU
python -m tools.perf.timings compare FILE.json    anywhere
"""

import json
import statistics
import sys
from pathlib import Path

import numpy as np

from tools.units import device

EXAMPLES = Path(__file__).parents[2] / "examples"
REPEATS = 21
FLUSH_BYTES = 256 << 20

# An example's name: its grid, its block, the floats in each buffer, and its last argument.
LAUNCHES = {
    "relu": ((1 << 17,), (256,), (1 << 25, 1 << 25), 1 << 25),
    "reduce": ((1056,), (256,), (1 << 26, 1), 1 << 26),
    "softmax": ((16384,), (32,), (1 << 24, 1 << 24), 1024),
    "matmul": ((48, 48), (16, 16), (768**2,) * 3, 768),
}


def arguments(name):
    *_, sizes, last = LAUNCHES[name]
    return [*(np.random.default_rng(0).standard_normal(size, np.float32) for size in sizes), np.int32(last)]


def cubin_of(name):
    """Its kernel keeps its plain name."""
    source = (EXAMPLES / f"{name}.cu").read_text().replace("__global__", 'extern "C" __global__')
    return device.compile_cubin(source, "sm_90")


def real_seconds(name):
    """The median, each time with the L2 cache full of other, clean data."""
    import cupy

    kernel, (grid, block, *_) = device.load_kernel(cubin_of(name), name), LAUNCHES[name]
    *arrays, last = arguments(name)
    on_device, other = (*map(cupy.asarray, arrays), last), cupy.zeros(FLUSH_BYTES // 4, np.float32)
    times = []
    for _ in range(REPEATS):
        start, end = cupy.cuda.Event(), cupy.cuda.Event()
        other.sum()
        start.record()
        kernel(grid, block, on_device)
        end.record()
        end.synchronize()
        times.append(cupy.cuda.get_elapsed_time(start, end) / 1000)
    return statistics.median(times)


def measure(path):
    seconds = {name: real_seconds(name) for name in LAUNCHES}
    path.write_text(json.dumps({"device": device.device_name(), "seconds": seconds}, indent=2) + "\n")


def compare(path):
    from delid import sass
    from delid.sass.emulator.device import Device, Options
    from delid.sass.emulator.observers import Observers
    from delid.sass.perf.gpus import model_named
    from delid.sass.perf.profile import profile

    recorded = json.loads(path.read_text())
    model = model_named(recorded["device"].split()[1])
    for name, real in recorded["seconds"].items():
        code, (grid, block, *_) = sass.load(EXAMPLES / f"{name}.cu", "sm_90")[name].code, LAUNCHES[name]
        found = profile(Device().launch(code, grid, block, arguments(name), 0, Options(Observers(count=True))), model)
        print(f"{name}: at least {found.seconds * 1e6:.1f} µs ({found.bound}), measured {real * 1e6:.1f} µs")


if __name__ == "__main__":
    {"measure": measure, "compare": compare}[sys.argv[1]](Path(sys.argv[2]))
