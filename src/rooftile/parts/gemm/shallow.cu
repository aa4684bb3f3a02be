// A 16-bit GEMM whose K is at most 32, such as a LoRA adapter's, so that its time is that of
// writing the output.
//
// A warp makes a tile by itself, from global memory straight into mma.sync's registers, with no
// pipeline to set up. The operands may have any strides. The output's rows are whole 16-byte
// vectors.

#include <rooftile/mma.cuh>

#include "lane_loads.cuh"
#include "warp_tile.cuh"

static_assert(TILE_N == 32, "a lane has eight neighbouring columns, from four fragments of B");

struct Params {
  Strided<uint16_t> a;
  Strided<uint16_t> b;
  // Whether the operand's lines are whole 16-byte vectors along K.
  int a_has_vectors;
  int b_has_vectors;
  Problem problem;
  ROOFTILE_MEMBERS(a, b, a_has_vectors, b_has_vectors, problem)
};

extern "C" __global__ void __launch_bounds__(THREADS)
    gemm_shallow(const __grid_constant__ Params params) {
  const auto& [a, b, a_has_vectors, b_has_vectors, problem] = params;
  const WarpTile tile{problem};
  const int batch = tile.batch();
  const int line = threadIdx.x % 32 / 4;
  const int first_row = tile.row() + line;
  const int tile_column = tile.column();
  await_inputs();
  if (batch >= problem.batches) return;

  // Past an edge, the last line stands in.
  Words of_a[TILE_M / 8];
  load(of_a, a, a_has_vectors, batch, problem.k,
       [&](int i) { return min(first_row + 8 * i, problem.m - 1); });
  Words of_b[4];
  load(of_b, b, b_has_vectors, batch, problem.k,
       [&](int j) { return min(tile_column + line / 2 * 8 + 2 * j + line % 2, problem.n - 1); });

  const auto destination = problem.destination();
  const int column = tile_column + threadIdx.x % 4 * 8;
#pragma unroll
  for (int i = 0; i < TILE_M / 8; i += 2) {
    const Words& upper = of_a[i];
    const Words& lower = of_a[i + 1];
    float sums[4][4] = {};
#pragma unroll
    for (int j = 0; j < 4; ++j)
#pragma unroll
      for (int word = 0; word < 4; word += 2)
        MMA(sums[j], {upper.at[word], lower.at[word], upper.at[word + 1], lower.at[word + 1]},
            {of_b[j].at[word], of_b[j].at[word + 1]});
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const int row = first_row + 8 * (i + half);
      Vector<float, 8> own;
#pragma unroll
      for (int j = 0; j < 8; ++j) own.at[j] = sums[j / 2][2 * half + j % 2];
      if (row < problem.m && column < problem.n)
        store_vector(destination.locate(batch, row, column),
                     destination.finish<8>(row, column, [&](int) { return own; }));
    }
  }
}
ROOFTILE_EXPORT_PARAMS(gemm_shallow);
