"""Products of A and the transpose of B, through tensor descriptors."""

import triton
import triton.language as tl


@triton.jit
def given_descriptors(
    a, b, c, n, k, ROWS: tl.constexpr, COLUMNS: tl.constexpr, DEPTH: tl.constexpr, SPECIALISE: tl.constexpr
):
    across = tl.cdiv(n, COLUMNS)
    row, column = tl.program_id(0) // across * ROWS, tl.program_id(0) % across * COLUMNS
    total = tl.zeros((ROWS, COLUMNS), tl.float32)
    for step in tl.range(tl.cdiv(k, DEPTH), warp_specialize=SPECIALISE):
        total = tl.dot(a.load([row, step * DEPTH]), b.load([column, step * DEPTH]).T, total)
    c.store([row, column], total.to(tl.float16))


@triton.jit
def own_descriptors(
    a, b, c, m, n, k, ROWS: tl.constexpr, COLUMNS: tl.constexpr, DEPTH: tl.constexpr, SPECIALISE: tl.constexpr
):
    left = tl.make_tensor_descriptor(a, [m, k], [k, 1], [ROWS, DEPTH])
    right = tl.make_tensor_descriptor(b, [n, k], [k, 1], [COLUMNS, DEPTH])
    result = tl.make_tensor_descriptor(c, [m, n], [n, 1], [ROWS, COLUMNS])
    across = tl.cdiv(n, COLUMNS)
    for tile in tl.range(tl.program_id(0), tl.cdiv(m, ROWS) * across, tl.num_programs(0), warp_specialize=SPECIALISE):
        row, column = tile // across * ROWS, tile % across * COLUMNS
        total = tl.zeros((ROWS, COLUMNS), tl.float32)
        for step in range(tl.cdiv(k, DEPTH)):
            total = tl.dot(left.load([row, step * DEPTH]), right.load([column, step * DEPTH]).T, total)
        result.store([row, column], total.to(tl.float16))
