"""Record launches of libraries' kernels: python -m tools.isa.workloads FOLDER LIBRARY [SHARD/OF]

LIBRARY is aten, inductor, cupy, cutlass or triton.
The recordings hold other projects' machine code, so they are for replaying and stay out of the repository.
"""

import sys
from itertools import islice
from pathlib import Path

from delid.sass.recording.recorder import Recorder
from tools.hopper.libraries import cutlass_workloads, descriptor_workloads


def tensor_operators(torch):
    nn, special = torch.nn.functional, torch.special
    return {
        "softmax": lambda x, y: x.softmax(0) + y.softmax(1),
        "log_softmax": lambda x, y: x.log_softmax(1),
        "batch_norm": lambda x, y: nn.batch_norm(x.view(4, 12, 40), None, None, training=True),
        "group_norm": lambda x, y: nn.group_norm(x.view(4, 12, 40), 3),
        "layer_norm": lambda x, y: nn.layer_norm(x, (40,), y[0], y[1]),
        "activations": lambda x, y: nn.hardswish(x) + nn.logsigmoid(y) + nn.gelu(x, approximate="tanh") + nn.silu(y),
        "trigonometry": lambda x, y: x.tan() + x.atan2(y) + y.asinh() + x.cos(),
        "powers": lambda x, y: x.abs().pow(y) + x.expm1() + y.abs().log1p() + x.abs().rsqrt(),
        "special": lambda x, y: special.erfc(x) + special.digamma(y) + special.i0(x) + x.lgamma(),
        "division": lambda x, y: x.remainder(y) + x.div(y, rounding_mode="floor") + x.fmod(y) + x / y,
        "integers": lambda x, y: (x * 99).long() // 7 + (y * 99).int() % 5 + ((x * 9).short() << 2),
        "reductions": lambda x, y: x.sum(0) + y.amax(0) + x.std(0) + x.prod(0) + y.norm(dim=0),
        "logsumexp": lambda x, y: x.logsumexp(1) + x.argmin(1) + (y > 0).any(1),
        "scans": lambda x, y: x.cumsum(1) + y.cumprod(0) + x.cummax(1)[0] + x.flatten().cumsum(0).view(48, 40),
        "sort": lambda x, y: x.sort(1)[0] + y.topk(5, 0)[0].sum(0),
        "median": lambda x, y: x.median(1)[0] + y.kthvalue(3, 1)[0],
        "indexing": lambda x, y: x[(y[:, 0].abs() * 9).long()] + x.gather(1, (y.abs() * 5).long()),
        "index_add": lambda x, y: x.round().index_add(0, (y[:, 0].abs() * 9).long(), y.round()),
        "shapes": lambda x, y: torch.cat([x.flip(0), y.roll(3, 1), x.triu()]).t().contiguous(),
        "pooling": lambda x, y: nn.max_pool2d(x.view(1, 4, 12, 40), 3, 2) + nn.avg_pool2d(y.view(1, 4, 12, 40), 3, 2),
        "resize": lambda x, y: nn.interpolate(x.view(1, 2, 4, 6, 40), scale_factor=1.3, mode="trilinear"),
        "padding": lambda x, y: nn.pad(x[None], (3, 2, 1, 1), mode="reflect"),
        "losses": lambda x, y: nn.cross_entropy(x, (y[:, 0].abs() * 9).long()) + nn.smooth_l1_loss(x, y),
        "casts": lambda x, y: x.to(torch.float8_e4m3fn).float() + y.to(torch.float8_e5m2).half() + (x * 9).char(),
        "dropout": lambda x, y: nn.dropout(x, 0.3) + torch.randn_like(y),
        "clamp": lambda x, y: torch.where(x > y, x.clamp(-1, 1), y.lerp(x, 0.3)).maximum(y.sign()),
        "bessel": lambda x, y: special.bessel_j0(x) + special.erfcx(y) + special.ndtri(x.sigmoid()) + y.sinc(),
        "hyperbolic": lambda x, y: x.sinh() + y.cosh() + x.tanh().atanh() + x.hypot(y) + x.logaddexp(y) + y.erfinv(),
        "complex": lambda x, y: ((z := torch.complex(x.float(), y.float())).log() / z.sin() * z.sqrt()).abs(),
        "unique": lambda x, y: (x * 4).round().unique(return_counts=True)[1].sum() + y.nonzero().sum(),
        "mode": lambda x, y: x.round().mode(1)[0] + y.logcumsumexp(1)[:, 0],
        "sampling": lambda x, y: x.softmax(1).multinomial(3).sum() + torch.poisson(x.abs()) + y.clone().exponential_(),
        "bags": lambda x, y: nn.embedding_bag((y.abs() * 9).long(), x, mode="max") + x.scatter(0, y.argsort(0), y),
        "distances": lambda x, y: nn.pdist(x, 3).sum() + nn.cosine_similarity(x, y) + x.renorm(2, 0, 1).sum(1),
        "histogram": lambda x, y: x.float().histc(20).sum() + torch.bucketize(y, x[0].sort()[0]),
        "products": lambda x, y: x @ y.t() + (x @ y[0])[:, None] + x[0] @ y[0],
        "convolution": lambda x, y: nn.conv2d(x.view(1, 4, 12, 40), y.flatten()[:288].view(8, 4, 3, 3), padding=1),
        "attention": lambda x, y: nn.scaled_dot_product_attention(*(t.view(1, 2, 30, 32) for t in (x, y, x))),
        "norm_gradients": gradient(torch, lambda x, y: nn.layer_norm(x, (40,), y[0], y[1]).softmax(1) * nn.gelu(y)),
        "pool_gradients": gradient(torch, lambda x, y: nn.avg_pool2d(x[None], 2) * nn.max_pool2d(y[None], 2)),
        "loss_gradients": gradient(torch, lambda x, y: nn.cross_entropy(nn.mish(x), (y[:, 0].abs() * 9).long())),
        # Long enough that blocks hand results to each other through global memory.
        "long_sum": lambda x, y: x.repeat(60, 1).view(-1, 8).sum(0) + y.repeat(60, 1).amax(),
        "long_scan": lambda x, y: x.flatten().repeat(12).cumsum(0),
        "long_sort": lambda x, y: x.flatten().repeat(6).sort()[0],
        "long_topk": lambda x, y: (x.flatten()[:, None] * y[0, :16]).flatten().topk(40)[0],
        "long_selection": lambda x, y: x.repeat(9, 1)[y.repeat(9, 1) > 0].unique_consecutive(),
        "long_product": lambda x, y: x.repeat(1, 24) @ y.repeat(1, 24).t(),
        "wide_product": lambda x, y: x.repeat(8, 8) @ y.repeat(4, 8).t(),
        "wide_vector_product": lambda x, y: x.repeat(8, 16) @ y.repeat(1, 16)[0],
        "long_batch_norm": lambda x, y: nn.batch_norm(x.repeat(50, 1), None, None, training=True),
        "attention_gradients": gradient(
            torch, lambda x, y: nn.scaled_dot_product_attention(*(t.view(1, 2, 30, 32) for t in (x, y, x)))
        ),
        "embedding_gradients": gradient(torch, lambda x, y: nn.embedding((y.abs() * 9).long().repeat(2, 1), x)),
    }


def gradient(torch, function):
    return torch.func.grad(lambda x, y: function(x, y).square().sum())


def tensor_workloads(library):
    import torch

    types = {"f32": torch.float32, "f16": torch.float16, "bf16": torch.bfloat16, "f64": torch.float64}
    for index, (name, operator) in enumerate(tensor_operators(torch).items()):
        for label in (list(types) * 2)[index % 4 :][:2]:
            x, y = torch.randn(2, 48, 40, device="cuda").to(types[label])
            function = torch.compile(operator, dynamic=index % 3 == 0) if library == "inductor" else operator
            yield f"{name}_{label}", function, (x, y)


def cupy_workloads(_):
    import cupy
    from cupyx.scipy import ndimage, special

    cupy.cuda.set_allocator(None)
    operators = {
        "special": lambda x, y: special.ndtri(abs(x) / 9) + special.j1(x) + special.expit(y) + special.gamma(x),
        "incomplete": lambda x, y: (
            special.gammainc(abs(x), abs(y)) + special.exp1(abs(x)) + special.zeta(abs(x) + 1, 2)
        ),
        "complex": lambda x, y: cupy.sqrt(x + 1j * y) / cupy.log(y + 1j * x) + cupy.tanh(x * 1j + y),
        "integers": lambda x, y: cupy.lcm((x * 99).astype("i8"), 12) + (y * 99).astype("i1") // 3 + x.astype("i2") ** 3,
        "statistics": lambda x, y: x.var(0) + cupy.nanmax(y, 0) + x.argmax(0) + x.mean() + x.astype("f2").sum(0),
        "scans": lambda x, y: x.cumsum(1) + y.cumprod(0) + x.cumsum()[-1],
        "search": lambda x, y: cupy.interp(x, cupy.arange(9.0), y[0, :9]) + cupy.nonzero(x > 0)[1][0],
        "histogram": lambda x, y: cupy.histogram(x, 10)[0],
        "sort": lambda x, y: cupy.sort(x.ravel()) + cupy.partition(y.ravel(), 5),
        "filters": lambda x, y: ndimage.gaussian_filter(x, 1.5) + ndimage.maximum_filter(y, 3) + ndimage.sobel(x),
        "rotate": lambda x, y: ndimage.rotate(x, 20, reshape=False),
        "morphology": lambda x, y: ndimage.binary_dilation(x > 1),
        "rounding": lambda x, y: cupy.round(x, 2) + cupy.logaddexp(x, y) + cupy.frexp(x)[0] + cupy.cbrt(y) + x % y,
    }
    for name, operator in operators.items():
        for type in ("f4", "f8"):
            yield f"{name}_{type}", operator, [cupy.random.randn(48, 40).astype(type) for _ in range(2)]


def main(folder, library, shard="0/1"):
    wanted, (own, shards) = {}, map(int, shard.split("/"))
    recorder = Recorder(Path(folder), lambda symbol: wanted.get("name"), 1 << 20, launches=1)
    workloads = {
        "cupy": cupy_workloads,
        "cutlass": lambda _: cutlass_workloads(264, 256, 304),
        "triton": lambda _: descriptor_workloads(264, 256, 304),
    }.get(library, tensor_workloads)(library)
    with recorder.recording():
        for name, function, inputs in islice(workloads, own, None, shards):
            try:
                function(*inputs)  # Compiles and tunes.
                wanted["name"] = f"{library}_{name}"
                function(*inputs)
            except Exception as error:
                print(f"{library}_{name}: {str(error)[:200]}")
            wanted.clear()


if __name__ == "__main__":
    main(*sys.argv[1:])
