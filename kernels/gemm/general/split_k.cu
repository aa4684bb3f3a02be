// A product of few tiles, one a block. `parts` blocks of a cluster split each tile's K.
//
// The grid's axes are the tiles along wgmma's M and those along its N, the other way round if
// `along_n`, and then the batch. If `slices` also split K, each writes a batch of its own, which
// sum_slices.cu adds up. Finding a tile thus takes no division, which would delay the first load.

#include <rooftile/split_k_gemm.cuh>

#include "hopper.cuh"

using Gemm = SplitKGemm<CONFIG, SWAPPED>;

// An `overlapping` launch does the rest of the product that the kernel ahead of it began.
extern "C" __global__ void __launch_bounds__(Gemm::THREADS, BLOCKS_PER_SM)
    gemm_split_k(HOPPER_PARAMETERS, int parts, int overlapping, int along_n, SLICE_PARAMETERS,
                 PRODUCT_PARAMETERS) {
  const int slice = slices == 1 ? 0 : batches == 1 ? blockIdx.z : blockIdx.z / batches;
  const int x = cluster_index(), y = blockIdx.y;
  const BatchTileCoord tile{{(along_n ? y : x) * TILE_M, (along_n ? x : y) * TILE_N},
                            int(blockIdx.z) - slice * batches};
  const KRange range(least_k_tiles, longer_parts, slice * parts + cluster_rank());
  out += slice * batches * out_batch_stride;
  Gemm::run(
      LOADER, tile, range, parts, promotion_interval,
      [=] { overlapping ? grid_launch_dependents() : await_inputs(); },
      [=] { return DESTINATION; });
  // The stream must not go on before both kernels have ended.
  if (overlapping && blockIdx.x + blockIdx.y + blockIdx.z == 0) grid_dependency_wait();
}
