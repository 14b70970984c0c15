"""What the driver puts in constant bank 0, as read from compiler output."""

from collections.abc import Mapping
from dataclasses import dataclass

_WIDEST_ALIGNMENT = 128
USER_BANK = 3
"""Holds the `__constant__` variables. The host can change them, so their initial bytes say nothing."""
FIELD_MEANINGS = {
    "shared_window": "the generic address of shared memory",
    "local_window": "the generic address of local memory",
    "constant_window": "the generic address of constant memory",
    "bank_window": "the generic address of constant bank 0",
    "parameter_window": "the generic address of the kernel's parameters",
    "stack_pointer": "the initial stack pointer",
    "dynamic_shared_bytes": "the bytes of dynamic shared memory",
    "reserved_shared_bytes": "the bytes of shared memory that the system keeps",
    "reserved_shared_offset": "where cooperative groups have their scratch space in shared memory",
    "global_descriptor": "the default cache policy for global memory",
    "grid_id": "the number of this launch",
    "multiprocessors": "the number of SMs",
    "grid_sync_low": "the low half of the address of a cooperative launch's barrier",
    "grid_sync_high": "the high half of the address of a cooperative launch's barrier",
    "is_cluster": "whether the launch has clusters",
    "cluster_blocks": "the number of blocks in a cluster",
}
"""For the fields that CUDA C++ has no name for."""
WIDE_FIELDS = frozenset(
    {*(name for name in FIELD_MEANINGS if name.endswith("_window")), "global_descriptor", "grid_id"}
)
"""These take 8 bytes, the rest 4."""


@dataclass(frozen=True)
class DriverBank:
    first_parameter: int
    fields: Mapping[str, int]
    """Name to offset."""

    def field_at(self, offset: int) -> str | None:
        for name, start in self.fields.items():
            if offset == start or (offset == start + 4 and name in WIDE_FIELDS):
                return name
        return None


def _vectors(**starts: int) -> dict[str, int]:
    return {f"{name}.{axis}": start + 4 * index for name, start in starts.items() for index, axis in enumerate("xyz")}


_BEFORE_BLACKWELL = _vectors(blockDim=0, gridDim=0xC) | {
    "shared_window": 0x18,
    "local_window": 0x20,
    "stack_pointer": 0x28,
    "dynamic_shared_bytes": 0x2C,
    "grid_id": 0x30,
    "multiprocessors": 0x10C,
    "reserved_shared_bytes": 0x114,
}
_TURING_TO_ADA = _BEFORE_BLACKWELL | {
    "bank_window": 0x40,
    "constant_window": 0x50,
    "grid_sync_high": 0x8C,
    "grid_sync_low": 0x90,
    "global_descriptor": 0x118,
    "reserved_shared_offset": 0x124,
}
_HOPPER = _BEFORE_BLACKWELL | {
    "grid_sync_high": 0x44,
    "grid_sync_low": 0x48,
    "reserved_shared_offset": 0x6C,
    "bank_window": 0xC0,
    "constant_window": 0xD0,
    "is_cluster": 0x140,
    **_vectors(clusterDim=0x144, inverse_clusterDim=0x150, clusters=0x15C),
    "cluster_blocks": 0x188,
    "parameter_window": 0x198,
    "global_descriptor": 0x208,
}
_BLACKWELL = {
    "constant_window": 0x120,
    "grid_id": 0x140,
    "reserved_shared_bytes": 0x16C,
    "grid_sync_high": 0x254,
    "grid_sync_low": 0x258,
    "reserved_shared_offset": 0x27C,
    **_vectors(clusterDim=0x2A0, inverse_clusterDim=0x2B0, clusters=0x2C0, blockDim=0x360, gridDim=0x370),
    "dynamic_shared_bytes": 0x2AC,
    "cluster_blocks": 0x2CC,
    "multiprocessors": 0x2D0,
    "local_window": 0x2F8,
    "parameter_window": 0x348,
    "global_descriptor": 0x358,
    "is_cluster": 0x36C,
    "stack_pointer": 0x37C,
}
_BANKS = {100: DriverBank(0x380, _BLACKWELL), 90: DriverBank(0x210, _HOPPER), 0: DriverBank(0x160, _TURING_TO_ADA)}


def driver_bank(sm: int) -> DriverBank:
    return next(bank for first, bank in _BANKS.items() if sm >= first)


def parameter_window(sm: int, first_offset: int) -> int:
    """Where in the bank it starts. A first parameter with a wide alignment, such as a tensor map, lies further on."""
    usual = driver_bank(sm).first_parameter
    return usual if 0 < first_offset - usual < _WIDEST_ALIGNMENT else first_offset
