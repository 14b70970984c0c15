// Microbenchmarks of one multiprocessor's units. Each repeats one instruction.
#include "common.cuh"

// NAME_rate has eight independent chains, and NAME_latency one. NAME_mixed has eight FFMAs after each step.
template <class T, int CHAINS, int FILLERS, class Step> DEVICE void repeat(T* data, int rounds, Step step) {
  T v[CHAINS];
  UNROLL for (int i = 0; i < CHAINS; i++) v[i] = data[threadIdx.x % 32 + 32 * i];
  T other = data[threadIdx.x % 32 + 256];
  float fillers[8];
  UNROLL for (int j = 0; j < FILLERS; j++) fillers[j] = threadIdx.x + j;
  ROLLED for (int round = 0; round < rounds; round++) UNROLL for (int i = 0; i < 64; i++) {
    step(v[i % CHAINS], other);
    UNROLL for (int j = 0; j < FILLERS; j++) fillers[j] = fillers[j] * fillers[j] + 0.5f;
  }
  if (rounds < 0) UNROLL for (int j = 0; j < FILLERS; j++) ((float*)data)[threadIdx.x + (8 + j) * 8192] = fillers[j];
  if (rounds < 0) UNROLL for (int i = 0; i < CHAINS; i++) data[threadIdx.x + i * 1024] = v[i];
}
#define UNIT(NAME, T, ...) \
  KERNEL NAME##_rate(T* data, int rounds) { repeat<T, 8, 0>(data, rounds, [](T& v, T w) { __VA_ARGS__; }); } \
  KERNEL NAME##_mixed(T* data, int rounds) { repeat<T, 4, 8>(data, rounds, [](T& v, T w) { __VA_ARGS__; }); } \
  KERNEL NAME##_latency(T* data, int rounds) { repeat<T, 1, 0>(data, rounds, [](T& v, T w) { __VA_ARGS__; }); }

UNIT(fma, float, v = fmaf(v, w, 0.5f))
UNIT(alu, unsigned, asm volatile("prmt.b32 %0, %0, %1, 0x2541;" : "+r"(v) : "r"(w)))
UNIT(multiply, unsigned, v = v * v + w)
UNIT(wide_multiply, unsigned long long, asm volatile("mul.wide.u32 %0, %1, %2;" : "=l"(v) : "r"((unsigned)v), "r"((unsigned)(v >> 32))))
UNIT(half, __half2, v = __hfma2(v, w, w))
UNIT(bfloat, __nv_bfloat162, v = __hfma2(v, w, w))
UNIT(double, double, v = fma(v, w, 0.5))
UNIT(special, float, asm volatile("ex2.approx.ftz.f32 %0, %0;" : "+f"(v)))
UNIT(to_integer, float, v = __int_as_float(__float2int_rz(v)))
UNIT(to_float, int, v = __float_as_int(__int2float_rn(v)))
UNIT(to_double, float, v = __int_as_float(__double2hiint(v)))
UNIT(pack, float, unsigned r; asm volatile("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(r) : "f"(v), "f"(w)); v = __uint_as_float(r))
UNIT(count, unsigned, asm volatile("popc.b32 %0, %0;" : "+r"(v)))
UNIT(shuffle, unsigned, v = __shfl_xor_sync(~0u, v, 1))
UNIT(vote, unsigned, v = __ballot_sync(~0u, v > w))
UNIT(reduce, unsigned, v = __reduce_add_sync(~0u, v ^ w))
UNIT(match, unsigned, v = __match_any_sync(~0u, v ^ w))
UNIT(tensor, float4, mma(&v.x, (unsigned*)&w, (unsigned*)&w))
UNIT(tensor_tf32, float4, asm volatile(
  "mma.sync.aligned.m16n8k8.row.col.f32.tf32.tf32.f32 {%0,%1,%2,%3}, {%4,%5,%6,%7}, {%4,%5}, {%0,%1,%2,%3};"
  : "+f"(v.x), "+f"(v.y), "+f"(v.z), "+f"(v.w)
  : "r"(__float_as_int(w.x)), "r"(__float_as_int(w.y)), "r"(__float_as_int(w.z)), "r"(__float_as_int(w.w))))
UNIT(tensor_double, double2, asm volatile(
  "mma.sync.aligned.m8n8k4.row.col.f64.f64.f64.f64 {%0,%1}, {%2}, {%3}, {%0,%1};" : "+d"(v.x), "+d"(v.y) : "d"(w.x), "d"(w.y)))
UNIT(double_add, double, v += w)
UNIT(special_register, unsigned, unsigned r; asm volatile("mov.u32 %0, %%smid;" : "=r"(r)); v += r)
UNIT(barrier, float, __syncthreads())
UNIT(block_fence, float, __threadfence_block())
UNIT(fence, float, __threadfence())
UNIT(cluster_barrier, float, asm volatile("barrier.cluster.arrive.relaxed; barrier.cluster.wait;"))

// No operand is used twice running, so all three come from the register file.
KERNEL register_ports(float* data, int rounds) {
  float v[32];
  UNROLL for (int i = 0; i < 32; i++) v[i] = data[threadIdx.x % 32 + 32 * i];
  ROLLED for (int round = 0; round < rounds; round++)
    UNROLL for (int i = 0; i < 128; i++) v[i % 32] = fmaf(v[(i + 9) % 32], v[(i + 18) % 32], v[i % 32]);
  if (rounds < 0) UNROLL for (int i = 0; i < 32; i++) data[threadIdx.x + i * 1024] = v[i];
}

KERNEL branch(float* data, int rounds) {
  float v = threadIdx.x;
  ROLLED for (int round = 0; round < rounds; round++) v = v * v + 0.5f;
  if (v == 3) *data = v;
}

KERNEL divergence(float* data, int rounds) {
  float v = threadIdx.x;
  ROLLED for (int round = 0; round < rounds; round++) {
    if (threadIdx.x + round & 1) UNROLL for (int i = 0; i < 12; i++) v = v * v + 0.5f;
    else UNROLL for (int i = 0; i < 12; i++) v = v * v - 0.25f;
  }
  if (v == 3) *data = v;
}

template <int LENGTH> DEVICE void straight(float* data, int rounds) {
  float v[4] = {1.f * threadIdx.x, 2.f * threadIdx.x, 3.f * threadIdx.x, 5.f * threadIdx.x};
  ROLLED for (int round = 0; round < rounds; round++)
    UNROLL for (int i = 0; i < LENGTH; i++) v[i % 4] = v[i % 4] * v[i % 4] + 0.5f;
  if (v[0] + v[1] + v[2] + v[3] == 3) *data = 0;
}
#define STRAIGHT(LENGTH) KERNEL code_##LENGTH(float* data, int rounds) { straight<LENGTH>(data, rounds); }
STRAIGHT(128) STRAIGHT(512) STRAIGHT(1536) STRAIGHT(4096) STRAIGHT(12288)

extern __shared__ __align__(1024) char arena[];

// Lanes are `stride` bytes apart. With CHAINED, each address depends on the last result, which is zero.
template <bool CHAINED, class Access> DEVICE void on_chip(unsigned* data, int rounds, int stride, Access access) {
  unsigned offset = threadIdx.x % 32 * stride, total = 0;
  ROLLED for (int round = 0; round < rounds; round++) {
    UNROLL for (int i = 0; i < 16; i++) {
      unsigned found = access(offset + (CHAINED ? 0 : i * 512));
      if (CHAINED) offset += found; else total ^= found;
    }
    offset += rounds >> 30;
  }
  if (rounds < 0 || total + offset == 0x12345) data[threadIdx.x] = total + offset;
}
#define ACCESS(NAME, ...) \
  template <bool CHAINED> DEVICE void NAME(unsigned* data, int rounds, int stride) { \
    for (int i = threadIdx.x; i < 4096; i += blockDim.x) ((unsigned*)arena)[i] = 0; \
    __syncthreads(); \
    on_chip<CHAINED>(data, rounds, stride, [=](unsigned at) { \
      unsigned r[4] = {}; [[maybe_unused]] unsigned s = shared_address(arena) + at; [[maybe_unused]] char* g = (char*)data + at; \
      __VA_ARGS__; return r[0] ^ r[1] ^ r[2] ^ r[3]; }); \
  } \
  KERNEL NAME##_rate(unsigned* data, int rounds, int stride) { NAME<false>(data, rounds, stride); } \
  KERNEL NAME##_latency(unsigned* data, int rounds, int stride) { NAME<true>(data, rounds, stride); }
#define FOUR "=r"(r[0]), "=r"(r[1]), "=r"(r[2]), "=r"(r[3])

__constant__ unsigned table[4096];
ACCESS(shared_4, asm volatile("ld.volatile.shared.b32 %0, [%1];" : "=r"(r[0]) : "r"(s)))
ACCESS(shared_8, asm volatile("ld.volatile.shared.v2.b32 {%0,%1}, [%2];" : "=r"(r[0]), "=r"(r[1]) : "r"(s)))
ACCESS(shared_16, asm volatile("ld.volatile.shared.v4.b32 {%0,%1,%2,%3}, [%4];" : FOUR : "r"(s)))
ACCESS(shared_matrix, load_matrices(r, arena + at))
ACCESS(shared_store_4, asm volatile("st.volatile.shared.b32 [%0], %1;" ::"r"(s), "r"(rounds)))
ACCESS(shared_store_16, asm volatile("st.volatile.shared.v4.b32 [%0], {%1,%1,%1,%1};" ::"r"(s), "r"(rounds)))
ACCESS(shared_atomic, r[0] = atomicAdd((unsigned*)(arena + at), rounds >> 30))
ACCESS(shared_count, atomicAdd((unsigned*)(arena + at), 1))
ACCESS(l1_4, r[0] = *(unsigned*)g)
ACCESS(l1_8, *(uint2*)r = *(uint2*)g)
ACCESS(l1_16, *(uint4*)r = *(uint4*)g)
ACCESS(constant, r[0] = *(unsigned*)((char*)table + (at & 511) + (at >> 9) * 4))
ACCESS(shared_skipped, asm volatile("{ .reg .pred p; setp.lt.s32 p, %2, 0; @p ld.volatile.shared.b32 %0, [%1]; }" : "+r"(r[0]) : "r"(s), "r"(rounds)))
ACCESS(global_atomic, r[0] = atomicAdd((unsigned*)g, rounds >> 30))

// Sixteen FFMAs after each load.
template <class T> DEVICE void shared_mixed(float* data, int rounds, int stride) {
  float v[8];
  UNROLL for (int j = 0; j < 8; j++) v[j] = threadIdx.x + j;
  ROLLED for (int round = 0; round < rounds; round++) UNROLL for (int i = 0; i < 16; i++) {
    T loaded = *(T*)(arena + threadIdx.x % 32 * stride + (round & 1) * 8192 + i * 512);
    UNROLL for (int j = 0; j < 16; j++) v[j % 8] = v[j % 8] * ((float*)&loaded)[j % (sizeof(T) / 4)] + 0.5f;
  }
  if (rounds < 0) UNROLL for (int j = 0; j < 8; j++) data[threadIdx.x + j * 1024] = v[j];
}
KERNEL shared_4_mixed(float* data, int rounds, int stride) { shared_mixed<float>(data, rounds, stride); }
KERNEL shared_16_mixed(float* data, int rounds, int stride) { shared_mixed<float4>(data, rounds, stride); }

KERNEL local_memory(float* data, int rounds, int mask, int writes) {
  float own[256];
  ROLLED for (int i = 0; i <= mask; i++) own[i] = i;
  float total = 0;
  _Pragma("unroll 8") for (int i = 0; i < rounds; i++) {
    if (writes) own[i & mask] = i; else total += own[i & mask];
  }
  if (total + own[rounds & mask] == -1) *data = 0;
}

DEVICE void await_phase(unsigned barrier, unsigned parity) {
  asm volatile("{ .reg .pred p; again: mbarrier.try_wait.parity.shared.b64 p, [%0], %1; @!p bra again; }" ::"r"(barrier), "r"(parity) : "memory");
}

KERNEL mbarrier(float* data, int rounds) {
  unsigned barrier = shared_address(arena);
  if (threadIdx.x == 0) asm volatile("mbarrier.init.shared.b64 [%0], %1;" ::"r"(barrier), "r"(blockDim.x));
  __syncthreads();
  ROLLED for (int round = 0; round < rounds; round++) {
    asm volatile("mbarrier.arrive.shared.b64 _, [%0];" ::"r"(barrier) : "memory");
    await_phase(barrier, round & 1);
  }
}

// One thread copies `bytes` at a time, with `depth` copies under way, going round its block's `span`.
KERNEL bulk_copy(char* data, int rounds, int bytes, int depth, int span) {
  unsigned barriers = shared_address(arena);
  for (int i = 0; i < depth; i++) asm volatile("mbarrier.init.shared.b64 [%0], 1;" ::"r"(barriers + 8 * i));
  asm volatile("fence.proxy.async;");
  ROLLED for (int round = 0; round <= rounds; round++) ROLLED for (int i = 0; i < depth; i++) {
    if (round) await_phase(barriers + 8 * i, round - 1 & 1);
    if (round == rounds) continue;
    asm volatile("mbarrier.arrive.expect_tx.shared.b64 _, [%0], %1;" ::"r"(barriers + 8 * i), "r"(bytes));
    asm volatile("cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1], %2, [%3];" ::"r"(barriers + 1024 + i * bytes),
                 "l"(data + blockIdx.x * span + ((round * depth + i) * bytes & span - 1)), "r"(bytes), "r"(barriers + 8 * i) : "memory");
  }
}

#define EIGHT(d, at) "+f"(d[at]), "+f"(d[at + 1]), "+f"(d[at + 2]), "+f"(d[at + 3]), "+f"(d[at + 4]), "+f"(d[at + 5]), "+f"(d[at + 6]), "+f"(d[at + 7])
#define FIRST_16 "%0,%1,%2,%3,%4,%5,%6,%7,%8,%9,%10,%11,%12,%13,%14,%15"
#define NEXT_48 "%16,%17,%18,%19,%20,%21,%22,%23,%24,%25,%26,%27,%28,%29,%30,%31,%32,%33,%34,%35,%36,%37,%38,%39," \
                "%40,%41,%42,%43,%44,%45,%46,%47,%48,%49,%50,%51,%52,%53,%54,%55,%56,%57,%58,%59,%60,%61,%62,%63"

// Groups of LENGTH products of 64 by N, each waited for.
template <int N, int LENGTH> DEVICE void warpgroup(float* data, int rounds) {
  float d[64] = {};
  unsigned long long tile = shared_address(arena) >> 4 | 1ull << 16 | 64ull << 32 | 1ull << 62;
  ROLLED for (int round = 0; round < rounds; round++) {
    asm volatile("wgmma.fence.sync.aligned;");
    UNROLL for (int i = 0; i < LENGTH; i++) {
      if (N == 32) asm volatile("wgmma.mma_async.sync.aligned.m64n32k16.f32.f16.f16 {" FIRST_16 "}, %16, %16, 1, 1, 1, 0, 0;" : EIGHT(d, 0), EIGHT(d, 8) : "l"(tile));
      else asm volatile("wgmma.mma_async.sync.aligned.m64n128k16.f32.f16.f16 {" FIRST_16 "," NEXT_48 "}, %64, %64, 1, 1, 1, 0, 0;"
                        : EIGHT(d, 0), EIGHT(d, 8), EIGHT(d, 16), EIGHT(d, 24), EIGHT(d, 32), EIGHT(d, 40), EIGHT(d, 48), EIGHT(d, 56) : "l"(tile));
    }
    asm volatile("wgmma.commit_group.sync.aligned; wgmma.wait_group.sync.aligned 0;" ::: "memory");
  }
  if (rounds < 0) UNROLL for (int i = 0; i < N / 2; i++) data[threadIdx.x + i * 1024] = d[i];
}
#define WARPGROUP(N, LENGTH) KERNEL warpgroup_##N##_##LENGTH(float* data, int rounds) { warpgroup<N, LENGTH>(data, rounds); }
WARPGROUP(32, 1) WARPGROUP(32, 8) WARPGROUP(128, 1) WARPGROUP(128, 8)
