"""Record what BRA.U does when lanes disagree, on a Hopper GPU: python -m tools.isa.unanimous OUT.json"""

import json
import sys
from pathlib import Path

import numpy as np

from delid.sass.binary.elf import Elf
from tools.isa import encoding
from tools.units import device

_SOURCE = """
extern "C" __global__ void skip(const int* skips, volatile int* marks, int rounds) {
  if (!skips[threadIdx.x]) {
    _Pragma("unroll 1") do marks[threadIdx.x] += 1; while (--rounds);
  }
  marks[threadIdx.x] += 16;
}
"""
_BITS = {"BRA": 0, "BRA.U": 1 << 32, "BRA.U.ANY": 1 << 32 | 1 << 84}
SKIPS = np.int32([[0] * 32, [1] * 32, [1] + [0] * 31, [0] + [1] * 31, [0, 1] * 16]).ravel()
"""Whether each thread's condition holds."""


def cubins():
    """By name: the kernel with its one branch made into that kind."""
    cubin = device.compile_cubin(_SOURCE, "sm_90")
    code = Elf(cubin).data_named(".text.skip")
    words = [int.from_bytes(code[at : at + 16], "little") for at in range(0, len(code), 16)]
    texts = encoding.disassemble(words, 90)
    branch = next(word for word in words if "BRA" in texts[word])
    for name, bits in _BITS.items():
        yield name, cubin.replace(*(encoding.to_bytes([each]) for each in (branch, branch | bits)))


def main(path):
    marks = {}
    for name, cubin in cubins():
        arguments = [SKIPS, np.zeros_like(SKIPS), np.int32(1)]
        found = device.launch(device.load_kernel(cubin, "skip"), (1,), (len(SKIPS),), arguments)[1]
        marks[name] = "".join(str(mark - 16) for mark in found)
    path.write_text(json.dumps({"device": device.device_name(), "fell_through": marks}, indent=1) + "\n")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
