"""The instructions that move and work on data, in one line: `LDG → FMNMX → STG`."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from itertools import accumulate, groupby

from delid.sass.cfg.blocks import Function, Loop
from delid.sass.explain.result import Role
from delid.sass.explain.study import Study
from delid.sass.idioms.maths import FUNCTIONS
from delid.sass.ir.primitives import Op
from delid.sass.ssa.values import Form

_ARROW = " → "
_WORK = (Role.LOAD, Role.COMPUTE, Role.WARP, Role.STORE, Role.ATOMIC, Role.CALL, Role.UNKNOWN)
_LONGEST_PERIOD = 8
_LONGEST_STRETCH = 9
"""A longer one, or one in which a few opcodes take turns, is shown as a count of each opcode."""
_MOST_OPCODES = 8
_DEEPEST = 12
_LONGEST_TEXT = 240
_OPERATIONS: dict[Op | Form, str] = {Form.DIVIDE: "div", Form.REMAINDER: "rem"}


def skeleton(study: Study, roles: Mapping[int, Role], function: Function, loop: Loop | None = None) -> str:
    """Of a function, or of one of its loops."""
    pieces: list[str] = []
    stretch: list[str] = []
    shown: set[Loop] = set()
    for at in sorted(loop.blocks if loop else function.blocks):
        inner = _outermost_within(function.loop_of.get(at), loop)
        if inner is not None and inner.depth <= _DEEPEST and at not in study.part_of:
            if inner not in shown:
                shown.add(inner)
                pieces += [*_condensed(stretch), f"loop[{skeleton(study, roles, function, inner)}]"]
                stretch = []
            continue
        for instruction in function.blocks[at].instructions:
            address = instruction.address
            if any(each.op in (Op.BARRIER, Op.CLUSTER_BARRIER) for each in study.steps[address].effects):
                pieces += [*_condensed(stretch), instruction.opcode]
                stretch = []
            elif roles[address] in _WORK and not study.is_move(address) and (name := _name(study, address)):
                stretch.append(name)
    return _ARROW.join(_abridged(_repeats([*pieces, *_condensed(stretch)])))


def _abridged(pieces: list[str]) -> list[str]:
    """The start and the end of a long chain."""
    kept = sum(length <= _LONGEST_TEXT for length in accumulate(len(each) + len(_ARROW) for each in pieces))
    return pieces if kept + 2 >= len(pieces) else [*pieces[: max(kept, 1)], "…", pieces[-1]]


def opcode_counts(names: Iterable[str]) -> list[str]:
    """In the order of first use, with the rarest of many left out."""
    counts = Counter(names)
    kept = {name for name, _ in counts.most_common(_MOST_OPCODES)}
    shown = [name if count == 1 else f"{name} ×{count}" for name, count in counts.items() if name in kept]
    rest = sum(count for name, count in counts.items() if name not in kept)
    return shown + ([f"{rest} more"] if rest else [])


def _outermost_within(inner: Loop | None, outer: Loop | None) -> Loop | None:
    while inner is not None and inner is not outer and inner.parent is not outer:
        inner = inner.parent
    return None if inner is outer else inner


def _name(study: Study, address: int) -> str | None:
    """The steps of a division or a library function count once, by the estimate that they refine."""
    whole = study.part_of.get(address)
    if whole and whole.op is Form.FUNCTION and whole.attr in FUNCTIONS:
        return whole.attr if address == study.makers[whole][-1] else None
    if whole and (estimate := next(filter(study.approximates, study.sequences[whole]), None)) is not None:
        name = _OPERATIONS.get(whole.op) or _short(whole.attr)
        return f"{name}({study.instruction(estimate).mnemonic}, …)" if address == study.makers[whole][-1] else None
    instruction = study.instruction(address)
    return instruction.mnemonic if study.approximates(address) else instruction.opcode


def _short(function: str) -> str:
    return next((each for each in ("div", "rcp", "rsqrt", "sqrt", "exp2", "exp", "log") if each in function), function)


def _condensed(names: Sequence[str]) -> list[str]:
    pieces = _repeats(names)
    is_short = sum(1 + each.count(_ARROW) for each in pieces) <= min(_LONGEST_STRETCH, len(set(names)) + 2)
    return pieces if is_short else ["{" + ", ".join(opcode_counts(names)) + "}"]


def _repeats(names: Sequence[str]) -> list[str]:
    runs = [name if (count := len(list(run))) == 1 else f"{name} ×{count}" for name, run in groupby(names)]
    found, start = [], 0
    while start < len(runs):
        period, times = max(((each, _times(runs, start, each)) for each in range(1, _LONGEST_PERIOD + 1)), key=_gain)
        found.append(runs[start] if times == 1 else f"({_ARROW.join(runs[start : start + period])}) ×{times}")
        start += period * times if times > 1 else 1
    return found


def _times(names: Sequence[str], start: int, period: int) -> int:
    times = 1
    while names[start + times * period : start + (times + 1) * period] == names[start : start + period]:
        times += 1
    return times


def _gain(repeat: tuple[int, int]) -> int:
    return repeat[0] * (repeat[1] - 1)
