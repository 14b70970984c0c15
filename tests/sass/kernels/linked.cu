// Everything that a loader has to place: globals, constants, shared arrays, and functions reached through pointers.
__device__ int counter = 5;
__device__ int* pointer = &counter;
__constant__ int table[4] = {10, 20, 30, 40};
extern __shared__ int dynamic[];

__device__ __noinline__ int fibonacci(int n) { return n < 2 ? n : fibonacci(n - 1) + fibonacci(n - 2); }
__device__ __noinline__ int tripled(int n) { return 3 * n; }
__device__ __noinline__ int mirrored(int n) {
    __shared__ volatile int cell[2];
    cell[1] = -n;
    return cell[1];
}
__device__ int (*functions[2])(int) = {tripled, mirrored};

__global__ void __launch_bounds__(128) gather(int* out, int n, char index) {
    __shared__ int fixed[4];
    fixed[index] = 7;
    dynamic[index] = 8;
    __syncthreads();
    out[0] = fibonacci(n);
    out[1] = functions[index & 1](n);
    out[2] = *pointer + table[index] + table[3];
    out[3] = 10 * fixed[n - 9] + dynamic[n - 9];
}

struct Large {
    int words[2000];
};

extern "C" __global__ void pick(Large large, int* out) { out[0] = large.words[out[1]]; }
