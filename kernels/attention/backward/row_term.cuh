// A query's row term: the dot product of its output and that output's gradient.
#pragma once

#include "../attention.cuh"

__device__ inline float part_of_row_term(const Packed<Element, 8>& output,
                                         const Packed<Element, 8>& gradient) {
  float part = 0.f;
#pragma unroll
  for (int i = 0; i < 8; ++i) part = fmaf(output.number(i), gradient.number(i), part);
  return part;
}

// From the parts of so many neighbouring lanes. A whole warp calls this.
template <int Lanes>
__device__ float row_term(float part) {
  for (int lanes = 1; lanes < Lanes; lanes *= 2) part += __shfl_xor_sync(~0u, part, lanes);
  return part;
}
