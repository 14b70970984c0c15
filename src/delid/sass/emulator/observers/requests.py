"""What a warp's request asks of the memory system."""

from delid.jit import I32, Value
from delid.sass.emulator.codegen.access import Kind
from delid.sass.emulator.codegen.state import LANES, first_lane, lanes_of

SECTOR_BYTES = 32
LINE_BYTES = 128
_BANKS = 32


def distinct(values: Value, mask: Value) -> Value:
    """One lane for each different value."""
    f = values.function
    left, found = f.variable(mask), f.variable(f.const(I32, 0))
    # Usually lanes repeat their neighbour or rise above it, and then nothing need be searched.
    before = values.shuffle(max(lane - 1, 0) for lane in range(LANES))
    changes, rises = mask & ~(values.eq(before).bitmask() & mask << 1), values.above(before).bitmask() & mask << 1
    is_sorted = (changes & ~rises).popcount() <= 1
    left.set(is_sorted.select(0, changes))
    found.set(is_sorted.select(changes, 0))
    with f.loop() as loop:
        loop.break_if(left.get().eq(0))
        found.set(found.get() | left.get() & -left.get())
        left.set(left.get() & values.ne(first_lane(values, left.get())).bitmask())
    return found.get()


def wavefronts_of(kind: Kind, offsets: Value, mask: Value) -> tuple[Value, Value]:
    """A wavefront serves one word from each bank. A wide access is served by half or a quarter of a warp at a time,
    or by twice as many lanes if it is a load and they read in pairs.
    """
    f, size = offsets.function, max(kind.size, 4)
    items, per_wavefront = offsets // size, _BANKS * 4 // size
    banks, lanes_at_once = items % per_wavefront, f.const(I32, per_wavefront)
    if size > 4 and not kind.writes:
        lanes_at_once = (_pairs_agree(items, mask, 1) | _pairs_agree(items, mask, 2)).select(
            2 * per_wavefront, per_wavefront
        )
    total, phases = f.variable(f.const(I32, 0)), f.variable(f.const(I32, 0))
    with f.range(f.const(I32, 0), LANES, lanes_at_once) as first:
        readers = distinct(items, mask & -1 >> LANES - lanes_at_once << first)
        busiest = f.variable(readers.ne(0).zext(I32))
        in_use = lanes_of(readers).select(1 << banks, 0).reduce("or")
        with f.if_(in_use.popcount().ne(readers.popcount())), f.each_bit(readers) as lane:
            busiest.set(busiest.get().maximum((banks.eq(banks.lane(lane)).bitmask() & readers).popcount()))
        total.set(total.get() + busiest.get())
        phases.set(phases.get() + readers.ne(0).zext(I32))
    return total.get(), phases.get()


def _pairs_agree(items: Value, mask: Value, distance: int) -> Value:
    partners = [lane ^ distance for lane in range(LANES)]
    both_active = mask & lanes_of(mask).shuffle(partners).bitmask()
    return (items.ne(items.shuffle(partners)).bitmask() & both_active).eq(0)
