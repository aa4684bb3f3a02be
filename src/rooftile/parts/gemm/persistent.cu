// A GEMM of many tiles: the ladder's wgmma_overlap.cu with batches, either major and a fused
// epilogue.
//
// With a long K and over two waves, a wave barrier keeps the blocks in step. The first block clears
// its counter, so that no memset stands before the launch. No block arrives until it has nearly
// loaded a whole tile, tens of microseconds later. If one did, a wait would run to its limit, and
// the result would be the same.

#include <rooftile/persistent_gemm.cuh>

#include "hopper.cuh"

using Gemm = PersistentGemm<CONFIG>;

struct Params {
  Operands operands;
  TensorMap c;
  int promotion_interval;
  int band_rows;
  // The wave barrier's counter, or null for no barrier.
  unsigned* arrivals;
  Problem problem;
  ROOFTILE_MEMBERS(operands, c, promotion_interval, band_rows, arrivals, problem)
};

extern "C" __global__ void ROOFTILE_CLUSTER_DIMS __launch_bounds__(Gemm::THREADS, 1)
    gemm_persistent(const __grid_constant__ Params params) {
  const Problem& problem = params.problem;
  const auto order = tile_order(problem, params.band_rows);
  const TileScheduler<CONFIG> scheduler{.whole = order.count(),
                                        .k_tiles = Layout::k_tiles(problem.k),
                                        .promotion_interval = params.promotion_interval};
  Gemm::run(params.operands.loader(), order, scheduler, params.arrivals, params.c, [&] {
    // The kernel ahead, which may have had the same workspace, has ended by now.
    const bool is_first = blockIdx.x == 0 && threadIdx.x == Gemm::THREADS - 1;
    if (!ONE_TILE && is_first && params.arrivals) *params.arrivals = 0;
    return problem.operation();
  });
}
ROOFTILE_EXPORT_PARAMS(gemm_persistent);
