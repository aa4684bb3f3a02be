// The L2 norm of a query or a key, with flash-linear-attention's epsilon, and sums over lanes.
#pragma once

__device__ inline float inverse_norm(float squares) { return rsqrtf(squares + 1e-6f); }

// Over the lanes whose numbers differ only in the bits from `First` up to, but not including,
// `End`.
template <int First, int End>
__device__ float sum_over_lanes(float value) {
#pragma unroll
  for (int bit = First; bit < End; bit *= 2) value += __shfl_xor_sync(~0u, value, bit);
  return value;
}
