// Every memory space, width and access pattern.
#include <cuda_fp16.h>
#define KERNEL extern "C" __global__ void
#define I (blockIdx.x * blockDim.x + threadIdx.x)

#define MOVE(name, T) \
    KERNEL name(const T* x, const int* from, const int* to, T* y) { if (from[I] >= 0) y[to[I]] = x[from[I]]; }
MOVE(move1, unsigned char)
MOVE(move2, unsigned short)
MOVE(move4, unsigned)
MOVE(move8, uint2)
MOVE(move16, uint4)

KERNEL at_byte(const char* x, float* y, long long offset) { y[I] = *(const float*)(x + offset + 4 * I); }
KERNEL fill(float* y, float value) { y[I] = value; }

KERNEL dynamic_shared(float* y) {
    extern __shared__ float tile[];
    tile[threadIdx.x] = threadIdx.x;
    __syncthreads();
    y[I] = tile[blockDim.x - 1 - threadIdx.x];
}

// One instruction reaches global, shared and local memory at once.
KERNEL generic(int* x, int* y) {
    __shared__ int tile[64];
    int own[2] = {100 + (int)I, 0};
    tile[threadIdx.x] = 200 + I;
    int* volatile pointer = I % 3 == 0 ? x + I : I % 3 == 1 ? tile + threadIdx.x : own;
    *pointer += 1;
    y[I] = *pointer;
}

__constant__ int weights[4] = {1, 2, 3, 4};
__device__ int launches;
KERNEL variables(const int* x, int* y) {
    y[I] = weights[x[I]];
    if (I == 0) ++launches;
}

KERNEL atomics(const int* x, int* whole, float* real, __half2* halves, unsigned long long* wide) {
    __shared__ float sum;
    if (threadIdx.x == 0) sum = 0;
    __syncthreads();
    atomicAdd(whole, x[I]), atomicMin(whole + 1, x[I]), atomicMax(whole + 2, x[I]), atomicXor(whole + 3, x[I]);
    atomicInc((unsigned*)whole + 4, 9);
    atomicAdd(&sum, x[I]);
    atomicAdd(halves, __floats2half2_rn(1, -0.5f));
    atomicAdd(wide, 1ull << 31);
    __syncthreads();
    if (threadIdx.x == 0) atomicAdd(real, sum);
}

KERNEL indices(int* y) {
    int block = (blockIdx.z * gridDim.y + blockIdx.y) * gridDim.x + blockIdx.x;
    int thread = (threadIdx.z * blockDim.y + threadIdx.y) * blockDim.x + threadIdx.x;
    y[block * blockDim.x * blockDim.y * blockDim.z + thread] = block * 1000 + thread;
}

#if __CUDA_ARCH__ >= 800
KERNEL partial_copy(const uint4* x, uint4* y) {
    __shared__ uint4 tile[32];
    unsigned target = __cvta_generic_to_shared(tile + I);
    asm volatile("cp.async.ca.shared.global [%0], [%1], 16, %2;" ::"r"(target), "l"(x + I), "r"(I % 17));
    asm volatile("cp.async.wait_all;" ::: "memory");
    y[I] = tile[I];
}
#endif

KERNEL strided(const float* x, float* y, int stride) {
    __shared__ float tile[32 * 33];
    tile[threadIdx.x * stride] = x[threadIdx.x * stride];
    __syncthreads();
    if (threadIdx.x < 8) y[threadIdx.x] = tile[0];
}
