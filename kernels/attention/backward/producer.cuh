// The backward kernels' producer: one warp that finds the tiles and loads their steps.
#pragma once

#include "steps.cuh"

class Producer {
 public:
  __device__ explicit Producer(const BackwardParams& params) : params_(params) {}

  __device__ void run() {
    // A tile may wait for the turns of earlier ones, so those must have gone to blocks that run.
    unsigned index = DETERMINISTIC ? take_tile() : SPLIT ? cluster_index() : blockIdx.x;
    bool is_first = true;
#pragma unroll 1
    while (index < params_.order.counted().count()) {
      if (elect_one()) shared_tile(keys_) = params_.order.locate(params_.attention, index);
      __syncwarp();
      load_tile(shared_tile(keys_), is_first);
      if (SPLIT) return;
      is_first = false;
      index = (DETERMINISTIC ? 0 : gridDim.x) + take_tile();
    }
    if (elect_one()) {
      shared_tile(keys_).rows = 0;
      barrier_wait(keys_.empty(), keys_.phase ^ 1);
      barrier_arrive(keys_.full());
    }
  }

 private:
  __device__ unsigned take_tile() const {
    return __shfl_sync(~0u, threadIdx.x == 0 ? atomicAdd(params_.taken, 1u) : 0, 0);
  }

  // A stage is free sooner than the last tile's K and V are, so a later tile's first step goes
  // first. Its K and V meanwhile come as far as L2.
  __device__ void load_tile(const KeyTile& tile, bool is_first) {
    if (is_first) {
      load_keys(tile);
    } else if (elect_one()) {
      params_.k_map.prefetch<HEAD_DIM>(tile.batch, tile.kv_head, tile.own_keys());
      params_.v_map.prefetch<V_DIM>(tile.batch, tile.kv_head, tile.own_keys());
    }
    bool has_keys = is_first;
    each_own_step(tile, params_.attention, params_.splits, [&](Step step) {
      load_step(tile, step);
      if (!has_keys) load_keys(tile);
      has_keys = true;
    });
    if (!has_keys) load_keys(tile);
  }

  __device__ void load_keys(const KeyTile& tile) {
    if (elect_one()) {
      keys_.producer_acquire();
      params_.k_map.load<TILE_N, HEAD_DIM>(dynamic_shared() + SMEM_K, tile.batch, tile.kv_head,
                                           tile.own_keys(), keys_.full());
      params_.v_map.load<TILE_N, V_DIM>(dynamic_shared() + SMEM_V, tile.batch, tile.kv_head,
                                        tile.own_keys(), keys_.full());
    }
    __syncwarp();
    keys_.advance();
  }

  __device__ void load_step(const KeyTile& tile, Step step) {
    const Attention& attention = params_.attention;
    const TokenRange queries = tile.queries_from(step.block);
    float lse[TILE_M / 32];
    float terms[TILE_M / 32];
#pragma unroll
    for (int i = 0; i < TILE_M / 32; ++i) {
      const int query = queries.first + 32 * i + threadIdx.x;
      const int64_t row = attention.row(tile.batch, query, step.head);
      lse[i] = query < queries.end ? attention.lse[row] : -INFINITY;
      terms[i] = query < queries.end ? params_.row_terms[row] : 0.f;
    }
    barrier_wait(stages_.empty(), stages_.phase ^ 1);
    // The copies start before anything waits for those numbers.
    if (elect_one()) {
      barrier_expect(stages_.full(), QUERIES_BYTES + GRAD_BYTES);
      params_.q_map.load<TILE_M, HEAD_DIM>(stages_.buffer(), tile.batch, step.head, queries,
                                           stages_.full());
      params_.grad_map.load<TILE_M, V_DIM>(stages_.buffer() + QUERIES_BYTES, tile.batch, step.head,
                                           queries, stages_.full());
    }
    bool is_coarse = false;
#pragma unroll
    for (int i = 0; i < TILE_M / 32; ++i) {
      float* to = row_numbers(stages_) + 32 * i + threadIdx.x;
      // A row that sees no key, or lies past the end, gets weights of zero.
      to[0] = lse[i] == -INFINITY ? INFINITY : lse[i] * (MASK ? 1.f : LOG2_E);
      to[TILE_M] = terms[i];
      is_coarse |= lse[i] != -INFINITY && fabsf(lse[i]) >= LEAST_COARSE_LSE;
    }
    if (MASK) {
      is_coarse = __any_sync(~0u, is_coarse) && attention.lse_error;
      if (threadIdx.x == 0) has_coarse_lse(stages_) = is_coarse;
    }
    barrier_arrive(stages_.full());
    if (STAGED_MASK && step.has_values && elect_one())
      mask_.load(params_.mask_map, attention.mask, tile.batch, step.head, queries.first,
                 tile.token);
    stages_.advance();
  }

  const BackwardParams& params_;
  KeysStage keys_;
  Stages stages_;
  // Only the elected lane's advances.
  MaskStages mask_;
};

// The producer's warpgroup calls this. Its other warps are idle, so they zero a batch's padding.
__device__ inline void produce(const BackwardParams& params, int warp) {
  if (warp == 0) return Producer(params).run();
  const Attention& attention = params.attention;
  const Sequences& sequences = params.order.sequences;
  sequences.each_padding(sequences.k_bounds, attention.keys, warp - 1, 3, [&](int batch, int key) {
    const int kv_heads = attention.heads / attention.group;
    zero_token<HEAD_DIM>(attention.out, batch, key, kv_heads, attention.head_size);
    zero_token<V_DIM>(params.dv, batch, key, kv_heads, attention.v_head_size);
  });
}
