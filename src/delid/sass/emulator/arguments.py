"""Turning a launch's arguments into the bytes of the kernel's parameters."""

import re
from collections.abc import Callable, Sequence
from typing import Any

import ml_dtypes
import numpy as np
from numpy.typing import NDArray

from delid.core.errors import InputError
from delid.sass.code import KernelCode, Parameter
from delid.sass.emulator.memory import AddressSpace, Buffer

_POINTER_BYTES = 8
_FLOATS: dict[str, np.dtype[Any]] = {
    "float": np.dtype(np.float32),
    "double": np.dtype(np.float64),
    **dict.fromkeys(("half", "__half"), np.dtype(np.float16)),
    **dict.fromkeys(("nv_bfloat16", "__nv_bfloat16"), np.dtype(ml_dtypes.bfloat16)),
}
_INTEGER = re.compile(r"((unsigned|signed|long|short|char|int|bool|u?int\d+_t|s?size_t|ptrdiff_t) ?)+")
_INTEGER_BITS = {"char": 8, "bool": 8, "short": 16, "long": 64, "_t": 64}


def bare_type(parameter: Parameter) -> str:
    return " ".join(re.sub(r"\b(const|volatile|__restrict__|__restrict|std::)\s*", "", parameter.type or "").split())


def is_pointer(parameter: Parameter) -> bool | None:
    """None where the file does not say."""
    type = bare_type(parameter)
    if type.endswith("*"):
        return True
    return False if parameter.size != _POINTER_BYTES or type in _FLOATS or _INTEGER.fullmatch(type) else None


def element_type(parameter: Parameter) -> np.dtype[Any] | None:
    """What a pointer points to, if that is a plain number."""
    type = bare_type(parameter).removesuffix("*").strip()
    if type in _FLOATS:
        return _FLOATS[type]
    if not _INTEGER.fullmatch(type):
        return None
    sized = re.search(r"int(\d+)_t", type)
    bits = int(sized[1]) if sized else next((bits for word, bits in _INTEGER_BITS.items() if word in type), 32)
    return np.dtype(f"{'uint' if type.startswith(('u', 'size_t', 'bool')) else 'int'}{bits}")


def label(parameter: Parameter, position: int) -> str:
    return parameter.name or f"argument {position + 1}"


def signature(code: KernelCode) -> str:
    described = [f"{each.type or f'<{each.size} bytes>'} {each.name or ''}".strip() for each in code.parameters]
    return f"{code.name}({', '.join(described)})"


def as_array(value: Any) -> NDArray[Any] | None:
    """The same memory as a NumPy array, for an array of NumPy's or anything with DLPack."""
    if isinstance(value, np.ndarray):
        return value
    if not hasattr(value, "__dlpack__"):
        return None
    if type(value).__module__.split(".")[0] == "torch":
        value = value.detach()
        narrow = getattr(ml_dtypes, str(value.dtype).removeprefix("torch."), None)
        if narrow is not None and value.device.type == "cpu":
            # NumPy takes no bfloat16 or float8 through DLPack.
            import torch

            bits = np.from_dlpack(value.view(torch.int16 if value.element_size() == 2 else torch.int8))
            return np.asarray(bits.view(narrow))
    try:
        return np.from_dlpack(value)
    except (BufferError, RuntimeError, TypeError, ValueError) as error:
        raise InputError(f"cannot use this {type(value).__name__}; it must be in the CPU's memory: {error}") from None


def pack(
    code: KernelCode, arguments: Sequence[Any], memory: AddressSpace, lend: Callable[[NDArray[Any], str], Buffer]
) -> tuple[bytes, dict[int, str]]:
    """The parameter block, and the name of each buffer in it by address. `lend` gives an array an address."""
    parameters = code.parameters
    if len(arguments) != len(parameters):
        inferred = " (as inferred from the listing)" if code.from_listing else ""
        raise InputError(f"{signature(code)}{inferred} takes {len(parameters)} arguments, but got {len(arguments)}")
    start = min((parameter.offset for parameter in parameters), default=0)
    block = bytearray(max((parameter.offset + parameter.size - start for parameter in parameters), default=0))
    names = {}
    for position, (parameter, argument) in enumerate(zip(parameters, arguments, strict=True)):
        name = label(parameter, position)
        try:
            if (array := as_array(argument)) is not None:
                argument = array[()] if array.ndim == 0 and not is_pointer(parameter) else lend(array, name)
            raw = _pointer(parameter, argument, memory) if isinstance(argument, Buffer) else _value(parameter, argument)
            if len(raw) != parameter.size:
                raise InputError(f"it takes {parameter.size} bytes, but the {type(argument).__name__} has {len(raw)}")
        except InputError as error:
            raise InputError(f"{name} of {signature(code)}: {error}") from None
        if isinstance(argument, Buffer):
            names[argument.address] = name
        block[parameter.offset - start : parameter.offset - start + len(raw)] = raw
    return bytes(block), names


def _pointer(parameter: Parameter, buffer: Buffer, memory: AddressSpace) -> bytes:
    if not memory.holds(buffer):
        raise InputError("the buffer was freed, or belongs to another Gpu")
    if is_pointer(parameter) is False:
        raise InputError("it is not a pointer, but got an array")
    dtype, wanted = buffer.numpy().dtype, element_type(parameter)
    if wanted is not None and _is_mistaken(dtype, wanted):
        raise InputError(f"it points to {wanted}, but the array holds {dtype}; convert it, or pass a view of its bytes")
    return buffer.address.to_bytes(_POINTER_BYTES, "little")


def _is_mistaken(given: np.dtype[Any], wanted: np.dtype[Any]) -> bool:
    """Arrays are often reinterpreted on purpose, so this catches only slips such as NumPy's 64-bit defaults."""
    if given in _FLOATS.values() and wanted in _FLOATS.values():
        return given != wanted
    return given == np.int64 and wanted.itemsize in (2, 4)


def _value(parameter: Parameter, argument: Any) -> bytes:
    """A Python number takes the parameter's type; where that is unknown, its own kind at the parameter's size."""
    type, size = bare_type(parameter), parameter.size
    if isinstance(argument, bytes | bytearray | memoryview):
        return bytes(argument)
    if argument is None and is_pointer(parameter) is not False:
        return bytes(_POINTER_BYTES)
    is_known = type in _FLOATS or bool(_INTEGER.fullmatch(type))
    if isinstance(argument, np.generic):
        if not is_known or isinstance(argument, np.void):
            return argument.tobytes()
        argument = argument.item()
    if not isinstance(argument, int | float):
        raise InputError(f"expected an array, a buffer, a number or bytes, not {argument.__class__.__name__}")
    if type in _FLOATS or (isinstance(argument, float) and not is_known and not is_pointer(parameter)):
        dtype = _FLOATS.get(type, f"f{size if size in (2, 4) else 8}")
        with np.errstate(over="ignore"):
            return np.array(float(argument)).astype(dtype).tobytes()
    if isinstance(argument, float):
        raise InputError(f"it is not a float, but got {argument}")
    if not -(1 << 8 * size - 1) <= argument < 1 << 8 * size:
        raise InputError(f"{argument} does not fit in {size} bytes")
    return (argument % (1 << 8 * size)).to_bytes(size, "little")
