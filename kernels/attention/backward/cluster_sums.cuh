// If SPLIT, the blocks of a cluster share a tile's steps, and so must add their dK and dV.
#pragma once

#include "steps.cuh"

// Sums these gradients over the cluster. One block gets each warp's, and this says whether it is
// this one. They pass through the shared memory that K, V and the stages have left. Every consumer
// calls this once, and `cluster_wait` before it ends, since another block may still read its
// memory.
template <int... Dims>
__device__ bool join_cluster(int splits, int warp, AccumulatorFragment<Dims>&... gradients) {
  static_assert(SMEM_K == 0 && 32 * WARPS * (sizeof gradients + ...) <= SMEM_DS);
  const bool is_owner = warp % splits == cluster_rank();
  const auto each_four = [&](auto take) {
    uint32_t address = dynamic_shared() + (threadIdx.x - 128) * 16;
    const auto of_gradient = [&]<int Dim>(AccumulatorFragment<Dim>& gradient) {
#pragma unroll
      for (int column = 0; column < Dim; column += 8) {
        take(gradient.group(column), address);
        address += 32 * WARPS * 16;
      }
    };
    (of_gradient(gradients), ...);
  };
  divergent_sync(JOIN_BARRIER, 32 * WARPS);
  if (!is_owner)
    each_four([](const float (&four)[4], uint32_t address) {
      *static_cast<float4*>(__cvta_shared_to_generic(address)) = {four[0], four[1], four[2],
                                                                  four[3]};
    });
  cluster_publish();
  cluster_wait();
#pragma unroll 1
  for (int other = 1; is_owner && other < splits; ++other)
    each_four([&](float (&four)[4], uint32_t address) {
      const auto theirs = __builtin_bit_cast(Vector<float, 4>,
                                             load_from(address, (cluster_rank() + other) % splits));
      for (int i = 0; i < 4; ++i) four[i] += theirs.at[i];
    });
  cluster_publish();
  return is_owner;
}
