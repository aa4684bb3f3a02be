// The second kernel of a baseline whose epilogue cuBLASLt lacks: SiLU, SwiGLU or the exact GELU, in
// one pass over the raw BF16 output that cuBLASLt wrote. With `gated`, a row of it is the gates and
// then the values.

#include <rooftile/fusion.cuh>

using namespace rooftile;

constexpr int THREADS = 256;
constexpr int MOST_ROWS_OF_BLOCKS = 65535;

template <Activation activation, int Count, bool Gated>
__global__ void __launch_bounds__(THREADS)
    pass(const __nv_bfloat16* raw, __nv_bfloat16* out, int64_t rows, int64_t columns) {
  using Lanes = Vector<__nv_bfloat16, Count>;
  const int64_t column = (int64_t(blockIdx.x) * THREADS + threadIdx.x) * Count;
  for (int64_t row = blockIdx.y; row < rows && column < columns; row += gridDim.y) {
    const auto* own = raw + row * columns * (1 + Gated) + column;
    const Lanes gates = *reinterpret_cast<const Lanes*>(own);
    const Lanes values = *reinterpret_cast<const Lanes*>(own + Gated * columns);
    Vector<float, Count> results;
#pragma unroll
    for (int i = 0; i < Count; ++i)
      results.at[i] = activate<activation>(gates.at[i]) * (Gated ? float(values.at[i]) : 1.f);
    *reinterpret_cast<Lanes*>(out + row * columns + column) = rounded<Output::BF16>(results);
  }
}

template <Activation activation>
int launch(const __nv_bfloat16* raw, __nv_bfloat16* out, int64_t rows, int64_t columns, int gated,
           cudaStream_t stream) {
  if (!gated) {
    columns *= rows;
    rows = 1;
  }
  const int count = columns % 8 ? 1 : 8;
  const auto by_vector = gated ? pass<activation, 8, true> : pass<activation, 8, false>;
  const auto by_element = gated ? pass<activation, 1, true> : pass<activation, 1, false>;
  const auto kernel = count == 8 ? by_vector : by_element;
  const dim3 grid((columns / count - 1) / THREADS + 1,
                  rows < MOST_ROWS_OF_BLOCKS ? rows : MOST_ROWS_OF_BLOCKS);
  kernel<<<grid, THREADS, 0, stream>>>(raw, out, rows, columns);
  return cudaGetLastError();
}

extern "C" int apply_activation(int is_silu, const __nv_bfloat16* raw, __nv_bfloat16* out,
                                int64_t rows, int64_t columns, int gated, cudaStream_t stream) {
  const auto chosen = is_silu ? launch<Activation::SILU> : launch<Activation::EXACT_GELU>;
  return chosen(raw, out, rows, columns, gated, stream);
}
