// Loads 32 of K from a 16-bit operand of any strides, straight into mma.sync's registers.
#pragma once

#include "variant.cuh"

using Words = Vector<uint32_t, 4>;

// This lane's eight elements of each line, with zeros past `depth`. The fragments hold K in another
// order than mma.sync's, but in the same one for both operands.
template <int Count>
__device__ void load(Words (&to)[Count], const Strided<uint16_t>& operand, bool has_vectors,
                     int batch, int depth, auto line_of) {
  const int k = threadIdx.x % 4 * 8;
  const uint16_t* matrix = operand.first + batch * operand.batch_stride;
  if (has_vectors) {
#pragma unroll
    for (int i = 0; i < Count; ++i) {
      const uint16_t* from = matrix + k + line_of(i) * operand.line_stride;
      to[i] = k < depth ? *reinterpret_cast<const Words*>(from) : Words{};
    }
    return;
  }
  // Past `depth` the last element is loaded and masked. A condition would cost each load a branch.
#pragma unroll
  for (int word = 0; word < 4; ++word) {
    const int even = k + 2 * word;
    const uint16_t* low = matrix + min(even, depth - 1) * operand.k_stride;
    const uint16_t* high = matrix + min(even + 1, depth - 1) * operand.k_stride;
    const uint32_t mask = (even < depth ? 0xFFFFu : 0) | (even + 1 < depth ? 0xFFFF0000 : 0);
#pragma unroll
    for (int i = 0; i < Count; ++i) {
      const int64_t line = line_of(i) * operand.line_stride;
      to[i].at[word] = (low[line] | uint32_t(high[line]) << 16) & mask;
    }
  }
}
