// A GEMM whose A has very few rows, and whose B is N-major and aligned. A row of the output is then
// a weighted sum of B's stored rows, as in attention that is written out for one query.
//
// A block makes TILE_N columns of one row. Its threads take turns along K, with eight columns each,
// and their sums meet in a fixed order. A may have any strides.

#include "variant.cuh"

constexpr int CHUNKS = TILE_N / 8;
constexpr int TURNS = THREADS / CHUNKS;
constexpr int WARPS = THREADS / 32;
using Elements = Packed<ELEMENT, 8>;

struct Params {
  Strided<ELEMENT> a;
  Strided<ELEMENT> b;
  Problem problem;
  ROOFTILE_MEMBERS(a, b, problem)
};

extern "C" __global__ void __launch_bounds__(THREADS)
    gemm_weighted_sum(const __grid_constant__ Params params) {
  const auto& [a, b, problem] = params;
  __shared__ __align__(16) float of_warps[WARPS][TILE_N];
  const int batch = blockIdx.y;
  const int row = blockIdx.z;
  const int own_column = threadIdx.x % CHUNKS * 8;
  const int column = blockIdx.x * TILE_N + own_column;
  const ELEMENT* weights = a.first + batch * a.batch_stride + row * a.line_stride;
  const ELEMENT* columns = b.first + batch * b.batch_stride + column;
  const int depth = column < problem.n ? problem.k : 0;
  Vector<float, 8> sums{};
  await_inputs();
#pragma unroll 1
  for (int first = threadIdx.x / CHUNKS; first < depth; first += LOADS * TURNS) {
    ELEMENT own_weights[LOADS] = {};
    Elements values[LOADS] = {};
#pragma unroll
    for (int i = 0; i < LOADS; ++i) {
      const int k = first + i * TURNS;
      if (k >= depth) continue;
      own_weights[i] = weights[k * a.k_stride];
      values[i] = Elements::load(columns + k * b.k_stride);
    }
#pragma unroll
    for (int i = 0; i < LOADS; ++i)
#pragma unroll
      for (int j = 0; j < 8; ++j)
        sums.at[j] = fmaf(float(own_weights[i]), values[i].number(j), sums.at[j]);
  }
#pragma unroll
  for (int distance = CHUNKS; distance < 32; distance *= 2)
#pragma unroll
    for (float& sum : sums.at) sum += __shfl_xor_sync(~0u, sum, distance);
  if (threadIdx.x % 32 < CHUNKS) store_vector(&of_warps[threadIdx.x / 32][own_column], sums);
  __syncthreads();
  const int stored = blockIdx.x * TILE_N + threadIdx.x;
  if (threadIdx.x >= TILE_N || stored >= problem.n) return;
  Vector<float, 1> total{};
#pragma unroll
  for (int warp = 0; warp < WARPS; ++warp) total.at[0] += of_warps[warp][threadIdx.x];
  problem.destination().store<1>(batch, row, stored, [&](int) { return total; });
}
ROOFTILE_EXPORT_PARAMS(gemm_weighted_sum);
