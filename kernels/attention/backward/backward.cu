// Attention's backward pass. A block keeps TILE_N keys, 64 for each of two consumers, and walks the
// queries that see them, in every head of their group.
//
// The scores are made transposed, so that P and dS are the register operands of dV and dK. dS also
// passes through shared memory, for the block's share of dQ, which TMA adds to FP32
// accumulators. If DETERMINISTIC, the blocks take turns at that, in the order of their keys.
//
// launches.py lays shared memory out, and defines each region's SMEM_<name> and SMEM_<name>_BYTES.

#include <rooftile/pipeline.cuh>
#include <rooftile/tma.cuh>
#include <rooftile/wgmma.cuh>

#include "key_tile.cuh"
#include "slow_gradients.cuh"

constexpr Input INPUT = Input::DTYPE;
constexpr int THREADS = 384;
constexpr int WARPS = 8;
// The block starts with 168 registers for each thread, and can share out no more.
constexpr int CONSUMER_REGISTERS = HEAD_DIM == 64 ? 240 : 232;
constexpr int PRODUCER_REGISTERS = 3 * 168 - 2 * CONSUMER_REGISTERS;
// A stage has Q, the output's gradient, and each query's lse and row term.
constexpr int QUERIES_BYTES = 2 * TILE_M * HEAD_DIM;
// 64 columns of K or of dS.
constexpr int PANEL_BYTES = 128 * TILE_N;
// Each warp has two boxes of dQ.
constexpr int BOX_BYTES = SMEM_DQ_BYTES / 2;
static_assert(TILE_N == 128 && TILE_M * HEAD_DIM == 2 * 64 * 64, "a consumer has 64 x 64 of dQ");
static_assert(2 * QUERIES_BYTES + 2 * TILE_M * sizeof(float) <= SMEM_STAGES_BYTES);

// The named barrier at which both consumers have written their halves of dS.
constexpr int DS_BARRIER = 1;

using ScoreFragment = AccumulatorFragment<TILE_M>;
using DqFragment = AccumulatorFragment<64>;

struct BackwardParams {
  // Each map is (batch, heads, seqlen, head_dim).
  TensorMap q_map;
  TensorMap k_map;
  TensorMap v_map;
  TensorMap grad_map;
  TensorMap dq_sums;
  const float* row_terms;
  unsigned* turns;
  Heads<const Element> grad;
  Heads<Element> dv;
  KeyOrder order;
  // Its `out` is dK.
  Attention attention;
  ROOFTILE_MEMBERS(q_map, k_map, v_map, grad_map, dq_sums, row_terms, turns, grad, dv, order,
                   attention)
};

using Stages = Pipeline<PipelineConfig{.stages = STAGES,
                                       .stage_bytes = SMEM_STAGES_BYTES,
                                       .barrier_offset = SMEM_STAGE_BARRIERS,
                                       .consumers = 32 * WARPS,
                                       .stage_offset = SMEM_STAGES,
                                       .alone = true,
                                       .producers = 32}>;
static_assert(Stages::BARRIER_BYTES == STAGES * SMEM_STAGE_BARRIERS_BYTES);

// A stage's TILE_M values of lse, in base 2, and then as many row terms.
__device__ inline float* row_numbers(const Stages& stages) {
  return static_cast<float*>(__cvta_shared_to_generic(stages.buffer() + 2 * QUERIES_BYTES));
}

template <int Tokens>
__device__ void load_panels(uint32_t to, const TensorMap& map, int batch, int head, int token,
                            int end, uint32_t barrier) {
#pragma unroll
  for (int panel = 0; panel < HEAD_DIM / 64; ++panel)
    tma_load(to + panel * Tokens * 128, map, box_corner(batch, head, token, 64 * panel, end).at,
             barrier);
}

// A whole warp calls this.
__device__ inline void produce(const TensorMap& q, const TensorMap& grad, const float* row_terms,
                               const KeyTile& tile, const Attention& attention) {
  Stages stages;
  tile.each_step(attention.group, [&](int block, int head) {
    float lse[TILE_M / 32];
    float terms[TILE_M / 32];
#pragma unroll
    for (int i = 0; i < TILE_M / 32; ++i) {
      const int query = block * TILE_M + 32 * i + threadIdx.x;
      const int64_t row = attention.row(tile.batch, tile.first_query + query, head);
      lse[i] = query < tile.queries ? attention.lse[row] : -INFINITY;
      terms[i] = query < tile.queries ? row_terms[row] : 0.f;
    }
    barrier_wait(stages.empty(), stages.phase ^ 1);
#pragma unroll
    for (int i = 0; i < TILE_M / 32; ++i) {
      float* to = row_numbers(stages) + 32 * i + threadIdx.x;
      // A row that sees no key, or lies past the end, gets weights of zero.
      to[0] = lse[i] == -INFINITY ? INFINITY : lse[i] * LOG2_E;
      to[TILE_M] = terms[i];
    }
    if (elect_one()) {
      const int token = tile.first_query + block * TILE_M;
      const int end = tile.first_query + tile.queries;
      barrier_expect(stages.full(), 2 * QUERIES_BYTES);
      load_panels<TILE_M>(stages.buffer(), q, tile.batch, head, token, end, stages.full());
      load_panels<TILE_M>(stages.buffer() + QUERIES_BYTES, grad, tile.batch, head, token, end,
                          stages.full());
    } else {
      barrier_arrive(stages.full());
    }
    stages.advance();
  });
}

// Adds a warp's 16 x 64 of dQ to the accumulators in global memory. `turns` has a counter for each
// such part.
struct QueryGradient {
  const TensorMap& sums;
  unsigned* turns;
  int warp;
  unsigned* held = nullptr;
  unsigned next_turn = 0;
  uint32_t own_address = first_address();

  // Of this thread's first pair in the swizzled boxes, each of 16 rows by 32 columns. The two
  // halves of every 8 columns lie 16 apart there, so that no two lanes of a store share a bank.
  __device__ uint32_t first_address() const {
    const int lane = threadIdx.x % 32;
    const int row = lane / 4;
    const int chunk = (lane % 4 / 2 * 4) ^ row;
    return boxes() + row * 128 + chunk * 16 + lane % 2 * 8;
  }

  __device__ uint32_t boxes() const { return dynamic_shared() + SMEM_DQ + warp * SMEM_DQ_BYTES; }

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
                      int block, int head) {
    finish();
    write_boxes(part);
    fence_async_shared();
    __syncwarp();
    if (threadIdx.x % 32 == 0) {
      if (DETERMINISTIC) await_turn(tile, attention, block, head);
      const int token = tile.first_query + block * TILE_M + 16 * (HEAD_DIM == 64 ? warp : warp % 4);
      const int column = HEAD_DIM == 64 ? 0 : warp / 4 * 64;
      const int end = tile.first_query + tile.queries;
      for (int box = 0; box < 2; ++box)
        tma_add(sums, box_corner(tile.batch, head, token, column + 32 * box, end).at,
                boxes() + box * BOX_BYTES);
    }
    __syncwarp();
  }

  // A block waits only for blocks with lower numbers, which start first.
  __device__ void await_turn(const KeyTile& tile, const Attention& attention, int block, int head) {
    const unsigned turn = tile.turn(block, attention.window);
    held = turns + tile.slot(attention, block, head) * WARPS + warp;
    next_turn = turn + 1;
    unsigned seen;
    do asm volatile("ld.acquire.gpu.u32 %0, [%1];" : "=r"(seen) : "l"(held) : "memory");
    while (seen != turn);
    fence_async_global();
  }

  // Waits until the boxes are free, and passes the turn on.
  __device__ void finish() const {
    if (DETERMINISTIC && held) {
      tma_store_complete();
      fence_async_global();
      asm volatile("st.release.gpu.u32 [%0], %1;" ::"l"(held), "r"(next_turn) : "memory");
    }
    if (threadIdx.x % 32 == 0) tma_store_wait<0>();
    __syncwarp();
  }
};

// A warpgroup's 64 keys. Its rows are keys, and its columns queries.
struct Consumer {
  // With the wider tile of queries, there are no registers for the weights in both types at once.
  static constexpr bool EARLY_DV = TILE_M == 64;

  int warp;
  HeadFragment dk = {};
  HeadFragment dv = {};

  // `own` is K or V, and `other` is a stage's Q or gradient.
  __device__ void start_scores(ScoreFragment& scores, uint32_t own, uint32_t other) const {
    const uint64_t a = swizzled_descriptor(own + warp / 4 * 64 * 128);
    const uint64_t b = swizzled_descriptor(other);
    wgmma_fence();
#pragma unroll
    for (int step = 0; step < HEAD_DIM / 16; ++step)
      wgmma<WgmmaForm{INPUT}>(scores.values, a + step / 4 * TILE_N * 8 + step % 4 * 2,
                              b + step / 4 * TILE_M * 8 + step % 4 * 2, step > 0);
    wgmma_commit();
  }

  __device__ static void start_gradient(HeadFragment& gradient, Weights<TILE_M>& weights,
                                        uint32_t other) {
    const uint64_t b = swizzled_descriptor(other, TILE_M * 128);
    wgmma_fence();
#pragma unroll
    for (int step = 0; step < TILE_M / 16; ++step)
      wgmma<WgmmaForm{.a = INPUT, .b = INPUT, .b_major = SmemMajor::MN}>(
          gradient.values, weights.steps[step], b + step * 128, 1);
    wgmma_commit();
  }

  // The consumers split dQ by queries or by columns, whichever there are 128 of.
  __device__ void start_dq(DqFragment& dq, uint32_t ds) const {
    const int half = warp / 4 * PANEL_BYTES;
    const uint64_t a = swizzled_descriptor(ds + (HEAD_DIM == 64 ? half : 0), PANEL_BYTES);
    const uint64_t b =
        swizzled_descriptor(dynamic_shared() + SMEM_K + (HEAD_DIM == 64 ? 0 : half), PANEL_BYTES);
    wgmma_fence();
#pragma unroll
    for (int step = 0; step < TILE_N / 16; ++step)
      wgmma<WgmmaForm{INPUT, INPUT, SmemMajor::MN, SmemMajor::MN}>(dq.values, a + step * 128,
                                                                   b + step * 128, step > 0);
    wgmma_commit();
  }

  __device__ void share(const Weights<TILE_M>& ds, uint32_t to) const {
    const int lane = threadIdx.x % 32;
    to += (16 * warp + lane % 16) * 128;
#pragma unroll
    for (int step = 0; step < TILE_M / 16; ++step)
      stmatrix_x4(to + step / 4 * PANEL_BYTES + ((step % 4 * 2 + lane / 16) ^ lane % 8) * 16,
                  ds.steps[step]);
    fence_async_shared();
  }

  // One block of queries. It leaves their share of dQ.
  __device__ __forceinline__ void step(DqFragment& dq, const Stages& stages, uint32_t ds_buffer,
                                       const Seeing& seeing, int first_query, float log2_scale) {
    const uint32_t q = stages.buffer();
    const uint32_t grad = q + QUERIES_BYTES;
    const float* numbers = row_numbers(stages) + fragment_first_column();
    const auto of_column = [&](int first, int i) {
      // Both columns of a pair share one load.
      const int column = ScoreFragment::column(i);
      return load_vector<2>(numbers + first + column / 2 * 2).at[column % 2];
    };
    ScoreFragment p;
    ScoreFragment dp;
    Weights<TILE_M> weights;
    Weights<TILE_M> ds;
    stages.consumer_wait();
    start_scores(p, dynamic_shared() + SMEM_K, q);
    start_scores(dp, dynamic_shared() + SMEM_V, grad);
    wgmma_wait<1>();
    pin(p.values);
    seeing.mask(p, first_query);
#pragma unroll
    for (int i = 0; i < ScoreFragment::COUNT; ++i)
      p[i] = fast_exp2(fmaf(p[i], log2_scale, -of_column(0, i)));
    if (EARLY_DV) {
      weights.round(p);
      start_gradient(dv, weights, grad);
    }
    wgmma_wait<EARLY_DV ? 1 : 0>();
    pin(dp.values);
#pragma unroll
    for (int i = 0; i < ScoreFragment::COUNT; ++i) dp[i] = p[i] * (dp[i] - of_column(TILE_M, i));
    ds.round(dp);
    if (!EARLY_DV) {
      weights.round(p);
      start_gradient(dv, weights, grad);
    }
    share(ds, ds_buffer);
    named_sync(DS_BARRIER, 32 * WARPS);
    start_dq(dq, ds_buffer);
    start_gradient(dk, ds, q);
    wgmma_wait<1>();
    pin(dq.values);
  }
};

extern "C" __global__ void __launch_bounds__(THREADS, 1)
    attention_backward(const __grid_constant__ BackwardParams params) {
  // Copied before any barrier, or the compiler would load each member again after every one.
  const float* const row_terms = params.row_terms;
  unsigned* const turns = params.turns;
  const Heads<Element> dv = params.dv;
  const KeyOrder order = params.order;
  const uint32_t keys_barrier = dynamic_shared() + SMEM_KEYS_BARRIER;
  if (threadIdx.x == 0) {
    barrier_init(keys_barrier, 1);
    Stages::initialise(0, 1);
  }
  if (threadIdx.x == 32) {
    prefetch(params.q_map);
    prefetch(params.k_map);
    prefetch(params.v_map);
    prefetch(params.grad_map);
    prefetch(params.dq_sums);
  }
  __syncthreads();
  grid_dependency_wait();
  grid_launch_dependents();
  const Attention attention = params.attention;
  const KeyTile tile = order.locate(attention, blockIdx.x);
  if (tile.rows <= 0) return;
  // Counted from the first consumer. The warpgroup before that is the producer, in its first warp.
  const int warp = uniform_warp_index() - 4;
  if (warp < 0) {
    shrink_registers<PRODUCER_REGISTERS>();
    if (warp > -4) return;
    if (elect_one()) {
      const int end = tile.token + tile.rows;
      barrier_expect(keys_barrier, SMEM_K_BYTES + SMEM_V_BYTES);
      load_panels<TILE_N>(dynamic_shared() + SMEM_K, params.k_map, tile.batch, tile.kv_head,
                          tile.token, end, keys_barrier);
      load_panels<TILE_N>(dynamic_shared() + SMEM_V, params.v_map, tile.batch, tile.kv_head,
                          tile.token, end, keys_barrier);
    }
    return produce(params.q_map, params.grad_map, row_terms, tile, attention);
  }
  grow_registers<CONSUMER_REGISTERS>();
  const int row = 16 * warp + fragment_first_row();
  const Seeing seeing = tile.seeing(row, attention.window);
  Consumer consumer{warp};
  QueryGradient query_gradient{params.dq_sums, turns, warp};
  Stages stages;
  int buffer = 0;
  barrier_wait(keys_barrier, 0);
  tile.each_step(attention.group, [&](int block, int head) {
    DqFragment dq;
    consumer.step(dq, stages, dynamic_shared() + SMEM_DS + buffer * SMEM_DS_BYTES, seeing,
                  block * TILE_M, attention.log2_scale());
    query_gradient.add(dq, tile, attention, block, head);
    wgmma_wait<0>();
    pin(consumer.dk.values);
    pin(consumer.dv.values);
    barrier_arrive(stages.empty());
    stages.advance();
    buffer ^= 1;
  });
  FiniteCheck check;
  tile.store(attention.out, row, attention.head_size, consumer.dk, attention.scale, check);
  tile.store(dv, row, attention.head_size, consumer.dv, 1.f, check);
  query_gradient.finish();

  // With no mask, every NaN in a gradient belongs there.
  if (attention.corner == NO_MASK || !warp_needs_slow_path(check.failed())) return;
  // It reads `params` afresh, so that what only it needs takes no registers from the mainloop.
  const SlowGradients slow{params.attention, params.grad, params.row_terms, tile.batch,
                           params.order.sequences.at(params.attention, tile.sequence_number)};
#pragma unroll 1
  for (int own_row = 16 * warp; own_row < min(tile.rows, 16 * warp + 16); ++own_row) {
    slow.repair_dk(params.attention.out, tile.index * TILE_N + own_row, tile.kv_head);
    slow.repair_dv(params.dv, tile.index * TILE_N + own_row, tile.kv_head);
  }
}
ROOFTILE_EXPORT_PARAMS(attention_backward);
