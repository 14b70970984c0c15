// A whole program, as people write one.
#include <stdio.h>
#include <cfloat>
#include <cmath>
#include <vector>
#include <cublas_v2.h>
#include <thrust/device_vector.h>
#include "common.h"
using namespace std;

static vector<float> expected(100, '}');
constexpr int blocks_for(int n, int size) { return (n + size - 1) / size; }

#define BINARY(name, op) __global__ void name##_kernel(float* values) { values[0] = values[1] op values[2]; }
BINARY(add, +)
void report(const vector<float>& values) { puts("{"); }

namespace ops {
template <typename T, int N = 2>
__global__ void scale(const T* __restrict__ in, T* out) { out[0] = in[0] * N; }
}

template <class T>
__global__ void copy_one(T* to, const T* from) { *to = *from; }

extern "C" __global__ void standard(float const* const x, float y[], int64_t n, unsigned) {
    y[0] = std::max(x[n], -FLT_MAX) + Pair(x[0], M_PI).sum() + blocks_for(7, 2);
    y[1] = -INFINITY;
    y[2] = fmax(x[0], 0.1) * sizeof(sqrt(n));
}

template <typename T>
void launch(T* data) { ops::scale<T, 8><<<1, 1>>>(data, data); }

int main() {
    const int factor = 2 * 2;
    double *a, *b;
    float* data;
    auto local = [] {};
    ops::scale<float, factor><<<blocks_for(4, 2), 32>>>(data, data);
    ops::scale<decltype(local)><<<1, 1>>>(0, 0);
    copy_one<<<1, dim3(1, 2)>>>(a, b);
    launch<int>(nullptr);
}
