// A warp for each row. The loops are kept rolled, so that the listings stay short.
#include "warp.cuh"

__global__ void softmax_f32(const float* x, float* y, int n) {
    int row = blockIdx.x * n;
    float peak = x[row], sum = 0.0f;
#pragma unroll 1
    for (int j = threadIdx.x; j < n; j += 32) peak = fmaxf(peak, x[row + j]);
    peak = warp_max(peak);
#pragma unroll 1
    for (int j = threadIdx.x; j < n; j += 32) sum += __expf(x[row + j] - peak);
    float scale = __fdividef(1.0f, warp_sum(sum));
#pragma unroll 1
    for (int j = threadIdx.x; j < n; j += 32) y[row + j] = __expf(x[row + j] - peak) * scale;
}

// One pass finds both the peak and the sum, by rescaling the sum whenever the peak rises.
__global__ void online_softmax_f32(const float* x, float* y, int n) {
    int row = blockIdx.x * n;
    float own_peak = x[row], sum = 0.0f;
#pragma unroll 1
    for (int j = threadIdx.x; j < n; j += 32) {
        float v = x[row + j], higher = fmaxf(own_peak, v);
        sum = sum * __expf(own_peak - higher) + __expf(v - higher);
        own_peak = higher;
    }
    float peak = warp_max(own_peak);
    float scale = __fdividef(1.0f, warp_sum(sum * __expf(own_peak - peak)));
#pragma unroll 1
    for (int j = threadIdx.x; j < n; j += 32) y[row + j] = __expf(x[row + j] - peak) * scale;
}

__global__ void rmsnorm_f32(const float* x, float* y, int n, float share) {
    int row = blockIdx.x * n;
    float squares = 0.0f;
#pragma unroll 1
    for (int j = threadIdx.x; j < n; j += 32) squares += x[row + j] * x[row + j];
    float scale = rsqrtf(warp_sum(squares) * share + 1e-5f);
#pragma unroll 1
    for (int j = threadIdx.x; j < n; j += 32) y[row + j] = x[row + j] * scale;
}

__global__ void layernorm_f32(const float* x, float* y, int n, float share) {
    int row = blockIdx.x * n;
    float sum = 0.0f, squares = 0.0f;
#pragma unroll 1
    for (int j = threadIdx.x; j < n; j += 32) sum += x[row + j];
    float mean = warp_sum(sum) * share;
#pragma unroll 1
    for (int j = threadIdx.x; j < n; j += 32) squares += (x[row + j] - mean) * (x[row + j] - mean);
    float scale = rsqrtf(warp_sum(squares) * share + 1e-5f);
#pragma unroll 1
    for (int j = threadIdx.x; j < n; j += 32) y[row + j] = (x[row + j] - mean) * scale;
}
