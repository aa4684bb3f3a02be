// Looks through one tile's part of a mask before attention runs, and lists the blocks that it does
// not wholly hide. A thread block takes one tile, and `slabs` warps share each of its blocks.
#pragma once

#include "mask.cuh"

constexpr int MOST_WARPS = 32;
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

  // The whole block calls this, for the blocks from `first` up to `end`. With `needs_one`, a tile
  // that sees nothing still lists the first.
  __device__ void write(const Attention& attention, uint32_t* list, int first, int end,
                        bool needs_one, auto region_of) const {
    __shared__ uint32_t findings[MOST_WARPS];
    const int warp = threadIdx.x / 32;
    const int blocks_per_round = blockDim.x / 32 / slabs;
    // Only the first thread's is of use.
    int count = 0;
#pragma unroll 1
    for (int round = first; round < end; round += blocks_per_round) {
      const int block = round + warp / slabs;
      const uint32_t own = block < end ? inspect(attention, region_of(block), warp % slabs) : 0;
      if (threadIdx.x % 32 == 0) findings[warp] = own;
      __syncthreads();
      const auto found_in = [&](int of_block) {
        uint32_t found = attention.slopes ? NOT_ZERO : 0;
        for (int slab = 0; slab < slabs; ++slab)
          found |= findings[(of_block - round) * slabs + slab];
        return found;
      };
      const auto is_listed = [&](uint32_t found) { return keeps_hidden || (found & SEEN); };
      if (copy && block < end && (found_in(block) & NOT_ZERO))
        if (is_listed(found_in(block)) || (needs_one && block == first))
          copy_slab(attention, region_of(block), warp % slabs);
      for (int each = round; threadIdx.x == 0 && each < min(end, round + blocks_per_round);
           ++each) {
        const uint32_t found = found_in(each);
        if (!is_listed(found)) continue;
        list[++count] = each << Block::FLAG_BITS | (found & NOT_ZERO ? Block::HAS_VALUES : 0) |
                        (region_of(each).is_edge ? Block::IS_EDGE : 0);
      }
      __syncthreads();
    }
    if (threadIdx.x > 0) return;
    if (needs_one && count == 0)
      list[++count] = first << Block::FLAG_BITS | Block::HAS_VALUES | Block::IS_EDGE;
    list[0] = count;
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

// The tile whose list a thread block writes.
struct ListPlace {
  int batch;
  int head;
  int slot;

  __device__ explicit ListPlace(const BlockLists& lists)
      : batch(blockIdx.x / lists.slots / lists.heads),
        head(blockIdx.x / lists.slots % lists.heads),
        slot(blockIdx.x % lists.slots) {}
};
