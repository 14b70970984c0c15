"""What the driver puts in constant bank 0, as read from compiler output."""

from collections.abc import Mapping
from dataclasses import dataclass


@dataclass(frozen=True)
class DriverBank:
    first_parameter: int
    fields: Mapping[str, int]
    """Name to offset. Windows and the descriptor take 8 bytes, the rest 4."""


def _dimensions(start: int) -> dict[str, int]:
    names = [f"{vector}.{axis}" for vector in ("blockDim", "gridDim") for axis in "xyz"]
    return {name: start + 4 * index for index, name in enumerate(names)}


_BEFORE_BLACKWELL = _dimensions(0) | {
    "shared_window": 0x18,
    "local_window": 0x20,
    "stack_pointer": 0x28,
    "dynamic_shared_bytes": 0x2C,
}
_TURING_TO_ADA = DriverBank(0x160, _BEFORE_BLACKWELL | {"global_descriptor": 0x118})
_HOPPER = DriverBank(0x210, _BEFORE_BLACKWELL | {"global_descriptor": 0x208})
_BLACKWELL = DriverBank(
    0x380, _dimensions(0x360) | {"dynamic_shared_bytes": 0x2AC, "global_descriptor": 0x358, "stack_pointer": 0x37C}
)


def driver_bank(sm: int) -> DriverBank:
    if sm >= 100:
        return _BLACKWELL
    return _HOPPER if sm >= 90 else _TURING_TO_ADA
