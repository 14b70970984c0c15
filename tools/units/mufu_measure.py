"""Measure MUFU on a Hopper GPU: python -m tools.units.mufu_measure FOLDER

Writes `dense.npz`, every result over the ranges that the coefficients are fitted to, and `mufu.npz` for the tests:
checksums of all 2^32 results and of a sample, one for each sign and exponent, and of every 16-bit result.
"""

import lzma
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np

from tools.units import device
from tools.units.checksums import checksum, digests

BINADE = 1 << 23
BINADES = 512

# In the order of the instruction's function and format fields.
FUNCTIONS = ("COS", "SIN", "EX2", "LG2", "RCP", "RSQ", "RCP64H", "RSQ64H", "SQRT", "TANH")
FORMATS = ("", "F16", "BF16")
NARROW_FORMS = tuple(f"{f}.{t}" for t in FORMATS[1:] for f in FUNCTIONS if "64H" not in f)

# Biased exponents whose inputs, between them, reach every row of a function's table.
DENSE_EXPONENTS = {
    "RCP": [127],
    "RSQ": [127, 128],
    "SQRT": [127, 128],
    "EX2": [127],
    "LG2": [127],
    "SIN": [125],
    "TANH": range(119, 130),
}

PROBE = """
extern "C" __global__ void probe(const unsigned* x, unsigned* y) {
  unsigned i = blockIdx.x * blockDim.x + threadIdx.x;
  asm("tanh.approx.f32 %0, %1;" : "=r"(y[i]) : "r"(x[i]));
}
"""
MUFU_OPCODE = b"\x08\x73"
SELECTOR_BYTE = 9
BLOCK = 256


class Unit:
    """The GPU's MUFU. PTX hides some forms and scales others' input, so one probe is patched."""

    def __init__(self):
        self._cubin = device.compile_cubin(PROBE, "sm_90")

    def function(self, name):
        """Return a function from a CuPy array of input bits to result bits."""
        kernel = device.load_kernel(patch(self._cubin, name), "probe")

        def evaluate(inputs):
            results = inputs.copy()
            kernel((inputs.size // BLOCK,), (BLOCK,), (inputs, results))
            return results

        return evaluate


def selector(name):
    function, _, suffix = name.partition(".")
    return FUNCTIONS.index(function) << 2 | FORMATS.index(suffix)


def patch(cubin, name):
    """Turn the probe's MUFU.TANH into another form."""
    (start,) = (
        at
        for at in range(0, len(cubin), 16)
        if cubin.startswith(MUFU_OPCODE, at) and cubin[at + SELECTOR_BYTE] == selector("TANH")
    )
    patched = bytearray(cubin)
    patched[start + SELECTOR_BYTE] = selector(name)
    return bytes(patched)


def binade(index, arrays=np):
    """All inputs with one sign and exponent."""
    return arrays.arange(BINADE, dtype=np.uint32) + np.uint32(index * BINADE)


def sample_inputs(per_binade=512):
    """Both ends of every binade, then points scattered over it: one row a binade."""
    scattered = np.arange(per_binade - 4, dtype=np.uint32) * np.uint32(0x9E3779B1) + (1 << 31)
    fractions = np.concatenate([np.uint32([0, 1, BINADE - 2, BINADE - 1]), scattered >> 9])
    return np.arange(BINADES, dtype=np.uint32)[:, None] * np.uint32(BINADE) + fractions


def narrow_inputs():
    """Every 16-bit value, in both halves to show what becomes of the upper one."""
    return (np.arange(1 << 16, dtype=np.uint32) * np.uint32(0x10001)).reshape(64, -1)


def pack(results):
    """Neighbouring results differ little and regularly, so their differences compress well."""
    steps = np.diff(results, prepend=np.uint32(0))
    planes = steps.view(np.uint8).reshape(-1, 4).T
    return np.frombuffer(lzma.compress(planes.tobytes(), preset=2), np.uint8)


def unpack(packed):
    planes = np.frombuffer(lzma.decompress(packed.tobytes()), np.uint8).reshape(4, -1)
    return np.cumsum(planes.T.copy().view(np.uint32).ravel(), dtype=np.uint32)


def measure_dense(unit):
    import cupy

    results = {}
    for name, exponents in DENSE_EXPONENTS.items():
        function = unit.function(name)
        results |= {f"{name}_{e}": function(binade(e, cupy)).get() for e in exponents}
    with ThreadPoolExecutor() as pool:
        return dict(zip(results, pool.map(pack, results.values()), strict=True))


def measure_survey(unit):
    import cupy

    survey = {"device": device.device_name()}
    for name in FUNCTIONS:
        function = unit.function(name)
        binades = (binade(index, cupy) for index in range(BINADES))
        survey[f"{name}_checksums"] = np.uint64([checksum(x, function(x)) for x in binades])
        survey[f"{name}_sample"] = digests(function(cupy.asarray(sample_inputs())).get())
    halves = cupy.asarray(narrow_inputs())
    return survey | {name: digests(unit.function(name)(halves).get()) for name in NARROW_FORMS}


def main(folder):
    unit = Unit()
    np.savez_compressed(folder / "mufu.npz", **measure_survey(unit))
    np.savez(folder / "dense.npz", **measure_dense(unit))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
