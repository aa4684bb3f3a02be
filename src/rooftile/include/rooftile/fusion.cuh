// Epilogues that compose, for any target. A Fusion takes each accumulator through a list of steps,
// such as step::Bias and then step::Relu. All work in FP32.
//
// rooftile.parts.gemm.epilogues declares the same steps on the host.
#pragma once

#include <rooftile/element.cuh>
#include <rooftile/params.cuh>

namespace rooftile {

// GELU is the tanh form, as in cuBLASLt, and EXACT_GELU the one with erf. NaN stays NaN.
enum class Activation { NONE, RELU, GELU, SILU, EXACT_GELU };

// The normal distribution's function, to within 2^-16. The
// polynomial fits the tail's logarithm, so small results keep their leading bits. It falls without
// bound beyond the range of its fit, which ends at 6.
__device__ inline float normal_distribution(float x) {
  const float size = fabsf(x);
  float exponent = -0.0003504839f;
  exponent = fmaf(exponent, size, 0.006189313f);
  exponent = fmaf(exponent, size, -0.04965676f);
  exponent = fmaf(exponent, size, -0.461991f);
  exponent = fmaf(exponent, size, -1.1502303f);
  exponent = fmaf(exponent, size, -1.0000415f);
  const float tail = fast_exp2(exponent);
  return x < 0.f ? tail : 1.f - tail;
}

template <Activation activation>
__device__ float activate(float x) {
  // (1 + tanh u) / 2 is sigmoid(2u), which does not cancel where x is negative.
  const auto times_sigmoid = [x](float z) { return __fdividef(x, 1.f + __expf(-z)); };
  if (activation == Activation::RELU) return x < 0.f ? 0.f : x;
  if (activation == Activation::GELU)
    return times_sigmoid(x * (1.5957691216f + 0.0713548163f * x * x));
  if (activation == Activation::EXACT_GELU) return x * normal_distribution(x);
  return activation == Activation::SILU ? times_sigmoid(x) : x;
}

// All that the steps may read. `Element` is the output's type. What no step reads may be null.
template <typename Element>
struct EpilogueOperands {
  // One for each column.
  const Element* bias;
  // M x N, with rows that are `matrix_pitch` apart.
  const Element* matrix;
  const float* scale_a;
  const float* scale_b;
  int matrix_pitch;
  float alpha;
  float beta;
  // 1 if there is a bias, and else 0.
  int biases;
  ROOFTILE_MEMBERS(bias, matrix, scale_a, scale_b, matrix_pitch, alpha, beta, biases)
};

__device__ inline void prefetch_l2(const void* address) {
  asm volatile("prefetch.global.L2 [%0];" ::"l"(address));
}

namespace step {

// The step that does nothing. The others replace the hooks that they need, each of which is given
// the Fusion.
struct Identity {
  // If so, the step adds `term(fusion, element)` wherever `needs_matrix(fusion)`, and has no
  // `apply`.
  static constexpr bool READS_MATRIX = false;

  // Once for each thread.
  __device__ static void prepare(auto&) {}
  // A warp's lanes together are given every row of its tile, and every eighth column.
  __device__ static void prefetch(const auto&, int, int) {}
  __device__ static float apply(const auto&, float value, int, int) { return value; }
};

struct Alpha : Identity {
  __device__ static float apply(const auto& fusion, float value, int, int) {
    return fusion.alpha * value;
  }
};

// One scale for all of A, and one for all of B.
struct TensorScales : Identity {
  __device__ static void prepare(auto& fusion) {
    fusion.tensor_scale = *fusion.scale_a * *fusion.scale_b;
  }
  __device__ static float apply(const auto& fusion, float value, int, int) {
    return value * fusion.tensor_scale;
  }
};

// A scale for each row, and one for each column.
struct LineScales : Identity {
  __device__ static void prefetch(const auto& fusion, int row, int column) {
    prefetch_l2(fusion.scale_a + row);
    prefetch_l2(fusion.scale_b + column);
  }
  __device__ static float apply(const auto& fusion, float value, int row, int column) {
    return value * (fusion.scale_a[size_t(row)] * fusion.scale_b[size_t(column)]);
  }
};

struct Bias : Identity {
  __device__ static void prefetch(const auto& fusion, int, int column) {
    prefetch_l2(fusion.bias + column);
  }
  __device__ static float apply(const auto& fusion, float value, int, int column) {
    return value + float(fusion.bias[size_t(column)]);
  }
};

// The same if there is a bias, so that one kernel serves a layer with a bias and one without.
// It must be the only step. A test at each element would slow a whole tile's epilogue, so it has no
// `apply`: epilogue.cuh and destination.cuh add the Fusion's `bias_at` where that costs least.
struct OptionalBias : Identity {
  __device__ static void prefetch(const auto& fusion, int row, int column) {
    if (fusion.has_bias()) Bias::prefetch(fusion, row, column);
  }
};

// Adds beta times the matrix. As in BLAS, that is not read if beta is 0.
struct BetaC : Identity {
  static constexpr bool READS_MATRIX = true;

  __device__ static bool needs_matrix(const auto& fusion) { return fusion.beta != 0.f; }
  __device__ static float term(const auto& fusion, float element) { return fusion.beta * element; }
};

// Adds the matrix as it is.
struct Residual : Identity {
  static constexpr bool READS_MATRIX = true;

  __device__ static bool needs_matrix(const auto&) { return true; }
  __device__ static float term(const auto&, float element) { return element; }
};

template <Activation activation>
struct Activate : Identity {
  __device__ static float apply(const auto&, float value, int, int) {
    return activate<activation>(value);
  }
};

using Relu = Activate<Activation::RELU>;
using Gelu = Activate<Activation::GELU>;
using Silu = Activate<Activation::SILU>;
using ExactGelu = Activate<Activation::EXACT_GELU>;

}  // namespace step

// An epilogue's operation, as epilogue.cuh and destination.cuh take it. With `AlignedRows`, those
// of the matrix that a step adds are whole 16-byte vectors.
template <Output output, bool AlignedRows, typename... Steps>
struct Fusion : EpilogueOperands<ElementOf<output>> {
  using Element = ElementOf<output>;
  static constexpr bool READS_MATRIX = (Steps::READS_MATRIX || ...);
  static constexpr bool HAS_OPTIONAL_BIAS = (std::is_same_v<Steps, step::OptionalBias> || ...);
  static_assert(!HAS_OPTIONAL_BIAS || sizeof...(Steps) == 1, "an optional bias must stand alone");

  int m;
  int n;
  float tensor_scale = 1.f;

  __device__ Fusion(const EpilogueOperands<Element>& operands, int m, int n)
      : EpilogueOperands<Element>(operands), m(m), n(n) {
    (Steps::prepare(*this), ...);
  }

  // It is also called past a ragged edge, so it reads the nearest element inside.
  __device__ auto operator()(auto accumulator, int row, int column) const {
    if constexpr (output == Output::S32) {
      return accumulator;
    } else {
      row = min(row, m - 1);
      column = min(column, n - 1);
      return through_steps(accumulator, row, column, [&]<typename Step>(Step) {
        return Step::needs_matrix(*this) ? Step::term(*this, float(*matrix_at(row, column))) : 0.f;
      });
    }
  }

  // In a gated GEMM, only the gate goes through the steps.
  __device__ float operator()(float gate, float value, int row, int column) const {
    return (*this)(gate, row, column) * value;
  }

  // Not a test of the pointer: ptxas takes an equality to be unlikely, and puts its code second.
  __device__ bool has_bias() const { return this->biases == 1; }

  // For step::OptionalBias. With no bias it is -0, whose addition changes no number.
  __device__ float bias_at(int column) const {
    return has_bias() ? float(this->bias[unsigned(min(column, n - 1))]) : -0.f;
  }

  // The matrix at this lane's two columns of each 8, over the 32 from `column`, as the accumulators
  // lie. A request to L2 costs the same whatever its width, so each lane loads 8 and they swap.
  __device__ Packed<Element, 8> addends(int row, int column) const
    requires(READS_MATRIX && AlignedRows && sizeof(Element) == 2)
  {
    const int lane = threadIdx.x % 4;
    Packed<Element, 8> own = {};
    if (needs_matrix()) own = own.load(matrix_at(min(row, m - 1), min(column + 8 * lane, n - 8)));
#pragma unroll
    for (int bit = 1; bit < 4; bit *= 2)
#pragma unroll
      for (int i = 0; i < 4; ++i) {
        if (i & bit) continue;
        uint32_t& low = own.words.at[i];
        uint32_t& high = own.words.at[i | bit];
        const uint32_t got = __shfl_xor_sync(~0u, lane & bit ? low : high, bit);
        low = lane & bit ? got : low;
        high = lane & bit ? high : got;
      }
    return own;
  }

  // The same as operator(), given the matrix's element from `addends`.
  __device__ float add(float accumulator, float addend, int row, int column) const {
    return through_steps(accumulator, min(row, m - 1), min(column, n - 1),
                         [&]<typename Step>(Step) { return Step::term(*this, addend); });
  }

  // A warp calls this as its mainloop starts, so that the epilogue does not wait for DRAM. It
  // covers 16 rows and up to 256 columns.
  __device__ void prefetch(int row, int column, int columns) const {
    const int lane = threadIdx.x % 32;
    const int own_row = min(row + lane % 16, m - 1);
    const auto column_at = [&](int offset) {
      return min(column + min(offset, columns - 1), n - 1);
    };
    (Steps::prefetch(*this, own_row, column_at(8 * lane)), ...);
    if (needs_matrix())
      for (int offset = lane / 16 * 32; offset < columns; offset += 64)
        prefetch_l2(matrix_at(own_row, column_at(offset)));
  }

 private:
  __device__ const Element* matrix_at(int row, int column) const {
    return this->matrix + size_t(row) * this->matrix_pitch + column;
  }

  __device__ bool needs_matrix() const {
    const auto needs = [&]<typename Step>(Step) {
      if constexpr (Step::READS_MATRIX)
        return Step::needs_matrix(*this);
      else
        return false;
    };
    return (needs(Steps{}) || ...);
  }

  // `matrix_term(step)` gives what a step that reads the matrix adds.
  __device__ float through_steps(float value, int row, int column, auto matrix_term) const {
    const auto take = [&]<typename Step>(Step step) {
      if constexpr (Step::READS_MATRIX)
        value += matrix_term(step);
      else
        value = Step::apply(*this, value, row, column);
    };
    (take(Steps{}), ...);
    return value;
  }
};

}  // namespace rooftile
