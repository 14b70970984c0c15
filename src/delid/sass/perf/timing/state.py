"""The memory that the native replay and Python share. Times are in clocks."""

from ctypes import Structure, c_double, c_int32, c_uint8, c_uint16, c_uint32, c_uint64, c_void_p
from enum import IntEnum, auto

from delid.sass.emulator.codegen.state import CLUSTER_BARRIER
from delid.sass.isa.pipes import Pipe

NEVER = 1e30
SCHEDULER_WARPS = 16
BANKS = 2
"""Of the register file."""
PRODUCTS_BOARD = 6
"""A scoreboard after the six of the control bits, for groups of `wgmma`."""
NO_BOARD = BOARDS = 7
HISTORY = 64
"""The latest operations on a scoreboard or in a queue whose times are kept."""
CODE_LINE = 8
"""Instructions that are fetched together."""
UNITS = {
    "launcher": "starting blocks",
    "fetcher": "instruction fetch",
    "barrier_unit": "barriers",
    "constants": "constants and special registers",
    "tags": "L1 and shared memory",
    "data": "L1 and shared memory",
    "banks": "L1 and shared memory",
    "port": "the port to L2",
    "l2": "L2",
    "fill": "L2",
    "dram": "DRAM",
}
"""What the four schedulers share, and what reports call it."""


class Stall(IntEnum):
    """Why a warp does not issue, under Nsight Compute's names."""

    SELECTED = 0
    NOT_SELECTED = auto()
    WAIT = auto()
    SHORT_SCOREBOARD = auto()
    LONG_SCOREBOARD = auto()
    MATH_PIPE_THROTTLE = auto()
    MIO_THROTTLE = auto()
    LG_THROTTLE = auto()
    BARRIER = auto()
    MEMBAR = auto()
    BRANCH_RESOLVING = auto()
    NO_INSTRUCTION = auto()
    IMC_MISS = auto()
    DISPATCH_STALL = auto()
    GMMA = auto()
    DRAIN = auto()


class Action(IntEnum):
    PLAIN = 0
    CONSTANT = auto()
    ACCESS = auto()
    COPY = auto()
    """By `cp.async`."""
    COMMIT_COPIES = auto()
    BULK_COPY = auto()
    AWAIT = auto()
    PRODUCT = auto()
    SYNC = auto()
    ARRIVE = auto()
    CLUSTER_SYNC = auto()
    FENCE = auto()
    SIGNAL = auto()
    """An arrival at an mbarrier."""
    SIGNAL_AFTER_COPIES = auto()
    TEST = auto()


class Site(Structure):
    """What one instruction costs."""

    _fields_ = (
        ("interval", c_double),  # for which it keeps its pipe
        ("latency", c_double),  # until its scoreboard is released
        ("dispatch", c_double),  # for which it holds up its scheduler
        ("stall", c_double),
        ("wavefronts", c_double),  # that it takes whatever its addresses
        ("l2_share", c_double),  # these two are 1, unless a replay asks what less traffic would gain
        ("dram_share", c_double),
        ("constant_line", c_uint32),  # the one that it reads, numbered from 1
        ("reads", c_uint8 * (2 * BANKS)),  # from each bank; and the same if the warp has kept the operand cache
        ("action", c_uint8),
        ("pipe", c_uint8),
        ("yields", c_uint8),
        ("waits", c_uint8),  # a bit for each scoreboard
        ("write_board", c_uint8),
        ("read_board", c_uint8),
        ("awaited_board", c_uint8),
        ("pending", c_uint8),  # how many operations may still be under way on that one
        ("bypasses_l1", c_uint8),
        ("adds_up_lanes", c_uint8),
        ("is_float", c_uint8),
        ("is_ideal", c_uint8),  # no conflicts, no scattered lanes, no contention
    )


class Touch(Structure):
    """What the whole grid makes of a `Line`."""

    _fields_ = (
        ("line", c_uint32),  # numbered from 0
        ("granule", c_uint32),  # the first line of the sample in its 512 bytes
        ("buffer", c_uint16),
        ("new_reads", c_uint8),  # pieces of 64 bytes that this block has not read before
        ("new_writes", c_uint8),  # sectors
    )


class BufferCosts(Structure):
    """To one multiprocessor, given that the others do as it does."""

    _fields_ = (
        ("read", c_double),  # DRAM's time for one of `new_reads`
        ("write", c_double),
        ("displacement", c_double),  # what a write would cost if L2 kept none, by which other data ages
        ("fill", c_double),  # L2's time to take in one of `new_reads`
        ("reread", c_double),  # once L2 has lost it
        ("misses", c_double),  # the chance that a new read waits for DRAM
        ("l2", c_double),  # for a sector
        ("contenders", c_double),  # multiprocessors that work on the same addresses
    )


class LineState(Structure):
    _fields_ = (
        ("l1_filled", c_double),  # by the clock of lines that L1 has taken in; 0 if never
        ("l2_filled", c_double),
        ("arrives", c_double),
        ("busy_until", c_double),  # with float atomics
        ("granule_busy_until", c_double),
        ("sectors", c_uint32),  # in L1
    )


class Gate(Structure):
    """One phase of an mbarrier."""

    _fields_ = (("opens", c_double), ("waiting", c_uint64), ("missing", c_int32))


class Barrier(Structure):
    _fields_ = (("latest", c_double), ("waiting", c_uint64), ("arrived", c_uint32), ("expected", c_uint32))


class Job(Structure):
    """A block to replay."""

    _fields_ = (("first_stream", c_uint64), ("first_line", c_uint64), ("gates", c_void_p), ("cut", c_uint32))


class Resident(Structure):
    _fields_ = (
        ("job", c_void_p),
        ("live", c_uint32),
        ("ended", c_double),
        ("barriers", Barrier * (CLUSTER_BARRIER + 1)),
    )


class Warp(Structure):
    _fields_ = (
        ("next", c_uint64),  # in the issues
        ("end", c_uint64),
        ("ready", c_double),  # its time is accounted for up to here
        ("stalled_until", c_double),
        ("copied", c_double),  # when its asynchronous copies are done
        ("stored", c_double),
        ("drained", c_double),  # when L1 has taken all its accesses
        ("site", c_uint32),  # of its last instruction
        ("number", c_uint32),
        ("resident", c_void_p),
        ("asleep_on", c_void_p),  # the `waiting` of a barrier or a gate, or null
        ("boards", c_double * (BOARDS + 1)),
        ("board_stalls", c_uint8 * (BOARDS + 1)),
        ("counts", c_uint32 * (BOARDS + 1)),
        ("history", c_double * ((BOARDS + 1) * HISTORY)),
    )


class Scheduler(Structure):
    _fields_ = (
        ("ready", c_double * SCHEDULER_WARPS),
        ("blocked", c_double * SCHEDULER_WARPS),  # until the pipe that each warp needs is free
        ("pipes", c_uint32 * SCHEDULER_WARPS),
        ("ranks", c_uint32 * SCHEDULER_WARPS),  # the oldest goes first
        ("free", c_double * len(Pipe)),
        ("taken", c_double * len(Pipe)),
        ("banks", c_double * BANKS),
        ("multiplied", c_double),  # when its tensor core is done with the `wgmma` so far
        ("issued", c_double),
        ("next_issue", c_double),
        ("last", c_uint32),
        ("favourite", c_uint32),
        ("queued", c_uint32 * 2),
        ("queues", c_double * (2 * HISTORY)),  # when the latest left the shared queue, and the global one
    )


class Machine(Structure):
    """Most are the figures of `gpus.model.FIGURES`. The rest are the times that one multiprocessor's share takes."""

    _fields_ = tuple(
        (name, c_double)
        for name in (
            *("block_interval", "block_turnaround", "warp_interval", "branch_penalty", "code_lines", "line_fetch"),
            *("constant_interval", "barrier_latency", "barrier_interval", "mbarrier_latency"),
            *("cluster_barrier_latency", "shared_latency", "wavefront_latency", "memory_queue", "l1_lines"),
            *(
                "l1_latency",
                "port_read",
                "port_write",
                "l2_latency",
                "l2_life",
                "l2_fill",
                "first_access",
                "atomic_interval",
            ),
            *(
                "float_atomic_interval",
                "instruction_miss",
                "constant_miss",
                "dram_latency",
                "dram_spread",
                "dram_queueing",
            ),
        )
    )


class Replay(Structure):
    _fields_ = (
        ("machine", Machine),
        *((name, c_void_p) for name in ("sites", "issues", "streams", "lines", "touches", "buffers", "jobs")),
        *(
            (name, c_void_p)
            for name in ("line_states", "code_states", "constant_states", "schedulers", "warps", "residents")
        ),
        ("job_count", c_uint32),
        ("resident_count", c_uint32),
        ("block_warps", c_uint32),
        ("started", c_uint32),
        ("is_over", c_uint32),
        *((name, c_double) for name in UNITS),  # when each is next free
        *((name, c_double) for name in ("code_clock", "l1_clock", "l2_clock", "dram_load", "dram_window", "dram_seen")),
        ("now", c_double),
        # Results.
        ("end", c_double),
        ("issued", c_uint64),
        ("busy", c_double * len(UNITS)),
        ("stalls", c_void_p),  # by site and `Stall`
        ("traffic", c_void_p),  # by site: the sectors that pass L1, and DRAM's time
        ("timeline", c_void_p),  # by warp, step and `Stall`; or null
        ("timeline_steps", c_uint64),
        ("timeline_step", c_double),
    )
