"""How two programs differ: their tensors, their tasks field by field, and the data that each task loads."""

import hashlib
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from difflib import SequenceMatcher
from itertools import zip_longest
from typing import Any

import numpy as np
from numpy.typing import NDArray

from delid.ane.compiler.plan import AneStage
from delid.ane.descriptor import Convolution, Dram, Image, Operation, Task, decode, describe, kernel_of, sources_of
from delid.ane.descriptor.hardware import KERNEL_BAR
from delid.ane.descriptor.packing import unpack_table, unpack_weights
from delid.ane.engine.memory import Memory, check_size
from delid.ane.program import Program
from delid.core.errors import DelidError, InputError

_LINKS = (
    "Header.Identity.",
    "Header.Next.",
    "Header.Size.NextSize",
    "Header.Bars.TBE",
    "Header.LogEvents.",
    "Header.DebugLogEvents.",
)
"""These follow from a task's place in the stream, so an added task would change them in all the others."""
_OFFSET = re.compile(r"BaseAddr|^L2\.\w+Base\.")

Arrays = dict[str, NDArray[Any]]


@dataclass(frozen=True)
class Change:
    """A side is None where it lacks the item."""

    name: str
    before: int | str | None
    after: int | str | None


@dataclass(frozen=True)
class DataChange:
    name: str
    differing: int | None
    """None if the two have different sizes, or one is absent."""
    size: int
    largest: float | None


@dataclass(frozen=True)
class Side:
    index: int
    summary: str


@dataclass(frozen=True)
class TaskChange:
    before: Side | None
    after: Side | None
    fields: tuple[Change, ...] = ()
    data: tuple[DataChange, ...] = ()

    @property
    def is_only_moved(self) -> bool:
        """Whether it differs in nothing but offsets, as most tasks do once an earlier one takes more memory."""
        return bool(self.fields) and not self.data and all(_OFFSET.search(change.name) for change in self.fields)


@dataclass(frozen=True)
class Difference:
    tensors: tuple[Change, ...]
    tasks: tuple[TaskChange, ...]
    same_tasks: int
    host_parts_differ: bool = False
    """The names or layouts of what the host copies, or the operators that run on the CPU."""

    @property
    def identical(self) -> bool:
        return not (self.tensors or self.tasks or self.host_parts_differ)


@dataclass(frozen=True)
class _Entry:
    side: Side
    fields: dict[str, int]
    image: Image
    operation: Operation | None
    """None for a task that the engine would refuse. Its fields can still be compared."""

    def data(self) -> Arrays:
        try:
            if self.operation is not None:
                return dict(_loaded_data(self.image, self.operation))
        except DelidError:
            pass
        return {"kernel section": np.frombuffer(self.image.kernel, np.uint8)}

    def digest(self) -> bytes:
        digest = hashlib.sha256(repr(sorted(self.fields.items())).encode())
        for array in self.data().values():
            digest.update(np.ascontiguousarray(array).data)
        return digest.digest()


def compare(before: Program, after: Program) -> Difference:
    difference = compare_images(before.image, after.image)
    # Apple's programs have no host parts beyond the tensors, whose names are of no account.
    compiled_here = bool(before.operators and after.operators)
    return replace(difference, host_parts_differ=compiled_here and _host_parts(before) != _host_parts(after))


def compare_images(before: Image, after: Image) -> Difference:
    if not before.task_count and not after.task_count:
        raise InputError("neither program has a task, so there is nothing to compare")
    old, new = _entries(before), _entries(after)
    changes, same = [], 0
    for first, second in _paired(old, new):
        if first is None or second is None:
            changes.append(TaskChange(first.side if first else None, second.side if second else None))
        elif first.digest() == second.digest():
            same += 1
        else:
            fields = tuple(_changes(first.fields, second.fields))
            changes.append(
                TaskChange(first.side, second.side, fields, tuple(_data_changes(first.data(), second.data())))
            )
    tensors = tuple(_changes(_tensors(before), _tensors(after)))
    return Difference(tensors, tuple(changes), same)


def _host_parts(program: Program) -> list[object]:
    return [(stage.writes, stage.reads) if isinstance(stage, AneStage) else stage for stage in program.stages]


def _entries(image: Image) -> list[_Entry]:
    return [_entry(image, index, task) for index, task in enumerate(image.tasks)]


def _entry(image: Image, index: int, task: Task) -> _Entry:
    # A register that a task does not write counts as zero.
    fields = {name: value for name, value in task.fields().items() if value and not name.startswith(_LINKS)}
    try:
        operation = decode(task)
    except DelidError as error:
        return _Entry(Side(index, str(error)), fields, image, None)
    return _Entry(Side(index, describe(operation)), fields, image, operation)


def _paired(old: Sequence[_Entry], new: Sequence[_Entry]) -> Iterator[tuple[_Entry | None, _Entry | None]]:
    """Tasks pair by what they do, less where their tensors lie, and between such pairs in order."""
    jobs = ([entry.side.summary.rpartition(";")[0] for entry in entries] for entries in (old, new))
    for _, *bounds in SequenceMatcher(None, next(jobs), next(jobs), autojunk=False).get_opcodes():
        yield from zip_longest(old[bounds[0] : bounds[1]], new[bounds[2] : bounds[3]])


def _loaded_data(image: Image, operation: Operation) -> Iterator[tuple[str, NDArray[Any]]]:
    section, kernel = np.frombuffer(image.kernel, np.uint8), kernel_of(operation)
    if kernel.bar == KERNEL_BAR and kernel.table:
        yield "table", np.frombuffer(unpack_table(kernel, section).to_bytes(), np.float16)
    if kernel.bar == KERNEL_BAR and kernel.weights and isinstance(operation, Convolution):
        out = operation.out
        check_size(out._replace(depth=1, height=1, width=operation.products))
        weights = unpack_weights(kernel, section, out.groups, out.channels, operation.products)
        parts = {"weights": weights.values, "biases": weights.bias, "scales": weights.scale}
        yield from ((name, array) for name, array in parts.items() if array is not None)
    for number, (place, shape) in enumerate(sources_of(operation), start=1):
        if isinstance(place, Dram) and place.bar == KERNEL_BAR:
            yield f"constant source {number}", Memory({KERNEL_BAR: section}).read(place, shape)


def _tensors(image: Image) -> dict[str, str]:
    return {
        f"{'input' if tensor.is_input else 'output'} in BAR {tensor.bar}": (
            f"{'×'.join(map(str, tensor.shape))} {tensor.format.name.lower()}, strides {tensor.strides}"
        )
        for tensor in image.tensors
    }


def _changes(before: dict[str, Any], after: dict[str, Any]) -> Iterator[Change]:
    for name, value in (before | after).items():
        absent = 0 if isinstance(value, int) else None
        if before.get(name) != after.get(name):
            yield Change(name, before.get(name, absent), after.get(name, absent))


def _data_changes(before: Arrays, after: Arrays) -> Iterator[DataChange]:
    for name, either in (before | after).items():
        old, new = before.get(name), after.get(name)
        if old is None or new is None or (old.shape, old.dtype) != (new.shape, new.dtype):
            yield DataChange(name, None, either.size, None)
        elif (differs := old.view(f"u{old.itemsize}") != new.view(f"u{new.itemsize}")).any():
            with np.errstate(invalid="ignore"):
                largest = np.abs(old[differs].astype(np.float64) - new[differs]).max()
            yield DataChange(name, int(differs.sum()), old.size, float(largest))
