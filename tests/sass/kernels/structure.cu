#define KERNEL extern "C" __global__ void

__device__ float tile_product(const float* x, const float* w, int first, int last, int n) {
    __shared__ float a[16][16], b[16][16];
    float sum = 0;
    for (int start = first; start < last; start += 16) {
        a[threadIdx.y][threadIdx.x] = x[(blockIdx.y * 16 + threadIdx.y) * n + start + threadIdx.x];
        b[threadIdx.y][threadIdx.x] = w[(start + threadIdx.y) * n + blockIdx.x * 16 + threadIdx.x];
        __syncthreads();
        for (int k = 0; k < 16; ++k) sum += a[threadIdx.y][k] * b[k][threadIdx.x];
        __syncthreads();
    }
    return sum;
}
#define PLACE ((blockIdx.y * 16 + threadIdx.y) * n + blockIdx.x * 16 + threadIdx.x)

KERNEL split_k(const float* x, const float* w, float* y, int n, int part) {
    atomicAdd(&y[PLACE], tile_product(x, w, blockIdx.z * part, (blockIdx.z + 1) * part, n));
}

KERNEL biased_relu(const float* x, const float* w, const float* bias, float* y, int n, float alpha) {
    y[PLACE] = fmaxf(alpha * tile_product(x, w, 0, n, n) + bias[blockIdx.x * 16 + threadIdx.x], 0);
}

__device__ float warp_sum(float v) {
    for (int offset = 16; offset; offset /= 2) v += __shfl_xor_sync(~0u, v, offset);
    return v;
}

KERNEL residual_norm(const float* x, const float* residual, float* y) {
    float v = x[threadIdx.x] + residual[threadIdx.x], mean = warp_sum(v) / 32;
    y[threadIdx.x] = (v - mean) * rsqrtf(warp_sum(v * v) / 32 - mean * mean);
}

KERNEL softmax_in_place(const float* x, float* y, int n) {
    float peak = -1e30f, sum = 0;
    for (int j = 0; j < n; ++j) peak = fmaxf(peak, x[j]);
    for (int j = threadIdx.x; j < n; j += 32) y[j] = expf(x[j] - peak);
    __syncthreads();
    for (int j = threadIdx.x; j < n; j += 32) sum += y[j];
    sum = warp_sum(sum);
    for (int j = threadIdx.x; j < n; j += 32) y[j] /= sum;
}

KERNEL tree_sum(const float* x, float* y) {
    __shared__ float partial[256];
    partial[threadIdx.x] = x[blockIdx.x * 256 + threadIdx.x];
    for (int half = blockDim.x / 2; half; half /= 2) {
        __syncthreads();
        if (threadIdx.x < half) partial[threadIdx.x] += partial[threadIdx.x + half];
    }
    if (!threadIdx.x) atomicAdd(y, partial[0]);
}

KERNEL warp_scan(const int* x, int* y) {
    int v = x[threadIdx.x];
    for (int distance = 1; distance < 32; distance *= 2) {
        int below = __shfl_up_sync(~0u, v, distance);
        if (threadIdx.x >= distance) v += below;
    }
    y[threadIdx.x] = v;
}

KERNEL running_sum(const float* x, float* y, int n) {
    float sum = 0;
    for (int j = 0; j < n; ++j) y[j * 32 + threadIdx.x] = sum += x[j * 32 + threadIdx.x];
}

KERNEL histogram(const int* x, int* bins) { atomicAdd(&bins[x[threadIdx.x]], 1); }

KERNEL gather(const float* x, const int* index, float* y) { y[threadIdx.x] = x[index[threadIdx.x]]; }

// The next four only resemble Welford's method, a tree, a running sum and an elementwise kernel.
KERNEL differences(const float* x, float* y) {
    float v = x[threadIdx.x];
    y[threadIdx.x] = __shfl_down_sync(~0u, v, 1) - v;
}

KERNEL smoothing(const float* x, float* y, int rounds) {
    __shared__ float line[257];
    line[threadIdx.x] = x[threadIdx.x];
    for (int round = 0; round < rounds; ++round) {
        __syncthreads();
        float sum = line[threadIdx.x] + line[threadIdx.x + 1];
        __syncthreads();
        line[threadIdx.x] = sum;
    }
    y[threadIdx.x] = line[threadIdx.x];
}

KERNEL newton(const float* x, float* y, int rounds) {
    float v = x[threadIdx.x], root = v;
    for (int round = 0; round < rounds; ++round) root += (v - root * root) * 0.1f;
    y[threadIdx.x] = root;
}

KERNEL sums_in_memory(const float* x, float* y, int n) {
    for (int j = 0; j < n; ++j)
        for (int i = 0; i < n; ++i) y[threadIdx.x * n + i] += x[j * n + i];
}

KERNEL two_matrices(const unsigned* x, unsigned* y) {
    __shared__ __align__(16) unsigned rows[64];
    for (int i = threadIdx.x; i < 64; i += 32) rows[i] = x[i];
    __syncthreads();
    unsigned a, b, address = __cvta_generic_to_shared(&rows[threadIdx.x % 16 * 4]);
    asm volatile("ldmatrix.sync.aligned.m8n8.x2.shared.b16 {%0, %1}, [%2];" : "=r"(a), "=r"(b) : "r"(address));
    y[threadIdx.x] = a + b;
}
