// The GPU has no divide instruction. Each of these becomes a different sequence.
__global__ void by_constant(const int* x, int* y) {
    y[threadIdx.x] = x[threadIdx.x] / 7;
}

__global__ void by_integer(const int* x, int* y, int divisor) {
    y[threadIdx.x] = x[threadIdx.x] / divisor;
}

__global__ void by_float(const float* x, float* y, float divisor) {
    y[threadIdx.x] = x[threadIdx.x] / divisor;
}
