// A GEMM of few tiles, one a block, in clusters of ClusterShape.
//
// The grid's x has the clusters of one matrix, and its y the batch. If `slices` also split K, each
// writes a batch of its own, which sum_slices.cu adds up.

#include <rooftile/split_k_gemm.cuh>
#include <rooftile/tile_order.cuh>

#include "hopper.cuh"

using Gemm = SplitKGemm<CONFIG, SWAPPED>;

struct Params {
  Operands operands;
  int promotion_interval;
  // The cluster's shape.
  int parts;
  int m_bits;
  int n_bits;
  // Whether this launch does the rest of the GEMM that the kernel ahead of it began.
  int overlapping;
  int band_rows;
  Slices slices;
  Problem problem;
  ROOFTILE_MEMBERS(operands, promotion_interval, parts, m_bits, n_bits, overlapping, band_rows,
                   slices, problem)
};

extern "C" __global__ void __launch_bounds__(Gemm::THREADS, BLOCKS_PER_SM)
    gemm_split_k(const __grid_constant__ Params params) {
  const Operands& operands = params.operands;
  const int batches = params.problem.batches;
  // The descriptors come from DRAM while the divisions below find the tile.
  if (uniform_warp_index() == 1 && elect_one()) operands.loader().prefetch_descriptors();
  int slice = 0;
  if (params.slices.count != 1) slice = batches == 1 ? blockIdx.y : blockIdx.y / batches;
  const ClusterShape cluster(params.parts, params.m_bits, params.n_bits);
  const auto locate = [&] {
    const BandOrder<CONFIG> clusters(((operands.loader().a.lines - 1) >> cluster.m_bits) + 1,
                                     ((operands.loader().b.lines - 1) >> cluster.n_bits) + 1,
                                     params.band_rows);
    const TileCoord corner = clusters.locate(cluster_index());
    return BatchTileCoord{{(corner.row << cluster.m_bits) + cluster.down() * TILE_M,
                           (corner.column << cluster.n_bits) + cluster.across() * TILE_N},
                          int(blockIdx.y) - slice * batches};
  };
  const KRange range = params.slices.range(slice * cluster.parts + cluster.part());
  const auto await_inputs = [&] {
    if (!params.overlapping) grid_dependency_wait();
  };
  Gemm::run(operands.loader(), locate, range, cluster, params.promotion_interval, await_inputs,
            [&] { return params.problem.destination(slice); });
  // The stream must not go on before both kernels have ended.
  if (params.overlapping && blockIdx.x + blockIdx.y == 0) grid_dependency_wait();
}
ROOFTILE_EXPORT_PARAMS(gemm_split_k);
