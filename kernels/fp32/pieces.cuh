// An FP32 number as the sum of three BF16 pieces, and an FP32 tile as TMA leaves it in shared
// memory.
#pragma once

#include <cuda_bf16.h>

#include <cstdint>

constexpr int PIECES = 3;
// BF16 has FP32's exponents, but 16 fewer bits below them, and the tensor cores align a subnormal
// as if it were larger. Times this, every piece of every FP32 number is normal or zero. A number or
// a sum that it makes overflow leaves a result that is not finite, which is then computed again.
constexpr float OPERAND_SCALE = 0x1p23f;
constexpr float PRODUCT_UNSCALE = 1 / (OPERAND_SCALE * OPERAND_SCALE);

// The pieces of two neighbours along K, the largest first.
struct PiecePairs {
  uint32_t words[PIECES];
};

// Rounding to nearest gives the rest either sign, so the products that are dropped have no bias.
__device__ inline PiecePairs split(float first, float second) {
  first *= OPERAND_SCALE;
  second *= OPERAND_SCALE;
  PiecePairs pairs;
#pragma unroll
  for (uint32_t& word : pairs.words) {
    asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(word) : "f"(second), "f"(first));
    first -= __uint_as_float(word << 16);
    second -= __uint_as_float(word & 0xFFFF0000);
  }
  return pairs;
}

// `Lines` of M or N by one K tile, in square boxes with the 128-byte swizzle. A box's rows are
// lines if the operand is K-major, and steps of K otherwise.
template <int Lines, int Depth>
struct RawTile {
  static constexpr int BOX = 32;
  static constexpr int BOX_BYTES = BOX * BOX * 4;
  static constexpr int BYTES = Lines * Depth * 4;

  __device__ static constexpr int box_offset(int line, int k) {
    return (line / BOX * (Depth / BOX) + k / BOX) * BOX_BYTES;
  }

  // `Count` neighbours along K, from a multiple of `Count` on.
  template <bool IsKMajor, int Count>
  __device__ static void read(float (&values)[Count], uint32_t tile, unsigned line, unsigned k) {
    const uint32_t box = tile + box_offset(line, k);
    if constexpr (!IsKMajor) {
#pragma unroll
      for (int i = 0; i < Count; ++i)
        asm volatile("ld.shared.f32 %0, [%1];"
                     : "=f"(values[i])
                     : "r"(box + swizzled((k + i) % BOX, line % BOX))
                     : "memory");
    } else if constexpr (Count == 2) {
      asm volatile("ld.shared.v2.f32 {%0, %1}, [%2];"
                   : "=f"(values[0]), "=f"(values[1])
                   : "r"(box + swizzled(line % BOX, k % BOX))
                   : "memory");
    } else {
#pragma unroll
      for (int i = 0; i < Count; i += 4)
        asm volatile("ld.shared.v4.f32 {%0, %1, %2, %3}, [%4];"
                     : "=f"(values[i]), "=f"(values[i + 1]), "=f"(values[i + 2]),
                       "=f"(values[i + 3])
                     : "r"(box + swizzled(line % BOX, (k + i) % BOX))
                     : "memory");
    }
  }

 private:
  __device__ static uint32_t swizzled(unsigned row, unsigned column) {
    return row * 128 + (column * 4 ^ row % 8 * 16);
  }
};
