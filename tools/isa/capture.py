"""Record the kernel launches of this process through CUPTI: cubin, parameters, and buffers before and after.

Each buffer must be an allocation of its own, so switch off the memory pools of PyTorch and CuPy.
"""

import ctypes
import hashlib
import json
import lzma
import struct
import traceback
from contextlib import contextmanager
from ctypes import POINTER, byref, c_char_p, c_size_t, c_uint32, c_uint64, c_void_p

import numpy as np

_DRIVER_DOMAIN, _RESOURCE_DOMAIN, _MODULE_LOADED = 1, 3, 6
_LAUNCHES, _CONFIGURED_LAUNCHES = (307, 442), (652, 653)
_MAX_BYTES = 1 << 20


def _structure(**fields):
    return type("Structure", (ctypes.Structure,), {"_fields_": list(fields.items())})


_Shape = c_uint32 * 7  # the grid, the block and the dynamic shared bytes
_Call = _structure(site=c_uint32, function=c_char_p, parameters=c_void_p, result=c_void_p, symbol=c_char_p)
_Launch = _structure(function=c_void_p, shape=_Shape, stream=c_void_p, arguments=POINTER(c_void_p))
_ConfiguredLaunch = _structure(shape=POINTER(_Shape), function=c_void_p, arguments=POINTER(c_void_p))
_Module = _structure(number=c_uint32, size=c_size_t, cubin=c_void_p)
_Resource = _structure(context=c_void_p, handle=c_void_p, module=POINTER(_Module))
_Callback = ctypes.CFUNCTYPE(None, c_void_p, c_uint32, c_uint32, c_void_p)


class Recorder:
    """Make it before any kernel is loaded."""

    def __init__(self, folder):
        (folder / "cubins").mkdir(parents=True, exist_ok=True)
        self._folder, self._cubins, self._name, self._symbols, self._launch = folder, [], None, [], None
        self._driver, cupti = ctypes.CDLL("libcuda.so.1"), ctypes.CDLL("libcupti.so.13")
        self._callback, subscriber = _Callback(self._notice), c_void_p()
        assert cupti.cuptiSubscribe(byref(subscriber), self._callback, None) == 0
        cupti.cuptiEnableCallback(1, subscriber, _RESOURCE_DOMAIN, _MODULE_LOADED)
        for call in (*_LAUNCHES, *_CONFIGURED_LAUNCHES):
            cupti.cuptiEnableCallback(1, subscriber, _DRIVER_DOMAIN, call)

    @contextmanager
    def recording(self, name):
        """Kernels that have been recorded already are left out."""
        self._name, self._count = name, 0
        try:
            yield
        finally:
            self._name = None

    def _notice(self, _, domain, event, data):
        try:
            if domain == _RESOURCE_DOMAIN:
                module = _Resource.from_address(data).module.contents
                self._cubins.append(ctypes.string_at(module.cubin, module.size))
            elif self._name:
                call = _Call.from_address(data)
                self._after(call.symbol) if call.site else self._before(event, call.parameters)
        except Exception:
            traceback.print_exc()

    def _before(self, event, parameters):
        launch = (_Launch if event in _LAUNCHES else _ConfiguredLaunch).from_address(parameters)
        shape = list(launch.shape if event in _LAUNCHES else launch.shape.contents)
        self._launch, allocations = None, {}
        self._driver.cuCtxSynchronize()
        sizes = list(self._parameter_sizes(c_void_p(launch.function))) if launch.arguments else []
        raw = [ctypes.string_at(launch.arguments[index], size) for index, size in enumerate(sizes)]
        arguments = [self._argument(each, allocations) for each in raw]
        if allocations and sum(size for _, size in allocations) <= _MAX_BYTES:
            description = {"grid": shape[:3], "block": shape[3:6], "shared": shape[6], "args": arguments}
            self._launch = description, {name: (place, self._read(*place)) for place, name in allocations.items()}

    def _parameter_sizes(self, function):
        offset, size = c_size_t(), c_size_t()
        for query in (self._driver.cuFuncGetParamInfo, self._driver.cuKernelGetParamInfo):
            index = 0
            while query(function, c_size_t(index), byref(offset), byref(size)) == 0:
                yield size.value
                index += 1
            if index:
                return

    def _argument(self, raw, allocations):
        data, pointers, base, size = bytearray(raw), [], c_uint64(), c_size_t()
        for at in range(0, len(raw) - 7, 8):
            (address,) = struct.unpack_from("<Q", raw, at)
            if address >> 32 and self._driver.cuMemGetAddressRange_v2(byref(base), byref(size), c_uint64(address)) == 0:
                name = allocations.setdefault((base.value, size.value), f"m{len(allocations)}")
                pointers.append({"at": at, "buffer": name, "offset": address - base.value})
                data[at : at + 8] = bytes(8)
        return {"hex": data.hex(), "pointers": pointers}

    def _read(self, address, size):
        data = np.empty(size, np.uint8)
        assert self._driver.cuMemcpyDtoH_v2(c_void_p(data.ctypes.data), c_uint64(address), c_size_t(size)) == 0
        return data

    def _after(self, symbol):
        if self._launch is None:
            return
        (description, buffers), self._launch = self._launch, None
        holders = {cubin for cubin in self._cubins if b".text." + symbol + b"\0" in cubin}
        if len(holders) != 1:
            # CuPy and Triton give different kernels one name, and a launch does not say which cubin it is from.
            return
        (cubin,) = holders
        path = f"cubins/{hashlib.sha256(cubin).hexdigest()[:12]}.cubin.xz"
        if (path, symbol) in self._symbols:
            return
        self._symbols.append((path, symbol))
        self._driver.cuCtxSynchronize()
        arrays = {f"before_{name}": before for name, (_, before) in buffers.items()}
        for name, (place, before) in buffers.items():
            if not np.array_equal(after := self._read(*place), before):
                arrays[f"after_{name}"] = after
        self._count += 1
        stem = self._folder / f"{self._name}_{self._count}"
        np.savez_compressed(stem, **arrays)
        description |= {"kernel": symbol.decode(), "cubin": path, "counters": {}}
        stem.with_suffix(".json").write_text(json.dumps(description) + "\n")
        if not (self._folder / path).exists():
            (self._folder / path).write_bytes(lzma.compress(cubin, preset=2))
