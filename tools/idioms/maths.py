"""Add what compilers make of the maths library's functions to the table: python -m tools.idioms.maths NVCC..."""

import subprocess
import sys
import tempfile
from itertools import product
from pathlib import Path

from delid.sass.idioms import maths
from tools.idioms.fingerprints import add_to_table

ARCHITECTURES = ("sm_75", "sm_86", "sm_90", "sm_120")


def compiled(nvcc, arch, flushes):
    """None if this release does not know the architecture."""
    with tempfile.TemporaryDirectory() as folder:
        source, cubin = Path(folder, "in.cu"), Path(folder, "out.cubin")
        source.write_text(maths.reference_source(maths.FUNCTIONS))
        command = [nvcc, "-cubin", f"-arch={arch}", f"-ftz={flushes}", source, "-o", cubin]
        return None if subprocess.run(command, capture_output=True).returncode else cubin.read_bytes()


def main(compilers):
    for nvcc, arch, flushes in product(compilers, ARCHITECTURES, ("false", "true")):
        if cubin := compiled(nvcc, arch, flushes):
            add_to_table({" ".join(each) for each in maths.fingerprints_in(cubin)}, f"{nvcc}, {arch}, ftz {flushes}")


if __name__ == "__main__":
    main(sys.argv[1:])
