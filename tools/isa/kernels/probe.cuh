// A probe runs as 2 blocks of 64 threads. Each thread has 8 words of input and room for 64 words of output.
#include <cuda_bf16.h>
#include <cuda_fp16.h>

typedef unsigned int u32;
typedef unsigned long long u64;
typedef long long i64;

struct Thread {
    const u32* in;
    u32* out;
    int index;

    template <class T> __device__ T get(int word) const {
        T value;
        memcpy(&value, __builtin_assume_aligned(in + 8 * index + word, 4), sizeof value);
        return value;
    }
    // Words 0 to 3 are edge cases and random bits, 4 and 5 ordinary floats, and 6 with 7 an ordinary double.
    __device__ u32 u(int word) const { return get<u32>(word); }
    __device__ int s(int word) const { return get<int>(word); }
    __device__ float f(int word) const { return get<float>(word); }
    __device__ double d(int word) const { return get<double>(word); }
    __device__ u64 wide(int word) const { return get<u64>(word); }

    template <class T> __device__ Thread& operator<<(T value) {
        u32 words[(sizeof value + 3) / 4] = {};
        memcpy(words, &value, sizeof value);
        for (u32 word : words) *out++ = word;
        return *this;
    }
};

#define PROBE(name)                                                                                 \
    static __device__ __forceinline__ void name##_body(Thread& t, u32 x, u32 y, u64 z);             \
    extern "C" __global__ void name(const u32* in, u32* out, u32 x, u32 y, u64 z) {                 \
        int index = blockIdx.x * blockDim.x + threadIdx.x;                                          \
        Thread t{in, out + 64 * index, index};                                                      \
        name##_body(t, x, y, z);                                                                    \
    }                                                                                               \
    static __device__ __forceinline__ void name##_body(Thread& t, u32 x, u32 y, u64 z)

// One PTX instruction on 32-bit registers.
#define PTX1(text, a) [&] { u32 d; asm(text : "=r"(d) : "r"(a)); return d; }()
#define PTX2(text, a, b) [&] { u32 d; asm(text : "=r"(d) : "r"(a), "r"(b)); return d; }()
#define PTX3(text, a, b, c) [&] { u32 d; asm(text : "=r"(d) : "r"(a), "r"(b), "r"(c)); return d; }()
#define OP2(name, a, b) PTX2(name " %0, %1, %2;", a, b)
#define OP3(name, a, b, c) PTX3(name " %0, %1, %2, %3;", a, b, c)
