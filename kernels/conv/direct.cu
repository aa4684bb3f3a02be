// The convolution as it is defined, with a thread for each element of the output. It takes every
// shape, on every target.

#include "convolution.cuh"

extern "C" __global__ void __launch_bounds__(THREADS)
    direct(const Element* x, const Element* weight, const Element* bias, Element* out,
           CONVOLUTION_PARAMETERS) {
  const Convolution conv = CONVOLUTION;
  const int64_t index = int64_t(blockIdx.x) * THREADS + threadIdx.x;
  if (index >= int64_t(conv.pixels()) * filters) return;
  const int pixel = index / filters, filter = index % filters, depth = channels / groups;
  const Window window = conv.window(pixel);
  weight += int64_t(filter) * conv.taps() * depth, x += filter / (filters / groups) * depth;
  float sum = 0.f;
  for (int row = 0; row < filter_h; ++row)
    for (int column = 0; column < filter_w; ++column, weight += depth)
      if (const Element* seen = conv.under(x, window, row, column))
        for (int channel = 0; channel < depth; ++channel)
          sum = fmaf(float(seen[channel]), float(weight[channel]), sum);
  out[index] = Element(conv.operation(bias)(sum, pixel, filter));
}
