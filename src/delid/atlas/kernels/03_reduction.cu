// A block for each row. The loops are kept rolled, so that the listings stay short.
#include "warp.cuh"

__global__ void reduce_sum_f32(const float* x, float* y, int n) {
    float sum = 0.0f;
#pragma unroll 1
    for (int j = threadIdx.x; j < n; j += 32) sum += x[blockIdx.x * n + j];
    sum = warp_sum(sum);
    if (threadIdx.x == 0) y[blockIdx.x] = sum;
}

__global__ void reduce_max_f32(const float* x, float* y, int n) {
    float peak = x[blockIdx.x * n];
#pragma unroll 1
    for (int j = threadIdx.x; j < n; j += 32) peak = fmaxf(peak, x[blockIdx.x * n + j]);
    peak = warp_max(peak);
    if (threadIdx.x == 0) y[blockIdx.x] = peak;
}

__global__ void reduce_sum_shared_f32(const float* x, float* y, int n) {
    __shared__ float partial[128];
    float sum = 0.0f;
#pragma unroll 1
    for (int j = threadIdx.x; j < n; j += 128) sum += x[blockIdx.x * n + j];
    partial[threadIdx.x] = sum;
#pragma unroll 1
    for (int half = 64; half > 0; half /= 2) {
        __syncthreads();
        if (threadIdx.x < half) partial[threadIdx.x] += partial[threadIdx.x + half];
    }
    if (threadIdx.x == 0) y[blockIdx.x] = partial[0];
}

__global__ void dot_f32(const float* a, const float* b, float* y, int n) {
    float sum = 0.0f;
#pragma unroll 1
    for (int j = threadIdx.x; j < n; j += 32) sum += a[blockIdx.x * n + j] * b[blockIdx.x * n + j];
    sum = warp_sum(sum);
    if (threadIdx.x == 0) y[blockIdx.x] = sum;
}
