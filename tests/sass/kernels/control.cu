// Divergence, barriers, locks and calls.
#include <cassert>
#include <cstdio>
#include <cooperative_groups.h>
#define KERNEL extern "C" __global__ void
#define I (blockIdx.x * blockDim.x + threadIdx.x)

KERNEL collatz(const unsigned* x, unsigned* y) {
    unsigned steps = 0;
    for (unsigned v = x[I]; v != 1; ++steps) v = v & 1 ? 3 * v + 1 : v / 2;
    y[I] = steps + __popc(__ballot_sync(~0u, true));
}

KERNEL nested_breaks(const unsigned* x, unsigned* y) {
    unsigned total = 0;
    for (unsigned a = 0; a < x[I] % 7; ++a) {
        for (unsigned b = 0; b < 9; ++b) {
            if ((x[a + b] + I) % 5 == 0) break;
            if ((x[a + b] + I) % 31 == 0) goto done;
            total += a * b;
        }
    }
done:
    y[I] = total + __popc(__ballot_sync(~0u, total & 1));
}

// The two halves of a warp meet at different shuffle instructions.
KERNEL split_shuffle(const unsigned* x, unsigned* y, unsigned mask) {
    unsigned v = x[I];
    if (I & 1) v = __shfl_xor_sync(mask, v, 1) + x[0];
    else v = __shfl_xor_sync(mask, v + 3, 1) * 5;
    y[I] = v;
}

KERNEL tiles(const unsigned* x, unsigned* y) {
    auto tile = cooperative_groups::tiled_partition<8>(cooperative_groups::this_thread_block());
    unsigned v = x[I];
    for (int round = 0; round <= tile.meta_group_rank() % 3; ++round) v += tile.shfl(v, 7);
    y[I] = v;
}

__device__ __noinline__ unsigned fibonacci(unsigned k) { return k < 2 ? k : fibonacci(k - 1) + fibonacci(k - 2); }
KERNEL recursion(const unsigned* x, unsigned* y) { y[I] = fibonacci(x[I] % 12); }

__device__ __noinline__ unsigned forever(unsigned k) { return k ? forever(k + 1) * forever(k + 2) + k : 0; }
KERNEL overflow_stack(unsigned* y) { y[I] = forever(1); }

__device__ __noinline__ unsigned twice(unsigned v) { return 2 * v; }
__device__ __noinline__ unsigned square(unsigned v) { return v * v; }
__device__ unsigned (*table[2])(unsigned) = {twice, square};
KERNEL function_pointers(const unsigned* x, unsigned* y) { y[I] = table[x[I] & 1](x[I]); }

KERNEL lock(unsigned* state) {
    while (atomicCAS(state, 0, 1)) {}
    __threadfence();
    ((volatile unsigned*)state)[1] += I;
    __threadfence();
    atomicExch(state, 0);
}

// Each lane waits for the one above it.
KERNEL relay(volatile unsigned* turn, unsigned* order) {
    while (*turn != blockDim.x - 1 - threadIdx.x) {}
    order[*turn] = threadIdx.x;
    __threadfence();
    *turn = *turn + 1;
}

KERNEL grid_barrier(unsigned* arrived, unsigned* y) {
    if (threadIdx.x == 0) {
        atomicAdd(arrived, 1);
        while (*(volatile unsigned*)arrived < gridDim.x) {}
    }
    __syncthreads();
    y[I] = *(volatile unsigned*)arrived;
}

KERNEL barrier_votes(const unsigned* x, unsigned* y, unsigned n) {
    if (I >= n) return;
    y[I] = __syncthreads_count(x[I] & 1) * 4 + __syncthreads_or(x[I] == 7) * 2 + __syncthreads_and(x[I] > 0);
}

KERNEL producer_consumer(unsigned* y) {
    __shared__ unsigned slot[32];
    if (threadIdx.x >= 32) {
        slot[threadIdx.x - 32] = threadIdx.x;
        asm volatile("bar.arrive 1, 64;" ::: "memory");
    } else {
        asm volatile("bar.sync 1, 64;" ::: "memory");
        y[threadIdx.x] = slot[threadIdx.x];
    }
}

KERNEL deadlock() {
    if (threadIdx.x < 32) asm volatile("bar.sync 1, 64;");
    else asm volatile("bar.sync 2, 64;");
}

KERNEL endless(volatile unsigned* flag) { while (!*flag) {} }

KERNEL prints(float v) {
    if (threadIdx.x < 2) printf("%u: %-5.2f|%s|%lld|%#x|%c%%\n", I, v, "text", -(1ll << 40), 255, 'z');
}

KERNEL asserts(const unsigned* x) { assert(x[I] < 100); }

KERNEL allocates(unsigned* y) {
    volatile unsigned* own = (unsigned*)malloc(8);
    own[1] = I;
    y[I] = own[1] + 1;
    free((void*)own);
}
