// A 16-bit GEMM with few columns and a short K, whose A is M-major, such as a 1 x 1 convolution of
// channels-first images. Its time is that of reading A once.
//
// A warp makes a tile by itself, from global memory straight into mma.sync's registers. A's stored
// rows, and the output's, are whole 16-byte vectors. B may have any strides.

#include <rooftile/mma.cuh>

#include "warp_tile.cuh"

using Words = Vector<uint32_t, 4>;
// The steps of 16 along K that a warp has in flight.
constexpr int STEPS = TILE_K / 16;
constexpr int FRAGMENTS_N = TILE_N / 8;
// A lane has this many neighbouring columns of the output, in eight neighbouring rows.
constexpr int COLUMNS = TILE_N / 4;
static_assert(TILE_M == 64, "eight lanes load a vector each");

struct Params {
  Strided<uint16_t> a;
  Strided<uint16_t> b;
  Problem problem;
  ROOFTILE_MEMBERS(a, b, problem)
};

// A lane's operands for one step: four neighbouring k, with zeros past the last. That is another
// order than mma.sync's, but the same one for both operands.
struct Step {
  Words a[4] = {};
  Vector<uint16_t, 4> b[FRAGMENTS_N] = {};

  __device__ void multiply(float (&sums)[4][FRAGMENTS_N][4]) const {
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      // A word as loaded has two rows at one k, and a fragment's has one row at two.
      uint32_t of_a[4];
#pragma unroll
      for (int k = 0; k < 4; k += 2) {
        of_a[k] = __byte_perm(a[k].at[i], a[k + 1].at[i], 0x5410);
        of_a[k + 1] = __byte_perm(a[k].at[i], a[k + 1].at[i], 0x7632);
      }
#pragma unroll
      for (int j = 0; j < FRAGMENTS_N; ++j) {
        const auto of_b = __builtin_bit_cast(uint2, b[j]);
        MMA(sums[i][j], of_a, {of_b.x, of_b.y});
      }
    }
  }
};

extern "C" __global__ void __launch_bounds__(THREADS, BLOCKS_PER_SM)
    gemm_narrow(const __grid_constant__ Params params) {
  const auto& [a, b, problem] = params;
  const WarpTile tile{problem};
  const int batch = tile.batch();
  const int line = threadIdx.x % 32 / 4;
  const int first_row = tile.row() + 8 * line;
  const int tile_column = tile.column();
  await_inputs();
  if (batch >= problem.batches) return;

  // Past an edge, the last rows and the last column stand in.
  const uint16_t* rows = a.first + batch * a.batch_stride + min(first_row, problem.m - 8);
  const uint16_t* columns[FRAGMENTS_N];
#pragma unroll
  for (int j = 0; j < FRAGMENTS_N; ++j) {
    const int column = tile_column + line / 2 * COLUMNS + 2 * j + line % 2;
    columns[j] = b.first + batch * b.batch_stride + min(column, problem.n - 1) * b.line_stride;
  }

  float sums[4][FRAGMENTS_N][4] = {};
#pragma unroll 1
  for (int first_k = 0; first_k < problem.k; first_k += TILE_K) {
    Step steps[STEPS];
#pragma unroll
    for (int i = 0; i < 4 * STEPS; ++i) {
      const int k = first_k + i / 4 * 16 + threadIdx.x % 4 * 4 + i % 4;
      if (k >= problem.k) continue;
      steps[i / 4].a[i % 4] = *reinterpret_cast<const Words*>(rows + k * a.k_stride);
#pragma unroll
      for (int j = 0; j < FRAGMENTS_N; ++j)
        steps[i / 4].b[j].at[i % 4] = columns[j][k * b.k_stride];
    }
#pragma unroll
    for (const Step& step : steps) step.multiply(sums);
  }

  const auto destination = problem.destination();
  const int column = tile_column + threadIdx.x % 4 * COLUMNS;
  if (first_row >= problem.m || column >= problem.n) return;
#pragma unroll
  for (int i = 0; i < 8; ++i) {
    const int row = first_row + i;
    Vector<float, COLUMNS> own;
#pragma unroll
    for (int j = 0; j < COLUMNS; ++j) own.at[j] = sums[i / 2][j / 2][i % 2 * 2 + j % 2];
    store_vector(destination.locate(batch, row, column),
                 destination.finish<COLUMNS>(row, column, [&](int) { return own; }));
  }
}
ROOFTILE_EXPORT_PARAMS(gemm_narrow);
