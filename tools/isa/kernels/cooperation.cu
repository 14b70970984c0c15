#include <cooperative_groups.h>
#include <cooperative_groups/memcpy_async.h>
#include <cooperative_groups/reduce.h>
#include <cooperative_groups/scan.h>
#include <cuda/barrier>
#include <cuda/pipeline>

#include "probe.cuh"

namespace cg = cooperative_groups;
#pragma nv_diag_suppress static_var_with_dynamic_init
#define SPECIAL(name) [] { u32 d; asm volatile("mov.u32 %0, %%" name ";" : "=r"(d)); return d; }()

PROBE(shuffles_and_votes) {
    u32 a = t.u(4), lane = t.u(5);
    int unanimous;
    t << __shfl_sync(~0u, a, lane) << __shfl_up_sync(~0u, a, 3, 8) << __shfl_down_sync(~0u, a, lane % 32, 16);
    t << __shfl_xor_sync(~0u, t.d(6), 5) << __ballot_sync(~0u, a & 1) << __any_sync(~0u, a % 50 == 0);
    t << __all_sync(~0u, a % 50) << __uni_sync(~0u, a % 40) << __match_any_sync(~0u, a % 5);
    t << __match_any_sync(~0u, t.wide(4) & 0x100000001) << __match_all_sync(~0u, a % 40 > 0, &unanimous) << unanimous;
    t << SPECIAL("lanemask_eq") << SPECIAL("lanemask_le") << SPECIAL("lanemask_gt") << SPECIAL("lanemask_ge");
    t << SPECIAL("dynamic_smem_size") << __fns(a, lane % 32, 2);
}

#if __CUDA_ARCH__ >= 800
PROBE(warp_reductions) {
    u32 a = t.u(4);
    t << __reduce_add_sync(~0u, a) << __reduce_min_sync(~0u, int(a)) << __reduce_max_sync(~0u, a);
    t << __reduce_and_sync(~0u, a | y) << __reduce_or_sync(~0u, a & y) << __reduce_xor_sync(~0u, a);
}

PROBE(wide_tiles) { t << cg::reduce(cg::tiled_partition<64>(cg::this_thread_block()), t.u(4), cg::plus<u32>()); }
#endif

PROBE(divergent_shuffles) {
    u32 a = t.u(4), odd = __ballot_sync(~0u, a & 1);
    if (a & 1) t << __shfl_sync(odd, a, __ffs(odd) - 1) << __ballot_sync(odd, a & 2);
    else t << __match_any_sync(~odd, a & 6) << __any_sync(~odd, a % 14 == 0);
    for (u32 i = 0; i < t.u(5) % 4; i++) a = a * a + t.u(i);
    t << __shfl_xor_sync(~0u, a, 1);
}

PROBE(named_barriers) {
    __shared__ u32 cells[64];
    t << __syncthreads_count(t.u(4) & 1) << __syncthreads_and(t.u(4) % 90) << __syncthreads_or(t.u(4) % 90 == 0);
    cells[threadIdx.x] = t.u(0);
    if (threadIdx.x < 32) asm volatile("bar.arrive 1, 64;" ::: "memory");
    if (threadIdx.x >= 32) {
        asm volatile("bar.sync 1, 64;" ::: "memory");
        t << cells[threadIdx.x - 32];
    }
    asm volatile("bar.sync %0, %1;" ::"r"(2 + x % 4), "r"(blockDim.x) : "memory");
    t << cells[63 - threadIdx.x];
    asm volatile("bar.sync %0, 32;" ::"r"(8 + threadIdx.x / 32) : "memory");
    asm volatile("barrier.sync 10, %0;" ::"r"(blockDim.x) : "memory");
    __nanosleep(20);
}

PROBE(groups) {
    auto block = cg::this_thread_block();
    auto tile = cg::tiled_partition<8>(block);
    t << cg::reduce(tile, t.s(4), cg::greater<int>()) << cg::inclusive_scan(tile, t.f(4)) << tile.shfl(t.u(0), 3);
    auto alike = cg::labeled_partition(cg::tiled_partition<32>(block), t.u(4) % 3);
    t << alike.size() << alike.thread_rank() << cg::exclusive_scan(alike, t.u(5)) << cg::reduce(alike, t.u(0), cg::bit_xor<u32>());
}

PROBE(split_barrier) {
    __shared__ cuda::barrier<cuda::thread_scope_block> barrier;
    __shared__ u32 cells[64];
    if (threadIdx.x == 0) init(&barrier, 64);
    __syncthreads();
    for (int round = 0; round < 3; round++) {
        cells[threadIdx.x] = t.u(round);
        auto token = barrier.arrive();
        t << round;
        barrier.wait(cuda::std::move(token));
        t << cells[63 - threadIdx.x];
        barrier.arrive_and_wait();
    }
    if (threadIdx.x % 2) return barrier.arrive_and_drop();
    for (int round = 0; round < 2; round++) {
        (void)barrier.arrive();
        barrier.wait_parity(round);
    }
    t << cells[1];
}

PROBE(barrier_copies) {
    __shared__ cuda::barrier<cuda::thread_scope_block> barrier;
    __shared__ uint2 cells[64];
    if (threadIdx.x == 0) init(&barrier, 64);
    __syncthreads();
    cuda::memcpy_async(cells + threadIdx.x, (const uint2*)(t.in + 8 * t.index), cuda::aligned_size_t<8>(8), barrier);
    barrier.arrive_and_wait();
    t << cells[63 - threadIdx.x];
}

PROBE(pipelines) {
    __shared__ cuda::pipeline_shared_state<cuda::thread_scope_block, 2> state;
    __shared__ u32 stages[2][64];
    auto block = cg::this_thread_block();
    auto pipeline = cuda::make_pipeline(block, &state);
    for (int round = 0; round < 5; round++) {
        pipeline.producer_acquire();
        cuda::memcpy_async(block, stages[round % 2], t.in + 64 * round, cuda::aligned_size_t<4>(256), pipeline);
        pipeline.producer_commit();
        pipeline.consumer_wait();
        t << stages[round % 2][63 - threadIdx.x];
        pipeline.consumer_release();
    }
    block.sync();
    cg::memcpy_async(block, stages[0], t.in + 512, 256);
    cg::wait(block);
    t << stages[0][threadIdx.x ^ 33];
}

__device__ __noinline__ u32 twice(u32 a) { return 2 * a; }
__device__ __noinline__ u32 collatz(u32 a) { return a < 2 ? 0 : 1 + (collatz(a % 2 ? 3 * a + 1 : a / 2) ^ (a & 4)); }
__device__ u32 (*functions[])(u32) = {twice, collatz};

PROBE(indirect_calls) {
    t << functions[t.u(4) % 2](t.u(5) % 6) << functions[x % 2](5);
    for (u32 selector : {t.u(4) % 8, (y + blockIdx.x) % 8}) {
        switch (selector) {
            case 0: t << twice(x); break;
            case 1: t << t.u(0) << y; break;
            case 2: t << t.u(1) / (y | 1); break;
            case 3: t << t.f(4) * 3;
            case 4: t << collatz(4); break;
            case 5: t << z; break;
            case 6: return;
        }
    }
}
