// Sound kernels. -DBROKEN takes one needed barrier or bounds check out of each.
#define KERNEL extern "C" __global__ void
#define T threadIdx.x
#define I (blockIdx.x * blockDim.x + threadIdx.x)
#ifdef BROKEN
#define NEEDED_BARRIER()
#define NEEDED(condition) true
#else
#define NEEDED_BARRIER() __syncthreads()
#define NEEDED(condition) (condition)
#endif

KERNEL reverse(const float* x, float* y, int n) {
    __shared__ float tile[128];
    tile[T] = x[T];
    NEEDED_BARRIER();
    y[T] = tile[127 - T];
}

KERNEL tree_sum(const float* x, float* y, int n) {
    __shared__ float part[128];
    part[T] = x[T];
    __syncthreads();
    for (int d = blockDim.x / 2; d; d /= 2) {
        if (T < d) part[T] += part[T + d];
        NEEDED_BARRIER();
    }
    if (T == 0) y[0] = part[0];
}

KERNEL refill(const float* x, float* y, int n) {
    __shared__ float tile[128];
    float total = 0;
#pragma unroll 1
    for (int step = 0; step < n / 128; ++step) {
        tile[T] = x[step * 128 + T];
        __syncthreads();
        total += tile[127 - T];
        NEEDED_BARRIER();
    }
    y[T] = total;
}

KERNEL scan(const float* x, float* y, int n) {
    __shared__ float sums[128];
    sums[T] = x[T];
    for (int d = 1; d < blockDim.x; d *= 2) {
        __syncthreads();
        float left = T >= d ? sums[T - d] : 0;
        NEEDED_BARRIER();
        sums[T] += left;
    }
    y[T] = sums[T];
}

KERNEL histogram(const float* x, float* y, int n) {
    __shared__ int bins[8];
    if (T < 8) bins[T] = 0;
    __syncthreads();
    atomicAdd(&bins[(int)x[T] & 7], 1);
    NEEDED_BARRIER();
    if (T < 8) y[T] = bins[T];
}

KERNEL float_atomics(const float* x, float* y, int n) {
    __shared__ float sum;
    if (T == 0) sum = 0;
    __syncthreads();
    atomicAdd(&sum, x[T]);
    NEEDED_BARRIER();
    if (T == 0) y[0] = sum;
}

KERNEL broadcast_last(const float* x, float* y, int n) {
    __shared__ float chosen;
    if (T == 127) chosen = x[0];
    NEEDED_BARRIER();
    y[T] = chosen;
}

// Neighbouring bytes of one word belong to different warps.
KERNEL bytes(const float* x, float* y, int n) {
    __shared__ unsigned char tile[128];
    tile[T % 32 * 4 + T / 32] = x[T];
    NEEDED_BARRIER();
    y[T] = ((unsigned*)tile)[T / 4];
}

KERNEL tail_read(const float* x, float* y, int n) { y[T] = NEEDED(n - 100 + T < n) ? x[n - 100 + T] : 0; }
KERNEL tail_write(const float* x, float* y, int n) { if (NEEDED(T * 3 < n)) y[T * 3] = 1; }
KERNEL left_neighbour(const float* x, float* y, int n) { y[T] = NEEDED(T > 0) ? x[(int)T - 1] : 0; }

KERNEL shared_halo(const float* x, float* y, int n) {
    __shared__ float tile[128];
    tile[T] = x[T];
    __syncthreads();
    y[T] = NEEDED(T < 127) ? tile[T + 1] : 0;
}

// These are sound either way.
KERNEL same_flag(const float* x, float* y, int n) {
    __shared__ int found;
    if (T == 0) found = 0;
    __syncthreads();
    if (x[T] >= 0) found = 1;
    __syncthreads();
    y[T] = found;
}

KERNEL early_return(const float* x, float* y, int n) {
    if (T >= 40) { y[T] = 0; return; }
    __syncthreads();
    y[T] = x[T];
}

KERNEL hidden_infinity(const float* x, float* y, int n) { y[T] = 1 / (1 + expf(x[T] + 100)); }

// And these never are.
KERNEL one_slot(const float* x, float* y, int n) {
    __shared__ float slot;
    if (T < 32) slot = T;
    __syncthreads();
    y[T] = slot;
}

KERNEL skipped_barrier(const float* x, float* y, int n) {
    if (T < 40) __syncthreads();
    y[T] = x[T];
}

KERNEL never_written(const float* x, float* y, int n) {
    __shared__ float tile[128];
    if (T < 64) tile[T] = x[T];
    __syncthreads();
    y[T] = tile[127 - T];
}

KERNEL unshifted_softmax(const float* x, float* y, int n) {
    float e = expf(x[T] + 100);
    y[T] = e / (e + 1);
}

KERNEL wrapped_index(const float* table, const int* rows, float* y, int width) {
    int at = rows[blockIdx.x] * width + T;
    y[I] = table[at];
}

KERNEL wide_index(const float* table, const int* rows, float* y, int width) {
    y[I] = table[(long long)rows[blockIdx.x] * width + T];
}
