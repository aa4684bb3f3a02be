// For heads of over 128, whose kernels have no shared memory left for dQ: threads add it to the
// accumulators straight from their registers.
#pragma once

#include "steps.cuh"

// A warp's 16 queries of one step, in the accumulators. If DETERMINISTIC, it holds the warp's turn
// from its making until `finish`.
class DqRows {
 public:
  __device__ DqRows(const BackwardParams& params, const Attention& attention, const KeyTile& tile,
                    Step step, int warp)
      : turns_{params.turns},
        head_size_(attention.head_size),
        queries_(tile.queries_from(step.block, warp % 4 * 16 + fragment_first_row())),
        sums_(params.dq_sums + attention.row(tile.batch, queries_.first, step.head) * PITCH +
              threadIdx.x % 4 * 4) {
    if (DETERMINISTIC) {
      if (threadIdx.x % 32 == 0) turns_.await(tile, attention, step, warp);
      __syncwarp();
    }
  }

  // A lane's two pairs of every 16 columns lie together there, so that a row's four lanes fill
  // whole sectors. The columns past a smaller head are left out, since each costs DRAM's time.
  template <int Columns>
  __device__ void add(AccumulatorFragment<Columns>& part, int first_column) const {
    pin(part.values);
#pragma unroll
    for (int half = 0; half < 2; ++half)
#pragma unroll
      for (int column = 0; column < Columns; column += 16) {
        const float* left = part.pair(half, column);
        const float* right = part.pair(half, column + 8);
        if (queries_.first + 8 * half < queries_.end && first_column + column < head_size_)
          asm volatile("red.global.add.v4.f32 [%0], {%1, %2, %3, %4};" ::"l"(
                           sums_ + first_column + 8 * half * PITCH + column),
                       "f"(left[0]), "f"(left[1]), "f"(right[0]), "f"(right[1])
                       : "memory");
      }
  }

  __device__ void finish() const {
    if (DETERMINISTIC) {
      __threadfence();
      __syncwarp();
      if (threadIdx.x % 32 == 0) turns_.pass();
      __syncwarp();
    }
  }

 private:
  // The elements in a row of the accumulators.
  static constexpr int PITCH = 256;

  Turns turns_;
  const int head_size_;
  const TokenRange queries_;
  float* const sums_;
};
