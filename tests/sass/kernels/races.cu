// Each TWINS makes a kernel with one fault, NAME_bad, and its repair, NAME_good. A SOUND kernel has none.
#define ARGUMENTS const float* x, float* y, unsigned* z
#define SOUND(name) extern "C" __global__ void name(ARGUMENTS)
#define TWINS(name)                                \
  template <bool FIXED> __device__ void name(ARGUMENTS); \
  SOUND(name##_bad) { name<false>(x, y, z); }      \
  SOUND(name##_good) { name<true>(x, y, z); }      \
  template <bool FIXED> __device__ void name(ARGUMENTS)
#define T threadIdx.x
#define B blockIdx.x
#define I (B * blockDim.x + T)
#define PTX(text, ...) asm volatile(text ::__VA_ARGS__ : "memory")
#define AT(pointer) "r"((unsigned)__cvta_generic_to_shared(pointer))
#define COPY(to, from) PTX("cp.async.ca.shared.global [%0], [%1], 4;", AT(to), "l"(from))
#define COMMIT() PTX("cp.async.commit_group;")
#define AWAIT(pending) PTX("cp.async.wait_group %0;", "n"(pending))
typedef unsigned long long Mbarrier;

__device__ unsigned peek(unsigned* flag) { return *(volatile unsigned*)flag; }
__device__ void init(Mbarrier* bar, int count) { PTX("mbarrier.init.shared.b64 [%0], %1;", AT(bar), "r"(count)); }
__device__ void arrive(Mbarrier* bar) { PTX("mbarrier.arrive.shared.b64 _, [%0];", AT(bar)); }
__device__ void await(Mbarrier* bar, int parity) {
  PTX("{ .reg .pred p; again: mbarrier.test_wait.parity.shared.b64 p, [%0], %1; @!p bra again; }", AT(bar), "r"(parity));
}

// Global memory.

TWINS(read_back) {
  y[I] = x[I] + 1;
  if (FIXED) __syncthreads();
  y[512 + I] = y[I ^ 32];
}

TWINS(shift_in_place) { y[FIXED ? 512 + I : I] = y[I + 64] + 1; }
TWINS(overlapping_tiles) { y[B * (FIXED ? 64 : 63) + T] = I + 1; }
TWINS(scatter) { y[FIXED ? I : I / 2] = I; }

TWINS(neighbouring_bytes) {
  ((char*)y)[T * 4 + B] = 1;
  if (!FIXED) z[I] = ((unsigned*)y)[T];
}

TWINS(clear_then_add) {
  if (!FIXED && I == 0) *y = 0;
  atomicAdd(y, x[I]);
}

TWINS(narrow_atomic) { FIXED ? atomicAdd(z, 1) : atomicAdd_block(z, 1); }

template <int RELEASE, bool ACQUIRE> __device__ void sum_in_last_block(ARGUMENTS) {
  __shared__ bool is_last;
  y[I] = x[I] + 1;
  RELEASE == 2 ? __threadfence() : RELEASE ? __threadfence_block() : void();
  __syncthreads();
  if (T == 0) is_last = atomicAdd(z, 1) == gridDim.x - 1;
  __syncthreads();
  if (!is_last) return;
  if (ACQUIRE) __threadfence();
  float sum = 0;
  for (int b = 0; b < gridDim.x; ++b) sum += y[b * 64 + 63 - T];
  y[gridDim.x * 64 + T] = sum;
}
TWINS(no_release) { sum_in_last_block<FIXED ? 2 : 0, true>(x, y, z); }
SOUND(narrow_fence_bad) { sum_in_last_block<1, true>(x, y, z); }
SOUND(no_acquire_bad) { sum_in_last_block<2, false>(x, y, z); }

TWINS(store_after_fence) {
  if (T) return;
  if (B == 0) {
    if (FIXED) y[0] = 1;
    __threadfence();
    if (!FIXED) y[0] = 1;
    atomicExch(z, 1);
  } else {
    while (!peek(z)) {}
    __threadfence();
    y[B] = y[0];
  }
}

// Waiting for the block before orders a block after all earlier ones. Waiting for the first does not.
TWINS(chain) {
  if (T) return;
  while (B && !peek(z + (FIXED ? B - 1 : 0))) {}
  __threadfence();
  y[B] = y[B / 2] + 1;
  __threadfence();
  *(volatile unsigned*)(z + B) = 1;
}

TWINS(two_locks) {
  if (T % 32) return;
  unsigned* lock = z + (FIXED ? 0 : B % 2);
  while (atomicCAS(lock, 0, 1)) {}
  __threadfence();
  *y += 1;
  __threadfence();
  atomicExch(lock, 0);
}

// Shared memory.

TWINS(shared_locks) {
  __shared__ int locks[2], count;
  if (T == 0) locks[0] = locks[1] = count = 0;
  __syncthreads();
  for (bool done = false; !done;) {
    if (atomicCAS(&locks[FIXED ? 0 : T / 32], 0, 1)) continue;
    __threadfence_block();
    ++count, done = true;
    __threadfence_block();
    atomicExch(&locks[FIXED ? 0 : T / 32], 0);
  }
  __syncthreads();
  y[I] = count;
}

TWINS(shared_flag) {
  __shared__ volatile int is_ready;
  __shared__ float value;
  if (T == 0) is_ready = 0;
  __syncthreads();
  if (T == 32) {
    if (FIXED) value = *x;
    __threadfence_block();
    if (!FIXED) value = *x;
    is_ready = 1;
  } else if (T == 0) {
    while (!is_ready) {}
    __threadfence_block();
    y[B] = value;
  }
}

TWINS(atomics_beside_a_fence) {
  __shared__ int count;
  if (T == 0) count = 0;
  __syncthreads();
  __threadfence_block();
  atomicAdd(&count, 1);
  if (FIXED) __syncthreads();
  y[I] = count;
}

TWINS(store_after_arrival) {
  __shared__ float s[32];
  if (T < 32) {
    if (FIXED) s[T] = x[T];
    PTX("bar.arrive 1, 64;");
    if (!FIXED) s[T] = x[T];
  } else {
    PTX("bar.sync 1, 64;");
    y[I] = s[T - 32];
  }
}

TWINS(other_mbarrier) {
  __shared__ Mbarrier bars[2];
  __shared__ float s[2][32];
  if (T < 2) init(&bars[T], 32);
  __syncthreads();
  if (T < 32) {
    for (int stage = 0; stage < 2; ++stage) s[stage][T] = x[T] + stage, arrive(&bars[stage]);
  } else {
    await(&bars[FIXED], 0);
    y[I] = s[1][T - 32];
  }
}

// Lanes.

TWINS(warp_tail) {
  __shared__ float s[64];
  s[T] = x[T];
  __syncthreads();
  for (int d = 16; d; d /= 2) {
    if (T < d) s[T] += s[T + d];
    if (FIXED) __syncwarp();
  }
  if (T == 0) y[B] = s[0];
}

TWINS(warp_broadcast) {
  __shared__ float s[2];
  if (T % 32 == 0) s[T / 32] = x[T];
  if (FIXED) __syncwarp();
  y[I] = s[T / 32];
}

SOUND(syncwarp_in_branches) {
  __shared__ float s[64];
  if (T % 2) {
    s[T] = x[T];
    __syncwarp();
    y[I] = s[T - 1];
  } else {
    s[T] = __expf(x[T]);
    __syncwarp();
    z[I] = s[T + 1];
  }
}

// Asynchronous work.

TWINS(one_group_short) {
  __shared__ float s[2][64];
  for (int stage = 0; stage < 2; ++stage) { COPY(&s[stage][T], &x[T]); COMMIT(); }
  AWAIT(1);
  __syncthreads();
  y[I] = s[!FIXED][63 - T];
}

TWINS(others_copy) {
  __shared__ float s[64];
  COPY(&s[T], &x[T]);
  COMMIT();
  AWAIT(0);
  y[I] = s[FIXED ? T : T ^ 32];
}

TWINS(overwritten_copy) {
  __shared__ float s[64];
  COPY(&s[T], &x[T]);
  COMMIT();
  if (FIXED) AWAIT(0);
  s[T] = 0;
  __syncthreads();
  y[I] = s[T ^ 32];
}

TWINS(copy_and_mbarrier) {
  __shared__ Mbarrier bar;
  __shared__ float s[64];
  if (T == 0) init(&bar, 64);
  __syncthreads();
  COPY(&s[T], &x[T]);
  PTX("cp.async.mbarrier.arrive.noinc.shared.b64 [%0];", AT(&bar));
  FIXED ? await(&bar, 0) : __syncthreads();
  y[I] = s[T ^ 32];
}

#ifdef __CUDA_ARCH_FEAT_SM90_ALL
template <bool FENCES, bool WAITS> __device__ void multiply(ARGUMENTS) {
  __shared__ alignas(128) float tile[512];
  float d[4] = {};
  for (int i = T; i < 512; i += 128) tile[i] = x[i];
  if (FENCES) PTX("fence.proxy.async;");
  __syncthreads();
  unsigned long long matrix = __cvta_generic_to_shared(tile) >> 4 | 8 << 16 | 16ull << 32;
  PTX("wgmma.fence.sync.aligned;");
  asm volatile("wgmma.mma_async.sync.aligned.m64n8k8.f32.tf32.tf32 {%0, %1, %2, %3}, %4, %4, 0, 1, 1;"
               : "+f"(d[0]), "+f"(d[1]), "+f"(d[2]), "+f"(d[3]) : "l"(matrix) : "memory");
  PTX("wgmma.commit_group.sync.aligned;");
  if (WAITS) PTX("wgmma.wait_group.sync.aligned 0;");
  __syncthreads();
  tile[T] = 0;
  PTX("wgmma.wait_group.sync.aligned 0;");
  y[I] = d[0] + d[1] + d[2] + d[3] + tile[T];
}
TWINS(product_in_flight) { multiply<true, FIXED>(x, y, z); }
SOUND(no_proxy_fence_bad) { multiply<false, true>(x, y, z); }
#endif

// What only looks like a race.

SOUND(replicated_store) {
  y[T % 8] = T % 8;
  z[I] = y[T % 8 + *(volatile unsigned*)(z + 1000)];
}

// As in Triton's reductions: both warps load, and only the first stores.
TWINS(unused_load) {
  __shared__ float s[2];
  if (T % 32 == 0) s[T / 32] = x[T];
  __syncthreads();
  float v = s[T % 2];
  v += __shfl_xor_sync(~0u, v, 1);
  if (T == 0) s[0] = v;
  if (!FIXED) z[I] = v;
  __syncthreads();
  y[I] = s[0];
}

// Lanes past the end all read the last element, which another thread is scaling. Only the faulty ones use it.
TWINS(clamped_load) {
  int n = 80 + *z;
  if (B) return;
  _Pragma("unroll 1") for (int i = T; i < 128; i += 64) {
    float v = y[min(i, n - 1)];
    asm volatile("" : "+f"(v) :: "memory");
    if (!FIXED || i < n) y[i] = v / 3;
  }
}

// As in Triton's in-place work on a short row: every lane loads, and only the first eight store.
TWINS(short_row) {
  float v = y[blockIdx.x * 8 + T % 8] + 1;
  if (T < 8) y[blockIdx.x * 8 + T] = v;
  if (!FIXED && T < 32) z[I] = v;
}

SOUND(put_back) {
  __shared__ float s[64];
  s[T] = x[T] + 1;
  __syncthreads();
  y[I] = ((volatile float*)s)[T ^ 32];
  float v = ((volatile float*)s)[T];
  ((volatile float*)s)[T] = v == 0 ? 1 : v;
}

SOUND(float_maximum) {
  unsigned seen = *z, expected;
  do seen = atomicCAS(z, expected = seen, __float_as_uint(fmaxf(I, __uint_as_float(seen))));
  while (seen != expected);
}

#ifdef __CUDA_ARCH_FEAT_SM90_ALL
// Bulk copies, and clusters of two blocks.

#define CLUSTER_SYNC() PTX("barrier.cluster.arrive; barrier.cluster.wait;")
#define EXPECT(bar, bytes) PTX("mbarrier.arrive.expect_tx.shared.b64 _, [%0], %1;", AT(bar), "r"(bytes))
#define BULK_LOAD(to, from, bar) \
  PTX("cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1], 256, [%2];", AT(to), "l"(from), AT(bar))

template <int BYTES, int COPIES, bool WAITS> __device__ void load_in_bulk(ARGUMENTS) {
  __shared__ alignas(16) float s[2][64];
  __shared__ Mbarrier bar;
  if (T == 0) {
    init(&bar, 1);
    EXPECT(&bar, BYTES);
    for (int i = 0; i < COPIES; ++i) BULK_LOAD(s[i], x, &bar);
  }
  __syncthreads();
  if (WAITS) await(&bar, 0);
  y[I] = s[COPIES - 1][T];
}
TWINS(bulk_unawaited) { load_in_bulk<512, 2, FIXED>(x, y, z); }
SOUND(too_many_expected_bad) { load_in_bulk<512, 1, true>(x, y, z); }
SOUND(too_few_expected_bad) { load_in_bulk<128, 1, true>(x, y, z); }
SOUND(one_copy_unexpected_bad) { load_in_bulk<256, 2, true>(x, y, z); }

// As in Triton's attention, whose epilogue stages its results where the mbarriers were.
SOUND(mbarrier_reused) {
  __shared__ alignas(16) float s[64];
  __shared__ Mbarrier bar;
  if (T == 0) {
    init(&bar, 1);
    EXPECT(&bar, 256);
    BULK_LOAD(s, x, &bar);
  }
  __syncthreads();
  await(&bar, 0);
  __syncthreads();
  if (T == 0) {
    PTX("mbarrier.inval.shared.b64 [%0];", AT(&bar));
    bar = ~0ull - z[0];
  }
  __syncthreads();
  y[I] = s[T] + bar;
}

TWINS(stage_not_freed) {
  __shared__ alignas(16) float s[64];
  __shared__ Mbarrier full, empty;
  if (T == 0) init(&full, 1), init(&empty, 32);
  __syncthreads();
  for (int k = 0; k < 2; ++k) {
    if (T == 0) {
      if (k) await(&empty, 0);
      EXPECT(&full, 256);
      BULK_LOAD(s, x, &full);
    } else if (T >= 32) {
      await(&full, k);
      if (!FIXED) arrive(&empty);
      y[k * 512 + I] = s[T];
      if (FIXED) arrive(&empty);
    }
  }
}

TWINS(bulk_store_in_flight) {
  __shared__ alignas(16) float s[64];
  for (int k = 0; k < 2; ++k) {
    s[T] = x[T] + k;
    PTX("fence.proxy.async;");
    __syncthreads();
    if (T == 0) {
      PTX("cp.async.bulk.global.shared::cta.bulk_group [%0], [%1], 256;", "l"(y + k * 512 + B * 64), AT(s));
      PTX("cp.async.bulk.commit_group;");
      if (FIXED) PTX("cp.async.bulk.wait_group.read 0;");
    }
    __syncthreads();
  }
}

TWINS(mbarrier_not_set_up) {
  __shared__ Mbarrier bar;
  if (T == 0) init(&bar, 64);
  FIXED ? __syncthreads() : __syncwarp();
  arrive(&bar);
  await(&bar, 0);
}

TWINS(missing_arrival) {
  __shared__ Mbarrier bar;
  if (T == 0) init(&bar, FIXED ? 64 : 65);
  __syncthreads();
  arrive(&bar);
  await(&bar, 0);
}

template <bool AT_START, bool BETWEEN, bool AT_END> __device__ void read_from_peer(ARGUMENTS) {
  __shared__ float s[64];
  float* other;
  asm("mapa.u64 %0, %1, %2;" : "=l"(other) : "l"(s), "r"(B % 2 ^ 1));
  if (AT_START) CLUSTER_SYNC();
  other[T] = x[T];
  if (BETWEEN) CLUSTER_SYNC(); else __syncthreads();
  y[I] = other[T ^ 32] + s[T];
  if (AT_END) CLUSTER_SYNC();
}
TWINS(cluster_race) { read_from_peer<true, FIXED, true>(x, y, z); }
SOUND(cluster_early_exit_bad) { read_from_peer<true, true, false>(x, y, z); }
SOUND(cluster_early_start_bad) { read_from_peer<false, true, true>(x, y, z); }
#endif
