// Where a sequence's tokens lie. If PACKED, the sequences lie end to end in one batch.
#pragma once

#include "attention.cuh"

struct Sequence {
  int first_query;
  int queries;
  int first_key;
  int keys;
};

struct Sequences {
  // If PACKED, each has `count` + 1 entries. check_starts.cu has refused any that do not rise from
  // 0 to the count of tokens.
  const int* q_starts;
  const int* k_starts;
  int count;
  ROOFTILE_MEMBERS(q_starts, k_starts, count)

  __device__ Sequence at(const Attention& attention, int number) const {
    if (!PACKED) return {0, attention.queries, 0, attention.keys};
    return {.first_query = q_starts[number],
            .queries = q_starts[number + 1] - q_starts[number],
            .first_key = k_starts[number],
            .keys = k_starts[number + 1] - k_starts[number]};
  }

  // The number of the last sequence for which `has_begun` holds.
  __device__ int last(auto has_begun) const {
    int number = 0;
    // A binary search, from the highest bit of `count` down.
    for (int step = PACKED ? 1 << (31 - __clz(count)) : 0; step; step /= 2)
      if (number + step < count && has_begun(number + step)) number += step;
    return number;
  }
};

// Where a box of tokens starts, in the axes of a tensor map, from the outermost.
struct BoxCorner {
  int at[PACKED ? 5 : 4];
};

// TMA reads zeros past the end of an axis, and writes nothing there. A packed sequence must end in
// the same way, or the next one's NaN would reach it. So a PACKED map's token axis is a window of
// WINDOW_TOKENS that ends where the sequence does. The two axes before it place the window: one
// moves it back by its own length, and the other forward to `sequence_end`. See packed_maps.py.
constexpr int WINDOW_TOKENS = 1 << 30;

__device__ inline BoxCorner box_corner(int batch, int head, int token, int column,
                                       int sequence_end) {
#if PACKED
  return {WINDOW_TOKENS, sequence_end, head, WINDOW_TOKENS - (sequence_end - token), column};
#else
  return {batch, head, token, column};
#endif
}
