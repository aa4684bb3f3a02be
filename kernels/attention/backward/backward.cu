// Attention's backward pass for heads of up to 128: see steps.cuh. Each consumer has 64 of the
// tile's keys, and TMA adds its part of dQ to the accumulators.

#include "cluster_sums.cuh"
#include "producer.cuh"

// Each warp has two boxes of dQ.
constexpr int BOX_BYTES = SMEM_DQ_BYTES / 2;
static_assert(TILE_N == 128 && TILE_M * panels(HEAD_DIM) == 2 * 64, "a consumer has 64 x 64 of dQ");
static_assert(V_DIM == HEAD_DIM);

// Adds a warp's 16 x 64 of dQ to the accumulators in global memory.
struct QueryGradient {
  const HeadMap& sums;
  bool stores;
  Turns turns;
  uint32_t shared;
  int warp;
  uint32_t own_address = first_address();

  // Of this thread's first pair in the swizzled boxes, each of 16 rows by 32 columns. The two
  // halves of every 8 columns lie 16 apart there, so that no two lanes of a store share a bank.
  __device__ uint32_t first_address() const {
    const int lane = threadIdx.x % 32;
    const int row = lane / 4;
    const int chunk = (lane % 4 / 2 * 4) ^ row;
    return boxes() + row * 128 + chunk * 16 + lane % 2 * 8;
  }

  __device__ uint32_t boxes() const { return shared + SMEM_DQ + warp * SMEM_DQ_BYTES; }

  __device__ void write_boxes(const DqFragment& part) const {
#pragma unroll
    for (int eight = 0; eight < 8; ++eight)
#pragma unroll
      for (int half = 0; half < 2; ++half) {
        const uint32_t address =
            (own_address ^ eight % 4 * 16) + eight / 4 * BOX_BYTES + half * 8 * 128;
        const float* pair = part.pair(half, 8 * eight);
        asm volatile("st.shared.v2.f32 [%0], {%1, %2};" ::"r"(address), "f"(pair[0]), "f"(pair[1])
                     : "memory");
      }
  }

  __device__ void add(const DqFragment& part, const KeyTile& tile, const Attention& attention,
                      Step step) {
    finish();
    write_boxes(part);
    fence_async_shared();
    __syncwarp();
    // With elect_one here, ptxas schedules the mainloop up to 3% worse.
    if (threadIdx.x % 32 == 0) {
      if (DETERMINISTIC) {
        turns.await(tile, attention, step, warp);
        fence_async_global();
      }
      const TokenRange queries =
          tile.queries_from(step.block, 16 * (HEAD_DIM == 64 ? warp : warp % 4));
      const int column = HEAD_DIM == 64 ? 0 : warp / 4 * 64;
      const BoxCorner left = sums.corner(tile.batch, step.head, queries, column);
      const BoxCorner right = sums.corner(tile.batch, step.head, queries, column + 32);
      if (stores) {
        tma_store(sums.map, left.at, boxes());
        tma_store(sums.map, right.at, boxes() + BOX_BYTES);
      } else {
        tma_add(sums.map, left.at, boxes());
        tma_add(sums.map, right.at, boxes() + BOX_BYTES);
      }
    }
    __syncwarp();
  }

  // Waits until the boxes are free, and passes the turn on.
  __device__ void finish() const {
    if (DETERMINISTIC && turns.held) {
      tma_store_complete();
      fence_async_global();
      turns.pass();
    }
    if (threadIdx.x % 32 == 0) tma_store_wait<0>();
    __syncwarp();
  }
};

// A warpgroup's 64 keys. Its rows are keys, and its columns queries.
struct Consumer {
  // With the wider tile of queries, there are no registers for the weights in both types at once.
  // A cap needs dP before it can make P.
  static constexpr bool EARLY_DV = TILE_M == 64 && !CAPPED;
  // Nor are there any for a mask's values beside dP.
  static constexpr bool LATE_DP = TILE_M == 128 && MASK && !CAPPED;
  // dK needs only the consumer's own dS, so it can cover the wait for the other's. With longer
  // heads it gains more by covering the stores of dQ.
  static constexpr bool EARLY_DK = HEAD_DIM == 64;

  int warp;
  AccumulatorFragment<HEAD_DIM> dk = {};
  OutputFragment dv = {};

  // One block of queries. It leaves their share of dQ.
  __device__ __forceinline__ void step(DqFragment& dq, Step step, const Stages& stages,
                                       MaskStages& mask_stages, uint32_t ds_buffer,
                                       const Probabilities& probabilities) {
    const uint32_t q = stages.buffer();
    const uint32_t grad = q + QUERIES_BYTES;
    const uint32_t own_rows = stages.base + warp / 4 * 64 * 128;
    const float* row_terms = row_numbers(stages) + TILE_M;
    ScoreFragment p;
    ScoreFragment dp;
    Weights<TILE_M> weights;
    Weights<TILE_M> ds;
    stages.consumer_wait();
    start_scores<HEAD_DIM>(p, own_rows + SMEM_K, q);
    if (!LATE_DP) start_scores<V_DIM>(dp, own_rows + SMEM_V, grad);
    wgmma_wait<LATE_DP ? 0 : 1>();
    pin(p.values);
    if (CAPPED) {
      // The slope of tanh goes into dP now, since there are no registers to keep it in.
      apply_cap(probabilities.attention, p);
      wgmma_wait<0>();
      pin(dp.values);
#pragma unroll
      for (int i = 0; i < ScoreFragment::COUNT; ++i)
        dp[i] = (dp[i] - of_column(row_terms, i)) * fmaf(-p[i], p[i], 1.f);
    }
    probabilities.add_mask(p, step, mask_stages);
    if (LATE_DP) {
      pin(p.values);
      start_scores<V_DIM>(dp, own_rows + SMEM_V, grad);
    }
    probabilities.exponentiate(p, step, stages);
    if (EARLY_DV) {
      weights.round(p);
      start_gradient(dv, weights, grad);
    }
    // Where there are registers, the row terms are loaded during the wait for dP.
    float early_terms[ScoreFragment::COUNT];
#pragma unroll
    for (int i = 0; EARLY_DV && i < ScoreFragment::COUNT; ++i)
      early_terms[i] = of_column(row_terms, i);
    if (!CAPPED) {
      wgmma_wait<EARLY_DV ? 1 : 0>();
      pin(dp.values);
    }
#pragma unroll
    for (int i = 0; i < ScoreFragment::COUNT; ++i) {
      const float term = EARLY_DV ? early_terms[i] : of_column(row_terms, i);
      dp[i] = p[i] * (CAPPED ? dp[i] : dp[i] - term);
    }
    ds.round(dp);
    if (!EARLY_DV) {
      weights.round(p);
      start_gradient(dv, weights, grad);
    }
    share_ds(ds, ds_buffer, 16 * warp);
    if (EARLY_DK) start_gradient(dk, ds, q);
    named_sync(DS_BARRIER, 32 * WARPS);
    // The consumers split dQ by queries or by columns, whichever there are 128 of.
    const int half = warp / 4 * PANEL_BYTES;
    start_dq(dq, ds_buffer + (HEAD_DIM == 64 ? half : 0),
             stages.base + SMEM_K + (HEAD_DIM == 64 ? 0 : half));
    if (!EARLY_DK) start_gradient(dk, ds, q);
    wgmma_wait<EARLY_DK ? 0 : 1>();
    pin(dq.values);
  }
};

extern "C" __global__ void __launch_bounds__(THREADS, 1)
    attention_backward(const __grid_constant__ BackwardParams params) {
  // Copied before any barrier, or the compiler would load each member again after every one.
  unsigned* const turns = params.turns;
  const Heads<Element> dv = params.dv;
  const int splits = params.splits;
  const bool stores_dq = !RAGGED && !GENERAL && params.stores_dq;
  start_block(params);
  const Attention attention = params.attention;
  // Counted from the first consumer. The warpgroup before that is the producer's.
  const int warp = uniform_warp_index() - 4;
  if (warp < 0) {
    shrink_registers<PRODUCER_REGISTERS>();
    return produce(params, warp + 4);
  }
  grow_registers<CONSUMER_REGISTERS>();
  const int row = 16 * warp + fragment_first_row();
  KeysStage keys;
  // Opaque, or each step would read a special register for it, and wait for that.
  Stages stages{__shfl_sync(~0u, dynamic_shared(), 0)};
  MaskStages mask_stages;
  int buffer = 0;
#pragma unroll 1
  while (await_tile(keys)) {
    const KeyTile tile = for_steps(shared_tile(keys), attention);
    const Probabilities probabilities{attention, tile, row};
    Consumer consumer{warp};
    QueryGradient query_gradient{params.dq_map, stores_dq, {turns}, stages.base, warp};
    each_own_step(tile, attention, splits, [&](Step step) {
      DqFragment dq;
      consumer.step(dq, step, stages, mask_stages, stages.base + SMEM_DS + buffer * SMEM_DS_BYTES,
                    probabilities);
      query_gradient.add(dq, tile, attention, step);
      wgmma_wait<0>();
      pin(consumer.dk.values);
      pin(consumer.dv.values);
      barrier_arrive(stages.empty());
      stages.advance();
      buffer ^= 1;
    });
    const KeyTile done = release_tile(keys);
    FiniteCheck check;
    if (!SPLIT || join_cluster(splits, warp, consumer.dk, consumer.dv)) {
      done.heads().store(attention.out, row, attention.head_size, consumer.dk, attention.scale,
                         check);
      done.heads().store(dv, row, attention.v_head_size, consumer.dv, 1.f, check);
    }
    query_gradient.finish();
    repair_keys<true, true>(params, done, 16 * warp, check);
    if (SPLIT) break;
  }
  if (SPLIT) cluster_wait();
}
ROOFTILE_EXPORT_PARAMS(attention_backward);
