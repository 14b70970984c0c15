"""Giving places their shadow state, and turning what was sighted there into findings."""

import ctypes
from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from delid.core.findings import Finding, Severity
from delid.jit import addresses_of
from delid.sass.emulator.access import Kind
from delid.sass.emulator.faults import Scene
from delid.sass.emulator.memory import zeros
from delid.sass.emulator.place import Place
from delid.sass.emulator.plan import last_action
from delid.sass.emulator.sanitizer import barriers
from delid.sass.emulator.sanitizer.races import WIDEST_ACCESS
from delid.sass.emulator.sanitizer.shadow import Cell, Hazard, Shadow, Sighting, unpack_actor
from delid.sass.emulator.state import LANES
from delid.sass.ir.primitives import Op, Space

_RACES = {
    Hazard.READ_AFTER_WRITE: ("reads", "writes"),
    Hazard.WRITE_AFTER_READ: ("writes", "reads"),
    Hazard.WRITE_AFTER_WRITE: ("writes", "also writes"),
}
_NAN_PATTERNS = (0x7FFFFFFF, 0x7FF80000, 0x7FFF, 0x7FFF7FFF)


class Sanitizer:
    def __init__(self, scene: Scene, granule: int) -> None:
        self._scene, self._granule = scene, granule
        self._tables: list[NDArray[Any]] = []
        self._kept_alive: list[object] = []

    def equip(self, place: Place) -> None:
        geometry = self._scene.geometry
        granules = (geometry.shared_bytes + 2 * WIDEST_ACCESS) // self._granule
        arrays = {name: zeros((geometry.warps, LANES), np.uint32) for name in ("known", "last_store", "first_maker")}
        arrays |= {
            "cells": zeros(granules * ctypes.sizeof(Cell)),
            "stamps": zeros(granules, np.uint32),
            "sightings": zeros((self._scene.plan.end, len(Hazard)), np.dtype(Sighting)),
        }
        shadow = Shadow(**{name: array.ctypes.data for name, array in arrays.items()})
        self._kept_alive += [arrays, shadow]
        self._tables.append(arrays["sightings"])
        place.block.sanitizer = ctypes.addressof(shadow)
        place.block.on_start, place.block.on_barrier = addresses_of([barriers.on_start, barriers.on_barrier])

    def findings(self) -> Iterator[Finding]:
        """One for each hazard at each instruction; a race between two instructions is told once."""
        tables = np.stack(self._tables)
        counts, told = tables["count"].sum(axis=0), set()
        for site, number in np.argwhere(counts).tolist():
            sightings = tables[:, site, number]
            sightings = sightings[sightings["count"] > 0]
            first, hazard = sightings[sightings["block"].argmin()], Hazard(number)
            pair = frozenset((site, unpack_actor(int(first["other"]))[0]))
            if hazard not in _RACES or pair not in told:
                yield from self._describe(hazard, site, first)
            told |= {pair} if hazard in _RACES else set()

    def _describe(self, hazard: Hazard, site: int, sighting: Any) -> Iterator[Finding]:
        scene, block, value = self._scene, int(sighting["block"]), int(sighting["value"])
        other_site, other_thread = unpack_actor(int(sighting["other"]))
        who, other = scene.who(block, int(sighting["thread"])), f"thread {scene.geometry.thread_index(other_thread)}"
        there, (place, _) = scene.quote(other_site), scene.describe(Kind(Space.SHARED, 4, False), value)
        if hazard in _RACES:
            own, others = _RACES[hazard]
            message = f"{who} {own} {place}, which {other} {others} at {there}, with no barrier between them"
            remedy = "Put a __syncthreads() between the two accesses, or give each thread its own element."
            yield scene.finding("shared-race", site, message, place, remedy)
        elif hazard is Hazard.UNINITIALISED:
            message = f"{who} reads {place}, which nothing has written; a real GPU leaves anything there"
            remedy = "Initialise the array first, or make sure that the value read is not used."
            yield scene.finding("uninitialised-shared-read", site, message, place, remedy, Severity.WARNING)
        elif hazard is Hazard.NOT_FINITE:
            stored = "NaN" if value & 0x7FFFFFFF in _NAN_PATTERNS else "infinity"
            message = (
                f"{who} makes the first NaN or infinity here, from finite operands; {other} stores {stored} at {there}"
            )
            remedy = "Trace this thread to see the operands. Rescale them, or guard the division or the logarithm."
            yield scene.finding("not-finite", site, message, f"{stored} ({value:#x})", remedy, Severity.WARNING)
        elif self._diverges(hazard, site, other_site):
            instead = "waits at another" if hazard is Hazard.DIFFERENT_BARRIERS else "skips it and goes on to"
            message = f"{who} waits here, while {other} {instead} {there}"
            remedy = "Move the __syncthreads() out of the condition, so that the whole block reaches it."
            yield scene.finding("divergent-barrier", site, message, other, remedy)

    def _diverges(self, hazard: Hazard, barrier: int, other: int) -> bool:
        plan = self._scene.plan
        if hazard is Hazard.SKIPPED_BARRIER:
            # A thread may return early. It may not go round a barrier to the code after it.
            return plan.reaches(barrier, other) and not plan.reaches(other, barrier)
        # The compiler keeps a second copy of a barrier, in a routine of its own, for warps that come to it split.
        following = (last_action(plan.semantics[site + 1]) for site in (barrier, other))
        return not any(action and action.op in (Op.RETURN, Op.COLLECTIVE_END) for action in following)
