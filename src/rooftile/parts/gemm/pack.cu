// Copies a batch of matrices from one set of strides to another, so that any view can meet the
// tensor-core kernels' alignment. Rows that are contiguous on both sides move in 16-byte vectors,
// however they are aligned. Anything else moves an element at a time.

#include <cstdint>
#include <rooftile/element.cuh>
#include <rooftile/grid.cuh>
#include <rooftile/params.cuh>

constexpr int PER_VECTOR = 16 / sizeof(ELEMENT);

template <typename T>
struct Matrices {
  T* first;
  int64_t batch_stride;
  int64_t row_stride;
  int64_t column_stride;
  ROOFTILE_MEMBERS(first, batch_stride, row_stride, column_stride)

  __device__ T& at(int batch, int row, int column) const {
    return first[batch * batch_stride + row * row_stride + column * column_stride];
  }
};

// For a copy in vectors. With no `threads`, it moves elements.
struct Vectors {
  int threads;
  int threads_per_row;
  // The columns that may be written, with any padding that holds nothing.
  int room;
  // Elements from the source's first to past its last.
  int64_t source_span;
  ROOFTILE_MEMBERS(threads, threads_per_row, room, source_span)
};

struct Params {
  Matrices<const ELEMENT> source;
  Matrices<ELEMENT> destination;
  int rows;
  int columns;
  int column_bits;
  Vectors vectors;
  ROOFTILE_MEMBERS(source, destination, rows, columns, column_bits, vectors)
};

// A block is 2^column_bits elements wide, which keeps narrow rows cheap.
__device__ void copy_elements(const Params& params) {
  const int rows = params.rows;
  const int columns = params.columns;
  const int column_bits = params.column_bits;
  const unsigned tall = THREADS * PER_THREAD >> column_bits;
  const unsigned across = ((columns - 1) >> column_bits) + 1;
  const unsigned down = (rows - 1) / tall + 1;
  const int batch = blockIdx.x / across / down;
  const int first_row = blockIdx.x / across % down * tall;
  const int first_column = blockIdx.x % across << column_bits;
  const auto each_element = [&](auto visit) {
#pragma unroll
    for (int i = 0; i < PER_THREAD; ++i) {
      const int place = i * THREADS + threadIdx.x;
      const int row = first_row + (place >> column_bits);
      const int column = first_column + (place & (1 << column_bits) - 1);
      if (row < rows && column < columns) visit(i, row, column);
    }
  };
  ELEMENT values[PER_THREAD];
  rooftile::grid_dependency_wait();
  each_element(
      [&](int i, int row, int column) { values[i] = params.source.at(batch, row, column); });
  each_element(
      [&](int i, int row, int column) { params.destination.at(batch, row, column) = values[i]; });
}

__device__ int elements_past_alignment(const ELEMENT* place) {
  return reinterpret_cast<uintptr_t>(place) % 16 / sizeof(ELEMENT);
}

// The 16 bytes from `bytes` into these 32. Registers cannot be indexed, so it shifts in steps.
__device__ rooftile::Packed<ELEMENT, PER_VECTOR> shifted(rooftile::Vector<uint32_t, 8> words,
                                                         int bytes) {
#pragma unroll
  for (int i = 0; i < 6; ++i) words.at[i] = bytes & 8 ? words.at[i + 2] : words.at[i];
#pragma unroll
  for (int i = 0; i < 5; ++i) words.at[i] = bytes & 4 ? words.at[i + 1] : words.at[i];
  rooftile::Packed<ELEMENT, PER_VECTOR> result;
#pragma unroll
  for (int i = 0; i < 4; ++i)
    result.words.at[i] = __funnelshift_r(words.at[i], words.at[i + 1], 8 * bytes);
  return result;
}

// Each aligned vector of the destination is cut from two of the source. A thread's are all in one
// row, so it finds its addresses and its shift once.
__device__ void copy_vectors(const Params& params) {
  const Vectors& vectors = params.vectors;
  // Backwards: L2 holds the end of what the kernel ahead wrote, and the next one reads the start
  // first.
  const unsigned thread = (gridDim.x - 1 - blockIdx.x) * THREADS + threadIdx.x;
  rooftile::grid_dependency_wait();
  if (thread >= vectors.threads) return;
  const unsigned line = thread / vectors.threads_per_row;
  const unsigned batch = line / params.rows;
  const unsigned row = line % params.rows;
  const ELEMENT* from = &params.source.at(batch, row, 0);
  ELEMENT* to = &params.destination.at(batch, row, 0);
  // It is negative if the row starts within this vector.
  const int first_column =
      thread % vectors.threads_per_row * PER_VECTOR - elements_past_alignment(to);
  const int shift = elements_past_alignment(from + first_column);
  const auto column_of = [&](int i) {
    return first_column + i * vectors.threads_per_row * PER_VECTOR;
  };
  // At the source's two ends, whole vectors would reach outside it.
  const int64_t before = from - params.source.first;
  const int least = shift - min(before, int64_t{2 * PER_VECTOR});
  const int most =
      min(vectors.source_span - before + shift - 2 * PER_VECTOR, int64_t{params.columns - 1});
  const auto is_loaded = [&](int column) { return least <= column && column <= most; };
  const auto is_in_row = [&](int column) { return unsigned(column) < params.columns; };

  rooftile::Vector<uint32_t, 8> words[VECTORS_PER_THREAD];
#pragma unroll
  for (int i = 0; i < VECTORS_PER_THREAD; ++i) {
    const auto* aligned = reinterpret_cast<const uint32_t*>(from + (column_of(i) - shift));
    if (is_loaded(column_of(i))) words[i] = rooftile::load_vector<8>(aligned);
  }
#pragma unroll
  for (int i = 0; i < VECTORS_PER_THREAD; ++i) {
    const int column = column_of(i);
    if (column >= params.columns) return;
    ELEMENT* place = to + column;
    if (!is_loaded(column)) {
#pragma unroll 1
      for (int j = 0; j < PER_VECTOR; ++j)
        if (is_in_row(column + j)) place[j] = from[column + j];
      continue;
    }
    const auto values = shifted(words[i], shift * sizeof(ELEMENT));
    if (column >= 0 && column + PER_VECTOR <= vectors.room) {
      rooftile::store_vector(reinterpret_cast<uint32_t*>(place), values.words);
    } else {
#pragma unroll
      for (int j = 0; j < PER_VECTOR; ++j)
        if (is_in_row(column + j)) place[j] = values[j];
    }
  }
}

extern "C" __global__ void __launch_bounds__(THREADS)
    gemm_pack(const __grid_constant__ Params params) {
  if (params.vectors.threads)
    copy_vectors(params);
  else
    copy_elements(params);
}
ROOFTILE_EXPORT_PARAMS(gemm_pack);
