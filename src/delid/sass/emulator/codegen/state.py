"""The memory that native code and Python share while a kernel runs."""

from ctypes import Structure, c_int32, c_int64, c_uint32, c_uint64, c_void_p, sizeof
from enum import IntEnum, auto

from delid.jit import I1, I32, I64, PTR, VOID, Function, Record, Value, routine, vector_bits

LANES = 32
ALL_LANES = 0xFFFFFFFF
WORDS = I32.vector(LANES)
TRUTHS = I1.vector(LANES)
REGISTER_BYTES = 4 * LANES
CONSTANT_BANKS = 18
BANK_BYTES = 1 << 16
SCRATCH_BYTES = 48 << 10
OBSERVER_SLOTS = 10
CONVERGENCE_BARRIERS = 16
BLOCK_BARRIERS = 24
"""Sixteen for BAR, and one for each warpgroup."""
CLUSTER_BARRIER = BLOCK_BARRIERS
"""Stands for it in `Warp.barrier`."""
MOST_CLUSTER_BLOCKS = 16
RANK_SHIFT = 24
"""A shared address has the block's rank in its cluster in the top byte."""

# Every buffer has a window of the address space to itself and starts in its middle,
# so even a wild index, negative or wrapped, still tells which buffer was meant.
WINDOW_BITS = 40
WINDOWS = 1 << 20
SHARED_WINDOW, LOCAL_WINDOW, CODE_WINDOW, FUNCTION_WINDOW, FIRST_BUFFER_WINDOW = range(1, 6)
BUFFER_START = 1 << WINDOW_BITS - 1

_PerLane = c_uint32 * LANES


class Stop(IntEnum):
    """Why native code came back to Python."""

    RUNNING = 0
    FINISHED = auto()
    PAUSED = auto()
    NEEDS_CODE = auto()
    SYSTEM_CALL = auto()
    OUT_OF_BOUNDS = auto()
    MISALIGNED = auto()
    BAD_JUMP = auto()
    BAD_BARRIER = auto()
    SPLIT_BARRIER = auto()
    REFUSED = auto()
    TRAP = auto()
    DEADLOCK = auto()
    BAD_COPY = auto()


class BadCopy(IntEnum):
    """What is wrong with a bulk copy."""

    BYTES_ALIGNMENT = auto()
    TILE_ALIGNMENT = auto()
    BARRIER_ALIGNMENT = auto()
    MAP_ALIGNMENT = auto()
    TENSOR_ALIGNMENT = auto()
    MASK = auto()
    MAP_ADDRESS = auto()
    EMPTY_MAP = auto()
    RANK = auto()
    MODE = auto()
    INTERLEAVE = auto()
    ELEMENT = auto()
    ROW = auto()
    ROW_START = auto()
    SIZE = auto()
    NEGATIVE = auto()
    OUTSIDE_CORNERS = auto()
    PADDED_STORE = auto()
    NOT_MODELLED = auto()


class ClusterEvent(IntEnum):
    """For `Block.on_cluster_barrier`, which takes the block, a warp's index and one of these."""

    ARRIVE = auto()
    OPEN = auto()
    """Once for the cluster, with its first block."""
    PASS = auto()


class Window(Structure):
    _fields_ = (("host", c_void_p), ("readable", c_uint64), ("writable", c_uint64), ("freed", c_uint64))


class Region(Structure):
    _fields_ = (
        ("code", c_uint64),  # once it is compiled
        ("steps", c_uint64),  # for the interpreter
        ("runs_left", c_int64),  # before it is compiled
    )


class Barrier(Structure):
    _fields_ = (
        ("arrived", c_uint32),  # warps, a bit each
        ("waiting", c_uint32),  # those of them that did not merely arrive
        ("threads", c_uint32),  # how many it takes; 0 for the whole block
        ("votes", c_uint32),
        ("voters", c_uint32),
    )


class Block(Structure):
    """The native part of a `BlockContext`."""

    _fields_ = (
        # The launch.
        ("regions", c_void_p),  # a `Region` for each site
        ("site_of_address", c_void_p),  # by address / 16; -1 where no instruction is
        ("site_of_function", c_void_p),  # by function number; -1 for a system call
        ("address_slots", c_uint32),
        ("function_count", c_uint32),
        ("symbols", c_void_p),  # the addresses of the symbols that the code names
        ("windows", c_void_p),
        ("banks", c_void_p * CONSTANT_BANKS),
        ("next_unclaimed", c_void_p),
        ("block_limit", c_uint64),  # like the claims, it counts clusters
        ("blocks_per_claim", c_uint64),
        ("grid_x", c_uint64),
        ("grid_y", c_uint64),
        ("cluster_x", c_uint32),
        ("cluster_y", c_uint32),
        ("cluster_z", c_uint32),
        ("cluster_blocks", c_uint32),
        ("threads", c_uint32),
        ("warp_count", c_uint32),
        ("warp_bytes", c_uint32),
        ("shared_bytes", c_uint32),
        ("local_bytes", c_uint32),
        ("frame_bytes", c_uint32),
        # This context.
        ("warps", c_void_p),
        ("shared", c_void_p),
        ("scratch", c_void_p),  # for the interpreter's values within one instruction
        ("observed", c_void_p * OBSERVER_SLOTS),  # each observer's own memory
        ("on_start", c_void_p),  # an observer's routines, or null
        ("on_barrier", c_void_p),
        ("on_cluster_barrier", c_void_p),
        ("peers", c_void_p * MOST_CLUSTER_BLOCKS),  # the cluster's blocks, by rank
        ("rank", c_uint32),
        ("current_rank", c_uint32),  # from here to `fuel`, the first block keeps these for its cluster
        ("next_claimed", c_uint64),
        ("claim_end", c_uint64),
        ("fuel", c_int32),  # regions left before Python gets a turn
        # The block in it.
        ("number", c_uint64),
        ("index_x", c_uint32),
        ("index_y", c_uint32),
        ("index_z", c_uint32),
        ("live", c_uint32),  # warps, a bit each
        ("runnable", c_uint32),
        ("current", c_uint32),
        ("turn_left", c_int32),  # of the current warp, while it waits for code
        ("barriers_in_use", c_uint32),
        ("cluster_arrived", c_uint32),  # warps that have arrived in this phase of the cluster's barrier
        ("cluster_released", c_uint32),  # those that may pass their next wait
        ("cluster_waiting", c_uint32),
        ("clock", c_uint64),
        ("barriers", Barrier * BLOCK_BARRIERS),
        # Why it stopped.
        ("stop", c_uint32),
        ("stop_site", c_uint32),
        ("stop_thread", c_uint32),
        ("stop_access", c_uint32),
        ("stop_value", c_uint64),
    )


class Warp(Structure):
    """A site is an instruction's index. Each living lane is in the running group or in one of the four sets."""

    _fields_ = (
        ("lane_site", _PerLane),  # where a lane outside the running group goes on
        ("lane_needs", _PerLane),  # the lanes that a waiting lane waits for; for any other, its group
        ("lane_reason", _PerLane),  # a convergence barrier's number, or a `Wait`
        ("lane_return", _PerLane),  # where it goes after a collective region
        ("thread_x", _PerLane),
        ("thread_y", _PerLane),
        ("thread_z", _PerLane),
        ("block", c_void_p),
        ("local", c_void_p),
        ("index", c_uint32),
        ("launched", c_uint32),
        ("alive", c_uint32),
        ("site", c_uint32),
        ("group", c_uint32),
        ("ready", c_uint32),
        ("yielded", c_uint32),
        ("waiting", c_uint32),
        ("at_barrier", c_uint32),
        ("barrier", c_uint32),
        ("barrier_threads", c_uint32),
        ("barrier_votes", c_uint32),
        ("barrier_voters", c_uint32),
        ("barrier_kind", c_uint32),
        ("spins", c_uint32),
        ("turn", c_int32),  # regions left before another warp runs
        ("suspects", c_uint64),  # for the sanitizer: a bit for each class of registers that may be undefined
        ("predicates", c_uint32 * 8),
        ("uniform_predicates", c_uint32 * 8),
        ("uniform_registers", c_uint32 * 256),
    )


class Wait(IntEnum):
    WARP_SYNC = CONVERGENCE_BARRIERS
    COLLECTIVE = auto()


# The per-lane registers follow the structure: first the convergence barriers, then R0 and up.
CONVERGENCE_OFFSET = -(-sizeof(Warp) // 64) * 64
REGISTERS_OFFSET = CONVERGENCE_OFFSET + CONVERGENCE_BARRIERS * REGISTER_BYTES


def records(state: Value) -> tuple[Record, Record]:
    """The warp at `state`, and its block."""
    warp = Record(Warp, state)
    return warp, Record(Block, warp.block)


def warp_of(block: Record, index: Value) -> Record:
    return Record(Warp, block.warps + index * block.warp_bytes)


def peer(block: Record, rank: Value) -> Record:
    """The rank must be in the cluster."""
    return Record(Block, rank.function.load(PTR, block.at("peers").element(PTR, rank)))


def continuation(site: Value, mask: Value) -> Value:
    """What a region returns: where the running group goes on, and its lanes; none if it has exited or waits."""
    return mask.zext(I64) << 32 | site.zext(I64)


def lane_numbers(f: Function) -> Value:
    return f.const_vector(I32, range(LANES))


def lanes_of(mask: Value) -> Value:
    if vector_bits() == 512:
        return mask.reinterpret(TRUTHS)
    # Without mask registers LLVM would go through bytes, and then widen them for every use.
    bits = mask.function.const_vector(I32, (1 << lane for lane in range(LANES)))
    return (mask & bits).eq(bits)


def mask_of(truths: Value) -> Value:
    """A scalar truth holds in all lanes or in none."""
    return truths.bitmask() if truths.type.lanes else truths.sext(I32)


def store_lanes(value: Value, place: Value, mask: Value) -> None:
    """Write a register's 32 words, in these lanes alone."""
    f = place.function
    # LLVM would turn a blend and a store into AVX2's masked store, which is very slow on AMD.
    f.store(lanes_of(mask).select(value, f.load(WORDS, place)), place, volatile=vector_bits() < 512)


def without_repeats(values: Value, mask: Value) -> Value:
    """Drop the lanes that repeat their neighbour or the other half of the warp, which are cheap to find."""
    kept = mask
    for distance in 1, LANES // 2:
        kept &= ~(
            values.eq(values.shuffle((lane - distance) % LANES for lane in range(LANES))).bitmask() & mask << distance
        )
    return kept


def first_lane(values: Value, mask: Value) -> Value:
    return values.lane(mask.trailing_zeros() & LANES - 1) if values.type.lanes else values


def stop(state: Value, reason: Stop, site: Value, lane: Value, value: Value | int = 0, access: int = 0) -> None:
    """Record why the block cannot go on, unless a reason is already there. The region still runs to its end."""
    state.function.call(_stop, state, reason, site, lane, value, access)


@routine(VOID, PTR, I32, I32, I32, I64, I32, effort="light")
def _stop(f: Function, state: Value, reason: Value, site: Value, lane: Value, value: Value, access: Value) -> None:
    warp, block = records(state)
    with f.if_(block.stop.eq(Stop.RUNNING)):
        block.stop, block.stop_site, block.stop_value, block.stop_access = reason, site, value, access
        block.stop_thread = warp.index * LANES + lane
        warp.turn = 0
