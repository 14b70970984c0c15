"""The constants of an ML Program, in the model itself or in its weight files."""

import math
import struct
from dataclasses import replace
from pathlib import Path, PurePosixPath
from typing import Any

import ml_dtypes
import numpy as np
from numpy.typing import DTypeLike

from delid.ane.frontends.coreml.tensor import Array, PartialShape, Tensor, constant
from delid.core.errors import InputError

_TYPES: dict[str, DTypeLike] = {
    "BOOL": np.bool_,
    "STRING": np.str_,
    "BFLOAT16": ml_dtypes.bfloat16,
    "FLOAT8E4M3FN": ml_dtypes.float8_e4m3fn,
    "FLOAT8E5M2": ml_dtypes.float8_e5m2,
}
_PACKED_BITS = {"UINT1": 1, "UINT2": 2, "UINT3": 3, "UINT4": 4, "UINT6": 6, "INT4": 4}

# Each entry of a weight file: a sentinel, a type, the size in bytes and where the bytes start.
_ENTRY = struct.Struct("<IIQQ")
_SENTINEL = 0xDEADBEEF


def enum_name(message: Any, field: str) -> str:
    """The name of the value that an enumerated field has."""
    number = getattr(message, field)
    value = message.DESCRIPTOR.fields_by_name[field].enum_type.values_by_number.get(number)
    return str(number if value is None else value.name)


def declared_shape(tensor_type: Any) -> PartialShape:
    return tuple(dim.constant.size if dim.HasField("constant") else None for dim in tensor_type.dimensions)


def unpack_bits(packed: Array, bits: int, count: int, order: Any = "little") -> Array:
    """`count` unsigned numbers of up to 8 bits each, from a stream of bytes."""
    packed = packed.reshape(-1).view(np.uint8)
    if packed.size * 8 < count * bits:
        raise ValueError(f"{packed.size} bytes cannot hold {count} values of {bits} bits")
    if 8 % bits == 0:
        shifts = np.arange(0, 8, bits, dtype=np.uint8)[:: 1 if order == "little" else -1]
        return np.ravel((packed[:, None] >> shifts) & np.uint8(2**bits - 1))[:count]
    rows = np.unpackbits(packed, count=count * bits, bitorder=order).reshape(count, bits)
    numbers = np.packbits(rows, axis=1, bitorder=order).reshape(count)
    return numbers if order == "little" else numbers >> (8 - bits)


class Values:
    def __init__(self, weights_folder: Path | None) -> None:
        self._folder = weights_folder
        self._files: dict[str, Array] = {}

    def read(self, value: Any) -> Tensor:
        if not value.type.HasField("tensorType"):
            raise NotImplementedError(f"it has a constant of the kind {value.type.WhichOneof('type')}")
        type_name = enum_name(value.type.tensorType, "dataType")
        shape = [size or 0 for size in declared_shape(value.type.tensorType)]
        if value.HasField("blobFileValue"):
            return _decode(self._blob(value.blobFileValue), type_name, shape)
        tensor = value.immediateValue.tensor
        field = tensor.WhichOneof("value") or "ints"
        if field == "bytes":
            return _decode(np.frombuffer(tensor.bytes.values, np.uint8), type_name, shape)
        return constant(np.array(getattr(tensor, field).values, _numpy_type(type_name)).reshape(shape))

    def _blob(self, reference: Any) -> Array:
        name = PurePosixPath(reference.fileName).name
        contents = self._file(name)
        entry = contents[reference.offset : reference.offset + _ENTRY.size]
        sentinel, _, size, start = _ENTRY.unpack(entry.tobytes()) if entry.size == _ENTRY.size else (0, 0, 0, 0)
        if sentinel != _SENTINEL or start + size > contents.size:
            raise InputError(f"the weight file {name} is truncated or damaged at byte {reference.offset}")
        return contents[start : start + size]

    def _file(self, name: str) -> Array:
        if name not in self._files:
            if self._folder is None:
                raise InputError(f"the model's weights are in {name}; give the whole .mlpackage")
            try:
                self._files[name] = np.asarray(np.memmap(self._folder / name, np.uint8, "r"))
            except (OSError, ValueError) as problem:
                raise InputError(f"the weight file {self._folder / name} is missing or empty") from problem
        return self._files[name]


def _numpy_type(type_name: str) -> np.dtype[Any]:
    return np.dtype(_TYPES.get(type_name, type_name.lower()))


def _decode(raw: Array, type_name: str, shape: list[int]) -> Tensor:
    if type_name not in _PACKED_BITS:
        array = raw.view(_numpy_type(type_name)).reshape(shape)
        return constant(array.astype(np.float32) if type_name.startswith(("BFLOAT", "FLOAT8")) else array)
    bits = _PACKED_BITS[type_name]
    numbers = unpack_bits(raw, bits, math.prod(shape)).reshape(shape)
    if type_name.startswith("INT"):
        numbers = (numbers << (8 - bits)).view(np.int8) >> (8 - bits)
    return replace(constant(numbers), bits=bits)
