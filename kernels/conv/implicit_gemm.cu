// The convolution as a GEMM whose A is never written. M is the output's pixels and N the filters. A
// K tile is 64 channels under one tap, which TMA's im2col mode gathers, with zeros for the padding.
//
// With several groups, a tile's filters are all of one.

#include "../gemm/tiling.cuh"
#include "convolution.cuh"

struct PixelTile : BatchTileCoord {
  Window window;
  int first_channel;
};

struct PixelOrder {
  BandOrder<CONFIG> bands;
  const Convolution& conv;

  __device__ PixelTile locate(unsigned number) const {
    const TileCoord tile = bands.locate(number);
    const int group = tile.column / (conv.filters / conv.groups);
    return {{tile, 0}, conv.window(tile.row), group * (conv.channels / conv.groups)};
  }
};

// The two operands under one tap, as loader.cuh takes them.
struct Pixels {
  const TensorMap& map;
  const PixelTile& tile;
  uint16_t down, right;

  __device__ void load(uint32_t to, int, int, int channel, uint32_t barrier) const {
    const auto [image, top, left] = tile.window;
    tma_load_im2col(to, map, {image, top, left, tile.first_channel + channel}, {down, right},
                    barrier);
  }
};

struct Filters {
  const TensorMap& map;
  int tap;

  __device__ void load(uint32_t to, int, int filter, int channel, uint32_t barrier) const {
    tma_load(to, map, {filter, tap, channel}, barrier);
  }
  __device__ void multicast(uint32_t to, int, int filter, int channel, uint32_t barrier,
                            uint16_t blocks) const {
    tma_multicast(to, map, {filter, tap, channel}, barrier, blocks);
  }
};

struct TapLoader {
  const TensorMap &x, &weight;
  const Convolution& conv;
  unsigned k_tiles_a_tap;

  __device__ void prefetch_descriptors() const { prefetch(x), prefetch(weight); }

  __device__ void load(Layout::Stages& pipeline, const PixelTile& tile, unsigned k_tile) const {
    const unsigned tap = k_tile / k_tiles_a_tap;
    const Pixels pixels{x, tile, uint16_t(tap / conv.filter_w * conv.dilation_h),
                        uint16_t(tap % conv.filter_w * conv.dilation_w)};
    MatrixLoader<CONFIG, Pixels, Filters>{pixels, {weight, int(tap)}}.load(pipeline, tile,
                                                                           k_tile % k_tiles_a_tap);
  }
};

TILED_KERNEL implicit_gemm(const __grid_constant__ TensorMap x,
                           const __grid_constant__ TensorMap weight,
                           const __grid_constant__ TensorMap out, const Element* bias,
                           unsigned k_tiles_a_tap, CONVOLUTION_PARAMETERS, int band_rows) {
  const Convolution conv = CONVOLUTION;
  const PixelOrder order{BandOrder<CONFIG>(conv.pixels(), filters, band_rows), conv};
  const TileScheduler<CONFIG> scheduler{.whole = order.bands.count(),
                                        .k_tiles = int(conv.taps() * k_tiles_a_tap)};
  Gemm::run(TapLoader{x, weight, conv, k_tiles_a_tap}, order, scheduler, nullptr, out,
            [&] { return conv.operation(bias); });
}
