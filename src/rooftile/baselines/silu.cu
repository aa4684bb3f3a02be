// The second kernel of a baseline whose epilogue cuBLASLt lacks: SiLU, or SwiGLU, in one pass over
// the raw BF16 output that cuBLASLt wrote. With `gated`, a row of it is the gates and then the
// values.

#include <rooftile/fusion.cuh>

using namespace rooftile;

constexpr int THREADS = 256;
constexpr int MOST_ROWS_OF_BLOCKS = 65535;

template <int Count, bool Gated>
__global__ void __launch_bounds__(THREADS)
    silu(const __nv_bfloat16* raw, __nv_bfloat16* out, int64_t rows, int64_t columns) {
  using Lanes = Vector<__nv_bfloat16, Count>;
  const int64_t column = (int64_t(blockIdx.x) * THREADS + threadIdx.x) * Count;
  for (int64_t row = blockIdx.y; row < rows && column < columns; row += gridDim.y) {
    const auto* own = raw + row * columns * (1 + Gated) + column;
    const Lanes gates = *reinterpret_cast<const Lanes*>(own);
    const Lanes values = *reinterpret_cast<const Lanes*>(own + Gated * columns);
    Vector<float, Count> results;
#pragma unroll
    for (int i = 0; i < Count; ++i)
      results.at[i] = activate<Activation::SILU>(gates.at[i]) * (Gated ? float(values.at[i]) : 1.f);
    *reinterpret_cast<Lanes*>(out + row * columns + column) = rounded<Output::BF16>(results);
  }
}

extern "C" int apply_silu(const __nv_bfloat16* raw, __nv_bfloat16* out, int64_t rows,
                          int64_t columns, int gated, cudaStream_t stream) {
  if (!gated) {
    columns *= rows;
    rows = 1;
  }
  const int count = columns % 8 ? 1 : 8;
  const auto by_vector = gated ? silu<8, true> : silu<8, false>;
  const auto by_element = gated ? silu<1, true> : silu<1, false>;
  const auto kernel = count == 8 ? by_vector : by_element;
  const dim3 grid((columns / count - 1) / THREADS + 1,
                  rows < MOST_ROWS_OF_BLOCKS ? rows : MOST_ROWS_OF_BLOCKS);
  kernel<<<grid, THREADS, 0, stream>>>(raw, out, rows, columns);
  return cudaGetLastError();
}
