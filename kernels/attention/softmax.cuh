// The online softmax of a warp's 16 rows, on accumulators of wgmma or mma.sync.
//
// A thread has two of the rows, its halves: see rooftile/fragment.cuh.
#pragma once

#include "fragments.cuh"

// One FMA scales a score and subtracts the scaled maximum, whose rounding leaves a residue of at
// most 1/2 below this. Far above it, the residue would overflow the exponential.
constexpr float MOST_ROUNDED_OFFSET = 0x1p24f;

// A thread's weights of one block may add up to this. FP16 ends soon after. In BF16 it leaves FP32
// room for their products with any V below about 2^85, and a larger one may take the slow path.
constexpr float MOST_WEIGHT = TYPE == Output::F16 ? 0x1p15f : 0x1p30f;

// For each half, the keys that it sees are those after `before`, up to and with `last`.
struct Visible {
  int before[2];
  int last[2];

  // `scores` are of the keys from `first` on. Only a block on an edge does more than the test.
  template <int Keys>
  __device__ void mask(AccumulatorFragment<Keys>& scores, int first) const {
    if (first + Keys - 1 <= min(last[0], last[1]) && (!WINDOW || first > before[1])) return;
    first += fragment_first_column();
#pragma unroll
    for (int i = 0; i < scores.COUNT; ++i) {
      const int key = scores.column(i);
      const int half = scores.half(i);
      if (key > last[half] - first || (WINDOW && key <= before[half] - first))
        scores[i] = -INFINITY;
    }
  }
};

struct Softmax {
  float log2_scale;
  // A sum is of this thread's columns alone, until `total`. It and the output are too large by
  // 2^residue.
  float largest[2] = {-INFINITY, -INFINITY};
  float sum[2] = {};
  float correction[2] = {};
  float residue[2] = {};

  // Turns a block's scores into weights. The output so far then needs `rescale`. It has no branch,
  // so that ptxas can put all else between the exponentials, which take the longest.
  template <int Keys>
  __device__ void exponentiate(AccumulatorFragment<Keys>& scores) {
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      // Two chains, so that one's latency hides behind the other.
      float most[2] = {fmaxf(largest[half], scores.in_row(half, 0)), scores.in_row(half, 1)};
#pragma unroll
      for (int i = 2; i < scores.COUNT_IN_ROW; ++i)
        most[i % 2] = fmaxf(most[i % 2], scores.in_row(half, i));
      float row = fmaxf(most[0], most[1]);
      for (int lanes : {1, 2}) row = fmaxf(row, __shfl_xor_sync(~0u, row, lanes));
      const float base = base_of(row);
      const float scale = scale_at(base);
      const float offset = __fmul_rn(base, scale);
      const float left = fmaf(base, scale, -offset);
      correction[half] = fast_exp2(fmaf(largest[half] - base, scale, left - residue[half]));
      largest[half] = row;
      residue[half] = left;
      sum[half] *= correction[half];
#pragma unroll
      for (int i = 0; i < scores.COUNT_IN_ROW; ++i) {
        float& score = scores.in_row(half, i);
        score = fast_exp2(fmaf(score, scale, -offset));
        sum[half] += score;
      }
    }
  }

  // The same with the maxima of earlier blocks, so that there are none to find and no rescale. If
  // the warp's weights grow too large, it gives false, and only `scores` have changed. A maximum of
  // -inf always does that.
  template <int Keys>
  __device__ bool exponentiate_as_before(AccumulatorFragment<Keys>& scores) {
    float added[2];
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const float scale = scale_at(largest[half]);
      const float offset = __fmul_rn(largest[half], scale);
#pragma unroll
      for (int i = 0; i < scores.COUNT_IN_ROW; ++i) {
        float& score = scores.in_row(half, i);
        score = fast_exp2(fmaf(score, scale, -offset));
        added[half] = i == 0 ? score : added[half] + score;
      }
    }
    const bool fits = __all_sync(~0u, added[0] + added[1] < MOST_WEIGHT);
    if (fits) {
      sum[0] += added[0];
      sum[1] += added[1];
    }
    return fits;
  }

  // Huge scores are a whole unit apart at least, so a power of two can stand in. It rounds nothing.
  // Under a MASK it is the lower one, or a bias of the type's minimum would overflow.
  __device__ float scale_at(float base) const {
    const float lower = __uint_as_float(__float_as_uint(log2_scale) & 0x7F800000);
    const float power_of_two = MASK ? lower : 2.f * lower;
    return fabsf(base * log2_scale) < MOST_ROUNDED_OFFSET ? log2_scale : power_of_two;
  }

  // What takes the residue out of a sum or an output.
  __device__ float unit(int half) const { return fast_exp2(-residue[half]); }

  __device__ void rescale(OutputFragment& output) const {
#pragma unroll
    for (int i = 0; i < output.COUNT; ++i) output[i] *= correction[output.half(i)];
  }

  __device__ float total(int half) const {
    float row = sum[half];
    for (int lanes : {1, 2}) row += __shfl_xor_sync(~0u, row, lanes);
    return row;
  }
};
