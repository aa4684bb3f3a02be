// FP8 wgmma keeps 13 fraction bits of its sum and truncates, so a long sum of one sign stalls:
// 32768 ones give 16384. Promotion moves the sum out of the tensor cores every so many K tiles.
#pragma once

#include <cuda_bf16.h>

#include <rooftile/gemm_config.cuh>

namespace rooftile {

// A second set of FP32 accumulators would not fit beside a 128 x 256 tile. So only each sum's
// leading 8 bits move out, as BF16, and the exact remainder stays to be accumulated on. Sums must
// be finite.
template <GemmConfig C>
struct Promotion {
  static constexpr bool NEEDED = C.input == Input::E4M3 && !C.fp32_accumulate;
  static constexpr int PAIRS = NEEDED ? C.tile_n / 4 : 1;

  uint32_t leading[PAIRS] = {};
  bool used = false;

  // No wgmma may be in flight.
  __device__ void promote(float (&accumulators)[C.tile_n / 2]) {
    used = true;
    restore(accumulators);
#pragma unroll
    for (int i = 0; i < PAIRS; ++i) {
      float& first = accumulators[2 * i];
      float& second = accumulators[2 * i + 1];
      leading[i] =
          __builtin_bit_cast(uint32_t, __nv_bfloat162_raw(__floats2bfloat162_rn(first, second)));
      first -= __uint_as_float(leading[i] << 16);
      second -= __uint_as_float(leading[i] & 0xFFFF0000);
    }
  }

  // Adds what was moved out to the first accumulators, which then hold the totals.
  template <typename T, int Count>
  __device__ void restore(T (&accumulators)[Count]) const {
    if constexpr (NEEDED) {
      if (!used) return;
#pragma unroll
      for (int i = 0; i < Count / 2; ++i) {
        accumulators[2 * i] += __uint_as_float(leading[i] << 16);
        accumulators[2 * i + 1] += __uint_as_float(leading[i] & 0xFFFF0000);
      }
    }
  }

  // Makes the tile's second half of columns the first.
  __device__ void drop_first_half() {
#pragma unroll
    for (int i = 0; i < PAIRS / 2; ++i) leading[i] = leading[PAIRS / 2 + i];
  }
};

}  // namespace rooftile
