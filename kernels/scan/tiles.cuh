// Segmented sums of a flat array whose segments all have one length. A sum here is
// whatever operators.cuh joins.
//
// A thread holds ROWS vectors of 16 bytes, and a warp ROWS consecutive rows of 32 vectors. A
// `Groups` policy sums within a group of one or two lanes. This file joins the groups: along a
// row, down a warp's rows, across a block's warps, and across blocks. Whether a partial sum
// belongs to an element's segment follows from positions alone, and it is selected, never
// multiplied, so an infinity reaches only the later elements of its own segment.
#pragma once

#include <cstdint>

#include "look_back.cuh"
#include "vectors.cuh"

// Who shares segments. A warp or a block takes a `span` of whole segments; a grid needs none.
enum Scope { WARP, BLOCK, GRID };

// Where an element lies: its segment, counted from the span's first, and its place in that.
struct Position {
  uint32_t segment, place;

  __device__ Position(uint32_t offset, uint32_t length)
      : segment(offset / length), place(offset % length) {}

  __device__ void advance(Position step, uint32_t length) {
    segment += step.segment, place += step.place;
    if (place >= length) place -= length, ++segment;
  }
};

// Writes every inclusive sum, or with `Reduce` each segment's last.
template <typename Groups, Scope scope, int Rows, bool Reduce, typename T, typename Out>
__device__ void sum_segments(const T* __restrict__ x, Out* __restrict__ out, uint64_t* states,
                             uint64_t count, uint64_t full_length, uint32_t span) {
  constexpr uint32_t SIZE = Vector<T>::SIZE, GROUP = Groups::LANES * SIZE, ROW = 32 * SIZE;
  constexpr uint32_t WARPS = THREADS / 32, WARP_SPAN = Rows * ROW, TILE = WARPS * WARP_SPAN;
  constexpr bool whole_groups = Groups::WHOLE;
  static_assert(Rows % 2 == 0, "rows are summed in pairs");
  const uint32_t warp = threadIdx.x / 32, lane = threadIdx.x % 32;

  TileId id = {scope == WARP ? blockIdx.x * WARPS + warp : blockIdx.x};
  // The block will claim this tile or one near it, so DRAM can start before the claim is back.
  if (scope == GRID && !Reduce) prefetch_tile<TILE>(x, uint64_t(blockIdx.x) * TILE, count);
  if (scope == GRID) id = claim_tile(states), span = TILE;
  const uint64_t begin = uint64_t(id.tile) * span;
  if (begin >= count) return;
  const int available = min(uint64_t(span), count - begin);
  const uint32_t warp_begin = scope == WARP ? 0 : warp * WARP_SPAN, mine = warp_begin + lane * SIZE;

  HeldRows<T, Rows, (Rows > 4 && !(Reduce && Groups::WHOLE))> rows;
  rows.template load<whole_groups>(x + begin + mine, available - int(mine));

  // A tile cannot tell a long segment from a shorter one that ends at the same element, and the
  // shorter keeps the arithmetic below in 32 bits.
  const uint32_t length = min(full_length, uint64_t(2 * TILE));
  const uint64_t first_segment =
      scope == GRID ? begin / full_length : uint64_t(id.tile) * (span / length);
  const uint64_t behind = scope == GRID ? begin - first_segment * full_length : 0;
  const uint32_t start = behind == 0 || length == full_length
                             ? behind
                             : length - min(full_length - behind, uint64_t(TILE + GROUP));
  const uint32_t in_row = lane / Groups::LANES * GROUP;
  const Position first(start + warp_begin + in_row, length), step(ROW, length);
  const uint32_t last_in_group = (GROUP - 1) % length;

  // For each row: the sum of its segment's elements in this warp that lie before this group.
  Carry before[Rows], totals[Rows], carry = IDENTITY;
  uint32_t reach;
  Position position = first;
#pragma unroll
  for (int r = 0; r < Rows; r += 2) {
    Position next = position;
    next.advance(step, length);
    const Vector<T> vectors[2] = {rows.get(r), rows.get(r + 1)};
    Groups::totals(vectors, {position.place, next.place}, length, totals + r);
#pragma unroll
    for (int row = r; row < r + 2; ++row, position.advance(step, length)) {
      // How far back the segment of the group's last element reaches.
      reach = position.place + last_in_group;
      if (!whole_groups && reach >= length) reach -= length;
      Carry sum = totals[row];
#pragma unroll
      for (uint32_t back = GROUP; back < ROW; back *= 2) {
        if (scope == WARP && back >= length) break;
        const Carry earlier = __shfl_up_sync(~0u, sum, back / SIZE);
        if (back <= min(in_row, reach)) sum = join(sum, earlier);
      }
      if (reach >= in_row + GROUP) sum = join(sum, carry);
      const Carry previous = __shfl_up_sync(~0u, sum, Groups::LANES);
      before[row] = position.place == 0 ? IDENTITY : in_row == 0 ? carry : previous;
      carry = __shfl_sync(~0u, sum, 31);
    }
  }

  // The same for the elements before this warp.
  Carry incoming = IDENTITY;
  if (scope != WARP) {
    __shared__ Carry warp_sums[WARPS];
    __shared__ uint32_t warp_reaches[WARPS];
    if (lane == 31) warp_sums[warp] = carry, warp_reaches[warp] = reach;
    __syncthreads();
    Carry tile_sum = IDENTITY;
#pragma unroll
    for (uint32_t w = 0; w < WARPS; ++w) {
      if (w == warp) incoming = tile_sum;
      tile_sum = join(warp_sums[w], warp_reaches[w] >= WARP_SPAN ? tile_sum : IDENTITY);
    }
    if (scope == GRID) {
      const bool needed = !Reduce || start + TILE >= length;
      const Carry earlier = look_back(states, id, (begin - behind) / TILE, tile_sum, needed);
      if (start + warp_begin < length) incoming = join(incoming, earlier);
    }
  }

  position = first;
#pragma unroll
  for (int r = 0; r < Rows; r += 2) {
    Position pair[2] = {position, position};
    pair[1].advance(step, length);
    Carry sums[2][SIZE];
#pragma unroll
    for (int i = 0; i < 2; ++i)
      if (scope != WARP && pair[i].place > (r + i) * ROW + in_row)
        before[r + i] = join(before[r + i], incoming);
    if (!Reduce || !whole_groups) {
      const Vector<T> vectors[2] = {rows.get(r), rows.get(r + 1)};
      Groups::scan(vectors, {pair[0].place, pair[1].place}, length, before + r, sums);
    }
#pragma unroll
    for (int i = 0; i < 2; ++i, position.advance(step, length)) {
      const uint32_t offset = mine + (r + i) * ROW;
      const int left = available - int(offset);
      if constexpr (!Reduce) {
        store_vector<whole_groups>(out + begin + offset, sums[i], left);
      } else if (whole_groups) {
        if (position.place + GROUP == length && left > 0 && lane % Groups::LANES == 0)
          out[first_segment + position.segment] = join(before[r + i], totals[r + i]);
      } else {
        Position each = position;
#pragma unroll
        for (int e = 0; e < SIZE; ++e)
          if (++each.place == length) {
            if (e < left) out[first_segment + each.segment] = sums[i][e];
            each.place = 0, ++each.segment;
          }
      }
    }
  }
}

#define SCAN_KERNEL(name, Groups, blocks)                                                  \
  extern "C" __global__ void __launch_bounds__(THREADS, blocks)                            \
      name(const INPUT* x, OUTPUT* out, uint64_t* states, uint64_t count, uint64_t length, \
           uint32_t span) {                                                                \
    sum_segments<Groups, SCOPE, ROWS, REDUCE>(x, out, states, count, length, span);        \
  }
