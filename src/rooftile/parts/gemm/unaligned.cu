// A small 16-bit GEMM that reads its operands an element at a time, where they lie. A copy that
// aligned them would be one more launch, which takes longer than the whole product.
//
// A block makes one tile. Its warps take turns along K, and their accumulators meet in shared
// memory in a fixed order.

#include <rooftile/mma.cuh>

#include "lane_loads.cuh"

static_assert(TILE_M == 16, "a tile is one row of fragments");
constexpr int FRAGMENTS = TILE_N / 8;
constexpr int STEP = 32;

struct Params {
  Strided<uint16_t> a;
  Strided<uint16_t> b;
  Problem problem;
  ROOFTILE_MEMBERS(a, b, problem)
};

__device__ inline Strided<uint16_t> from_k(Strided<uint16_t> operand, int k) {
  operand.first += k * operand.k_stride;
  return operand;
}

extern "C" __global__ void __launch_bounds__(32 * MOST_WARPS, 1)
    gemm_unaligned(const __grid_constant__ Params params) {
  const auto& [a, b, problem] = params;
  extern __shared__ __align__(16) float partials[][TILE_M][TILE_N];
  const unsigned across = (problem.n - 1) / TILE_N + 1;
  const unsigned down = (problem.m - 1) / TILE_M + 1;
  const int batch = blockIdx.x / across / down;
  const int tile_row = blockIdx.x / across % down * TILE_M;
  const int tile_column = blockIdx.x % across * TILE_N;
  const int warp = threadIdx.x / 32;
  const int warps = blockDim.x / 32;
  const int line = threadIdx.x % 32 / 4;

  float sums[FRAGMENTS][4] = {};
  await_inputs();
#pragma unroll 1
  for (int k = warp * STEP; k < problem.k; k += warps * STEP) {
    // Past an edge, the last line stands in.
    Words of_a[2];
    load(of_a, from_k(a, k), false, batch, problem.k - k,
         [&](int i) { return min(tile_row + line + 8 * i, problem.m - 1); });
    Words of_b[FRAGMENTS];
    load(of_b, from_k(b, k), false, batch, problem.k - k,
         [&](int j) { return min(tile_column + line + 8 * j, problem.n - 1); });
    const auto& [upper, lower] = of_a;
#pragma unroll
    for (int j = 0; j < FRAGMENTS; ++j)
#pragma unroll
      for (int word = 0; word < 4; word += 2)
        MMA(sums[j], {upper.at[word], lower.at[word], upper.at[word + 1], lower.at[word + 1]},
            {of_b[j].at[word], of_b[j].at[word + 1]});
  }
#pragma unroll
  for (int j = 0; j < FRAGMENTS; ++j)
#pragma unroll
    for (int i = 0; i < 4; ++i)
      partials[warp][line + i / 2 * 8][8 * j + threadIdx.x % 4 * 2 + i % 2] = sums[j][i];
  __syncthreads();
  problem.destination().store_tile<TILE_N, 1>(
      batch, tile_row, tile_column, TILE_M, threadIdx.x, blockDim.x, [&](int row, int column) {
        return sum_parts<4>(warps, [&](int part) {
          return *reinterpret_cast<Vector<float, 4>*>(&partials[part][row][column]);
        });
      });
}
ROOFTILE_EXPORT_PARAMS(gemm_unaligned);
