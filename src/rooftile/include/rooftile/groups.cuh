// The tiles of a grouped GEMM, whose groups of rows each have their own B. Their counts are on
// the device, so each block numbers the tiles for itself.
//
// A tile's store must stop at its group's last row, and TMA clips only at the end of an axis. So
// C's map is rows + 1 windows of C.tile_m rows, of which window w ends just before row w. A tile's
// `matrix` and `row` are its place in that.
#pragma once

#include <rooftile/loader.cuh>
#include <rooftile/params.cuh>
#include <rooftile/tile_order.cuh>

namespace rooftile {

struct GroupTile : BatchTileCoord {
  int group;
  int first_row;
};

// `MostGroups` is 0 for one group of all the rows, which needs no table.
template <GemmConfig C, int MostGroups>
struct GroupOrder {
  // Each group's end, or null if there is one group of all the rows.
  const int* ends;
  int groups;
  int m;
  int n;
  int band_rows;

  // At the end of shared memory: each group's first tile, and then the count of tiles.
  __device__ static int* first_tiles() {
    return static_cast<int*>(__cvta_shared_to_generic(dynamic_shared() + C.shared_bytes)) -
           (MostGroups + 4);
  }

  // Ends that make no sense lead to no access outside.
  __device__ int2 rows_of(int group) const {
    if (!MostGroups) return {0, m};
    const int first = group ? min(max(ends[group - 1], 0), m) : 0;
    return {first, min(max(ends[group], first), m)};
  }

  __device__ BandOrder<C> bands(int2 rows) const {
    return BandOrder<C>(rows.y - rows.x, C.gated ? 2 * n : n, band_rows);
  }

  // The whole block calls this, once `ends` may be read. It gives the count of tiles.
  __device__ int tabulate() const {
    if (!MostGroups) return bands(rows_of(0)).count();
    for (int group = threadIdx.x; group < groups; group += 128 * (1 + GemmLayout<C>::CONSUMERS)) {
      const int2 rows = rows_of(group);
      first_tiles()[group + 1] = rows.y > rows.x ? bands(rows).count() : 0;
    }
    __syncthreads();
    for (int first = 0, before = 0; threadIdx.x < 32 && first <= groups; first += 32) {
      const int group = first + threadIdx.x;
      int sum = 0 < group && group <= groups ? first_tiles()[group] : 0;
      for (int step = 1; step < 32; step *= 2)
        if (const int more = __shfl_up_sync(~0u, sum, step); threadIdx.x >= step) sum += more;
      if (group <= groups) first_tiles()[group] = before + sum;
      before += __shfl_sync(~0u, sum, 31);
    }
    __syncthreads();
    return first_tiles()[groups];
  }

  __device__ GroupTile locate(int number) const {
    int group = 0;
    for (int after = groups; MostGroups && group + 1 < after;) {
      const int middle = (group + after) / 2;
      if (first_tiles()[middle] <= number)
        group = middle;
      else
        after = middle;
    }
    const int2 rows = rows_of(group);
    const TileCoord tile = bands(rows).locate(number - (MostGroups ? first_tiles()[group] : 0));
    const int first = rows.x + tile.row;
    const int end = min(rows.y, first + C.tile_m);
    return {{{first + C.tile_m - end, tile.column, tile.shares_b}, end}, group, first};
  }
};

// The gates' rows and then the values' of each group, which the map interleaves as GatesAndValues'
// does.
struct GatedGroups {
  const TensorMap& map;

  __device__ void load(uint32_t to, int group, int row, int column, uint32_t barrier) const {
    tma_load(to, map, {group, row / (2 * GATE_GROUP), 0, 0, column}, barrier);
  }
  __device__ void multicast(uint32_t to, int group, int row, int column, uint32_t barrier,
                            uint16_t blocks) const {
    tma_multicast(to, map, {group, row / (2 * GATE_GROUP), 0, 0, column}, barrier, blocks);
  }
};

// A ragged tile's A goes on into the next group's rows, whose accumulators are dropped.
template <GemmConfig C>
struct GroupLoader
    : MatrixLoader<C, Matrix, std::conditional_t<C.gated, GatedGroups, MatrixBatch>> {
  __device__ void load(GemmLayout<C>::Stages& pipeline, const GroupTile& tile, int k_tile) const {
    GroupLoader::MatrixLoader::load(
        pipeline, {{tile.first_row, tile.column, tile.shares_b}, tile.group}, k_tile);
  }
};

// A grouped GEMM's parameters.
template <GemmConfig C, int MostGroups>
struct GroupedMatrices {
  TensorMap a;
  TensorMap b;
  TensorMap c;
  const int* ends;
  int groups;
  int m;
  int n;
  int k;
  int band_rows;
  ROOFTILE_MEMBERS(a, b, c, ends, groups, m, n, k, band_rows)

  __device__ GroupOrder<C, MostGroups> order() const { return {ends, groups, m, n, band_rows}; }
  __device__ GroupLoader<C> loader() const { return {{{a}, {b}}}; }
};

}  // namespace rooftile
