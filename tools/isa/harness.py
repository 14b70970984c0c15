"""Run one instruction, given by its encoding, on rows of register values.

nvcc compiles a kernel that loads and stores a row. Its code is then rewritten around the instruction.
"""

import numpy as np

from delid.sass.binary.elf import Elf
from tools.isa import encoding
from tools.isa.encoding import OFFSET, A, B, C, D, patient, with_fields
from tools.units import device

FIRST_REGISTER, ROW_WORDS = 16, 12
"""A row holds R16 to R27: pairs for a, b, c and d, then the predicates as bits of R24."""
REGISTERS = {A: 16, B: 18, C: 20, D: 22}
PREDICATES = 24
_R2P, _P2R, _ZERO = 0x804, 0x803, 255
_MASK = (32, 32)
# The instruction signals no scoreboard, as that may hang one of fixed latency. This many stalls outlast any.
_STALLS = 24

_TEMPLATE = """
extern "C" __global__ void row(uint4* rows) {
    uint4* own = rows + 3 * (blockIdx.x * 32 + threadIdx.x);
    uint4 held[24];
    for (int i = 0; i < 24; i++) held[i] = own[i];
    for (int i = 0; i < 24; i++) own[i] = held[23 - i];
}
"""


class Harness:
    def __init__(self, sm):
        self._cubin = device.compile_cubin(_TEMPLATE, f"sm_{sm}")
        elf = Elf(self._cubin)
        code, self._start = elf.data_named(".text.row"), elf.by_name[".text.row"].offset
        words = [int.from_bytes(code[at : at + 16], "little") for at in range(0, len(code), 16)]
        texts = encoding.disassemble(words, sm)
        load, store, self._exit = (
            next(word for word in words if texts[word].startswith(name)) for name in ("LDG", "STG", "EXIT")
        )
        self._prologue, self._room = words[: words.index(load)], len(words)
        address = encoding.field(load, A)
        assert address < FIRST_REGISTER - 1, "the template keeps its address in a register of the row"
        quarters = [(FIRST_REGISTER + 4 * index, {A: address, OFFSET: 16 * index}) for index in range(ROW_WORDS // 4)]
        self._loads = [patient(with_fields(load, {D: first, **at}), signals=0) for first, at in quarters]
        self._stores = [patient(with_fields(store, {B: first, **at})) for first, at in quarters]

    def cubin(self, word):
        before = [*self._loads, patient(with_fields(_R2P, {A: PREDICATES, _MASK: 0x7F}))]
        after = [patient(with_fields(_P2R, {D: PREDICATES, A: _ZERO, _MASK: 0x7F})), *self._stores]
        stalls = [patient(encoding.NOP)] * _STALLS
        words = [*self._prologue, *stalls[:1], *before, word, *stalls, *after, patient(self._exit)]
        assert len(words) <= self._room, "the template is too short"
        code = encoding.to_bytes(words)
        return self._cubin[: self._start] + code + self._cubin[self._start + len(code) :]

    def run(self, word, rows):
        """The rows as the instruction leaves them. Their number is a multiple of 32."""
        kernel = device.load_kernel(self.cubin(word), "row")
        return device.launch(kernel, (len(rows) // 32,), (32,), [np.ascontiguousarray(rows)])[0]
