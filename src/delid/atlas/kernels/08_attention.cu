#include "warp.cuh"

// One head of 32 features: a warp for each query and a lane for each feature. The scores never reach memory.
__global__ void attention_f32(const float* q, const float* k, const float* v, float* y, int n, float scale) {
    float query = q[blockIdx.x * 32 + threadIdx.x] * scale;
    float peak = -1e30f, sum = 0.0f, mixed = 0.0f;
#pragma unroll 1
    for (int j = 0; j < n; ++j) {
        float score = warp_sum(query * k[j * 32 + threadIdx.x]);
        float higher = fmaxf(peak, score);
        float decay = __expf(peak - higher), weight = __expf(score - higher);
        sum = sum * decay + weight;
        mixed = mixed * decay + weight * v[j * 32 + threadIdx.x];
        peak = higher;
    }
    y[blockIdx.x * 32 + threadIdx.x] = __fdividef(mixed, sum);
}
