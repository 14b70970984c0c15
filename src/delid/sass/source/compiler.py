from dataclasses import dataclass

from delid.core.cache import cached
from delid.core.errors import InputError
from delid.sass.toolchain import locate

DEFAULT_ARCH = "sm_86"


@dataclass
class Built:
    cubin: bytes
    symbols: dict


class CudaProgram:
    def __init__(self, text, path, arch, options):
        self.sources = {str(path): text}
        self._path, self._text = path, text
        self._options = [f"-arch={arch}", "-lineinfo", *options, *(f"-I{f}" for f in locate.include_folders())]

    def build(self, instance=None):
        def produce():
            from delid.sass.toolchain.nvrtc import compile_cuda

            done = compile_cuda(self._text, str(self._path), self._options, {}, [])
            if done.cubin is None:
                raise InputError(done.log)
            return done.cubin

        return Built(cached("nvrtc0", [str(self._path), self._text, *self._options], produce), {})
