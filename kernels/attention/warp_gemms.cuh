// Attention's two GEMMs on mma.sync, for a warp's 16 queries. Needs sm_80.
//
// K and V lie in shared memory with a row for each key, whose 16-byte chunks are swizzled.
#pragma once

#include <rooftile/mma.cuh>

#include "softmax.cuh"

static_assert(V_DIM == HEAD_DIM, "the shorter head is padded in shared memory");
constexpr int KEY_BYTES = 2 * HEAD_DIM;
constexpr int CHUNKS = HEAD_DIM / 8;

__device__ inline uint32_t chunk_offset(int key, int chunk) {
  return key * KEY_BYTES + (chunk ^ key % 8) * 16;
}

// `Threads` start the copy of `Keys` rows. Those outside `valid` are zeros, whatever memory holds.
template <int Keys, int Threads>
__device__ void copy_keys(uint32_t to, const Element* from, int64_t stride, TokenRange valid,
                          int head_size) {
  constexpr int KEYS_PER_PASS = Threads / CHUNKS;
  static_assert(Threads % CHUNKS == 0 && Keys % KEYS_PER_PASS == 0, "passes must cover whole rows");
  const int first = threadIdx.x % Threads / CHUNKS;
  const int chunk = threadIdx.x % CHUNKS;
  from += first * stride + 8 * chunk;
  const int end = 8 * chunk < head_size ? valid.end - first : 0;
#pragma unroll
  for (int key = 0; key < Keys; key += KEYS_PER_PASS) {
    const bool is_valid = key < end && (!WINDOW || key >= valid.first - first);
    cp_async(to + chunk_offset(first + key, chunk), from + key * stride, is_valid);
  }
}

// Sixteen columns of accumulators, from a 16 x 16 fragment of B.
__device__ void multiply(auto& d, int first_column, const uint32_t (&a)[4],
                         const uint32_t (&b)[4]) {
#pragma unroll
  for (int j = 0; j < 2; ++j)
    multiply_add(d.group(first_column + 8 * j), a, {b[2 * j], b[2 * j + 1]});
}

// Adds to the dot products with the heads that lie from `rows` on. `a` is one step of 16 elements.
template <int Rows>
__device__ void multiply_by_rows(AccumulatorFragment<Rows>& products, const uint32_t (&a)[4],
                                 uint32_t rows, int step) {
  const int lane = threadIdx.x % 32;
#pragma unroll
  for (int row = 0; row < Rows; row += 16) {
    uint32_t b[4];
    ldmatrix_x4(b, rows + chunk_offset(row + lane / 16 * 8 + lane % 8, 2 * step + lane / 8 % 2));
    multiply(products, row, a, b);
  }
}

// Adds the 16 heads that lie from `rows` on, by their weights.
template <int Columns>
__device__ void add_rows(AccumulatorFragment<Columns>& sums, const uint32_t (&weights)[4],
                         uint32_t rows, int first_column = 0) {
  const int lane = threadIdx.x % 32;
#pragma unroll
  for (int column = 0; column < Columns; column += 16) {
    uint32_t b[4];
    ldmatrix_x4_trans(b, rows + chunk_offset(lane % 16, (first_column + column) / 8 + lane / 16));
    multiply(sums, column, weights, b);
  }
}

struct WarpGemms {
  uint32_t q[HEAD_DIM / 16][4];
  OutputFragment output = {};

  // The query of one of this thread's halves, or zeros for null.
  __device__ void load_query(int half, const Element* query, int head_size) {
#pragma unroll
    for (int chunk = 0; chunk < CHUNKS; ++chunk)
      q[chunk / 2][chunk % 2 * 2 + half] =
          query && 8 * chunk < head_size
              ? reinterpret_cast<const uint32_t*>(query)[4 * chunk + threadIdx.x % 4]
              : 0;
  }

  // One block of keys. `hook` turns its dot products into scores, and masks them.
  template <int Keys>
  __device__ void attend(uint32_t k, uint32_t v, Softmax& softmax, auto hook) {
    AccumulatorFragment<Keys> scores = {};
#pragma unroll
    for (int step = 0; step < HEAD_DIM / 16; ++step) multiply_by_rows(scores, q[step], k, step);
    hook(scores);
    softmax.exponentiate(scores);
    softmax.rescale(output);
    Weights<Keys> weights;
    weights.round(scores);
#pragma unroll
    for (int key = 0; key < Keys; key += 16)
      add_rows(output, weights.steps[key / 16], v + key * KEY_BYTES);
  }
};
