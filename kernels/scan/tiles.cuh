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
#include <rooftile/params.cuh>

#include "look_back.cuh"
#include "vectors.cuh"

// A block of a grid prefetches the tile that lies so far past its own.
#ifndef TILES_AHEAD
#define TILES_AHEAD 0
#endif

// Who shares segments. A warp or a block takes a `span` of whole segments; a grid needs none.
enum Scope { WARP, BLOCK, GRID };

// Kernels take it by value. As a __grid_constant__, it costs a block's scan ten more registers.
struct Params {
  const INPUT* x;
  OUTPUT* out;
  // The look-back's workspace, which only a GRID uses.
  uint64_t* states;
  // The elements of the array, of a segment, and of a warp's or a block's share.
  uint64_t count;
  uint64_t length;
  uint32_t span;
  ROOFTILE_MEMBERS(x, out, states, count, length, span)
};

// Where an element lies: its segment, counted from the span's first, and its place in that.
struct Position {
  uint32_t segment;
  uint32_t place;

  __device__ Position(uint32_t offset, uint32_t length)
      : segment(offset / length), place(offset % length) {}

  __device__ void advance(Position step, uint32_t length) {
    segment += step.segment;
    place += step.place;
    if (place >= length) {
      place -= length;
      ++segment;
    }
  }
};

// Writes every inclusive sum, or with REDUCE each segment's last. The arrays come apart from
// `params`, since __restrict__ has no effect on a member.
template <typename Groups, typename T, typename Out>
__device__ void sum_segments(const T* __restrict__ x, Out* __restrict__ out, const Params& params) {
  // In elements.
  constexpr uint32_t SIZE = Vector<T>::SIZE;
  constexpr uint32_t GROUP = Groups::LANES * SIZE;
  constexpr uint32_t ROW = 32 * SIZE;
  constexpr uint32_t WARP_SPAN = ROWS * ROW;
  constexpr uint32_t WARPS = THREADS / 32;
  constexpr uint32_t TILE = WARPS * WARP_SPAN;
  static_assert(ROWS % 2 == 0, "rows are summed in pairs");
  const uint32_t warp = threadIdx.x / 32;
  const uint32_t lane = threadIdx.x % 32;

  TileId id = {SCOPE == WARP ? blockIdx.x * WARPS + warp : blockIdx.x};
  if (SCOPE == GRID) {
    // The block will claim this tile or one near it, so DRAM can start before the claim is back.
    if (!REDUCE && (TILES_AHEAD == 0 || blockIdx.x < TILES_AHEAD))
      prefetch_tile<TILE>(x, uint64_t(blockIdx.x) * TILE, params.count);
    // A block waits for the slowest load among those before it, and meanwhile has none in flight.
    // If earlier blocks have brought the tiles to L2, that wait is short and DRAM stays busy.
    if (!REDUCE && TILES_AHEAD > 0)
      prefetch_tile<TILE>(x, (uint64_t(blockIdx.x) + TILES_AHEAD) * TILE, params.count);
    id = claim_tile(params.states);
  }
  const uint32_t span = SCOPE == GRID ? TILE : params.span;
  const uint64_t begin = uint64_t(id.tile) * span;
  if (begin >= params.count) return;
  const int available = min(uint64_t(span), params.count - begin);
  const uint32_t warp_begin = SCOPE == WARP ? 0 : warp * WARP_SPAN;
  const uint32_t thread_begin = warp_begin + lane * SIZE;

  constexpr bool IN_SHARED = ROWS > 4 && !(REDUCE && Groups::WHOLE);
  HeldRows<T, ROWS, IN_SHARED> rows;
  rows.template load<Groups::WHOLE>(x + begin + thread_begin, available - int(thread_begin));

  // A tile cannot tell a long segment from a shorter one that ends at the same element, and the
  // shorter keeps the arithmetic below in 32 bits.
  const uint64_t full_length = params.length;
  const uint32_t length = min(full_length, uint64_t(2 * TILE));
  const uint64_t first_segment =
      SCOPE == GRID ? begin / full_length : uint64_t(id.tile) * (span / length);
  const uint64_t behind = SCOPE == GRID ? begin - first_segment * full_length : 0;
  const bool keeps_its_place = behind == 0 || length == full_length;
  const uint32_t start =
      keeps_its_place ? behind : length - min(full_length - behind, uint64_t(TILE + GROUP));
  const uint32_t in_row = lane / Groups::LANES * GROUP;
  const Position first(start + warp_begin + in_row, length);
  const Position step(ROW, length);
  const uint32_t last_in_group = (GROUP - 1) % length;

  // For each row: the sum of its segment's elements in this warp that lie before this group.
  Carry before[ROWS];
  Carry totals[ROWS];
  Carry carry = IDENTITY;
  uint32_t reach;
  Position position = first;
#pragma unroll
  for (int r = 0; r < ROWS; r += 2) {
    Position next = position;
    next.advance(step, length);
    const Vector<T> vectors[2] = {rows.get(r), rows.get(r + 1)};
    Groups::totals(vectors, {position.place, next.place}, length, totals + r);
#pragma unroll
    for (int row = r; row < r + 2; ++row) {
      // How far back the segment of the group's last element reaches.
      reach = position.place + last_in_group;
      if (!Groups::WHOLE && reach >= length) reach -= length;
      Carry sum = totals[row];
#pragma unroll
      for (uint32_t back = GROUP; back < ROW; back *= 2) {
        if (SCOPE == WARP && back >= length) break;
        const Carry earlier = __shfl_up_sync(~0u, sum, back / SIZE);
        if (back <= min(in_row, reach)) sum = join(sum, earlier);
      }
      if (reach >= in_row + GROUP) sum = join(sum, carry);
      const Carry previous = __shfl_up_sync(~0u, sum, Groups::LANES);
      const Carry preceding = in_row == 0 ? carry : previous;
      before[row] = position.place == 0 ? IDENTITY : preceding;
      carry = __shfl_sync(~0u, sum, 31);
      position.advance(step, length);
    }
  }

  // The same for the elements before this warp.
  Carry incoming = IDENTITY;
  if (SCOPE != WARP) {
    __shared__ Carry warp_sums[WARPS];
    __shared__ uint32_t warp_reaches[WARPS];
    if (lane == 31) {
      warp_sums[warp] = carry;
      warp_reaches[warp] = reach;
    }
    __syncthreads();
    Carry tile_sum = IDENTITY;
#pragma unroll
    for (uint32_t w = 0; w < WARPS; ++w) {
      if (w == warp) incoming = tile_sum;
      tile_sum = join(warp_sums[w], warp_reaches[w] >= WARP_SPAN ? tile_sum : IDENTITY);
    }
    if (SCOPE == GRID) {
      const bool needed = !REDUCE || start + TILE >= length;
      const uint32_t first_tile = (begin - behind) / TILE;
      const Carry earlier = look_back(params.states, id, first_tile, tile_sum, needed);
      if (start + warp_begin < length) incoming = join(incoming, earlier);
    }
  }

  position = first;
#pragma unroll
  for (int r = 0; r < ROWS; r += 2) {
    Position pair[2] = {position, position};
    pair[1].advance(step, length);
    Carry sums[2][SIZE];
#pragma unroll
    for (int i = 0; i < 2; ++i)
      if (SCOPE != WARP && pair[i].place > (r + i) * ROW + in_row)
        before[r + i] = join(before[r + i], incoming);
    if (!REDUCE || !Groups::WHOLE) {
      const Vector<T> vectors[2] = {rows.get(r), rows.get(r + 1)};
      Groups::scan(vectors, {pair[0].place, pair[1].place}, length, before + r, sums);
    }
#pragma unroll
    for (int i = 0; i < 2; ++i) {
      const uint32_t offset = thread_begin + (r + i) * ROW;
      const int left = available - int(offset);
      if constexpr (!REDUCE) {
        store_vector<Groups::WHOLE>(out + begin + offset, sums[i], left);
      } else if (Groups::WHOLE) {
        if (position.place + GROUP == length && left > 0 && lane % Groups::LANES == 0)
          out[first_segment + position.segment] = join(before[r + i], totals[r + i]);
      } else {
        Position each = position;
#pragma unroll
        for (int e = 0; e < SIZE; ++e) {
          ++each.place;
          if (each.place == length) {
            if (e < left) out[first_segment + each.segment] = sums[i][e];
            each.place = 0;
            ++each.segment;
          }
        }
      }
      position.advance(step, length);
    }
  }
}
