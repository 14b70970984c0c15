"""Reading and comparing SASS, beside the time that nvdisasm takes to print it.

Usage: python benchmarks/sass_load.py. Times are CPU seconds, those of NVIDIA's tools included.
"""

import os
import tempfile
from pathlib import Path

from delid import sass
from delid.sass.diff.comparison import compare, side_of
from delid.sass.module import prepare
from delid.sass.source.compiler import CudaProgram
from delid.sass.toolchain.binutils import disassemble

KERNEL = """
__global__ void kernel{n}(const float* x, float* y, int count) {{
    float total = {n};
    for (int k = 0; k < count; ++k) total = total * x[threadIdx.x + k * {n}] + expf(x[k]) / (total + {bias}f);
    y[threadIdx.x] = total;
}}"""


def timed(work, *arguments):
    start = sum(os.times()[:4])
    return work(*arguments), sum(os.times()[:4]) - start


def build(count, bias):
    source = "".join(KERNEL.format(n=n + 1, bias=bias) for n in range(count))
    return CudaProgram(source, Path("kernels.cu"), "sm_86", []).build().cubin


def read_all(path):
    module = sass.load(path)
    prepare(module)
    return sum(len(kernel.code.instructions) for kernel in module)


def diff(*paths):
    modules = [sass.load(path) for path in paths]
    prepare(kernel for module in modules for kernel in module)
    return compare(*([side_of(kernel) for kernel in module] for module in modules))


def main():
    print("kernels  instructions  nvdisasm  read its listing  diff with every kernel changed")
    for count in (50, 500):
        with tempfile.TemporaryDirectory() as name:
            folder = Path(name)
            paths = [folder / "old.cubin", folder / "new.cubin"]
            for path, bias in zip(paths, (0.5, 1.5), strict=True):
                path.write_bytes(build(count, bias))
            os.environ["DELID_CACHE_DIR"] = str(folder / "first")
            text, printing = timed(disassemble, paths[0].read_bytes())
            (folder / "old.sass").write_text(text)
            instructions, reading = timed(read_all, folder / "old.sass")
            os.environ["DELID_CACHE_DIR"] = str(folder / "second")
            _, comparing = timed(diff, *paths)
        ratios = (f"{seconds:.1f} s ({seconds / printing:.1f}×)" for seconds in (reading, comparing))
        print(f"{count:7}  {instructions:12}  {printing:6.1f} s  {next(ratios):>16}  {next(ratios):>30}")


if __name__ == "__main__":
    main()
