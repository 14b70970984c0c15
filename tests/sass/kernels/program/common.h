#pragma once
#include <chrono>
#include <iostream>

#define BOTH __host__ __device__ __forceinline__

struct Timer {
    std::chrono::steady_clock::time_point start;
};

struct Pair {
    float x, y;
    BOTH Pair(float a, float b) : x{a}, y{b} {}
    BOTH float sum() const { return x + y; }
    void print() const { std::cout << x; }
};
