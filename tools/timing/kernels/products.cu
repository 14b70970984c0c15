// Ladders of products of square matrices.
#include <mma.h>
#include "common.cuh"

#define MATRICES(T, U) const T* __restrict__ a, const T* __restrict__ b, U* __restrict__ c, int n

template <class T> DEVICE void dot(MATRICES(T, T), int row, int column) {
  T total = 0;
  for (int k = 0; k < n; k++) total += a[row * n + k] * b[k * n + column];
  c[row * n + column] = total;
}
KERNEL sgemm_uncoalesced(MATRICES(float, float)) { dot(a, b, c, n, blockIdx.x * 32 + threadIdx.x % 32, blockIdx.y * 32 + threadIdx.x / 32); }
KERNEL sgemm_coalesced(MATRICES(float, float)) { dot(a, b, c, n, blockIdx.y * 32 + threadIdx.x / 32, blockIdx.x * 32 + threadIdx.x % 32); }
KERNEL dgemm_coalesced(MATRICES(double, double)) { dot(a, b, c, n, blockIdx.y * 32 + threadIdx.x / 32, blockIdx.x * 32 + threadIdx.x % 32); }

// A block takes SIDE by SIDE, DEPTH at a time, and a thread ROWS by COLUMNS of that.
template <class T, int SIDE, int DEPTH, int ROWS, int COLUMNS> DEVICE void tiled(MATRICES(T, T)) {
  constexpr int THREADS = SIDE * SIDE / ROWS / COLUMNS;
  __shared__ T left[SIDE][DEPTH], right[DEPTH][SIDE];
  int row = threadIdx.x / (SIDE / COLUMNS) * ROWS, column = threadIdx.x % (SIDE / COLUMNS) * COLUMNS;
  a += blockIdx.y * SIDE * n, b += blockIdx.x * SIDE, c += blockIdx.y * SIDE * n + blockIdx.x * SIDE;
  T total[ROWS][COLUMNS] = {};
  for (int first = 0; first < n; first += DEPTH) {
    UNROLL for (int j = 0, i = threadIdx.x; j < SIDE * DEPTH / THREADS; j++, i += THREADS) {
      left[i / DEPTH][i % DEPTH] = a[i / DEPTH * n + first + i % DEPTH];
      right[i / SIDE][i % SIDE] = b[(first + i / SIDE) * n + i % SIDE];
    }
    __syncthreads();
    UNROLL for (int k = 0; k < DEPTH; k++) UNROLL for (int i = 0; i < ROWS; i++) UNROLL for (int j = 0; j < COLUMNS; j++)
      total[i][j] += left[row + i][k] * right[k][column + j];
    __syncthreads();
  }
  UNROLL for (int i = 0; i < ROWS; i++) UNROLL for (int j = 0; j < COLUMNS; j++) c[(row + i) * n + column + j] = total[i][j];
}
KERNEL sgemm_shared(MATRICES(float, float)) { tiled<float, 32, 32, 1, 1>(a, b, c, n); }
KERNEL sgemm_tile8x1(MATRICES(float, float)) { tiled<float, 64, 8, 8, 1>(a, b, c, n); }
KERNEL sgemm_tile2x2(MATRICES(float, float)) { tiled<float, 32, 16, 2, 2>(a, b, c, n); }
KERNEL sgemm_tile4x4(MATRICES(float, float)) { tiled<float, 64, 16, 4, 4>(a, b, c, n); }
KERNEL sgemm_tile8x8(MATRICES(float, float)) { tiled<float, 128, 8, 8, 8>(a, b, c, n); }
KERNEL dgemm_shared(MATRICES(double, double)) { tiled<double, 32, 32, 1, 1>(a, b, c, n); }
KERNEL dgemm_tile4x4(MATRICES(double, double)) { tiled<double, 64, 16, 4, 4>(a, b, c, n); }

// 128 by 128 with 16-byte accesses. A thread's 8 by 8 lies in four pieces, GAP apart.
template <int GAP, bool PREFETCH> DEVICE void vectorised(MATRICES(float, float)) {
  __shared__ __align__(16) float left[2][8][132], right[2][8][128];
  int t = threadIdx.x, row = t / 16 * (GAP == 4 ? 8 : 4), column = t % 16 * (GAP == 4 ? 8 : 4);
  a += (blockIdx.y * 128 + t / 2) * n + t % 2 * 4, b += t / 32 * n + blockIdx.x * 128 + t % 32 * 4;
  float total[8][8] = {};
  float4 p = *(float4*)a, q = *(float4*)b;
  for (int first = 0, side = 0; first < n; first += 8, side ^= PREFETCH) {
    if (!PREFETCH) p = *(float4*)(a + first), q = *(float4*)(b + first * n);
    UNROLL for (int i = 0; i < 4; i++) left[side][t % 2 * 4 + i][t / 2] = (&p.x)[i];
    *(float4*)&right[side][t / 32][t % 32 * 4] = q;
    __syncthreads();
    if (PREFETCH && first + 8 < n) p = *(float4*)(a + first + 8), q = *(float4*)(b + (first + 8) * n);
    UNROLL for (int k = 0; k < 8; k++) UNROLL for (int i = 0; i < 8; i++) UNROLL for (int j = 0; j < 8; j++)
      total[i][j] += left[side][k][row + i / 4 * GAP + i % 4] * right[side][k][column + j / 4 * GAP + j % 4];
    if (!PREFETCH) __syncthreads();
  }
  UNROLL for (int i = 0; i < 8; i++) UNROLL for (int j = 0; j < 2; j++)
    *(float4*)&c[(blockIdx.y * 128 + row + i / 4 * GAP + i % 4) * n + blockIdx.x * 128 + column + j * GAP] = *(float4*)&total[i][4 * j];
}
KERNEL sgemm_vector(MATRICES(float, float)) { vectorised<4, false>(a, b, c, n); }
KERNEL sgemm_spread(MATRICES(float, float)) { vectorised<64, false>(a, b, c, n); }
KERNEL sgemm_prefetch(MATRICES(float, float)) { vectorised<64, true>(a, b, c, n); }

// Four warps, each with TILES by TILES fragments straight from global memory. B is stored by columns.
template <int TILES> DEVICE void fragments(MATRICES(half, float)) {
  using namespace nvcuda::wmma;
  int row = (blockIdx.y * 2 + threadIdx.x / 64) * 16 * TILES, column = (blockIdx.x * 2 + threadIdx.x / 32 % 2) * 16 * TILES;
  fragment<matrix_a, 16, 16, 16, half, row_major> left[TILES];
  fragment<matrix_b, 16, 16, 16, half, col_major> right[TILES];
  fragment<accumulator, 16, 16, 16, float> total[TILES * TILES];
  UNROLL for (auto& each : total) fill_fragment(each, 0);
  for (int k = 0; k < n; k += 16) {
    UNROLL for (int i = 0; i < TILES; i++) load_matrix_sync(left[i], a + (row + 16 * i) * n + k, n), load_matrix_sync(right[i], b + (column + 16 * i) * n + k, n);
    UNROLL for (int i = 0; i < TILES * TILES; i++) mma_sync(total[i], left[i / TILES], right[i % TILES], total[i]);
  }
  UNROLL for (int i = 0; i < TILES * TILES; i++) store_matrix_sync(c + (row + i / TILES * 16) * n + column + i % TILES * 16, total[i], n, mem_row_major);
}
KERNEL hgemm_wmma(MATRICES(half, float)) { fragments<1>(a, b, c, n); }
KERNEL hgemm_wmma4x4(MATRICES(half, float)) { fragments<4>(a, b, c, n); }

// Eight warps take 128 by 128, through STAGES buffers whose rows are WIDTH halves apart.
template <int WIDTH, int STAGES> DEVICE void pipelined(MATRICES(half, float)) {
  extern __shared__ __align__(16) half arena[];
  auto tiles = (half(*)[2][128][WIDTH])arena;
  int lane = threadIdx.x % 32, row = threadIdx.x / 128 * 64, column = threadIdx.x / 32 % 4 * 32;
  auto fetch = [&](int step) {
    if (step < n / 32) UNROLL for (int j = 0, r = threadIdx.x / 4, k = threadIdx.x % 4 * 8; j < 2; j++, r += 64) {
      copy_async(&tiles[step % STAGES][0][r][k], a + (blockIdx.y * 128 + r) * n + step * 32 + k);
      copy_async(&tiles[step % STAGES][1][r][k], b + (blockIdx.x * 128 + r) * n + step * 32 + k);
    }
    commit_copies();
  };
  float total[4][4][4] = {};
  UNROLL for (int step = 0; step < STAGES - 1; step++) fetch(step);
  for (int step = 0; step < n / 32; step++) {
    if (STAGES == 1) __syncthreads(), fetch(step);
    await_copies<(STAGES > 1 ? STAGES - 2 : 0)>();
    __syncthreads();
    if (STAGES > 1) fetch(step + STAGES - 1);
    UNROLL for (int k = 0; k < 32; k += 16) {
      unsigned left[4][4], right[4][2];
      UNROLL for (int i = 0; i < 4; i++) load_matrices(left[i], &tiles[step % STAGES][0][row + 16 * i + lane % 16][k + lane / 16 * 8]);
      UNROLL for (int j = 0; j < 4; j += 2) load_matrices(right[j], &tiles[step % STAGES][1][column + 8 * j + lane / 16 * 8 + lane % 8][k + (lane & 8)]);
      UNROLL for (int i = 0; i < 4; i++) UNROLL for (int j = 0; j < 4; j++) mma(total[i][j], left[i], right[j]);
    }
  }
  UNROLL for (int i = 0; i < 8; i++) UNROLL for (int j = 0; j < 4; j++)
    *(float2*)&c[(blockIdx.y * 128 + row + 8 * i + lane / 4) * n + blockIdx.x * 128 + column + 8 * j + lane % 4 * 2] = *(float2*)&total[i / 2][j][i % 2 * 2];
}
KERNEL hgemm_conflicts(MATRICES(half, float)) { pipelined<32, 1>(a, b, c, n); }
KERNEL hgemm_padded(MATRICES(half, float)) { pipelined<40, 1>(a, b, c, n); }
KERNEL hgemm_stages_conflicts(MATRICES(half, float)) { pipelined<32, 3>(a, b, c, n); }
KERNEL hgemm_stages(MATRICES(half, float)) { pipelined<40, 3>(a, b, c, n); }
