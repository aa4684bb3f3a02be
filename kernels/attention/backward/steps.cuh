// What the backward kernels share. A block keeps TILE_N keys, and walks the queries that see
// them, in every head of their group. One warp loads, and two warpgroups consume. Unless SPLIT, a
// block then goes on to another tile of keys.
//
// The scores are made transposed, so that P and dS are the register operands of dV and dK. dS also
// passes through shared memory, for the block's share of dQ, which is added to FP32 accumulators.
// If DETERMINISTIC, the blocks take turns at that, in the order of their keys.
//
// launches.py lays shared memory out, and defines each region's SMEM_<name> and SMEM_<name>_BYTES.
#pragma once

#include <rooftile/pipeline.cuh>
#include <rooftile/wgmma.cuh>

#include "../head_map.cuh"
#include "../staged_mask.cuh"
#include "key_tile.cuh"
#include "slow_gradients.cuh"

constexpr Input INPUT = Input::DTYPE;
constexpr int THREADS = 384;
constexpr int WARPS = 8;
// The block starts with 168 registers for each thread, and can share out no more.
constexpr int CONSUMER_REGISTERS = 240;
constexpr int PRODUCER_REGISTERS = 3 * 168 - 2 * CONSUMER_REGISTERS;
// A stage has Q, the output's gradient, and each query's lse and row term.
constexpr int QUERIES_BYTES = 128 * TILE_M * panels(HEAD_DIM);
constexpr int GRAD_BYTES = 128 * TILE_M * panels(V_DIM);
static_assert(QUERIES_BYTES + GRAD_BYTES + 2 * TILE_M * sizeof(float) <= SMEM_STAGES_BYTES);
// 64 columns of K or of dS.
constexpr int PANEL_BYTES = 128 * TILE_N;
// Below this, rounding lse loses no more than rounding the logits does.
constexpr float LEAST_COARSE_LSE = 0x1p12f;

static_assert(!(SPLIT && (RAGGED || DETERMINISTIC)));

// The consumers meet at these: when dS is in shared memory, when P is in wide.cu, and before a
// cluster adds its sums.
enum NamedBarrier { DS_BARRIER = 1, P_BARRIER, JOIN_BARRIER };

using ScoreFragment = AccumulatorFragment<TILE_M>;
using DqFragment = AccumulatorFragment<64>;
using MaskStages = StagedMask<32 * WARPS>;

struct BackwardParams {
  HeadMap q_map;
  HeadMap k_map;
  HeadMap v_map;
  HeadMap grad_map;
  HeadMap dq_map;
  TensorMap mask_map;
  // What `dq_map` describes: a row of accumulators for each of lse's.
  float* dq_sums;
  const float* row_terms;
  // Counts the tiles that have been handed out.
  unsigned* taken;
  unsigned* turns;
  Heads<const Element> grad;
  Heads<Element> dv;
  KeyOrder order;
  // If SPLIT, so many blocks of a cluster share each tile's steps.
  int splits;
  // Whether one tile makes all of a query's dQ. It is then stored, and not added.
  int stores_dq;
  // Its `out` is dK.
  Attention attention;
  ROOFTILE_MEMBERS(q_map, k_map, v_map, grad_map, dq_map, mask_map, dq_sums, row_terms, taken,
                   turns, grad, dv, order, splits, stores_dq, attention)
};

// Each of the producer's lanes arrives after its part of the numbers, and one also for the copies.
using Stages = Pipeline<PipelineConfig{.stages = STAGES,
                                       .stage_bytes = SMEM_STAGES_BYTES,
                                       .barrier_offset = SMEM_STAGE_BARRIERS,
                                       .consumers = 32 * WARPS,
                                       .stage_offset = SMEM_STAGES,
                                       .alone = true,
                                       .producers = 33}>;
static_assert(Stages::BARRIER_BYTES == STAGES * SMEM_STAGE_BARRIERS_BYTES);
// The tile's K and V.
using KeysStage = Pipeline<PipelineConfig{.stages = 1,
                                          .stage_bytes = SMEM_K_BYTES + SMEM_V_BYTES,
                                          .barrier_offset = SMEM_KEYS_BARRIERS,
                                          .consumers = 32 * WARPS}>;

// The producer writes each tile here, ahead of its K and V, and ends with one that has no rows.
__device__ inline KeyTile& shared_tile(const KeysStage& of) {
  static_assert(sizeof(KeyTile) == SMEM_TILES_BYTES);
  return static_cast<KeyTile*>(__cvta_shared_to_generic(dynamic_shared() + SMEM_TILES))[of.phase];
}

// Waits for the next tile's K and V, and says whether there is one.
__device__ inline bool await_tile(const KeysStage& keys) {
  keys.consumer_wait();
  return __shfl_sync(~0u, shared_tile(keys).rows, 0) > 0;
}

// Lets the next K and V load, while this tile's gradients are stored.
__device__ inline KeyTile release_tile(KeysStage& keys) {
  const KeyTile tile = shared_tile(keys);
  barrier_arrive(keys.empty());
  keys.advance();
  return tile;
}

// A copy in which what each step's TMA needs is known to be the same across the warp, and so takes
// uniform registers.
__device__ inline KeyTile for_steps(KeyTile tile, const Attention& attention) {
  tile.batch = __shfl_sync(~0u, tile.batch, 0);
  tile.kv_head = __shfl_sync(~0u, tile.kv_head, 0);
  tile.first_query = RAGGED ? __shfl_sync(~0u, tile.first_query, 0) : 0;
  tile.queries = RAGGED ? __shfl_sync(~0u, tile.queries, 0) : attention.queries;
  return tile;
}

// A block's share of a tile's steps. A whole warp calls this.
__device__ void each_own_step(const KeyTile& tile, const Attention& attention, int splits,
                              auto take) {
  const int first = SPLIT ? cluster_rank() : 0;
  const int stride = SPLIT ? splits : 1;
  if constexpr (WINDOW && !MASK && !DETERMINISTIC)
    tile.each_step_in_cycle(attention.group, attention.window_keys(), first, stride, take);
  else
    tile.each_step(attention.group, first, stride, take);
}

// A stage's TILE_M values of lse, and then as many row terms. Unless there is a MASK, lse is in
// base 2.
__device__ inline float* row_numbers(const Stages& stages) {
  return static_cast<float*>(
      __cvta_shared_to_generic(stages.buffer() + QUERIES_BYTES + GRAD_BYTES));
}

// The number for value `i` of a thread's ScoreFragment. Both columns of a pair share one load.
__device__ inline float of_column(const float* numbers, int i) {
  const int column = ScoreFragment::column(i);
  return load_vector<2>(numbers + fragment_first_column() + column / 2 * 2).at[column % 2];
}

// Whether any of a stage's queries needs its lse_error.
__device__ inline int& has_coarse_lse(const Stages& stages) {
  return static_cast<int*>(__cvta_shared_to_generic(dynamic_shared() + SMEM_COARSE))[stages.stage];
}

// The whole block calls this.
__device__ inline void start_block(const BackwardParams& params) {
  if (threadIdx.x == 0) {
    KeysStage::initialise(0, 1);
    Stages::initialise(0, 1);
    MaskStages::initialise();
  }
  if (threadIdx.x == 32) {
    prefetch(params.q_map.map);
    prefetch(params.k_map.map);
    prefetch(params.v_map.map);
    prefetch(params.grad_map.map);
    prefetch(params.dq_map.map);
  }
  __syncthreads();
  grid_dependency_wait();
  grid_launch_dependents();
}

// S or dP, for 64 keys. `own` is their K or V, and `other` is a stage's Q or gradient.
template <int Dim, int Queries>
__device__ void start_scores(AccumulatorFragment<Queries>& scores, uint32_t own, uint32_t other) {
  const uint64_t a = swizzled_descriptor(own);
  const uint64_t b = swizzled_descriptor(other);
  wgmma_fence();
#pragma unroll
  for (int step = 0; step < Dim / 16; ++step)
    wgmma<WgmmaForm{INPUT}>(scores.values, a + step / 4 * TILE_N * 8 + step % 4 * 2,
                            b + step / 4 * TILE_M * 8 + step % 4 * 2, step > 0);
  wgmma_commit();
}

// dV from P and a stage's gradient, or dK from dS and its Q.
template <int Dim, int Queries>
__device__ void start_gradient(AccumulatorFragment<Dim>& gradient, Weights<Queries>& weights,
                               uint32_t other) {
  const uint64_t b = swizzled_descriptor(other, TILE_M * 128);
  wgmma_fence();
#pragma unroll
  for (int step = 0; step < Queries / 16; ++step)
    wgmma<WgmmaForm{.a = INPUT, .b = INPUT, .b_major = SmemMajor::MN}>(
        gradient.values, weights.steps[step], b + step * 128, 1);
  wgmma_commit();
}

// 64 queries of dQ, from a panel of dS and up to a panel of K.
template <int Columns>
__device__ void start_dq(AccumulatorFragment<Columns>& dq, uint32_t ds, uint32_t k) {
  const uint64_t a = swizzled_descriptor(ds, PANEL_BYTES);
  const uint64_t b = swizzled_descriptor(k, PANEL_BYTES);
  wgmma_fence();
#pragma unroll
  for (int step = 0; step < TILE_N / 16; ++step)
    wgmma<WgmmaForm{INPUT, INPUT, SmemMajor::MN, SmemMajor::MN}>(dq.values, a + step * 128,
                                                                 b + step * 128, step > 0);
  wgmma_commit();
}

// Writes the dS of the tile's 16 keys from `first_row` on, for `start_dq`.
template <int Queries>
__device__ void share_ds(const Weights<Queries>& ds, uint32_t to, int first_row,
                         int first_query = 0) {
  const int lane = threadIdx.x % 32;
  to += (first_row + lane % 16) * 128;
#pragma unroll
  for (int i = 0; i < Queries / 16; ++i) {
    const int step = first_query / 16 + i;
    stmatrix_x4(to + step / 4 * PANEL_BYTES + ((step % 4 * 2 + lane / 16) ^ lane % 8) * 16,
                ds.steps[i]);
  }
  if (first_query + Queries == TILE_M) fence_async_shared();
}

// Turns a thread's scores, which have been capped, into P.
struct Probabilities {
  const Attention& attention;
  const KeyTile& tile;
  // The tile's row that is this thread's first half.
  int row;
  Seeing seeing = tile.seeing(row, attention.window_keys());

  __device__ __forceinline__ void add_mask(ScoreFragment& p, Step step,
                                           MaskStages& mask_stages) const {
    if (STAGED_MASK && step.has_values) mask_stages.add_by_key(attention, p, row / 16);
    if (!STAGED_MASK && step.has_values)
      add_lines(attention, p,
                {tile.line(attention, row, step.head), tile.line(attention, row + 8, step.head)},
                tile.queries_from(step.block).first, false);
  }

  __device__ __forceinline__ void exponentiate(ScoreFragment& p, Step step,
                                               const Stages& stages) const {
    const float unit = step.has_values ? attention.unit() : attention.unadded_unit();
    seeing.mask(p, step.block * TILE_M);
#pragma unroll
    for (int i = 0; i < ScoreFragment::COUNT; ++i) {
      const float lse = of_column(row_numbers(stages), i);
      // A bias of the type's minimum would overflow in base 2.
      p[i] = fast_exp2(MASK ? fmaf(p[i], unit, -lse) * LOG2_E
                            : fmaf(p[i], attention.log2_unit(), -lse));
    }
    if (MASK && has_coarse_lse(stages)) correct(p, step);
  }

  __device__ void correct(ScoreFragment& p, Step step) const {
    const int first_query = tile.queries_from(step.block).first;
    const float* errors = attention.lse_error + attention.row(tile.batch, 0, step.head);
    const int last_query = tile.first_query + tile.queries - 1;
    change_in_steps(p, [&](AccumulatorFragment<16>& eight, int column) {
#pragma unroll
      for (int i = 0; i < eight.COUNT; ++i) {
        const int query = min(first_query + column + eight.column(i), last_query);
        eight[i] *= fast_exp2(-LOG2_E * errors[query]);
      }
    });
  }
};

// A warp's turns at adding to dQ. `counters` has one for each warp of each step.
struct Turns {
  unsigned* counters;
  unsigned* held = nullptr;
  unsigned next = 0;

  // One thread calls this. A block waits only for blocks with lower numbers, which start first.
  __device__ void await(const KeyTile& tile, const Attention& attention, Step step, int warp) {
    const unsigned turn = tile.turn(step.block, attention.window_keys());
    held = counters + tile.slot(attention, step.block, step.head) * WARPS + warp;
    next = turn + 1;
    unsigned seen;
    do asm volatile("ld.acquire.gpu.u32 %0, [%1];" : "=r"(seen) : "l"(held) : "memory");
    while (seen != turn);
  }

  __device__ void pass() const {
    asm volatile("st.release.gpu.u32 [%0], %1;" ::"l"(held), "r"(next) : "memory");
  }
};

// A whole warp takes the slow path for the tile's 16 keys from `first_row` on. It reads `params`
// afresh, so that what only it needs takes no registers from the mainloop.
template <bool Dk, bool Dv>
__device__ void repair_keys(const BackwardParams& params, const KeyTile& tile, int first_row,
                            const FiniteCheck& check) {
  // With no mask, every NaN in a gradient belongs there.
  if (!params.attention.hides_keys() || !warp_needs_slow_path(check.failed())) return;
  const SlowGradients slow{params.attention, params.grad, params.row_terms,
                           params.order.sequences.at(params.attention, tile.sequence_number)};
#pragma unroll 1
  for (int row = first_row; row < min(tile.rows, first_row + 16); ++row) {
    if (Dk) slow.repair_dk(params.attention.out, tile.token + row, tile.kv_head);
    if (Dv) slow.repair_dv(params.dv, tile.token + row, tile.kv_head);
  }
}
