// Kernels that mostly move data, each in the versions that its author might try.
#include "common.cuh"

#define ARRAYS const float* __restrict__ x, float* __restrict__ y, int n

KERNEL copy_scalar(ARRAYS) { int i = thread_number(); if (i < n) y[i] = x[i]; }
KERNEL copy_pairs(ARRAYS) { int i = thread_number(); if (i < n / 2) ((float2*)y)[i] = ((float2*)x)[i]; }
KERNEL copy_vector(ARRAYS) { int i = thread_number(); if (i < n / 4) ((float4*)y)[i] = ((float4*)x)[i]; }
KERNEL copy_bytes(ARRAYS) { int i = thread_number(); if (i < n * 4) ((char*)y)[i] = ((char*)x)[i]; }
KERNEL copy_shifted(ARRAYS) { int i = thread_number() + 1; if (i < n) y[i] = x[i]; }
KERNEL copy_loop(ARRAYS) { ROLLED for (int i = thread_number(); i < n; i += thread_count()) y[i] = x[i]; }
KERNEL copy_chunks(ARRAYS) { UNROLL for (int j = 0; j < 16; j++) y[thread_number() * 16 + j] = x[thread_number() * 16 + j]; }
KERNEL copy_unrolled(ARRAYS) {
  UNROLL for (int j = 0; j < 16; j++) { int i = (blockIdx.x * 16 + j) * 256 + threadIdx.x; y[i] = x[i]; }
}
KERNEL copy_permuted(ARRAYS) { unsigned i = thread_number() * 33 & n - 1; y[i] = x[i]; }

KERNEL strided_read(ARRAYS, int stride) { y[thread_number()] = x[thread_number() * stride]; }
KERNEL strided_write(ARRAYS, int stride) { y[thread_number() * stride] = x[thread_number()]; }
KERNEL indexed_gather(ARRAYS) { y[thread_number()] = x[scramble(thread_number()) & n - 1]; }
KERNEL indexed_scatter(ARRAYS) { y[scramble(thread_number()) & n - 1] = x[thread_number()]; }
KERNEL indexed_rows(ARRAYS) { y[thread_number()] = x[(scramble(thread_number() / 64) * 64 & n - 1) + threadIdx.x % 64]; }
KERNEL indexed_search(ARRAYS) {
  unsigned low = 0, key = scramble(thread_number());
  for (int step = n / 2; step; step /= 2, key >>= 1) low += x[low + step] * 1e-9f + (key & 1) > 0.5f ? step : 0;
  y[thread_number()] = low;
}

struct Particle { float position[3], speed[3], mass, charge; };
KERNEL particles_structures(const float* x, Particle* p, int n) {
  UNROLL for (int axis = 0; axis < 3; axis++) p[thread_number()].position[axis] += p[thread_number()].speed[axis] * 0.1f;
}
KERNEL particles_arrays(ARRAYS) {
  UNROLL for (int axis = 0; axis < 3; axis++) y[axis * (n / 8) + thread_number()] += x[axis * (n / 8) + thread_number()] * 0.1f;
}

// Blocks of 32 by 8 threads move tiles of 32 by 32.
#define TILE_ROWS int column = blockIdx.x * 32 + threadIdx.x, top = blockIdx.y * 32 + threadIdx.y; UNROLL for (int row = top; row < top + 32; row += 8)
KERNEL transpose_scatter(ARRAYS) { TILE_ROWS y[column * n + row] = x[row * n + column]; }
KERNEL transpose_gather(ARRAYS) { TILE_ROWS y[row * n + column] = x[column * n + row]; }
template <int WIDTH, int SWIZZLE> DEVICE void transpose(ARRAYS) {
  __shared__ float tile[32][WIDTH];
  int lane = threadIdx.x;
  UNROLL for (int j = 0, row = threadIdx.y; j < 4; j++, row += 8)
    tile[row][lane ^ row & SWIZZLE] = x[(blockIdx.y * 32 + row) * n + blockIdx.x * 32 + lane];
  __syncthreads();
  UNROLL for (int j = 0, row = threadIdx.y; j < 4; j++, row += 8)
    y[(blockIdx.x * 32 + row) * n + blockIdx.y * 32 + lane] = tile[lane][row ^ lane & SWIZZLE];
}
KERNEL transpose_conflicts(ARRAYS) { transpose<32, 0>(x, y, n); }
KERNEL transpose_padded(ARRAYS) { transpose<33, 0>(x, y, n); }
KERNEL transpose_swizzled(ARRAYS) { transpose<32, 31>(x, y, n); }

template <class Step> DEVICE void tree(float own, float* y, Step step) {
  __shared__ float s[256];
  s[threadIdx.x] = own;
  __syncthreads();
  for (int distance = 1; distance < blockDim.x; distance *= 2) { step(s, threadIdx.x, distance); __syncthreads(); }
  if (threadIdx.x == 0) y[blockIdx.x] = s[0];
}
KERNEL sum_modulo(ARRAYS) { tree(x[thread_number()], y, [](float* s, int t, int d) { if (t % (2 * d) == 0) s[t] += s[t + d]; }); }
KERNEL sum_conflicts(ARRAYS) { tree(x[thread_number()], y, [](float* s, int t, int d) { if (2 * d * t < 256) s[2 * d * t] += s[2 * d * t + d]; }); }
KERNEL sum_sequential(ARRAYS) { tree(x[thread_number()], y, [](float* s, int t, int d) { int h = 256 >> __ffs(d); if (t < h) s[t] += s[t + h]; }); }
KERNEL sum_atomic(ARRAYS) { atomicAdd(y, x[thread_number()]); }
KERNEL sum_warps(ARRAYS) { float v = warp_sum(x[thread_number()]); if (threadIdx.x % 32 == 0) atomicAdd(y, v); }
KERNEL sum_blocks(ARRAYS) { float v = block_reduce(x[thread_number()]); if (threadIdx.x == 0) atomicAdd(y, v); }
KERNEL sum_vector(ARRAYS) {
  float total = 0;
  for (int i = thread_number(); i < n / 4; i += thread_count()) { float4 v = ((float4*)x)[i]; total += v.x + v.y + v.z + v.w; }
  total = block_reduce(total);
  if (threadIdx.x == 0) atomicAdd(y, total);
}

DEVICE unsigned bin_of(const float* x, int i, int bins) { return scramble(__float_as_uint(x[i]) + i) & bins - 1; }
KERNEL histogram_global(const float* x, int* y, int n, int bins) {
  for (int i = thread_number(); i < n; i += thread_count()) atomicAdd(y + bin_of(x, i, bins), 1);
}
template <class T> DEVICE void histogram(const float* x, T* y, int n, int bins) {
  __shared__ T counts[4096];
  for (int i = threadIdx.x; i < bins; i += blockDim.x) counts[i] = 0;
  __syncthreads();
  for (int i = thread_number(); i < n; i += thread_count()) atomicAdd(counts + bin_of(x, i, bins), T(1));
  __syncthreads();
  for (int i = threadIdx.x; i < bins; i += blockDim.x) atomicAdd(y + i, counts[i]);
}
KERNEL histogram_shared(const float* x, int* y, int n, int bins) { histogram(x, y, n, bins); }
KERNEL histogram_floats(const float* x, float* y, int n, int bins) { histogram(x, y, n, bins); }

// A row has n elements, and LANES threads work on it.
template <int LANES, bool MAX> DEVICE float across(float v) {
  return LANES == 1 ? v : LANES > 32 ? block_reduce<MAX>(v) : MAX ? warp_max(v) : warp_sum(v);
}
#define OWN_ROW x += thread_number() / LANES * n, y += thread_number() / LANES * n
#define EACH_COLUMN for (int i = threadIdx.x % LANES; i < n; i += LANES)
template <int LANES> DEVICE void softmax(ARRAYS) {
  OWN_ROW;
  float peak = -1e30f, total = 0;
  EACH_COLUMN peak = fmaxf(peak, x[i]);
  peak = across<LANES, true>(peak);
  EACH_COLUMN total += expf(x[i] - peak);
  total = across<LANES, false>(total);
  EACH_COLUMN y[i] = expf(x[i] - peak) / total;
}
template <int LANES> DEVICE void layer_norm(ARRAYS) {
  OWN_ROW;
  float total = 0, squares = 0;
  EACH_COLUMN total += x[i], squares += x[i] * x[i];
  float mean = across<LANES, false>(total) / n, scale = rsqrtf(across<LANES, false>(squares) / n - mean * mean + 1e-5f);
  EACH_COLUMN y[i] = (x[i] - mean) * scale;
}
template <int LANES> DEVICE void gemv(ARRAYS) {
  float total = 0;
  EACH_COLUMN total += x[thread_number() / LANES * n + i] * x[i];
  total = across<LANES, false>(total);
  if (threadIdx.x % LANES == 0) y[thread_number() / LANES] = total;
}
#define BY_ROW(NAME) \
  KERNEL NAME##_thread(ARRAYS) { NAME<1>(x, y, n); } \
  KERNEL NAME##_warp(ARRAYS) { NAME<32>(x, y, n); } \
  KERNEL NAME##_block(ARRAYS) { NAME<256>(x, y, n); }
BY_ROW(softmax) BY_ROW(layer_norm) BY_ROW(gemv)

KERNEL scan_doubling(ARRAYS) {
  __shared__ float s[2][256];
  int t = threadIdx.x, side = 0;
  s[0][t] = x[thread_number()];
  for (int d = 1; d < 256; d *= 2, side ^= 1) { __syncthreads(); s[side ^ 1][t] = s[side][t] + (t >= d ? s[side][t - d] : 0); }
  y[thread_number()] = s[side][t];
}
KERNEL scan_tree(ARRAYS) {
  __shared__ float s[256];
  int t = threadIdx.x;
  s[t] = x[thread_number()];
  for (int d = 1; d < 256; d *= 2) { __syncthreads(); int i = 2 * d * (t + 1) - 1; if (i < 256) s[i] += s[i - d]; }
  for (int d = 64; d; d /= 2) { __syncthreads(); int i = 2 * d * (t + 1) - 1; if (i + d < 256) s[i + d] += s[i]; }
  __syncthreads();
  y[thread_number()] = s[t];
}
KERNEL scan_shuffle(ARRAYS) {
  __shared__ float totals[8];
  float v = x[thread_number()];
  UNROLL for (int d = 1; d < 32; d *= 2) { float left = __shfl_up_sync(~0u, v, d); if (threadIdx.x % 32 >= d) v += left; }
  if (threadIdx.x % 32 == 31) totals[threadIdx.x / 32] = v;
  __syncthreads();
  for (int warp = 0; warp < threadIdx.x / 32; warp++) v += totals[warp];
  y[thread_number()] = v;
}

// Blocks of 32 by 8 threads, each with one pixel.
#define PIXEL int column = blockIdx.x * 32 + threadIdx.x, row = blockIdx.y * 8 + threadIdx.y
DEVICE float pixel(const float* x, int n, int row, int column) { return x[min(max(row, 0), n - 1) * n + min(max(column, 0), n - 1)]; }
template <int R> DEVICE void blur_direct(ARRAYS) {
  PIXEL;
  float total = 0;
  UNROLL for (int i = -R; i <= R; i++) UNROLL for (int j = -R; j <= R; j++) total += pixel(x, n, row + i, column + j) * (1.f / (1 + i * i + j * j));
  y[row * n + column] = total;
}
template <int R> DEVICE void blur_tiled(ARRAYS) {
  __shared__ float tile[8 + 2 * R][32 + 2 * R];
  PIXEL;
  for (int i = threadIdx.y; i < 8 + 2 * R; i += 8) for (int j = threadIdx.x; j < 32 + 2 * R; j += 32)
    tile[i][j] = pixel(x, n, blockIdx.y * 8 + i - R, blockIdx.x * 32 + j - R);
  __syncthreads();
  float total = 0;
  UNROLL for (int i = -R; i <= R; i++) UNROLL for (int j = -R; j <= R; j++) total += tile[threadIdx.y + R + i][threadIdx.x + R + j] * (1.f / (1 + i * i + j * j));
  y[row * n + column] = total;
}
KERNEL blur3_direct(ARRAYS) { blur_direct<1>(x, y, n); }
KERNEL blur3_tiled(ARRAYS) { blur_tiled<1>(x, y, n); }
KERNEL blur9_direct(ARRAYS) { blur_direct<4>(x, y, n); }
KERNEL blur9_tiled(ARRAYS) { blur_tiled<4>(x, y, n); }
DEVICE void heat(ARRAYS, int row, int column) {
  y[row * n + column] = pixel(x, n, row - 1, column) + pixel(x, n, row + 1, column) + pixel(x, n, row, column - 1) + pixel(x, n, row, column + 1);
}
KERNEL heat_rows(ARRAYS) { PIXEL; heat(x, y, n, row, column); }
KERNEL heat_columns(ARRAYS) { PIXEL; heat(x, y, n, column, row); }
