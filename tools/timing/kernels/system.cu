// Microbenchmarks of what multiprocessors share: the launch, L2 and DRAM.
#include "common.cuh"

KERNEL nothing(float* data) {}
KERNEL one_store(float* data) { if (threadIdx.x == 0) data[blockIdx.x % 4096 * 32] = 1; }
KERNEL one_load(float* data) { if (data[blockIdx.x % 4096 * 32] == 7) *data = 1; }

// Each warp takes `count` steps from its own start, and does that `rounds` times, each from another warp's start.
#define WALK_PARAMETERS char* data, int lane_bytes, int warp_bytes, int step_bytes, int count, int rounds
template <int DEPTH, class Access> DEVICE void walk(WALK_PARAMETERS, Access access) {
  unsigned total = 0, warp = thread_number() / 32;
  ROLLED for (int round = 0; round < rounds; round++) {
    char* p = data + (size_t)warp * warp_bytes + threadIdx.x % 32 * lane_bytes;
    ROLLED for (int i = 0; i < count; i += DEPTH) {
      unsigned found = 0;
      UNROLL for (int j = 0; j < DEPTH; j++) found |= access(p + (size_t)j * step_bytes);
      p += (size_t)DEPTH * step_bytes + found;  // It is zero, and makes the next step wait.
      total += found;
    }
    warp = (warp + 37 * (blockDim.x / 32)) % (thread_count() / 32);
  }
  if (total) *data = 0;
}
#define WALK(NAME, DEPTH, ...) KERNEL NAME(WALK_PARAMETERS) { \
  walk<DEPTH>(data, lane_bytes, warp_bytes, step_bytes, count, rounds, [=](char* p) -> unsigned { __VA_ARGS__; return 0; }); }
#define READ_16 uint4 v = __ldcg((uint4*)p); return v.x | v.y | v.z | v.w

extern __shared__ uint4 arena[];
WALK(read_4_single, 1, return __ldcg((unsigned*)p))
WALK(read_4, 8, return __ldcg((unsigned*)p))
WALK(cached_4, 8, return *(unsigned*)p)
WALK(read_16_single, 1, READ_16)
WALK(read_16, 4, READ_16)
WALK(copy_async_16, 4, copy_async(arena + threadIdx.x, p); commit_copies(); await_copies<7>())
WALK(copy_async_single, 1, copy_async(arena + threadIdx.x, p); commit_copies(); await_copies<0>())
WALK(write_4, 4, asm volatile("st.global.b32 [%0], %1;" ::"l"(p), "r"(count)))
WALK(write_16, 4, asm volatile("st.global.v4.b32 [%0], {%1,%1,%1,%1};" ::"l"(p), "r"(count)))
WALK(add_float, 4, asm volatile("red.global.add.f32 [%0], %1;" ::"l"(p), "f"(1.f)))
WALK(add_integer, 4, asm volatile("red.global.add.u32 [%0], %1;" ::"l"(p), "r"(threadIdx.x)))
WALK(add_one_lane, 4, if (threadIdx.x % 32 == 0) asm volatile("red.global.add.f32 [%0], %1;" ::"l"(p), "f"(1.f)))

// Blocks whose numbers agree under `mask` read the same `count` tiles of 16 KiB, as those of a product do.
template <bool ASYNC> DEVICE void tiles(uint4* data, int mask, int count, int rounds) {
  unsigned found = 0;
  ROLLED for (int round = 0; round < rounds; round++) _Pragma("unroll 4") for (int i = 0; i < count; i++) {
    uint4* p = data + ((blockIdx.x & mask) * count + i) * 1024 + threadIdx.x;
    if (ASYNC) copy_async(arena + i % 8 * 1024 + threadIdx.x, p), commit_copies(), await_copies<6>();
    else found |= p->x | p->y | p->z | p->w;
    if (i % 4 == 3) __syncthreads();
  }
  await_copies<0>();
  if (found | arena[threadIdx.x].x * ASYNC) data->x = 0;
}
KERNEL tiles_loaded(uint4* data, int mask, int count, int rounds) { tiles<false>(data, mask, count, rounds); }
KERNEL tiles_copied(uint4* data, int mask, int count, int rounds) { tiles<true>(data, mask, count, rounds); }

KERNEL copy(const uint4* from, uint4* to) { to[thread_number()] = from[thread_number()]; }

// Runs of `lanes` neighbouring words, at random places among `words`.
template <class Access> DEVICE void scattered(unsigned* data, int words, int lanes, int count, Access access) {
  unsigned total = 0, run = thread_number() & -lanes;
  _Pragma("unroll 4") for (int i = 0; i < count; i++)
    total |= access(data + (__umulhi(scramble(run + i * thread_count()), words) & -lanes) + (threadIdx.x & lanes - 1));
  if (total) *data = 0;
}
#define SCATTERED(NAME, ...) KERNEL NAME(unsigned* data, int words, int lanes, int count) { \
  scattered(data, words, lanes, count, [](unsigned* p) -> unsigned { __VA_ARGS__; return 0; }); }
SCATTERED(random_read, return *p)
SCATTERED(random_write, *p = 0)
SCATTERED(random_add, atomicAdd((float*)p, 1.f))
