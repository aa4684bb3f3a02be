// The sinks' gradient. A sink has no value, so each row gives it minus its weight times the row's
// term. A block takes one head, and adds in a fixed order.

#include "../sequences.cuh"

struct SinksParams {
  float* dsinks;
  const float* row_terms;
  Sequences sequences;
  Attention attention;
  ROOFTILE_MEMBERS(dsinks, row_terms, sequences, attention)
};

__device__ inline float warp_sum(float value) {
  for (int lanes = 1; lanes < 32; lanes *= 2) value += __shfl_xor_sync(~0u, value, lanes);
  return value;
}

extern "C" __global__ void __launch_bounds__(THREADS)
    attention_sinks_gradient(const SinksParams params) {
  static_assert(THREADS == 32 * 32, "one warp adds up the warps' sums");
  __shared__ float of_warps[32];
  const Attention& attention = params.attention;
  const int head = blockIdx.x;
  grid_dependency_wait();
  grid_launch_dependents();
  const float sink = attention.sinks[head];
  const unsigned rows = sink == -INFINITY ? 0 : attention.batches * attention.queries;
  float sum = 0.f;
#pragma unroll 4
  for (unsigned index = threadIdx.x; index < rows; index += THREADS) {
    const int batch = index / attention.queries;
    const int token = index % attention.queries;
    if (params.sequences.is_padding(params.sequences.q_bounds, batch, token)) continue;
    const int64_t row = attention.row(batch, token, head);
    const float error = attention.lse_error ? attention.lse_error[row] : 0.f;
    sum -= fast_exp2((sink - attention.lse[row] - error) * LOG2_E) * params.row_terms[row];
  }
  sum = warp_sum(sum);
  if (threadIdx.x % 32 == 0) of_warps[threadIdx.x / 32] = sum;
  __syncthreads();
  sum = warp_sum(of_warps[threadIdx.x % 32]);
  if (threadIdx.x == 0) params.dsinks[head] = sum;
}
ROOFTILE_EXPORT_PARAMS(attention_sinks_gradient);
