// The FP32 GEMM's arrays, and how a scaled sum becomes a result.
#pragma once

#include <rooftile/params.cuh>

#include "pieces.cuh"

// Three axes of any strides: batches, lines, and then K or the output's columns.
template <typename T>
struct Strided {
  T* first;
  int64_t batch_stride;
  int64_t line_stride;
  int64_t inner_stride;
  ROOFTILE_MEMBERS(first, batch_stride, line_stride, inner_stride)

  __device__ T& at(int batch, int line, int inner) const {
    return first[batch * batch_stride + line * line_stride + inner * inner_stride];
  }
};

// One rounding, even where the result is subnormal.
__device__ inline float result(float scaled_sum, float bias) {
  return fmaf(scaled_sum, PRODUCT_UNSCALE, bias);
}

// The pieces of an infinity are NaN, and scaling may overflow what is finite. Either leaves a sum
// that is not finite.
__device__ inline bool needs_fp64(float sum) { return !isfinite(sum); }

// The host may exchange A and B, and transpose the output and the bias to match.
struct Problem {
  Strided<const float> a;
  Strided<const float> b;
  Strided<float> out;
  // At most one is not null.
  const float* row_bias;
  const float* column_bias;
  int batches;
  int m;
  int n;
  int k;
  ROOFTILE_MEMBERS(a, b, out, row_bias, column_bias, batches, m, n, k)

  __device__ float bias_at(int row, int column) const {
    if (column_bias) return column_bias[column];
    return row_bias ? row_bias[row] : 0.f;
  }

  __device__ float result_in_fp64(int batch, int row, int column) const {
    constexpr int IN_FLIGHT = 8;
    double sum = bias_at(row, column);
    // NaN stays NaN, so a model that has diverged does not wait for the whole sum.
#pragma unroll 1
    for (int first = 0; first < k && !isnan(sum); first += IN_FLIGHT) {
#pragma unroll
      for (int i = first; i < first + IN_FLIGHT; ++i) {
        const float x = i < k ? a.at(batch, row, i) : 0.f;
        const float y = i < k ? b.at(batch, column, i) : 0.f;
        sum = fma(double(x), double(y), sum);
      }
    }
    return float(sum);
  }
};
