// A filter for each channel. There is no GEMM for tensor cores, and memory is the limit.
//
// A block takes 64 channels, whose weights it turns round in shared memory. A thread has 8 of
// those, in PIXELS pixels.

#include "convolution.cuh"

constexpr int CHANNELS = 64;
constexpr int LANES = CHANNELS / 8;
constexpr int ROWS = THREADS / LANES;

extern "C" __global__ void __launch_bounds__(THREADS)
    depthwise(const __grid_constant__ Arrays params) {
  extern __shared__ __align__(16) float by_tap[];
  const Convolution conv = params.conv;
  const unsigned across = (conv.channels + CHANNELS - 1) / CHANNELS;
  const int first = blockIdx.x % across * CHANNELS;
  const int own = threadIdx.x % LANES * 8;
  for (int i = threadIdx.x; i < min(CHANNELS, conv.channels - first) * conv.taps(); i += THREADS)
    by_tap[i % conv.taps() * CHANNELS + i / conv.taps()] =
        params.weight[int64_t(first) * conv.taps() + i];
  __syncthreads();
  if (first + own >= conv.channels) return;

  const int pixel = blockIdx.x / across * ROWS * PIXELS + threadIdx.x / LANES;
  Window windows[PIXELS];
  Vector<float, 8> accumulators[PIXELS] = {};
#pragma unroll
  for (int p = 0; p < PIXELS; ++p)
    windows[p] = conv.window(min(pixel + p * ROWS, conv.pixels() - 1));
  for (int row = 0; row < conv.filter_h; ++row)
#pragma unroll 1
    for (int column = 0; column < conv.filter_w; ++column) {
      using Eight = Packed<Element, 8>;
      const auto factors = load_vector<8>(by_tap + (row * conv.filter_w + column) * CHANNELS + own);
      Eight values[PIXELS] = {};
#pragma unroll
      for (int p = 0; p < PIXELS; ++p)
        if (const Element* seen = conv.under(params.x, windows[p], row, column))
          values[p] = Eight::load(seen + first + own);
#pragma unroll
      for (int i = 0; i < 8 * PIXELS; ++i)
        accumulators[i / 8].at[i % 8] += values[i / 8].number(i % 8) * factors.at[i % 8];
    }
  const Operation operation = params.operation();
#pragma unroll
  for (int p = 0; p < PIXELS; ++p) {
#pragma unroll
    for (int i = 0; i < 8; ++i)
      accumulators[p].at[i] = operation(accumulators[p].at[i], 0, first + own + i);
    if (pixel + p * ROWS < conv.pixels())
      store_vector(params.out + int64_t(pixel + p * ROWS) * conv.channels + first + own,
                   rounded<Output::OUTPUT>(accumulators[p]));
  }
}
ROOFTILE_EXPORT_PARAMS(depthwise);
