"""Compile with nvcc and launch with CuPy: all that the measuring tools need of a GPU."""

import shutil
import subprocess
import tempfile
from pathlib import Path

import numpy as np


def compile_cubin(source, arch):
    """The tests have no toolkit, and a GPU's machine may lack delid's dependencies."""
    if not shutil.which("nvcc"):
        from delid.sass.source.compiler import CudaProgram

        return CudaProgram(source, Path("probe.cu"), arch, ()).build().cubin
    with tempfile.TemporaryDirectory() as folder:
        unit, cubin = Path(folder, "probe.cu"), Path(folder, "probe.cubin")
        unit.write_text(source)
        subprocess.run(["nvcc", "-cubin", f"-arch={arch}", unit, "-o", cubin], check=True)
        return cubin.read_bytes()


def load_kernel(cubin, name):
    import cupy

    with tempfile.NamedTemporaryFile(suffix=".cubin") as file:
        Path(file.name).write_bytes(cubin)
        return cupy.RawModule(path=file.name).get_function(name)


def launch(kernel, grid, block, arguments, shared=0):
    """Run a kernel on copies of NumPy arrays, and return every argument as it is afterwards."""
    import cupy

    on_device = [cupy.asarray(a) if isinstance(a, np.ndarray) else a for a in arguments]
    kernel.max_dynamic_shared_size_bytes = shared
    kernel(grid, block, tuple(on_device), shared_mem=shared)
    return [a.get() if isinstance(a, cupy.ndarray) else a for a in on_device]


def device_name():
    import cupy

    return cupy.cuda.runtime.getDeviceProperties(0)["name"].decode()
