"""Operations that read other lanes."""

from delid.jit import I32, Value, outlined
from delid.sass.emulator.state import LANES, WORDS, first_lane, lane_numbers, lanes_of

_NEUTRAL = {"and": -1, "umin": -1, "smin": (1 << 31) - 1, "smax": -(1 << 31)}


def shuffle_source(mode: str, lane: Value, control: Value) -> tuple[Value, Value]:
    """The lane that each lane reads, and whether that was in range."""
    own, wanted, segment = lane_numbers(lane.function), lane & 31, control >> 8 & 31
    first = own & segment
    bound = first | control & 31 & ~segment
    source = {"up": own - wanted, "down": own + wanted, "bfly": own ^ wanted, "idx": first | wanted & ~segment}[mode]
    in_range = source >= bound if mode == "up" else source <= bound
    return in_range.select(source, own), in_range


def shuffle(mode: str, mask: Value, value: Value, lane: Value | int, control: Value | int) -> Value:
    """An idle source lane gives zero; the hardware leaves that undefined."""
    f, values = mask.function, lanes_of(mask).select(value, 0)
    if isinstance(lane, int) and isinstance(control, int):
        return outlined(_fixed_shuffle, (mode, lane, control), WORDS, values, effort="full")
    sources, _ = shuffle_source(mode, f.coerce(lane, WORDS), f.coerce(control, WORDS))
    return outlined(_permute, (), WORDS, values, sources)


def _fixed_shuffle(mode: str, lane: int, control: int, values: Value) -> Value:
    """LLVM folds this to a few register permutes."""
    sources, _ = shuffle_source(mode, values.function.const(I32, lane), values.function.const(I32, control))
    return _permute(values, sources)


def _permute(values: Value, sources: Value) -> Value:
    result = values
    for lane in range(LANES):
        result = result.with_lane(lane, values.lane(sources.lane(lane) & LANES - 1))
    return result


def match(mask: Value, values: Value) -> Value:
    return outlined(_match, (), WORDS, mask, values) if values.type.lanes else mask


def _match(mask: Value, values: Value) -> Value:
    f = mask.function
    result, left = f.variable(f.const(WORDS, 0)), f.variable(mask)
    with f.loop() as loop:
        loop.break_if(left.get().eq(0))
        same = values.eq(first_lane(values, left.get()))
        result.set(same.select(same.bitmask() & mask, result.get()))
        left.set(left.get() & ~same.bitmask())
    return result.get()


def reduce(operation: str, mask: Value, values: Value) -> Value:
    if operation == "first":
        return first_lane(values, mask)
    return lanes_of(mask).select(values, _NEUTRAL.get(operation, 0)).reduce(operation)
