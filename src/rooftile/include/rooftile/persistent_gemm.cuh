// A persistent, warp-specialised GEMM whose epilogue overlaps the next tile's mainloop. A kernel
// hands it a loader, a tile order and an epilogue operation.
#pragma once

#include <rooftile/deferred_store.cuh>
#include <rooftile/grid.cuh>
#include <rooftile/loader.cuh>
#include <rooftile/stagger.cuh>
#include <rooftile/tile_order.cuh>
#include <rooftile/tile_scheduler.cuh>

namespace rooftile {

template <GemmConfig C>
struct PersistentGemm {
  using Layout = GemmLayout<C>;
  // The first warpgroup is the producer's.
  static constexpr int THREADS = 128 * (1 + Layout::CONSUMERS);
  // With two consumers, these use up the SM's 512 registers for each 128 threads.
  // A batch's producer needs more, and gets them if the accumulators and the held boxes leave room.
  static constexpr bool IS_ROOMY =
      C.batched && C.tile_n / 2 + 16 * C.held_boxes <= 192 && !C.fp32_accumulate;
  static constexpr int PRODUCER_REGISTERS = IS_ROOMY ? 40 : 24;
  static constexpr int CONSUMER_REGISTERS = IS_ROOMY ? 232 : 240;
  // Past this many K tiles, the start of K has left L2 by the end of a wave. Every other wave then
  // runs K backwards, and so starts with what is still there.
  static constexpr int MOST_CACHED_K_TILES = 32;

  // Every thread of the block calls this. `make_operation()` gives the epilogue's operation, and
  // only consumers call it. With split-K, that must be linear.
  template <typename Target>
  __device__ static void run(const auto& loader, const auto& order,
                             const TileScheduler<C>& scheduler, unsigned* counters, const Target& c,
                             auto make_operation) {
    const int warp = uniform_warp_index() - 4;
    if (warp < 0) {
      if (C.cluster > 1) cluster_arrive();
      if (Layout::CONSUMERS > 1) shrink_registers<PRODUCER_REGISTERS>();
      if (warp == -4)
        produce(loader, order, scheduler, counters);
      else
        await_initialisation();
    } else {
      Layout::initialise(warp, loader, Epilogue<C, Scale, Target>{c});
      if (C.cluster > 1) cluster_arrive();
      await_initialisation();
      if (Layout::CONSUMERS > 1) grow_registers<CONSUMER_REGISTERS>();
      if (C.dependent) grid_dependency_wait();
      consume(Epilogue<C, decltype(make_operation()), Target>{c, warp, make_operation()}, order,
              scheduler, counters);
    }
    // A block must outlive its partner's last arrival at its barriers.
    if (C.cluster > 1) cluster_arrive();
    Epilogue<C>::close();
    if (C.cluster > 1) cluster_wait();
  }

 private:
  // The second half of the opening barrier. The producer finds its first tile between the two.
  __device__ static void await_initialisation() {
    if (C.cluster > 1)
      cluster_wait();
    else
      divergent_sync(GemmBarrier::OPENING, THREADS);
  }

  // The producer's wait for the kernel ahead. It gives the count of K tiles that it has loaded.
  __device__ static int await_inputs(const auto& loader, Layout::Stages& pipeline, const auto& tile,
                                     WorkTile work) {
    constexpr bool STARTS_EARLY = C.constant != Constant::NEITHER;
    const int early = STARTS_EARLY ? min(work.count, C.stages) : 0;
    if constexpr (STARTS_EARLY) load_constant_tiles(loader, pipeline, tile, work.first, early);
    grid_dependency_wait();
    grid_launch_dependents();
    if constexpr (STARTS_EARLY) {
      if (elect_one())
#pragma unroll 1
        for (int i = 0; i < early; ++i) loader.load_other(pipeline, tile, work.first + i);
      __syncwarp();
    }
    return early;
  }

  __device__ static void produce(const auto& loader, const auto& order,
                                 const TileScheduler<C>& scheduler, unsigned* counters) {
    typename Layout::Stages pipeline;
    const WaveBarrier<C> waves(counters, scheduler);
    WorkTile work;
    for (int wave = 0; scheduler.get(wave, work); ++wave) {
      const auto tile = order.locate(work.tile);
      const int step = wave % 2 && scheduler.k_tiles > MOST_CACHED_K_TILES ? -1 : 1;
      int k_tile = step < 0 ? work.first + work.count - 1 : work.first;
      if (wave == 0) await_initialisation();
      if (C.dependent && wave == 0) {
        const int loaded = await_inputs(loader, pipeline, tile, work);
        k_tile += loaded;
        work.count -= loaded;
      }
      if (elect_one()) {
        waves.wait(wave);
#pragma unroll 1
        for (int left = work.count; left; --left, k_tile += step) {
          waves.note(wave, left);
          loader.load(pipeline, tile, k_tile);
        }
      }
      __syncwarp();
    }
    if (threadIdx.x == 0) waves.arrive();
  }

  __device__ static void consume(const auto& epilogue, const auto& order,
                                 const TileScheduler<C>& scheduler, unsigned* counters) {
    using Turns = Stagger<C>;
    const auto semaphore = [&](int tile) {
      return SplitKSemaphore<C>(counters, tile - scheduler.whole, epilogue.warp);
    };
    Mainloop<C> mainloop{epilogue.warp / 4};
    typename Layout::Accumulators accumulators;
    DeferredStore<C> deferred;
    // The consumers promote at different times, so that one keeps the tensor cores busy.
    const int interval = scheduler.promotion_interval;
    const int first_promotion = interval - (mainloop.consumer ? 0 : min(2, interval / 2));
    WorkTile work;
    WorkTile next;
    scheduler.get(0, work);
    auto tile = order.locate(work.tile);
    for (int wave = 0, deferred_tile = -1;; ++wave) {
      const bool is_last = !scheduler.get(wave + 1, next);
      const bool in_quarters = Turns::HAS_QUARTERS && is_last &&
                               work.count >= Turns::LEAST_FOR_QUARTERS &&
                               work.part == WorkTile::WHOLE;
      if (in_quarters) work.count -= Turns::LAST_TILE_LAG;
      const int lag = Turns::lag(work.count, is_last);
      const int gate = !C.staggered || in_quarters || work.count < C.stages
                           ? -1
                           : work.count - (mainloop.consumer ? lag : 1);
      int k_tile = 0;
      const auto multiply_until = [&](int end) {
#pragma unroll 1
        for (; k_tile < end; ++k_tile) {
          if (k_tile == gate && mainloop.consumer == 1) Turns::wait();
          mainloop.issue(accumulators, mainloop.pipeline, k_tile > 0);
          if (k_tile == gate && mainloop.consumer == 0) Turns::grant();
          mainloop.retire(k_tile);
        }
      };
      if (wave > 0) {
        // The held boxes must have left before promotion needs their registers.
        const int k_tiles =
            Promotion<C>::NEEDED ? min(work.count, first_promotion + 1) : work.count;
        deferred.drain(tile, mainloop, epilogue, k_tiles, multiply_until);
        tile = order.locate(work.tile);
      }
      epilogue.prefetch_operands(tile);
      Promotion<C> promotion;
      if constexpr (Promotion<C>::NEEDED) {
        const int last = work.count + (in_quarters ? Turns::LAST_TILE_LAG : 0);
#pragma unroll 1
        for (int end = first_promotion; last > interval && end < last; end += interval) {
          multiply_until(min(end, work.count));
          wgmma_wait<0>();
          pin(accumulators);
          promotion.promote(accumulators);
          pin(accumulators);
        }
      }
      multiply_until(work.count);
      // Only a first part is ever deferred, and by now its stores have long been written.
      if (C.split_stagger && deferred_tile >= scheduler.whole) semaphore(deferred_tile).release(0);
      wgmma_wait<0>();
      pin(accumulators);
      if (in_quarters)
        return Turns::finish_in_quarters(accumulators, tile, mainloop, epilogue, promotion);
      promotion.restore(accumulators);
      // An ending of its own keeps the path without a bias straight. A short, cold kernel that
      // jumped over the additions would wait for DRAM to bring its next instructions.
      if (C.one_tile && epilogue.HAS_OPTIONAL_BIAS && !epilogue.has_bias())
        return epilogue.store_all(accumulators, tile);
      epilogue.add_bias(accumulators, tile);
      if (is_last) break;
      deferred.hold(accumulators, tile, mainloop, epilogue);
      deferred_tile = work.tile;
      work = next;
    }
    const bool adds = C.split_stagger && work.part > 0;
    if (adds) semaphore(work.tile).acquire(work.part, work.part == scheduler.peers);
    epilogue.store_all(accumulators, tile, adds);
    if (C.split_stagger && work.part != WorkTile::WHOLE && work.part < scheduler.peers)
      semaphore(work.tile).release(work.part);
  }
};

}  // namespace rooftile
