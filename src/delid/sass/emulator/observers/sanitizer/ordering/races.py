"""The table of the races that a launch has met."""

from ctypes import sizeof

from delid.jit import I32, I64, PTR, VOID, Function, Record, Value, routine
from delid.sass.emulator.codegen.state import LANES
from delid.sass.emulator.observers.sanitizer.ordering.state import Common, Party, Race, Trait, has, locked, part_of

_SLOT_BITS = 18
SLOTS = 1 << _SLOT_BITS
MOST_RACES = SLOTS // 2
_SITE_BITS = 24
_GOLDEN_RATIO = 0x9E3779B97F4A7C15


def note(order: Record, cause: Value | int, earlier: Record, later: Record, place: Value, readers: Value | int) -> None:
    place.function.call(_note, order.common, cause, earlier.address, later.address, place, readers)


@routine(VOID, PTR, I32, PTR, PTR, I64, I32, effort="light")
def _note(f: Function, address: Value, cause: Value, old: Value, new: Value, place: Value, readers: Value) -> None:
    common, earlier, later = Record(Common, address), Record(Party, old), Record(Party, new)
    reader = Record(Party, has(earlier.traits, Trait.WRITES).select(new, old))
    kind = (cause * 2 + has(later.traits, Trait.SHARED).zext(I32)) * 2 + has(reader.traits, Trait.CROWDED).zext(I32)
    kind = kind * LANES + reader.thread // LANES
    key = (kind.zext(I64) << _SITE_BITS | earlier.site.zext(I64)) << _SITE_BITS | later.site.zext(I64)
    slot = f.variable(key * _GOLDEN_RATIO >> 64 - _SLOT_BITS)
    with locked(common.at("race_lock")), f.loop() as search:
        entry = common.race_slots.element(I32, slot.get() % SLOTS)
        is_new = f.load(I32, entry).eq(0)
        with f.if_(is_new):
            search.break_if((common.race_count >= MOST_RACES) | common.is_full.ne(0))
            common.race_count += 1
            f.store(common.race_count, entry)
        race = Record.item(Race, common.races, f.load(I32, entry) - 1)
        with f.if_(is_new | race.key.eq(key)):
            race.key, race.cause, race.readers = key, cause, race.readers | readers
            with f.if_(is_new | (later.block < part_of(race, "later", Party).block)):
                race.place = place
                f.copy(race.at("earlier"), old, sizeof(Party))
                f.copy(race.at("later"), new, sizeof(Party))
            f.jump(search.end)
        slot.set(slot.get() + 1)
