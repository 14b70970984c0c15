"""What the driver sets up before a kernel runs: a module's globals, and the constant banks."""

import numpy as np
from numpy.typing import NDArray

from delid.core.errors import InputError
from delid.sass.abi import driver_bank
from delid.sass.code import Data, KernelCode, ModuleData
from delid.sass.emulator.constants import BANK_BYTES, USER_BANK
from delid.sass.emulator.geometry import Geometry
from delid.sass.emulator.memory import AddressSpace, Buffer, zeros
from delid.sass.emulator.state import FUNCTION_WINDOW, LOCAL_WINDOW, SHARED_WINDOW, WINDOW_BITS
from delid.sass.instruction import INSTRUCTION_BYTES
from delid.sass.names import demangled

Bytes = NDArray[np.uint8]
_WIDEST_READ = 32


class Image:
    """A module as loaded on one GPU. Its variables keep their values from launch to launch."""

    def __init__(self, module: ModuleData, memory: AddressSpace) -> None:
        self.globals = {name: memory.map(zeros(data.size), name) for name, data in module.globals.items()}
        self.functions: list[str] = []
        """Every other symbol that was asked for. Its place here gives its address."""
        self._banks = {number: _empty_bank(data) for number, data in module.constant_banks.items()}
        for each in module.constant_variables:
            # A `__constant__` variable also has a generic address.
            self.globals[each.name] = memory.map(self._banks[USER_BANK][each.offset :][: each.size], each.name)
        for name, data in module.globals.items():
            self._initialise(self.globals[name].numpy(), data)
        for number, data in module.constant_banks.items():
            self._initialise(self._banks[number], data)

    def address_of(self, symbol: str) -> int:
        if symbol in self.globals:
            return self.globals[symbol].address
        if symbol not in self.functions:
            self.functions.append(symbol)
        return (FUNCTION_WINDOW << WINDOW_BITS) + self.functions.index(symbol) * INSTRUCTION_BYTES

    def variable(self, name: str) -> Buffer:
        """A `__device__` or `__constant__` variable, by its plain or mangled name."""
        plain = {demangled(symbol): buffer for symbol, buffer in self.globals.items()}
        if name not in self.globals and name not in plain:
            raise InputError(f"the module has no variable {name!r}; it has {', '.join(plain) or 'none'}")
        return self.globals.get(name) or plain[name]

    def banks(self, code: KernelCode, geometry: Geometry, parameters: bytes) -> dict[int, Bytes]:
        layout, values = driver_bank(code.sm), _driver_values(geometry)
        first = self._bank(Data(0))
        for name, offset in layout.fields.items():
            if name in values:
                first[offset : offset + len(values[name])] = np.frombuffer(values[name], np.uint8)
        start = min((parameter.offset for parameter in code.parameters), default=0)
        first[start : start + len(parameters)] = np.frombuffer(parameters, np.uint8)
        return self._banks | {number: self._bank(data) for number, data in code.constant_banks.items()} | {0: first}

    def _bank(self, data: Data) -> Bytes:
        return self._initialise(_empty_bank(data), data)

    def _initialise(self, target: Bytes, data: Data) -> Bytes:
        target[: len(data.initial)] = np.frombuffer(data.initial, np.uint8)
        for relocation in data.relocations:
            address = (self.address_of(relocation.symbol) + relocation.addend) % (1 << 8 * relocation.size)
            target[relocation.offset :][: relocation.size] = list(address.to_bytes(relocation.size, "little"))
        return target


def _empty_bank(data: Data) -> Bytes:
    return np.zeros(max(data.size, BANK_BYTES) + _WIDEST_READ, np.uint8)


def _driver_values(geometry: Geometry) -> dict[str, bytes]:
    words = {"stack_pointer": geometry.local_bytes, "dynamic_shared_bytes": geometry.dynamic_shared_bytes}
    for axis, blocks, threads in zip("xyz", geometry.grid, geometry.block, strict=True):
        words |= {f"gridDim.{axis}": blocks, f"blockDim.{axis}": threads}
    pairs = {
        "shared_window": SHARED_WINDOW << WINDOW_BITS,
        "local_window": LOCAL_WINDOW << WINDOW_BITS,
        "global_descriptor": 0,
    }
    sized = ((words, 4), (pairs, 8))
    return {name: value.to_bytes(size, "little") for values, size in sized for name, value in values.items()}


def known_driver_words(sm: int) -> frozenset[int]:
    values = _driver_values(Geometry((1, 1, 1), (1, 1, 1), 0, 0, 0, 0))
    fields = driver_bank(sm).fields.items()
    return frozenset(offset + part for name, offset in fields for part in range(0, len(values.get(name, b"")), 4))
