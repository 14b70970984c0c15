"""The scheduling fields in the top of an instruction's encoding, which are the same from sm_70 to sm_120."""

from dataclasses import dataclass

_NO_SCOREBOARD = 7


@dataclass(frozen=True)
class ControlBits:
    stall: int
    """Cycles before the warp's next instruction may issue."""
    yields: bool
    """The scheduler should rather turn to another warp."""
    write_scoreboard: int | None
    """Released when the result has been written."""
    read_scoreboard: int | None
    """Released when the sources have been read."""
    waits_for: tuple[int, ...]
    reuse: str
    """Which of the sources A, B and C stay in the operand cache."""


def control_bits(encoding: int) -> ControlBits:
    def field(first: int, width: int) -> int:
        return encoding >> first & (1 << width) - 1

    written, read = (None if field(at, 3) == _NO_SCOREBOARD else field(at, 3) for at in (110, 113))
    waits = tuple(number for number in range(6) if field(116 + number, 1))
    reuse = "".join(source for position, source in enumerate("ABC") if field(122 + position, 1))
    return ControlBits(field(105, 4), not field(109, 1), written, read, waits, reuse)
