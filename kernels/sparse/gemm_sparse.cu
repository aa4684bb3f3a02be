// A GEMM with a 2:4 sparse A, which comes as the tiles of packing.py.
//
// Sparse wgmma is so quick that shared memory limits it. So each consumer takes a whole packed
// tile, as two wgmmas of 64 rows, and B serves 256 rows for each time that it is loaded.

#include <rooftile/gemm_variant.cuh>
#include <rooftile/specialised_gemm.cuh>
#include <rooftile/tile_order.cuh>

using namespace rooftile;

constexpr GemmConfig CONFIG = ROOFTILE_LAUNCHED_CONFIG;
using Layout = GemmLayout<CONFIG>;
using Gemm = SpecialisedGemm<CONFIG, true>;

constexpr bool IS_NARROW = bits_of(Input::INPUT) == 8;
constexpr int PACKED_ROWS = 128;
constexpr int VALUE_BYTES = 64 * 128;
constexpr int PACKED_BYTES = VALUE_BYTES + (IS_NARROW ? 2048 : 1024);
static_assert(TILE_M == PACKED_ROWS && PACKED_A_BYTES == 2 * PACKED_BYTES,
              "packing.py has another layout");
using Order =
    BandOrder<GemmConfig{.tile_m = 2 * PACKED_ROWS, .tile_n = TILE_N, .cluster = CLUSTER}>;

struct PackedTiles {
  const TensorMap& map;
  int m;

  // Past the last tile it loads that again, since zeros are not valid metadata.
  __device__ void load(uint32_t to, int, int row, int column, uint32_t barrier) const {
#pragma unroll
    for (int i = 0; i < 2; ++i) {
      const int band = min(row + i * PACKED_ROWS, m - 1) / PACKED_ROWS;
      tma_load(to + i * PACKED_BYTES, map, {band, column / Layout::TILE_K, 0, 0}, barrier);
    }
  }
};

// Starts one half's wgmmas.
__device__ inline void start_half(Layout::Accumulators& accumulators, uint32_t packed, uint64_t b,
                                  int half, bool accumulate) {
  constexpr auto form = [](int selector) {
    return WgmmaForm{.a = CONFIG.input, .b = CONFIG.input, .sparse = true, .selector = selector};
  };
  const uint32_t own = 4 * (128 * half + threadIdx.x % 128);
  const uint32_t swizzled = own ^ own / 128 * 16;
  const auto* metadata =
      static_cast<const uint32_t*>(__cvta_shared_to_generic(packed + VALUE_BYTES + swizzled));
  const uint32_t first = metadata[0];
  const uint32_t second = metadata[256 * IS_NARROW];
  const uint64_t a = Layout::A::descriptor(packed) + 2 * half * Layout::A::K_STEP;
  wgmma_fence();
  wgmma<form(0)>(accumulators, a, b, accumulate, first);
  wgmma<form(!IS_NARROW)>(accumulators, a + Layout::A::K_STEP, b + 2 * Layout::B::K_STEP, 1,
                          second);
  wgmma_commit();
}

__device__ inline void consume(Mainloop<CONFIG>& mainloop, const Epilogue<CONFIG>& epilogue,
                               const Order& order, TileNumbers tiles, int k_tiles) {
  // A function's address would be inlined too late for the metadata's offset to fold into its load.
  const auto start = [](auto& d, auto... rest) { start_half(d, rest...); };
#pragma unroll 1
  for (int number = tiles.first; number < tiles.end; number += tiles.step) {
#if FP32_ACCUMULATE
    Layout::Accumulators upper = {};
    Layout::Accumulators lower = {};
#else
    Layout::Accumulators upper;
    Layout::Accumulators lower;
#endif
    mainloop.in_flight = 0;
#pragma unroll 1
    for (int k_tile = 0; k_tile < k_tiles; ++k_tile)
      mainloop.multiply_packed(upper, lower, k_tile, start);
    TileCoord tile = order.locate(number);
    mainloop.finish(upper, lower);
    // The epilogue takes a consumer to have 64 rows.
    tile.row += mainloop.consumer * 64;
    epilogue.store_all(upper, tile);
    tile.row += 64;
    epilogue.store_all(lower, tile);
  }
}

struct Params {
  TensorMap a;
  TensorMap b;
  TensorMap c;
  int m;
  int n;
  int k;
  int band_rows;
  ROOFTILE_MEMBERS(a, b, c, m, n, k, band_rows)
};

extern "C" __global__ void ROOFTILE_CLUSTER_DIMS __launch_bounds__(Gemm::THREADS, 1)
    gemm_sparse(const __grid_constant__ Params params) {
  const Order order(params.m, params.n, params.band_rows);
  const int k_tiles = Layout::k_tiles(params.k);
  const MatrixLoader<CONFIG, PackedTiles> loader{{params.a, params.m}, {params.b}};
  Gemm::run(
      loader, order, k_tiles, params.c, [&] { return order.count(); }, [](TileNumbers) {},
      [&](auto& mainloop, const auto& epilogue, TileNumbers tiles) {
        consume(mainloop, epilogue, order, tiles, k_tiles);
      });
}
ROOFTILE_EXPORT_PARAMS(gemm_sparse);
