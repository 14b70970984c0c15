// One CUTLASS 3 product as a shared library. `tools.hopper.libraries` gives the macros.
#include <cute/tensor.hpp>
#include <cutlass/epilogue/collective/collective_builder.hpp>
#include <cutlass/gemm/collective/collective_builder.hpp>
#include <cutlass/gemm/device/gemm_universal_adapter.h>
#include <cutlass/gemm/kernel/gemm_universal.hpp>

using namespace cutlass;
using cute::Int;
using BlockTile = cute::Shape<Int<TILE_M>, Int<128>, Int<128 / sizeof(INPUT)>>;
using Cluster = cute::Shape<Int<CLUSTER_M>, Int<CLUSTER_N>, Int<1>>;
constexpr int ALIGNMENT = 16 / sizeof(INPUT);

using Epilogue = epilogue::collective::CollectiveBuilder<
    arch::Sm90, arch::OpClassTensorOp, BlockTile, Cluster, epilogue::collective::EpilogueTileAuto, float, float,
    void, layout::RowMajor, 8, half_t, layout::RowMajor, 8, epilogue::EPILOGUE>::CollectiveOp;
using MainLoop = gemm::collective::CollectiveBuilder<
    arch::Sm90, arch::OpClassTensorOp, INPUT, layout::RowMajor, ALIGNMENT, INPUT, layout::ColumnMajor, ALIGNMENT, float, BlockTile, Cluster,
    gemm::collective::StageCountAutoCarveout<sizeof(Epilogue::SharedStorage)>, gemm::SCHEDULE>::CollectiveOp;
using Gemm = gemm::device::GemmUniversalAdapter<gemm::kernel::GemmUniversal<cute::Shape<int, int, int>, MainLoop, Epilogue>>;

extern "C" int multiply(INPUT* a, INPUT* b, half_t* c, int m, int n, int k) {
  auto rows = [](int64_t length) { return cute::make_stride(length, Int<1>(), int64_t(0)); };
  Gemm::Arguments arguments{gemm::GemmUniversalMode::kGemm, {m, n, k}, {a, rows(k), b, rows(k)}, {{1, 0}, nullptr, rows(n), c, rows(n)}};
  return int(Gemm()(arguments));
}
