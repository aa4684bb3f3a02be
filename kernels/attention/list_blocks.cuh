// Looks through a mask before attention runs, and gives each block of each tile an entry in the
// tile's list. A thread block takes one such block, and each of its `slabs` warps some of the rows.
// close_lists.cu then takes out the blocks that the mask wholly hides.
#pragma once

#include "mask.cuh"

constexpr int MOST_SLABS = 8;
// A lane has 8 keys, and a row of a block at most 128.
constexpr int ROW_LANES = 16;
static_assert(TILE_N <= 8 * ROW_LANES);

// The part of the mask that one block covers.
struct Region {
  int batch;
  int first_head;
  int heads;
  TokenRange queries;
  TokenRange keys;
  bool is_edge;
};

// Eight values from `key` on. Those from `end` on repeat the last.
template <typename T>
__device__ Vector<float, 8> load_eight(const MaskLine& line, int key, int end) {
  const T* first = reinterpret_cast<const T*>(line.first) + key;
  const bool is_aligned = reinterpret_cast<uintptr_t>(first) % alignof(Packed<T, 8>) == 0;
  Vector<float, 8> values;
  if (line.stride == sizeof(T) && key + 8 <= end && is_aligned) {
    const auto elements = Packed<T, 8>::load(first);
#pragma unroll
    for (int i = 0; i < 8; ++i) values.at[i] = as_bias(elements[i]);
  } else {
#pragma unroll
    for (int i = 0; i < 8; ++i) values.at[i] = line.value<T>(min(key + i, end - 1));
  }
  return values;
}

struct BlockLister {
  static constexpr uint32_t SEEN = 1;
  static constexpr uint32_t NOT_ZERO = 2;

  // Null, or where the blocks that have values are copied for staged_mask.cuh. Its rows have
  // `copy_pitch` elements, and it has the mask's batches and heads.
  Element* copy;
  int copy_pitch;
  int slabs;
  // Hidden blocks stay on the list, for a kernel whose tiles take turns at every one.
  int keeps_hidden;
  ROOFTILE_MEMBERS(copy, copy_pitch, slabs, keeps_hidden)

  // The whole thread block calls this, and gets the Block's entry. With `is_needed`, its values are
  // copied even if they hide it.
  __device__ uint32_t entry_of(const Attention& attention, const Region& region, int index,
                               bool is_needed) const {
    const int slab = threadIdx.x / 32;
    const uint32_t own = inspect(attention, region, slab);
    const bool is_listed = __syncthreads_or(own & SEEN) || keeps_hidden;
    const bool has_values = __syncthreads_or(own & NOT_ZERO) || attention.slopes;
    if (copy && has_values && (is_listed || is_needed)) copy_slab(attention, region, slab);
    if (!is_listed) return Block::HIDDEN;
    return index << Block::FLAG_BITS | (has_values ? Block::HAS_VALUES : 0) |
           (region.is_edge ? Block::IS_EDGE : 0);
  }

  // Calls `take(head, query, key, values)` for this lane's part of a slab, among the pairs of rows
  // from `first_pair` up to `end_pair`.
  __device__ void each_eight(const Attention& attention, const Region& region, int slab,
                             int first_pair, int end_pair, auto take) const {
    const MaskArray& mask = attention.mask;
    const int lane = threadIdx.x % 32;
    const int key = region.keys.first + lane % ROW_LANES * 8;
    if (key >= region.keys.end) return;
    const int heads = mask.head_stride ? region.heads : 1;
    const int all_rows = region.queries.end - region.queries.first;
    const int rows = min(mask.query_stride ? all_rows : min(1, all_rows), 2 * slabs * end_pair);
    with_type(mask.type, [&](auto element) {
#pragma unroll 1
      for (int head = region.first_head; head < region.first_head + heads; ++head)
#pragma unroll 4
        for (int row = 2 * (slabs * first_pair + slab) + lane / ROW_LANES; row < rows;
             row += 2 * slabs) {
          const int query = region.queries.first + row;
          const MaskLine line = MaskLine::of_query(attention, 0, region.batch, head, query, 0);
          take(head, query, key, load_eight<decltype(element)>(line, key, region.keys.end));
        }
    });
  }

  // A whole warp calls this.
  __device__ uint32_t inspect(const Attention& attention, const Region& region, int slab) const {
    if (attention.mask.type == NO_VALUES) return SEEN;
    bool is_seen = false;
    bool is_not_zero = false;
    const auto look = [&](int, int, int, const Vector<float, 8>& values) {
#pragma unroll
      for (float value : values.at) {
        is_seen |= value != -INFINITY;
        is_not_zero |= value != 0.f;
      }
    };
    const auto found = [&] {
      return (__any_sync(~0u, is_seen) ? SEEN : 0) | (__any_sync(~0u, is_not_zero) ? NOT_ZERO : 0);
    };
    // The first rows of a dense bias tell all, and the rest is not read.
    each_eight(attention, region, slab, 0, 1, look);
    if (found() != (SEEN | NOT_ZERO)) each_eight(attention, region, slab, 1, TILE_M, look);
    return found();
  }

  __device__ void copy_slab(const Attention& attention, const Region& region, int slab) const {
    const MaskArray& mask = attention.mask;
    const int64_t own_batch = mask.batch_stride ? region.batch : 0;
    const int heads = mask.head_stride ? attention.heads : 1;
    const auto store = [&](int head, int query, int key, const Vector<float, 8>& values) {
      const int64_t matrix = own_batch * heads + (mask.head_stride ? head : 0);
      store_vector(copy + (matrix * attention.queries + query) * copy_pitch + key,
                   rounded<TYPE>(values));
    };
    each_eight(attention, region, slab, 0, TILE_M, store);
  }
};

// The tile and the block that a thread block looks through.
struct ListPlace {
  int batch;
  int head;
  int slot;
  int block;

  __device__ explicit ListPlace(const BlockLists& lists) {
    const unsigned list = blockIdx.x / (lists.pitch - 1);
    batch = list / lists.slots / lists.heads;
    head = list / lists.slots % lists.heads;
    slot = list % lists.slots;
    block = blockIdx.x % (lists.pitch - 1);
  }

  __device__ void write(const BlockLists& lists, uint32_t entry) const {
    if (threadIdx.x == 0) lists.of(batch, head, slot)[1 + block] = entry;
  }
};
