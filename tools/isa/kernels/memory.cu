#include <cuda_pipeline.h>

#include "probe.cuh"

__constant__ short table[8] = {3, -1, 4, -1, 5, -9, 2, -6};
__device__ const double weights[4] = {0.5, -0.25, 8, 1e-3};

__device__ u32 shared_address(const void* pointer) { return __cvta_generic_to_shared(pointer); }

PROBE(loads_and_stores) {
    const u32* own = t.in + 8 * t.index;
    t << __ldg(own) << __ldcg(own + 1) << __ldca(own + 2) << __ldcs(own + 3) << __ldlu(own + 4) << __ldcv(own + 5);
    t << int(((const signed char*)own)[3]) << int(((const short*)own)[1]) << *(const uint4*)own << *(volatile u32*)own;
    t << int(table[t.u(0) % 8]) << table[x % 8] << weights[t.u(1) % 4] << t.in[y % 64];
    asm volatile("prefetch.global.L2 [%0]; prefetch.global.L1 [%0];" ::"l"(own));
    __stcg(t.out, x), __stcs(t.out + 1, y), __stwt(t.out + 2, x + y);
    __threadfence_block(), __threadfence(), __threadfence_system();
    u32 acquired;
    asm volatile("ld.acquire.gpu.u32 %0, [%1];" : "=r"(acquired) : "l"(t.out) : "memory");
    asm volatile("st.release.sys.u32 [%0], %1;" ::"l"(t.out + 3), "r"(acquired) : "memory");
}

PROBE(wide_copies) {
    const u32* own = t.in + 8 * t.index;
#if __CUDA_ARCH__ >= 1000
    u64 a, b, c, d;
    asm("ld.global.v4.u64 {%0, %1, %2, %3}, [%4];" : "=l"(a), "=l"(b), "=l"(c), "=l"(d) : "l"(own));
    asm volatile("st.global.v4.u64 [%4], {%0, %1, %2, %3};" ::"l"(a + 1), "l"(b), "l"(c), "l"(d), "l"(t.out));
#else
    t << t.wide(0) + 1 << *(const uint2*)(own + 2) << *(const uint4*)(own + 4);
#endif
}

__device__ __noinline__ u32 through_generic(u32* pointer, u32 value) {
    *pointer = value;
    u32 spaces = __isShared(pointer) + 2 * __isLocal(pointer) + 4 * __isGlobal(pointer);
    return spaces + 8 * *(volatile u32*)pointer;
}

PROBE(generic_addresses) {
    __shared__ u32 shared[64];
    u32 local[16];
    for (int i = 0; i < 16; i++) local[i] = i * x;
    u32* pointers[] = {shared + threadIdx.x, local + t.u(1) % 16, t.out + 8};
    t << through_generic(pointers[t.u(0) % 3], t.u(2)) << local[t.u(3) % 16];
}

template <class T, class Update> __device__ void once(Thread& t, T* cell, Update update) {
    *cell = t.get<T>(0);
    __threadfence_block();
    T old = update(cell, t.get<T>(2));
    t << old << *cell;
}
#define ONCE(T, call) once(t, (T*)cell, [&](T* p, T v) { return call; })

__device__ __forceinline__ void atomics(Thread& t, void* cell) {
    ONCE(u32, atomicAdd(p, v)), ONCE(int, atomicMin(p, v)), ONCE(u32, atomicMax(p, v)), ONCE(u32, atomicInc(p, v));
    ONCE(u32, atomicDec(p, v)), ONCE(u32, atomicAnd(p, v)), ONCE(u32, atomicXor(p, v)), ONCE(u32, atomicExch(p, v));
    ONCE(u32, atomicCAS(p, t.u(t.index % 2), v)), ONCE(u64, atomicAdd(p, v)), ONCE(i64, atomicMax(p, v));
    ONCE(u64, atomicOr(p, v)), ONCE(u64, atomicCAS(p, t.wide(t.index % 2 * 2), v)), ONCE(float, atomicAdd(p, v));
    ONCE(double, atomicAdd(p, v)), ONCE(half2, atomicAdd(p, v)), ONCE(half, atomicAdd(p, v));
    ONCE(unsigned short, atomicCAS(p, (unsigned short)t.u(t.index % 2), v));
}
PROBE(global_atomics) { atomics(t, t.out + 62); }
PROBE(shared_atomics) {
    __shared__ u64 cells[64];
    atomics(t, cells + threadIdx.x);
}
PROBE(generic_atomics) {
    __shared__ u64 cells[64];
    atomics(t, t.index % 4 < x % 3 + 1 ? (void*)(cells + threadIdx.x) : t.out + 62);
}

#if __CUDA_ARCH__ >= 800
PROBE(bfloat_atomics) {
    void* cell = t.out + 62;
    ONCE(nv_bfloat162, atomicAdd(p, v));
}
#endif

PROBE(vector_atomics) {
    t << t.get<float4>(0) << t.get<float2>(4);
    float* cells = (float*)t.out - 6;
#if __CUDA_ARCH__ >= 900
    t << atomicAdd((float4*)cells, t.get<float4>(2)) << atomicAdd((float2*)(cells + 4), t.get<float2>(0));
#else
    for (int i = 0; i < 6; i++) t << atomicAdd(cells + i, t.f(i < 4 ? i + 2 : i - 4));
#endif
}

PROBE(histogram) {
    __shared__ u32 bins[64];
    bins[threadIdx.x] = 0;
    __syncthreads();
    atomicAdd(bins + t.u(4) % 8, 1), atomicAdd(bins + 8, t.u(0)), atomicMax(bins + 9, t.u(4)), atomicOr(bins + 10, t.u(4) & y);
    u32* first = t.out - 64 * t.index;
    atomicAdd(first + 1, 1), atomicAdd(first + 2, t.u(0)), atomicMin((int*)first + 3, t.s(4));
    __syncthreads();
    t << bins[threadIdx.x];
}

PROBE(async_copies) {
    __shared__ uint4 cells[64][4];
    uint4* own = cells[threadIdx.x];
    const u32* source = t.in + 8 * t.index;
    for (int i = 0; i < 4; i++) own[i] = make_uint4(x, x, x, x);
    __pipeline_memcpy_async(own, source, 16, 5);
    __pipeline_commit();
    __pipeline_memcpy_async(own + 1, source + 2, 8, 0);
    __pipeline_memcpy_async((u32*)(own + 1) + 2, source + 5, 4, 1);
#if __CUDA_ARCH__ < 800
    __pipeline_memcpy_async(own + 3, source, 8, 0);
    for (u32 i = 0; i < 16; i++) ((char*)(own + 2))[i] = i < t.u(4) % 17 ? ((const char*)source)[i] : 0;
    if (t.u(4) % 2 == 0) *(u64*)(own + 3) = 0;
#else
    asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" ::"r"(shared_address(own + 2)), "l"(source), "r"(t.u(4) % 17));
    asm volatile("cp.async.ca.shared.global [%0], [%1], 8, %2;" ::"r"(shared_address(own + 3)), "l"(source), "r"(t.u(4) % 2 * 8));
#endif
    __pipeline_commit();
    __pipeline_wait_prior(1);
    t << own[0];
    __pipeline_wait_prior(0);
    t << own[1] << own[2] << own[3];
}
