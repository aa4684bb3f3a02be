// skewed.cu's A, in either layout. Each stored row comes to shared memory from the aligned address
// at or before it, and its skew is taken out as fragments are loaded. Rows that are 8 apart have
// one skew.
#pragma once

#include <rooftile/mma.cuh>

#include "variant.cuh"

constexpr int TILE_K = 64;
constexpr int THREADS = TILE_M;
constexpr int SKEWS = 8;
// Of each warp, with 16 of M in each.
constexpr int FRAGMENTS = 2;
// Room for either layout.
constexpr int A_BYTES = TILE_M * 144;
static_assert(TILE_M == 16 * SKEWS, "as the copies assume");

// In elements.
__device__ inline int skew_of(const uint16_t* row) {
  return reinterpret_cast<uintptr_t>(row) / 2 % SKEWS;
}

// One thread's copies of a vector, at the same place in each K tile. An inner K tile has a whole
// vector of K after it, so its copies need no test for the end of K or of the array.
struct VectorCopy {
  const uint16_t* from;
  // Elements from there to the row's end. Zeros follow them.
  int left;

  // Vector number `vector` of what lies from `start` on, with `length` elements to the row's end.
  __device__ static VectorCopy of(const uint16_t* start, int length, int vector) {
    const int offset = 8 * vector - skew_of(start);
    return {start + offset, length > 0 ? length - offset : 0};
  }

  // The one after a tile's own vectors, which holds what the skew pushes out.
  __device__ static VectorCopy spill_of(const uint16_t* start, int length, int vector) {
    return of(start, skew_of(start) ? length : 0, vector);
  }

  // `end` is that of the whole array.
  template <bool Inner>
  __device__ void along_row(uint32_t to, int offset, const uint16_t* end) const {
    if constexpr (Inner)
      cp_async_part(to, from + offset, left > 0 ? 16 : 0);
    else
      cp_async_part(to, from + offset, 2 * max(0, min(8, left - offset)), end);
  }

  template <bool Inner>
  __device__ void in_later_row(uint32_t to, int64_t offset, bool has_row,
                               const uint16_t* end) const {
    const int bytes = 2 * max(0, min(8, left));
    if constexpr (Inner)
      cp_async_part(to, from + offset, bytes);
    else
      cp_async_part(to, from + offset, has_row ? bytes : 0, end);
  }
};

// A's rows run along K. Sixteen that have one skew make a fragment.
class SkewedAlongK {
 public:
  // `first` is the tile's first element, and `rows` are those from there on.
  __device__ SkewedAlongK(const uint16_t* first, const Strided<uint16_t>& a, int rows, int depth) {
    const auto start_of = [&](int slot) { return first + row_in(slot) * a.line_stride; };
    const auto length_of = [&](int slot) { return row_in(slot) < rows ? depth : 0; };
#pragma unroll
    for (int i = 0; i < SKEWS; ++i) {
      const int slot = 16 * i + threadIdx.x / 8;
      copies_[i] = VectorCopy::of(start_of(slot), length_of(slot), threadIdx.x % 8);
    }
    last_ = VectorCopy::spill_of(start_of(threadIdx.x), length_of(threadIdx.x), 8);
#pragma unroll
    for (int i = 0; i < FRAGMENTS; ++i) skews_[i] = skew_of(start_of(slot_of(i)));
  }

  template <bool Inner>
  __device__ void start(uint32_t stage, int k, const uint16_t* end) const {
#pragma unroll
    for (int i = 0; i < SKEWS; ++i)
      copies_[i].along_row<Inner>(stage + (16 * i + threadIdx.x / 8) * PITCH + threadIdx.x % 8 * 16,
                                  k, end);
    last_.along_row<Inner>(stage + threadIdx.x * PITCH + 128, k, end);
  }

  __device__ void load(uint32_t (&fragment)[4], const uint8_t* stage, int i, int step) const {
    const auto* words = reinterpret_cast<const uint32_t*>(stage + slot_of(i) * PITCH);
    words += skews_[i] / 2 + threadIdx.x % 4 + 8 * step;
#pragma unroll
    for (int part = 0; part < 4; ++part) {
      const uint32_t* pair = words + part % 2 * (8 * PITCH / 4) + part / 2 * 4;
      fragment[part] = __funnelshift_r(pair[0], pair[1], skews_[i] % 2 * 16);
    }
  }

  // The tile's row that is one half of this thread's fragment.
  __device__ static int row_of(int fragment, int half) {
    return row_in(slot_of(fragment) + 8 * half);
  }

 private:
  // The ninth vector also spreads the rows over the banks.
  static constexpr int PITCH = 144;

  // A slot is a row in shared memory, where each fragment's rows lie together.
  __device__ static int row_in(int slot) { return slot % 16 * SKEWS + slot / 16; }
  __device__ static int slot_of(int fragment) {
    return (threadIdx.x / 32 * FRAGMENTS + fragment) * 16 + threadIdx.x % 32 / 4;
  }

  VectorCopy copies_[SKEWS];
  VectorCopy last_;
  int skews_[FRAGMENTS];
};

// A's stored rows run along M, and there is one for each k. The two k of a fragment's word lie in
// rows of different skews, so each element is loaded by itself.
class SkewedAlongM {
 public:
  __device__ SkewedAlongM(const uint16_t* first, const Strided<uint16_t>& a, int rows, int depth)
      : pitch_(a.k_stride),
        depth_(depth),
        copy_(VectorCopy::of(first + own_k() * pitch_, rows, threadIdx.x % 16)),
        last_(VectorCopy::spill_of(first + threadIdx.x * pitch_, rows, 16)) {
#pragma unroll
    for (int i = 0; i < 2; ++i) {
      const int k = threadIdx.x % 4 * 2 + i;
      offsets_[i] = k * PITCH + 2 * (skew_of(first + k * pitch_) + row_of(0, 0));
    }
  }

  template <bool Inner>
  __device__ void start(uint32_t stage, int k, const uint16_t* end) const {
#pragma unroll
    for (int later = 0; later < TILE_K; later += SKEWS)
      copy_.in_later_row<Inner>(stage + (own_k() + later) * PITCH + threadIdx.x % 16 * 16,
                                (k + later) * pitch_, own_k() + later < depth_ - k, end);
    if (threadIdx.x < TILE_K)
      last_.in_later_row<Inner>(stage + threadIdx.x * PITCH + 256, k * pitch_,
                                int(threadIdx.x) < depth_ - k, end);
  }

  __device__ void load(uint32_t (&fragment)[4], const uint8_t* stage, int i, int step) const {
#pragma unroll
    for (int part = 0; part < 4; ++part) {
      const uint8_t* corner = stage + (16 * step + part / 2 * 8) * PITCH + 32 * i + part % 2 * 16;
      const uint32_t low = *reinterpret_cast<const uint16_t*>(corner + offsets_[0]);
      const uint32_t high = *reinterpret_cast<const uint16_t*>(corner + offsets_[1]);
      fragment[part] = __byte_perm(low, high, 0x5410);
    }
  }

  __device__ static int row_of(int fragment, int half) {
    return (threadIdx.x / 32 * FRAGMENTS + fragment) * 16 + 8 * half + threadIdx.x % 32 / 4;
  }

 private:
  // The seventeenth vector also spreads the rows over the banks.
  static constexpr int PITCH = 272;
  static_assert(TILE_K * PITCH <= A_BYTES);

  // The first of the stored rows that this thread copies from.
  __device__ static int own_k() { return threadIdx.x / 16; }

  int64_t pitch_;
  int depth_;
  VectorCopy copy_;
  VectorCopy last_;
  // In bytes, of this thread's first element in each of its two stored rows.
  int offsets_[2];
};
