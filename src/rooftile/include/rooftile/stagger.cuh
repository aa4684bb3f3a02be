// Staggers two consumers, so that one multiplies while the other is in its epilogue: the second
// holds back its last few K tiles until the first has issued all of its own.
#pragma once

#include <rooftile/epilogue.cuh>
#include <rooftile/mainloop.cuh>
#include <rooftile/promotion.cuh>

namespace rooftile {

template <GemmConfig C>
struct Stagger {
  // A block's last tile has no next one to refill the pipeline for, so it can hold back the most.
  static constexpr int LAST_TILE_LAG = 3;
  // K tiles that are held back keep their stages. A shorter mainloop has no time to refill two.
  static constexpr int LEAST_FOR_TWO = 32;
  // Under this many K tiles, the code that ends a tile in quarters costs more than it hides.
  static constexpr int LEAST_FOR_QUARTERS = 8;
  static constexpr bool HAS_QUARTERS = C.staggered && C.tile_n == 256;
  static_assert(!C.staggered || C.tile_m == 128, "a stagger needs two consumers");
  static_assert(!HAS_QUARTERS || C.tile_n % (4 * C.gate_group) == 0,
                "a quarter must hold its gates' values");
  static_assert(!C.staggered || LAST_TILE_LAG < C.stages, "the lag must fit in the pipeline");

  // The K tiles that the second consumer holds back.
  __device__ static int lag(int k_tiles, bool is_last) {
    const int before_last = k_tiles >= LEAST_FOR_TWO ? 2 : 1;
    return is_last ? LAST_TILE_LAG : before_last;
  }

  __device__ static void wait() { named_sync(GemmBarrier::STAGGER, 256); }
  __device__ static void grant() { named_arrive(GemmBarrier::STAGGER, 256); }

  // No tile follows a block's last, so that one ends in quarters, each stored during the next one's
  // wgmmas. The accumulators lack the LAST_TILE_LAG K tiles that come next in the pipeline.
  __device__ static void finish_in_quarters(const GemmLayout<C>::Accumulators& accumulators,
                                            GemmLayout<C>::Tile tile, const Mainloop<C>& mainloop,
                                            const auto& epilogue, Promotion<C>& promotion) {
    if constexpr (HAS_QUARTERS) {
      constexpr int HALF = C.tile_n / 4;
      if (mainloop.consumer == 1) wait();
      // A copy, because ptxas serialises a wgmma on part of another's accumulators.
      std::remove_extent_t<typename GemmLayout<C>::Accumulators> part[HALF];
#pragma unroll
      for (int i = 0; i < HALF; ++i) part[i] = accumulators[i];
#pragma unroll 1
      for (int half = 0; half < 2; ++half) {
        pin(part);
        auto at = mainloop.pipeline;
#pragma unroll 1
        for (int k_tile = 0; k_tile < LAST_TILE_LAG; ++k_tile, at.advance())
          mainloop.issue(part, at, true, half * (C.tile_n / 2));
        if (half == 0 && mainloop.consumer == 0) grant();
        wgmma_wait<0>();
        pin(part);
        promotion.restore(part);
        const auto quarter = tile.from_column(tile.column + half * (C.tile_n / 2));
        epilogue.add_bias(part, quarter);
        epilogue.store_all(part, quarter);
        promotion.drop_first_half();
#pragma unroll
        for (int i = 0; i < HALF; ++i) part[i] = accumulators[HALF + i];
      }
    }
  }
};

}  // namespace rooftile
