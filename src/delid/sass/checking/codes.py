"""The stable code of every finding on a kernel."""

STATIC = {
    "accidental-fp64": "Single-precision values take a detour through double precision.",
    "scalar-access": "Neighbouring loads or stores could be one wide access.",
    "register-spill": "Registers are spilled to local memory.",
    "local-array": "An array lives in local memory.",
    "local-parameter": "A kernel parameter is copied to local memory.",
    "generic-shared": "Shared memory is reached through generic addresses.",
    "tf32-product": "Tensor cores multiply float32 data as TF32.",
    "block-too-large": "The kernel cannot be launched with this many threads in a block.",
    "block-size-limit": "The kernel's registers allow fewer than 1024 threads in a block.",
    "unknown-instruction": "Part of the kernel could not be analysed.",
    "incomplete-listing": "The listing is cut off, or skips instructions.",
}
FOUND_BY_RUNNING = {
    "bad accesses": {
        "out-of-bounds": "An access lies outside its buffer.",
        "misaligned-access": "An address is not a multiple of the access's size.",
        "index-overflow": "A 32-bit index wrapped around.",
    },
    "overruns between shared arrays": {
        "shared-overrun": "An access to one shared array lands in another.",
    },
    "races": {
        "shared-race": "Two threads use the same shared memory with no barrier between them.",
        "global-race": "Two threads use the same global memory, and nothing orders them.",
        "lane-race": "Two lanes of a warp use the same memory with no __syncwarp between them.",
        "races-not-checked": "The search for races ran out of memory.",
    },
    "faults of asynchronous work": {
        "async-race": "Memory is used while a cp.async, a bulk copy or a wgmma may still be using it.",
        "missing-proxy-fence": "A bulk copy or a wgmma reads what threads wrote, with no proxy fence between them.",
        "transaction-count": "An mbarrier expects more or fewer bytes than its copies deliver.",
        "absent-block-access": "The shared memory of a block is used before it starts or after it exits.",
    },
    "divergent barriers": {
        "divergent-barrier": "Only some threads reach a barrier.",
    },
    "absent lanes and wrong masks": {
        "absent-lane": "A value is shuffled from a lane that takes no part, and is used.",
        "lane-mask": "The mask of a shuffle, a vote or a __syncwarp leaves out a lane that calls it.",
    },
    "values never written": {
        "uninitialised-shared-read": "Shared memory is read before it is written, and the value is used.",
        "uninitialised-local-read": "Local memory is read before it is written, and the value is used.",
        "uninitialised-global-read": "An empty buffer is read before it is written, and the value is used.",
        "uninitialised-register": "A register is used before it is written.",
    },
    "stored NaNs": {
        "not-finite": "A NaN or an infinity is made and stored.",
    },
    "launches that cannot finish": {
        "deadlock": "No thread can go on.",
        "assertion-failed": "A device assertion failed.",
        "trap": "A thread ran into a trap.",
        "bad-free": "A pointer is freed that was not allocated.",
        "bad-jump": "A jump leads to no instruction.",
        "bad-copy": "A bulk copy's tensor map, coordinates or mask would stop the kernel.",
        "bad-barrier": "A barrier's number is out of range.",
        "timeout": "The kernel ran past its time limit.",
    },
}
"""By the kind of fault, as a report names it."""
ADVICE = {
    "uncoalesced-access": "The lanes of a warp touch many more sectors of global memory than they use.",
    "bank-conflict": "The lanes of a warp wait for each other at a bank of shared memory.",
    "contended-atomic": "Atomics wait for each other at the same addresses.",
    "divergence": "Many instructions run with few of their warp's lanes.",
    "serialised-wgmma": "Each wgmma is waited for before the next starts.",
    "low-occupancy": "Too few warps fit a multiprocessor to hide latency.",
    "few-loads-in-flight": "Too few loads are under way at once to hide memory's latency.",
    "last-wave": "Most multiprocessors are idle while the last blocks run.",
}
"""From the timing model."""
CODES = {
    **STATIC,
    **ADVICE,
    **{code: text for kind in FOUND_BY_RUNNING.values() for code, text in kind.items()},
    "autotune-mismatch": "Two configurations of an autotuned Triton kernel give different results.",
}
