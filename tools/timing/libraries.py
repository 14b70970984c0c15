"""Record libraries' launches of real size: python -m tools.timing.libraries FOLDER LIBRARY [SHARD/OF]

LIBRARY is aten, inductor, triton or cutlass. The launches hold other projects' machine code, and stay out of the
repository. A name is LIBRARY_FAMILY_VERSION_SIZE.
"""

import sys
from functools import partial
from itertools import islice, product
from pathlib import Path

from delid.sass.recording.cuda import Driver
from delid.sass.recording.recorder import Recorder
from tools.hopper.libraries import cutlass_workloads, descriptor_workloads
from tools.timing.launches import SAMPLE_BYTES
from tools.units.launcher import amend


class _Sampling(Driver):
    def __init__(self):
        super().__init__()
        self.sizes = {}

    def read(self, allocation):
        self.sizes[allocation.address] = allocation.size
        return super().read(allocation._replace(size=min(allocation.size, SAMPLE_BYTES)))


def operators(torch):
    nn = torch.nn.functional

    def images(x):
        return x.view(-1, 32, 64, 64)

    def heads(x):
        return x.half().view(-1, 8, 1024, 64)

    return {
        "add": lambda x, y: x + y,
        "bias": lambda x, y: x + y[0],
        "silu": lambda x, y: nn.silu(x) * y,
        "power": lambda x, y: x.abs().pow(y),
        "lgamma": lambda x, y: x.lgamma(),
        "where": lambda x, y: torch.where(x > 0, x, y),
        "double": lambda x, y: x.double().exp(),
        "dropout": lambda x, y: nn.dropout(x, 0.3),
        "softmax": lambda x, y: x.softmax(1),
        "softmaxcolumns": lambda x, y: x.softmax(0),
        "logsoftmax": lambda x, y: x.view(-1, 32768).log_softmax(1),
        "layernorm": lambda x, y: nn.layer_norm(x, x.shape[1:], y[0], y[1]),
        "rmsnorm": lambda x, y: nn.rms_norm(x, x.shape[1:], y[0]),
        "groupnorm": lambda x, y: nn.group_norm(images(x), 8),
        "batchnorm": lambda x, y: nn.batch_norm(images(x), None, None, training=True),
        "columnsum": lambda x, y: x.sum(0),
        "variance": lambda x, y: x.var(1),
        "argmax": lambda x, y: x.argmax(1),
        "total": lambda x, y: x.sum(),
        "cumsum": lambda x, y: x.cumsum(1),
        "cumsumcolumns": lambda x, y: x.cumsum(0),
        "topk": lambda x, y: x.topk(8, 1)[0],
        "sort": lambda x, y: x.view(-1, 512).sort(1)[0],
        "cat": lambda x, y: torch.cat([x, y], 1),
        "flip": lambda x, y: x.flip(1),
        "triu": lambda x, y: x.triu(),
        "permute": lambda x, y: images(x).permute(0, 2, 3, 1).contiguous(),
        "embedding": lambda x, y: nn.embedding((y[:, 0].abs() * 200).long(), x),
        "pad": lambda x, y: nn.pad(images(x), (2, 2, 2, 2), mode="reflect"),
        "avgpool": lambda x, y: nn.avg_pool2d(images(x), 3, 2),
        "resize": lambda x, y: nn.interpolate(images(x), scale_factor=1.5, mode="bilinear"),
        "depthwise": lambda x, y: nn.conv2d(images(x), y.flatten()[:288].view(32, 1, 3, 3), groups=32),
        "convolution": lambda x, y: nn.conv2d(images(x), y.flatten()[:18432].view(64, 32, 3, 3), padding=1),
        "matvec": lambda x, y: x @ y[0],
        "matmul": lambda x, y: x @ y.t(),
        "attention": lambda x, y: nn.scaled_dot_product_attention(heads(x), heads(y), heads(x), is_causal=True),
    }


def tensor_workloads(library):
    import torch

    sizes = {"small": (2048, 1024, torch.bfloat16), "large": (4096, 3072, torch.float32)}
    for (name, operator), (size, (*shape, type)) in product(operators(torch).items(), sizes.items()):
        x, y = (torch.randn(*shape, device="cuda").to(type) for _ in range(2))
        yield name, size, torch.compile(operator, dynamic=False) if library == "inductor" else operator, (x, y)


def triton_workloads(_):
    import torch

    from tools.units.triton_kernels import attention, matmul

    tiles = ((32, 64, 32, 2, 3), (64, 64, 32, 4, 1), (64, 64, 64, 4, 3), (128, 64, 32, 4, 4), (128, 128, 32, 4, 3))
    tiles += ((128, 128, 64, 8, 1), (128, 128, 64, 8, 3), (128, 256, 64, 8, 3), (16, 16, 16, 1, 2))
    kinds = {"hmatmul": (torch.float16, "tf32"), "tmatmul": (torch.float32, "tf32"), "smatmul": (torch.float32, "ieee")}
    for (size, n), (family, (type, precision)) in product({"small": 1024, "large": 3584}.items(), kinds.items()):
        a, b, c = (torch.randn(n, n, device="cuda").to(type) for _ in range(3))
        for rows, columns, depth, warps, stages in tiles if family == "hmatmul" else tiles[:5]:
            launch = partial(matmul[n // rows, n // columns], num_warps=warps, num_stages=stages)
            shape = n, n, n, rows, columns, depth, False, family == "tmatmul", _accumulator(), precision
            yield f"{family}_{rows}x{columns}x{depth}w{warps}s{stages}", size, launch, (a, b, c, *shape)
    for (size, length), head in product({"small": 4096, "large": 16384}.items(), (64, 128)):
        arrays = [torch.randn(length, head, device="cuda").half() for _ in range(4)]
        for rows, columns, warps, stages in (32, 32, 2, 2), (64, 64, 4, 1), (64, 64, 4, 3), (128, 64, 8, 3):
            launch = partial(attention[length // rows,], num_warps=warps, num_stages=stages)
            name = f"attention{head}_{rows}x{columns}w{warps}s{stages}"
            yield name, size, launch, (*arrays, length, head, rows, columns, False)
    for size, n in ("small", 1280), ("large", 4096):
        for name, function, inputs in descriptor_workloads(n, n, n):
            yield f"descriptors_{name}", size, function, inputs


def _accumulator():
    import triton.language as tl

    return tl.float32


def cutlass(_):
    for size, n in ("small", 1280), ("large", 4096):
        for name, function, inputs in cutlass_workloads(n, n, n):
            yield name, size, function, inputs


def main(folder, library, shard="0/1"):
    wanted, (own, shards) = {}, map(int, shard.split("/"))
    recorder = Recorder(Path(folder), lambda _: wanted.get("name"), float("inf"), launches=2)
    recorder._driver = driver = _Sampling()
    workloads = {"triton": triton_workloads, "cutlass": cutlass}.get(library, tensor_workloads)(library)
    with recorder.recording():
        for name, size, function, inputs in islice(workloads, own, None, shards):
            try:
                function(*inputs)  # Compiles and tunes.
                wanted["name"] = f"{library}_{name}_{size}"
                function(*inputs)
            except Exception as error:
                print(f"{library}_{name}: {str(error)[:200]}")
            wanted.clear()
            while recorder.written:
                path, description = recorder.written.popitem()
                amend(path, sizes={name: driver.sizes[at] for name, at in description.addresses.items()})


if __name__ == "__main__":
    main(*sys.argv[1:])
