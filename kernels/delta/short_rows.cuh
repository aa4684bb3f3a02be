// Keeps a sweep's operands within FP16's range where a query or a key is short.
//
// Such a row goes to the tensor cores as it came, and the other operand is multiplied by one over
// its norm, which may be 1,000. So a power of two moves from that factor to the row, which is
// exact.
#pragma once

#include "chunks.cuh"

constexpr float LARGEST_FACTOR = 4;

// A whole warp calls this, with a factor for each of a chunk's tokens.
__device__ inline bool any_is_large(const float* factors) {
  const auto pair = load_vector<2>(factors + threadIdx.x % 32 * 2);
  return __any_sync(~0u, fmaxf(fabsf(pair.at[0]), fabsf(pair.at[1])) > LARGEST_FACTOR);
}

// A warpgroup calls this, and has two threads for each row of the tile. `other_factors` also
// multiply those rows, if there are any.
__device__ void lengthen_rows(uint32_t tile, float* factors, auto*... other_factors) {
  constexpr uint32_t EXPONENT_BITS = 0x7F800000;
  const int row = threadIdx.x / 2;
  const float factor = factors[row];
  __syncwarp();
  if (!(fabsf(factor) > LARGEST_FACTOR)) return;
  const float power = __uint_as_float(__float_as_uint(factor) & EXPONENT_BITS);
#pragma unroll 2
  for (int vector = threadIdx.x % 2; vector < HEAD_DIM / VECTOR; vector += 2) {
    Element* place = shared_pointer<Element>(vector_address(tile, row, vector));
    store_scaled(place, Packed<Element, VECTOR>::load(place), power);
  }
  if (threadIdx.x % 2) return;
  const float inverse = __fdividef(1, power);
  factors[row] = factor * inverse;
  ((other_factors[row] *= inverse), ...);
}
