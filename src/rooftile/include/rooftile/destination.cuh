// Writes a GEMM's output with ordinary stores, on any target. Unlike TMA, it takes any pitch and
// alignment.
#pragma once

#include <rooftile/element.cuh>

namespace rooftile {

// A batch of row-major m x n matrices. Strides count elements. `Operation` is as in epilogue.cuh.
template <Output output, bool Gated, typename Operation>
struct Destination {
  using Element = ElementOf<output>;
  // Columns of accumulators for each column of the output.
  static constexpr int SPREAD = Gated ? 2 : 1;
  static constexpr bool HAS_OPTIONAL_BIAS = requires { requires Operation::HAS_OPTIONAL_BIAS; };

  Element* first;
  int64_t pitch;
  int64_t batch_stride;
  int m;
  int n;
  Operation operation;

  // Whether every `Count` neighbours from a multiple of that are one aligned vector.
  template <int Count>
  __device__ bool has_vectors() const {
    return (reinterpret_cast<uintptr_t>(first) / sizeof(Element) | pitch | batch_stride | n) %
               Count ==
           0;
  }

  // Whether there is a step::OptionalBias, and it was given a bias. Only `finish` adds that.
  __device__ bool has_bias() const {
    if constexpr (HAS_OPTIONAL_BIAS)
      return operation.has_bias();
    else
      return false;
  }

  // The `Count` neighbours from (row, column). `accumulators(0)` gives their own, or their
  // gates', and `accumulators(GATE_GROUP)` the values that those gate.
  template <int Count>
  __device__ Vector<Element, Count> finish(int row, int column, auto accumulators) const {
    auto values = accumulators(0);
    if constexpr (HAS_OPTIONAL_BIAS)
#pragma unroll
      for (int i = 0; i < Count; ++i) values.at[i] += operation.bias_at(column + i);
    if constexpr (Gated) {
      const auto gated = accumulators(GATE_GROUP);
#pragma unroll
      for (int i = 0; i < Count; ++i)
        values.at[i] = operation(values.at[i], gated.at[i], row, column + i);
    } else {
#pragma unroll
      for (int i = 0; i < Count; ++i) values.at[i] = operation(values.at[i], row, column + i);
    }
    return rounded<output>(values);
  }

  __device__ Element* locate(int batch, int row, int column) const {
    return first + batch * batch_stride + row * pitch + column;
  }

  // Finishes and stores them. The first must be inside.
  template <int Count>
  __device__ void store(int batch, int row, int column, auto accumulators) const {
    const auto result = finish<Count>(row, column, accumulators);
    Element* to = locate(batch, row, column);
    if (has_vectors<Count>()) {
      *reinterpret_cast<Vector<Element, Count>*>(to) = result;
    } else {
#pragma unroll
      for (int i = 0; i < Count; ++i)
        if (column + i < n) to[i] = result.at[i];
    }
  }

  // Thread `thread` of `threads` does its share of a tile that is `Width` accumulators wide.
  // `read(r, c)` gives the four accumulators from that place in the tile. With `Together` above 1,
  // a thread has that many reads in flight, and they may lie past the output's last column.
  template <int Width, int Together>
  __device__ void store_tile(int batch, int row, int sum_column, int rows, unsigned thread,
                             unsigned threads, auto read) const {
    constexpr unsigned ACROSS = Width / SPREAD / 4;
    const unsigned count = max(0, min(rows, m - row)) * ACROSS;
    const auto row_of = [&](unsigned index) -> int { return row + index / ACROSS; };
    const auto column_of = [&](unsigned index) -> int {
      return sum_column / SPREAD + index % ACROSS * 4;
    };
    const auto accumulators_of = [&](unsigned index) {
      const int c = index % ACROSS * 4;
      return [=](int step) { return read(index / ACROSS, (Gated ? gate_column(c) : c) + step); };
    };
    if (Together == 1 || !has_vectors<4>()) {
#pragma unroll 1
      for (unsigned index = thread; index < count; index += threads)
        if (column_of(index) < n)
          store<4>(batch, row_of(index), column_of(index), accumulators_of(index));
      return;
    }
#pragma unroll 1
    for (unsigned start = thread; start < count; start += Together * threads) {
      Vector<Element, 4> results[Together];
      Element* places[Together];
      bool inside[Together];
#pragma unroll
      for (int i = 0; i < Together; ++i) {
        // Past the end, a thread repeats its first, which keeps branches out of the loop.
        const unsigned index = start + i * threads < count ? start + i * threads : start;
        results[i] = finish<4>(row_of(index), column_of(index), accumulators_of(index));
        places[i] = locate(batch, row_of(index), column_of(index));
        inside[i] = column_of(index) < n;
      }
#pragma unroll
      for (int i = 0; i < Together; ++i)
        if (inside[i]) *reinterpret_cast<Vector<Element, 4>*>(places[i]) = results[i];
    }
  }
};

template <typename T, int Count>
__device__ void operator+=(Vector<T, Count>& accumulators, const Vector<T, Count>& more) {
#pragma unroll
  for (int i = 0; i < Count; ++i) accumulators.at[i] += more.at[i];
}

// Adds the parts of a split K in their own order, so that results repeat bit for bit. The loads of
// `Batch` parts are in flight together.
template <int Batch>
__device__ auto sum_parts(int parts, auto read_part) {
  using Part = decltype(read_part(0));
  Part accumulators = {};
  Part loaded[Batch];
#pragma unroll 1
  for (int first = 0; first < parts; first += Batch) {
#pragma unroll
    for (int i = 0; i < Batch; ++i) {
      loaded[i] = {};
      if (first + i < parts) loaded[i] = read_part(first + i);
    }
#pragma unroll
    for (int i = 0; i < Batch; ++i) accumulators += loaded[i];
  }
  return accumulators;
}

// One of the nearly equal parts of a split K. Each has `least` K tiles, and the first `longer` one
// more.
struct KRange {
  int first;
  int count;

  __device__ KRange(int least, int longer, int part)
      : first(part * least + min(part, longer)), count(least + (part < longer)) {}
};

}  // namespace rooftile
