// One warp can refill the tile while the other still reads it: the loop needs a second barrier.
__global__ void reversed_sums(const float* x, float* y, int steps) {
    __shared__ float tile[64];
    float total = 0.0f;
#pragma unroll 1
    for (int step = 0; step < steps; ++step) {
        tile[threadIdx.x] = x[step * 64 + threadIdx.x];
        __syncthreads();
        total += tile[63 - threadIdx.x];
    }
    y[threadIdx.x] = total;
}
