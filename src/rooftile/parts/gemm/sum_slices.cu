// Adds up the slices of a K that was split through global memory, and runs the epilogue.
//
// A block takes ROWS x WIDTH of the accumulators.

#include "variant.cuh"

struct Params {
  // slices x batches x m x pitch.
  const Accumulator* partials;
  int64_t pitch;
  int slices;
  Problem problem;
  ROOFTILE_MEMBERS(partials, pitch, slices, problem)
};

extern "C" __global__ void __launch_bounds__(THREADS)
    gemm_sum_slices(const __grid_constant__ Params params) {
  const Problem& problem = params.problem;
  const int m = problem.m;
  const unsigned across = (problem.n * Out::SPREAD - 1) / WIDTH + 1;
  const unsigned down = (m - 1) / ROWS + 1;
  const int column = blockIdx.x % across * WIDTH;
  const int row = blockIdx.x / across % down * ROWS;
  const int batch = blockIdx.x / across / down;
  const Accumulator* tile = params.partials + (int64_t(batch) * m + row) * params.pitch + column;
  await_inputs();
  const auto read = [&](int r, int c) {
    return sum_parts<8>(params.slices, [&](int slice) {
      return load_vector<4>(tile + (int64_t(slice) * problem.batches * m + r) * params.pitch + c);
    });
  };
  problem.destination().store_tile<WIDTH, 1>(batch, row, column, ROWS, threadIdx.x, THREADS, read);
}
ROOFTILE_EXPORT_PARAMS(gemm_sum_slices);
