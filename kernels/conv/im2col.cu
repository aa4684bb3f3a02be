// Writes the unrolled matrix: for each pixel of the output, a row of all that its filter sees. A
// row is `vectors` of 8 elements, and ends in zeros.

#include "convolution.cuh"

extern "C" __global__ void __launch_bounds__(THREADS)
    im2col(const Element* x, Element* unrolled, unsigned vectors, CONVOLUTION_PARAMETERS) {
  const Convolution conv = CONVOLUTION;
  const int64_t index = int64_t(blockIdx.x) * THREADS + threadIdx.x;
  if (index >= int64_t(conv.pixels()) * vectors) return;
  const Window window = conv.window(index / vectors);
  const unsigned first = index % vectors * 8, tap = first / channels;
  int row = tap / filter_w, column = tap % filter_w, channel = first % channels;
  const Element* seen = conv.under(x, window, row, column);
  Vector<Element, 8> values = {};
  if (channels % 8 == 0) {
    if (seen) values = load_vector<8>(seen + channel);
  } else {
#pragma unroll
    for (int i = 0; i < 8; ++i) {
      if (seen && row < filter_h) values.at[i] = seen[channel];
      if (++channel < channels) continue;
      if (++column == filter_w) column = 0, ++row;
      channel = 0, seen = conv.under(x, window, row, column);
    }
  }
  store_vector(unrolled + 8 * index, values);
}
