#include "probe.cuh"

template <class T> __device__ void arithmetic(Thread& t, T a, T b) {
    T divisor = b == 0 || b == T(-1) ? 3 : b;
    t << T(a + b) << T(a - b) << T(a * b) << T(a / divisor) << T(a % divisor) << T(a / 7) << T(a % 100);
    t << (a < b ? a : b) << (a > b ? a : b) << T(a >> (b & 7)) << (a <= b) << T(a == 5 ? b : ~a);
}

__device__ void bits(Thread& t, u32 a, u32 b, u32 c) {
    t << __popc(a) << __clz(a) << __ffs(a) << __brev(a) << __byte_perm(a, b, c) << (a & b | ~c) << (a ^ b ^ c);
    t << __funnelshift_l(a, b, c) << __funnelshift_lc(a, b, c) << __funnelshift_r(a, b, c) << __funnelshift_rc(a, b, c);
    t << __mulhi(a, b) << __umulhi(a, b) << __mul24(a, b) << __umul24(a, b) << __sad(a, b, c) << __usad(a, b, c);
    t << __hadd(int(a), int(b)) << __urhadd(a, b) << abs(int(a)) << (a << 5) + b << b - (a << 3) << (a >> 9) + c;
    t << OP3("bfe.s32", a, b & 31, c & 31) << OP3("bfe.u32", a, b & 31, c & 31) << PTX1("bfind.s32 %0, %1;", a);
    t << PTX3("bfi.b32 %0, %1, %2, %3, 5;", a, b, c & 31) << PTX1("bfind.shiftamt.u32 %0, %1;", a);
    t << OP2("shl.b32", a, b) << OP2("shr.s32", a, b) << OP2("shr.u32", a, b) << OP2("add.sat.s32", a, b);
    t << OP2("bmsk.clamp.b32", a & 63, b & 63) << OP2("szext.clamp.u32", a, b & 63);
}

__device__ void wide_bits(Thread& t, u64 a, u64 b) {
    t << __popcll(a) << __clzll(a) << __ffsll(a) << __brevll(a) << __umul64hi(a, b) << __mul64hi(a, b) << llabs(a);
    t << (a << (b & 63)) << (a >> (b & 63)) << (i64(a) >> (b & 63)) << a * 8 + b << b - i64(int(a)) * 4 << -a;
    t << a + b + (a >> 1) << a - b - 5 << i64(int(a)) * int(b) + b << (a & b) << (a > 1000 ? b : 77) << a + 0x123456789;
}

PROBE(narrow_integers) {
    arithmetic<signed char>(t, t.u(0), t.u(1)), arithmetic<unsigned char>(t, t.u(0), t.u(1));
    arithmetic<short>(t, t.u(0), t.u(1)), arithmetic<unsigned short>(t, t.u(0), t.u(1));
}
PROBE(words) { arithmetic(t, t.s(0), t.s(1)), arithmetic(t, t.u(0), t.u(1)), arithmetic(t, int(x), int(y)); }
PROBE(long_words) { arithmetic(t, t.wide(0), t.wide(2)), arithmetic<i64>(t, t.wide(0), t.wide(2)); }
PROBE(uniform_long_words) { arithmetic<u64>(t, z, z * x + blockIdx.x), arithmetic<i64>(t, z, y - blockIdx.x); }
PROBE(bit_fields) { bits(t, t.u(0), t.u(1), t.u(2)), t << OP2("szext.wrap.s32", t.u(0), t.u(1)); }
PROBE(uniform_bit_fields) { bits(t, x + blockIdx.x, y, z); }
PROBE(long_bit_fields) { wide_bits(t, t.wide(0), t.wide(2)); }
PROBE(uniform_long_bit_fields) { wide_bits(t, z + blockIdx.x, z * y + x); }

PROBE(carry_chains) {
    unsigned __int128 a = (unsigned __int128)t.wide(0) << 64 | t.wide(2), b = (unsigned __int128)t.wide(6) << 64 | z;
    t << a + b << a - b << a * b << (a < b) << a / (t.wide(2) | 1) << (a >> (t.u(1) & 127));
    u32 low, middle, high;
    asm("mad.lo.cc.u32 %0, %3, %4, %5; madc.hi.cc.u32 %1, %3, %4, %6; madc.hi.u32 %2, %5, %6, %3;"
        : "=&r"(low), "=&r"(middle), "=&r"(high) : "r"(t.u(0)), "r"(t.u(1)), "r"(t.u(2)), "r"(t.u(3)));
    t << low << middle << high;
}

#define BOTH_WIDTHS(name) name##2(a, b) << name##4(a, b)
PROBE(simd) {
    u32 a = t.u(0), b = t.u(1), c = t.u(2);
    t << BOTH_WIDTHS(__vadd) << BOTH_WIDTHS(__vaddss) << BOTH_WIDTHS(__vaddus) << BOTH_WIDTHS(__vsub);
    t << BOTH_WIDTHS(__vsubss) << BOTH_WIDTHS(__vsubus) << BOTH_WIDTHS(__vabsdiffs) << BOTH_WIDTHS(__vabsdiffu);
    t << BOTH_WIDTHS(__vavgs) << BOTH_WIDTHS(__vavgu) << BOTH_WIDTHS(__vhaddu) << BOTH_WIDTHS(__vcmpeq);
    t << BOTH_WIDTHS(__vcmplts) << BOTH_WIDTHS(__vsetgeu) << BOTH_WIDTHS(__vmaxs) << BOTH_WIDTHS(__vmaxu);
    t << BOTH_WIDTHS(__vmins) << BOTH_WIDTHS(__vminu) << BOTH_WIDTHS(__vsads) << BOTH_WIDTHS(__vsadu);
    t << __vabs2(a) << __vabs4(a) << __vabsss2(a) << __vabsss4(a) << __vneg2(a) << __vneg4(a) << __vnegss4(a);
    t << __dp4a(a, b, c) << __dp4a(int(a), int(b), int(c)) << __dp2a_lo(a, b, c) << __dp2a_hi(int(a), int(b), int(c));
    t << OP3("prmt.b32.f4e", a, b, c) << OP3("prmt.b32.b4e", a, b, c) << OP3("prmt.b32.rc8", a, b, c);
    t << OP3("prmt.b32.ecl", a, b, c) << OP3("prmt.b32.ecr", a, b, c) << OP3("prmt.b32.rc16", a, b, c);
    t << OP3("cvt.pack.sat.s8.s32.b32", a, b, c) << OP3("cvt.pack.sat.u4.s32.b32", a, b, c);
    t << OP2("cvt.pack.sat.u16.s32", a, b) << PTX1("cvt.sat.u8.s32 %0, %1;", a) << PTX1("cvt.sat.s16.s32 %0, %1;", a);
}

PROBE(dynamic_programming) {
    int a = t.s(0), b = t.s(1), c = t.s(2);
    bool p, q;
    t << __vimax3_s32(a, b, c) << __vimin3_u32(a, b, c) << __vimax3_s16x2(a, b, c) << __vimin3_s32_relu(a, b, c);
    t << __viaddmax_s32(a, b, c) << __viaddmin_u16x2(a, b, c) << __viaddmax_s16x2_relu(a, b, c);
    t << __vimax_s32_relu(a, b) << __vibmax_s32(a, b, &p) << p << __vibmin_u32(a, b, &p) << p;
    t << __vibmax_s16x2(a, b, &p, &q) << p << q << __vibmin_u16x2(a, b, &p, &q) << p << q;
}
