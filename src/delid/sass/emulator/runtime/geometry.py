"""The shape of a launch, checked against the limits of a real GPU."""

import math
import operator
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from delid.core.errors import InputError
from delid.sass.architecture import MOST_THREADS, REGISTERS, RESERVED_SHARED_BYTES, limits_of, threads_allowed_by
from delid.sass.code import KernelCode
from delid.sass.emulator.codegen.state import LANES

Dimensions = int | Sequence[int]
Triple = tuple[int, int, int]

_LARGEST = {"grid": (2**31 - 1, 65535, 65535), "block": (1024, 1024, 64)}
_MOST_FRAME_BYTES = 512 << 10
_CALL_STACK_BYTES = 8 << 10
"""For recursion, whose depth the compiler cannot know. A real GPU gives 1 KiB unless asked for more."""
_UNSTATED_SHARED_BYTES = 49 << 10


class Shape(NamedTuple):
    """What the caller asks for."""

    grid: Triple
    block: Triple
    dynamic_shared_bytes: int
    cluster: Triple | None = None


@dataclass(frozen=True)
class Geometry:
    grid: Triple
    block: Triple
    dynamic_shared_bytes: int
    shared_bytes: int
    frame_bytes: int
    local_bytes: int
    cluster: Triple = (1, 1, 1)
    has_clusters: bool = False
    """Whether the kernel or the launch asked for them, even of one block."""

    @property
    def blocks(self) -> int:
        return math.prod(self.grid)

    @property
    def threads(self) -> int:
        return math.prod(self.block)

    @property
    def warps(self) -> int:
        return -(-self.threads // LANES)

    @property
    def cluster_blocks(self) -> int:
        return math.prod(self.cluster)

    @property
    def cluster_threads(self) -> int:
        return self.cluster_blocks * self.threads

    def clusters_of(self, blocks: range) -> range:
        """The numbers of the clusters that hold one block, or all."""
        if self.cluster_blocks == 1:
            return blocks
        x, y, z = (size // side for size, side in zip(self.grid, self.cluster, strict=True))
        first, last = (
            _ravel("cluster", list(map(operator.floordiv, self.block_index(number), self.cluster)), (x, y, z))
            for number in (blocks[0], blocks[-1])
        )
        return range(first, last + 1)

    def first_block_of(self, cluster: int) -> int:
        x, y, z = map(operator.floordiv, self.grid, self.cluster)
        return self.block_number(list(map(operator.mul, _unravel(cluster, (x, y, z)), self.cluster)))

    def block_index(self, number: int) -> Triple:
        return _unravel(number, self.grid)

    def thread_index(self, number: int) -> Triple:
        return _unravel(number, self.block)

    def block_number(self, index: Dimensions) -> int:
        return _ravel("block", index, self.grid)

    def thread_number(self, index: Dimensions) -> int:
        return _ravel("thread", index, self.block)

    def who(self, block: int, thread: int) -> str:
        return f"thread {self.thread_index(thread)} of block {self.block_index(block)}"


def _unravel(number: int, sizes: Triple) -> Triple:
    return number % sizes[0], number // sizes[0] % sizes[1], number // (sizes[0] * sizes[1])


def _ravel(what: str, index: Dimensions, sizes: Triple) -> int:
    x, y, z = _triple(what, index, 0)
    if not all(0 <= position < size for position, size in zip((x, y, z), sizes, strict=True)):
        raise InputError(f"there is no {what} {(x, y, z)} among {sizes}")
    return x + sizes[0] * (y + sizes[1] * z)


def _triple(what: str, given: Dimensions, filler: int) -> Triple:
    if isinstance(given, int):
        return int(given), filler, filler
    try:
        numbers = [operator.index(each) for each in (given if isinstance(given, Sequence) else [given])]
    except TypeError:
        numbers = []
    if not 1 <= len(numbers) <= 3:
        raise InputError(f"the {what} must be one to three whole numbers, not {given!r}")
    x, y, z = [*numbers, filler, filler][:3]
    return x, y, z


def shape_of(grid: Dimensions, block: Dimensions, shared: int, cluster: Dimensions | None = None) -> Shape:
    if not hasattr(shared, "__index__"):
        raise InputError(f"dynamic shared memory must be a whole number of bytes, not {shared!r}")
    clustered = None if cluster is None else _triple("cluster", cluster, 1)
    return Shape(_triple("grid", grid, 1), _triple("block", block, 1), operator.index(shared), clustered)


def _require_launchable(code: KernelCode, shape: Shape) -> None:
    grid, block, shared, _ = shape
    for what, sizes in ("grid", grid), ("block", block):
        if not all(1 <= size <= limit for size, limit in zip(sizes, _LARGEST[what], strict=True)):
            raise InputError(f"the {what} {sizes} must lie between (1, 1, 1) and {_LARGEST[what]}")
    threads, most_threads = math.prod(block), min(code.max_threads or MOST_THREADS, MOST_THREADS)
    if threads > most_threads:
        raise InputError(f"{code.name} can have {most_threads} threads in a block, but {block} has {threads}")
    if code.required_block not in (None, block):
        raise InputError(f"{code.name} was compiled for blocks of {code.required_block}, not {block}")
    # A listing shows the highest register in use, which `setmaxnreg` can put above what the launch takes.
    if code.registers and not code.from_listing and threads > (fitting := threads_allowed_by(code.registers)):
        raise InputError(
            f"{code.name} takes {code.registers} registers a thread, of {REGISTERS} for a block, "
            f"so it can have {fitting} threads in a block, but {block} has {threads}"
        )
    most_shared, static = limits_of(code.sm).block_shared_bytes, code.static_shared_bytes
    if not 0 <= shared <= most_shared - static:
        beside = f" beside its {static} static" if static else ""
        raise InputError(
            f"{code.name} cannot have {shared} bytes of dynamic shared memory{beside}; "
            f"a block on sm_{code.sm} has at most {most_shared} ({most_shared >> 10} KiB)"
        )


def _cluster_of(code: KernelCode, shape: Shape) -> Triple | None:
    cluster, most = shape.cluster or code.cluster, limits_of(code.sm).cluster_blocks
    if cluster is None and code.needs_cluster:
        raise InputError(f"{code.name} must be launched in clusters; give their size, as cluster=2 or --cluster 2")
    if cluster is None:
        return None
    if code.cluster not in (None, cluster):
        raise InputError(f"{code.name} was compiled for clusters of {code.cluster}, not {cluster}")
    if min(cluster) < 1 or math.prod(cluster) > most:
        allowed = f"a cluster on sm_{code.sm} has 1 to {most} blocks" if most > 1 else "clusters need sm_90 or later"
        raise InputError(f"{code.name} cannot run in clusters of {cluster}: {allowed}")
    if math.prod(cluster) > (code.max_cluster_blocks or most):
        raise InputError(f"{code.name} was compiled for at most {code.max_cluster_blocks} blocks in a cluster")
    if any(map(operator.mod, shape.grid, cluster)):
        raise InputError(f"the grid {shape.grid} is not a whole number of {code.name}'s clusters of {cluster}")
    return cluster


def geometry_of(code: KernelCode, shape: Shape, has_calls: bool, uses_reserved_shared: bool) -> Geometry:
    _require_launchable(code, shape)
    (grid, block, shared, _), cluster = shape, _cluster_of(code, shape)
    static = _UNSTATED_SHARED_BYTES if code.shared_bytes is None else code.shared_bytes
    if shared or uses_reserved_shared:
        static = max(-(-static // 16) * 16, RESERVED_SHARED_BYTES if code.sm >= 90 else 0)
    frame = _CALL_STACK_BYTES if code.stack_bytes is None else -(-code.stack_bytes // 16) * 16
    if frame > _MOST_FRAME_BYTES:
        raise InputError(f"{code.name} needs {frame} bytes of stack for each thread; a GPU has {_MOST_FRAME_BYTES}")
    # Cooperative groups keep their scratch in a reserved KiB: first from sm_90 on, and last before.
    trailing = RESERVED_SHARED_BYTES + -shared % 16 if uses_reserved_shared and code.sm < 90 else 0
    local = frame + _CALL_STACK_BYTES if has_calls else frame
    return Geometry(grid, block, shared, static + shared + trailing, frame, local, cluster or (1, 1, 1), bool(cluster))
