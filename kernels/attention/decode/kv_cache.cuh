// The keys of the decoding kernels: how many each sequence has, and where they lie.
#pragma once

#include <rooftile/fusion.cuh>
#include <rooftile/require.cuh>

#include "../slow_path.cuh"

struct KvCache {
  // Null if every sequence has all the keys.
  const int* lengths;
  // Null, or a row of `table_pitch` pages for each sequence. K and V are then
  // (pages, page_tokens, heads, head_dim).
  const int* page_table;
  int table_pitch;
  int pages;
  int page_tokens;
  // Null, or each sequence's first key, after its padding.
  const int* starts;
  ROOFTILE_MEMBERS(lengths, page_table, table_pitch, pages, page_tokens, starts)

  __device__ Sequence sequence(const Attention& attention, int batch) const {
    const int end = lengths ? lengths[batch] : attention.keys;
    const int first = GENERAL && starts ? min(starts[batch], end) : 0;
    return {batch, batch, 0, attention.queries, first, end - first};
  }

  // The part of it that lies inside the cache.
  __device__ static Sequence clamped(const Attention& attention, Sequence sequence) {
    const int end = min(max(sequence.first_key + sequence.keys, 0), attention.keys);
    sequence.first_key = min(max(sequence.first_key, 0), end);
    sequence.keys = end - sequence.first_key;
    return sequence;
  }

  __device__ static void check(const Attention& attention, const Sequence& sequence) {
    const int length = sequence.first_key + sequence.keys;
    ROOFTILE_REQUIRE(0 <= length && length <= attention.keys,
                     "attention: a length is negative, or more than the cache holds");
    ROOFTILE_REQUIRE(sequence.first_key >= 0, "attention: a start is negative");
  }

  // The keys that one query sees, but for a mask's values. There may be none.
  __device__ static TokenRange seen(const Attention& attention, const Sequence& sequence,
                                    int token) {
    const int end = attention.diagonal(sequence.queries, sequence.keys) + token + 1;
    const int first = WINDOW ? max(0, end - attention.window_keys()) : 0;
    return {sequence.first_key + first, sequence.first_key + min(sequence.keys, end)};
  }

  __device__ int page(int batch, int entry) const {
    return page_table[int64_t(batch) * table_pitch + entry];
  }

  __device__ bool has(int page) const { return 0 <= page && page < pages; }

  // Only for a page that is read. The table may hold anything past a sequence's length.
  __device__ void check_page(int page) const {
    ROOFTILE_REQUIRE(has(page), "attention: page_table names a page that k and v do not have");
  }

  // A whole warp takes the slow path for one query, if it needs it.
  __device__ void repair(const Attention& attention, int batch, int token, int head) const {
    const Sequence own = sequence(attention, batch);
    const int kv_head = head / attention.group;
    const auto head_in = [&](const Heads<const Element>& array, int key) {
      if (!page_table) return array.at(batch, key, kv_head);
      return array.at(page(batch, key / page_tokens), key % page_tokens, kv_head);
    };
    repair_output(attention, batch, token, head, seen(attention, own, token),
                  MaskLine::of_query(attention, own, head, token), head_in);
  }
};

// Keep what is read first near the start: each further line of the constant cache is a miss.
struct DecodeParams {
  // Null unless combine.cu joins the splits.
  float* partials;
  int splits;
  KvCache cache;
  Attention attention;
  ROOFTILE_MEMBERS(partials, splits, cache, attention)
};
