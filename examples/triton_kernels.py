"""Four ordinary Triton kernels. As a script it launches the softmax: `delid explain examples/triton_kernels.py`."""

import torch
import triton
import triton.language as tl


@triton.jit
def softmax_kernel(x, y, stride, width, BLOCK: tl.constexpr):
    columns = tl.arange(0, BLOCK)
    row = tl.load(x + tl.program_id(0) * stride + columns, mask=columns < width, other=-float("inf"))
    powers = tl.exp(row - tl.max(row))
    tl.store(y + tl.program_id(0) * width + columns, powers / tl.sum(powers), mask=columns < width)


def softmax(x):
    y = x.new_empty(x.shape)
    softmax_kernel[(len(x),)](x, y, x.stride(0), x.shape[1], BLOCK=triton.next_power_of_2(x.shape[1]))
    return y


@triton.jit
def layer_norm_kernel(x, y, gain, offset, width, epsilon, BLOCK: tl.constexpr):
    columns = tl.arange(0, BLOCK)
    inside, at = columns < width, tl.program_id(0) * width + columns
    row = tl.load(x + at, mask=inside, other=0.0)
    centred = tl.where(inside, row - tl.sum(row) / width, 0.0)
    unit = centred * tl.rsqrt(tl.sum(centred * centred) / width + epsilon)
    tl.store(y + at, unit * tl.load(gain + columns, mask=inside) + tl.load(offset + columns, mask=inside), mask=inside)


def layer_norm(x, gain, offset):
    y = torch.empty_like(x)
    layer_norm_kernel[(len(x),)](x, y, gain, offset, x.shape[1], 1e-5, BLOCK=triton.next_power_of_2(x.shape[1]))
    return y


@triton.autotune([triton.Config({"TILE": 32}), triton.Config({"TILE": 64})], key=["m", "n", "k"])
@triton.jit
def matmul_kernel(a, b, c, m, n, k, TILE: tl.constexpr):
    steps = tl.arange(0, TILE)
    rows, columns = tl.program_id(0) * TILE + steps[:, None], tl.program_id(1) * TILE + steps[None, :]
    total = tl.zeros((TILE, TILE), tl.float32)
    for start in range(0, k, TILE):
        across, down = start + steps[None, :], start + steps[:, None]
        left = tl.load(a + rows * k + across, mask=(rows < m) & (across < k), other=0.0)
        right = tl.load(b + down * n + columns, mask=(down < k) & (columns < n), other=0.0)
        total = tl.dot(left, right, total)
    tl.store(c + rows * n + columns, total, mask=(rows < m) & (columns < n))


def matmul(a, b):
    (m, k), n = a.shape, b.shape[1]
    c = torch.empty(m, n, device=a.device)
    matmul_kernel[lambda meta: (triton.cdiv(m, meta["TILE"]), triton.cdiv(n, meta["TILE"]))](a, b, c, m, n, k)
    return c


@triton.jit
def attention_kernel(q, k, v, out, length, scale, HEAD: tl.constexpr, TILE: tl.constexpr):
    tile = tl.arange(0, TILE)[:, None] * HEAD + tl.arange(0, HEAD)[None, :]
    own = tl.program_id(0) * TILE * HEAD + tile
    queries = tl.load(q + own)
    peak, weight = tl.full((TILE,), -float("inf"), tl.float32), tl.zeros((TILE,), tl.float32)
    total = tl.zeros((TILE, HEAD), tl.float32)
    for start in range(0, length, TILE):
        scores = tl.dot(queries, tl.trans(tl.load(k + start * HEAD + tile))) * scale
        higher = tl.maximum(peak, tl.max(scores, 1))
        powers, shrink = tl.exp(scores - higher[:, None]), tl.exp(peak - higher)
        total = tl.dot(powers.to(tl.float16), tl.load(v + start * HEAD + tile), total * shrink[:, None])
        peak, weight = higher, weight * shrink + tl.sum(powers, 1)
    tl.store(out + own, (total / weight[:, None]).to(tl.float16))


def attention(q, k, v):
    """One head in fp16, whose length is a multiple of 32."""
    out, (length, head) = torch.empty_like(q), q.shape
    attention_kernel[(length // 32,)](q, k, v, out, length, head**-0.5, HEAD=head, TILE=32, num_warps=2)
    return out


if __name__ == "__main__":
    x = torch.randn(64, 256, device=triton.runtime.driver.active.get_active_torch_device())
    torch.testing.assert_close(softmax(x), x.softmax(1))
