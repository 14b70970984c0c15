// Arithmetic whose bits a careless decompiler would change.
#include <cuda_bf16.h>
#include <cuda_fp16.h>

#define EACH(name, In, Out, ...)                          \
    extern "C" __global__ void name(const In* x, Out* y) { \
        int i = blockIdx.x * blockDim.x + threadIdx.x;     \
        In a = x[3 * i], b = x[3 * i + 1], c = x[3 * i + 2]; \
        y[i] = __VA_ARGS__;                                \
    }

EACH(unfused, float, float, __fadd_rn(__fmul_rn(a, b), c) - __fmul_rn(b, c))
EACH(rounded, float, float, __fmaf_rz(a, b, c) + __fadd_ru(a, b) + __fmul_rd(a, c) + __saturatef(a * b))
EACH(signs, float, float, a < 0 ? -b : b > c ? fabsf(c) : copysignf(a, b))
EACH(roots, float, float, sqrtf(a) + 1.0f / b + a / c + rsqrtf(c))
EACH(exponentials, float, float, __fadd_rn(expf(a), b) + (expf(b) + c) + __expf(c) + __logf(a) + __sinf(b))
EACH(library, float, float, logf(a) + tanhf(b) + erff(c))
EACH(wholes, float, int, int(a * 1e9f) + __float2uint_ru(b) + int(floorf(c * 8)) + (long long)(a * 1e12f) % 1000)
EACH(tests, float, int, (a < b) + 2 * !(a >= c) + 4 * (b != c) + 8 * isnan(a) + 16 * (b < c || b > c))
EACH(doubles, double, double, a / b + sqrt(c) + fmax(a, c) + __dmul_rn(a, b) + float(c) + __dadd_rd(b, c))
EACH(halves, __half, __half, __hadd_rn(__hmul_rn(a, b), __float2half(__half2float(c) * 3)))
EACH(pairs, __half2, __half2, __hfma2(a, __hneg2(b), __hmul2_rn(__low2half2(c), a)))
EACH(bfloats, __nv_bfloat16, __nv_bfloat16, __float2bfloat16(__bfloat162float(a) * __bfloat162float(b) + float(c)))
EACH(quotients, int, int, a / (b | 1) + a % (c | 1) + unsigned(a) / unsigned(c) + b / 7 + c % 10 + a / 16 + unsigned(b) % 7)
EACH(wide, long long, long long, a / (b | 1) + (c >> (a & 63)) + __mul64hi(a, b) + (a < c ? a * b : -c))
EACH(bits, unsigned, unsigned, __popc(a) + __clz(b) + __byte_perm(a, b, c) + (a << (b & 63)) + (signed char)c * short(a))
EACH(wrapping, int, int, int(unsigned(a) * unsigned(b) + unsigned(c)) > a ? int(unsigned(a) << 3) >> 5 : abs(b))
