"""Launches that each stress one part of the GPU. Their names start with `micro_`."""

from itertools import product

from tools.timing.launches import Array, Case

MULTIPROCESSORS = 132
_MIB = 1 << 20
_WHOLE_MULTIPROCESSOR = 200 << 10
"""So much shared memory leaves room for no second block."""
_UNITS = (
    "fma alu multiply wide_multiply half bfloat double special to_integer to_float to_double pack count shuffle vote"
    " reduce match tensor tensor_tf32 tensor_double double_add special_register barrier block_fence"
)
_STRIDES = {
    "shared_4": (0, 4, 8, 128),
    "shared_8": (0, 8),
    "shared_16": (0, 16),
    "shared_matrix": (16, 64),
    "shared_store_4": (4, 128),
    "shared_store_16": (16,),
    "shared_atomic": (0, 4),
    "shared_count": (0, 4),
    "l1_4": (0, 4, 8, 32, 36, 128, 132, 1028, 4100),
    "l1_8": (0, 8),
    "l1_16": (0, 16, 144),
    "constant": (0, 4),
    "shared_skipped": (4,),
}


def _unit(name, kernel, grid, block, *numbers, shared=0, cluster=None, size=_MIB):
    return Case(f"micro_{name}", "units", kernel, grid, block, (Array(size), *numbers), shared, cluster)


def units():
    for unit in _UNITS.split():
        yield _unit(f"{unit}_rate", f"{unit}_rate", MULTIPROCESSORS, 1024, 32)
        yield _unit(f"{unit}_latency", f"{unit}_latency", 1, 32, 256)
        yield _unit(f"{unit}_mixed", f"{unit}_mixed", MULTIPROCESSORS, 512, 32)
    for size, stride in (4, 4), (16, 0), (16, 16):
        yield _unit(f"shared_{size}_mixed_{stride}", f"shared_{size}_mixed", 1, 512, 256, stride, shared=16384)
    for block in 128, 256:
        yield _unit(f"barrier_{block}", "barrier_rate", 1, block, 256)
    yield _unit("fence_latency", "fence_latency", 1, 32, 8)
    yield _unit("cluster_barrier", "cluster_barrier_latency", 2, 128, 16, cluster=(2, 1, 1))
    for block in 32, 256, 1024:
        for kernel, rounds in ("register_ports", 256), ("branch", 8192), ("divergence", 1024), ("mbarrier", 1024):
            yield _unit(f"{kernel}_{block}", kernel, 1, block, rounds, shared=64)
    for length in 128, 512, 1536, 4096, 12288:
        yield _unit(f"code_{length}_once", f"code_{length}", MULTIPROCESSORS, 128, 1)
        yield _unit(f"code_{length}_often", f"code_{length}", MULTIPROCESSORS, 128, (1 << 18) // length)
    for access, strides in _STRIDES.items():
        for stride in strides:
            yield _unit(f"{access}_rate_{stride}", f"{access}_rate", 1, 1024, 128, stride, shared=16384)
            if "store" not in access and "count" not in access:
                yield _unit(f"{access}_latency_{stride}", f"{access}_latency", 1, 32, 256, stride, shared=16384)
    yield _unit("global_atomic_latency", "global_atomic_latency", 1, 32, 32, 4, shared=16384)
    for (grid, where), writes in product(((1, "one"), (MULTIPROCESSORS, "all")), (0, 1)):
        yield _unit(f"local_{'write' if writes else 'read'}_{where}", "local_memory", grid, 1024, 2048, 15, writes)
    for (grid, where), (size, depth) in product(
        ((1, "one"), (MULTIPROCESSORS, "all")), ((128, 1), (8192, 1), (8192, 8))
    ):
        numbers = 128, size, depth, 1 << 15
        yield _unit(f"bulk_{size}x{depth}_{where}", "bulk_copy", grid, 1, *numbers, shared=80 << 10, size=8 * _MIB)
    for width, length, groups in product((32, 128), (1, 8), (1, 3)):
        kernel = f"warpgroup_{width}_{length}"
        yield _unit(f"{kernel}_x{groups}", kernel, 1, 128 * groups, 512, shared=32768)


def _system(name, kernel, grid, block, size, *numbers, shared=0):
    return Case(f"micro_{name}", "system", kernel, grid, block, (Array(size), *numbers), shared)


def launching():
    for kernel in "nothing", "one_store", "one_load":
        yield _system(f"{kernel}_once", kernel, 1, 32, _MIB)
        yield _system(f"{kernel}_wave", kernel, 2 * MULTIPROCESSORS, 1024, _MIB)
        for block in 32, 256, 1024:
            alone = _WHOLE_MULTIPROCESSOR
            yield _system(f"{kernel}_alone_{block}", kernel, 200 * MULTIPROCESSORS, block, _MIB, shared=alone)
    for block in 32, 128, 256, 512, 1024:
        yield _system(f"nothing_many_{block}", "nothing", 1000 * MULTIPROCESSORS, block, _MIB)


def _walk(name, kernel, grid, block, lane, warp, step, count, rounds):
    size = max(32 * lane + grid * block // 32 * warp + count * step, _MIB)
    shared = 16 * block if "async" in kernel else 0
    return _system(name, kernel, grid, block, size, lane, warp, step, count, rounds, shared=shared)


def _sweep(name, kernel, grid, block, lane, mebibytes, rounds=1):
    """The warps go through memory side by side."""
    step = grid * block * lane
    return _walk(name, kernel, grid, block, lane, 32 * lane, step, max(mebibytes * _MIB // step // 8, 1) * 8, rounds)


def level_2():
    yield _walk("l2_latency", "read_4_single", 1, 32, 4, 0, 4224, 64, 64)
    yield _walk("l2_latency_16", "read_16_single", 1, 32, 16, 0, 4608, 64, 64)
    yield _walk("l2_latency_scattered", "read_4_single", 1, 32, 128, 0, 4224, 64, 64)
    yield _walk("l2_latency_async", "copy_async_single", 1, 32, 16, 0, 4608, 64, 64)
    widths = {"read_4": (4, 8, 64, 128), "read_16": (16,), "copy_async_16": (16,), "write_4": (4, 8, 32, 64, 128)}
    widths |= {"write_16": (16, 32, 128), "add_float": (4, 32, 128)}
    for kernel, lanes in widths.items():
        for lane in lanes:
            block = 1024 if lane < 64 else 256
            yield _sweep(f"l2_{kernel}_{lane}_one", kernel, 1, 1024, lane, 1, 16)
            yield _sweep(f"l2_{kernel}_{lane}_all", kernel, MULTIPROCESSORS, block, lane, 8, 32)
    for grid in 8, 33, 66:
        yield _sweep(f"l2_read_16_16_grid{grid}", "read_16", grid, 1024, 16, 8, 32)
    for kernel in "tiles_loaded", "tiles_copied":
        for grid, mask, count in (
            (1, 0, 32),
            (2, 1, 32),
            (16, 15, 32),
            (66, 127, 16),
            (132, 255, 8),
            (132, 15, 32),
            (132, 0, 32),
        ):
            numbers = mask, count, 1024 // count
            name = f"l2_{kernel}_{grid}_of_{min(mask + 1, grid)}"
            yield _system(name, kernel, grid, 1024, 32 * _MIB, *numbers, shared=_WHOLE_MULTIPROCESSOR)
    yield _walk("l2_same_data", "read_16", MULTIPROCESSORS, 1024, 16, 0, 512, 1024, 2)
    yield _walk("l2_same_sector", "read_4", MULTIPROCESSORS, 1024, 0, 0, 0, 256, 1)
    yield _walk("l2_write_same_sector", "write_4", MULTIPROCESSORS, 1024, 0, 0, 0, 32, 1)
    for size in 12, 20, 24, 28, 32, 40, 48, 64:
        yield _sweep(f"l2_capacity_{size}", "read_16", MULTIPROCESSORS, 256, 16, size, 16)
    for size in 16, 32, 48, 64, 128, 1024:
        yield _system(f"random_read_{size}", "random_read", 2 * MULTIPROCESSORS, 1024, size * _MIB, size << 18, 1, 64)
    for size in 64, 128, 192, 224, 256, 384:
        yield _walk(f"l1_capacity_{size}", "cached_4", 1, 1024, 4, 128, 4096, size // 4, 256)
    for kernel in "add_float", "add_integer":
        for lane in 0, 4, 8, 32, 128:
            yield _walk(f"hot_{kernel}_{lane}", kernel, MULTIPROCESSORS, 256, lane, 0, 0, 16, 1)
    for count, step in (64, 0), (4, 32), (32, 32), (32, 128), (32, 4096):
        yield _walk(
            f"hot_one_lane_{count}x{step}", "add_one_lane", MULTIPROCESSORS, 256, 0, 0, step, count, 128 // count
        )


def dram():
    yield _walk("dram_latency", "read_4_single", 1, 32, 4, 0, 4224, 512, 1)
    yield _walk("dram_latency_far", "read_4_single", 1, 32, 4, 0, _MIB + 4224, 512, 1)
    for block in 128, 256, 512, 1024:
        yield _sweep(f"dram_flight_4x{block}", "read_4_single", 2 * MULTIPROCESSORS, block, 4, 256)
        yield _sweep(f"dram_flight_16x{block}", "read_16_single", 2 * MULTIPROCESSORS, block, 16, 512)
    for size in 4, 16, 32, 64, 1024:
        yield _sweep(f"dram_read_{size}", "read_16", MULTIPROCESSORS, 256 if size < 64 else 1024, 16, size)
        yield _sweep(f"dram_write_{size}", "write_16", MULTIPROCESSORS, 256 if size < 64 else 1024, 16, size)
    for size in 1, 4, 8, 16, 32, 64, 512:
        yield Case(f"micro_dram_copy_{size}", "system", "copy", size * 256, 256, (Array(size * _MIB),) * 2)
    for lane in 32, 64, 128, 256, 1024:
        yield _sweep(f"dram_read_every_{lane}", "read_4", MULTIPROCESSORS, 512, lane, 1024)
        yield _sweep(f"dram_write_every_{lane}", "write_4", MULTIPROCESSORS, 512, lane, 1024)
    for kernel, lanes in product(("random_read", "random_write", "random_add"), (1, 8, 16, 32)):
        numbers = 1 << 27, lanes, 16 * lanes
        yield _system(f"dram_{kernel}_{4 * lanes}", kernel, 2 * MULTIPROCESSORS, 1024, 512 * _MIB, *numbers)


def cases():
    return (*units(), *launching(), *level_2(), *dram())
