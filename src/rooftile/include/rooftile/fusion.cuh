// The usual epilogue operations of a layer, for any target. All work in FP32.
#pragma once

#include <rooftile/element.cuh>

namespace rooftile {

// GELU is the tanh form, as in cuBLASLt. NaN stays NaN.
enum class Activation { NONE, RELU, GELU, SILU };

template <Activation activation>
__device__ float activate(float x) {
  // (1 + tanh u) / 2 is sigmoid(2u), which does not cancel where x is negative.
  const auto times_sigmoid = [x](float z) { return __fdividef(x, 1.f + __expf(-z)); };
  if (activation == Activation::RELU) return x < 0.f ? 0.f : x;
  if (activation == Activation::GELU)
    return times_sigmoid(x * (1.5957691216f + 0.0713548163f * x * x));
  return activation == Activation::SILU ? times_sigmoid(x) : x;
}

// What comes before the activation, and the arrays that it takes.
enum class Affine {
  NONE,
  BIAS,           // first: one for each column, in the output's type
  ALPHA_BETA,     // first: M x N in the output's type, which is not read if beta is 0
  TENSOR_SCALES,  // first and second: one float each
  LINE_SCALES,    // first: a float for each row; second: one for each column
};

// With `AlignedRows`, those of ALPHA_BETA's matrix are whole 16-byte vectors.
template <Output output, Affine affine, Activation activation, bool AlignedRows = false>
struct Fusion {
  using Element = ElementOf<output>;
  static constexpr bool READS_MATRIX = affine == Affine::ALPHA_BETA;

  const void *first, *second;
  int first_pitch;
  float alpha, beta;
  int m, n;
  float scale =
      affine == Affine::TENSOR_SCALES ? read<float>(first, 0) * read<float>(second, 0) : 1.f;

  template <typename T>
  __device__ static float read(const void* array, size_t index) {
    return float(static_cast<const T*>(array)[index]);
  }

  // It is also called past a ragged edge, so it reads the nearest element inside.
  __device__ auto operator()(auto sum, int row, int column) const {
    if constexpr (output == Output::S32) {
      return sum;
    } else {
      row = min(row, m - 1), column = min(column, n - 1);
      if (affine == Affine::BIAS) sum += read<Element>(first, column);
      if (affine == Affine::ALPHA_BETA)
        sum = alpha * sum +
              (beta == 0.f ? 0.f : beta * read<Element>(first, size_t(row) * first_pitch + column));
      if (affine == Affine::TENSOR_SCALES) sum *= scale;
      if (affine == Affine::LINE_SCALES)
        sum *= read<float>(first, row) * read<float>(second, column);
      return activate<activation>(sum);
    }
  }

  __device__ float operator()(float gate, float value, int, int) const {
    return activate<activation>(gate) * value;
  }

  // The matrix at this lane's two columns of each 8, over the 32 from `column`, as the accumulators
  // lie. A request to L2 costs the same whatever its width, so each lane loads 8 and they swap.
  __device__ Packed<Element, 8> addends(int row, int column) const
    requires(READS_MATRIX && AlignedRows && sizeof(Element) == 2)
  {
    const int lane = threadIdx.x % 4;
    Packed<Element, 8> own = {};
    if (beta != 0.f)
      own = own.load(static_cast<const Element*>(first) + size_t(min(row, m - 1)) * first_pitch +
                     min(column + 8 * lane, n - 8));
#pragma unroll
    for (int bit = 1; bit < 4; bit *= 2)
#pragma unroll
      for (int i = 0; i < 4; ++i) {
        if (i & bit) continue;
        uint32_t &low = own.words.at[i], &high = own.words.at[i | bit];
        const uint32_t got = __shfl_xor_sync(~0u, lane & bit ? low : high, bit);
        low = lane & bit ? got : low, high = lane & bit ? high : got;
      }
    return own;
  }

  __device__ float add(float sum, float addend) const {
    return activate<activation>(alpha * sum + beta * addend);
  }

  // A warp calls this as its mainloop starts, so that the epilogue does not wait for DRAM. It
  // covers 16 rows and up to 256 columns.
  __device__ void prefetch(int row, int column, int columns) const {
    const auto fetch = [](const auto* element) {
      asm volatile("prefetch.global.L2 [%0];" ::"l"(element));
    };
    const int lane = threadIdx.x % 32, own_row = min(row + lane % 16, m - 1);
    const auto own_column = [&](int step) { return min(column + min(step, columns - 1), n - 1); };
    if (affine == Affine::BIAS) fetch(static_cast<const Element*>(first) + own_column(8 * lane));
    if (affine == Affine::LINE_SCALES)
      fetch(static_cast<const float*>(first) + own_row),
          fetch(static_cast<const float*>(second) + own_column(8 * lane));
    if (affine == Affine::ALPHA_BETA && beta != 0.f)
      for (int step = lane / 16 * 32; step < columns; step += 64)
        fetch(static_cast<const Element*>(first) + size_t(own_row) * first_pitch +
              own_column(step));
  }
};

}  // namespace rooftile
