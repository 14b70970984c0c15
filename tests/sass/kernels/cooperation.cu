// Synchronisation that CUDA's libraries build from smaller parts.
#include <cooperative_groups.h>
#include <cooperative_groups/reduce.h>
#include <cuda/barrier>
#define I (blockIdx.x * blockDim.x + threadIdx.x)
namespace cg = cooperative_groups;

extern "C" __global__ void across_the_grid(int* x, int* y) {
    x[I] += 1;
    cg::this_grid().sync();
    y[I] = x[gridDim.x * blockDim.x - 1 - I];
}

extern "C" __global__ void wide_tiles(int* x, int* y) {
    auto tile = cg::tiled_partition<64>(cg::this_thread_block());
    y[I] = cg::reduce(tile, x[I], cg::plus<int>());
}

extern "C" __global__ void narrow_tiles(int* x, int* y) {
    auto tile = cg::tiled_partition<8>(cg::this_thread_block());
    y[I] = cg::reduce(tile, x[I], cg::plus<int>());
}

extern "C" __global__ void coalesced(int* x, int* y) {
    if (x[I] % 3 == 0) y[I] = cg::coalesced_threads().thread_rank();
}

extern "C" __global__ void mbarrier(int* x, int* y) {
#pragma nv_diag_suppress static_var_with_dynamic_init
    __shared__ cuda::barrier<cuda::thread_scope_block> barrier;
    __shared__ int tile[128];
    if (threadIdx.x == 0) init(&barrier, blockDim.x);
    __syncthreads();
    int value = x[I];
    for (int round = 0; round < 3; ++round) {
        tile[threadIdx.x] = value;
        barrier.arrive_and_wait();
        value = tile[127 - threadIdx.x] + 1;
        barrier.arrive_and_wait();
    }
    y[I] = value;
}
