#include "probe.cuh"

template <class T> __device__ void elementary(Thread& t, T a, T b) {
    t << exp(a) << exp2(a) << exp10(a) << expm1(a) << log(a) << log2(a) << log10(a) << log1p(a) << pow(a, b) << cbrt(a);
    t << sin(a) << cos(a) << tan(a) << sinpi(a) << asin(a) << acos(a) << atan(a) << atan2(a, b) << hypot(a, b);
    t << sinh(a) << cosh(a) << tanh(a) << asinh(a) << acosh(a) << atanh(a) << rsqrt(a) << remainder(a, b);
    t << ldexp(a, t.s(1) % 200) << ilogb(a) << nextafter(a, b) << llround(a);
}

template <class T> __device__ void special(Thread& t, T a) {
    t << erf(a) << erfc(a) << erfinv(a) << erfcinv(a) << erfcx(a) << normcdf(a) << lgamma(a) << tgamma(a);
    t << j0(a) << y1(a) << cyl_bessel_i0(a);
}

// Odd threads take edge cases.
PROBE(elementary_single) { elementary(t, t.f(t.index % 2 ? 0 : 4), t.f(5)); }
PROBE(elementary_double) { elementary(t, t.d(t.index % 2 ? 0 : 6), double(t.f(5))); }
PROBE(special_single) { special(t, t.f(t.index % 2 ? 0 : 4)); }
PROBE(special_double) { special(t, t.d(t.index % 2 ? 0 : 6)); }

PROBE(fast_single) {
    float a = t.f(t.index % 2 ? 0 : 4);
    t << __expf(a) << __exp10f(a) << __logf(a) << __log2f(a) << __sinf(a) << __cosf(a) << __tanf(a) << __powf(a, t.f(5));
}
