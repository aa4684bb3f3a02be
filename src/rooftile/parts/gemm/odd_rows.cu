// persistent.cu for a 16-bit output whose rows start at any even address, which TMA cannot write.
// Each warp stores its own boxes, a run of 32 elements at a time. Copying the output from a
// workspace would triple the bytes that it moves.

#include <rooftile/persistent_gemm.cuh>

#include "hopper.cuh"

using Gemm = PersistentGemm<CONFIG>;
static_assert(!DeferredStore<CONFIG>::BORROWED, "TMA would overwrite a box with no fence");

struct OddRows {
  static constexpr int BOX_ROWS = 16;
  // Of the rows whose loads from shared memory are in flight together.
  static constexpr int TOGETHER = 4;

  const Problem& problem;

  // The box is swizzled as for TMA.
  __device__ void store_box(uint32_t from, int batch, int first_row, int first_column) const {
    const int lane = threadIdx.x % 32;
    const int rows = min(BOX_ROWS, problem.m - first_row);
    const int columns = problem.n - first_column;
    const auto* box = static_cast<const uint16_t*>(__cvta_shared_to_generic(from));
    uint16_t* to = reinterpret_cast<uint16_t*>(problem.out) + batch * problem.out_batch_stride +
                   first_row * problem.out_pitch + first_column + lane;
#pragma unroll 1
    for (int top = 0; top < rows; top += TOGETHER) {
      uint16_t values[TOGETHER][2];
#pragma unroll
      for (int i = 0; i < TOGETHER; ++i)
#pragma unroll
        for (int half = 0; half < 2; ++half) {
          const int row = top + i;
          values[i][half] = box[64 * row + ((32 * half + lane) ^ (row % 8 * 8))];
        }
#pragma unroll
      for (int i = 0; i < TOGETHER; ++i, to += problem.out_pitch)
#pragma unroll
        for (int half = 0; half < 2; ++half)
          if (top + i < rows && 32 * half + lane < columns) to[32 * half] = values[i][half];
    }
    __syncwarp();
  }
};

struct Params {
  Operands operands;
  int band_rows;
  Problem problem;
  ROOFTILE_MEMBERS(operands, band_rows, problem)
};

extern "C" __global__ void __launch_bounds__(Gemm::THREADS, 1)
    gemm_odd_rows(const __grid_constant__ Params params) {
  const Problem& problem = params.problem;
  const auto order = tile_order(problem, params.band_rows);
  const TileScheduler<CONFIG> scheduler{.whole = order.count(),
                                        .k_tiles = Layout::k_tiles(problem.k)};
  Gemm::run(params.operands.loader(), order, scheduler, nullptr, OddRows{problem},
            [&] { return problem.operation(); });
}
ROOFTILE_EXPORT_PARAMS(gemm_odd_rows);
