"""An emulated GPU: its memory, its loaded modules, and launches with whatever observers are wanted."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from delid.core.errors import DelidError, UnsupportedError
from delid.core.findings import Finding
from delid.jit import thread_count
from delid.sass.code import KernelCode, ModuleData
from delid.sass.emulator import arguments, counting, tracing
from delid.sass.emulator.access import Kind
from delid.sass.emulator.faults import KernelFault, Scene
from delid.sass.emulator.geometry import Dimensions, geometry_of
from delid.sass.emulator.image import Image
from delid.sass.emulator.launch import Launch
from delid.sass.emulator.memory import AddressSpace, Buffer
from delid.sass.emulator.observers import Observers
from delid.sass.emulator.place import Place
from delid.sass.emulator.program import program_for
from delid.sass.emulator.sanitizer.findings import Sanitizer
from delid.sass.emulator.sanitizer.wrapping import find_overflow
from delid.sass.emulator.state import BUFFER_START, WINDOW_BITS, Stop

_MOST_EXCUSED_FAULTS = 2000
_WRAPPED_DISTANCE = 1 << 28
_RETRACE_SECONDS = 2


@dataclass(frozen=True)
class Options:
    observers: Observers = field(default_factory=Observers)
    only_block: Dimensions | None = None
    traced_thread: Dimensions = 0
    """Of `only_block`, or else of the first block."""
    deterministic: bool = False
    timeout: float | None = None


@dataclass(frozen=True)
class Outcome:
    scene: Scene
    output: str
    findings: tuple[Finding, ...]
    counts: NDArray[np.uint64]
    """A row for each instruction, and a column for each of `counting.COUNTERS`."""
    footprint: counting.Traffic
    trace: tuple[tracing.Step, ...]
    stores: NDArray[Any]
    """Records of `tracing.Store`; each thread's are in its own order."""
    is_complete: bool
    """False if the trace or the stores were too many to keep."""

    @property
    def counters(self) -> dict[str, int]:
        return dict(zip(counting.COUNTERS, self.counts.sum(axis=0).tolist(), strict=True))


class Device:
    def __init__(self) -> None:
        self.memory = AddressSpace()
        self._images: dict[ModuleData, Image] = {}

    def image(self, code: KernelCode) -> Image:
        if code.module not in self._images:
            self._images[code.module] = Image(code.module, self.memory)
        return self._images[code.module]

    def launch(
        self, code: KernelCode, grid: Dimensions, block: Dimensions, args: Sequence[Any], shared: int, options: Options
    ) -> Outcome:
        """Arrays among the arguments are worked on in place. When sanitizing, faults become findings."""
        if code.cluster not in (None, (1, 1, 1)):
            raise UnsupportedError(
                f"{code.name} runs in clusters of {code.cluster}, which can be explained, but not run"
            )
        program = program_for(code, options.observers)
        geometry = geometry_of(code, grid, block, shared, program.plan.has_calls, program.uses_reserved_shared)
        lent: dict[tuple[Any, ...], Buffer] = {}

        def lend(array: NDArray[Any], name: str) -> Buffer:
            key = array.ctypes.data, array.shape, array.strides, array.dtype, array.flags.writeable
            if key not in lent:
                lent[key] = self.memory.map(array, name)
            return lent[key]

        try:
            packed, names = arguments.pack(code, args, self.memory, lend)
            # A kernel can take the address of a `__grid_constant__` parameter.
            parameters = lend(np.frombuffer(bytes(packed), np.uint8), "the kernel's parameters")
            scene = Scene(program.plan, geometry, self.memory, names)
            return _Run(scene, self.image(code), parameters, options).outcome()
        finally:
            for buffer in lent.values():
                self.memory.unmap(buffer)


class _Run:
    def __init__(self, scene: Scene, image: Image, parameters: Buffer, options: Options) -> None:
        self._scene, self._image, self._parameters, self._options = scene, image, parameters, options
        geometry, self._on = scene.geometry, options.observers
        first = 0 if options.only_block is None else geometry.block_number(options.only_block)
        blocks = range(geometry.blocks) if options.only_block is None else range(first, first + 1)
        program = program_for(scene.plan.code, self._on)
        self._launch = Launch(program, scene, image, parameters, blocks, self._equip, self._excuse)
        self._counts: list[NDArray[np.uint64]] = []
        self._footprint = counting.Footprint(self._on.count)
        self._sanitizer = Sanitizer(scene, program.probes.granule)
        thread = geometry.thread_number(options.traced_thread)
        self._trace = tracing.Log(tracing.MOST_TRACE_WORDS * self._on.trace, np.uint32, first, thread)
        self._stores = tracing.Log(tracing.MOST_STORES * self._on.stores, np.dtype(tracing.Store))
        self._faults: dict[tuple[Stop, int], tuple[int, int, int, int]] = {}
        self._excused = 0

    def outcome(self) -> Outcome:
        findings: list[Finding] = []
        try:
            self._launch.run(1 if self._options.deterministic else thread_count(), self._options.timeout)
        except KernelFault as fault:
            fault.output = self._launch.system_calls.output
            if not self._on.sanitize:
                raise
            is_told = fault.finding.code in ("out-of-bounds", "misaligned-access") and self._faults
            findings += [] if is_told else [fault.finding]
        if self._on.sanitize:
            findings = [*self._bad_accesses(), *self._sanitizer.findings(), *findings]
        return Outcome(
            self._scene,
            self._launch.system_calls.output,
            tuple(dict.fromkeys(findings)),
            sum(self._counts, counting.new_table(self._scene.plan.end * self._on.count)),
            self._footprint.traffic(),
            tuple(tracing.steps_of(self._trace.items, self._scene.plan)),
            self._stores.items,
            self._trace.is_complete and self._stores.is_complete,
        )

    def _equip(self, place: Place) -> None:
        place.block.thread_log, place.block.store_log = self._trace.address, self._stores.address
        if self._on.count:
            table = counting.new_table(self._scene.plan.end)
            self._counts.append(table)
            place.block.counts, place.block.footprint = table.ctypes.data, self._footprint.address
        if self._on.sanitize:
            self._sanitizer.equip(place)

    def _excuse(self, place: Place, reason: Stop) -> bool:
        """Go on after a bad access, which reads zero or writes nothing, to find the others too."""
        if not self._on.sanitize or reason not in (Stop.OUT_OF_BOUNDS, Stop.MISALIGNED):
            return False
        block = place.block
        fault = block.number, block.stop_thread, block.stop_access, block.stop_value
        self._faults[reason, block.stop_site] = min(fault, self._faults.get((reason, block.stop_site), fault))
        self._excused += 1
        return self._excused < _MOST_EXCUSED_FAULTS

    def _bad_accesses(self) -> list[Finding]:
        findings = []
        for (reason, site), (block, thread, access, address) in sorted(
            self._faults.items(), key=lambda item: item[0][1]
        ):
            kind = Kind.decode(access)
            findings.append(self._scene.bad_access(reason, site, self._scene.who(block, thread), kind, address))
            distance = abs(address % (1 << WINDOW_BITS) - BUFFER_START)
            is_far = kind.is_wide and self._scene.memory.buffer_near(address) and distance >= _WRAPPED_DISTANCE
            if is_far and (overflow := self._explain_wild_address(site, block, thread)):
                findings.append(overflow)
        return findings

    def _explain_wild_address(self, site: int, block: int, thread: int) -> Finding | None:
        """Run the block again with the thread traced, and with global memory read-only so that nothing changes."""
        scene, geometry = self._scene, self._scene.geometry
        log = tracing.Log(tracing.MOST_TRACE_WORDS, np.uint32, block, thread)

        def equip(place: Place) -> None:
            place.block.thread_log, place.block.windows = log.address, windows.ctypes.data

        def excuse(place: Place, reason: Stop) -> bool:
            is_the_fault = place.block.stop_site == site and place.block.stop_thread == thread
            return reason in (Stop.OUT_OF_BOUNDS, Stop.MISALIGNED) and not is_the_fault

        windows = scene.memory.windows * np.array([1, 1, 0], np.uint64)
        program = program_for(scene.plan.code, Observers(trace=True))
        with suppress(DelidError):
            blocks = range(block, block + 1)
            Launch(program, scene, self._image, self._parameters, blocks, equip, excuse).run(1, _RETRACE_SECONDS)
        banks = self._image.banks(scene.plan.code, geometry, self._parameters)
        steps = list(tracing.steps_of(log.items, scene.plan))
        return find_overflow(scene, steps, site, {number: bank.tobytes() for number, bank in banks.items()})
