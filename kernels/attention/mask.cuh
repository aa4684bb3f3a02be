// The score hook: the soft cap, and then what a mask and ALiBi add to the logits.
//
// A boolean mask adds 0 or -inf. Wherever -inf is added, the score is replaced, so NaN behind a
// mask is gone. If MASK is 1, each thread loads its own values, whatever their type and strides. If
// it is 2, TMA stages them: see staged_mask.cuh. 3 is as 1, but no kernel has listed the blocks
// that the mask leaves, so all are taken.
#pragma once

#include <rooftile/fragment.cuh>

#include "attention.cuh"

constexpr bool STAGED_MASK = MASK == 2;
constexpr bool LISTED = MASK == 1 || MASK == 2;

__device__ inline float as_bias(uint8_t is_seen) { return is_seen ? 0.f : -INFINITY; }
__device__ inline float as_bias(Element value) { return float(value); }
__device__ inline float as_bias(float value) { return value; }

__device__ inline float with_bias(float score, float factor, float bias) {
  return bias == -INFINITY ? -INFINITY : fmaf(score, factor, bias);
}

// Calls `use` with a value of the type that the mask's elements have, if it has any.
__device__ void with_type(MaskType type, auto use) {
  if (type == BOOLEAN) use(uint8_t{});
  if (type == BIAS) use(Element{});
  if (type == BIAS_F32) use(float{});
}

// What is added along one query's keys, or along one key's queries. Those are its columns, and they
// are numbered as in the arrays.
struct MaskLine {
  MaskType type;
  const uint8_t* first;
  int stride;
  int last_column;
  float slope;
  // The column at the line's own position.
  int own_column;

  // Query 0's own position is that of the key `own_key`.
  __device__ static MaskLine of_query(const Attention& attention, int sequence_number, int batch,
                                      int head, int query, int own_key) {
    const MaskArray& mask = attention.mask;
    const int64_t offset = int64_t(min(query, attention.queries - 1)) * mask.query_stride;
    return {.type = mask.type,
            .first = mask.first + batch * mask.batch_stride + head * mask.head_stride + offset,
            .stride = mask.key_stride,
            .last_column = attention.keys - 1,
            .slope = slope_of(attention, sequence_number, head),
            .own_column = query + own_key};
  }

  __device__ static MaskLine of_key(const Attention& attention, int sequence_number, int batch,
                                    int head, int key, int own_key) {
    const MaskArray& mask = attention.mask;
    const int64_t offset = int64_t(min(key, attention.keys - 1)) * mask.key_stride;
    return {.type = mask.type,
            .first = mask.first + batch * mask.batch_stride + head * mask.head_stride + offset,
            .stride = mask.query_stride,
            .last_column = attention.queries - 1,
            .slope = slope_of(attention, sequence_number, head),
            .own_column = key - own_key};
  }

  __device__ static MaskLine of_query(const Attention& attention, const Sequence& sequence,
                                      int head, int query) {
    return of_query(attention, sequence.number, sequence.batch, head, query,
                    own_key(attention, sequence));
  }

  __device__ static int own_key(const Attention& attention, const Sequence& sequence) {
    return sequence.first_key + attention.own_key(sequence.queries, sequence.keys) -
           sequence.first_query;
  }

  __device__ static float slope_of(const Attention& attention, int sequence_number, int head) {
    if (!attention.slopes) return 0.f;
    return attention.slopes[int64_t(sequence_number) * attention.slopes_pitch + head];
  }

  // The mask's own value. A column past the array's end reads as its last.
  template <typename T>
  __device__ float value(int column) const {
    return as_bias(*reinterpret_cast<const T*>(first + int64_t(min(column, last_column)) * stride));
  }

  __device__ float value(int column) const {
    float found = 0.f;
    with_type(type, [&](auto element) { found = value<decltype(element)>(column); });
    return found;
  }

  __device__ bool hides(int column) const { return MASK && value(column) == -INFINITY; }

  // One score's whole way through the hook.
  __device__ float score(const Attention& attention, float dot, int column) const {
    const float capped = attention.capped(dot);
    if (!MASK) return capped;
    const float biased = with_bias(capped, attention.factor_before_adding(), value(column));
    return fmaf(-slope, fabsf(float(own_column - column)), biased);
  }
};

template <int Columns>
__device__ void apply_cap(const Attention& attention, AccumulatorFragment<Columns>& scores) {
#pragma unroll
  for (int i = 0; i < scores.COUNT; ++i) scores[i] = attention.capped(scores[i]);
}

// For a block to which nothing is added.
template <int Columns>
__device__ void add_nothing(const Attention& attention, AccumulatorFragment<Columns>& scores) {
  if (!attention.adds()) return;
#pragma unroll
  for (int i = 0; i < scores.COUNT; ++i) scores[i] *= attention.unadded_unit();
}

// For lines that each have one value.
template <int Columns>
__device__ void add_to_rows(AccumulatorFragment<Columns>& scores, float factor,
                            const MaskLine (&lines)[2]) {
  const float biases[] = {lines[0].value(0), lines[1].value(0)};
#pragma unroll
  for (int i = 0; i < scores.COUNT; ++i)
    scores[i] = with_bias(scores[i], factor, biases[scores.half(i)]);
}

// For a line that the whole warp shares. Each lane loads one of every 32 columns.
template <int Columns>
__device__ void add_to_columns(AccumulatorFragment<Columns>& scores, float factor,
                               const MaskLine& line, int first_column) {
  constexpr int LOADS = (Columns + 31) / 32;
  float loaded[LOADS];
  with_type(line.type, [&](auto element) {
#pragma unroll
    for (int i = 0; i < LOADS; ++i)
      loaded[i] = line.value<decltype(element)>(first_column + 32 * i + threadIdx.x % 32);
  });
#pragma unroll
  for (int j = 0; j < scores.COUNT_IN_ROW; ++j) {
    const int column = scores.column(scores.index(0, j));
    const float bias = __shfl_sync(~0u, loaded[column / 32], column % 32 + fragment_first_column());
    for (int half : {0, 1})
      scores.in_row(half, j) = with_bias(scores.in_row(half, j), factor, bias);
  }
}

// Calls `change(eight, first_column)` for each 16 columns of a fragment. Unrolled, its loads and
// their addresses would all be made first, for which there are no registers. A loop cannot index
// registers, so it rotates the fragment instead.
template <int Columns>
__device__ void change_in_steps(AccumulatorFragment<Columns>& scores, auto change) {
#pragma unroll 1
  for (int column = 0; column < Columns; column += 16) {
    AccumulatorFragment<16> eight;
#pragma unroll
    for (int i = 0; i < eight.COUNT; ++i) eight[i] = scores[i];
    change(eight, column + fragment_first_column());
#pragma unroll
    for (int i = 0; i < scores.COUNT; ++i) {
      const int from = i + eight.COUNT;
      scores[i] = from < scores.COUNT ? scores[from] : eight[from - scores.COUNT];
    }
  }
}

// For any lines.
template <int Columns>
__device__ void add_to_each(AccumulatorFragment<Columns>& scores, float factor,
                            const MaskLine (&lines)[2], int first_column) {
  change_in_steps(scores, [&](AccumulatorFragment<16>& eight, int column) {
    with_type(lines[0].type, [&](auto element) {
#pragma unroll
      for (int i = 0; i < eight.COUNT; ++i) {
        const MaskLine& line = lines[eight.half(i)];
        const float bias = line.value<decltype(element)>(first_column + column + eight.column(i));
        eight[i] = with_bias(eight[i], factor, bias);
      }
    });
  });
}

// `lines` are those of the thread's two rows, and the block starts at `first_column`. With
// `are_shared`, all the warp's rows have the same values in the mask.
template <int Columns>
__device__ void add_lines(const Attention& attention, AccumulatorFragment<Columns>& scores,
                          const MaskLine (&lines)[2], int first_column, bool are_shared) {
  const float factor = attention.factor_before_adding();
  if (lines[0].stride == 0)
    add_to_rows(scores, factor, lines);
  else if (are_shared)
    add_to_columns(scores, factor, lines[0], first_column);
  else
    add_to_each(scores, factor, lines, first_column);
  if (!attention.slopes) return;
  first_column += fragment_first_column();
#pragma unroll
  for (int i = 0; i < scores.COUNT; ++i) {
    const MaskLine& line = lines[scores.half(i)];
    const float distance = float(line.own_column - first_column) - scores.column(i);
    scores[i] = fmaf(-line.slope, fabsf(distance), scores[i]);
  }
}

// One of a tile's blocks, as an entry of its list. Unless they are LISTED, a tile takes all its
// blocks in turn and has no list.
struct Block {
  static constexpr uint32_t HAS_VALUES = 1;
  static constexpr uint32_t IS_EDGE = 2;
  static constexpr int FLAG_BITS = 2;
  // Only in a list that is not yet closed.
  static constexpr uint32_t HIDDEN = ~0u;

  uint32_t entry;

  __device__ int index() const { return entry >> FLAG_BITS; }
  // Whether the mask adds anything to it.
  __device__ bool has_values() const { return MASK && (entry & HAS_VALUES); }
  // Whether every query sees every key, as it is.
  __device__ bool is_plain() const { return !(entry & (HAS_VALUES | IS_EDGE)); }
};

// For each tile, the count of the blocks that its mask does not wholly hide, and then those Blocks.
// close_lists.cu ends them. Batches or heads that share a mask share their lists.
struct BlockLists {
  uint32_t* first;
  int batches;
  int heads;
  int slots;
  int pitch;
  ROOFTILE_MEMBERS(first, batches, heads, slots, pitch)

  __device__ uint32_t* of(int batch, int head, int slot) const {
    const int64_t own_batch = batches > 1 ? batch : 0;
    const int own_head = heads > 1 ? head : 0;
    return first + ((own_batch * heads + own_head) * slots + slot) * pitch;
  }
};
