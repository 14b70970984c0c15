"""An emulated GPU: its memory, its loaded modules, and launches with whatever observers are wanted."""

import sys
from collections.abc import Sequence
from dataclasses import replace
from functools import lru_cache
from typing import Any, NamedTuple

from delid.jit import thread_count
from delid.sass.code import KernelCode, ModuleData
from delid.sass.emulator.codegen.probes import Probe
from delid.sass.emulator.observers import Observers
from delid.sass.emulator.observers.counting import Counter, CountingProbe
from delid.sass.emulator.observers.extents import ExtentProbe, Extents
from delid.sass.emulator.observers.issues import IssueProbe, IssueProbeWithoutProducts
from delid.sass.emulator.observers.mirror import MirrorProbe
from delid.sass.emulator.observers.sanitizer import Sanitizer, SanitizerProbe
from delid.sass.emulator.observers.sanitizer.undefined import UndefinedGlobalProbe, UndefinedProbe, UndefinedValues
from delid.sass.emulator.observers.tracing import StoreLog, StoreProbe, Tracer, TracingProbe
from delid.sass.emulator.results import LaunchResult, Outcome
from delid.sass.emulator.runtime.arguments import Arguments
from delid.sass.emulator.runtime.faults import KernelFault
from delid.sass.emulator.runtime.geometry import Dimensions, Shape, geometry_of, shape_of
from delid.sass.emulator.runtime.heap import DEFAULT_HEAP_BYTES, Heap
from delid.sass.emulator.runtime.image import Image
from delid.sass.emulator.runtime.launch import Launch
from delid.sass.emulator.runtime.memory import AddressSpace, Unwritten
from delid.sass.emulator.runtime.prepared import PreparedLaunch
from delid.sass.emulator.runtime.program import plan_for, program_for

_MOST_PREPARED = 32


class Options(NamedTuple):
    observers: Observers = Observers()
    only_block: Dimensions | None = None
    traced_thread: Dimensions = 0
    """Of `only_block`, or else of the first block."""
    deterministic: bool = False
    timeout: float | None = None
    cluster: Dimensions | None = None
    budget: int | None = None
    """The regions that may run."""


class Device:
    def __init__(self, heap_bytes: int = DEFAULT_HEAP_BYTES) -> None:
        self.memory = AddressSpace()
        self._heap = Heap(self.memory, heap_bytes)
        self._images: dict[ModuleData, Image] = {}
        self._prepared: dict[tuple[KernelCode, Shape, Observers], PreparedLaunch] = {}
        """Those not in use, the least recently used first."""

    def image(self, code: KernelCode) -> Image:
        if code.module not in self._images:
            self._images.setdefault(code.module, Image(code.module, self.memory, self._heap))
        return self._images[code.module]

    def prepare(self, code: KernelCode, shape: Shape, observers: Observers) -> PreparedLaunch:
        probes: dict[type[Probe], bool] = {
            CountingProbe: observers.count,
            SanitizerProbe: observers.sanitize,
            UndefinedGlobalProbe if observers.unwritten else UndefinedProbe: observers.sanitize,
            TracingProbe: observers.trace,
            StoreProbe: observers.stores,
            ExtentProbe: observers.extents,
            IssueProbe if observers.products else IssueProbeWithoutProducts: observers.issues,
            MirrorProbe: observers.issues,
        }
        program = program_for(code, frozenset(probe for probe, is_wanted in probes.items() if is_wanted))
        geometry = geometry_of(code, shape, program.plan.has_calls, program.plan.uses_reserved_shared)
        return PreparedLaunch(program, geometry, self.image(code))

    def launch(
        self, code: KernelCode, grid: Dimensions, block: Dimensions, args: Sequence[Any], shared: int, options: Options
    ) -> Outcome:
        """Arrays among the arguments are worked on in place. When sanitizing, faults become findings."""
        observers = options.observers
        if observers.sanitize and (self.memory.unwritten or any(isinstance(each, Unwritten) for each in args)):
            observers = replace(observers, unwritten=True)
        key = code, shape_of(grid, block, shared, options.cluster), observers
        prepared = self._prepared.pop(key, None) or self.prepare(*key)
        arguments = Arguments(code, self.memory)
        try:
            outcome = run(Launch(prepared, arguments.pack(args), arguments.names), options)
        finally:
            arguments.release()
        self._prepared[key] = prepared
        if len(self._prepared) > _MOST_PREPARED:
            self._prepared.pop(next(iter(self._prepared.copy())), None)
        return outcome

    def launch_and_print(
        self, code: KernelCode, grid: Dimensions, block: Dimensions, args: Sequence[Any], shared: int, options: Options
    ) -> LaunchResult:
        """What the kernel prints goes to standard output, even if it then faults."""
        try:
            outcome = self.launch(code, grid, block, args, shared, options)
        except KernelFault as fault:
            sys.stdout.write(fault.output)
            raise
        if outcome.output:
            sys.stdout.write(outcome.output)
        return LaunchResult(outcome.findings, outcome.counters, outcome.output, outcome.trace)


def fresh_device(code: KernelCode) -> Device:
    """As good as new for this kernel. One that can reach nothing but its arguments gets the same each time."""
    return Device() if plan_for(code).has_symbols else _device_for(code)


@lru_cache(maxsize=32)
def _device_for(_: KernelCode) -> Device:
    return Device()


def run(launch: Launch, options: Options) -> Outcome:
    """The launch must have been prepared for the observers in the options."""
    plan, geometry, wanted = launch.faults.plan, launch.faults.geometry, options.observers
    first = 0 if options.only_block is None else geometry.block_number(options.only_block)
    blocks = range(geometry.blocks) if options.only_block is None else range(first, first + 1)
    counter = Counter(plan.end) if wanted.count else None
    sanitizer = Sanitizer(launch) if wanted.sanitize else None
    undefined = UndefinedValues(launch) if wanted.sanitize else None
    tracer = Tracer(first, geometry.thread_number(options.traced_thread)) if wanted.trace else None
    store_log = StoreLog() if wanted.stores else None
    extents = Extents() if wanted.extents else None
    observers = [observer for observer in (counter, sanitizer, undefined, tracer, store_log, extents) if observer]
    ending = None
    try:
        is_serial = options.deterministic or len(blocks) == 1 or (sanitizer and sanitizer.needs_one_thread)
        launch.run(blocks, observers, 1 if is_serial else thread_count(), options.timeout, options.budget)
    except KernelFault as fault:
        fault.output, ending = launch.output, fault
        fault.extents = extents.by_window() if extents else {}
        if sanitizer is None:
            raise
    if undefined:
        undefined.finish()
    outcome = Outcome(plan, geometry, launch.output, sanitizer.findings(ending) if sanitizer else ())
    if counter:
        outcome = outcome._replace(counts=counter.counts(), footprint=counter.footprint())
    if tracer:
        outcome = outcome._replace(trace=tuple(tracer.steps(plan)), is_complete=tracer.is_complete)
    if extents:
        outcome = outcome._replace(extents=extents.by_window())
    if store_log:
        outcome = outcome._replace(stores=store_log.items, is_complete=outcome.is_complete and store_log.is_complete)
    return outcome
