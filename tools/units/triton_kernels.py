"""Triton kernels whose launches `triton_record` records. All sizes are compile-time constants."""

import triton
import triton.language as tl


@triton.jit
def tile(matrix, rows, columns, height: tl.constexpr, width: tl.constexpr, flip: tl.constexpr):
    """Pointers to part of a matrix that is stored by rows, or by columns if flipped."""
    if flip:
        pointers = matrix + rows[:, None] + columns[None, :] * height
    else:
        pointers = matrix + rows[:, None] * width + columns[None, :]
    return pointers


@triton.jit
def matmul(
    a,
    b,
    c,
    m: tl.constexpr,
    n: tl.constexpr,
    k: tl.constexpr,
    block_m: tl.constexpr,
    block_n: tl.constexpr,
    block_k: tl.constexpr,
    flip_a: tl.constexpr,
    flip_b: tl.constexpr,
    accumulator: tl.constexpr,
    precision: tl.constexpr,
):
    rows = tl.program_id(0) * block_m + tl.arange(0, block_m)
    columns = tl.program_id(1) * block_n + tl.arange(0, block_n)
    total = tl.zeros((block_m, block_n), accumulator)
    for start in range(0, k, block_k):
        inner = start + tl.arange(0, block_k)
        left = tl.load(tile(a, rows, inner, m, k, flip_a), inner[None, :] < k, 0.0)
        right = tl.load(tile(b, inner, columns, k, n, flip_b), inner[:, None] < k, 0.0)
        total = tl.dot(left, right, total, input_precision=precision, out_dtype=accumulator)
    tl.store(tile(c, rows, columns, m, n, False), total.to(c.dtype.element_ty))


@triton.jit
def attention(
    queries,
    keys,
    values,
    out,
    length: tl.constexpr,
    head: tl.constexpr,
    block_m: tl.constexpr,
    block_n: tl.constexpr,
    causal: tl.constexpr,
):
    rows = tl.program_id(0) * block_m + tl.arange(0, block_m)
    features = tl.arange(0, head)
    query = tl.load(tile(queries, rows, features, length, head, False))
    peak = tl.full((block_m,), float("-inf"), tl.float32)
    mass = tl.zeros((block_m,), tl.float32)
    total = tl.zeros((block_m, head), tl.float32)
    for start in range(0, length, block_n):
        columns = start + tl.arange(0, block_n)
        key = tl.load(tile(keys, columns, features, length, head, False))
        scores = tl.dot(query, tl.trans(key)) * head**-0.5
        if causal:
            scores = tl.where(rows[:, None] >= columns[None, :], scores, -1e6)
        new_peak = tl.maximum(peak, tl.max(scores, 1))
        weights = tl.exp(scores - new_peak[:, None])
        decay = tl.exp(peak - new_peak)
        value = tl.load(tile(values, columns, features, length, head, False))
        total = tl.dot(weights.to(value.dtype), value, total * decay[:, None])
        mass = mass * decay + tl.sum(weights, 1)
        peak = new_peak
    result = total / mass[:, None]
    tl.store(tile(out, rows, features, length, head, False), result.to(out.dtype.element_ty))
