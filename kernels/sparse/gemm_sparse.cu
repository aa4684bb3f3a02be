// The persistent GEMM with a 2:4 sparse A, which comes as the tiles of packing.py. Only the loads
// and the mainloop's instructions differ.

#include "../gemm/tiling.cuh"

static_assert(TILE_M == 128, "a packed tile has two consumers' rows");
constexpr bool IS_NARROW = bits_of(CONFIG.input) == 8;
constexpr int VALUE_BYTES = 64 * 128, METADATA_WORDS = IS_NARROW ? 2 : 1;

template <>
template <typename T, int Count>
__device__ void Mainloop<CONFIG>::issue(T (&d)[Count], Stages at, bool accumulate,
                                        int first_column) const {
  constexpr auto form = [](int selector) {
    return WgmmaForm{.a = CONFIG.input, .b = CONFIG.input, .sparse = true, .selector = selector};
  };
  const uint32_t own = 4 * (128 * consumer + threadIdx.x % 128), swizzled = own ^ own / 128 * 16;
  const auto* metadata =
      static_cast<const uint32_t*>(__cvta_shared_to_generic(at.buffer() + VALUE_BYTES + swizzled));
  const uint64_t a = A::descriptor(at.buffer()) + 2 * consumer * A::K_STEP,
                 b = B::descriptor(at.buffer() + A::BYTES, first_column);
  at.consumer_wait();
  const uint32_t first = metadata[0], second = metadata[256 * IS_NARROW];
  wgmma_fence();
  wgmma<form(0)>(d, a, b, accumulate, first);
  wgmma<form(!IS_NARROW)>(d, a + A::K_STEP, b + 2 * B::K_STEP, 1, second);
  wgmma_commit();
  // The next stage's metadata takes the same registers. The other consumer fills the gap.
  wgmma_wait<0>();
}

// The two operands as loader.cuh takes those that may not fill their part of a stage.
struct PackedTiles {
  const TensorMap &map, &edge = map;

  __device__ int bytes(int) const { return VALUE_BYTES + 1024 * METADATA_WORDS; }
  __device__ void load(uint32_t to, int, int row, int column, uint32_t barrier) const {
    tma_load(to, map, {row / TILE_M, column / Layout::TILE_K, 0, 0}, barrier);
  }
};

struct Dense : Matrix {
  const TensorMap& edge = map;

  __device__ int bytes(int) const { return Layout::B::BYTES; }
};

TILED_KERNEL gemm_sparse(const __grid_constant__ TensorMap a, const __grid_constant__ TensorMap b,
                         const __grid_constant__ TensorMap c, int m, int n, int k, int band_rows) {
  const BatchOrder<CONFIG> order{BandOrder<CONFIG>(m, n, band_rows), 1};
  const TileScheduler<CONFIG> scheduler{.whole = order.count(), .k_tiles = Layout::k_tiles(k)};
  Gemm::run(MatrixLoader<CONFIG, PackedTiles, Dense>{{a}, {{b}}}, order, scheduler, nullptr, c,
            [] { return Scale{}; });
}
