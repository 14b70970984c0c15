"""Run the probe kernels on this machine's GPU and save their outputs: python -m tools.isa.probes [FOLDER]

The probes cover what one instruction on its own cannot: memory, atomics, barriers, calls and uniform registers.
"""

import re
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np

from delid.sass.ir.primitives import Ty
from tools.isa import suite
from tools.isa.measure import architecture
from tools.isa.operands import rows_of
from tools.units import device

KERNELS = Path(__file__).parent / "kernels"
UNITS = ("integers", "floats", "maths", "memory", "cooperation", "collections")
INEXACT = {"generic_atomics": (35, 38, 39)}
"""Words that the emulator gets wrong in corners: float atomics on shared memory through a generic address."""
GRID, BLOCK, OUTPUT_WORDS = 2, 64, 64
_THREADS = GRID * BLOCK


def source_of(unit):
    return (KERNELS / f"{unit}.cu").read_text().replace('#include "probe.cuh"', (KERNELS / "probe.cuh").read_text())


def probes_in(unit):
    """Some exist only from a certain architecture on."""
    return re.findall(r"^PROBE\((\w+)\)", source_of(unit), re.M)


def arguments():
    """The layout that probe.cuh describes."""
    kinds = [rows_of(type)[: _THREADS // 4] for type in (Ty.B32, Ty.F32, Ty.F64, Ty.F16)]
    ordinary = np.random.RandomState(0).randn(3, _THREADS) * 3
    singles, doubles = ordinary[:2].T.astype(np.float32, order="C"), ordinary[2:].T.copy()
    words = np.hstack([np.vstack(kinds)[:, :4], singles.view(np.uint32), doubles.view(np.uint32)])
    output = np.zeros((_THREADS, OUTPUT_WORDS), np.uint32)
    return [words, output, np.uint32(0x9E3779B9), np.uint32(13), np.uint64(0xC2B2AE3D27D4EB4F)]


def main(folder):
    sm, outputs = architecture(), {}
    folder.mkdir(parents=True, exist_ok=True)
    cubins = ThreadPoolExecutor().map(lambda unit: device.compile_cubin(source_of(unit), f"sm_{sm}"), UNITS)
    try:
        for unit, cubin in zip(UNITS, cubins, strict=True):
            for name in (name for name in probes_in(unit) if f".text.{name}\0".encode() in cubin):
                outputs[name] = device.launch(device.load_kernel(cubin, name), (GRID,), (BLOCK,), arguments())[1]
    finally:
        np.savez_compressed(folder / f"probes_sm{sm}", **outputs)


if __name__ == "__main__":
    main(Path(sys.argv[1]) if sys.argv[1:] else suite.FOLDER)
