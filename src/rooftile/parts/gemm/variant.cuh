// What every kernel here shares: the epilogue that functions.py asked for, and the parts of
// their parameters.
//
// Each makes a batch of C (m x n) = A (m x k) times B (n x k) transposed. An operand is K-major if
// k is its contiguous axis. A gated B is two such matrices, the gates and the values.
#pragma once

#include <rooftile/destination.cuh>
#include <rooftile/fusion.cuh>
#include <rooftile/grid.cuh>

using namespace rooftile;

using Operation = Fusion<Output::OUTPUT, ALIGNED_ROWS, EPILOGUE_STEPS>;
using Out = Destination<Output::OUTPUT, GATED, Operation>;
using Accumulator = std::conditional_t<Output::OUTPUT == Output::S32, int, float>;

// The sizes, the output and the epilogue's operands. Strides count elements.
struct Problem {
  Out::Element* out;
  int64_t out_pitch;
  int64_t out_batch_stride;
  int batches;
  int m;
  int n;
  int k;
  EpilogueOperands<Out::Element> epilogue;
  ROOFTILE_MEMBERS(out, out_pitch, out_batch_stride, batches, m, n, k, epilogue)

  __device__ Operation operation() const { return {epilogue, m, n}; }

  // Each slice of K writes a batch of its own.
  __device__ Out destination(int slice = 0) const {
    return {
        out + slice * batches * out_batch_stride, out_pitch, out_batch_stride, m, n, operation()};
  }
};

// How K is split through global memory: see KRange.
struct Slices {
  int count;
  int least_k_tiles;
  int longer_parts;
  ROOFTILE_MEMBERS(count, least_k_tiles, longer_parts)

  __device__ KRange range(int part) const { return {least_k_tiles, longer_parts, part}; }
};

// An operand for ordinary loads. For a gated B in one array, the batch's stride leads from the
// gates to the values.
template <typename T>
struct Strided {
  const T* first;
  int64_t batch_stride;
  int64_t line_stride;
  int64_t k_stride;
  ROOFTILE_MEMBERS(first, batch_stride, line_stride, k_stride)

  __device__ Strided piece(int&) const { return *this; }

  // Past the last element of an operand of these sizes.
  __device__ const T* end(int batches, int lines, int k) const {
    return first + (batches - 1) * batch_stride + (lines - 1) * line_stride + (k - 1) * k_stride +
           1;
  }
};

// Several matrices, as if each one's lines followed the last one's. The later ones start at
// `seams`.
template <typename T, int Count>
struct JoinedStrided {
  Strided<T> pieces[Count];
  int seams[Count - 1];
  ROOFTILE_MEMBERS(pieces, seams)

  // The matrix that has this line, which becomes a line of that one.
  __device__ Strided<T> piece(int& line) const {
    Strided<T> chosen = pieces[0];
    int start = 0;
#pragma unroll
    for (int i = 1; i < Count; ++i)
      if (line >= seams[i - 1]) {
        chosen = pieces[i];
        start = seams[i - 1];
      }
    line -= start;
    return chosen;
  }
};

#if GATES_APART
// A gated B whose gates and values are two matrices.
template <typename T>
struct StridedB {
  Strided<T> gates;
  Strided<T> values;
  // Of each.
  int lines;
  ROOFTILE_MEMBERS(gates, values, lines)

  __device__ Strided<T> piece(int&) const { return gates; }
};
#else
template <typename T>
using StridedB = std::conditional_t<PIECES == 1, Strided<T>, JoinedStrided<T, PIECES> >;
#endif

// The columns of the accumulators. The last gates' values lie further on than twice a ragged n.
__device__ inline int accumulator_columns(int n) {
  return GATED ? (n + GATE_GROUP - 1) / GATE_GROUP * 2 * GATE_GROUP : n;
}

// Every kernel is a dependent launch. It lets the next one start only after its own wait, so that
// the next may overlap it without waiting.
__device__ inline void await_inputs() {
  grid_dependency_wait();
  grid_launch_dependents();
}
