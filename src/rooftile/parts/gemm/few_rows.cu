// A GEMM whose A has at most TILE_M rows, so that its time is that of reading B once.
//
// B goes from global memory straight into mma.sync's registers, with no pipeline to set up. A block
// takes 16 lines of B, its warps take turns along K, and their accumulators meet in shared memory
// in a fixed order. A block with a second dimension takes 16 lines for each y. Both operands are
// 16-bit and K-major, with lines of whole 16-byte vectors. Needs sm_80.

#include <rooftile/mma.cuh>

#include "variant.cuh"

constexpr int LINES = 16;
constexpr int GROUPS = TILE_M / 8;
// Four lanes load 32 elements of a line. A warp has this many such steps in flight.
constexpr int STEP = 32;
constexpr int STEPS = 4;
// The padding puts the lanes of a store in different banks.
constexpr int PITCH = LINES + 4;
using Words = Vector<uint32_t, 4>;

// B is read once, so it leaves L1 to A.
__device__ inline Words stream(const uint16_t* from) {
  Words words;
  asm volatile("ld.global.L1::no_allocate.L2::128B.v4.b32 {%0, %1, %2, %3}, [%4];"
               : "=r"(words.at[0]), "=r"(words.at[1]), "=r"(words.at[2]), "=r"(words.at[3])
               : "l"(from));
  return words;
}

struct Params {
  Strided<uint16_t> a;
  StridedB<uint16_t> b;
  Problem problem;
  ROOFTILE_MEMBERS(a, b, problem)
};

extern "C" __global__ void __launch_bounds__(32 * MOST_WARPS, 1)
    gemm_few_rows(const __grid_constant__ Params params) {
  const auto& [a, pieces, problem] = params;
  __shared__ __align__(16) float all_partials[MOST_WARPS][TILE_M][PITCH];
  const int warp = threadIdx.x / 32;
  const int warps = blockDim.x / 32;
  auto* partials = all_partials + threadIdx.y * warps;
  const int tile = blockIdx.x * blockDim.y + threadIdx.y;
  const int line = threadIdx.x % 32 / 4;
  const int quarter = threadIdx.x % 4;
  const int batch = blockIdx.y;
  const int column = tile * (LINES / Out::SPREAD) + line;
  const int start = warp * STEPS * STEP;
  const int stride = warps * STEPS * STEP;
  // Two lines of B, and then this thread's rows of A. Past an edge, the last line stands in.
  const uint16_t* from[2 + GROUPS];
  // A block's lines all lie in one of B's matrices.
  int own_column = column;
  const Strided<uint16_t> b = pieces.piece(own_column);
  const int last = problem.n - 1 - (column - own_column);
  const uint16_t* matrix = b.first + batch * b.batch_stride;
  from[0] = matrix + min(own_column, last) * b.line_stride;
#if GATES_APART
  from[1] = pieces.values.first + min(column, last) * pieces.values.line_stride;
#else
  from[1] = GATED ? from[0] + b.batch_stride : matrix + min(own_column + 8, last) * b.line_stride;
#endif
#pragma unroll
  for (int group = 0; group < GROUPS; ++group)
    from[2 + group] =
        a.first + batch * a.batch_stride + min(8 * group + line, problem.m - 1) * a.line_stride;
#pragma unroll
  for (auto& each : from) each += start + 8 * quarter;
  float accumulators[GROUPS][4] = {};
  if (!CONSTANT_B) await_inputs();
#pragma unroll 1
  for (int left = problem.k - start; left > 0; left -= stride) {
    Words of_b[STEPS][2] = {};
    Words of_a[STEPS][GROUPS] = {};
#pragma unroll
    for (int i = 0; i < STEPS; ++i)
      if (i * STEP + 8 * quarter < left) {
        of_b[i][0] = stream(from[0] + i * STEP);
        of_b[i][1] = stream(from[1] + i * STEP);
      }
    // A constant B is on its way by now. After the first time, this does not wait.
    if (CONSTANT_B) await_inputs();
#pragma unroll
    for (int i = 0; i < STEPS; ++i)
#pragma unroll
      for (int group = 0; group < GROUPS; ++group)
        if (i * STEP + 8 * quarter < left)
          of_a[i][group] = *reinterpret_cast<const Words*>(from[2 + group] + i * STEP);
#pragma unroll
    for (auto& each : from) each += stride;
    // The fragments hold K in another order than mma.sync's, but in the same one for both operands.
#pragma unroll
    for (int i = 0; i < STEPS; ++i)
#pragma unroll
      for (int j = 0; j < 4; j += 2)
#pragma unroll
        for (int group = 0; group < GROUPS; ++group)
          MMA(accumulators[group],
              {of_b[i][0].at[j], of_b[i][1].at[j], of_b[i][0].at[j + 1], of_b[i][1].at[j + 1]},
              {of_a[i][group].at[j], of_a[i][group].at[j + 1]});
  }
  // For a warp that had none of K.
  if (CONSTANT_B) await_inputs();
#pragma unroll
  for (int i = 0; i < 4 * GROUPS; ++i)
    partials[warp][i / 4 * 8 + 2 * quarter + i % 2][line + i / 2 % 2 * 8] =
        accumulators[i / 4][i % 4];
  __syncthreads();
  problem.destination().store_tile<LINES, 1>(
      batch, 0, tile * LINES, TILE_M, threadIdx.x, blockDim.x, [&](int r, int c) {
        return sum_parts<4>(warps, [&](int part) {
          return *reinterpret_cast<Vector<float, 4>*>(&partials[part][r][c]);
        });
      });
}
ROOFTILE_EXPORT_PARAMS(gemm_few_rows);
