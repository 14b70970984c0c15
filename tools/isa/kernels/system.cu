// Kernels for the census alone: their results depend on the machine, or they use units that are not emulated.
#include <assert.h>
#include <cooperative_groups.h>
#include <cuda/barrier>
#include <stdio.h>

#include "probe.cuh"

#pragma nv_diag_suppress static_var_with_dynamic_init
#define SPECIAL(name) [] { u32 d; asm volatile("mov.u32 %0, %%" name ";" : "=r"(d)); return d; }()

PROBE(messages) {
    printf("%d %f %s\n", t.index, t.f(4), "text");
    assert(t.u(0) != x);
    if (y == 1) __trap();
    if (y == 2) __brkpt();
    free(malloc(y));
}

PROBE(identity) {
    u64 time, grid;
    asm volatile("mov.u64 %0, %%globaltimer; mov.u64 %1, %%gridid;" : "=l"(time), "=l"(grid));
    t << clock() << clock64() << time << grid << SPECIAL("smid") << SPECIAL("nsmid") << SPECIAL("warpid");
    t << SPECIAL("nwarpid") << SPECIAL("total_smem_size");
}

PROBE(whole_grid) { cooperative_groups::this_grid().sync(); }

PROBE(textures) {
    t << tex1Dfetch<float>(z, t.index) << tex2D<float4>(z, t.f(4), t.f(5)) << tex3DLod<float>(z, t.f(4), 0, 1, 2);
    t << tex2Dgather<float4>(z, t.f(4), t.f(5)) << surf2Dread<float>(z, x, y);
    surf2Dwrite(t.f(4), z, x, y);
}

#if __CUDA_ARCH__ >= 900
PROBE(clusters) {
    __shared__ u32 cell;
    auto cluster = cooperative_groups::this_cluster();
    cell = cluster.block_rank() + cluster.num_blocks() + cluster.dim_blocks().y + cluster.block_index().x;
    cluster.sync();
    t << *cluster.map_shared_rank(&cell, x) << SPECIAL("clusterid.x") << SPECIAL("nclusterid.y");
    cudaGridDependencySynchronize(), cudaTriggerProgrammaticLaunchCompletion();
}

PROBE(bulk_copies) {
    __shared__ cuda::barrier<cuda::thread_scope_block> barrier;
    __shared__ alignas(128) uint4 cells[64];
    u32 to = __cvta_generic_to_shared(cells), signal = __cvta_generic_to_shared(&barrier), chosen;
    if (threadIdx.x == 0) init(&barrier, 64);
    __syncthreads();
    asm volatile("{.reg .pred p; elect.sync _|p, ~0; selp.u32 %0, 1, 0, p;}" : "=r"(chosen));
    if (chosen) {
        cuda::memcpy_async(cells, (const uint4*)t.in, cuda::aligned_size_t<16>(1024), barrier);
        asm volatile("mbarrier.arrive.expect_tx.shared.b64 _, [%0], 512;" ::"r"(signal));
        asm volatile("cp.async.bulk.tensor.2d.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1, {%2, %2}], [%3];"
                     ::"r"(to), "l"(z), "r"(x), "r"(signal));
    }
    barrier.arrive_and_wait();
    asm volatile("fence.proxy.async; cp.async.bulk.tensor.2d.global.shared::cta.bulk_group [%0, {%1, %1}], [%2];"
                 "cp.async.bulk.commit_group; cp.async.bulk.wait_group 0; mbarrier.inval.shared.b64 [%3];"
                 ::"l"(z), "r"(y), "r"(to), "r"(signal));
}
#endif
