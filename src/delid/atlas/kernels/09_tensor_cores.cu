#include "mma.cuh"

// Four warps take a 64 by 64 tile. Two more steps of 32 are on their way while one is multiplied.
// Rows are padded by 16 bytes, so that the eight of a matrix lie in different banks.
__global__ void gemm_tensor_f16(const half* x, const half* w, float* y, int n) {
    __shared__ __align__(16) half x_tiles[3][64][40], w_tiles[3][32][72];
    int lane = threadIdx.x % 32, row = threadIdx.x / 64 * 32, column = threadIdx.x / 32 % 2 * 32;
    auto fetch = [&](int start, int stage) {
        UNROLL for (int i = 0; i < 2; ++i) {
            int piece = threadIdx.x + 128 * i;
            if (start >= n) break;
            copy_async(&x_tiles[stage][piece / 4][piece % 4 * 8], &x[(blockIdx.y * 64 + piece / 4) * n + start + piece % 4 * 8]);
            copy_async(&w_tiles[stage][piece / 8][piece % 8 * 8], &w[(start + piece / 8) * n + blockIdx.x * 64 + piece % 8 * 8]);
        }
        commit_copies();
    };
    fetch(0, 0);
    fetch(32, 1);
    float acc[2][4][4] = {};
#pragma unroll 1
    for (int start = 0, stage = 0; start < n; start += 32, stage = stage == 2 ? 0 : stage + 1) {
        await_copies<1>();
        __syncthreads();
        fetch(start + 64, stage ? stage - 1 : 2);
        UNROLL for (int k = 0; k < 32; k += 16) {
            unsigned a[2][4], b[4][2];
            UNROLL for (int i = 0; i < 2; ++i) load_matrices(a[i], &x_tiles[stage][row + 16 * i + lane % 16][k + lane / 16 * 8]);
            UNROLL for (int j = 0; j < 4; j += 2) load_transposed(b[j], &w_tiles[stage][k + lane % 16][column + 8 * j + lane / 16 * 8]);
            UNROLL for (int i = 0; i < 2; ++i) UNROLL for (int j = 0; j < 4; ++j) mma(acc[i][j], a[i], b[j]);
        }
    }
    y += (blockIdx.y * 64 + row + lane / 4) * n + blockIdx.x * 64 + column + lane % 4 * 2;
    UNROLL for (int i = 0; i < 4; ++i)
        UNROLL for (int j = 0; j < 4; ++j) *(float2*)&y[8 * i * n + 8 * j] = *(float2*)&acc[i / 2][j][i % 2 * 2];
}

// One head of 64 features. A warp has 16 queries, and the block goes through the keys 32 at a time.
// The scores stay in registers, where the first product's result has the layout of the second's factor.
__global__ void flash_attention_f16(const half* q, const half* k, const half* v, float* y, int n, float scale) {
    __shared__ __align__(16) half keys[2][32][72], values[2][32][72];
    int lane = threadIdx.x % 32, first = (blockIdx.x * 64 + threadIdx.x / 32 * 16 + lane / 4) * 64 + lane % 4 * 2;
    auto fetch = [&](int start, int stage) {
        UNROLL for (int i = 0; i < 2; ++i) {
            int piece = threadIdx.x + 128 * i;
            if (start >= n) break;
            copy_async(&keys[stage][piece / 8][piece % 8 * 8], &k[start * 64 + piece * 8]);
            copy_async(&values[stage][piece / 8][piece % 8 * 8], &v[start * 64 + piece * 8]);
        }
        commit_copies();
    };
    fetch(0, 0);
    unsigned queries[4][4];
    UNROLL for (int i = 0; i < 16; ++i) queries[i / 4][i % 4] = *(const unsigned*)&q[first + i % 2 * 8 * 64 + i / 2 * 8];
    float peak[2] = {-1e30f, -1e30f}, sum[2] = {}, mixed[8][4] = {};
#pragma unroll 1
    for (int start = 0, stage = 0; start < n; start += 32, stage ^= 1) {
        await_copies<0>();
        __syncthreads();
        fetch(start + 32, stage ^ 1);
        float scores[4][4] = {};
        unsigned b[4];
        UNROLL for (int i = 0; i < 4; i += 2)
            UNROLL for (int j = 0; j < 4; ++j) {
                load_matrices(b, &keys[stage][8 * j + lane % 8][16 * i + lane / 8 * 8]);
                mma(scores[j], queries[i], b);
                mma(scores[j], queries[i + 1], b + 2);
            }
        half2 weights[4][2];
        UNROLL for (int r = 0; r < 2; ++r) {
            float higher = peak[r];
            UNROLL for (int j = 0; j < 8; ++j) higher = fmaxf(higher, scores[j / 2][2 * r + j % 2] * scale);
            higher = fmaxf(higher, __shfl_xor_sync(0xffffffff, higher, 1));
            higher = fmaxf(higher, __shfl_xor_sync(0xffffffff, higher, 2));
            float decay = __expf(peak[r] - higher);
            peak[r] = higher;
            sum[r] *= decay;
            UNROLL for (int j = 0; j < 16; ++j) mixed[j / 2][2 * r + j % 2] *= decay;
            UNROLL for (int j = 0; j < 4; ++j) {
                float left = __expf(scores[j][2 * r] * scale - higher), right = __expf(scores[j][2 * r + 1] * scale - higher);
                sum[r] += left + right;
                weights[j][r] = __floats2half2_rn(left, right);
            }
        }
        UNROLL for (int i = 0; i < 2; ++i)
            UNROLL for (int j = 0; j < 8; j += 2) {
                load_transposed(b, &values[stage][16 * i + lane % 16][8 * j + lane / 16 * 8]);
                mma(mixed[j], (unsigned*)weights[2 * i], b);
                mma(mixed[j + 1], (unsigned*)weights[2 * i], b + 2);
            }
    }
    UNROLL for (int r = 0; r < 2; ++r) {
        sum[r] += __shfl_xor_sync(0xffffffff, sum[r], 1);
        sum[r] += __shfl_xor_sync(0xffffffff, sum[r], 2);
        float inverse = __fdividef(1.0f, sum[r]);
        UNROLL for (int j = 0; j < 8; ++j)
            *(float2*)&y[first + r * 8 * 64 + 8 * j] = make_float2(mixed[j][2 * r] * inverse, mixed[j][2 * r + 1] * inverse);
    }
}
