// FP8 with a scale for each 1 x 128 of A and each 128 x 128 of B, on the tiles of groups.cuh.
//
// A K tile is one block of K. It is summed afresh, and added to FP32 accumulators with its scales.
// A tile of 256 columns does that in two halves, which take turns with the fresh sums' registers.
// While one consumer scales, the other has the tensor cores.

#include "../grouped/groups.cuh"

constexpr int BLOCK = 128, PARTS = TILE_N / WGMMA_N;
static_assert(Layout::TILE_K == BLOCK && BLOCK % WGMMA_N == 0, "a wgmma must lie within one block");

// Of a thread's two rows, and of the tile's parts.
struct Scales {
  float rows[2], parts[PARTS];
};

// Past a ragged edge it reads the nearest scale inside.
struct ScaleReader {
  const float *of_rows, *of_columns;
  int m, second_row, second_part;

  __device__ ScaleReader(const float* scale_a, const float* scale_b, const GroupTile& tile,
                         int warp, int m, int n, int k_tiles)
      : m(m) {
    const int row = min(tile.first_row + 16 * warp + int(threadIdx.x) % 32 / 4, m - 1),
              blocks = (n + BLOCK - 1) / BLOCK, block = min(tile.column / BLOCK, blocks - 1);
    of_rows = scale_a + row, second_row = row + 8 < m ? 8 : 0;
    of_columns = scale_b + (int64_t(tile.group) * blocks + block) * k_tiles;
    second_part = block + 1 < blocks ? k_tiles : 0;
  }

  __device__ Scales next() {
    Scales scales{{of_rows[0], of_rows[second_row]}};
#pragma unroll
    for (int part = 0; part < PARTS; ++part) scales.parts[part] = of_columns[part * second_part];
    of_rows += m, ++of_columns;
    return scales;
  }
};

__device__ inline void multiply(Layout::Accumulators& sums, Layout::Stages& pipeline, int consumer,
                                const Scales& scales) {
  pipeline.consumer_wait();
  const uint64_t a = Layout::A::descriptor(pipeline.buffer(), 64 * consumer);
#pragma unroll
  for (int part = 0; part < PARTS; ++part) {
    const uint64_t b = Layout::B::descriptor(pipeline.buffer() + Layout::A::BYTES, part * WGMMA_N);
    float fresh[WGMMA_N / 2];
    wgmma_fence();
    Mainloop<CONFIG>::promote(fresh, a, b, false);
    if (part == PARTS - 1) Layout::Stages::consumer_release(pipeline.empty());
    const float factors[] = {scales.rows[0] * scales.parts[part],
                             scales.rows[1] * scales.parts[part]};
#pragma unroll
    for (int i = 0; i < WGMMA_N / 2; ++i)
      sums[part * WGMMA_N / 2 + i] += factors[i / 2 % 2] * fresh[i];
    // Or the next part's wgmmas would be moved ahead, into registers that are not there.
    pin(sums);
  }
  pipeline.advance();
}

// scale_a is blocks of K x M, and scale_b is groups x blocks of N x blocks of K.
TILED_KERNEL gemm_block_scaled(const float* scale_a, const float* scale_b, GROUP_PARAMETERS) {
  const GroupOrder order = GROUP_ORDER;
  const GroupLoader loader = GROUP_LOADER;
  const int warp = uniform_warp_index() - 4, k_tiles = Layout::k_tiles(k);
  const Epilogue<CONFIG> epilogue{c, warp};
  Layout::initialise_and_sync(loader, epilogue);
  grid_dependency_wait(), grid_launch_dependents();
  const int tiles = order.tabulate(), first = blockIdx.x / CLUSTER, step = gridDim.x / CLUSTER;
  Layout::Stages pipeline;
  if (warp < 0) {
    if (Layout::CONSUMERS > 1) shrink_registers<24>();
    if (warp == -4 && elect_one())
#pragma unroll 1
      for (int number = first; number < tiles; number += step) {
        const GroupTile tile = order.locate(number);
#pragma unroll 1
        for (int k_tile = 0; k_tile < k_tiles; ++k_tile) loader.load(pipeline, tile, k_tile);
      }
    __syncwarp();
  } else {
    if (Layout::CONSUMERS > 1) grow_registers<240>();
#pragma unroll 1
    for (int number = first; number < tiles; number += step) {
      const GroupTile tile = order.locate(number);
      ScaleReader reader(scale_a, scale_b, tile, warp, m, n, k_tiles);
      Layout::Accumulators sums = {};
      Scales ahead = reader.next();
#pragma unroll 1
      for (int left = k_tiles; left; --left) {
        const Scales scales = ahead;
        if (left > 1) ahead = reader.next();
        multiply(sums, pipeline, warp / 4, scales);
      }
      epilogue.store_all(sums, tile);
    }
  }
  // A block must outlive its partner's last arrival at its barriers.
  if (CLUSTER > 1) cluster_arrive();
  epilogue.close();
  if (CLUSTER > 1) cluster_wait();
}
