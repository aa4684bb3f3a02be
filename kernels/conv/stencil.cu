// The depthwise convolution as a stencil: a halo tile in shared memory, and patches in registers.
//
// A block takes 32 channels of eight patches. A patch is up to 4 x 7 pixels of the output, and each
// of its 16 threads has two channels. A thread converts a row of the input to FP32 once for all the
// outputs that it falls under, so that most instructions are FMAs. Tensor cores would multiply
// pixels by the zeros around a filter, and so spread a NaN.
//
// A dilated filter is an ordinary one on each lattice of pixels that are a dilation apart. Such a
// lattice of one image is a plane. Without dilation, the planes are the images.
//
// VECTOR is the count of channels that a pixel's address is aligned to: 8, 2 or 1.

#include <rooftile/mma.cuh>

#include "convolution.cuh"
#include "divisor.cuh"

constexpr int THREADS = 128;
constexpr int CHANNELS = 32;
constexpr int PATCH_ROWS = 4;
constexpr int PATCH_COLUMNS = 7;
constexpr int PIXEL_CHUNKS = CHANNELS / 8;
constexpr int PIXEL_PAIRS = CHANNELS / 2;
// In floats. The padding spreads the four taps that a warp writes at once over the banks.
constexpr int TAP_PITCH = CHANNELS + 8;

using Chunk = Vector<uint32_t, 4>;
using Pair = Packed<Element, 2>;
using Patch = float2[PATCH_ROWS][PATCH_COLUMNS];

struct Params {
  Arrays arrays;
  // The grid: sets of 32 channels, and a plane's tiles along each axis.
  Divisor slabs;
  Divisor tiles_across;
  Divisor tiles_down;
  // An image's planes along each axis.
  Divisor planes_across;
  Divisor planes_down;
  // A tile: its patches along each axis, its planes, and the rows of a patch.
  Divisor patches_across;
  Divisor patches_down;
  int planes;
  int patch_rows;
  // What a tile reads of each of its planes.
  Divisor halo_width;
  int halo_height;
  ROOFTILE_MEMBERS(arrays, slabs, tiles_across, tiles_down, planes_across, planes_down,
                   patches_across, patches_down, planes, patch_rows, halo_width, halo_height)
};

// A pixel of the output.
struct Pixel {
  int image;
  int row;
  int column;
};

struct Tile {
  int channel;
  int plane;
  // Within a plane.
  int row;
  int column;

  // Neighbouring blocks have the same pixels, so that they share DRAM's pages and L2's lines.
  __device__ explicit Tile(const Params& params) {
    const auto [number, slab] = params.slabs.divide(blockIdx.x);
    const auto [band, across] = params.tiles_across.divide(number);
    const auto [stack, down] = params.tiles_down.divide(band);
    channel = slab * CHANNELS;
    plane = stack * params.planes;
    row = down * params.patches_down.value * params.patch_rows;
    column = across * params.patches_across.value * PATCH_COLUMNS;
  }

  // The pixel that is this many planes, rows and columns from the tile's first.
  __device__ Pixel pixel(const Params& params, int planes, int rows, int columns) const {
    const Convolution& conv = params.arrays.conv;
    const auto [rest, left] = params.planes_across.divide(plane + planes);
    const auto [image, top] = params.planes_down.divide(rest);
    return {image, top + (row + rows) * conv.dilation_h,
            left + (column + columns) * conv.dilation_w};
  }
};

// Eight channels, of which the first `count` exist. The others become zeros.
__device__ inline Chunk load_chunk(const Element* from, int count) {
  Chunk chunk = {};
#pragma unroll
  for (int i = 0; i < 8; i += VECTOR) {
    if (VECTOR == 2 && i < count) chunk.at[i / 2] = *reinterpret_cast<const uint32_t*>(from + i);
    if (VECTOR == 1 && i < count)
      chunk.at[i / 2] |= uint32_t(*reinterpret_cast<const uint16_t*>(from + i)) << i % 2 * 16;
  }
  return chunk;
}

// A thread goes down a column of the halo, with eight channels.
__device__ inline void load_halo(const Params& params, const Tile& tile, Chunk* halo) {
  const Convolution& conv = params.arrays.conv;
  const int row_chunks = params.halo_width.value * PIXEL_CHUNKS;
  const int64_t row_step = int64_t(conv.dilation_h) * conv.width * conv.channels;
  const int chunk = threadIdx.x % PIXEL_CHUNKS;
  const int channel = tile.channel + 8 * chunk;
#pragma unroll 1
  for (unsigned i = threadIdx.x; i < params.planes * row_chunks; i += THREADS) {
    const auto [plane, column] = params.halo_width.divide(i / PIXEL_CHUNKS);
    const Pixel first = tile.pixel(params, plane, 0, 0);
    const int x = first.column * STRIDE - conv.padding_w + column * conv.dilation_w;
    int y = first.row * conv.stride_h - conv.padding_h;
    const bool exists =
        first.image < conv.batch && unsigned(x) < conv.width && channel < conv.channels;
    const unsigned height = exists ? conv.height : 0;
    const int64_t pixel = (int64_t(first.image) * conv.height + y) * conv.width + x;
    const Element* from = params.arrays.x + pixel * conv.channels + channel;
    Chunk* to = halo + plane * params.halo_height * row_chunks + column * PIXEL_CHUNKS + chunk;
    if constexpr (VECTOR == 8) {
#pragma unroll 2
      for (int row = 0; row < params.halo_height; ++row) {
        cp_async(shared_address(to), from, unsigned(y) < height);
        y += conv.dilation_h;
        from += row_step;
        to += row_chunks;
      }
    } else {
      // These loads wait in registers, so several rows' are started before any is stored.
      constexpr int BATCH = 5 * VECTOR;
#pragma unroll 1
      for (int left = params.halo_height; left > 0; left -= BATCH) {
        Chunk chunks[BATCH];
#pragma unroll
        for (int row = 0; row < BATCH; ++row) {
          const bool is_inside = row < left && unsigned(y) < height;
          chunks[row] = load_chunk(from, is_inside ? conv.channels - channel : 0);
          y += conv.dilation_h;
          from += row_step;
        }
#pragma unroll
        for (int row = 0; row < BATCH; ++row) {
          if (row < left) *to = chunks[row];
          to += row_chunks;
        }
      }
    }
  }
  cp_async_commit();
}

// Turns the filters round, so that a tap's channels are neighbours. Four threads take each filter.
__device__ inline void load_filters(const Arrays& arrays, const Tile& tile, float* by_tap) {
  constexpr int BATCH = 7;
  const int taps = arrays.conv.taps();
  const int own = threadIdx.x / 4;
  const int channel = min(tile.channel + own, arrays.conv.channels - 1);
  const Element* filter = arrays.weight + int64_t(channel) * taps;
#pragma unroll 1
  for (int first = threadIdx.x % 4; first < taps; first += 4 * BATCH) {
    Element weights[BATCH] = {};
#pragma unroll
    for (int i = 0; i < BATCH; ++i)
      if (first + 4 * i < taps) weights[i] = filter[first + 4 * i];
#pragma unroll
    for (int i = 0; i < BATCH; ++i)
      if (first + 4 * i < taps) by_tap[(first + 4 * i) * TAP_PITCH + own] = float(weights[i]);
  }
}

// Adds the terms of `Taps` neighbouring columns of the filter, from `pixels` and `weights` on.
template <int Taps>
__device__ void accumulate(const Params& params, const Pair* pixels, const float* weights,
                           Patch& patch) {
  constexpr int SEEN = (PATCH_COLUMNS - 1) * STRIDE + Taps;
  const Convolution& conv = params.arrays.conv;
  const int rows = (params.patch_rows - 1) * conv.stride_h + conv.filter_h;
#pragma unroll 1
  for (int row = 0; row < rows; ++row, pixels += params.halo_width.value * PIXEL_PAIRS) {
    float2 seen[SEEN];
#pragma unroll
    for (int i = 0; i < SEEN; ++i) {
      const Pair pair = pixels[i * PIXEL_PAIRS];
      seen[i] = {pair.number(0), pair.number(1)};
      // Opaque, or the compiler converts them again for each row of the patch.
      asm volatile("" : "+f"(seen[i].x), "+f"(seen[i].y));
    }
#pragma unroll
    for (int r = 0; r < PATCH_ROWS; ++r) {
      const unsigned filter_row = row - r * conv.stride_h;
      if (filter_row >= (r < params.patch_rows ? conv.filter_h : 0)) continue;
      const float* taps = weights + filter_row * conv.filter_w * TAP_PITCH;
#pragma unroll
      for (int tap = 0; tap < Taps; ++tap) {
        const float2 weight = *reinterpret_cast<const float2*>(taps + tap * TAP_PITCH);
#pragma unroll
        for (int c = 0; c < PATCH_COLUMNS; ++c) {
          patch[r][c].x = fmaf(seen[c * STRIDE + tap].x, weight.x, patch[r][c].x);
          patch[r][c].y = fmaf(seen[c * STRIDE + tap].y, weight.y, patch[r][c].y);
        }
      }
    }
  }
}

// Takes the filter's columns `Taps` at a time while that many are left, and then fewer.
template <int Taps>
__device__ void convolve(const Params& params, const Pair* pixels, const float* weights, int column,
                         Patch& patch) {
#pragma unroll 1
  for (; column + Taps <= params.arrays.conv.filter_w; column += Taps)
    accumulate<Taps>(params, pixels + column * PIXEL_PAIRS, weights + column * TAP_PITCH, patch);
  if constexpr (Taps > 1) convolve<Taps - 2>(params, pixels, weights, column, patch);
}

__device__ inline void store(const Params& params, Pixel first, int channel, const Patch& patch) {
  const Convolution& conv = params.arrays.conv;
  const Operation operation = params.arrays.operation();
  const int64_t column_step = int64_t(conv.dilation_w) * conv.channels;
#pragma unroll
  for (int r = 0; r < PATCH_ROWS; ++r) {
    const int row = first.row + r * conv.dilation_h;
    if (r >= params.patch_rows || row >= conv.out_h) break;
    Vector<Element, 2> results[PATCH_COLUMNS];
#pragma unroll
    for (int c = 0; c < PATCH_COLUMNS; ++c)
      results[c] = rounded<Output::OUTPUT>(Vector<float, 2>{
          {operation(patch[r][c].x, 0, channel), operation(patch[r][c].y, 0, channel + 1)}});
    const int pixel = (first.image * conv.out_h + row) * conv.out_w + first.column;
    Element* to = params.arrays.out + int64_t(pixel) * conv.channels + channel;
#pragma unroll
    for (int c = 0; c < PATCH_COLUMNS; ++c, to += column_step) {
      const bool is_inside = first.column + c * conv.dilation_w < conv.out_w;
      if constexpr (VECTOR > 1) {
        if (is_inside) *reinterpret_cast<uint32_t*>(to) = __builtin_bit_cast(uint32_t, results[c]);
      } else {
        if (is_inside) to[0] = results[c].at[0];
        if (is_inside && channel + 1 < conv.channels) to[1] = results[c].at[1];
      }
    }
  }
}

extern "C" __global__ void __launch_bounds__(THREADS, 4)
    stencil(const __grid_constant__ Params params) {
  extern __shared__ __align__(128) Chunk halo[];
  const Convolution& conv = params.arrays.conv;
  const int halo_width = params.halo_width.value;
  const int halo_pixels = params.planes * params.halo_height * halo_width;
  float* by_tap = reinterpret_cast<float*>(halo + halo_pixels * PIXEL_CHUNKS);
  const Tile tile(params);
  grid_dependency_wait();
  grid_launch_dependents();
  load_halo(params, tile, halo);
  load_filters(params.arrays, tile, by_tap);
  if (threadIdx.x == 0) params.arrays.operation().prefetch(0, tile.channel, 1);
  cp_async_wait<0>();
  __syncthreads();

  // A warp's two patches alternate by lane, so that neighbouring lanes read the same weights.
  const int pair = threadIdx.x % 32 / 2;
  const auto [band, across] = params.patches_across.divide(threadIdx.x / 32 * 2 + threadIdx.x % 2);
  const auto [plane, down] = params.patches_down.divide(band);
  const int row = down * params.patch_rows;
  const int column = across * PATCH_COLUMNS;
  const Pixel first = tile.pixel(params, plane, row, column);
  const int channel = tile.channel + 2 * pair;
  if (plane >= params.planes || channel >= conv.channels) return;
  if (first.image >= conv.batch || first.row >= conv.out_h || first.column >= conv.out_w) return;

  const int corner =
      (plane * params.halo_height + row * conv.stride_h) * halo_width + column * STRIDE;
  const Pair* pixels = reinterpret_cast<const Pair*>(halo) + corner * PIXEL_PAIRS + pair;
  Patch patch = {};
  convolve<7>(params, pixels, by_tap + 2 * pair, 0, patch);
  store(params, first, channel, patch);
}
ROOFTILE_EXPORT_PARAMS(stencil);
