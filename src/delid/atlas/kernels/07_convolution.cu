// 3 by 3 windows with no padding. A block makes one row of one channel, and the input's planes are n by n.

__global__ void max_pool_f32(const float* x, float* y, int n) {
    const float* window = x + (blockIdx.y * n + blockIdx.x) * n + threadIdx.x;
    float peak = window[0];
    for (int r = 0; r < 3; ++r)
        for (int s = 0; s < 3; ++s) peak = fmaxf(peak, window[r * n + s]);
    y[(blockIdx.y * gridDim.x + blockIdx.x) * blockDim.x + threadIdx.x] = peak;
}

__global__ void depthwise_conv2d_f32(const float* x, const float* w, float* y, int n) {
    const float* window = x + (blockIdx.y * n + blockIdx.x) * n + threadIdx.x;
    float sum = 0.0f;
    for (int r = 0; r < 3; ++r)
        for (int s = 0; s < 3; ++s) sum += window[r * n + s] * w[blockIdx.y * 9 + r * 3 + s];
    y[(blockIdx.y * gridDim.x + blockIdx.x) * blockDim.x + threadIdx.x] = sum;
}

__global__ void conv2d_f32(const float* x, const float* w, float* y, int n, int channels) {
    float sum = 0.0f;
#pragma unroll 1
    for (int c = 0; c < channels; ++c) {
        const float* window = x + (c * n + blockIdx.x) * n + threadIdx.x;
        const float* taps = w + (blockIdx.y * channels + c) * 9;
        for (int r = 0; r < 3; ++r)
            for (int s = 0; s < 3; ++s) sum += window[r * n + s] * taps[r * 3 + s];
    }
    y[(blockIdx.y * gridDim.x + blockIdx.x) * blockDim.x + threadIdx.x] = sum;
}
