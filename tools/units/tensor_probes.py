"""One small kernel for each matrix instruction form, and seeded operands for it.

A block is one trial. It loads its registers from `in[trial][register][thread]`, runs the
instruction and stores the result registers likewise, so no fragment layout is assumed here.
"""

import zlib
from dataclasses import dataclass
from itertools import product

import numpy as np

from tools.units.operands import FLOATS, Style, width, words

SHARED_WORDS = 8192
STYLES = tuple(Style)

KERNEL = """
extern "C" __global__ void {name}(const unsigned* in, const unsigned* image,
                                  const unsigned long long* control, unsigned* out) {{
  in += blockIdx.x * {inputs} * {threads} + threadIdx.x;
  out += blockIdx.x * {outputs} * {threads} + threadIdx.x;
  unsigned r[{inputs}];
  #pragma unroll
  for (int i = 0; i < {inputs}; ++i) r[i] = in[i * {threads}];
  {body}
  #pragma unroll
  for (int i = 0; i < {outputs}; ++i) out[i * {threads}] = r[i];
}}
"""
MOVE = """__shared__ uint4 rows[32];
  rows[threadIdx.x] = make_uint4(r[3], r[2], r[1], r[0]);
  __syncwarp();
  unsigned row = __cvta_generic_to_shared(rows + r[4]);
  asm volatile("{text}" : "+r"(r[0]), "+r"(r[1]), "+r"(r[2]), "+r"(r[3]) : "r"(row) : "memory");
  __syncwarp();
  if ({stored}) {{ uint4 v = rows[threadIdx.x]; r[0] = v.x; r[1] = v.y; r[2] = v.z; r[3] = v.w; }}"""
FILL_SHARED = f"""__shared__ __align__(1024) unsigned tile[{SHARED_WORDS}];
  for (int i = threadIdx.x; i < {SHARED_WORDS}; i += blockDim.x)
    tile[i] = image[blockIdx.x * {SHARED_WORDS} + i];
  asm volatile("fence.proxy.async;" ::: "memory");
  __syncthreads();
  unsigned long long base = __cvta_generic_to_shared(tile) >> 4;
  control += blockIdx.x * 3;
  """


@dataclass(frozen=True)
class Probe:
    """Registers are numbered accumulator first, then A, B and the sparse metadata."""

    m: int
    n: int
    k: int
    a: str
    b: str
    c: str
    suffix: str = ""
    selector: int | None = None  # which threads hold the metadata, if A is sparse

    threads = 32

    @property
    def shape(self):
        return f"m{self.m}n{self.n}k{self.k}"

    @property
    def sparse(self):
        return self.selector is not None

    @property
    def name(self):
        parts = [self.shape, self.a, self.b, self.c, *self.suffix.split(".")[1:], *self.traits()]
        return "_".join(parts + [f"sp{self.selector}"] * self.sparse)

    def traits(self):
        return []

    def register_counts(self):
        """Of C, A and B."""
        bits = (
            self.m * self.n * width(self.c),
            self.m * self.k * width(self.a) // (1 + self.sparse),
            self.k * self.n * width(self.b),
        )
        return tuple(count // (32 * self.threads) for count in bits)

    def source(self):
        counts = self.register_counts()
        sizes = {"inputs": sum(counts) + 1, "outputs": counts[0], "threads": self.threads}
        return KERNEL.format(name=self.name, body=self.body(), **sizes)

    def body(self):
        raise NotImplementedError

    def arguments(self, trials):
        """The kernel's four arrays. A trial's operands do not depend on how many there are."""
        seed = zlib.crc32(self.name.encode())
        rows = [self.trial(np.random.RandomState([seed, t]), t) for t in range(trials)]
        out = np.zeros((trials, self.register_counts()[0], self.threads), np.uint32)
        return [*(np.array(column, order="C") for column in zip(*rows, strict=True)), out]

    def trial(self, random, index):
        return self.registers(random, index), np.zeros(1, np.uint32), np.zeros(1, np.uint64)

    def style(self, index):
        return STYLES[index % len(STYLES)]

    def registers(self, random, index):
        style = self.style(index)
        kinds = zip((self.c, self.a, self.b), self.register_counts(), "cab", strict=True)
        parts = [
            words(random, kind, count * self.threads, style, role).reshape(self.threads, count).T
            for kind, count, role in kinds
            if count
        ]
        positions = [0b0100, 0b1110]
        if self.a != "tf32":
            positions += [0b1000, 0b1100, 0b1001, 0b1101]
        metadata = (random.choice(positions, (self.threads, 8)) << np.arange(0, 32, 4)).sum(axis=1)
        return np.vstack([*parts, metadata.astype(np.uint32)])

    def operand_lists(self):
        """The PTX vectors of C, A and B, then the metadata operands."""
        c, a, b = self.register_counts()
        spans = (range(c), range(c, c + a), range(c + a, c + a + b))
        vectors = ["{" + ", ".join(f"%{i}" for i in span) + "}" for span in spans]
        return *vectors, f", %{c + a + b}, {self.selector}" if self.sparse else ""

    def assembly(self, text, extra_inputs=""):
        c, a, b = self.register_counts()
        updated = ", ".join(f'"+r"(r[{i}])' for i in range(c))
        read = ", ".join(f'"r"(r[{i}])' for i in range(c, c + a + b + 1))
        return f'asm volatile("{text}" : {updated} : {read}{extra_inputs} : "memory");'


@dataclass(frozen=True)
class WarpProbe(Probe):
    def body(self):
        c, a, b, metadata = self.operand_lists()
        opcode = "mma.sp::ordered_metadata" if self.sparse else "mma"
        types = f"{self.c}.{self.a}.{self.b}.{self.c}{self.suffix}"
        return self.assembly(f"{opcode}.sync.aligned.{self.shape}.row.col.{types} {c}, {a}, {b}, {c}{metadata};")


@dataclass(frozen=True)
class DoubleProbe(Probe):
    def body(self):
        c, a, b = (count // 2 for count in self.register_counts())
        spans = (range(c), range(c, c + a), range(c + a, c + a + b))
        dc, da, db = ("{" + ", ".join(f"d{i}" for i in span) + "}" for span in spans)
        pairs = [f"{{%{2 * i}, %{2 * i + 1}}}" for i in range(c + a + b)]
        join = "".join(f"mov.b64 d{i}, {pair}; " for i, pair in enumerate(pairs))
        split = "".join(f"mov.b64 {pair}, d{i}; " for i, pair in enumerate(pairs[:c]))
        mma = f"mma.sync.aligned.{self.shape}.row.col.f64.f64.f64.f64{self.suffix}"
        return self.assembly(f"{{.reg .f64 d<{len(pairs)}>; {join}{mma} {dc}, {da}, {db}, {dc}; {split}}}")


@dataclass(frozen=True)
class GroupProbe(Probe):
    """A wgmma. Flags: `ra` (A in registers), `na`, `nb` (negated), `ta`, `tb` (transposed)."""

    flags: str = ""

    threads = 128

    def traits(self):
        return self.flags.split()

    def register_counts(self):
        c, a, _ = super().register_counts()
        return c, a if "ra" in self.flags else 0, 0

    def body(self):
        c, a, _, metadata = self.operand_lists()
        first = sum(self.register_counts()) + 1
        a = a if "ra" in self.flags else f"%{first}"
        opcode = f"wgmma.mma_async{'.sp' * self.sparse}.sync.aligned.{self.shape}"
        text = (
            f"{{.reg .pred p; setp.ne.u64 p, %{first + 2}, 0; wgmma.fence.sync.aligned; "
            f"{opcode}.{self.c}.{self.a}.{self.b}{self.suffix} "
            f"{c}, {a}, %{first + 1}{metadata}, p{self._immediates()}; "
            "wgmma.commit_group.sync.aligned; wgmma.wait_group.sync.aligned 0;}"
        )
        controls = ', "l"(control[0] + base), "l"(control[1] + base), "l"(control[2])'
        return FILL_SHARED + self.assembly(text, controls)

    def _immediates(self):
        values = []
        if self.a in FLOATS:
            values += [-1 if flag in self.flags else 1 for flag in ("na", "nb")]
        if self.a in ("f16", "bf16"):
            transposable = ("tb",) if "ra" in self.flags else ("ta", "tb")
            values += [int(flag in self.flags) for flag in transposable]
        return "".join(f", {value}" for value in values)

    def trial(self, random, index):
        image = words(random, self.b, SHARED_WORDS, self.style(index), "b")
        accumulate = index % 7 != 6
        control = [self._descriptor(random, index), self._descriptor(random, index), accumulate]
        return self.registers(random, index), image, np.uint64(control)

    def _descriptor(self, random, index):
        """A third are aligned as compilers make them, a third not, and a third add a base offset."""
        grain = 8 if index % 3 == 0 else 1
        longest = 1536 // (max(self.m, self.n) // 8 + 4)
        leading, stride = (int(n) * grain for n in random.randint(1, longest // grain + 1, 2))
        start = int(random.randint(4)) * 64 + int(random.randint(4) * 2 if grain > 1 else random.randint(64))
        base_offset = int(random.randint(8)) if index % 3 == 2 else 0
        return start | leading << 16 | stride << 32 | base_offset << 49 | int(random.randint(4)) << 62


@dataclass(frozen=True)
class QuadProbe(Probe):
    """Volta's m8n8k4, four products a warp. Hopper emulates it, so only exact sums say anything of the real one."""

    def register_counts(self):
        return width(self.c) // 4, 2, 2

    def style(self, index):
        return Style.WHOLE_NUMBERS

    def body(self):
        c, a, b, _ = self.operand_lists()
        return self.assembly(f"mma.sync.aligned.m8n8k4{self.suffix}.{self.c}.f16.f16.{self.c} {c}, {a}, {b}, {c};")


@dataclass(frozen=True)
class MoveProbe:
    """An ldmatrix, stmatrix or movmatrix. Registers 0 to 3 hold the matrices, and register 4 picks each lane's row."""

    opcode: str
    count: int
    transposed: bool

    threads = 32

    @property
    def name(self):
        return f"{self.opcode}_x{self.count}{'_trans' * self.transposed}"

    def source(self):
        registers = ", ".join(f"%{i}" for i in range(self.count))
        shape = f"{self.opcode}.sync.aligned.m8n8"
        in_shared = f"{shape}.x{self.count}{'.trans' * self.transposed}.shared.b16"
        text = {
            "ldmatrix": f"{in_shared} {{{registers}}}, [%4];",
            "stmatrix": f"{in_shared} [%4], {{{registers}}};",
            "movmatrix": f"{shape}.trans.b16 %0, %1;",
        }[self.opcode]
        body = MOVE.format(text=text, stored="true" if self.opcode == "stmatrix" else "false")
        return KERNEL.format(name=self.name, body=body, inputs=5, outputs=4, threads=self.threads)

    def arguments(self, trials):
        randoms = [np.random.RandomState(trial) for trial in range(trials)]
        registers = [np.vstack([r.randint(0, 1 << 32, (4, 32), np.uint32), r.permutation(32)]) for r in randoms]
        unused = np.zeros(1, np.uint32), np.zeros(1, np.uint64)
        return [np.uint32(registers), *unused, np.zeros((trials, 4, self.threads), np.uint32)]


def _other_probes():
    for layouts, accumulator in product([".row.col", ".col.row"], ("f32", "f16")):
        yield QuadProbe(8, 8, 4, "f16", "f16", accumulator, layouts)
    for opcode, count, transposed in product(("ldmatrix", "stmatrix"), (1, 2, 4), (False, True)):
        yield MoveProbe(opcode, count, transposed)
    yield MoveProbe("movmatrix", 1, True)


def _warp_probes():
    floats = [("f16", "f32", 16), ("f16", "f16", 16), ("bf16", "f32", 16), ("tf32", "f32", 8)]
    for kind, accumulator, k in floats:
        yield WarpProbe(16, 8, k // 2, kind, kind, accumulator)
        yield WarpProbe(16, 8, k, kind, kind, accumulator)
        for depth, selector in ((k, 0), (k, 3), (2 * k, 0), (2 * k, 1)):
            yield WarpProbe(16, 8, depth, kind, kind, accumulator, selector=selector)
    for (signed, unsigned, k), m in product([("s8", "u8", 16), ("s4", "u4", 32)], (8, 16)):
        yield WarpProbe(m, 8, k, signed, unsigned, "s32")
        yield WarpProbe(m, 8, k * m // 8, unsigned, signed, "s32", ".satfinite")
        yield WarpProbe(m, 8, k * m // 8, signed, signed, "s32")
    for k, selector in ((32, 0), (32, 1), (64, 0)):
        yield WarpProbe(16, 8, k, "s8", "u8", "s32", selector=selector)
        yield WarpProbe(16, 8, 2 * k, "s4", "u4", "s32", selector=selector)
    for (m, k), operation in product([(8, 128), (16, 128), (16, 256)], ("and", "xor")):
        yield WarpProbe(m, 8, k, "b1", "b1", "s32", f".{operation}.popc")
    for m, k, rounding in [(8, 4, ""), (16, 4, ""), (16, 8, ""), (16, 16, "")]:
        yield DoubleProbe(m, 8, k, "f64", "f64", "f64", rounding)
    for rounding in (".rz", ".rm", ".rp"):
        yield DoubleProbe(8, 8, 4, "f64", "f64", "f64", rounding)
    yield WarpProbe(16, 8, 32, "e4m3", "e5m2", "f32")


def _group_probes():
    for flags in ("", "ta", "tb", "na", "ra", "ra tb na", "ra nb"):
        yield GroupProbe(64, 16, 16, "f16", "f16", "f32", flags=flags)
    yield GroupProbe(64, 24, 16, "f16", "f16", "f16", flags="ra")
    yield GroupProbe(64, 8, 16, "bf16", "bf16", "f32", flags="ra")
    yield GroupProbe(64, 136, 16, "bf16", "bf16", "f32", flags="ta tb nb")
    yield GroupProbe(64, 256, 16, "f16", "f16", "f16")
    for flags in ("", "ra na"):
        yield GroupProbe(64, 16, 8, "tf32", "tf32", "f32", flags=flags)
    for a, b, c, flags in [
        ("e4m3", "e4m3", "f32", ""),
        ("e4m3", "e5m2", "f32", "ra"),
        ("e5m2", "e4m3", "f32", "ra nb"),
        ("e5m2", "e5m2", "f16", "ra"),
        ("e4m3", "e4m3", "f16", "na"),
        ("s8", "s8", "s32", ""),
        ("u8", "s8", "s32", "ra"),
    ]:
        yield GroupProbe(64, 16, 32, a, b, c, flags=flags)
    yield GroupProbe(64, 16, 32, "s8", "u8", "s32", ".satfinite")
    yield GroupProbe(64, 16, 256, "b1", "b1", "s32", ".and.popc")
    yield GroupProbe(64, 16, 256, "b1", "b1", "s32", ".and.popc", flags="ra")
    for k, kind, selector, flags in [
        (32, "f16", 0, ""),
        (32, "bf16", 1, "ra"),
        (32, "f16", 1, "ta tb"),
        (16, "tf32", 1, ""),
        (64, "e4m3", 0, "ra"),
    ]:
        yield GroupProbe(64, 16, k, kind, kind, "f32", selector=selector, flags=flags)
    yield GroupProbe(64, 16, 64, "s8", "s8", "s32", selector=0)


PROBES = {probe.name: probe for probe in (*_warp_probes(), *_group_probes(), *_other_probes())}
