"""Running one grid: threads of the host take its clusters, and come back here for what native code cannot do."""

import time
from collections import deque
from collections.abc import Mapping, Sequence
from itertools import product

from delid.core.errors import DelidError
from delid.jit import run_on_threads
from delid.sass.emulator.codegen.state import Stop
from delid.sass.emulator.runtime.context import BlockContext
from delid.sass.emulator.runtime.endless_waits import endless_waits
from delid.sass.emulator.runtime.faults import FaultContext, KernelFault
from delid.sass.emulator.runtime.heap import Heap
from delid.sass.emulator.runtime.prepared import PreparedLaunch
from delid.sass.emulator.runtime.system_calls import SystemCalls

_FUEL = 200_000
"""Regions between two looks at the clock and at Ctrl-C."""
_FUEL_ALONE = 200
"""Regions before other threads are woken, which takes about as long."""
_CLAIMS_PER_THREAD = 32
_MOST_BLOCKS_PER_CLAIM = 256
_MOST_RESIDENT_THREADS = 1 << 19
"""More than any GPU holds at once, so that blocks which wait for each other there also meet here."""


class Observer:
    """Watches one launch. The program must have been compiled with its `Probe`."""

    def attach(self, context: BlockContext) -> None:
        """Give a context, before it runs any block, the memory that the probe's code uses."""

    def suppresses(self, context: BlockContext, reason: Stop) -> bool:
        """Whether it takes note of this fault, and the launch goes on."""
        return False


class Launch:
    """`names` has the parameters' names by the addresses passed in them, for messages."""

    def __init__(
        self, prepared: PreparedLaunch, parameters: bytes, names: Mapping[int, str], heap: Heap | None = None
    ) -> None:
        self.prepared, self.parameters, self._program = prepared, parameters, prepared.program
        self.faults = FaultContext(self._program.plan, prepared.geometry, prepared.image.memory, names)
        self._system_calls = SystemCalls(self.faults, heap or prepared.image.heap)
        self._contexts: list[BlockContext] = []
        self._failures: dict[int, DelidError] = {}
        self._is_stopped = False

    @property
    def output(self) -> str:
        return self._system_calls.output

    def run(
        self,
        blocks: range,
        observers: Sequence[Observer],
        threads: int,
        timeout: float | None,
        budget: int | None = None,
    ) -> None:
        """A block brings the rest of its cluster along. `budget` is a timeout in regions, the same on any machine."""
        self._budget, self._fuel = budget or float("inf"), min(budget // 16, _FUEL) if budget else _FUEL
        prepared, memory = self.prepared, self.faults.memory
        self._clusters = prepared.geometry.clusters_of(blocks)
        self._observers, self._threads = observers, min(threads, len(self._clusters))
        self._deadline = time.monotonic() + (timeout or float("inf"))
        prepared.start(self.parameters, self._clusters.start)
        memory.freed_during[self] = []
        try:
            if self._advance(self._new_context(), _FUEL_ALONE):
                run_on_threads(self._work, self._threads, self._stop)
        except KeyboardInterrupt as interrupt:
            if busy := [member for context in self._contexts for member in context.cluster if member.block.live]:
                site, who = self.faults.whereabouts(busy[0])
                interrupt.add_note(f"{self._program.plan.code.name}: {who} was at {self.faults.quote(site)}")
            raise
        finally:
            del memory.freed_during[self]
        prepared.keep(self._contexts[: self._threads])
        self._contexts = []
        if self._failures:
            raise self._failures[min(self._failures)]

    def _stop(self) -> None:
        self._is_stopped = True

    def _new_context(self) -> BlockContext:
        context, claim = self.prepared.take_context(), len(self._clusters) // (self._threads * _CLAIMS_PER_THREAD)
        block = context.block
        block.block_limit = self._clusters.stop
        most = 1 if self._program.plan.may_wait_for_blocks else _MOST_BLOCKS_PER_CLAIM
        block.blocks_per_claim = min(claim or 1, most)
        for observer, member in product(self._observers, context.cluster):
            observer.attach(member)
        self._contexts.append(context)
        return context

    def _work(self, thread: int) -> None:
        turns = deque([self._new_context() if thread else self._contexts[0]])
        while turns and not self._is_stopped:
            context = turns.popleft()
            before = any(member.block.live for member in context.cluster) and context.block.number + 1
            if not self._advance(context, self._fuel):
                continue
            is_stuck = self._program.plan.may_wait_for_blocks and before == context.block.number + 1
            if self._failures and (is_stuck or context.block.number > min(self._failures)):
                # Earlier blocks still finish, so that the fault reported is the first whatever the timing.
                continue
            has_room = len(turns) < _MOST_RESIDENT_THREADS // (self.prepared.geometry.cluster_threads * self._threads)
            if is_stuck and has_room and self.prepared.next_unclaimed.value < self._clusters.stop:
                turns.appendleft(self._new_context())
            turns.append(context)

    def _advance(self, context: BlockContext, fuel: int) -> bool:
        """Run for a while. Returns whether there is more to do in this context."""
        block = context.block
        block.fuel, has_clusters = fuel, block.cluster_blocks > 1
        try:
            while (reason := self._program.scheduler(has_clusters)(context.address)) != Stop.FINISHED:
                if reason == Stop.PAUSED:
                    self._budget -= fuel
                    self._check_progress(context)
                    return True
                self._attend(context.running, Stop(reason))
                context.running.block.stop = Stop.RUNNING
        except DelidError as error:
            self._failures[block.number] = error
        return False

    def _attend(self, context: BlockContext, reason: Stop) -> None:
        if reason is Stop.NEEDS_CODE:
            started = time.monotonic()
            self._program.provide(context.block.stop_site)
            self._deadline += time.monotonic() - started
            return
        context.cluster[0].block.fuel -= _FUEL // 1000
        if reason is Stop.SYSTEM_CALL:
            self._system_calls.serve(context, self.prepared.image.functions[context.block.stop_value])
        elif not any(observer.suppresses(context, reason) for observer in self._observers):
            raise self.faults.error(context, reason)

    def _check_progress(self, context: BlockContext) -> None:
        plan = self._program.plan
        waits = endless_waits(plan, context.cluster) if plan.has_phase_checks else []
        if waits and not any(observer.suppresses(context, Stop.DEADLOCK) for observer in self._observers):
            raise KernelFault(self.faults.waits_for_ever(waits))
        if time.monotonic() > self._deadline or self._budget < 0:
            site, who = self.faults.whereabouts(context)
            message = f"out of time: {who} is still running"
            remedy = "Look for a loop that never ends or a lock that is never released, or allow more time."
            raise KernelFault(self.faults.finding("timeout", site, message, None, remedy))
