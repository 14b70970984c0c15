"""Each kind of file that delid reads: a sound sample, how to damage it, and the commands that read it.

Whatever the bytes, a command must give a result or a DelidError.
"""

import contextlib
import io
import json
import os
import shutil
import struct
import subprocess
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cache
from pathlib import Path
from random import Random
from unittest.mock import patch

import mutators
import numpy as np
import onnx
import typer

from delid import DelidError, ane, sass
from delid.ane.chips import load_chip
from delid.ane.descriptor.containers import read_image
from delid.ane.descriptor.hwx_writer import write_hwx
from delid.ane.timing.decoders import read_config
from delid.cli.commands import app
from delid.cli.sass.values import bind
from delid.core import cache as disk_cache
from delid.sass.diff.baseline import read_baseline
from delid.sass.loading import cubins
from delid.sass.source.compiler import CudaProgram
from delid.sass.source.kernels import declared_kernels
from delid.sass.source.launches import launches_in
from delid.sass.toolchain import binutils, locate

ROOT = Path(__file__).parents[2]
EXAMPLES, RELEASED = ROOT / "examples", ROOT / "tests/released/0.1"
PTX = """.version 8.0
.target sm_80
.address_size 64
.visible .entry answer(.param .u64 out) {
    .reg .b64 %rd<2>;
    ld.param.u64 %rd1, [out];
    st.global.u32 [%rd1], 42;
    ret;
}
"""
HEADER = """#pragma once
#define KERNEL(name) extern "C" __global__ void name
#define OTHER "value.h"
#include OTHER
template <int N> __device__ float scaled(float x) { return N * x; }
inline void on_the_host() { std::cout << "host"; }
"""


@dataclass
class Reader:
    mutators: dict[str, Callable]
    """By the file that it damages. One is chosen for each input."""
    uses: list[str | Callable]
    """Command lines or functions, with `{}` for the file. One is chosen for each input."""
    patched: Callable = contextlib.nullcontext
    sound: dict[str, bytes] = field(init=False)

    def __post_init__(self):
        self.sound = {name: Path(name).read_bytes() for name in self.mutators}

    def use(self, use, name):
        with self.patched(), contextlib.redirect_stdout(io.StringIO()), contextlib.redirect_stderr(io.StringIO()):
            if callable(use):
                use(name)
            else:
                _command().main(use.format(name).split(), standalone_mode=False)

    def damaged(self, seed):
        """The file, its new bytes, and the use that they are put to."""
        random = Random(seed)
        name = random.choice(list(self.mutators))
        data = self.sound[name]
        for _ in range(random.choice([1, 1, 1, 2, 3])):
            data = self.mutators[name](data, random)
        return name, data, random.choice(self.uses)

    def is_read(self, seed):
        """False if the damaged file is refused."""
        name, data, use = self.damaged(seed)
        Path(name).write_bytes(data)
        try:
            self.use(use, name)
        except DelidError:
            return False
        finally:
            Path(name).write_bytes(self.sound[name])
        return True


_command = cache(lambda: typer.main.get_command(app))
READERS = {}
"""Each makes its files in the working folder."""


def reader(make):
    READERS[make.__name__] = make


def _copied(*paths):
    return [os.path.basename(shutil.copy(path, ".")) for path in paths]


def _cubin(path, *options):
    return CudaProgram(path.read_text(), path, "sm_86", options).build().cubin


def _load_all(name):
    return [kernel.code for kernel in sass.load(name)]


@reader
def listing():
    relu = binutils.disassemble(_cubin(EXAMPLES / "reduce.cu"))
    code = sass.load(EXAMPLES / "relu.cu").kernel().code
    rows = [f'"0x7f{each.address:010x}","{each.text}","1"' for each in code.instructions[:16]]
    encoded = [
        f"/*{each.address:04x}*/ {each.text} ; /* {each.encoding % 2**64:#018x} */\n/* {each.encoding >> 64:#018x} */"
        for each in code.instructions[:16]
    ]
    texts = {
        "nvdisasm.sass": relu,
        "cuobjdump.txt": "\n".join(["code for sm_86", f"Function : {code.symbol}", *encoded]),
        "profile.csv": "\n".join(['"Kernel Name","relu(const float*, float*, int)"', '"Address","Source","N"', *rows]),
        "note.md": f"# A note\n\nIt has `EXIT`.\n\n```\n{(EXAMPLES / 'relu.sass').read_text()}```\n",
    }
    for name, text in texts.items():
        Path(name).write_text(text)
    Path("utf16.sass").write_text(texts["note.md"], "utf-16")
    _copied(EXAMPLES / "relu.sass")
    verbs = ["explain {} -o out.html", "explain {} --json", "check {} --json", "perf {} --json", "lift {}"]
    damage = dict.fromkeys(texts, mutators.text) | {"utf16.sass": mutators.raw}
    return Reader(damage, [*verbs, "diff relu.sass {} --json", *[_load_all] * 12])


@reader
def source():
    shutil.copytree(ROOT / "tests/sass/kernels/program", ".", dirs_exist_ok=True)
    Path("value.h").write_text(HEADER)
    Path("k.cu").write_text('#include "value.h"\nKERNEL(k)(float* y, int n) { y[n] = scaled<3>(y[0]); }\n')

    def build(name):
        texts = {name: Path(name).read_text(errors="replace")}
        declared_kernels(texts), launches_in(texts)
        with patch.dict(os.environ, DELID_CUDA_COMPILER="nvrtc"):
            sass.load("k.cu" if name in ("k.cu", "value.h") else "main.cu")

    return Reader(dict.fromkeys(["k.cu", "value.h", "main.cu", "common.h"], mutators.text), [build])


@reader
def ptx():
    Path("k.ptx").write_text(PTX)
    return Reader({"k.ptx": mutators.text}, [sass.load])


@reader
def cubin():
    """With the sound file's disassembly, which saves half a second and lets more damage through."""
    content = _cubin(ROOT / "tests/sass/kernels/linked.cu", "-rdc=true")
    Path("k.cubin").write_bytes(content)
    text = binutils.disassemble(content)
    return Reader({"k.cubin": mutators.raw}, [_load_all], lambda: patch.object(cubins, "disassemble", lambda *_: text))


@reader
def cubin_through_nvdisasm():
    Path("k.cubin").write_bytes(_cubin(EXAMPLES / "relu.cu"))
    run = "run {} --grid 1 --block 32 -a zeros:8 -a zeros:8 -a 8 --timeout 2 --json"
    return Reader({"k.cubin": mutators.raw}, ["explain {} --json", run])


@reader
def fat_binary():
    Path("k.cubin").write_bytes(_cubin(EXAMPLES / "relu.cu"))
    Path("k.ptx").write_text(PTX)
    images = ["--image3=kind=elf,sm=86,file=k.cubin", "--image3=kind=ptx,sm=80,file=k.ptx"]
    subprocess.run([locate.program("fatbinary"), "--create=k.fatbin", "-64", *images], check=True)
    return Reader({"k.fatbin": mutators.raw}, [sass.load, lambda name: sass.load(name, "sm_89")])


@reader
def baseline():
    _copied(RELEASED / "baseline.json", RELEASED / "relu.sass")
    Path("changed.sass").write_text(Path("relu.sass").read_text().replace("FMNMX.FTZ", "FMNMX"))
    uses = ["diff relu.sass --json", "diff changed.sass -o out.md", "diff relu.sass -k kernel --update"]
    return Reader(
        {"baseline.json": mutators.json_value},
        [*(f"{use} --baseline {{}}" for use in uses), *[lambda name: read_baseline(Path(name))] * 3],
    )


@reader
def recording():
    shutil.copytree(ROOT / "tests/released/0.2/recordings", ".", dirs_exist_ok=True)
    damage = {
        "gather_1.json": mutators.json_value,
        "gather_1.npz": mutators.zip_member(lambda _: mutators.npy),
        json.loads(Path("gather_1.json").read_text())["cubin"]: mutators.raw,
    }
    return Reader(damage, ["run gather_1.json --timeout 1", "run . -k gather --timeout 1 --json"])


@reader
def kernel_arguments():
    np.save("x.npy", np.ones(8, np.float32))
    arrays = {"x": np.ones(8, np.float32), "y": np.zeros(8, np.float32), "n": 8, "grid": [1], "block": 32, "shared": 0}
    np.savez("launch.npz", **arrays)
    np.savez_compressed("packed.npz", **arrays)
    Path("k.cubin").write_bytes(_cubin(EXAMPLES / "relu.cu"))
    code = sass.load("k.cubin").kernel().code

    def run(name):
        given = f"--input {name}" if name.endswith("z") else f"--grid 1 --block 32 -a {name} -a zeros:8 -a 8"
        _command().main(f"run k.cubin {given} --timeout 2 --json".split(), standalone_mode=False)

    def read(name):
        bind(code, [f"{name}:x" if name.endswith("z") else name, "null", "0"], {})

    archives = dict.fromkeys(["launch.npz", "packed.npz"], mutators.zip_member(lambda _: mutators.npy))
    return Reader({"x.npy": mutators.npy, **archives}, [run, read, read, read])


@reader
def model_inputs():
    _copied(RELEASED / "fallback.hwx", RELEASED / "fallback_inputs.npz", EXAMPLES / "ane/fallback.onnx")
    uses = ["run fallback.hwx --input {} --json", "check fallback.onnx --input {} --json"]
    return Reader({"fallback_inputs.npz": mutators.zip_member(lambda _: mutators.npy)}, uses)


_MODEL_USES = [
    "run {} --json",
    "explain {} --json",
    "perf {} --json",
    "check {} --json",
    "compile {} -o out.hwx --json",
]


@reader
def onnx_model():
    names = _copied(*(EXAMPLES / f"ane/{name}.onnx" for name in ("cnn", "fallback", "rmsnorm", "softplus_cliff")))
    external = {"save_as_external_data": True, "location": "weights.bin", "size_threshold": 64}
    onnx.save(onnx.load("cnn.onnx"), "external.onnx", **external)
    return Reader(dict.fromkeys([*names, "external.onnx"], mutators.protobuf(onnx.ModelProto)), _MODEL_USES)


@reader
def core_ml_package():
    import coremltools as ct

    mb, weights = ct.converters.mil.Builder, np.random.default_rng(0).standard_normal

    @mb.program(input_specs=[mb.TensorSpec((1, 3, 8, 8))], opset_version=ct.target.iOS17)
    def program(x):
        x = mb.conv(x=x, weight=weights((4, 3, 3, 3), np.float32), pad_type="same")
        x = mb.max_pool(x=mb.gelu(x=x), kernel_sizes=[2, 2], strides=[2, 2], pad_type="valid")
        x = mb.layer_norm(x=mb.reshape(x=mb.transpose(x=x, perm=[0, 2, 3, 1]), shape=[4, 16]), axes=[-1])
        return mb.softmax(x=mb.linear(x=x, weight=weights((5, 16), np.float32)))

    ct.convert(program, minimum_deployment_target=ct.target.iOS17, skip_model_load=True).save("m.mlpackage")
    # What differs from one conversion to the next would make a seed mean another input.
    inside = "m.mlpackage/Data/com.apple.CoreML"
    spec = ct.proto.Model_pb2.Model.FromString(Path(f"{inside}/model.mlmodel").read_bytes())
    spec.description.ClearField("metadata")
    Path(f"{inside}/model.mlmodel").write_bytes(spec.SerializeToString(deterministic=True))
    manifest = {"rootModelIdentifier": "a", "itemInfoEntries": {"a": {"path": "com.apple.CoreML/model.mlmodel"}}}
    Path("m.mlpackage/Manifest.json").write_text(json.dumps(manifest))
    damage = {
        "m.mlpackage/Manifest.json": mutators.json_value,
        f"{inside}/model.mlmodel": mutators.protobuf(type(spec)),
        f"{inside}/weights/weight.bin": mutators.raw,
    }
    return Reader(damage, [use.format("m.mlpackage") for use in _MODEL_USES])


@reader
def core_ml_network():
    import coremltools as ct

    array, weights = ct.models.datatypes.Array, np.random.default_rng(0).standard_normal
    builder = ct.models.neural_network.NeuralNetworkBuilder([("x", array(3, 8, 8))], [("y", array(5))])
    builder.add_convolution(
        "a", 3, 4, 3, 3, 1, 1, "same", 1, weights((3, 3, 3, 4)), weights(4), True, False, None, "x", "a"
    )
    builder.add_activation("b", "RELU", "a", "b")
    builder.add_pooling("c", 2, 2, 2, 2, "AVERAGE", "VALID", "b", "c")
    builder.add_flatten("d", 0, "c", "d")
    builder.add_inner_product("y", weights((5, 64)), weights(5), 64, 5, True, "d", "y")
    Path("m.mlmodel").write_bytes(builder.spec.SerializeToString(deterministic=True))
    return Reader({"m.mlmodel": mutators.protobuf(type(builder.spec))}, _MODEL_USES)


@reader
def pytorch_program():
    import torch

    torch.manual_seed(0)
    torch.export.save(torch.export.export(torch.nn.Linear(4, 2), (torch.zeros(1, 4),)), "m.pt2")
    by_name = mutators.zip_member(lambda name: mutators.json_value if name.endswith(".json") else mutators.raw)
    return Reader({"m.pt2": by_name}, ["run {} --json"])


_PROGRAM_USES = ["run {} --json", "explain {} --json", "perf {} --json", "diff {} sound.hwx --json", ane.load, ane.load]


@reader
def program():
    """Ours, one with no plan as Apple's are, and the Linux driver's container."""
    _copied(RELEASED / "fallback.hwx")
    shutil.copy("fallback.hwx", "sound.hwx")
    image = replace(read_image("fallback.hwx"), attachment=b"")
    Path("bare.hwx").write_bytes(write_hwx(image))
    tensors = sorted(image.tensors, key=lambda tensor: tensor.bar)
    pages, layouts = [int(bar in image.buffers) for bar in range(32)], [0] * 192
    for tensor in tensors:
        layouts[6 * tensor.bar : 6 * tensor.bar + 6] = *tensor.shape, *tensor.strides[1:]
    payload = image.stream + bytes(-len(image.stream) % 16) + image.kernel
    sizes = len(payload), image.first_size, image.task_count, len(image.stream), len(image.kernel)
    header = struct.pack("<QIIQQII32I192Q", *sizes, len(image.inputs), len(image.outputs), *pages, *layouts)
    Path("driver.ane").write_bytes(header.ljust(0x1000, b"\0") + payload)
    return Reader(dict.fromkeys(["fallback.hwx", "bare.hwx", "driver.ane"], mutators.raw), _PROGRAM_USES)


@reader
def program_plan():
    _copied(RELEASED / "fallback.hwx")
    shutil.copy("fallback.hwx", "sound.hwx")
    graph = mutators.protobuf(onnx.ModelProto)
    in_plan = mutators.zip_member(lambda name: mutators.json_value if name.endswith(".json") else graph)

    def mutate(data, random):
        Path("draft.hwx").write_bytes(data)
        image = read_image("draft.hwx")
        return write_hwx(replace(image, attachment=in_plan(image.attachment, random)))

    return Reader({"fallback.hwx": mutate}, _PROGRAM_USES)


@reader
def chip():
    names = _copied(RELEASED / "chip.toml", ROOT / "src/delid/ane/chips/m1.toml", ROOT / "src/delid/ane/chips/m4.toml")
    _copied(EXAMPLES / "llama-1b/config.json", EXAMPLES / "ane/cnn.onnx", RELEASED / "fallback.hwx")
    uses = ["perf config.json -o out.md", "perf fallback.hwx -o out.html", "run cnn.onnx --json"]
    return Reader(dict.fromkeys(names, mutators.text), [*(f"{use} --chip {{}}" for use in uses), load_chip])


@reader
def gpu():
    names = _copied(ROOT / "tests/released/0.2/gpu.toml", ROOT / "src/delid/sass/perf/gpus/h100.toml")
    _copied(EXAMPLES / "relu.cu")
    launch = "--arch sm_86 --grid 2 --block 32 -a ones:64 -a ones:64 -a 64"
    return Reader(dict.fromkeys(names, mutators.text), [f"perf relu.cu --gpu {{}} {launch} -o out.html"])


@reader
def lookup_table():
    more = 'symmetry = "odd"\nlimits = [-3.5, inf]\nbeyond = [0, 1]\nleft = [0.5, 1]\nright = [1, 0]\n'
    Path("table.toml").write_text((ROOT / "tests/released/0.2/table.toml").read_text() + more)
    uses = ["run {} -o out.html", "run {} --json", "explain {} -o out.html", "perf {} --json"]
    return Reader({"table.toml": mutators.text}, uses)


@reader
def configuration():
    config = json.loads((EXAMPLES / "llama-1b/config.json").read_text())
    more = {"num_local_experts": 8, "num_experts_per_tok": 2, "sliding_window": 4096, "head_dim": 64}
    Path("dense.json").write_text(json.dumps(config))
    Path("experts.json").write_text(json.dumps({"text_config": config | more | {"tie_word_embeddings": True}}))
    uses = ["perf {} --target 20 -o out.html", *["perf {} --json", read_config] * 4]
    return Reader(dict.fromkeys(["dense.json", "experts.json"], mutators.json_value), uses)


@reader
def cache_entry():
    def own_cache():
        return patch.dict(os.environ, DELID_CACHE_DIR="cache")

    def look_up(name):
        assert disk_cache.cached("section", ["key"], lambda: b"content") == b"content"

    with own_cache():
        look_up(None)
    return Reader({str(next(Path("cache/section").iterdir())): mutators.raw}, [look_up], own_cache)
