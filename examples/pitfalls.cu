// Each kernel is right, and slower than it looks. `delid check` says why.

__global__ void leaky_relu(float* x, int n) {
    for (int i = threadIdx.x; i < n; i += blockDim.x)
        x[i] = x[i] > 0 ? x[i] : 0.01 * x[i];
}

__global__ void premultiply(const float* rgba, float* out) {
    int pixel = blockIdx.x * blockDim.x + threadIdx.x;
    for (int channel = 0; channel < 4; ++channel)
        out[4 * pixel + channel] = rgba[4 * pixel + channel] * rgba[4 * pixel + 3];
}

__global__ void mode(const unsigned char* samples, int* most, int n) {
    int counts[64] = {};
    for (int i = 0; i < n; ++i)
        ++counts[samples[i * blockDim.x + threadIdx.x] % 64];
    int best = 0;
    for (int bin = 0; bin < 64; ++bin)
        best = max(best, counts[bin]);
    most[threadIdx.x] = best;
}
