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

// 64 threads take a 64 by 64 tile. Each uses 16 loaded values for 64 multiply-adds.
__global__ void gemm_registers_f32(const float* x, const float* w, float* y, int n) {
    __shared__ float x_tile[8][64], w_tile[8][64];
    int row = threadIdx.x / 8 * 8, column = threadIdx.x % 8 * 8;
    x += (blockIdx.y * 64 + threadIdx.x) * n;
    w += blockIdx.x * 64 + threadIdx.x;
    float acc[8][8] = {};
#pragma unroll 1
    for (int start = 0; start < n; start += 8) {
        for (int k = 0; k < 8; ++k) x_tile[k][threadIdx.x] = x[start + k];
        for (int k = 0; k < 8; ++k) w_tile[k][threadIdx.x] = w[(start + k) * n];
        __syncthreads();
#pragma unroll
        for (int k = 0; k < 8; ++k)
            for (int i = 0; i < 8; ++i)
                for (int j = 0; j < 8; ++j) acc[i][j] += x_tile[k][row + i] * w_tile[k][column + j];
        __syncthreads();
    }
    y += (blockIdx.y * 64 + row) * n + blockIdx.x * 64 + column;
    for (int i = 0; i < 8; ++i)
        for (int j = 0; j < 8; ++j) y[i * n + j] = acc[i][j];
}
