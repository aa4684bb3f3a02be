// A warp-specialised GEMM for outputs of few tiles. A block makes one tile, of any width, and the
// blocks of a cluster may split its K, share operands with the tiles beside it, or both.
//
// The accumulators go to shared memory, over the pipeline's stages. Each block of the cluster then
// adds up a share of the tile from all of them, in the order of their ranks, and stores it. No
// block waits for one outside its cluster, so blocks may start in any order.
#pragma once

#include <rooftile/destination.cuh>
#include <rooftile/grid.cuh>
#include <rooftile/loader.cuh>
#include <rooftile/mainloop.cuh>
#include <rooftile/promotion.cuh>

namespace rooftile {

// If `Swapped`, the kernel makes C' = B' x A', so that a short M lies along wgmma's N. The
// configuration, the loader and the tile are then those of C', and the destination is still C.
template <GemmConfig C, bool Swapped>
struct SplitKGemm {
  using Layout = GemmLayout<C>;
  using Accumulator = std::remove_extent_t<typename Layout::Accumulators>;
  static constexpr int CONSUMER_THREADS = 128 * Layout::CONSUMERS;
  static constexpr int THREADS = 128 + CONSUMER_THREADS;
  // Up to two consumers have enough registers without the producer's.
  static constexpr bool MOVES_REGISTERS = Layout::CONSUMERS > 2;
  static constexpr int PRODUCER_REGISTERS = 32;
  static constexpr int CONSUMER_REGISTERS = Layout::CONSUMERS == 3 ? 160 : 112;
  // The tile as C has it. The padding puts the lanes of a store in different banks.
  static constexpr int ROWS = Swapped ? C.tile_n : C.tile_m;
  static constexpr int COLUMNS = Swapped ? C.tile_m : C.tile_n;
  static constexpr int PITCH = Swapped ? COLUMNS + 4 : COLUMNS | 8;
  // A block loads this many K tiles for itself, so that it need not wait for its cluster to start.
  static constexpr int UNSHARED_K_TILES = 2;
  static_assert(C.stages > UNSHARED_K_TILES, "the pipeline is too short");
  static_assert(C.split_k && C.cluster == 1, "the cluster's shape is given at run time");
  static_assert(C.gate_group == GATE_GROUP || 2 * C.gate_group == COLUMNS,
                "larger groups of gates must be half of the tile");
  static_assert(ROWS * PITCH * sizeof(Accumulator) <= Layout::STAGING_OFFSET,
                "the tile must fit in the stages");

  // Every thread of the block calls this. `loader` is like MatrixLoader, and `locate()` gives the
  // tile. `await_inputs()` runs once the barriers are ready. Only consumers call
  // `make_destination()`.
  __device__ static void run(const auto& loader, auto locate, KRange range, ClusterShape cluster,
                             int promotion_interval, auto await_inputs, auto make_destination) {
    const int warp = uniform_warp_index() - 4;
    const int parts = cluster.parts;
    const auto await_barriers = [&] {
      __syncwarp();
      divergent_sync(GemmBarrier::OPENING, THREADS);
      if (cluster.tiles() > 1) cluster_arrive();
    };
    // The producer fetches its code and finds its tile while the consumers set the barriers up.
    if (warp < 0) {
      const typename Layout::Tile tile = locate();
      await_barriers();
      if constexpr (STARTS_EARLY)
        if (warp == -4)
          load_constant_tiles(loader, typename Layout::Stages{}, tile, range.first,
                              early_k_tiles(range, cluster));
      await_inputs();
      if (MOVES_REGISTERS) shrink_registers<PRODUCER_REGISTERS>();
      produce(loader, tile, range, cluster, warp == -4);
      if (C.dependent && warp == -4) grid_launch_dependents();
      if (parts > 1) {
        // A cluster's barrier counts every thread, so the producers join the two in `store`. This
        // one is for the accumulators to be in shared memory.
        cluster_arrive();
        cluster_wait();
        // This one is for the other blocks to have read them.
        cluster_arrive();
        cluster_wait();
      }
    } else {
      if (elect_one()) {
        __builtin_assume(unsigned(warp) < Layout::WARPS);
        Layout::Stages::initialise(warp, Layout::WARPS, cluster.tiles());
      }
      await_barriers();
      typename Layout::Tile tile = locate();
      await_inputs();
      if (MOVES_REGISTERS) grow_registers<CONSUMER_REGISTERS>();
      if (Swapped) static_cast<TileCoord&>(tile) = {tile.column, tile.row};
      const auto destination = make_destination();
      if constexpr (requires { destination.operation.prefetch(0, 0, 0); })
        for (int row = 16 * warp; row < ROWS; row += C.tile_m)
          destination.operation.prefetch(tile.row + row, tile.column, COLUMNS);
      typename Layout::Accumulators accumulators;
      if (cluster.tiles() > 1) cluster_wait();
      multiply(accumulators, warp, range.count, promotion_interval, cluster);
      if constexpr (IS_NARROW<decltype(destination)>)
        if (parts == 1 && destination.template has_vectors<8>() && !destination.has_bias())
          return store_rounded(accumulators, warp, destination, tile);
      to_shared(accumulators, warp);
      store(destination, tile, cluster);
    }
  }

 private:
  // An operation that reads a matrix does so in whole lines once the accumulators are in shared
  // memory.
  template <typename Destination>
  static constexpr bool IS_NARROW =
      bytes_of(C.output) == 2 && Destination::SPREAD == 1 &&
      !requires { requires decltype(Destination::operation)::READS_MATRIX; };

  static constexpr bool STARTS_EARLY = C.constant != Constant::NEITHER;

  __device__ static int unshared_k_tiles(KRange range, ClusterShape cluster) {
    return cluster.tiles() > 1 ? min(range.count, UNSHARED_K_TILES) : range.count;
  }

  // Those whose constant operand is loaded before the wait.
  __device__ static int early_k_tiles(KRange range, ClusterShape cluster) {
    return min(unshared_k_tiles(range, cluster), C.stages);
  }

  __device__ static void produce(const auto& loader, Layout::Tile tile, KRange range,
                                 ClusterShape cluster, bool is_loading) {
    const int alone = unshared_k_tiles(range, cluster);
    if (is_loading && elect_one()) {
      typename Layout::Stages pipeline;
      int k_tile = range.first;
      if constexpr (STARTS_EARLY) {
#pragma unroll 1
        for (; k_tile < range.first + early_k_tiles(range, cluster); ++k_tile)
          loader.load_other(pipeline, tile, k_tile);
#pragma unroll 1
        for (; k_tile < range.first + alone; ++k_tile) loader.load(pipeline, tile, k_tile);
      } else {
#pragma unroll 1
        do loader.load(pipeline, tile, k_tile);
        while (++k_tile < range.first + alone);
      }
    }
    __syncwarp();
    if (cluster.tiles() == 1) return;
    const Sharers of_a = cluster.of_a();
    const Sharers of_b = cluster.of_b();
    cluster_wait();
    if (is_loading && elect_one()) {
      typename Layout::Stages pipeline{.stage = UNSHARED_K_TILES};
#pragma unroll 1
      for (int k_tile = range.first + alone; k_tile < range.first + range.count; ++k_tile)
        loader.load(pipeline, tile, k_tile, of_a, of_b);
    }
    __syncwarp();
  }

  __device__ static void multiply(Layout::Accumulators& accumulators, int warp, int k_tiles,
                                  int promotion_interval, ClusterShape cluster) {
    Mainloop<C> mainloop{warp / 4};
    // A stage that is not loaded again is not released, so no block is told anything after it ends.
    const int lane = threadIdx.x % 128;
    const int told = cluster.rank(cluster.part(), lane);
    const unsigned reloaded = lane < cluster.tiles() ? max(0, k_tiles - C.stages) : 0;
    // A lane's shuffle with itself, or ptxas would save a register by working this out in every K
    // tile.
    const unsigned released = __shfl_sync(~0u, reloaded, threadIdx.x % 32);
    const auto multiply_stage = [&](int k_tile) {
      mainloop.issue(accumulators, mainloop.pipeline, k_tile > 0);
      mainloop.retire_with([&] {
        // With FP32 accumulation, the newest stage has been read too.
        const uint32_t read = C.fp32_accumulate ? mainloop.pipeline.empty() : mainloop.in_flight;
        const int read_k_tile = C.fp32_accumulate ? k_tile : k_tile - 1;
        if (unsigned(read_k_tile) < released) barrier_arrive_at(read, told);
      });
    };
    Promotion<C> promotion;
#pragma unroll 1
    for (int k_tile = 0;;) {
      const int end = Promotion<C>::NEEDED ? min(k_tiles, k_tile + promotion_interval) : k_tiles;
#pragma unroll 1
      do multiply_stage(k_tile);
      while (++k_tile < end);
      wgmma_wait<0>();
      pin(accumulators);
      if (!Promotion<C>::NEEDED || k_tile == k_tiles) break;
      if constexpr (Promotion<C>::NEEDED) {
        promotion.promote(accumulators);
        pin(accumulators);
      }
    }
    promotion.restore(accumulators);
    // The other consumers may still be reading the stages.
    named_sync(GemmBarrier::ALL_CONSUMERS, CONSUMER_THREADS);
  }

  // A whole K with a 16-bit output is finished in registers, so half as much crosses shared memory.
  __device__ static void store_rounded(const Layout::Accumulators& accumulators, int warp,
                                       const auto& destination, Layout::Tile tile) {
    using Eight = Vector<ElementOf<C.output>, 8>;
    constexpr unsigned ACROSS = COLUMNS / 8;
    constexpr unsigned VECTORS = ACROSS | 1;
    const int lane = threadIdx.x % 32;
    const int own_m = 16 * warp + lane / 4;
    const int own_n = lane % 4 * 2;
    const uint32_t first =
        dynamic_shared() + 16 * (Swapped ? lane % 8 * VECTORS + 2 * warp + lane / 8 % 2
                                         : (16 * warp + lane % 16) * VECTORS);
    const auto value = [&](int i) {
      const int m = own_m + i % 4 / 2 * 8;
      const int n = own_n + i / 4 * 8 + i % 2;
      return destination.operation(accumulators[i], tile.row + (Swapped ? n : m),
                                   tile.column + (Swapped ? m : n));
    };
#pragma unroll
    for (int i = 0; i < C.tile_n / 2; i += 4) {
      const auto words = __builtin_bit_cast(
          uint2,
          rounded<C.output>(Vector<float, 4>{value(i), value(i + 1), value(i + 2), value(i + 3)}));
      stmatrix_x2<Swapped>(first + 16 * (Swapped ? 8 * VECTORS : 1) * (i / 4), words.x, words.y);
    }
    named_sync(GemmBarrier::ALL_CONSUMERS, CONSUMER_THREADS);
    // A thread keeps its columns, so that a step down is one addition.
    constexpr unsigned DOWN = CONSUMER_THREADS / ACROSS;
    const unsigned thread = threadIdx.x - 128;
    const unsigned row = thread / ACROSS;
    const unsigned vector = thread % ACROSS;
    const int column = tile.column + 8 * vector;
    const int rows = row < DOWN && column < destination.n ? min(ROWS, destination.m - tile.row) : 0;
    const Eight* from =
        reinterpret_cast<const Eight*>(shared_accumulators()) + row * VECTORS + vector;
    auto* to = destination.locate(tile.batch(), tile.row + row, column);
#pragma unroll 1
    for (int left = rows - int(row); left > 0; left -= 2 * DOWN) {
      const Eight upper = from[0];
      const Eight lower = from[left > DOWN ? DOWN * VECTORS : 0];
      store_vector(to, upper);
      if (left > DOWN) store_vector(to + DOWN * destination.pitch, lower);
      from += 2 * DOWN * VECTORS;
      to += 2 * DOWN * destination.pitch;
    }
  }

  // The column of C's tile that holds a line of B. A destination takes gates GATE_GROUP at a time.
  __device__ static constexpr int column_of(int line) {
    if (C.gate_group == GATE_GROUP) return line;
    const bool is_value = line >= C.gate_group;
    return is_value ? gate_column(line - C.gate_group) + GATE_GROUP : gate_column(line);
  }

  __device__ static void to_shared(const Layout::Accumulators& accumulators, int warp) {
    const int row = 16 * warp + threadIdx.x % 32 / 4;
    const int column = threadIdx.x % 4 * 2;
    Accumulator* own =
        shared_accumulators() + (Swapped ? column * PITCH + column_of(row) : row * PITCH + column);
#pragma unroll
    for (int i = 0; i < C.tile_n / 2; i += 2) {
      const int down = Swapped ? column_of(i % 4 * 4) : i % 4 * 4;
      const int across = Swapped ? i / 4 * 8 : column_of(i / 4 * 8);
      if (Swapped) {
        own[across * PITCH + down] = accumulators[i];
        own[(across + 1) * PITCH + down] = accumulators[i + 1];
      } else {
        *reinterpret_cast<Vector<Accumulator, 2>*>(own + down * PITCH + across) = {
            accumulators[i], accumulators[i + 1]};
      }
    }
  }

  __device__ static void store(const auto& destination, Layout::Tile tile, ClusterShape cluster) {
    using Four = Vector<Accumulator, 4>;
    const int thread = threadIdx.x - 128;
    const int parts = cluster.parts;
    if (parts == 1) {
      named_sync(GemmBarrier::ALL_CONSUMERS, CONSUMER_THREADS);
      return destination.template store_tile<COLUMNS, 4>(
          tile.batch(), tile.row, tile.column, ROWS, thread, CONSUMER_THREADS,
          [](int row, int column) {
            return *reinterpret_cast<const Four*>(shared_accumulators() + row * PITCH + column);
          });
    }
    cluster_publish();
    cluster_wait();
    destination.template store_tile<COLUMNS, 1>(
        tile.batch(), tile.row, tile.column, ROWS, cluster.part() * CONSUMER_THREADS + thread,
        parts * CONSUMER_THREADS, [&](int row, int column) {
          return sum_parts<4>(parts, [&](int part) {
            return __builtin_bit_cast(
                Four, load_from(shared_address(shared_accumulators() + row * PITCH + column),
                                cluster.rank(part, cluster.place())));
          });
        });
    // Shared memory must outlive the other blocks' reads of it.
    cluster_arrive();
    cluster_wait();
  }

  __device__ static Accumulator* shared_accumulators() {
    return static_cast<Accumulator*>(__cvta_shared_to_generic(dynamic_shared()));
  }
};

}  // namespace rooftile
