"""The driver. It knows no operators: it maps buffers, fills a queue's slot, and rings TM_PUSH."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from delid.ane.descriptor import Dram, Image, Shape, Tensor
from delid.ane.descriptor.hardware import BARS, KERNEL_BAR, TASK_BAR
from delid.ane.descriptor.packing import Bytes
from delid.ane.engine import task_manager as tm
from delid.ane.engine.memory import view_of
from delid.ane.engine.probe import Probe, TaskTrace
from delid.core.errors import InputError

DEFAULT_QUEUE = 4
"""The only one that the Linux driver uses."""

Trace = tuple[TaskTrace, ...]


class Loaded:
    """A program with its buffers. Each run sees what earlier runs left in them."""

    def __init__(self, image: Image) -> None:
        self.image = image
        self.buffers: dict[int, Bytes] = {bar: np.zeros(size, np.uint8) for bar, size in image.buffers.items()}
        self.buffers[TASK_BAR] = np.frombuffer(image.stream, np.uint8)
        self.buffers[KERNEL_BAR] = np.frombuffer(image.kernel, np.uint8)

    def buffer(self, bar: int) -> Bytes:
        if bar not in self.buffers:
            raise InputError(f"BAR {bar} has no buffer")
        return self.buffers[bar]

    def view(self, place: Dram, shape: Shape) -> NDArray[Any]:
        return view_of(self.buffer(place.bar), place, shape)

    def write(self, name: str, values: ArrayLike) -> None:
        tensor, array = self._tensor(name), np.asarray(values)
        if array.shape != tensor.shape:
            raise InputError(f"{name!r} has shape {tensor.shape}, but the array has {array.shape}")
        with np.errstate(over="ignore"):
            self.view(tensor.place, Shape(1, *tensor.shape))[0] = array

    def read(self, name: str) -> NDArray[Any]:
        tensor = self._tensor(name)
        return np.array(self.view(tensor.place, Shape(1, *tensor.shape))[0], order="C")

    def _tensor(self, name: str) -> Tensor:
        for tensor in self.image.tensors:
            if tensor.name == name:
                return tensor
        names = ", ".join(repr(tensor.name) for tensor in self.image.tensors)
        raise InputError(f"the program has no tensor {name!r}; it has {names}")


@dataclass(eq=False)
class Job:
    queue: int
    addresses: dict[int, int]
    """Where each BAR's buffer is mapped while the job is queued."""
    observer: tm.Observer
    done: bool = False


class Driver:
    """One driver has one engine, and belongs to one thread at a time."""

    def __init__(self) -> None:
        self._space = tm.AddressSpace()
        self._device = tm.TaskManager(self._space)
        self._jobs: dict[int, Job] = {}
        self._device.write(tm.TM_ENABLE, tm.ENABLED)
        for queue, priority in enumerate(tm.PRIORITIES):
            self._device.write(tm.queue_base(queue) + tm.TQ_PRIORITY, priority)

    def load(self, image: Image) -> Loaded:
        return Loaded(image)

    def run(
        self,
        program: Loaded,
        tasks: range | None = None,
        probe: Probe | None = None,
        on_task: Callable[[TaskTrace], object] | None = None,
    ) -> Trace:
        return self.wait(self.submit(program, tasks, probe, on_task))

    def submit(
        self,
        program: Loaded,
        tasks: range | None = None,
        probe: Probe | None = None,
        on_task: Callable[[TaskTrace], object] | None = None,
        queue: int = DEFAULT_QUEUE,
    ) -> Job:
        """Queue consecutive tasks, or all. If both slots of the queue are taken, first wait for one."""
        if queue not in range(len(tm.PRIORITIES)):
            raise InputError(f"there is no queue {queue}; they are numbered 0 to {len(tm.PRIORITIES) - 1}")
        offset, info = _entry(program.image, range(program.image.task_count) if tasks is None else tasks)
        while not self._device.read(tm.queue_base(queue) + tm.TQ_FREE):
            self._poll()
        job = Job(queue, self._map(program), tm.Observer(probe or Probe(), on_task))
        network = next(number for number in range(1, 256) if number not in self._jobs)
        self._jobs[network], self._device.observers[network] = job, job.observer
        self._push(job, network, job.addresses[TASK_BAR] + offset, info)
        return job

    def wait(self, job: Job) -> Trace:
        while not job.done:
            if job not in self._jobs.values():
                raise InputError("the job was submitted to another driver")
            self._poll()
        if job.observer.error:
            raise job.observer.error
        return tuple(job.observer.trace)

    def _map(self, program: Loaded) -> dict[int, int]:
        addresses: dict[int, int] = {}
        try:
            for bar, buffer in program.buffers.items():
                addresses[bar] = self._space.map(buffer)
        except BaseException:
            self._unmap(addresses)
            raise
        return addresses

    def _unmap(self, addresses: dict[int, int]) -> None:
        for address in addresses.values():
            self._space.unmap(address)

    def _push(self, job: Job, network: int, address: int, info: int) -> None:
        device, base = self._device, tm.queue_base(job.queue)
        slot = next(slot for slot in tm.SLOTS if not tm.SLOT_FILLED.get(device.read(base + slot.identity)))
        device.write(base + tm.TQ_STATUS, 1)
        for bar in range(BARS):
            device.write(base + slot.bars + 4 * bar, job.addresses.get(bar, 0))
        device.write(base + slot.size, info & tm.INFO_LAST_WORD.mask)
        device.write(base + slot.address, address)
        device.write(base + slot.identity, tm.SLOT_NETWORK.put(tm.SLOT_FILLED.mask, network))
        device.write(tm.TM_ADDR, address)
        device.write(tm.TM_INFO, info)
        device.write(tm.TM_PUSH, tm.PUSH_QUEUE.put(device.read(base + tm.TQ_PRIORITY), job.queue))

    def _poll(self) -> None:
        try:
            self._device.read(tm.TM_STATUS)
        finally:
            for _ in range(self._device.read(tm.TM_EVENT_COUNT)):
                self._retire(self._jobs.pop(tm.EVENT_NETWORK.get(self._device.read(tm.TM_EVENT_INFO))))

    def _retire(self, job: Job) -> None:
        job.done = True
        self._unmap(job.addresses)
        if all(other.queue != job.queue for other in self._jobs.values()):
            self._device.write(tm.queue_base(job.queue) + tm.TQ_STATUS, 0)


def _entry(image: Image, tasks: range) -> tuple[int, int]:
    """The offset of the first task, and the value for TM_INFO."""
    if not tasks:
        return 0, 0
    if tasks.step != 1 or tasks.start < 0 or tasks.stop > image.task_count:
        raise InputError(f"{tasks} is not a run of the program's {image.task_count} tasks")
    offset, first = image.placed_tasks[tasks.start]
    return offset, tm.INFO_LAST_WORD.put(tm.INFO_COUNT.put(0, len(tasks)), first.size // 4 - 1)
