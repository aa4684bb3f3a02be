// The type of a GEMM's output, for any target.
#pragma once

#include <cuda_bf16.h>
#include <cuda_fp16.h>

#include <cstdint>
#include <type_traits>

namespace rooftile {

enum class Output { F32, BF16, F16, S32 };

__host__ __device__ constexpr int bytes_of(Output output) {
  return output == Output::BF16 || output == Output::F16 ? 2 : 4;
}

template <Output output>
using ElementOf =
    std::conditional_t<bytes_of(output) == 2,
                       std::conditional_t<output == Output::F16, __half, __nv_bfloat16>,
                       std::conditional_t<output == Output::F32, float, int>>;

// Neighbours that one instruction loads or stores.
template <typename T, int Count>
struct alignas(sizeof(T) * Count < 16 ? sizeof(T) * Count : 16) Vector {
  T at[Count];
};

// The vector that starts at `from`, which must be aligned to it, or to 16 bytes if it is longer.
template <int Count, typename T>
__device__ Vector<T, Count> load_vector(const T* from) {
  return *reinterpret_cast<const Vector<T, Count>*>(from);
}

// To global memory. The compiler would sometimes split a store of 16 bytes into four.
template <typename T, int Count>
__device__ void store_vector(T* to, const Vector<T, Count>& values) {
  if constexpr (sizeof values == 16) {
    const auto words = __builtin_bit_cast(uint4, values);
    asm volatile("st.global.v4.b32 [%0], {%1, %2, %3, %4};" ::"l"(to), "r"(words.x), "r"(words.y),
                 "r"(words.z), "r"(words.w)
                 : "memory");
  } else {
    *reinterpret_cast<Vector<T, Count>*>(to) = values;
  }
}

// A vector that waits in registers. As a Vector, each narrow element would take a register of its
// own.
template <typename T, int Count>
struct Packed {
  using Word = std::conditional_t<(sizeof(T) < 4 && sizeof(T) * Count >= 4), uint32_t, T>;
  static constexpr int PER_WORD = sizeof(Word) / sizeof(T);
  Vector<Word, Count / PER_WORD> words;

  __device__ static Packed load(const T* from) {
    return {load_vector<Count / PER_WORD>(reinterpret_cast<const Word*>(from))};
  }

  __device__ T operator[](int i) const {
    if constexpr (PER_WORD == 1) {
      return words.at[i];
    } else {
      using Bits = std::conditional_t<sizeof(T) == 1, uint8_t, uint16_t>;
      const Bits bits = words.at[i / PER_WORD] >> i % PER_WORD * 8 * sizeof(T);
      return reinterpret_cast<const T&>(bits);
    }
  }

  // A BF16 is the top of its float, which takes one instruction to make.
  __device__ float number(int i) const {
    if constexpr (PER_WORD == 2 && std::is_same_v<T, __nv_bfloat16>)
      return __uint_as_float(i % 2 ? words.at[i / 2] & 0xFFFF0000 : words.at[i / 2] << 16);
    else
      return float((*this)[i]);
  }
};

// Unlike exp2f, it spends no instructions on subnormal results, which become 0.
__device__ inline float fast_exp2(float x) {
  asm("ex2.approx.ftz.f32 %0, %0;" : "+f"(x));
  return x;
}

constexpr float LOG2_E = 1.4426950408889634f;

// To nearest even. Pairs take half the instructions.
template <Output output, typename T, int Count>
__device__ Vector<ElementOf<output>, Count> rounded(const Vector<T, Count>& values) {
  Vector<ElementOf<output>, Count> result;
#pragma unroll
  for (int i = 0; i < Count; ++i) {
    if constexpr (bytes_of(output) == 4 || Count % 2) {
      result.at[i] = ElementOf<output>(values.at[i]);
    } else if constexpr (output == Output::F16) {
      if (i % 2)
        reinterpret_cast<__half2*>(result.at)[i / 2] =
            __floats2half2_rn(values.at[i - 1], values.at[i]);
    } else {
      if (i % 2)
        reinterpret_cast<__nv_bfloat162*>(result.at)[i / 2] =
            __floats2bfloat162_rn(values.at[i - 1], values.at[i]);
    }
  }
  return result;
}

// In a gated GEMM, B's rows come as this many of the gate and then as many of the value that it
// gates. That is wgmma's and mma.sync's own step in N, so one thread holds both.
constexpr int GATE_GROUP = 8;

// The gate's column among those accumulators, for a column of the output.
__host__ __device__ constexpr int gate_column(int column) {
  return column / GATE_GROUP * GATE_GROUP + column;
}

}  // namespace rooftile
