// Attention's two GEMMs on wgmma, for a warpgroup's 64 queries, and the TMA loads that feed
// them.
//
// Q, K and V lie in shared memory as panels of 64 elements of the head, with a 128-byte row for
// each token. So Q and K are K-major, and V is N-major. Each has a pipeline of its own.
// launches.py lays shared memory out, and defines each region's SMEM_<name> and SMEM_<name>_BYTES.
#pragma once

#include <rooftile/pipeline.cuh>
#include <rooftile/wgmma.cuh>

#include "../head_map.cuh"
#include "../staged_mask.cuh"
#include "query_tile.cuh"

// A shorter head has too little to gain, and a longer one, a wider block or a mask's
// values leave no room.
constexpr bool Q_IN_REGISTERS = panels(HEAD_DIM) == 2 && TILE_M == 128 && TILE_N <= 128 && !MASK;
constexpr int CONSUMERS = TILE_M / 64;

using ScoreFragment = AccumulatorFragment<TILE_N>;

// The named barriers. Each kind has one for every consumer, and number 0 is that of __syncthreads.
enum NamedBarrier {
  // Joins a consumer to the one whose turn at the tensor cores comes before its own.
  TURN_BARRIERS = 1,
  // Joins a warpgroup's own warps. It is counted by warpgroup, the producer's included.
  WARPGROUP_BARRIERS = 8,
};

// Each thread frees Q by itself, since each must also have read the tile that came with it.
using QStage = Pipeline<PipelineConfig{.stages = Q_STAGES,
                                       .stage_bytes = SMEM_Q_BYTES,
                                       .barrier_offset = SMEM_Q_BARRIERS,
                                       .consumers = 128 * CONSUMERS,
                                       .stage_offset = SMEM_Q}>;
// Each warp frees K by itself, since it may need that again.
using KStages = Pipeline<PipelineConfig{.stages = STAGES,
                                        .stage_bytes = SMEM_K_BYTES,
                                        .barrier_offset = SMEM_K_BARRIERS,
                                        .consumers = 4 * CONSUMERS,
                                        .stage_offset = SMEM_K,
                                        .alone = true}>;
using VStages = Pipeline<PipelineConfig{.stages = STAGES,
                                        .stage_bytes = SMEM_V_BYTES,
                                        .barrier_offset = SMEM_V_BARRIERS,
                                        .consumers = CONSUMERS,
                                        .stage_offset = SMEM_V,
                                        .alone = true}>;
static_assert(KStages::BARRIER_BYTES == STAGES * SMEM_K_BARRIERS_BYTES);

using MaskStages = StagedMask<128 * CONSUMERS>;

struct Maps {
  HeadMap q;
  HeadMap k;
  HeadMap v;
  TensorMap mask;
  ROOFTILE_MEMBERS(q, k, v, mask)
};

// The whole block calls this.
__device__ inline void initialise_pipelines() {
  if (threadIdx.x == 0) QStage::initialise(0, 1);
  if (threadIdx.x == 32) KStages::initialise(0, 1);
  if (threadIdx.x == 64) VStages::initialise(0, 1);
  if (threadIdx.x == 128) MaskStages::initialise();
  __syncthreads();
}

// One thread fills a stage that it has acquired.
__device__ inline void load_queries(QStage& stage, const HeadMap& map, const QueryTile& tile) {
  map.load<TILE_M, HEAD_DIM>(stage.buffer(), tile.batch, tile.head,
                             {tile.token, tile.token + tile.rows}, stage.full());
  stage.advance();
}

template <int Dim>
__device__ void load_block(auto& stages, const HeadMap& map, const QueryTile& tile, int kv_head,
                           int block) {
  const TokenRange keys{tile.first_key + tile.start_of(block), tile.first_key + tile.keys};
  stages.producer_acquire();
  map.load<TILE_N, Dim>(stages.buffer(), tile.batch, kv_head, keys, stages.full());
  stages.advance();
}

struct WarpgroupGemms {
  static constexpr Input INPUT = Input::DTYPE;

  // The warpgroup's rows of Q: in registers if there is room, which spares shared memory's
  // bandwidth, or else their address.
  uint32_t queries[Q_IN_REGISTERS ? HEAD_DIM / 16 : 1][4];
  uint32_t q;
  KStages k = {};
  VStages v = {};

  // The stage must be full.
  __device__ void take_queries(const QStage& stage, int consumer) {
    q = stage.buffer() + consumer * 64 * 128;
    load_query_registers();
  }

  __device__ void load_query_registers() {
    const int lane = threadIdx.x % 32;
    const int row = threadIdx.x % 128 / 32 * 16 + lane % 16;
#pragma unroll
    for (int step = 0; Q_IN_REGISTERS && step < HEAD_DIM / 16; ++step)
      ldmatrix_x4(queries[step], q + (step / 4 * TILE_M + row) * 128 +
                                     ((step % 4 * 2 + lane / 16) ^ lane % 8) * 16);
  }

  // For a block of which the warpgroup sees nothing.
  __device__ void skip() {
    k.consumer_wait();
    v.consumer_wait();
    // One thread frees V's stage, and no warp may find that refilled.
    named_sync(WARPGROUP_BARRIERS + threadIdx.x / 128, 128);
    release_keys();
    VStages::consumer_release(v.empty());
    v.advance();
  }

  // K's stage must be full.
  __device__ void start_scores(ScoreFragment& scores) {
    // Or each step's descriptor would wait in two registers, which more consumers do not have.
    if (CONSUMERS > 2) asm volatile("" : "+r"(q));
    const uint64_t rows = swizzled_descriptor(q);
    const uint64_t keys = swizzled_descriptor(k.buffer());
    wgmma_fence();
#pragma unroll
    for (int step = 0; step < HEAD_DIM / 16; ++step) {
      const uint64_t b = keys + step / 4 * TILE_N * 8 + step % 4 * 2;
      if constexpr (Q_IN_REGISTERS)
        wgmma<WgmmaForm{INPUT}>(scores.values, queries[Q_IN_REGISTERS ? step : 0], b, step > 0);
      else
        wgmma<WgmmaForm{INPUT}>(scores.values, rows + step / 4 * TILE_M * 8 + step % 4 * 2, b,
                                step > 0);
    }
    wgmma_commit();
  }

  // A block's scores, with nothing to overlap them.
  __device__ void make_scores(ScoreFragment& scores) {
    k.consumer_wait();
    start_scores(scores);
    finish_scores<0>(scores);
    release_keys();
  }

  // `Pending` later groups of wgmmas may stay in flight.
  template <int Pending>
  __device__ void finish_scores(ScoreFragment& scores) {
    wgmma_wait<Pending>();
    pin(scores.values);
  }

  // ptxas keeps this in order with the waits for wgmma. So it holds the next of those back until
  // `witness`, which is never negative, is known.
  __device__ void release_keys(float witness = 0.f) {
    const int zero = 8 * (witness < 0.f);
    release_keys_if(true, zero);
    k.advance();
  }

  __device__ void release_keys_if(bool are_done, int zero = 0) const {
    if (are_done && threadIdx.x % 32 == 0) barrier_arrive(k.empty() + zero);
  }

  // One warp makes its scores again, on mma.sync, since wgmma takes all four.
  __device__ void remake_scores(ScoreFragment& scores) const {
    // Opaque, or the addresses would be made ahead, and take registers from the mainloop.
    unsigned thread;
    asm volatile("mov.u32 %0, %%tid.x;" : "=r"(thread));
    const int lane = thread % 32;
    const int row = thread % 128 / 32 * 16 + lane % 16;
#pragma unroll
    for (float& score : scores.values) score = 0.f;
#pragma unroll 1
    for (int step = 0; step < HEAD_DIM / 16; ++step) {
      uint32_t a[4];
      uint32_t b[4];
      ldmatrix_x4(
          a, q + (step / 4 * TILE_M + row) * 128 + ((step % 4 * 2 + lane / 16) ^ lane % 8) * 16);
      const uint32_t keys = k.buffer() + (step / 4 * TILE_N + lane / 16 * 8 + lane % 8) * 128 +
                            ((step % 4 * 2 + lane / 8 % 2) ^ lane % 8) * 16;
#pragma unroll
      for (int key = 0; key < TILE_N; key += 8) {
        if (key % 16 == 0) ldmatrix_x4(b, keys + key * 128);
        multiply_add(scores.group(key), a, {b[key / 4 % 4], b[key / 4 % 4 + 1]});
      }
    }
  }

  __device__ void start_output(OutputFragment& output, Weights<TILE_N>& weights) const {
    const uint64_t values = swizzled_descriptor(v.buffer(), TILE_N * 128);
    v.consumer_wait();
    wgmma_fence();
#pragma unroll
    for (int step = 0; step < TILE_N / 16; ++step)
      wgmma<WgmmaForm{.a = INPUT, .b = INPUT, .b_major = SmemMajor::MN}>(
          output.values, weights.steps[step], values + step * 128, 1);
    wgmma_commit();
  }

  __device__ void add_output(OutputFragment& output, Weights<TILE_N>& weights) {
    start_output(output, weights);
    finish_output(output);
  }

  __device__ void finish_output(OutputFragment& output) {
    wgmma_wait<0>();
    pin(output.values);
    VStages::consumer_release(v.empty());
    v.advance();
  }

  // One block of keys, with each step after the one before. `hook` masks the scores.
  __device__ void attend(OutputFragment& output, Softmax& softmax, auto hook) {
    ScoreFragment scores;
    Weights<TILE_N> weights;
    // The ptxas of CUDA 13.0 gives Q's registers to the weights, though the next block needs them.
    if (__CUDACC_VER_MAJOR__ == 13 && __CUDACC_VER_MINOR__ < 3) load_query_registers();
    make_scores(scores);
    hook(scores);
    softmax.exponentiate(scores);
    softmax.rescale(output);
    weights.round(scores);
    pin(output.values);
    add_output(output, weights);
  }
};
