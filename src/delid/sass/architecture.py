"""GPU architectures: their names, and what each allows a launch."""

import re
from collections.abc import Iterable
from typing import NamedTuple

from delid.core.errors import InputError, UnsupportedError

OLDEST_COMPILED_SM = 75
OLDEST_SM = 70
"""Volta brought the 16-byte instructions that every later GPU uses."""
READABLE = f"sm_{OLDEST_COMPILED_SM} and later, and listings from sm_{OLDEST_SM} on"

_NAME = re.compile(r"(?:sm|compute)?_?([1-9]\d?)\.?(\d)([af]?)")
_OLD_FAMILIES = {1: "Tesla", 2: "Fermi", 3: "Kepler", 5: "Maxwell", 6: "Pascal"}
_EMBEDDED = frozenset({72, 87, 101})
"""Tegra's GPUs, which share no machine code with the others of their major version."""

# The same on every architecture.
WARP = 32
MOST_THREADS = 1024
"""In a block."""
REGISTERS = 65536
"""In a multiprocessor. One block may have them all."""
RESERVED_SHARED_BYTES = 1024
"""What the system takes for each block, from sm_80 on."""
SCHEDULERS = 4
"""In a multiprocessor. Each has a quarter of the registers, and a warp stays with one."""
_REGISTER_STEP = 8


class Limits(NamedTuple):
    """Of one multiprocessor, as `cuda_occupancy.h` and libcu++'s `arch_traits` have them."""

    warps: int
    blocks: int
    shared_bytes: int
    reserved_shared_bytes: int = RESERVED_SHARED_BYTES
    shared_step: int = 128
    """Shared memory is given out in multiples of this."""
    cluster_blocks: int = 1
    """The most in a cluster. Over 8, the host must allow a size that is not portable."""
    barriers: int | None = None
    """For `bar.sync`, shared out among the blocks. Before sm_90, `cuda_occupancy.h` takes no account of them."""

    @property
    def block_shared_bytes(self) -> int:
        """The most that one block can ask for, static and dynamic together."""
        return self.shared_bytes - self.reserved_shared_bytes


LIMITS = {
    **dict.fromkeys((70, 72), Limits(64, 32, 96 << 10, 0, 256)),
    75: Limits(32, 16, 64 << 10, 0, 256),
    80: Limits(64, 32, 164 << 10),
    **dict.fromkeys((86, 88), Limits(48, 16, 100 << 10)),
    87: Limits(48, 16, 164 << 10),
    89: Limits(48, 24, 100 << 10),
    **dict.fromkeys((90, 100), Limits(64, 32, 228 << 10, cluster_blocks=16, barriers=64)),
    103: Limits(64, 32, 228 << 10, cluster_blocks=16, barriers=32),
    **dict.fromkeys((101, 110), Limits(48, 24, 228 << 10, cluster_blocks=16, barriers=24)),
    107: Limits(32, 16, 228 << 10, cluster_blocks=16, barriers=16),
    **dict.fromkeys((120, 121), Limits(48, 24, 100 << 10, cluster_blocks=16, barriers=24)),
}


def limits_of(sm: int) -> Limits:
    if sm not in LIMITS:
        raise UnsupportedError(f"the limits of sm_{sm} are not known; those of sm_{', sm_'.join(map(str, LIMITS))} are")
    return LIMITS[sm]


def warps_allowed_by(registers: int) -> int:
    """On a multiprocessor, with this many registers for each thread."""
    allocated = -(-registers // _REGISTER_STEP) * _REGISTER_STEP
    return REGISTERS // SCHEDULERS // (allocated * WARP) * SCHEDULERS


def threads_allowed_by(registers: int) -> int:
    """In one block."""
    return min(warps_allowed_by(registers) * WARP, MOST_THREADS)


def arch_named(text: str) -> str:
    """`sm_86` for `sm_86`, `SM86`, `86` and `8.6`."""
    match = _NAME.fullmatch(str(text).strip().lower())
    if not match:
        raise InputError(f"`{text}` is not a GPU architecture: name one such as sm_86 or sm_90a")
    return f"sm_{match[1]}{match[2]}{match[3]}"


def sm_of(arch: str) -> int:
    return int(arch.removeprefix("sm_").rstrip("af"))


def require_supported(arch: str, what: str) -> None:
    if sm_of(arch) < OLDEST_SM:
        family = _OLD_FAMILIES.get(sm_of(arch) // 10, "an unknown family")
        raise UnsupportedError(f"{what} is for {arch} ({family}), and delid reads {READABLE}")


def runs_on(code: str, gpu: str) -> bool:
    """Machine code runs on its own GPU and, unless it ends in `a`, on the later ones of its major version."""
    own, other = sm_of(code), sm_of(gpu)
    if code.endswith("a") or not _EMBEDDED.isdisjoint((own, other)):
        return own == other
    return own // 10 == other // 10 and own <= other


def compiles_for(target: str, gpu: str) -> bool:
    """PTX is compiled for any later GPU, unless it is for one GPU (`a`) or one family (`f`)."""
    return runs_on(target, gpu) if target.endswith(("a", "f")) else sm_of(target) <= sm_of(gpu)


def best_first(archs: Iterable[str], wanted: str | None) -> list[str]:
    """As the driver prefers them: the newest, and then the most specific. But the very one that is wanted is first."""
    return sorted(archs, key=lambda arch: (arch == wanted, sm_of(arch), arch[-1] == "a", arch), reverse=True)


def choose_arch(available: set[str], wanted: str | None, what: str) -> str:
    """The architecture to read from a file that holds several: the best for the GPU that is wanted, or the newest."""
    usable = best_first((arch for arch in available if wanted is None or runs_on(arch, wanted)), wanted)
    if not usable:
        raise InputError(f"{what} holds code for {', '.join(best_first(available, None)[::-1])}, not for {wanted}")
    require_supported(usable[0], what)
    return usable[0]
