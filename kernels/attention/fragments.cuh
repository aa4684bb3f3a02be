// The register fragments of attention's GEMMs, and their way to global memory.
#pragma once

#include <rooftile/fragment.cuh>
#include <rooftile/mma.cuh>

#include "attention.cuh"

// A warp's 16 heads of the output or of dV.
using OutputFragment = AccumulatorFragment<V_DIM>;

// Two numbers, rounded to the inputs' type.
__device__ inline uint32_t packed(float low, float high) {
  return __builtin_bit_cast(uint32_t, rounded<TYPE>(Vector<float, 2>{low, high}));
}

// Weights as the A operand of the next GEMM, which has the layout of the accumulators. A step is 16
// columns.
template <int Columns>
struct Weights {
  uint32_t steps[Columns / 16][4];

  __device__ void round(const AccumulatorFragment<Columns>& weights) {
#pragma unroll
    for (int i = 0; i < Columns / 4; ++i)
      steps[i / 4][i % 4] = packed(weights[2 * i], weights[2 * i + 1]);
  }
};

// One m16n8k16 mma.sync in the inputs' type.
__device__ inline void multiply_add(float (&d)[4], const uint32_t (&a)[4], const uint32_t (&b)[2]) {
  if constexpr (TYPE == Output::F16)
    mma_m16n8k16(d, a, b);
  else
    mma_m16n8k16_bf16(d, a, b);
}

// This thread's part of 32 columns of a row, scaled and rounded.
template <int Dim>
__device__ Vector<uint32_t, 4> rounded_pairs(const AccumulatorFragment<Dim>& heads, int half,
                                             int first_column, float factor) {
  Vector<uint32_t, 4> words;
#pragma unroll
  for (int j = 0; j < 4; ++j) {
    const float* pair = heads.pair(half, first_column + 8 * j);
    words.at[j] = packed(pair[0] * factor, pair[1] * factor);
  }
  return words;
}

// So that each of a row's four lanes has 16 neighbouring bytes, and the stores fill their sectors.
__device__ inline void transpose_among_four(uint32_t (&words)[4]) {
#pragma unroll
  for (int bit = 1; bit < 4; bit *= 2)
#pragma unroll
    for (int low = 0; low < 4; ++low) {
      if (low & bit) continue;
      const int high = low | bit;
      const bool is_high = threadIdx.x & bit;
      const uint32_t received = __shfl_xor_sync(~0u, is_high ? words[low] : words[high], bit);
      words[low] = is_high ? received : words[low];
      words[high] = is_high ? words[high] : received;
    }
}
