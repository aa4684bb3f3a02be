// FP8 with a scale for each 1 x 128 of A and each 128 x 128 of B, on the tiles of groups.cuh.
//
// A K tile is one block of K. It is summed afresh, and added to FP32 accumulators with its scales.
// A tile of 256 columns does that in two halves, which take turns with the fresh accumulators'
// registers. While one consumer scales, the other has the tensor cores.

#include <rooftile/fusion.cuh>
#include <rooftile/gemm_variant.cuh>
#include <rooftile/groups.cuh>
#include <rooftile/specialised_gemm.cuh>

using namespace rooftile;

constexpr GemmConfig CONFIG = ROOFTILE_LAUNCHED_CONFIG;
using Layout = GemmLayout<CONFIG>;
using Groups = GroupedMatrices<CONFIG, MOST_GROUPS>;
using Gemm = SpecialisedGemm<CONFIG, false>;

// A tile starts at a multiple of its own width, so this many columns always share a scale.
constexpr int BLOCK = 128;
constexpr int SCALE_N = TILE_N % BLOCK ? 64 : BLOCK;
constexpr int SCALES = TILE_N / SCALE_N;
static_assert(Layout::TILE_K == BLOCK, "a K tile is one block");

// Of a thread's two rows, and of the tile's columns.
struct Scales {
  float rows[2];
  float columns[SCALES];
};

// A load takes longer than a K tile. So the four lanes that share rows each fetch the scales of one
// K tile, a whole round of four ahead. Past a ragged edge they read the nearest scale inside.
struct ScaleReader {
  static constexpr int ROUND = 4;

  const float* scale_a;
  const float* scale_b;
  int m;
  int n;
  int k_tiles;
  Scales ahead = {};

  __device__ void fetch(const GroupTile& tile, int warp, int first_k_tile) {
    const int row = tile.first_row + 16 * warp + threadIdx.x % 32 / 4;
    const int blocks = (n - 1) / BLOCK + 1;
    const int k_tile = min(first_k_tile + int(threadIdx.x % ROUND), k_tiles - 1);
#pragma unroll
    for (int i = 0; i < 2; ++i)
      ahead.rows[i] = scale_a[int64_t(k_tile) * m + min(row + 8 * i, m - 1)];
#pragma unroll
    for (int i = 0; i < SCALES; ++i) {
      const int block = min((tile.column + i * SCALE_N) / BLOCK, blocks - 1);
      ahead.columns[i] = scale_b[(int64_t(tile.group) * blocks + block) * k_tiles + k_tile];
    }
  }

  // A narrow tile is too quick even for that, if its scales come from DRAM.
  __device__ void prefetch(const GroupTile& tile, int thread, int threads) const {
    constexpr int LINES = TILE_M / 32;
    for (int i = thread; i < LINES * k_tiles; i += threads)
      prefetch_l2(scale_a + int64_t(i / LINES) * m + min(tile.first_row + i % LINES * 32, m - 1));
  }
};

// One K tile. Its scales are those of lane `holder` of each four.
__device__ inline void multiply(Layout::Accumulators& accumulators, Mainloop<CONFIG>& mainloop,
                                const Scales& round, int holder) {
  const auto held = [=](float own) { return __shfl_sync(~0u, own, holder, ScaleReader::ROUND); };
  const float rows[] = {held(round.rows[0]), held(round.rows[1])};
  // Of a part: by the columns that share a scale, and then by the thread's two rows.
  float factors[WGMMA_N / SCALE_N][2];
  const auto find_factors = [&](int first_column) {
#pragma unroll
    for (int i = 0; i < WGMMA_N / SCALE_N; ++i) {
      const float column = held(round.columns[first_column / SCALE_N + i]);
      factors[i][0] = rows[0] * column;
      factors[i][1] = rows[1] * column;
    }
  };
  const auto scale = [&](int i) { return factors[2 * i / SCALE_N][i / 2 % 2]; };
  mainloop.multiply_scaled<WGMMA_N / 2>(accumulators, find_factors, scale);
}

struct Params {
  Groups groups;
  // (blocks of K, M).
  const float* scale_a;
  // (groups, blocks of N, blocks of K).
  const float* scale_b;
  ROOFTILE_MEMBERS(groups, scale_a, scale_b)
};

extern "C" __global__ void ROOFTILE_CLUSTER_DIMS __launch_bounds__(Gemm::THREADS, 1)
    gemm_block_scaled(const __grid_constant__ Params params) {
  const Groups& groups = params.groups;
  const auto order = groups.order();
  const int k_tiles = Layout::k_tiles(groups.k);
  ScaleReader reader{params.scale_a, params.scale_b, groups.m, groups.n, k_tiles};
  const auto prefetch_scales = [&](TileNumbers tiles) {
    if (TILE_N <= BLOCK && tiles.first < tiles.end)
      reader.prefetch(order.locate(tiles.first), threadIdx.x - 32, 96);
  };
  const auto consume = [&](Mainloop<CONFIG>& mainloop, const Epilogue<CONFIG>& epilogue,
                           TileNumbers tiles) {
    const int warp = epilogue.warp;
    if (tiles.first < tiles.end) reader.fetch(order.locate(tiles.first), warp, 0);
#pragma unroll 1
    for (int number = tiles.first; number < tiles.end; number += tiles.step) {
      const GroupTile tile = order.locate(number);
      Layout::Accumulators accumulators = {};
#pragma unroll 1
      for (int k_tile = 0; k_tile < k_tiles;) {
        const Scales round = reader.ahead;
        if (k_tile + reader.ROUND < k_tiles)
          reader.fetch(tile, warp, k_tile + reader.ROUND);
        else if (number + tiles.step < tiles.end)
          reader.fetch(order.locate(number + tiles.step), warp, 0);
#pragma unroll 1
        do multiply(accumulators, mainloop, round, k_tile % reader.ROUND);
        while (++k_tile % reader.ROUND && k_tile < k_tiles);
      }
      epilogue.store_all(accumulators, tile);
    }
  };
  Gemm::run(
      groups.loader(), order, k_tiles, groups.c, [&] { return order.tabulate(); }, prefetch_scales,
      consume);
}
ROOFTILE_EXPORT_PARAMS(gemm_block_scaled);
