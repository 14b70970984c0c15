"""A kernel with its launch and arguments, wherever they came from."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from delid.sass.code import KernelCode
from delid.sass.emulator.device import Device, Options
from delid.sass.emulator.observers import Observers
from delid.sass.emulator.results import Outcome
from delid.sass.emulator.runtime.geometry import Dimensions
from delid.sass.emulator.runtime.heap import DEFAULT_HEAP_BYTES
from delid.sass.emulator.runtime.memory import Buffer
from delid.sass.emulator.runtime.tensor_maps import TensorMap
from delid.sass.names import demangled

_POINTER_BYTES = 8


class Pointer(NamedTuple):
    """The address of a byte in one of a launch's arrays."""

    array: str
    offset: int = 0


class Structure(NamedTuple):
    """A parameter with pointers among its bytes. The fields are by offset, and later ones overwrite earlier ones."""

    size: int
    fields: Mapping[int, bytes | Pointer]


class Interior(NamedTuple):
    """A pointer to so many bytes into an array."""

    array: NDArray[Any]
    offset: int


class Fields(NamedTuple):
    """A structure's bytes, and by offset the arrays that its pointers lead to."""

    content: bytes
    arrays: Mapping[int, NDArray[Any]]


def separated(values: Mapping[str, Any]) -> tuple[dict[str, Any], dict[str, NDArray[Any]]]:
    """A launch's `arguments` and `memory`, from values among which are `Interior` and `Fields`."""
    arguments, memory = dict(values), {}
    for name, value in values.items():
        if isinstance(value, Interior):
            arguments[name], memory[name] = Pointer(name, value.offset), value.array
        elif isinstance(value, Fields):
            memory |= {f"{name}@{offset}": array for offset, array in value.arrays.items()}
            pointers = {offset: Pointer(f"{name}@{offset}") for offset in value.arrays}
            plain = {at: value.content[at : at + 1] for at in range(len(value.content)) if at not in pointers}
            arguments[name] = Structure(len(value.content), {**plain, **pointers})
    return arguments, memory


@dataclass(frozen=True)
class KernelLaunch:
    code: KernelCode
    grid: tuple[int, ...]
    block: tuple[int, ...]
    arguments: Mapping[str, Any]
    """By name, in the kernel's order: what `Gpu.launch` takes, a `Pointer` or a `Structure`."""
    shared: int = 0
    memory: Mapping[str, NDArray[Any]] = field(default_factory=dict)
    """The arrays that only a `Pointer` leads to."""
    variables: Mapping[str, bytes] = field(default_factory=dict)
    """What `__device__` and `__constant__` variables hold at the start, if not their initial values."""
    heap: int = DEFAULT_HEAP_BYTES
    timeout: float | None = None
    only_block: tuple[int, ...] | None = None
    origin: str = ""
    """For reports: where the launch came from, unless the user spelled it out."""
    cluster: tuple[int, ...] | None = None
    pointers: Mapping[Pointer, Pointer] = field(default_factory=dict)
    """The addresses that lie in arrays and variables at the start, by their places."""
    budget: int | None = None
    """Like `timeout`, but in regions of code run, which is the same on any machine."""

    @property
    def arrays(self) -> dict[str, NDArray[Any]]:
        """All the memory that the kernel is given. A run updates it in place."""
        given = {name: it.array if isinstance(it, TensorMap) else it for name, it in self.arguments.items()}
        return {name: value for name, value in given.items() if _is_array(value)} | dict(self.memory)

    def copy(self) -> Self:
        """With arrays of its own."""
        copies = {id(array): array.copy() for array in self.arrays.values()}
        arguments = {name: copies.get(id(value), value) for name, value in self.arguments.items()}
        arguments |= self._maps_of({name: copies[id(array)] for name, array in self.arrays.items()})
        return replace(self, arguments=arguments, memory={name: copies[id(it)] for name, it in self.memory.items()})

    def _maps_of(self, tensors: Mapping[str, Any]) -> dict[str, TensorMap]:
        """Its tensor maps, of other memory."""
        maps = {name: value for name, value in self.arguments.items() if isinstance(value, TensorMap)}
        return {name: replace(map, tensor=tensors[name]) for name, map in maps.items()}

    def with_code(self, code: KernelCode) -> Self:
        """For another build. That may leave out variables that it does not use, or have them in another namespace."""
        own = [*code.module.globals, *(each.name for each in code.module.constant_variables)]
        by_plain_name = {_plain_name(each): each for each in own}
        names = {name: name for name in self.arrays}
        names |= {name: found for name in self.variables if (found := by_plain_name.get(_plain_name(name)))}
        names |= {name: name for name in own}
        pointers = {
            Pointer(names[place.array], place.offset): Pointer(names[target.array], target.offset)
            for place, target in self.pointers.items()
            if place.array in names and target.array in names
        }
        variables = {names[name]: content for name, content in self.variables.items() if name in names}
        return replace(self, code=code, variables=variables, pointers=pointers)

    def untyped(self) -> Self:
        """With bare addresses, for a kernel whose pointers may be to other types than the arrays hold."""
        arguments = {name: Pointer(name) if _is_array(value) else value for name, value in self.arguments.items()}
        return replace(self, arguments=arguments, memory=self.arrays)

    def place(self) -> "PlacedLaunch":
        """On a GPU of its own."""
        device, buffers = Device(self.heap), dict[int, Buffer]()
        for name, array in self.arrays.items():
            if id(array) not in buffers:
                buffers[id(array)] = device.memory.map(array, name)
        for name, content in self.variables.items():
            device.image(self.code).variable(name).numpy()[: len(content)] = np.frombuffer(content, np.uint8)
        placed = PlacedLaunch(self, device, {name: buffers[id(array)] for name, array in self.arrays.items()})
        for (name, offset), target in self.pointers.items():
            address = np.frombuffer(placed._resolved(target), np.uint8)
            placed.buffer(name).numpy().reshape(-1).view(np.uint8)[offset:][:_POINTER_BYTES] = address
        return placed

    def run(self, observers: Observers, thread: Dimensions = 0, deterministic: bool = False) -> Outcome:
        """`thread` is the one to trace."""
        return self.place().run(observers, thread, deterministic)


class PlacedLaunch(NamedTuple):
    """A launch whose arrays have addresses."""

    launch: KernelLaunch
    device: Device
    buffers: Mapping[str, Buffer]

    @property
    def arguments(self) -> list[Any]:
        """As `Device.launch` takes them."""
        given = {**self.launch.arguments, **self.launch._maps_of(self.buffers)}.items()
        return [self.buffers[name] if _is_array(value) else self._resolved(value) for name, value in given]

    def run(self, observers: Observers, thread: Dimensions = 0, deterministic: bool = False) -> Outcome:
        launch = self.launch
        options = Options(
            observers, launch.only_block, thread, deterministic, launch.timeout, launch.cluster, launch.budget
        )
        return self.device.launch(launch.code, launch.grid, launch.block, self.arguments, launch.shared, options)

    def buffer(self, name: str) -> Buffer:
        """Of an array, or else of a variable."""
        return self.buffers.get(name) or self.device.image(self.launch.code).variable(name)

    def _resolved(self, value: Any) -> Any:
        if isinstance(value, Pointer):
            return (self.buffer(value.array).address + value.offset).to_bytes(_POINTER_BYTES, "little")
        if not isinstance(value, Structure):
            return value
        packed = bytearray(value.size)
        for offset, piece in value.fields.items():
            raw = self._resolved(piece)
            packed[offset : offset + len(raw)] = raw
        return bytes(packed)


def _is_array(value: object) -> bool:
    return isinstance(value, np.ndarray) and value.ndim > 0


def _plain_name(symbol: str) -> str:
    return demangled(symbol).rpartition("::")[2]
