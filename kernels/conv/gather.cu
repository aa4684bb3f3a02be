// The implicit GEMM for few channels, as in a network's stem, where a tap is too short for TMA.
//
// Each lane loads its own elements of mma.sync's A from the image, and L1 serves the repeats. A
// block keeps 64 filters in shared memory as fragments of B, and each of its warps takes 32 pixels
// at a time.

#include <rooftile/destination.cuh>
#include <rooftile/mma.cuh>

#include "convolution.cuh"

// A pixel has a bit for each row and column of the filter that lies in the padding, and PAST_K.
constexpr uint32_t FIRST_COLUMN = 15;
constexpr uint32_t PAST_K = 1u << 31;

// An element of K: how far it is from the window's start, and the bits that would hide it.
struct Term {
  int offset;
  uint32_t hidden_by;
};

// The k of a lane's element of a fragment.
__device__ inline int k_of(int step, int lane, int element) {
  return 16 * step + lane % 4 * 2 + element / 2 * 8 + element % 2;
}

__device__ inline Term term(const Convolution& conv, int k) {
  const int tap = k / conv.channels;
  const int row = tap / conv.filter_w;
  const int column = tap % conv.filter_w;
  if (row >= conv.filter_h) return {0, PAST_K};
  return {(row * conv.dilation_h * conv.width + column * conv.dilation_w) * conv.channels +
              k % conv.channels,
          1u << row | 1u << FIRST_COLUMN + column};
}

__device__ inline uint32_t outside(const Convolution& conv, Window window) {
  uint32_t bits = PAST_K;
  for (int row = 0; row < conv.filter_h; ++row)
    bits |= uint32_t(unsigned(window.top + row * conv.dilation_h) >= conv.height) << row;
  for (int column = 0; column < conv.filter_w; ++column)
    bits |= uint32_t(unsigned(window.left + column * conv.dilation_w) >= conv.width)
            << FIRST_COLUMN + column;
  return bits;
}

// As a __restrict__ parameter, x is loaded through the read-only cache.
__device__ inline void convolve(const uint16_t* __restrict__ x, const Arrays& params) {
  const auto* weight = reinterpret_cast<const uint16_t*>(params.weight);
  const Convolution conv = params.conv;
  const int depth = conv.taps() * conv.channels;
  const int steps = (depth + 15) / 16;
  const int lane = threadIdx.x % 32;
  const int first_filter = 64 * blockIdx.y;
  // For each step of K: four pairs of fragments for each lane, and then four terms for each of
  // four.
  extern __shared__ uint4 shared[];
  auto* fragments = reinterpret_cast<Vector<uint16_t, 8>*>(shared);
  Term* terms = reinterpret_cast<Term*>(fragments + 128 * steps);
  for (int i = threadIdx.x; i < 16 * steps; i += THREADS)
    terms[i] = term(conv, k_of(i / 16, i / 4, i % 4));
  for (int i = threadIdx.x; i < 128 * steps; i += THREADS) {
    Vector<uint16_t, 8> pair;
#pragma unroll
    for (int e = 0; e < 8; ++e) {
      // In this order of the filters, a lane's accumulators are of eight neighbours.
      const int n = i / 32 % 4 * 2 + e / 4;
      const int k = k_of(i / 128, lane, e % 4);
      const int filter = first_filter + n / 4 * 32 + lane / 8 * 8 + n % 4 * 2 + lane / 4 % 2;
      pair.at[e] = filter < conv.filters && k < depth ? weight[int64_t(filter) * depth + k] : 0;
    }
    fragments[i] = pair;
  }
  __syncthreads();
  const Destination<Output::OUTPUT, false, Operation> destination{
      params.out, conv.filters, 0, conv.pixels(), conv.filters, params.operation()};
#pragma unroll 1
  for (int first = blockIdx.x * THREADS + threadIdx.x - lane; first < conv.pixels();
       first += gridDim.x * THREADS) {
    // A lane finds one pixel, and then takes those of its four rows of A from the others.
    const Window window = conv.window(min(first + lane, conv.pixels() - 1));
    const int64_t start =
        ((int64_t(window.image) * conv.height + window.top) * conv.width + window.left) *
        conv.channels;
    const uint32_t own_bits = outside(conv, window);
    const uint16_t* windows[4];
    uint32_t bits[4];
#pragma unroll
    for (int r = 0; r < 4; ++r) {
      windows[r] = x + __shfl_sync(~0u, start, 8 * r + lane / 4);
      bits[r] = __shfl_sync(~0u, own_bits, 8 * r + lane / 4);
    }
    float accumulators[2][8][4] = {};
#pragma unroll 1
    for (int step = 0; step < steps; ++step) {
      const auto own = load_vector<4>(terms + 16 * step + lane % 4 * 4);
      uint32_t a[2][4] = {};
#pragma unroll
      for (int r = 0; r < 4; ++r)
#pragma unroll
        for (int e = 0; e < 4; ++e)
          a[r / 2][e / 2 * 2 + r % 2] |=
              uint32_t(bits[r] & own.at[e].hidden_by ? 0 : windows[r][own.at[e].offset])
              << e % 2 * 16;
#pragma unroll
      for (int pair = 0; pair < 4; ++pair) {
        const uint4 b = shared[128 * step + 32 * pair + lane];
#pragma unroll
        for (int m = 0; m < 2; ++m) {
          MMA(accumulators[m][2 * pair], a[m], {b.x, b.y});
          MMA(accumulators[m][2 * pair + 1], a[m], {b.z, b.w});
        }
      }
    }
#pragma unroll
    for (int part = 0; part < 8; ++part) {
      const int r = part / 2;
      const int pixel = first + 8 * r + lane / 4;
      const int filter = first_filter + part % 2 * 32 + lane % 4 * 8;
      if (pixel < conv.pixels() && filter < conv.filters)
        destination.store<8>(0, pixel, filter, [&](int) {
          Vector<float, 8> values;
#pragma unroll
          for (int i = 0; i < 8; ++i)
            values.at[i] = accumulators[r / 2][part % 2 * 4 + i / 2][r % 2 * 2 + i % 2];
          return values;
        });
    }
  }
}

extern "C" __global__ void __launch_bounds__(THREADS, 2)
    gather(const __grid_constant__ Arrays params) {
  convolve(reinterpret_cast<const uint16_t*>(params.x), params);
}
ROOFTILE_EXPORT_PARAMS(gather);
