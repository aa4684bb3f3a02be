// Warp-specialised forward attention: one thread finds the tiles and loads them, and warpgroups of
// 64 queries consume them. Four more steps of the ladder are switches:
//
// OVERLAP    A block's softmax runs while the tensor cores multiply the block before by V.
// PING_PONG  Consumers take turns to issue their GEMMs, so that one's softmax runs under the
//            others' GEMMs.
// LAZY       A block is exponentiated with the rows' earlier maxima. Only if that would overflow
//            does a warp make its scores again, find new maxima and rescale.
// CHAINED    A tile's first scores are issued with the last GEMM of the tile before.
// With fewer blocks than tiles it is persistent, and the next tile loads during this one's
// epilogue. Tiles of unequal length are then handed out by `counter`.

#include "tile_counter.cuh"
#include "warpgroup_gemms.cuh"

constexpr int THREADS = 128 * (CONSUMERS + 1);
// More consumers hide each other's first and last blocks, and gain more by skipping. A mask's
// values and a cap take the registers that chaining needs.
constexpr bool CHAINED = OVERLAP && CONSUMERS == 2 && Q_STAGES > 1 && !MASK && !CAPPED;
static_assert(2 <= CONSUMERS && CONSUMERS <= 4, "the registers are shared out for these");
static_assert(GENERAL || !MASK, "a masked block must not take the lazy step");
static_assert(sizeof(QueryTile) == SMEM_TILES_BYTES);

struct Registers {
  int producer;
  int consumer;
};

// For each thread. Together they are no more than the block starts with.
constexpr Registers REGISTERS = [] {
  if (CHAINED) return Registers{.producer = 40, .consumer = 232};
  if (CONSUMERS == 2) return Registers{.producer = 24, .consumer = 240};
  if (CONSUMERS == 3) return Registers{.producer = 32, .consumer = 160};
  return Registers{.producer = 32, .consumer = 112};
}();

struct SpecialisedParams {
  Maps maps;
  // Null if each block takes every gridDim.x-th tile.
  TileCounter* counter;
  TileOrder order;
  Attention attention;
  ROOFTILE_MEMBERS(maps, counter, order, attention)
};

// It is written before Q's stage is filled, and read before that is freed.
__device__ inline QueryTile& shared_tile(const QStage& of) {
  auto* tiles = static_cast<QueryTile*>(__cvta_shared_to_generic(dynamic_shared() + SMEM_TILES));
  return tiles[Q_STAGES > 1 ? of.stage : 0];
}

__device__ inline void produce(const Maps& maps, const TileOrder& order, const Attention& attention,
                               TileCounter* counter) {
  QStage q_stage;
  KStages k_stages;
  VStages v_stages;
  MaskStages mask_stages;
  // If CHAINED, a tile's last V is needed after the next one's first K.
  QueryTile before{};
  const auto finish_before = [&] {
    if (CHAINED && before.blocks)
      load_block<V_DIM>(v_stages, maps.v, before, before.head / attention.group, before.blocks - 1);
  };
  const auto after = [&](unsigned index) {
    if (!counter) return gridDim.x + index;
    if (index == blockIdx.x) counter->await_open();
    return counter->take_after(index, order.count());
  };
#pragma unroll 1
  for (unsigned index = blockIdx.x; index < order.count(); index = after(index)) {
    const QueryTile tile = order.locate(attention, index);
    const int kv_head = tile.head / attention.group;
    const auto load_keys = [&](int block) {
      load_block<HEAD_DIM>(k_stages, maps.k, tile, kv_head, block);
      if (STAGED_MASK && tile.block(block).has_values())
        mask_stages.load(maps.mask, attention.mask, tile.batch, tile.head, tile.token,
                         tile.first_key + tile.start_of(block));
    };
    // K's stage is free sooner than Q's, if that has only one.
    if (Q_STAGES == 1) load_keys(0);
    barrier_wait(q_stage.empty(), q_stage.phase ^ 1);
    shared_tile(q_stage) = tile;
    barrier_expect(q_stage.full(), SMEM_Q_BYTES);
    load_queries(q_stage, maps.q, tile);
    if (Q_STAGES > 1) load_keys(0);
    finish_before();
    before = tile;
    const int blocks_of_v = CHAINED ? tile.blocks - 1 : tile.blocks;
#pragma unroll 1
    for (int block = 0; block < blocks_of_v; ++block) {
      if (OVERLAP && block + 1 < tile.blocks) load_keys(block + 1);
      load_block<V_DIM>(v_stages, maps.v, tile, kv_head, block);
      if (!OVERLAP && block + 1 < tile.blocks) load_keys(block + 1);
    }
  }
  finish_before();
  barrier_wait(q_stage.empty(), q_stage.phase ^ 1);
  shared_tile(q_stage).blocks = 0;
  barrier_arrive(q_stage.full());
}

// The consumers' turns at the tensor cores, which go round in order.
struct Turns {
  int consumer;

  __device__ void wait() const {
    if (PING_PONG) named_sync(TURN_BARRIERS + consumer, 256);
  }
  __device__ void pass() const {
    const int next = consumer + 1 < CONSUMERS ? TURN_BARRIERS + consumer + 1 : TURN_BARRIERS;
    if (PING_PONG) named_arrive(next, 256);
  }
};

// A warpgroup's work on its 64 rows of each tile.
class Consumer {
 public:
  __device__ Consumer(const Attention& attention, int warp)
      : attention_(attention), row_(16 * warp + fragment_first_row()), turns_{warp / 4} {
    if (turns_.consumer == CONSUMERS - 1) turns_.pass();
  }

  __device__ void run() {
#pragma unroll 1
    while (const int all_blocks = await_tile()) {
      const int blocks =
          __shfl_sync(~0u, shared_tile(q_stage_).blocks_for(64 * turns_.consumer), 0);
      Softmax softmax{attention_.log2_unit()};
      OutputFragment output = {};
      if constexpr (OVERLAP) {
        first_block(softmax);
        later_blocks(blocks, softmax, output);
      } else {
#pragma unroll 1
        for (int block = 0; block < blocks; ++block)
          gemms_.attend(output, softmax, [&](auto& scores) { hook<true>(scores, block); });
      }
      const QueryTile tile = release_tile();
      if (OVERLAP) gemms_.add_output(output, weights_);
      // A ragged tile or a mask's edge may leave this consumer less to do than the others.
#pragma unroll 1
      for (int block = blocks; block < all_blocks; ++block) {
        turns_.wait();
        turns_.pass();
        gemms_.skip();
      }
      // A flag takes no register from the mainloop, where three consumers have none to spare.
      FiniteCheck check;
      tile.store(attention_, row_, softmax, output, check);
      check_failed_ |= check.failed();
    }
  }

  __device__ void run_chained() {
    int blocks = await_tile();
    if (!blocks) return;
    Softmax softmax{attention_.log2_unit()};
    // One check serves all the tiles, since the store is on this loop's critical path.
    FiniteCheck check;
    first_block(softmax);
#pragma unroll 1
    for (;;) {
      OutputFragment output = {};
      later_blocks(blocks, softmax, output);
      const QueryTile tile = release_tile();
      blocks = await_tile();
      if (!blocks) {
        gemms_.add_output(output, weights_);
        tile.store(attention_, row_, softmax, output, check);
        check_failed_ = check.failed();
        return;
      }
      Softmax next{softmax.log2_scale};
      step<true>(0, next, output);
      tile.store(attention_, row_, softmax, output, check);
      softmax = next;
    }
  }

  __device__ bool needs_slow_path() const { return warp_needs_slow_path(check_failed_); }

 private:
  // Gives its blocks, or 0 after the last tile.
  __device__ int await_tile() {
    q_stage_.consumer_wait();
    visible_ = shared_tile(q_stage_).visible(row_, attention_.window_keys());
    gemms_.take_queries(q_stage_, turns_.consumer);
    // The shuffle tells the compiler that the loops are the same across the warp.
    return __shfl_sync(~0u, shared_tile(q_stage_).blocks, 0);
  }

  // The tile is read only now, so that it takes no registers from the mainloop.
  __device__ QueryTile release_tile() {
    const QueryTile tile = shared_tile(q_stage_);
    barrier_arrive(q_stage_.empty());
    q_stage_.advance();
    return tile;
  }

  // Turns a block's dot products into scores. Unless it is Masked, every query sees every key as it
  // is.
  template <bool Masked>
  __device__ __forceinline__ void hook(ScoreFragment& scores, int number) {
    apply_cap(attention_, scores);
    if (!Masked) return add_nothing(attention_, scores);
    if (!MASK) return visible_.mask(scores, number * TILE_N);
    const Block block = listed_block(number);
    if (!block.has_values())
      add_nothing(attention_, scores);
    else if constexpr (STAGED_MASK)
      mask_stages_.add_by_query(attention_, scores, row_ / 16);
    else
      shared_tile(q_stage_).add_mask(attention_, scores, row_, block);
    visible_.mask(scores, block.index() * TILE_N);
  }

  __device__ Block listed_block(int number) const {
    return {__shfl_sync(~0u, shared_tile(q_stage_).block(number).entry, 0)};
  }

  __device__ __forceinline__ void first_block(Softmax& softmax) {
    gemms_.make_scores(scores_);
    hook<true>(scores_, 0);
    softmax.exponentiate(scores_);
    weights_.round(scores_);
  }

  __device__ __forceinline__ void later_blocks(int blocks, Softmax& softmax,
                                               OutputFragment& output) {
    if constexpr (MASK) {
#pragma unroll 1
      for (int block = 1; block < blocks; ++block) {
        if (listed_block(block).is_plain())
          later_block<false>(block, softmax, output);
        else
          later_block<true>(block, softmax, output);
      }
      return;
    }
    int2 whole = shared_tile(q_stage_).whole_blocks(64 * turns_.consumer, attention_.window_keys());
    whole = {__shfl_sync(~0u, whole.x, 0), __shfl_sync(~0u, min(blocks, whole.y), 0)};
#pragma unroll 1
    for (int block = 1; block < blocks; ++block) {
      if (!WINDOW || block >= whole.x) {
#pragma unroll 1
        for (; block < whole.y; ++block) later_block<false>(block, softmax, output);
        if (block == blocks) break;
      }
      later_block<true>(block, softmax, output);
    }
  }

  template <bool Masked>
  __device__ __forceinline__ void later_block(int block, Softmax& softmax, OutputFragment& output) {
    // On the edge of a window or a mask, many rows have no maximum yet.
    if constexpr (LAZY && !(Masked && WINDOW)) {
      lazy_step<Masked>(block, softmax, output);
    } else {
      step<Masked>(block, softmax, output);
      softmax.rescale(output);
    }
    pin(output.values);
  }

  // Makes this block's scores, and leaves the block before being added to `output`.
  template <bool Masked>
  __device__ __forceinline__ void start_step(int block, OutputFragment& output) {
    gemms_.k.consumer_wait();
    turns_.wait();
    gemms_.start_scores(scores_);
    gemms_.start_output(output, weights_);
    turns_.pass();
    gemms_.finish_scores<1>(scores_);
    hook<Masked>(scores_, block);
  }

  template <bool Masked>
  __device__ __forceinline__ void step(int block, Softmax& softmax, OutputFragment& output) {
    start_step<Masked>(block, output);
    softmax.exponentiate(scores_);
    // The wait for the output should come as that ends, with enough exponentials left to hide the
    // rescaling. More consumers share the tensor cores and MUFU, so theirs ends sooner.
    if constexpr (CONSUMERS > 2)
      gemms_.release_keys(softmax.correction[0]);
    else if constexpr (Q_IN_REGISTERS)
      gemms_.release_keys(scores_[ScoreFragment::COUNT / 2]);
    else
      gemms_.release_keys(softmax.sum[0]);
    gemms_.finish_output(output);
    weights_.round(scores_);
  }

  template <bool Masked>
  __device__ __forceinline__ void lazy_step(int block, Softmax& softmax, OutputFragment& output) {
    start_step<Masked>(block, output);
    const bool fits = softmax.exponentiate_as_before(scores_);
    // As in `step`, this places the wait: after all the exponentials, or with more consumers after
    // half of them. No weight is negative.
    gemms_.release_keys_if(CONSUMERS > 2 ? scores_[ScoreFragment::COUNT / 2] < 0.f : fits);
    gemms_.finish_output(output);
    weights_.round(scores_);
    if (!fits) {
      gemms_.remake_scores(scores_);
      hook<Masked>(scores_, block);
      softmax.exponentiate(scores_);
      softmax.rescale(output);
      weights_.round(scores_);
    }
    gemms_.release_keys_if(CONSUMERS > 2 || !fits);
    gemms_.k.advance();
  }

  const Attention attention_;
  const int row_;
  const Turns turns_;
  QStage q_stage_;
  WarpgroupGemms gemms_;
  MaskStages mask_stages_;
  Visible visible_;
  // One fragment serves every step. With one for each, ptxas schedules the mainloop differently.
  ScoreFragment scores_;
  Weights<TILE_N> weights_;
  bool check_failed_ = false;
};

// The slow path waits until the block has done all its tiles. Between two tiles, even its test
// would cost the mainloop registers and time.
__device__ inline void repair_tiles(const TileOrder& order, const Attention& attention,
                                    const TileCounter* counter, int warp) {
#pragma unroll 1
  for (unsigned index = blockIdx.x; index < order.count();
       index = counter ? counter->taken_after(index) : gridDim.x + index)
    order.locate(attention, index).repair(attention, warp);
}

extern "C" __global__ void __launch_bounds__(THREADS, 1)
    attention_specialised(const __grid_constant__ SpecialisedParams params) {
  // Copied before any barrier, or the compiler would load each member again after every one.
  TileCounter* const counter = params.counter;
  const TileOrder uncounted = params.order;
  const Attention attention = params.attention;
  if (threadIdx.x == 96) {
    prefetch(params.maps.q.map);
    prefetch(params.maps.k.map);
    prefetch(params.maps.v.map);
  }
  initialise_pipelines();
  grid_dependency_wait();
  grid_launch_dependents();
  const int warp = uniform_warp_index();
  if (warp < 4) {
    shrink_registers<REGISTERS.producer>();
    const TileOrder order = uncounted.counted();
    // With no tile, nothing would close it again.
    if (counter && blockIdx.x == 0 && threadIdx.x == 32 && order.count()) counter->open();
    if (warp == 0 && elect_one()) produce(params.maps, order, attention, counter);
    // The producer's other warps are idle, so a batch's padding takes no time of its own.
    if (warp > 0) params.order.fill_padding(params.attention, warp - 1, 3);
  } else {
    grow_registers<REGISTERS.consumer>();
    Consumer consumer(attention, warp - 4);
    if constexpr (CHAINED)
      consumer.run_chained();
    else
      consumer.run();
    // It reads `params` afresh, so that what only it needs takes no registers from the mainloop.
    if (consumer.needs_slow_path())
      repair_tiles(params.order.counted(), params.attention, params.counter, warp - 4);
  }
}
ROOFTILE_EXPORT_PARAMS(attention_specialised);
