// Adds the sums of K's slices in order, with a thread for each result. With no slices it computes
// every result in FP64, which suits a GEMM that is too small for a tile.

#include <rooftile/grid.cuh>

#include "problem.cuh"

struct Params {
  Problem problem;
  // A batch of scaled sums for each slice in turn.
  Strided<const float> sums;
  int slices;
  ROOFTILE_MEMBERS(problem, sums, slices)
};

extern "C" __global__ void __launch_bounds__(THREADS)
    finish_pieces(const __grid_constant__ Params params) {
  const Problem& problem = params.problem;
  const uint64_t number = uint64_t(blockIdx.x) * THREADS + threadIdx.x;
  const uint64_t line = number / problem.n;
  const int column = number % problem.n;
  const int row = line % problem.m;
  const uint64_t batch = line / problem.m;
  rooftile::grid_dependency_wait();
  rooftile::grid_launch_dependents();
  if (batch >= problem.batches) return;

  // FP64 costs nothing here, and many slices then add no error.
  double total = 0;
#pragma unroll 8
  for (int slice = 0; slice < params.slices; ++slice)
    total += params.sums.at(slice * problem.batches + batch, row, column);
  const float sum = float(total);
  const bool is_usable = params.slices > 0 && !needs_fp64(sum);
  problem.out.at(batch, row, column) = is_usable ? result(sum, problem.bias_at(row, column))
                                                 : problem.result_in_fp64(batch, row, column);
}
ROOFTILE_EXPORT_PARAMS(finish_pieces);
