// A forward kernel's unit of work: TILE_M queries of one head, and the keys that they see.
#pragma once

#include "../sequences.cuh"
#include "../slow_path.cuh"
#include "../softmax.cuh"

// `token` and `first_key` index the arrays. `keys` and `diagonal` count from `first_key`. A tile
// has at least one row, and at least one block of TILE_N keys.
struct QueryTile {
  int batch;
  int head;
  int token;
  int rows;
  int first_key;
  int keys;
  int diagonal;
  int blocks;
  // Without a MASK these must take no room, or short sequences lose 2%. An empty member would not
  // do, because nvcc 13.0 writes past a struct that has one with [[no_unique_address]].
#if MASK
  const uint32_t* list;
  int sequence_number;
  // As in MaskLine.
  int own_key;
#else
  static constexpr const uint32_t* list = nullptr;
  static constexpr int sequence_number = 0;
  static constexpr int own_key = 0;
#endif

  __device__ Block block(int number) const {
    if (LISTED) return {list[1 + number]};
    return {number << Block::FLAG_BITS | (MASK ? Block::HAS_VALUES : 0)};
  }

  // Where that block starts, counted from `first_key`.
  __device__ int start_of(int number) const {
    return (LISTED ? block(number).index() : number) * TILE_N;
  }

  // `row` is the tile's row that is this thread's first half.
  __device__ Visible visible(int row, int window) const {
    const int last = diagonal + row;
    return {{last - window, last + 8 - window}, {min(last, keys - 1), min(last + 8, keys - 1)}};
  }

  __device__ MaskLine line(const Attention& attention, int row) const {
    return MaskLine::of_query(attention, sequence_number, batch, head, token + row, own_key);
  }

  // Adds the mask to a block's scores, with each thread loading its own values.
  __device__ void add_mask(const Attention& attention, AccumulatorFragment<TILE_N>& scores, int row,
                           Block to) const {
    if (!to.has_values()) return add_nothing(attention, scores);
    add_lines(attention, scores, {line(attention, row), line(attention, row + 8)},
              first_key + to.index() * TILE_N, attention.mask.query_stride == 0);
  }

  // Those that the 64 rows from `row` on need. It is at least one, which keeps their code simple.
  __device__ int blocks_for(int row) const {
    if (MASK) return blocks;
    return row < rows ? max(1, (min(keys, diagonal + row + 64) + TILE_N - 1) / TILE_N) : 1;
  }

  // The blocks from `x` up to `y` are those that all of these 64 rows see whole.
  __device__ int2 whole_blocks(int row, int window) const {
    return {WINDOW ? (max(0, diagonal + row + 64 - window) + TILE_N - 1) / TILE_N : 0,
            min(keys, diagonal + row + 1) / TILE_N};
  }

  // Normalises the warp's rows and stores them, straight from its registers.
  __device__ void store(const Attention& attention, int row, const Softmax& softmax,
                        const OutputFragment& output, FiniteCheck& check) const {
    const int lane = threadIdx.x % 4;
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const float sum = softmax.total(half);
      // Made only where it is needed: ahead of the stores, it costs short sequences 1%.
      const auto total = [&] {
        return attention.total(head, softmax.largest[half], sum * softmax.unit(half));
      };
      const float factor = normaliser(sum) * (SINKS ? total().share_of_keys : 1.f);
      Element* to = attention.out.at(batch, token + row, head) + 8 * lane;
      if (row < rows && lane == 0) attention.store_lse(batch, token + row, head, total());
#pragma unroll
      for (int column = 0; column < V_DIM; column += 32) {
        Vector<uint32_t, 4> words = rounded_pairs(output, half, column, factor);
        check.see(words);
        transpose_among_four(words.at);
        if (row < rows && column + 8 * lane < attention.v_head_size)
          *reinterpret_cast<Vector<uint32_t, 4>*>(to + column) = words;
      }
      row += 8;
    }
  }

  // A whole warp takes the slow path for those of its 16 rows that need it.
  __device__ void repair(const Attention& attention, int warp) const {
    const int kv_head = head / attention.group;
    const auto head_in = [&](const Heads<const Element>& array, int key) {
      return array.at(batch, key, kv_head);
    };
#pragma unroll 1
    for (int row = 16 * warp; row < min(rows, 16 * warp + 16); ++row) {
      const int last = diagonal + row;
      const int first = WINDOW ? max(0, last + 1 - attention.window_keys()) : 0;
      const TokenRange seen{first_key + first, first_key + min(keys, last + 1)};
      repair_output(attention, batch, token + row, head, seen, line(attention, row), head_in);
    }
  }
};

// Numbers the tiles. A section's K and V fit in L2 together, and its last queries go first, since
// under a causal mask they take longest.
struct TileOrder {
  Sequences sequences;
  Sections sections;
  BlockLists lists;
  ROOFTILE_MEMBERS(sequences, sections, lists)

  // Call this once the kernel before has ended, and use only what it gives.
  __device__ TileOrder counted() const { return {sequences, sections.counted(sequences), lists}; }

  __device__ unsigned count() const { return sections.count(); }

  __device__ QueryTile locate(const Attention& attention, unsigned index) const {
    const auto [all_head, rank] = sections.place(index);
    const int batch = all_head / attention.heads;
    const int head = all_head % attention.heads;
    const int slot = sections.slots - 1 - rank;
    QueryTile tile = in_slot(attention, batch, head, slot);
#if MASK
    if (LISTED) {
      tile.list = lists.of(batch, head, slot);
      tile.blocks = tile.list[0];
    }
#endif
    return tile;
  }

  // With all its blocks, whatever a mask hides.
  __device__ QueryTile in_slot(const Attention& attention, int batch, int head, int slot) const {
    const Sequence sequence = sequences.at(attention, sequences.with_slot(batch, slot));
    const int first_row = (slot - sequences.first_slot(sequence.number)) * TILE_M;
    const int rows = min(TILE_M, sequence.queries - first_row);
    const int diagonal = attention.diagonal(sequence.queries, sequence.keys) + first_row;
    int skipped = WINDOW ? max(0, diagonal + 1 - attention.window_keys()) : 0;
    // TMA's boxes of the mask must start at a multiple of 16 bytes.
    if (STAGED_MASK) skipped -= skipped % 8;
    const int keys = min(sequence.keys, diagonal + rows) - skipped;
    return {.batch = sequence.batch,
            .head = head,
            .token = sequence.first_query + first_row,
            .rows = rows,
            .first_key = sequence.first_key + skipped,
            .keys = keys,
            .diagonal = diagonal - skipped,
            .blocks = max(1, (keys + TILE_N - 1) / TILE_N),
#if MASK
            .sequence_number = sequence.number,
            .own_key = MaskLine::own_key(attention, sequence)
#endif
    };
  }

  // Writes the results of a padded batch's padding. `warps` warps of every block share that.
  __device__ void fill_padding(const Attention& attention, int warp, int warps) const {
    const auto fill = [&](int batch, int token) {
      zero_token<V_DIM>(attention.out, batch, token, attention.heads, attention.v_head_size);
#pragma unroll 1
      for (int head = threadIdx.x % 32; head < attention.heads; head += 32)
        attention.store_lse(batch, token, head, {-INFINITY, 0.f});
    };
    sequences.each_padding(sequences.q_bounds, attention.queries, warp, warps, fill);
  }
};
