// The implicit GEMM for a stride of 1 along the width, which loads a row of pixels once for all the
// taps in a row of the filter.
//
// M is 64 filters, and N is TILE_N positions. Those are the pixels of the output's rows end to end,
// with `padding_w` more before each row, which serve the row before as padding too. So the next tap
// is the same tile, one position further on. The accumulators of a position that is no pixel are
// dropped.
//
// TMA is slow on a row that crosses a line of 128 bytes. So where a pixel is not whole lines,
// TILE_K may be 32 channels in place of 64.
//
// Two consumers take tiles in turn (ping-pong), so one stores while the other multiplies.

#include <rooftile/pipeline.cuh>
#include <rooftile/tma.cuh>
#include <rooftile/wgmma.cuh>

#include "convolution.cuh"

constexpr int THREADS = 384;
constexpr int TILE_M = 64;
constexpr int ROW_BYTES = 2 * TILE_K;
static_assert(ROW_BYTES == 128 || ROW_BYTES == 64, "a row is as long as its swizzle");
constexpr int FILTER_BYTES = TILE_M * ROW_BYTES;
constexpr int PIXEL_BYTES = ((TILE_N + MOST_REACH) * ROW_BYTES + 1023) / 1024 * 1024;
// A consumer stores its tile in two halves, each of which passes through its staging buffer.
constexpr int HALF = TILE_N / 2;
constexpr int STAGING_BYTES = HALF * 128;
constexpr int FILTERS = PIXEL_STAGES * PIXEL_BYTES;
constexpr int STAGING = FILTERS + FILTER_STAGES * FILTER_BYTES;
constexpr int BARRIERS = STAGING + 2 * STAGING_BYTES;
static_assert(BARRIERS + 16 * (PIXEL_STAGES + FILTER_STAGES) == SHARED_BYTES,
              "hopper.py has another layout");
using PixelStages = Pipeline<PipelineConfig{PIXEL_STAGES, PIXEL_BYTES, BARRIERS, 1, 1, 0, true}>;
using FilterStages = Pipeline<PipelineConfig{FILTER_STAGES, FILTER_BYTES,
                                             BARRIERS + 16 * PIXEL_STAGES, 1, 1, FILTERS, true}>;
// Each consumer has one of each.
constexpr int TURN_BARRIER = 1;
constexpr int STAGING_BARRIER = 3;

// What a step of 16 channels adds to a descriptor, which counts in 16 bytes.
constexpr int K_STEP = 2;

// As swizzled_descriptor, for either length of row.
__device__ inline uint64_t descriptor(uint32_t address) {
  constexpr uint64_t eight_rows = 8 * ROW_BYTES;
  constexpr uint64_t swizzle = ROW_BYTES == 128 ? 1 : 2;
  return (address & 0x3FFFF) >> 4 | eight_rows >> 4 << 32 | swizzle << 62;
}

// Neighbouring tiles have the same positions, so that they find them in L2.
struct Tiles {
  const Convolution& conv;
  unsigned pitch = conv.width + conv.padding_w;
  unsigned across = (conv.filters + TILE_M - 1) / TILE_M;
  int depth = conv.channels / conv.groups;

  __device__ unsigned position(int tile) const { return tile / across * TILE_N; }
  __device__ int filter(int tile) const { return tile % across * TILE_M; }
  __device__ int steps() const { return conv.filter_h * ((depth + TILE_K - 1) / TILE_K); }
};

template <PipelineConfig P>
__device__ void skip(Pipeline<P>& pipeline, unsigned stages) {
  stages += pipeline.stage;
  pipeline.stage = stages % P.stages;
  pipeline.phase ^= stages / P.stages % 2;
}

__device__ inline void produce(const TensorMap& x, const TensorMap& weight, const TensorMap& edge,
                               const Tiles& tiles, int count) {
  const Convolution& conv = tiles.conv;
  const int pixel_bytes = ROW_BYTES * (TILE_N + (conv.filter_w - 1) * conv.dilation_w);
  PixelStages pixels;
  FilterStages filters;
#pragma unroll 1
  for (int tile = blockIdx.x; tile < count; tile += gridDim.x) {
    const unsigned row = tiles.position(tile) / tiles.pitch;
    const unsigned filter = tiles.filter(tile);
    const int image = row / conv.out_h;
    const int top = row % conv.out_h * conv.stride_h - conv.padding_h;
    const int left = tiles.position(tile) % tiles.pitch - conv.padding_w;
    const int first_channel = filter / (conv.filters / conv.groups) * tiles.depth;
    const int own_filters = min(TILE_M, conv.filters - int(filter));
    const TensorMap& own = own_filters < TILE_M ? edge : weight;
#pragma unroll 1
    for (int channel = 0; channel < tiles.depth; channel += TILE_K)
#pragma unroll 1
      for (int down = 0, k = channel; down < conv.filter_h; ++down) {
        pixels.producer_acquire(pixel_bytes);
        tma_load_im2col(pixels.buffer(), x, {image, top, left, first_channel + channel},
                        {uint16_t(down * conv.dilation_h), 0}, pixels.full());
        pixels.advance();
#pragma unroll 1
        for (int taps = conv.filter_w; taps; --taps, k += tiles.depth, filters.advance()) {
          filters.producer_acquire(ROW_BYTES * own_filters);
          tma_load(filters.buffer(), own, filter, k, filters.full());
        }
      }
  }
}

struct Consumer {
  const Tiles& tiles;
  int number;
  float accumulators[TILE_N / 2];
  PixelStages pixels = {};
  FilterStages filters = {};

  __device__ void skip_tile() {
    skip(pixels, tiles.steps());
    skip(filters, tiles.steps() * tiles.conv.filter_w);
  }

  // The newest wgmmas stay in flight, so each stage is freed one tap late.
  __device__ void multiply(bool has_successor) {
    const Convolution& conv = tiles.conv;
    uint32_t read_filters = 0;
    uint32_t read_pixels = 0;
    const auto release = [&] {
      if (read_filters) FilterStages::consumer_release(read_filters);
      if (read_pixels) PixelStages::consumer_release(read_pixels);
    };
#pragma unroll 1
    for (int channels = tiles.depth; channels > 0; channels -= TILE_K)
#pragma unroll 1
      for (int rows = conv.filter_h; rows; --rows, pixels.advance()) {
        pixels.consumer_wait();
#pragma unroll 1
        for (int tap = 0; tap < conv.filter_w; ++tap, filters.advance()) {
          const uint64_t a = descriptor(filters.buffer());
          const uint64_t b = descriptor(pixels.buffer() + tap * conv.dilation_w * ROW_BYTES);
          filters.consumer_wait();
          wgmma_fence();
#pragma unroll
          for (int step = 0; step < TILE_K / 16; ++step)
            wgmma<WgmmaForm{Input::OUTPUT}>(accumulators, a + step * K_STEP, b + step * K_STEP,
                                            step || read_filters);
          wgmma_commit();
          wgmma_wait<1>();
          release();
          read_filters = filters.empty();
          read_pixels = tap + 1 < conv.filter_w ? 0 : pixels.empty();
        }
      }
    if (has_successor) named_arrive(TURN_BARRIER + 1 - number, 256);
    wgmma_wait<0>();
    release();
    pin(accumulators);
  }

  // A row of the staging buffer is a position's 64 filters, in swizzled vectors.
  __device__ void store(Element* out, const Operation& operation, int tile) const {
    const Convolution& conv = tiles.conv;
    const int thread = threadIdx.x % 128;
    const int lane = thread % 32;
    const int first = tiles.filter(tile);
    const int own = first + thread / 32 * 16 + lane / 4;
    const int stored = first + thread % 8 * 8;
    const uint32_t staging = dynamic_shared() + STAGING + number * STAGING_BYTES;
    const uint32_t to =
        staging + lane % 8 * 128 + ((thread / 32 * 2 + lane / 8 % 2) ^ lane % 8) * 16;
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      named_sync(STAGING_BARRIER + number, 128);
#pragma unroll
      for (int i = 0; i < HALF / 2; i += 4) {
        Vector<float, 4> values;
#pragma unroll
        for (int j = 0; j < 4; ++j)
          values.at[j] = operation(accumulators[half * HALF / 2 + i + j], 0, own + j / 2 * 8);
        const auto words = __builtin_bit_cast(uint2, rounded<Output::OUTPUT>(values));
        stmatrix_x2<true>(to + i / 4 * 1024, words.x, words.y);
      }
      named_sync(STAGING_BARRIER + number, 128);
#pragma unroll 4
      for (int at = thread / 8; at < HALF; at += 16) {
        const unsigned position = tiles.position(tile) + half * HALF + at;
        const unsigned row = position / tiles.pitch;
        const unsigned column = position % tiles.pitch;
        const auto values = load_vector<8>(static_cast<const Element*>(
            __cvta_shared_to_generic(staging + at * 128 + (thread % 8 ^ at % 8) * 16)));
        if (row < conv.batch * conv.out_h && column < conv.out_w && stored < conv.filters)
          store_vector(out + int64_t(row * conv.out_w + column) * conv.filters + stored, values);
      }
    }
  }
};

struct Params {
  TensorMap x;
  // A matrix with a row for each filter, and the same with only the rows of its last box.
  TensorMap weight;
  TensorMap edge;
  EpilogueOperands<Element> epilogue;
  Element* out;
  // Of tiles.
  int count;
  Convolution conv;
  ROOFTILE_MEMBERS(x, weight, edge, epilogue, out, count, conv)
};

extern "C" __global__ void __launch_bounds__(THREADS, 1)
    sliding(const __grid_constant__ Params params) {
  const TensorMap& x = params.x;
  const TensorMap& weight = params.weight;
  const TensorMap& edge = params.edge;
  const int count = params.count;
  const Convolution conv = params.conv;
  const Tiles tiles{conv};
  const int warp = uniform_warp_index();
  if (threadIdx.x % 32 == 0) {
    if (warp == 0) {
      prefetch(x);
      prefetch(weight);
      prefetch(edge);
    }
    PixelStages::initialise(warp, THREADS / 32);
    FilterStages::initialise(warp, THREADS / 32);
  }
  __syncwarp();
  __syncthreads();
  grid_dependency_wait();
  grid_launch_dependents();
  if (warp < 4) {
    shrink_registers<40>();
    if (warp == 0 && elect_one()) produce(x, weight, edge, tiles, count);
  } else {
    grow_registers<232>();
    Consumer consumer{tiles, warp / 4 - 1};
#pragma unroll 1
    for (int tile = blockIdx.x + consumer.number * gridDim.x; tile < count; tile += 2 * gridDim.x) {
      if (tile >= gridDim.x) {
        consumer.skip_tile();
        named_sync(TURN_BARRIER + consumer.number, 256);
      }
      consumer.multiply(tile + gridDim.x < count);
      consumer.store(params.out, Operation{params.epilogue, conv.pixels(), conv.filters}, tile);
    }
  }
}
ROOFTILE_EXPORT_PARAMS(sliding);
