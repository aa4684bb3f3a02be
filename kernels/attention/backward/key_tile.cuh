// The backward kernels' unit of work: TILE_N keys of one KV head, and the queries that see them.
#pragma once

#include "../fragments.cuh"
#include "../sequences.cuh"
#include "../slow_path.cuh"

// For each half of a thread's keys, the queries that see it are those from `first` up to `end`.
struct Seeing {
  int first[2];
  int end[2];

  // `scores` are of the queries from `query` on. Only a block on an edge does more than the test.
  template <int Queries>
  __device__ void mask(AccumulatorFragment<Queries>& scores, int query) const {
    if (query >= max(first[0], first[1]) && (!WINDOW || query + Queries <= end[0])) return;
    query += fragment_first_column();
#pragma unroll
    for (int i = 0; i < scores.COUNT; ++i) {
      const int column = scores.column(i);
      const int half = scores.half(i);
      if (column < first[half] - query || (WINDOW && column >= end[half] - query))
        scores[i] = -INFINITY;
    }
  }
};

// One head of `count` neighbouring tokens.
struct HeadRows {
  int batch;
  int head;
  int token;
  int count;

  // A warp's gradients of 16 of them. `row` is the one that is this thread's first half.
  template <int Dim>
  __device__ void store(const Heads<Element>& array, int row, int head_size,
                        const AccumulatorFragment<Dim>& gradient, float factor,
                        FiniteCheck& check) const {
#pragma unroll
    for (int i = 0; i < Dim / 16; ++i) {
      const int half = i % 2;
      const int first_column = i / 2 * 32;
      const int column = first_column + threadIdx.x % 4 * 8;
      Vector<uint32_t, 4> words = rounded_pairs(gradient, half, first_column, factor);
      check.see(words);
      transpose_among_four(words.at);
      if (row + 8 * half < count && column < head_size)
        store_vector(
            reinterpret_cast<uint32_t*>(array.at(batch, token + row + 8 * half, head) + column),
            words);
    }
  }
};

// One block of TILE_M queries, in one head.
struct Step {
  int block;
  int head;
  // Whether a mask adds anything to its scores.
  bool has_values;
};

// `token` and `first_query` index the arrays. All else counts from the start of the sequence:
// `index` in tiles of keys, and the blocks in TILE_M queries.
struct KeyTile {
  int batch;
  int kv_head;
  int token;
  int rows;
  int index;
  int diagonal;
  int first_query;
  int queries;
  int first_block;
  int end_block;
  int first_slot;
  int slots;
  int sequence_number;
  // For a MASK. `own_key` is as in MaskLine.
  int own_key;
  const uint32_t* list;

  // The last queries come first, since under a causal mask all tiles have those. So tiles that
  // take turns keep in step. Of the steps in that order, this takes `first`, and every `stride`-th.
  __device__ void each_step(int group, int first, int stride, auto take) const {
    // The shuffles tell the compiler that the loop is the same across the warp.
    const int least = MASK ? 1 : __shfl_sync(~0u, first_block, 0);
    int position = __shfl_sync(~0u, MASK ? list[0] : end_block - 1, 0);
    const int first_head = kv_head * group;
    int member = 0;
    const auto advance = [&](int steps) {
      member += steps;
      if (steps == 1 && member == group) {
        member = 0;
        --position;
      }
      for (; steps != 1 && member >= group; member -= group) --position;
    };
    if (first) advance(first);
#pragma unroll 1
    while (position >= least) {
      const Block listed{MASK ? __shfl_sync(~0u, list[position], 0) : 0};
      take(Step{MASK ? listed.index() : position, first_head + member, listed.has_values()});
      advance(stride);
    }
  }

  // The same steps, for a window of so many keys. There each tile has other queries, so from the
  // last ones on no two tiles would use a block at once, and grouped heads would push it out of L2
  // between them. Here every tile has a block at the same place in a cycle of the window's length.
  __device__ void each_step_in_cycle(int group, int window, int first, int stride,
                                     auto take) const {
    const int least = __shfl_sync(~0u, first_block, 0);
    const int last = __shfl_sync(~0u, end_block - 1, 0);
    const unsigned cycle = (unsigned(window) + TILE_N + TILE_M - 2) / TILE_M;
    const unsigned past_last = (queries - 1) / TILE_M - last;
    const int at_cycles_start = last - int((cycle - past_last % cycle) % cycle);
    // Heads that are not grouped stay in L2 anyway.
    const bool starts_at_last = group == 1 || at_cycles_start < least;
    int position = __shfl_sync(~0u, starts_at_last ? last : at_cycles_start, 0);
    int blocks_left = last + 1 - least;
    int member = first;
#pragma unroll 1
    for (;; member += stride) {
      for (; member >= group; member -= group) {
        position = position == least ? last : position - 1;
        --blocks_left;
      }
      if (blocks_left <= 0) return;
      take(Step{position, kv_head * group + member, false});
    }
  }

  __device__ TokenRange own_keys() const { return {token, token + rows}; }

  // From the one at `row` of a block, to the sequence's end.
  __device__ TokenRange queries_from(int block, int row = 0) const {
    return {first_query + block * TILE_M + row, first_query + queries};
  }

  // `row` is the tile's row that is this thread's first half.
  __device__ Seeing seeing(int row, int window) const {
    const int first = index * TILE_N + row - diagonal;
    const int never = 1 << 30;
    return {{row < rows ? first : never, row + 8 < rows ? first + 8 : never},
            {first + window, first + 8 + window}};
  }

  __device__ MaskLine line(const Attention& attention, int row, int head) const {
    return MaskLine::of_key(attention, sequence_number, batch, head, token + row, own_key);
  }

  // How many earlier tiles have this block of queries too.
  __device__ int turn(int block, int window) const {
    return index - (WINDOW ? max(0, block * TILE_M + diagonal + 1 - window) / TILE_N : 0);
  }

  // Numbers the blocks of queries in all sequences and heads.
  __device__ int64_t slot(const Attention& attention, int block, int head) const {
    return (int64_t(batch) * attention.heads + head) * slots + first_slot + block;
  }

  __device__ HeadRows heads() const { return {batch, kv_head, token, rows}; }
};

// Numbers the tiles. A head's first keys go first, since under a causal mask they take longest.
struct KeyOrder {
  Sequences sequences;
  // Of the KV heads.
  Sections sections;
  // The blocks of queries that one head of one batch has at most.
  unsigned query_slots;
  BlockLists lists;
  ROOFTILE_MEMBERS(sequences, sections, query_slots, lists)

  // Call these once the kernel before has ended.
  __device__ Sections counted() const { return sections.counted(sequences); }

  __device__ KeyTile locate(const Attention& attention, unsigned index) const {
    const auto [all_head, slot] = counted().place(index);
    const unsigned kv_heads = attention.heads / attention.group;
    KeyTile tile = in_slot(attention, all_head / kv_heads, all_head % kv_heads, slot);
    if (MASK) tile.list = lists.of(all_head / kv_heads, tile.kv_head, slot);
    return tile;
  }

  __device__ KeyTile in_slot(const Attention& attention, int batch, int kv_head, int slot) const {
    const Sequence sequence = sequences.at(attention, sequences.with_slot(batch, slot));
    const int index = slot - sequences.first_slot(sequence.number);
    const int diagonal = attention.diagonal(sequence.queries, sequence.keys);
    const int first = index * TILE_N - diagonal;
    const int end = WINDOW ? min(sequence.queries, first + TILE_N - 1 + attention.window_keys())
                           : sequence.queries;
    // Packed sequences may each end in a part of a block.
    const int earlier_sequences = RAGGED && !sequences.is_padded ? sequence.number : 0;
    return {.batch = sequence.batch,
            .kv_head = kv_head,
            .token = sequence.first_key + index * TILE_N,
            .rows = min(TILE_N, sequence.keys - index * TILE_N),
            .index = index,
            .diagonal = diagonal,
            .first_query = sequence.first_query,
            .queries = sequence.queries,
            .first_block = max(0, first) / TILE_M,
            .end_block = (max(0, end) + TILE_M - 1) / TILE_M,
            .first_slot = sequence.first_query / TILE_M + earlier_sequences,
            .slots = int(query_slots),
            .sequence_number = sequence.number,
            .own_key = MaskLine::own_key(attention, sequence)};
  }
};
