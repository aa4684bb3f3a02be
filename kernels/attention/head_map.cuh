// An array of heads as TMA sees it, and its way into shared memory.
#pragma once

#include <rooftile/tma.cuh>

#include "attention.cuh"

// Where a box of tokens starts, in the axes of a tensor map, from the outermost.
struct BoxCorner {
  int at[RAGGED ? 5 : 4];
};

// TMA reads zeros past the end of an axis, and writes nothing there. A RAGGED sequence must end in
// the same way, or NaN after it would get in. So such a map's token axis is a window of
// WINDOW_TOKENS that ends where the sequence does. The two axes before it place the window: one
// moves it back by its own length, and the other forward to the sequence's end. See head_maps.py.
constexpr int WINDOW_TOKENS = 1 << 30;

struct HeadMap {
  // (batch, heads, seqlen, head_dim), unless RAGGED.
  TensorMap map;
  // If RAGGED, how far a batch and a token move the window forward.
  int batch_step;
  int token_step;
  ROOFTILE_MEMBERS(map, batch_step, token_step)

  // The box has the first of `tokens`, and none from their end on.
  __device__ BoxCorner corner(int batch, int head, TokenRange tokens, int column) const {
#if RAGGED
    return {WINDOW_TOKENS, batch * batch_step + tokens.end * token_step, head,
            WINDOW_TOKENS - (tokens.end - tokens.first), column};
#else
    return {batch, head, tokens.first, column};
#endif
  }

  // As panels of 64 elements of the head, each with a 128-byte row for every token.
  template <int Tokens, int Dim>
  __device__ void load(uint32_t to, int batch, int head, TokenRange tokens,
                       uint32_t barrier) const {
#pragma unroll
    for (int panel = 0; panel < panels(Dim); ++panel)
      tma_load(to + panel * Tokens * 128, map, corner(batch, head, tokens, 64 * panel).at, barrier);
  }

  // Brings the same boxes to L2.
  template <int Dim>
  __device__ void prefetch(int batch, int head, TokenRange tokens) const {
#pragma unroll
    for (int panel = 0; panel < panels(Dim); ++panel)
      tma_prefetch(map, corner(batch, head, tokens, 64 * panel).at);
  }
};
