"""Running one grid: threads of the host take its blocks, and come back here for what native code cannot do."""

import ctypes
import time
from collections import deque
from collections.abc import Callable

import numpy as np

from delid.core.errors import DelidError
from delid.jit import native, run_on_threads
from delid.sass.emulator.faults import KernelFault, Scene
from delid.sass.emulator.image import Image
from delid.sass.emulator.memory import Buffer
from delid.sass.emulator.place import Place
from delid.sass.emulator.program import Program
from delid.sass.emulator.scheduler import run_blocks
from delid.sass.emulator.state import Block, Stop
from delid.sass.emulator.system_calls import SystemCalls

_FUEL = 200_000
"""Regions between two looks at the clock and at Ctrl-C."""
_CLAIMS_PER_THREAD = 32
_MOST_BLOCKS_PER_CLAIM = 256
_MOST_RESIDENT_THREADS = 1 << 19
"""More than any GPU holds at once, so that blocks which wait for each other there also meet here."""


class Launch:
    """`equip` gives each new place what the observers need. `excuse` may note a fault and let the launch go on."""

    def __init__(
        self,
        program: Program,
        scene: Scene,
        image: Image,
        parameters: Buffer,
        blocks: range,
        equip: Callable[[Place], None],
        excuse: Callable[[Place, Stop], bool],
    ) -> None:
        self._program, self._scene, self._image, self._blocks = program, scene, image, blocks
        self._equip, self._excuse = equip, excuse
        self.system_calls = SystemCalls(scene)
        self._places: list[Place] = []
        code = program.plan.code
        self._banks = image.banks(code, scene.geometry, parameters)
        self._symbols = np.array([image.address_of(symbol) for symbol in program.banks.symbols], np.uint64)
        sites = [program.plan.site_of.get(code.functions.get(name, -1), -1) for name in image.functions]
        self._site_of_function = np.array(sites, np.int32)
        self._next_unclaimed = ctypes.c_uint64(blocks.start)
        self._failures: dict[int, DelidError] = {}
        self._is_stopped = False
        self._deadline = float("inf")

    def run(self, threads: int, timeout: float | None) -> None:
        threads = min(threads, len(self._blocks))
        template = self._template(threads)
        self._deadline = time.monotonic() + (timeout or float("inf"))
        try:
            run_on_threads(lambda _: self._work(template, threads), threads, self._stop)
        except KeyboardInterrupt as interrupt:
            if busy := [place for place in self._places if place.block.live]:
                site, who = self._scene.whereabouts(busy[0])
                interrupt.add_note(f"{self._program.plan.code.name}: {who} was at {self._scene.quote(site)}")
            raise
        if self._failures:
            raise self._failures[min(self._failures)]

    def _stop(self) -> None:
        self._is_stopped = True

    def _template(self, threads: int) -> Block:
        program, geometry = self._program, self._scene.geometry
        claim = len(self._blocks) // (threads * _CLAIMS_PER_THREAD)
        template = Block(
            code=program.regions.ctypes.data,
            site_of_address=program.site_of_address.ctypes.data,
            address_slots=len(program.site_of_address),
            site_of_function=self._site_of_function.ctypes.data,
            function_count=len(self._site_of_function),
            symbols=self._symbols.ctypes.data,
            windows=self._scene.memory.windows.ctypes.data,
            next_unclaimed=ctypes.addressof(self._next_unclaimed),
            block_limit=self._blocks.stop,
            blocks_per_claim=1 if program.may_wait_for_blocks else min(max(claim, 1), _MOST_BLOCKS_PER_CLAIM),
            grid_x=geometry.grid[0],
            grid_y=geometry.grid[1],
            threads=geometry.threads,
            warp_count=geometry.warps,
            shared_bytes=geometry.shared_bytes,
            local_bytes=geometry.local_bytes,
            frame_bytes=geometry.frame_bytes if program.uses_local else 0,
        )
        for number, bank in self._banks.items():
            template.banks[number] = bank.ctypes.data
        return template

    def _new_place(self, template: Block) -> Place:
        place = Place(template, self._scene.geometry, self._program.plan.register_count)
        self._equip(place)
        self._places.append(place)
        return place

    def _work(self, template: Block, threads: int) -> None:
        turns = deque([self._new_place(template)])
        most_places = _MOST_RESIDENT_THREADS // (self._scene.geometry.threads * threads)
        while turns and not self._is_stopped:
            place = turns.popleft()
            before = place.block.live and place.block.number + 1
            if not self._advance(place):
                continue
            is_stuck = self._program.may_wait_for_blocks and before == place.block.number + 1
            if self._failures and (is_stuck or place.block.number > min(self._failures)):
                # Earlier blocks still finish, so that the fault reported is the first whatever the timing.
                continue
            if is_stuck and self._next_unclaimed.value < self._blocks.stop and len(turns) < most_places:
                turns.appendleft(self._new_place(template))
            turns.append(place)

    def _advance(self, place: Place) -> bool:
        """Run for a while. Returns whether there is more to do in this place."""
        block = place.block
        block.fuel = _FUEL
        try:
            while (reason := Stop(native(run_blocks)(ctypes.addressof(block)))) is not Stop.PAUSED:
                if reason is Stop.FINISHED:
                    return False
                self._attend(place, reason)
                block.stop, block.fuel = Stop.RUNNING, block.fuel - _FUEL // 1000
            if time.monotonic() > self._deadline:
                raise self._timeout(place)
        except DelidError as error:
            self._failures[block.number] = error
            return False
        return True

    def _attend(self, place: Place, reason: Stop) -> None:
        if reason is Stop.NEEDS_CODE:
            started = time.monotonic()
            self._program.compile_at(place.block.stop_site)
            self._deadline += time.monotonic() - started
        elif reason is Stop.SYSTEM_CALL:
            self.system_calls.serve(place, self._image.functions[place.block.stop_value])
        elif not self._excuse(place, reason):
            raise self._scene.error(place, reason)

    def _timeout(self, place: Place) -> KernelFault:
        site, who = self._scene.whereabouts(place)
        remedy = "Look for a loop that never ends or a lock that is never released, or allow more time."
        return KernelFault(self._scene.finding("timeout", site, f"out of time: {who} is still running", None, remedy))
