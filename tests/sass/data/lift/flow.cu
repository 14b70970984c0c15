// Control flow, calls and memory of every kind.
struct Table {
    const float* data;
    short scale;
    int offsets[6];
};

__constant__ float weights[4] = {0.5f, -1.0f, 2.0f, 0.25f};
__constant__ int steps[3] = {3, 5, 7};
__device__ int launches;

extern "C" __global__ void nested_loops(const int* x, int* y, int n) {
    int a = 1, b = 2, found = -1;
#pragma unroll 1
    for (int i = 0; i < n; ++i) {
        if (x[i] % 3 == 0) continue;
#pragma unroll 1
        for (int j = 0; j < 5; ++j) {
            if (x[i + j + threadIdx.x] == 13) break;
            int swapped = a;
            a = b, b = swapped;
        }
        if (x[i] == threadIdx.x) {
            found = i;
            break;
        }
    }
    y[blockIdx.x * blockDim.x + threadIdx.x] = a * 100 + b * 10 + found;
}

extern "C" __global__ void choices(const unsigned* x, unsigned* y) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    unsigned v = x[i];
    switch (v % 9) {
    case 0: v = x[v % 5] + 1; break;
    case 1: v = x[v % 7] ^ 9; break;
    case 2:
    case 3: v = x[v % 11] * 3; break;
    case 4: v = x[v % 13] - 8; break;
    case 6: v = x[v % 17] << 2; break;
    default: v = v * 5 + 1;
    }
    y[i] = v;
}

extern "C" __global__ void tangled(const int* x, int* y) {
    int i = blockIdx.x * blockDim.x + threadIdx.x, left = x[i] & 15, sum = 0;
    if (x[i + 1] & 1) goto second;
first:
    sum += x[left];
    if (--left <= 0) goto done;
second:
    sum ^= x[left + 7];
    if (--left > 0) goto first;
done:
    y[i] = sum;
}

__device__ __noinline__ unsigned fibonacci(unsigned k) { return k < 2 ? k : fibonacci(k - 1) + fibonacci(k - 2); }

extern "C" __global__ void recursive(const unsigned* x, unsigned* y) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    y[i] = fibonacci(x[i] % 9) + i;
}

__device__ __noinline__ double pick(const float* values, int at) {
    float own[8];
    for (int k = 0; k < 8; ++k) own[k] = values[k] * k;
    return own[at & 7] + 1.0;
}

extern "C" __global__ void stacked(const float* x, const int* at, double* y) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    float copy[8];
    for (int k = 0; k < 8; ++k) copy[k] = x[i + k];
    y[i] = pick(copy, at[i]) + copy[at[i + 1] & 7];
}

__device__ __noinline__ int twice(int v) { return 2 * v; }
__device__ __noinline__ int square(int v) { return v * v; }
__device__ int (*operations[2])(int) = {twice, square};

extern "C" __global__ void indirect(const int* x, int* y) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    y[i] = operations[x[i] & 1](x[i + 1] & 255);
}

extern "C" __global__ void tables(char tag, Table table, float* y) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    y[i] = table.data[i + table.offsets[i % 6]] * weights[i & 3] + steps[i % 3] * table.scale + tag;
    if (i == 0) launches += 1;
}

extern "C" __global__ void talking(const int* x, const float* scale) {
    if (threadIdx.x + blockIdx.x == 0) printf("%d and \"%g\"\n", x[1], scale[0]);
}

extern "C" __global__ void two_memories(const float* x, float* y) {
    __shared__ float fixed[260];
    extern __shared__ float sized[];
    fixed[threadIdx.x] = x[threadIdx.x];
    sized[threadIdx.x] = x[threadIdx.x + 1];
    __syncthreads();
    const float* either = x[0] > 0 && threadIdx.x & 1 ? fixed : threadIdx.x & 2 ? x : sized;
    y[blockIdx.x * blockDim.x + threadIdx.x] = either[blockDim.x - 1 - threadIdx.x] + sized[0];
}

extern "C" __global__ void taken_names(const int* max, int* local, int shared) {
    int min = max[threadIdx.x] * 3;
    local[blockIdx.x * blockDim.x + threadIdx.x] = ::max(shared, min) + ::min(min, 5);
}

struct Row {
    int at[12];
};

extern "C" __global__ void addressed_parameter(const int* x, int* y, const __grid_constant__ Row row) {
    const int* either = threadIdx.x & 1 ? row.at : x;
    y[blockIdx.x * blockDim.x + threadIdx.x] = either[threadIdx.x % 12] + row.at[3];
}

__constant__ float rising[5] = {1, 2, 3, 4, 5};
__constant__ float falling[7] = {-1, -2, -3, -4, -5, -6, -7};

extern "C" __global__ void either_table(const int* x, float* y) {
    const float* table = x[threadIdx.x] & 1 ? rising : falling;
    y[blockIdx.x * blockDim.x + threadIdx.x] = table[threadIdx.x % 4] + falling[min(threadIdx.x + 1, 7u) - 1];
}
