// The index is computed in 32 bits, so it wraps in a table of more than 2^31 elements.
__global__ void look_up(const float* table, const int* rows, float* y, int width) {
    int at = rows[blockIdx.x] * width + threadIdx.x;
    y[blockIdx.x * blockDim.x + threadIdx.x] = table[at];
}
