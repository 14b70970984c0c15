// The matrices are n by n.

__global__ void matvec_f32(const float* x, const float* w, float* y, int n) {
    int column = blockIdx.x * blockDim.x + threadIdx.x;
    float sum = 0.0f;
#pragma unroll 1
    for (int k = 0; k < n; ++k) sum += x[k] * w[k * n + column];
    y[column] = sum;
}

__global__ void matmul_f32(const float* x, const float* w, float* y, int n) {
    int column = blockIdx.x * blockDim.x + threadIdx.x;
    int row = blockIdx.y * blockDim.y + threadIdx.y;
    float sum = 0.0f;
#pragma unroll 1
    for (int k = 0; k < n; ++k) sum += x[row * n + k] * w[k * n + column];
    y[row * n + column] = sum;
}

__global__ void matmul_tiled_f32(const float* x, const float* w, float* y, int n) {
    __shared__ float x_tile[16][16], w_tile[16][16];
    int column = blockIdx.x * 16 + threadIdx.x;
    int row = blockIdx.y * 16 + threadIdx.y;
    float sum = 0.0f;
#pragma unroll 1
    for (int start = 0; start < n; start += 16) {
        x_tile[threadIdx.y][threadIdx.x] = x[row * n + start + threadIdx.x];
        w_tile[threadIdx.y][threadIdx.x] = w[(start + threadIdx.y) * n + column];
        __syncthreads();
        for (int k = 0; k < 16; ++k) sum += x_tile[threadIdx.y][k] * w_tile[k][threadIdx.x];
        __syncthreads();
    }
    y[row * n + column] = sum;
}
