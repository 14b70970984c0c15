"""A whole program as the driver loads it, whichever container it came from."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from delid.ane.descriptor.decoding import decode
from delid.ane.descriptor.hardware import BARS, FIRST_TENSOR_BAR, KERNEL_BAR
from delid.ane.descriptor.operations import Operation, kernel_of
from delid.ane.descriptor.packing import unpack_table
from delid.ane.descriptor.places import Dram, Format, Shape, Strides, dense_strides
from delid.ane.descriptor.stream import link, walk
from delid.ane.descriptor.tables import Table
from delid.ane.descriptor.task import Task
from delid.core.errors import DelidError, InputError

MOST_BUFFER_BYTES = 1 << 32
"""Offsets from a BAR have 32 bits."""


@dataclass(frozen=True)
class Tensor:
    name: str
    bar: int
    shape: tuple[int, int, int, int]
    """Batch, channels, height, width."""
    strides: tuple[int, int, int]
    """Bytes between batch items, channels and rows."""
    is_input: bool
    format: Format = Format.FP16

    @staticmethod
    def dense(
        name: str, bar: int, shape: tuple[int, int, int, int], is_input: bool, format: Format = Format.FP16
    ) -> "Tensor":
        _, item, channel, row = dense_strides(Shape(1, *shape), format)
        return Tensor(name, bar, shape, (item, channel, row), is_input, format)

    @property
    def place(self) -> Dram:
        """Where it lies when its batch axis is taken as depth."""
        return Dram(self.bar, 0, Strides(0, *self.strides), self.format)

    @property
    def size(self) -> int:
        """In bytes, with the padding of its rows."""
        axes = list(zip(self.shape, (*self.strides, self.format.size), strict=True))
        last = sum((count - 1) * stride for count, stride in axes)  # Only axes that overlap reach past their spans.
        return max(last + self.format.size, *(count * stride for count, stride in axes))


@dataclass(frozen=True)
class Image:
    stream: bytes = field(repr=False)
    first_size: int
    """Bytes of the task at the start of the stream."""
    task_count: int
    kernel: bytes = field(repr=False)
    tensors: tuple[Tensor, ...]
    buffers: Mapping[int, int]
    """The size of each scratch or tensor buffer, by BAR."""
    note: str = ""
    """The compiler's name and flags."""
    attachment: bytes = field(default=b"", repr=False)
    """What delid's compiler stores beside the tasks."""
    shell: bytes = field(default=b"", repr=False, compare=False)
    """The .hwx file that this was read from, less its tasks and kernel data. Writing puts them back into it."""

    def __post_init__(self) -> None:
        for bar, size in self.buffers.items():
            if not KERNEL_BAR < bar < BARS:
                raise InputError(f"BAR {bar} cannot hold a buffer: BARs 2 and 3 are scratch, and 4 to 31 tensors")
            if size > MOST_BUFFER_BYTES:
                raise InputError(f"the buffer in BAR {bar} has {size} bytes; the most is {MOST_BUFFER_BYTES}")
        if len({tensor.name for tensor in self.tensors}) < len(self.tensors):
            raise InputError("two tensors have the same name")
        for tensor in self.tensors:
            if tensor.bar < FIRST_TENSOR_BAR or min(tensor.shape) < 1:
                raise InputError(f"tensor {tensor.name!r} has BAR {tensor.bar} and shape {tensor.shape}")
            held = self.buffers.get(tensor.bar, 0)
            if max(tensor.size, *tensor.strides, np.prod(tensor.shape, dtype=object)) > held:
                raise InputError(f"tensor {tensor.name!r} of shape {tensor.shape} does not fit its {held}-byte buffer")

    @staticmethod
    def build(
        tasks: Sequence[Task],
        kernel: bytes,
        tensors: Iterable[Tensor],
        scratch: Mapping[int, int] | None = None,
        attachment: bytes = b"",
        note: str = "",
    ) -> "Image":
        tensors = tuple(tensors)
        buffers = {bar: size for bar, size in (scratch or {}).items() if size}
        for tensor in tensors:
            buffers[tensor.bar] = max(buffers.get(tensor.bar, 0), tensor.size, *tensor.strides)
        return Image(link(tasks), tasks[0].size if tasks else 0, len(tasks), kernel, tensors, buffers, note, attachment)

    @cached_property
    def placed_tasks(self) -> tuple[tuple[int, Task], ...]:
        """Each task with its offset in the stream."""
        return tuple(walk(self.stream, 0, self.first_size, self.task_count))

    @cached_property
    def tasks(self) -> tuple[Task, ...]:
        return tuple(task for _, task in self.placed_tasks)

    @cached_property
    def operations(self) -> tuple[Operation, ...]:
        operations = []
        for index, task in enumerate(self.tasks):
            try:
                operations.append(decode(task))
            except DelidError as error:
                raise type(error)(f"task {index}: {error}") from None
        return tuple(operations)

    @property
    def inputs(self) -> tuple[Tensor, ...]:
        """In BAR order, as are the outputs."""
        return tuple(sorted((tensor for tensor in self.tensors if tensor.is_input), key=lambda tensor: tensor.bar))

    @property
    def outputs(self) -> tuple[Tensor, ...]:
        return tuple(sorted((tensor for tensor in self.tensors if not tensor.is_input), key=lambda tensor: tensor.bar))


def read_table(image: Image, operation: Operation) -> Table | None:
    """The table that one of the image's operations applies."""
    kernel = kernel_of(operation)
    if not kernel.table or kernel.bar != KERNEL_BAR:
        return None
    return unpack_table(kernel, np.frombuffer(image.kernel, np.uint8))
