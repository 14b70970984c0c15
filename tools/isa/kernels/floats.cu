#include <cuda_fp8.h>

#include "probe.cuh"

#define ROUNDINGS(name, ...) name##_rn(__VA_ARGS__) << name##_rz(__VA_ARGS__) << name##_ru(__VA_ARGS__) << name##_rd(__VA_ARGS__)

__device__ void singles(Thread& t, float a, float b, float c) {
    t << ROUNDINGS(__fadd, a, b) << ROUNDINGS(__fmul, a, b) << ROUNDINGS(__fmaf, a, b, c) << ROUNDINGS(__fdiv, a, b);
    t << ROUNDINGS(__frcp, a) << ROUNDINGS(__fsqrt, a) << __frsqrt_rn(a) << __saturatef(a) << __fdividef(a, b);
    t << fminf(a, b) << fmaxf(fmaxf(a, b), c) << copysignf(a, b) << (a < b ? c : 2.0f) << float(a >= b) << isnan(a);
    t << floorf(a) << ceilf(a) << truncf(a) << rintf(a) << roundf(a) << fmodf(a, b) << int(a) << float(__float_as_int(a));
}
PROBE(single_precision) { singles(t, t.f(0), t.f(1), t.f(2)); }
PROBE(uniform_single_precision) { singles(t, x * 0.25f + blockIdx.x, y * -0.125f, z); }

PROBE(double_precision) {
    double a = t.d(0), b = t.d(2), c = t.d(6);
    t << ROUNDINGS(__dadd, a, c) << ROUNDINGS(__dmul, a, c) << ROUNDINGS(__fma, a, b, c) << ROUNDINGS(__ddiv, c, b);
    t << ROUNDINGS(__dsqrt, a) << 1 / a << fmin(a, b) << fmax(a, b) << floor(a) << rint(c) << round(c) << (a < b);
}

PROBE(to_integers) {
    float a = t.f(0);
    double b = t.d(0);
    t << ROUNDINGS(__float2int, a) << ROUNDINGS(__float2uint, a) << ROUNDINGS(__float2ll, a) << ROUNDINGS(__float2ull, a);
    t << ROUNDINGS(__double2int, b) << ROUNDINGS(__double2uint, b) << ROUNDINGS(__double2ll, b) << __double2ull_rz(b);
    t << ROUNDINGS(__half2int, t.get<half>(0)) << ROUNDINGS(__half2short, t.get<half>(0));
    t << PTX1("cvt.rni.sat.u8.f32 %0, %1;", t.u(4)) << PTX1("cvt.rzi.sat.s8.f32 %0, %1;", t.u(0));
}

PROBE(to_floats) {
    t << ROUNDINGS(__int2float, t.s(0)) << ROUNDINGS(__uint2float, t.u(0)) << ROUNDINGS(__ll2float, t.wide(0));
    t << ROUNDINGS(__ull2double, t.wide(0)) << ROUNDINGS(__double2float, t.d(0)) << ROUNDINGS(__float2half, t.f(0));
    t << ROUNDINGS(__int2half, t.s(0)) << double(t.f(0)) << double(t.s(0)) << __double2half(t.d(6));
    t << float(t.get<char4>(0).y) << float(t.get<uchar4>(0).w) << float(t.get<short2>(0).y);
    t << __float2bfloat16_rz(t.f(4)) << __int2bfloat16_rn(t.s(0)) << __double2bfloat16(t.d(6));
}

template <class Pair> __device__ void pairs(Thread& t, Pair a, Pair b) {
    t << __hadd2_rn(a, b) << __hsub2_rn(a, b) << __hmul2_rn(a, b) << __hadd2_sat(a, b) << __hneg2(a) << __habs2(a);
    t << __hmin2(a, b) << __hmax2(a, b) << __hmax2_nan(a, b) << __hlt2(a, b) << __hgeu2(a, b) << __hne2_mask(a, b);
    t << __hble2(a, b) << __hisnan2(a) << __lowhigh2highlow(a) << __high2float(a) << __low2float(b) << __h2div(a, b);
    t << __hadd_rn(a.x, b.y) << __hmul_rn(a.y, b.x) << (a.x < b.y) << __hmax(a.y, b.y) << h2floor(a) << h2rint(a);
}

template <class Pair> __device__ void fused_pairs(Thread& t, Pair a, Pair b, Pair c) {
    t << __hfma2(a, b, c) << __hfma2_sat(a, b, c) << __hfma2_relu(a, b, c) << __hfma(a.y, b.x, c.y);
    t << h2exp(a) << h2log(a) << h2sqrt(a) << h2rcp(a) << h2sin(a) << h2tanh(a) << h2exp2(a);
}

PROBE(halves) { pairs(t, t.get<half2>(0), t.get<half2>(4)); }
PROBE(bfloats) { pairs(t, t.get<nv_bfloat162>(4), t.get<nv_bfloat162>(5)); }

PROBE(packed_conversions) {
    float2 pair = make_float2(t.f(4), t.f(5));
    t << __float22half2_rn(pair) << __float22bfloat162_rn(pair) << __nv_fp8x2_e4m3(pair).__x << __nv_fp8x2_e5m2(pair).__x;
    t << __nv_fp8x4_e4m3(make_float4(pair.x, pair.y, -pair.y, pair.x * 64)).__x << __nv_fp8_e4m3(t.d(6)).__x;
    t << __nv_fp8x2_e5m2(__float22half2_rn(pair)).__x << float4(t.get<__nv_fp8x4_e4m3>(0)) << float(t.get<__nv_fp8_e5m2>(1));
}

#if __CUDA_ARCH__ >= 800
PROBE(fused_halves) { fused_pairs(t, t.get<half2>(0), t.get<half2>(4), t.get<half2>(2)); }
PROBE(fused_bfloats) { fused_pairs(t, t.get<nv_bfloat162>(4), t.get<nv_bfloat162>(5), t.get<nv_bfloat162>(2)); }

PROBE(ampere_conversions) {
    t << OP2("cvt.rn.relu.f16x2.f32", t.u(0), t.u(4)) << OP2("cvt.rz.satfinite.bf16x2.f32", t.u(0), t.u(1));
    t << PTX1("cvt.rna.tf32.f32 %0, %1;", t.u(4)) << OP2("max.NaN.f32", t.u(0), t.u(1));
}
#endif

#if __CUDA_ARCH__ >= 900
PROBE(hopper_conversions) {
    t << PTX1("cvt.rn.tf32.f32 %0, %1;", t.u(0)) << OP2("min.xorsign.abs.f32", t.u(0), t.u(1));
    t << PTX1("tanh.approx.bf16x2 %0, %1;", t.u(4)) << PTX1("ex2.approx.f16x2 %0, %1;", t.u(4));
}
#endif

PROBE(paired_singles) {
    float2 a = t.get<float2>(4), b = t.get<float2>(0), c = make_float2(t.f(5), t.f(5));
#if __CUDA_ARCH__ >= 1000
    t << __ffma2_rn(a, b, c) << __fadd2_rz(a, make_float2(b.y, b.x)) << __fmul2_rn(a, make_float2(3, 3));
#else
    t << fmaf(a.x, b.x, c.x) << fmaf(a.y, b.y, c.y) << __fadd_rz(a.x, b.y) << __fadd_rz(a.y, b.x) << a.x * 3 << a.y * 3;
#endif
}
