// What persistent.cu and paced.cu share: the ladder's wgmma_overlap.cu with batches, either major
// and a fused epilogue.
#pragma once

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

// Each consumer calls `make_operation()`, once the kernel ahead has ended.
__device__ void run(const Params& params, auto make_operation) {
  const Problem& problem = params.problem;
  const BandOrder<CONFIG> bands(problem.m, accumulator_columns(problem.n), params.band_rows);
#if BATCHED
  const BatchOrder<CONFIG> order{bands, problem.batches};
#else
  const auto& order = bands;
#endif
  const TileScheduler<CONFIG> scheduler{.whole = order.count(),
                                        .k_tiles = Layout::k_tiles(problem.k),
                                        .promotion_interval = params.promotion_interval};
  Gemm::run(params.operands.loader(), order, scheduler, params.arrivals, params.c, make_operation);
}
