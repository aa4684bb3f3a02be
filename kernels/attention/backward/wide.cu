// Attention's backward pass for heads of over 128: see steps.cuh. A warpgroup's registers hold only
// one of dK and dV, so both consumers have the tile's 64 keys, and they share the work by kind:
//
//   The consumer of V makes S, P and dV, and hands P over in shared memory.
//   The consumer of K makes dP, dS and dK, and leaves dS there.
//
// Each then makes some of dQ's columns.

#include "cluster_sums.cuh"
#include "dq_rows.cuh"
#include "producer.cuh"

static_assert(TILE_N == 64 && TILE_M == 64 && !STAGED_MASK);

// Both consumers have the same layout of P, so each thread's values go to its twin as they are.
__device__ inline Vector<float, 4>& shared_p(int group) {
  auto* groups =
      static_cast<Vector<float, 4>*>(__cvta_shared_to_generic(dynamic_shared() + SMEM_P));
  return groups[128 * group + threadIdx.x % 128];
}

// A warp's part of dQ: 16 queries, in the panels of 64 columns from FirstPanel up to EndPanel.
template <int FirstPanel, int EndPanel>
struct QueryGradient {
  static constexpr int PANELS = EndPanel - FirstPanel;

  DqFragment parts[PANELS];

  __device__ void start() {
#pragma unroll
    for (int i = 0; i < PANELS; ++i)
      start_dq(parts[i], dynamic_shared() + SMEM_DS,
               dynamic_shared() + SMEM_K + (FirstPanel + i) * PANEL_BYTES);
  }

  // `Pending` later groups of wgmmas may stay in flight.
  template <int Pending>
  __device__ void add(const BackwardParams& params, const Attention& attention, const KeyTile& tile,
                      Step step, int warp) {
    const DqRows rows(params, attention, tile, step, warp);
    wgmma_wait<Pending + PANELS - 1>();
    rows.add(parts[0], 64 * FirstPanel);
    if constexpr (PANELS == 2) {
      wgmma_wait<Pending>();
      rows.add(parts[1], 64 * FirstPanel + 64);
    }
    rows.finish();
  }
};

// What the two consumers have alike. `warp` counts through both.
class Consumer {
 public:
  __device__ Consumer(const BackwardParams& params, int warp)
      : params_(params), attention_(params.attention), warp_(warp) {}

  __device__ void make_dv() {
#pragma unroll 1
    while (await_tile(keys_)) {
      const KeyTile& tile = shared_tile(keys_);
      const Probabilities probabilities{attention_, tile, row()};
      OutputFragment dv = {};
      each_step(tile, dv, [&](Step step) { step_of_v(dv, tile, step, probabilities); });
      const KeyTile done = release_tile(keys_);
      FiniteCheck check;
      if (!SPLIT || join_cluster(params_.splits, warp_, dv))
        done.heads().store(params_.dv, row(), attention_.v_head_size, dv, 1.f, check);
      repair_keys<false, true>(params_, done, first_row(), check);
      if (SPLIT) break;
    }
  }

  __device__ void make_dk() {
#pragma unroll 1
    while (await_tile(keys_)) {
      const KeyTile& tile = shared_tile(keys_);
      AccumulatorFragment<HEAD_DIM> dk = {};
      each_step(tile, dk, [&](Step step) { step_of_k(dk, tile, step); });
      const KeyTile done = release_tile(keys_);
      FiniteCheck check;
      if (!SPLIT || join_cluster(params_.splits, warp_, dk))
        done.heads().store(attention_.out, row(), attention_.head_size, dk, attention_.scale,
                           check);
      repair_keys<true, false>(params_, done, first_row(), check);
      if (SPLIT) break;
    }
  }

 private:
  __device__ int first_row() const { return warp_ % 4 * 16; }
  __device__ int row() const { return first_row() + fragment_first_row(); }

  __device__ __forceinline__ void each_step(const KeyTile& tile, auto& gradient, auto take) {
    each_own_step(tile, attention_, params_.splits, [&](Step step) {
      stages_.consumer_wait();
      take(step);
      wgmma_wait<0>();
      pin(gradient.values);
      barrier_arrive(stages_.empty());
      stages_.advance();
    });
  }

  __device__ __forceinline__ void step_of_v(OutputFragment& dv, const KeyTile& tile, Step step,
                                            const Probabilities& probabilities) {
    ScoreFragment p;
    start_scores<HEAD_DIM>(p, dynamic_shared() + SMEM_K, stages_.buffer());
    wgmma_wait<0>();
    pin(p.values);
    apply_cap(attention_, p);
    // What dS needs of P includes the slope of the cap's tanh.
    ScoreFragment slopes;
#pragma unroll
    for (int i = 0; i < p.COUNT; ++i) slopes[i] = CAPPED ? fmaf(-p[i], p[i], 1.f) : 1.f;
    MaskStages unused;
    probabilities.add_mask(p, step, unused);
    probabilities.exponentiate(p, step, stages_);
#pragma unroll
    for (int group = 0; group < p.COUNT / 4; ++group) {
      Vector<float, 4> four;
      for (int i = 0; i < 4; ++i) four.at[i] = p[4 * group + i] * slopes[4 * group + i];
      shared_p(group) = four;
    }
    named_arrive(P_BARRIER, 32 * WARPS);
    Weights<TILE_M> weights;
    weights.round(p);
    start_gradient(dv, weights, stages_.buffer() + QUERIES_BYTES);
    divergent_sync(DS_BARRIER, 32 * WARPS);
    QueryGradient<0, 2> dq;
    dq.start();
    dq.add<0>(params_, attention_, tile, step, warp_);
  }

  __device__ __forceinline__ void step_of_k(AccumulatorFragment<HEAD_DIM>& dk, const KeyTile& tile,
                                            Step step) {
    const float* row_terms = row_numbers(stages_) + TILE_M;
    ScoreFragment dp;
    start_scores<V_DIM>(dp, dynamic_shared() + SMEM_V, stages_.buffer() + QUERIES_BYTES);
    wgmma_wait<0>();
    pin(dp.values);
    // Past this, no warp still reads the last step's dS.
    named_sync(P_BARRIER, 32 * WARPS);
#pragma unroll
    for (int group = 0; group < dp.COUNT / 4; ++group) {
      const Vector<float, 4> p = shared_p(group);
      for (int i = 4 * group; i < 4 * group + 4; ++i)
        dp[i] = p.at[i % 4] * (dp[i] - of_column(row_terms, i));
    }
    Weights<TILE_M> ds;
    ds.round(dp);
    share_ds(ds, dynamic_shared() + SMEM_DS, first_row());
    divergent_sync(DS_BARRIER, 32 * WARPS);
    QueryGradient<2, HEAD_DIM / 64> dq;
    dq.start();
    start_gradient(dk, ds, stages_.buffer());
    dq.add<1>(params_, attention_, tile, step, warp_);
  }

  const BackwardParams& params_;
  const Attention attention_;
  const int warp_;
  KeysStage keys_;
  Stages stages_;
};

extern "C" __global__ void __launch_bounds__(THREADS, 1)
    attention_backward_wide(const __grid_constant__ BackwardParams params) {
  start_block(params);
  // Counted from the first consumer. The warpgroup before that is the producer's.
  const int warp = uniform_warp_index() - 4;
  if (warp < 0) {
    shrink_registers<PRODUCER_REGISTERS>();
    return produce(params, warp + 4);
  }
  grow_registers<CONSUMER_REGISTERS>();
  if (warp < 4)
    Consumer(params, warp).make_dv();
  else
    Consumer(params, warp).make_dk();
  if (SPLIT) cluster_wait();
}
ROOFTILE_EXPORT_PARAMS(attention_backward_wide);
