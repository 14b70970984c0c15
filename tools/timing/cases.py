"""Launches of our own CUDA kernels: python -m tools.timing.cases FOLDER [GPU]

With h100 or h200, they get the times that were measured there.
A name is cuda_FAMILY_VERSION_SIZE. The versions of a family do the same job.
"""

import sys
from functools import cache
from pathlib import Path

from tools.timing import microbenchmarks
from tools.timing.launches import KERNELS, Array, Case, kept_times, write_case
from tools.units import device
from tools.units.launcher import amend


def _case(source, kernel, size, grid, block, elements, *numbers, shared=0, variant=""):
    arrays = Array(4 * elements, "f4"), Array(4 * elements)
    return Case(f"cuda_{kernel}{variant}_{size}", source, kernel, grid, block, (*arrays, *numbers), shared)


def streams(size, n):
    def case(kernel, grid, *numbers, block=256, variant=""):
        return _case("memory", kernel, size, grid, block, n, n, *numbers, variant=variant)

    per_thread = {"copy_pairs": 2, "copy_vector": 4, "copy_bytes": 0.25, "copy_chunks": 16, "copy_unrolled": 16}
    per_thread |= {"particles_structures": 8, "particles_arrays": 8, "indexed_search": 16}
    plain = "copy_scalar copy_shifted copy_permuted indexed_gather indexed_scatter indexed_rows scan_doubling scan_tree"
    plain += " scan_shuffle sum_modulo sum_conflicts sum_sequential sum_warps sum_blocks"
    plain += " sum_atomic" * (n <= 1 << 22)
    for kernel, count in (dict.fromkeys(plain.split(), 1) | per_thread).items():
        yield case(kernel, int(n / count) // 256)
    for block in 32, 1024:
        yield case("copy_scalar", n // block, block=block, variant=f"_block{block}")
    for grid in 132, 1056:
        yield case("copy_loop", grid, variant=f"_grid{grid}")
        yield case("sum_vector", grid, variant=f"_grid{grid}")
    for stride in 2, 8, 32:
        for kernel in "strided_read", "strided_write":
            yield case(kernel, n // stride // 256, stride, variant=f"{stride}")
    for bins in 16, 4096:
        for version in "global", "shared", "floats":
            name = f"cuda_histogram{bins}_{version}_{size}"
            yield case(f"histogram_{version}", 528, bins)._replace(name=name)


def images(size, n):
    for version in "scatter", "gather", "conflicts", "padded", "swizzled":
        yield _case("memory", f"transpose_{version}", size, (n // 32, n // 32), (32, 8), n * n, n)
    for kernel in "blur3_direct", "blur3_tiled", "blur9_direct", "blur9_tiled", "heat_rows", "heat_columns":
        yield _case("memory", kernel, size, (n // 32, n // 8), (32, 8), n * n, n)


def rows(size, count, n):
    for family in "softmax", "layer_norm", "gemv":
        for version, lanes in ("thread", 1), ("warp", 32), ("block", 256):
            case = _case("memory", f"{family}_{version}", size, count * lanes // 256, 256, count * n, n)
            yield case._replace(name=case.name.replace("layer_norm", "layernorm"))


def arithmetic(size, blocks, rounds):
    kernels = (
        "divide_exact divide_fast divide_double exp_exact exp_fast exp_double sine_exact sine_fast math_power math_root"
        " math_tanh math_gamma math_modulo math_long math_hash math_half cases_by_lane cases_by_warp table_local"
        " table_conflicts table_shared mixing_registers mixing_spilled smooth_conflicts smooth_padded sort_bitonic"
        " sort_ranks uneven_mandelbrot uneven_triangle"
    )
    for kernel in kernels.split():
        yield _case("arithmetic", kernel, size, blocks, 256, blocks * 256, rounds)
    bodies = 4096 if blocks < 2000 else 40960
    for kernel in "bodies_direct", "bodies_tiled":
        yield _case("arithmetic", kernel, size, bodies // 256, 256, 4 * bodies, bodies)


def waves():
    """The same work, cut into more or fewer blocks."""
    for blocks in 66, 132, 133, 200, 264, 265, 400:
        case = _case("arithmetic", "waves", "large", blocks, 1024, blocks * 1024, 264 * 1024 // blocks)
        yield case._replace(name=f"cuda_waves_{blocks}_large")


def products(size, n):
    shapes = {
        "sgemm": {"uncoalesced": (32, 1024), "coalesced": (32, 1024), "shared": (32, 1024), "tile8x1": (64, 512)}
        | {"tile2x2": (32, 256), "tile4x4": (64, 256)}
        | dict.fromkeys(("tile8x8", "vector", "spread", "prefetch"), (128, 256)),
        "dgemm": {"coalesced": (32, 1024), "shared": (32, 1024), "tile4x4": (64, 256)},
        "hgemm": {"wmma": (32, 128), "wmma4x4": (128, 128)}
        | {"conflicts": (128, 256, 16 << 10), "padded": (128, 256, 20 << 10)}
        | {"stages_conflicts": (128, 256, 48 << 10), "stages": (128, 256, 60 << 10)},
    }
    for family, element, result in ("sgemm", 4, 4), ("dgemm", 8, 8), ("hgemm", 2, 4):
        arguments = *[Array(n * n * element, f"f{element}")] * 2, Array(n * n * result), n
        for version, (side, block, *shared) in shapes[family].items():
            kernel = f"{family}_{version}"
            yield Case(f"cuda_{kernel}_{size}", "products", kernel, (n // side, n // side), block, arguments, *shared)


def cases():
    yield from (*streams("small", 1 << 21), *streams("large", 1 << 25))
    yield from (*images("small", 1536), *images("large", 4096))
    yield from (*rows("small", 8192, 256), *rows("large", 4096, 4096))
    yield from (*arithmetic("small", 600, 8), *arithmetic("large", 8192, 24), *waves())
    yield from (*products("small", 768), *products("medium", 2048), *products("large", 4096))


@cache
def cubin_of(source):
    return device.compile_cubin(f'#include "{KERNELS / source}.cu"', "sm_90a")


def main(folder, gpu=None):
    times = kept_times(gpu) if gpu else {}
    for case in (*cases(), *microbenchmarks.cases()):
        write_case(Path(folder), case, cubin_of(case.source))
        if case.name in times:
            amend(Path(folder, f"{case.name}.json"), microseconds=times[case.name])


if __name__ == "__main__":
    main(*sys.argv[1:])
