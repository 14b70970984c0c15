// Adds x[0..n) to *sum: first within each thread, then across each warp.
__global__ void reduce(const float* x, float* sum, int n) {
    float total = 0.0f;
    for (int i = blockIdx.x * blockDim.x + threadIdx.x; i < n; i += gridDim.x * blockDim.x)
        total += x[i];
    for (int offset = 16; offset > 0; offset /= 2)
        total += __shfl_down_sync(0xffffffff, total, offset);
    if (threadIdx.x % 32 == 0) atomicAdd(sum, total);
}
