// Threads that work together.
#include <cuda_fp16.h>
#include <cuda_pipeline.h>
#include <mma.h>

extern "C" __global__ void shuffles(const int* x, int* y) {
    int i = blockIdx.x * blockDim.x + threadIdx.x, v = x[i];
    v += __shfl_up_sync(~0u, v, 3, 8) ^ __shfl_sync(~0u, v, v & 15, 16);
    unsigned odd = __ballot_sync(~0u, v & 1);
    if (v & 1) v = __shfl_sync(odd, v, __ffs(odd) - 1) + __all_sync(odd, v & 2) + __match_any_sync(odd, v & 6);
    y[i] = v + __syncthreads_count(v & 4);
}

extern "C" __global__ void first_warp(const float* x, float* y) {
    __shared__ float partial[256];
    partial[threadIdx.x] = x[blockIdx.x * blockDim.x + threadIdx.x];
    __syncthreads();
    if (threadIdx.x < 32) {
        float sum = partial[threadIdx.x] + partial[blockDim.x - 1 - threadIdx.x];
        for (int offset = 16; offset > 0; offset /= 2) sum += __shfl_down_sync(~0u, sum, offset);
        if (threadIdx.x == 0) y[blockIdx.x] = sum;
    }
}

extern "C" __global__ void in_step(const int* x, int* y) {
    __shared__ volatile int values[288];
    int i = blockIdx.x * blockDim.x + threadIdx.x, t = threadIdx.x;
    values[t] = x[i];
    __syncthreads();
    if (t < 16) {
        values[t] += values[t + 16];
        values[t] += values[t + 8];
        values[t] += values[t + 4];
    }
    y[i] = values[t];
}

extern "C" __global__ void warp_barrier(const int* x, int* y) {
    __shared__ int values[256];
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    values[threadIdx.x] = x[i];
    __syncwarp();
    int other = values[threadIdx.x ^ 1];
    __syncwarp();
    values[threadIdx.x] = other + 1;
    __syncwarp();
    y[i] = values[threadIdx.x ^ 2];
}

extern "C" __global__ void atomics(const int* x, int* counts, unsigned long long* total) {
    __shared__ unsigned bins[8];
    int v = x[blockIdx.x * blockDim.x + threadIdx.x];
    if (threadIdx.x < 8) bins[threadIdx.x] = 0;
    __syncthreads();
    atomicAdd(&bins[v & 7], 1);
    if (v & 1) atomicAdd(&counts[8], 1);
    atomicMin(&counts[9], v);
    atomicAdd(total, v);
    __syncthreads();
    if (threadIdx.x < 8) atomicXor(&counts[threadIdx.x], bins[threadIdx.x]);
}

extern "C" __global__ void tensor_cores(const __half* a, const __half* b, float* c) {
    using namespace nvcuda::wmma;
    __shared__ __align__(16) __half tile[256];
    if (threadIdx.x < 32) __pipeline_memcpy_async(&tile[threadIdx.x * 8], &a[threadIdx.x * 8], 16);
    __pipeline_commit();
    __pipeline_wait_prior(0);
    __syncthreads();
    fragment<matrix_a, 16, 16, 16, __half, row_major> left;
    fragment<matrix_b, 16, 16, 16, __half, row_major> right;
    fragment<accumulator, 16, 16, 16, float> sum;
    fill_fragment(sum, 1.0f);
    load_matrix_sync(left, tile, 16);
    load_matrix_sync(right, b, 16);
    mma_sync(sum, left, right, sum);
    store_matrix_sync(c + (blockIdx.x * blockDim.x + threadIdx.x) / 32 * 256, sum, 16, mem_row_major);
}

extern "C" __global__ void shrinking_mask(const int* x, int* y, int n) {
    unsigned lanes = __ballot_sync(0xffffffff, threadIdx.x < n - 9);
    int count = 0;
    for (int i = threadIdx.x; i < n - 9; i += blockDim.x) {
        count += __popc(__ballot_sync(lanes, x[i] & 1));
        lanes = __ballot_sync(lanes, i + blockDim.x < n - 9);
    }
    __syncthreads();
    y[blockIdx.x * blockDim.x + threadIdx.x] = count;
}

extern "C" __global__ void merged_minimum(const int* x, int* y) {
    __shared__ int first;
    if (threadIdx.x == 0) first = 1 << 30;
    __syncthreads();
    for (int i = threadIdx.x; i < 600; i += blockDim.x)
        if (x[i] % 5 == 0) {
            atomicMin(&first, i);
            break;
        }
    __syncthreads();
    y[blockIdx.x] = first;
}
