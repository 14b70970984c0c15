"""Run every matrix probe on a Hopper GPU: python -m tools.units.tensor_measure FOLDER

Writes `tensor_digests.npz`, a checksum a trial, which the tests replay, and `tensor_results.npz`,
the first trials' whole results, for finding out why a checksum differs.
"""

import sys
from pathlib import Path

import numpy as np

from tools.units import device
from tools.units.checksums import digests
from tools.units.tensor_probes import PROBES

TRIALS = 200
KEPT_BYTES = 300_000


def main(folder):
    cubin = device.compile_cubin("".join(p.source() for p in PROBES.values()), "sm_90a")
    results = {}
    for name, probe in PROBES.items():
        kernel = device.load_kernel(cubin, name)
        results[name] = device.launch(kernel, (TRIALS,), (probe.threads,), probe.arguments(TRIALS))[-1]
    sums = {name: digests(result) for name, result in results.items()}
    kept = {name: result[: KEPT_BYTES // result[0].nbytes] for name, result in results.items()}
    np.savez_compressed(folder / "tensor_digests.npz", device=device.device_name(), **sums)
    np.savez_compressed(folder / "tensor_results.npz", **kept)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
