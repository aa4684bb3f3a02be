// Where each sequence's tokens lie. Unless RAGGED, a sequence is the whole of its batch. Otherwise
// the sequences are packed end to end in one batch, or each is a range of its own padded batch.
#pragma once

#include "attention.cuh"

struct Sequences {
  // Packed sequences have `count` + 1 starts, and padded ones a first token and an end each.
  // count_tiles.cu has refused any that lie outside the arrays.
  const int* q_bounds;
  const int* k_bounds;
  // That kernel also numbers the tiles of one head. These are each sequence's first, and then the
  // count of them all.
  const int* first_slots;
  int count;
  int is_padded;
  ROOFTILE_MEMBERS(q_bounds, k_bounds, first_slots, count, is_padded)

  __device__ TokenRange range(const int* bounds, int number) const {
    const int* own = bounds + (is_padded ? 2 * number : number);
    return {own[0], own[1]};
  }

  __device__ Sequence at(const Attention& attention, int number) const {
    if (!RAGGED) return {number, number, 0, attention.queries, 0, attention.keys};
    const TokenRange queries = range(q_bounds, number);
    const TokenRange keys = range(k_bounds, number);
    return {.number = number,
            .batch = is_padded ? number : 0,
            .first_query = queries.first,
            .queries = queries.end - queries.first,
            .first_key = keys.first,
            .keys = keys.end - keys.first};
  }

  // The number of the sequence that has this slot. Unless RAGGED, each batch has slots of its own.
  __device__ int with_slot(int batch, int slot) const {
    return RAGGED ? last_from(first_slots, slot) : batch;
  }

  __device__ int first_slot(int number) const { return RAGGED ? first_slots[number] : 0; }

  __device__ int with_query(int batch, int token) const {
    return RAGGED && !is_padded ? last_from(q_bounds, token) : batch;
  }

  __device__ bool is_padding(const int* bounds, int batch, int token) const {
    if (!RAGGED || !is_padded) return false;
    const TokenRange own = range(bounds, batch);
    return token < own.first || token >= own.end;
  }

  // The last sequence whose entry in `firsts` is at most `value`.
  __device__ int last_from(const int* firsts, int value) const {
    int number = 0;
    // A binary search, from the highest bit of `count` down.
    for (int step = 1 << (31 - __clz(count)); step; step /= 2)
      if (number + step < count && firsts[number + step] <= value) number += step;
    return number;
  }

  // Calls `take(batch, token)` for the padding among `tokens` of each batch. `warps` warps of every
  // block share them, and this one is number `warp`.
  __device__ void each_padding(const int* bounds, int tokens, int warp, int warps,
                               auto take) const {
    const int rows = RAGGED && is_padded ? count * tokens : 0;
#pragma unroll 1
    for (int row = blockIdx.x * warps + warp; row < rows; row += gridDim.x * warps)
      if (is_padding(bounds, row / tokens, row % tokens)) take(row / tokens, row % tokens);
  }
};

// A whole warp zeroes all the heads of a token.
template <int Dim>
__device__ void zero_token(const Heads<Element>& array, int batch, int token, int heads,
                           int head_size) {
#pragma unroll 1
  for (unsigned chunk = threadIdx.x % 32; chunk < heads * (Dim / 8); chunk += 32) {
    const int column = chunk % (Dim / 8) * 8;
    if (column < head_size)
      store_vector(array.at(batch, token, chunk / (Dim / 8)) + column, Vector<Element, 8>{});
  }
}

// Numbers a kernel's tiles, of which each head has `slots`. Heads go in sections, and a section's
// heads take their slots in step. The last section, from head `last_section`, is large enough for
// its short tiles to even out the SMs' work.
//
// Heads count through all the batches, unless RAGGED: a head's slots then count through all the
// sequences, and only the device knows how many there are.
struct Sections {
  unsigned slots;
  unsigned section_heads;
  unsigned last_section;
  unsigned heads;
  ROOFTILE_MEMBERS(slots, section_heads, last_section, heads)

  struct Place {
    unsigned head;
    // How many of the head's tiles come before this one.
    unsigned rank;
  };

  __device__ Sections counted(const Sequences& sequences) const {
    const unsigned own_slots = RAGGED ? sequences.first_slots[sequences.count] : slots;
    return {own_slots, section_heads, last_section, heads};
  }

  __device__ unsigned count() const { return slots * heads; }

  __device__ Place place(unsigned index) const {
    const unsigned first_head = min(index / (slots * section_heads) * section_heads, last_section);
    const unsigned within = index - first_head * slots;
    const unsigned own_heads = first_head < last_section ? section_heads : heads - first_head;
    return {first_head + within % own_heads, within / own_heads};
  }
};
