"""Launch recordings again on a GPU, for NVIDIA's tools to watch: python -m tools.units.launcher REPEATS FILE.json..."""

import ctypes
import json
import struct
import sys
from ctypes import byref, c_size_t, c_uint32, c_uint64, c_void_p
from functools import cache, cached_property
from pathlib import Path

import numpy as np

from delid.sass.recording import cuda
from delid.sass.recording.stored import read_cubin, words_of

_MOST_DYNAMIC_SHARED, _LARGE_CLUSTERS, _CLUSTER_DIMENSION = 8, 14, 4
_FIRST_COPY_BYTES = 1 << 20
_cubin = cache(read_cubin)


class Stored:
    """A recording. If it has `sizes`, it keeps only the start of each buffer, which is tiled to fill it."""

    def __init__(self, path):
        self.path, self.name, self.fields = path, path.stem, json.loads(path.read_text())

    @property
    def cubin(self):
        return _cubin(self.path.parent / self.fields["cubin"])

    @cached_property
    def contents(self):
        with np.load(self.path.with_suffix(".npz")) as stored:
            return {key.removeprefix("before_"): stored[key] for key in stored if key.startswith("before_")}

    @property
    def sizes(self):
        return self.fields.get("sizes") or {name: data.size for name, data in self.contents.items()}

    def moved(self, name, addresses):
        """A buffer's contents, with its pointers leading to these addresses."""
        data = self.contents[name].copy()
        for target, old in self.fields.get("addresses", {}).items():
            offsets = words_of(self.contents[name]) - np.uint64(old)
            words_of(data)[offsets < self.sizes[target]] = offsets[offsets < self.sizes[target]] + addresses[target]
        return data

    def arguments(self, addresses):
        for argument in self.fields["args"]:
            raw = bytearray.fromhex(argument["hex"])
            for pointer in argument["pointers"]:
                struct.pack_into("<Q", raw, pointer["at"], addresses[pointer["buffer"]] + pointer["offset"])
            yield bytes(raw)


def stored_in(folder):
    return [Stored(path) for path in sorted(folder.glob("*.json"))]


def amend(path, **fields):
    path.write_text(json.dumps(json.loads(path.read_text()) | fields) + "\n")


def command_for(launches, repeats=1):
    """It prints each one's name before it runs."""
    return [sys.executable, "-m", "tools.units.launcher", str(repeats), *(each.path for each in launches)]


class Launcher:
    def __init__(self):
        self.driver, context = cuda.Driver(), c_void_p()
        self.call, self.modules = self.driver._call, {}
        self.call("cuDevicePrimaryCtxRetain", byref(context), 0)
        self.call("cuCtxSetCurrent", context)

    def module(self, launch):
        if (name := launch.fields["cubin"]) not in self.modules:
            self.modules[name] = c_void_p()
            self.call("cuModuleLoadData", byref(self.modules[name]), launch.cubin)
        return self.modules[name]

    def function(self, launch):
        function = c_void_p()
        self.call("cuModuleGetFunction", byref(function), self.module(launch), launch.fields["kernel"].encode())
        self.call("cuFuncSetAttribute", function, _MOST_DYNAMIC_SHARED, launch.fields["shared"])
        self.call("cuFuncSetAttribute", function, _LARGE_CLUSTERS, 1)
        return function

    def allocate(self, size):
        self.call("cuMemAlloc_v2", byref(address := c_uint64()), c_size_t(size))
        return address.value

    def fill(self, address, size, data):
        """With copies alone, since a kernel would be watched too."""
        start = np.resize(data, filled := min(size, max(len(data), _FIRST_COPY_BYTES)))
        self.call("cuMemcpyHtoD_v2", c_uint64(address), c_void_p(start.ctypes.data), c_size_t(filled))
        while filled < size:
            count = c_size_t(min(filled, size - filled))
            self.call("cuMemcpyDtoD_v2", c_uint64(address + filled), c_uint64(address), count)
            filled *= 2

    def run(self, launch, repeats):
        fields, function, variables = launch.fields, self.function(launch), launch.fields.get("variables", {})
        own = {name: self.allocate(size) for name, size in launch.sizes.items() if name not in variables}
        module = self.module(launch).value
        addresses = own | {name: self.driver.variable(module, symbol).address for name, symbol in variables.items()}
        arguments = [ctypes.create_string_buffer(raw) for raw in launch.arguments(addresses)]
        pointers = (c_void_p * len(arguments))(*map(ctypes.addressof, arguments))
        cluster = cuda._Attribute(_CLUSTER_DIMENSION, 0, (c_uint32 * 16)(*fields.get("cluster", ())))
        shape = cuda._Shape(*fields["grid"], *fields["block"], fields["shared"])
        configuration = cuda._Configuration(shape, None, ctypes.pointer(cluster), "cluster" in fields)
        for _ in range(repeats):
            for name, size in launch.sizes.items():
                self.fill(addresses[name], size, launch.moved(name, addresses))
            self.call("cuLaunchKernelEx", byref(configuration), function, pointers, None)
            self.driver.synchronize()
        for address in own.values():
            self.call("cuMemFree_v2", c_uint64(address))


if __name__ == "__main__":
    launcher = Launcher()
    for path in map(Path, sys.argv[2:]):
        print(f"launching {path.stem}", flush=True)
        launcher.run(Stored(path), int(sys.argv[1]))
