// A mask's values on their way through shared memory, for the blocks that have any.
//
// TMA takes only a bias of the inputs' type with aligned rows, so list_blocks.cuh copies any other
// mask into one. A stage is TILE_M queries by TILE_N keys, as panels of 64 keys.
#pragma once

#include <rooftile/pipeline.cuh>
#include <rooftile/tma.cuh>

#include "mask.cuh"

template <int ConsumerThreads>
struct StagedMask {
  using Stages = Pipeline<PipelineConfig{.stages = MASK_STAGES,
                                         .stage_bytes = SMEM_MASK_BYTES,
                                         .barrier_offset = SMEM_MASK_BARRIERS,
                                         .consumers = ConsumerThreads,
                                         .stage_offset = SMEM_MASK}>;
  static constexpr int PANEL_BYTES = 128 * TILE_M;

  Stages stages;

  __device__ static void initialise() {
    if (STAGED_MASK) Stages::initialise(0, 1);
  }

  // One thread of the producer calls this. `map` is (batch, heads, queries, keys).
  __device__ void load(const TensorMap& map, const MaskArray& mask, int batch, int head, int query,
                       int key) {
    stages.producer_acquire();
#pragma unroll
    for (int panel = 0; panel < TILE_N / 64; ++panel) {
      const int corner[] = {mask.batch_stride ? batch : 0, mask.head_stride ? head : 0, query,
                            key + 64 * panel};
      tma_load(stages.buffer() + panel * PANEL_BYTES, map, corner, stages.full());
    }
    stages.advance();
  }

  // For a warp whose rows are 16 queries.
  __device__ void add_by_query(const Attention& attention, AccumulatorFragment<TILE_N>& scores,
                               int warp) {
    const int lane = threadIdx.x % 32;
    const uint32_t row = stages.buffer() + (16 * warp + lane % 16) * 128;
    add(attention, scores, [&](uint32_t (&words)[4], int step) {
      ldmatrix_x4(words,
                  row + step / 4 * PANEL_BYTES + ((step % 4 * 2 + lane / 16) ^ lane % 8) * 16);
    });
  }

  // For a warp whose rows are 16 keys.
  __device__ void add_by_key(const Attention& attention, AccumulatorFragment<TILE_M>& scores,
                             int warp) {
    const int lane = threadIdx.x % 32;
    const int chunk = (warp % 4 * 2 + lane / 8 % 2) ^ lane % 8;
    const uint32_t row =
        stages.buffer() + warp / 4 * PANEL_BYTES + (lane / 16 * 8 + lane % 8) * 128 + chunk * 16;
    add(attention, scores,
        [&](uint32_t (&words)[4], int step) { ldmatrix_x4_trans(words, row + step * 16 * 128); });
  }

  // `load_step` gives the values for 16 columns.
  template <int Columns>
  __device__ void add(const Attention& attention, AccumulatorFragment<Columns>& scores,
                      auto load_step) {
    const float factor = attention.factor_before_adding();
    stages.consumer_wait();
#pragma unroll
    for (int step = 0; step < Columns / 16; ++step) {
      Packed<Element, 8> values;
      load_step(values.words.at, step);
#pragma unroll
      for (int i = 0; i < 8; ++i)
        scores[8 * step + i] = with_bias(scores[8 * step + i], factor, values.number(i));
    }
    // An arrival alone can overtake the loads, and TMA would then overwrite what they are to read.
    fence_async_shared();
    barrier_arrive(stages.empty());
    stages.advance();
  }
};
