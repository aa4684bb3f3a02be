// The implicit GEMM for wide groups that are no multiple of 64, as a batch with a GEMM for each
// group.
//
// Each group has an im2col map of its own, which ends where its channels do. So a ragged K tile
// gets zeros, and never the next group's channels, whose NaN no zero in the filter could hide.

#include <rooftile/gemm_variant.cuh>
#include <rooftile/persistent_gemm.cuh>

#include "convolution.cuh"
#include "divisor.cuh"

constexpr GemmConfig CONFIG = ROOFTILE_LAUNCHED_CONFIG;
using Layout = GemmLayout<CONFIG>;
using Gemm = PersistentGemm<CONFIG>;
static_assert(CONFIG.cluster == 1, "nothing is multicast");

struct Params {
  TensorMap x[MOST_GROUPS];
  // Groups x filters x K, and the same with only the rows of a group's last box.
  TensorMap weight;
  TensorMap edge;
  // Groups x pixels x filters.
  TensorMap out;
  EpilogueOperands<Element> epilogue;
  Convolution conv;
  // A launch takes some of the groups.
  int first_group;
  Divisor groups;
  int group_channels;
  int group_filters;
  int tiles;
  Divisor tiles_across;
  Divisor k_tiles_a_tap;
  Divisor filter_w;
  ROOFTILE_MEMBERS(x, weight, edge, out, epilogue, conv, first_group, groups, group_channels,
                   group_filters, tiles, tiles_across, k_tiles_a_tap, filter_w)
};

struct GroupTile : BatchTileCoord {
  Window window;
};

// Neighbouring tiles have the same pixels, so that they share DRAM's pages and L2's lines.
struct GroupOrder {
  const Params& params;
  // An epilogue's operation is told only a column within the group. A consumer locates a tile only
  // once it has finished the last one's values, so this tells the operation the rest.
  int& first_filter;

  __device__ GroupTile locate(unsigned number) const {
    const auto [band, across] = params.tiles_across.divide(number);
    const auto [down, own] = params.groups.divide(band);
    const int group = params.first_group + own;
    const int row = down * CONFIG.tile_m;
    first_filter = group * params.group_filters;
    return {{{row, across * CONFIG.tile_n, false}, group}, params.conv.window(row)};
  }
};

struct GroupOperation {
  Operation operation;
  const int& first_filter;

  __device__ float operator()(float accumulator, int row, int column) const {
    return operation(accumulator, row, first_filter + column);
  }
  __device__ void prefetch(int row, int column, int columns) const {
    operation.prefetch(row, first_filter + column, columns);
  }
};

struct GroupLoader {
  const Params& params;

  __device__ void prefetch_descriptors() const {
    prefetch(params.weight);
    prefetch(params.edge);
  }

  __device__ void load(Layout::Stages& pipeline, const GroupTile& tile, unsigned k_tile) const {
    const Clipped<MatrixBatch, TILE_N, TILE_N, SmemMajor::K> filters{params.weight, params.edge,
                                                                     params.group_filters, false};
    const auto [tap, part] = params.k_tiles_a_tap.divide(k_tile);
    const auto [row, column] = params.filter_w.divide(tap);
    const uint16_t down = row * params.conv.dilation_h;
    const uint16_t right = column * params.conv.dilation_w;
    const int channel = part * Layout::TILE_K;
    const Window& window = tile.window;
    pipeline.producer_acquire(Layout::A::BYTES + filters.bytes(tile.column));
    tma_load_im2col(pipeline.buffer(), params.x[tile.batch() - params.first_group],
                    {window.image, window.top, window.left, channel}, {down, right},
                    pipeline.full());
    filters.load(pipeline.buffer() + Layout::B_OFFSET, tile.batch(), tile.column,
                 tap * params.group_channels + channel, pipeline.full());
    pipeline.advance();
  }
};

extern "C" __global__ void __launch_bounds__(Gemm::THREADS, 1)
    groupwise(const __grid_constant__ Params params) {
  const Convolution& conv = params.conv;
  const TileScheduler<CONFIG> scheduler{.whole = params.tiles,
                                        .k_tiles = conv.taps() * params.k_tiles_a_tap.value};
  int first_filter = 0;
  Gemm::run(
      GroupLoader{params}, GroupOrder{params, first_filter}, scheduler, nullptr, params.out,
      [&] { return GroupOperation{{params.epilogue, conv.pixels(), conv.filters}, first_filter}; });
}
ROOFTILE_EXPORT_PARAMS(groupwise);
