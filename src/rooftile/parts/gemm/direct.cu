// A tiny GEMM, with no tensor cores and no demand on strides or alignment. K may be 0.
//
// 2^lane_bits neighbouring threads share an element's K, and a block is 2^column_bits elements
// wide.

#include <cuda_fp8.h>

#include "variant.cuh"

struct Params {
  Strided<ELEMENT> a;
  StridedB<ELEMENT> b;
  int lane_bits;
  int column_bits;
  Problem problem;
  ROOFTILE_MEMBERS(a, b, lane_bits, column_bits, problem)
};

extern "C" __global__ void __launch_bounds__(THREADS)
    gemm_direct(const __grid_constant__ Params params) {
  const auto& [a, pieces, lane_bits, column_bits, problem] = params;
  const int m = problem.m;
  const int n = problem.n;
  const int lanes = 1 << lane_bits;
  const int lane = threadIdx.x % lanes;
  const int element = threadIdx.x >> lane_bits;
  const unsigned rows = THREADS >> lane_bits >> column_bits;
  const unsigned across = ((n - 1) >> column_bits) + 1;
  const unsigned down = (m - 1) / rows + 1;
  const int column = (blockIdx.x % across << column_bits) + element % (1 << column_bits);
  const int row = blockIdx.x / across % down * rows + (element >> column_bits);
  const int batch = blockIdx.x / across / down;
  const bool inside = row < m && column < n;
  const ELEMENT* a_line = a.first + batch * a.batch_stride + row * a.line_stride;
  int own_column = column;
  const Strided<ELEMENT> b = pieces.piece(own_column);
  const ELEMENT* b_line = b.first + batch * b.batch_stride + own_column * b.line_stride;
  // With a j of 1, the value's element beside the gate's.
  const auto b_element = [&](int j, int i) {
#if GATES_APART
    const Strided<ELEMENT>& values = params.b.values;
    if (j) return values.first[column * values.line_stride + i * values.k_stride];
#endif
    return b_line[j * b.batch_stride + i * b.k_stride];
  };
  Accumulator accumulators[Out::SPREAD] = {};
  await_inputs();
#pragma unroll 4
  for (int i = lane; i < (inside ? problem.k : 0); i += lanes)
#pragma unroll
    for (int j = 0; j < Out::SPREAD; ++j)
      accumulators[j] += Accumulator(a_line[i * a.k_stride]) * Accumulator(b_element(j, i));
#pragma unroll 1
  for (int distance = lanes / 2; distance; distance /= 2)
#pragma unroll
    for (Accumulator& each : accumulators) each += __shfl_xor_sync(~0u, each, distance);
  if (inside && lane == 0)
    problem.destination().store<1>(batch, row, column, [&](int step) {
      return Vector<Accumulator, 1>{accumulators[step / GATE_GROUP]};
    });
}
ROOFTILE_EXPORT_PARAMS(gemm_direct);
