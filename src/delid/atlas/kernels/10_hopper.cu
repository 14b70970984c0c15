#include "mma.cuh"

struct alignas(64) CUtensorMap { unsigned long long opaque[16]; };
using Barrier = unsigned long long;

__device__ inline void initialise(Barrier* barrier, int count) {
    asm volatile("mbarrier.init.shared.b64 [%0], %1;" ::"r"(shared_address(barrier)), "r"(count) : "memory");
}
__device__ inline void arrive(Barrier* barrier) {
    asm volatile("mbarrier.arrive.shared.b64 _, [%0];" ::"r"(shared_address(barrier)) : "memory");
}
__device__ inline void expect(Barrier* barrier, int bytes) {
    asm volatile("mbarrier.arrive.expect_tx.shared.b64 _, [%0], %1;" ::"r"(shared_address(barrier)), "r"(bytes) : "memory");
}
__device__ inline void await(Barrier* barrier, int parity) {
    asm volatile("{ .reg .pred p; again: mbarrier.try_wait.parity.shared.b64 p, [%0], %1; @!p bra again; }"
                 ::"r"(shared_address(barrier)), "r"(parity) : "memory");
}
__device__ inline void load_tile(half* to, const CUtensorMap* map, int column, int row, Barrier* barrier) {
    asm volatile("cp.async.bulk.tensor.2d.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1, {%2, %3}], [%4];"
                 ::"r"(shared_address(to)), "l"(map), "r"(column), "r"(row), "r"(shared_address(barrier)) : "memory");
}

// Of a tile with rows of 128 bytes, swizzled in groups of eight.
__device__ inline unsigned long long descriptor(const half* start) {
    return (shared_address(start) >> 4 & 0x3fff) | 64ull << 32 | 1ull << 62;
}

#define FOUR(at) "+f"(acc[at]), "+f"(acc[at + 1]), "+f"(acc[at + 2]), "+f"(acc[at + 3])
__device__ inline void multiply(float* acc, const half* a, const half* b) {
    asm volatile("wgmma.mma_async.sync.aligned.m64n64k16.f32.f16.f16 {%0, %1, %2, %3, %4, %5, %6, %7, %8, %9, %10, %11, %12, %13, "
                 "%14, %15, %16, %17, %18, %19, %20, %21, %22, %23, %24, %25, %26, %27, %28, %29, %30, %31}, %32, %33, 1, 1, 1, 0, 1;"
                 : FOUR(0), FOUR(4), FOUR(8), FOUR(12), FOUR(16), FOUR(20), FOUR(24), FOUR(28)
                 : "l"(descriptor(a)), "l"(descriptor(b)) : "memory");
}

// One thread of the fifth warp keeps four stages filled, and the first four warps multiply them into a 64 by 64 tile.
__global__ void __launch_bounds__(160) gemm_tma_f16(
    const __grid_constant__ CUtensorMap x, const __grid_constant__ CUtensorMap w, float* y, int n) {
    extern __shared__ __align__(1024) half tiles[][2][64][64];
    __shared__ Barrier full[4], empty[4];
    if (threadIdx.x == 0) {
        for (int stage = 0; stage < 4; ++stage) initialise(&full[stage], 1), initialise(&empty[stage], 128);
        asm volatile("fence.proxy.async;" ::: "memory");
    }
    __syncthreads();
    if (threadIdx.x >= 128) {
        if (threadIdx.x > 128) return;
#pragma unroll 1
        for (unsigned step = 0; step < n / 64; ++step) {
            await(&empty[step % 4], step / 4 % 2 ^ 1);
            expect(&full[step % 4], sizeof tiles[0]);
            load_tile(tiles[step % 4][0][0], &x, step * 64, blockIdx.y * 64, &full[step % 4]);
            load_tile(tiles[step % 4][1][0], &w, blockIdx.x * 64, step * 64, &full[step % 4]);
        }
        return;
    }
    float acc[32] = {};
#pragma unroll 1
    for (unsigned step = 0; step < n / 64; ++step) {
        await(&full[step % 4], step / 4 % 2);
        asm volatile("wgmma.fence.sync.aligned;" ::: "memory");
        UNROLL for (int k = 0; k < 64; k += 16) multiply(acc, &tiles[step % 4][0][0][k], &tiles[step % 4][1][k][0]);
        asm volatile("wgmma.commit_group.sync.aligned; wgmma.wait_group.sync.aligned 0;" ::: "memory");
        arrive(&empty[step % 4]);
    }
    y += (blockIdx.y * 64 + threadIdx.x / 32 * 16 + threadIdx.x % 32 / 4) * n + blockIdx.x * 64 + threadIdx.x % 4 * 2;
    UNROLL for (int i = 0; i < 32; i += 2) *(float2*)&y[i / 2 % 2 * 8 * n + i / 4 * 8] = make_float2(acc[i], acc[i + 1]);
}
