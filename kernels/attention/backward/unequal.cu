// Attention's backward pass for heads of 192 with a V of 128: see steps.cuh. L2's rate of atomic
// additions to dQ bounds wide.cu, and twice its keys make half as many.
//
// Each consumer has 64 of the keys, whose dK and dV leave it 48 registers for everything else of a
// step. So dP is made for half of the queries at a time, and dK reads dS from shared memory.

#include "cluster_sums.cuh"
#include "dq_rows.cuh"
#include "producer.cuh"

static_assert(HEAD_DIM == 192 && V_DIM == 128 && TILE_N == 128 && TILE_M == 64);
static_assert(!CAPPED && !MASK, "there are no registers for these");

constexpr int HALF = TILE_M / 2;
using HalfFragment = AccumulatorFragment<HALF>;

// A warpgroup's 64 keys. Its rows are keys, and its columns queries.
struct Consumer {
  int warp;
  AccumulatorFragment<HEAD_DIM> dk = {};
  OutputFragment dv = {};

  __device__ uint32_t own_rows(uint32_t tile) const { return tile + warp / 4 * 64 * 128; }

  // Leaves dS in `ds_buffer`, and dV's last wgmmas in flight.
  __device__ __forceinline__ void make_ds(Step step, const Stages& stages, uint32_t ds_buffer,
                                          const Probabilities& probabilities) {
    const uint32_t grad = stages.buffer() + QUERIES_BYTES;
    const uint32_t v = own_rows(stages.base + SMEM_V);
    ScoreFragment p;
    HalfFragment dp;
    stages.consumer_wait();
    start_scores<HEAD_DIM>(p, own_rows(stages.base + SMEM_K), stages.buffer());
    start_scores<V_DIM>(dp, v, grad);
    wgmma_wait<1>();
    pin(p.values);
    probabilities.exponentiate(p, step, stages);
    wgmma_wait<0>();
#pragma unroll
    for (int first = 0; first < TILE_M; first += HALF) {
      const float* row_terms = row_numbers(stages) + TILE_M + first;
      HalfFragment own_p;
      pin(dp.values);
#pragma unroll
      for (int i = 0; i < HalfFragment::COUNT; ++i) {
        own_p[i] = p[first / 2 + i];
        dp[i] = own_p[i] * (dp[i] - of_column(row_terms, i));
      }
      Weights<HALF> ds;
      ds.round(dp);
      Weights<HALF> weights;
      weights.round(own_p);
      share_ds(ds, ds_buffer, 16 * warp, first);
      if (first == 0) start_scores<V_DIM>(dp, v, grad + HALF * 128);
      start_gradient(dv, weights, grad + first * 128);
      if (first == 0) wgmma_wait<1>();
    }
  }

  __device__ __forceinline__ void start_dk(uint32_t ds_buffer, uint32_t q) {
    const uint64_t a = swizzled_descriptor(own_rows(ds_buffer));
    const uint64_t b = swizzled_descriptor(q, TILE_M * 128);
    wgmma_fence();
#pragma unroll
    for (int step = 0; step < TILE_M / 16; ++step)
      wgmma<WgmmaForm{.a = INPUT, .b = INPUT, .b_major = SmemMajor::MN}>(dk.values, a + step * 2,
                                                                         b + step * 128, 1);
    wgmma_commit();
  }

  // Of dQ's three panels, each consumer makes an outer one and half of the middle one.
  __device__ __forceinline__ void use_ds(const BackwardParams& params, const KeyTile& tile,
                                         Step step, const Stages& stages, uint32_t ds_buffer) {
    const int consumer = warp / 4;
    const uint32_t k = stages.base + SMEM_K;
    AccumulatorFragment<64> outer;
    AccumulatorFragment<32> middle;
    named_sync(DS_BARRIER, 32 * WARPS);
    start_dq(outer, ds_buffer, k + consumer * 2 * PANEL_BYTES);
    // dV's end frees the registers of its weights.
    wgmma_wait<1>();
    pin(dv.values);
    start_dq(middle, ds_buffer, k + PANEL_BYTES + consumer * 32 * sizeof(Element));
    start_dk(ds_buffer, stages.buffer());
    const DqRows rows(params, params.attention, tile, step, warp);
    wgmma_wait<2>();
    rows.add(outer, consumer * 128);
    wgmma_wait<1>();
    rows.add(middle, 64 + consumer * 32);
    rows.finish();
    wgmma_wait<0>();
    pin(dk.values);
  }
};

extern "C" __global__ void __launch_bounds__(THREADS, 1)
    attention_backward_unequal(const __grid_constant__ BackwardParams params) {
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
#pragma unroll 1
  while (await_tile(keys)) {
    const KeyTile tile = for_steps(shared_tile(keys), attention);
    const Probabilities probabilities{attention, tile, row};
    Consumer consumer{warp};
    each_own_step(tile, attention, params.splits, [&](Step step) {
      static_assert(STAGES == 2, "each stage has a buffer of dS");
      const uint32_t ds_buffer = stages.base + SMEM_DS + stages.stage * SMEM_DS_BYTES;
      consumer.make_ds(step, stages, ds_buffer, probabilities);
      consumer.use_ds(params, tile, step, stages, ds_buffer);
      barrier_arrive(stages.empty());
      stages.advance();
    });
    const KeyTile done = release_tile(keys);
    FiniteCheck check;
    if (!SPLIT || join_cluster(params.splits, warp, consumer.dk, consumer.dv)) {
      done.heads().store(attention.out, row, attention.head_size, consumer.dk, attention.scale,
                         check);
      done.heads().store(params.dv, row, attention.v_head_size, consumer.dv, 1.f, check);
    }
    repair_keys<true, true>(params, done, 16 * warp, check);
    if (SPLIT) break;
  }
  if (SPLIT) cluster_wait();
}
ROOFTILE_EXPORT_PARAMS(attention_backward_unequal);
