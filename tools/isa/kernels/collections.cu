#include <cub/block/block_histogram.cuh>
#include <cub/block/block_merge_sort.cuh>
#include <cub/block/block_radix_sort.cuh>
#include <cub/block/block_reduce.cuh>
#include <cub/block/block_scan.cuh>
#include <cub/warp/warp_reduce.cuh>

#include "probe.cuh"

PROBE(cub_reductions) {
    double total = cub::BlockReduce<double, 64>().Sum(t.d(6));
    t << (threadIdx.x ? 0 : total);
    __shared__ cub::WarpReduce<int>::TempStorage storage[2];
    int sum = cub::WarpReduce<int>(storage[threadIdx.x / 32]).HeadSegmentedSum(t.s(4), t.index % 8 == 0);
    t << (t.index % 8 ? 0 : sum);
}

PROBE(cub_scans) {
    u64 sum;
    float running;
    cub::BlockScan<u64, 64>().ExclusiveSum(t.wide(0), sum);
    cub::BlockScan<float, 64, cub::BLOCK_SCAN_WARP_SCANS>().InclusiveSum(t.f(4), running);
    t << sum << running;
}

PROBE(cub_sorts) {
    float keys[2] = {t.f(4), t.f(5)};
    int values[2] = {t.index, -t.index}, others[2] = {t.s(0), t.s(1)};
    cub::BlockRadixSort<float, 64, 2, int>().SortDescending(keys, values);
    cub::BlockMergeSort<int, 64, 2>().Sort(others, [](int a, int b) { return a < b; });
    t << keys[0] << keys[1] << values[0] << values[1] << others[0] << others[1];
}

PROBE(cub_histogram) {
    __shared__ u32 bins[64];
    unsigned char samples[2] = {(unsigned char)(t.u(4) % 64), (unsigned char)(t.u(5) % 64)};
    cub::BlockHistogram<unsigned char, 64, 2, 64>().Histogram(samples, bins);
    __syncthreads();
    t << bins[threadIdx.x];
}
