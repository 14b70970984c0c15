// Kernels that mostly compute.
#include "common.cuh"

#define ARRAYS const float* __restrict__ x, float* __restrict__ y, int n
#define MAP(NAME, ...) KERNEL NAME(ARRAYS) { \
  float v = x[thread_number()]; \
  _Pragma("unroll 2") for (int i = 0; i < n; i++) { __VA_ARGS__; } \
  y[thread_number()] = v; }

MAP(divide_exact, v = (v + 2) / (v * v + 1))
MAP(divide_fast, v = __fdividef(v + 2, v * v + 1))
MAP(divide_double, v = (v + 2.0) / (v * v + 1.0))
MAP(exp_exact, v = expf(-v * v))
MAP(exp_fast, v = __expf(-v * v))
MAP(exp_double, v = exp(-1.0 * v * v))
MAP(sine_exact, v = sinf(3 * v) + cosf(v))
MAP(sine_fast, v = __sinf(3 * v) + __cosf(v))
MAP(math_power, v = powf(fabsf(v) + 0.5f, 0.3f))
MAP(math_root, v = sqrtf(v * v + 1) - 1.1f)
MAP(math_tanh, v = tanhf(2 * v) + erff(v))
MAP(math_gamma, v = lgammaf(fabsf(v) * 4 + 0.3f) * 0.3f)
MAP(math_modulo, v = __float_as_uint(v) % (n + 1000 + i))
MAP(math_long, v = (__float_as_uint(v) * 0x123456789ull) / (n + 1000 + i) & 0xffff)
MAP(math_hash, v = __uint_as_float(scramble(scramble(__float_as_uint(v) + i))))
MAP(math_half, __half2 h = __float2half2_rn(v); UNROLL for (int j = 0; j < 16; j++) h = __hfma2(h, h, h); v = __low2float(h) + __high2float(h))

DEVICE float by_case(float v, int which, int n) {
  switch (which % 4) {
    case 0: for (int i = 0; i < n; i++) v = v * v + 0.1f; break;
    case 1: for (int i = 0; i < n; i++) v = v * 0.9f - 0.2f; break;
    case 2: for (int i = 0; i < n; i++) v = 0.3f - v * v; break;
    default: for (int i = 0; i < n; i++) v = v * -0.7f + 0.4f;
  }
  return v;
}
KERNEL cases_by_lane(ARRAYS) { y[thread_number()] = by_case(x[thread_number()], threadIdx.x, 16 * n); }
KERNEL cases_by_warp(ARRAYS) { y[thread_number()] = by_case(x[thread_number()], thread_number() / 32 + blockIdx.x / 7, 16 * n); }

template <class Array> DEVICE void tally(ARRAYS, Array&& own) {
  UNROLL for (int i = 0; i < 32; i++) own(i) = 0;
  unsigned key = __float_as_uint(x[thread_number()]);
  for (int i = 0; i < 4 * n; i++, key = key * 1664525 + 1013904223) own(key >> 27) += i;
  y[thread_number()] = own(key >> 27);
}
KERNEL table_local(ARRAYS) { float own[32]; tally(x, y, n, [&](int i) -> float& { return own[i]; }); }
KERNEL table_conflicts(ARRAYS) { __shared__ float s[256][32]; tally(x, y, n, [&](int i) -> float& { return s[threadIdx.x][i]; }); }
KERNEL table_shared(ARRAYS) { __shared__ float s[32][256]; tally(x, y, n, [&](int i) -> float& { return s[i][threadIdx.x]; }); }

DEVICE void mixing(ARRAYS) {
  float v[48];
  UNROLL for (int i = 0; i < 48; i++) v[i] = x[thread_number()] + i;
  ROLLED for (int round = 0; round < n; round++) UNROLL for (int i = 0; i < 48; i++) v[i] = v[i] * v[(i + 7) % 48] + 0.5f;
  UNROLL for (int i = 1; i < 48; i++) v[0] += v[i];
  y[thread_number()] = v[0];
}
KERNEL mixing_registers(ARRAYS) { mixing(x, y, n); }
KERNEL __launch_bounds__(256, 8) mixing_spilled(ARRAYS) { mixing(x, y, n); }

template <int STRIDE> DEVICE void smooth(ARRAYS) {
  __shared__ float s[256 * STRIDE + 32];
  float v = x[thread_number()];
  for (int i = threadIdx.x; i < 256 * STRIDE + 32; i += 256) s[i] = v;
  __syncthreads();
  for (int i = 0; i < 8 * n; i++) v += s[threadIdx.x * STRIDE + i % 32];
  y[thread_number()] = v;
}
KERNEL smooth_conflicts(ARRAYS) { smooth<8>(x, y, n); }
KERNEL smooth_padded(ARRAYS) { smooth<9>(x, y, n); }

KERNEL sort_bitonic(ARRAYS) {
  __shared__ float s[256];
  int t = threadIdx.x;
  s[t] = x[thread_number()];
  for (int size = 2; size <= 256; size *= 2) for (int d = size / 2; d; d /= 2) {
    __syncthreads();
    if ((t ^ d) > t && (s[t] > s[t ^ d]) == !(t & size)) { float v = s[t]; s[t] = s[t ^ d]; s[t ^ d] = v; }
  }
  __syncthreads();
  y[thread_number()] = s[t];
}
KERNEL sort_ranks(ARRAYS) {
  __shared__ float s[256];
  float v = s[threadIdx.x] = x[thread_number()];
  __syncthreads();
  int rank = 0;
  for (int i = 0; i < 256; i++) rank += s[i] < v;
  y[blockIdx.x * 256 + rank] = v;
}

KERNEL uneven_mandelbrot(ARRAYS) {
  float a = thread_number() % 1024 * (3.f / 1024) - 2, b = thread_number() * 2.f / thread_count() - 1, re = 0, im = 0;
  int i = 0;
  for (; i < 32 * n && re * re + im * im < 4; i++) { float next = re * re - im * im + a; im = 2 * re * im + b; re = next; }
  y[thread_number()] = i;
}
KERNEL uneven_triangle(ARRAYS) {
  float v = x[thread_number()];
  for (int i = 0; i < 128 * n * (blockIdx.x + 1) / gridDim.x; i++) v = v * v + 0.1f;
  y[thread_number()] = v;
}

KERNEL waves(ARRAYS) {
  float v[4] = {x[threadIdx.x], 1, 2, 3};
  for (int i = 0; i < n; i++) UNROLL for (int j = 0; j < 4; j++) v[j] = v[j] * v[0] + 0.1f;
  y[thread_number()] = v[0] + v[1] + v[2] + v[3];
}

DEVICE void attract(float4 own, float4 other, float3& force) {
  float dx = other.x - own.x, dy = other.y - own.y, dz = other.z - own.z, r = rsqrtf(dx * dx + dy * dy + dz * dz + 0.01f), s = other.w * r * r * r;
  force.x += dx * s, force.y += dy * s, force.z += dz * s;
}
KERNEL bodies_direct(const float4* x, float3* y, int n) {
  float3 force = {};
  for (int i = 0; i < n; i++) attract(x[thread_number()], x[i], force);
  y[thread_number()] = force;
}
KERNEL bodies_tiled(const float4* x, float3* y, int n) {
  __shared__ float4 tile[256];
  float3 force = {};
  for (int first = 0; first < n; first += 256) {
    __syncthreads();
    tile[threadIdx.x] = x[first + threadIdx.x];
    __syncthreads();
    _Pragma("unroll 16") for (int i = 0; i < 256; i++) attract(x[thread_number()], tile[i], force);
  }
  y[thread_number()] = force;
}
