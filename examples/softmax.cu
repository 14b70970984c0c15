#include <math.h>

// One warp a row.
__global__ void softmax(const float* x, float* y, int columns) {
    const float* row = x + blockIdx.x * columns;
    float peak = -INFINITY;
#pragma unroll 1
    for (int j = threadIdx.x; j < columns; j += 32)
        peak = fmaxf(peak, row[j]);
    for (int offset = 16; offset > 0; offset /= 2)
        peak = fmaxf(peak, __shfl_xor_sync(0xffffffff, peak, offset));

    float total = 0.0f;
#pragma unroll 1
    for (int j = threadIdx.x; j < columns; j += 32)
        total += expf(row[j] - peak);
    for (int offset = 16; offset > 0; offset /= 2)
        total += __shfl_xor_sync(0xffffffff, total, offset);

#pragma unroll 1
    for (int j = threadIdx.x; j < columns; j += 32)
        y[blockIdx.x * columns + j] = expf(row[j] - peak) / total;
}
