// Softmax, log-softmax and cross-entropy along the middle axis of (outer, length, inner) arrays.
//
// Each position of the other two axes is a row, whose elements lie `inner` apart. A block's x lies
// across the rows, so a warp reads neighbouring elements. Its y holds the team that shares a row,
// each thread of which keeps up to HELD elements in registers. team.cuh explains a team's methods.

#include <rooftile/element.cuh>
#include <rooftile/grid.cuh>
#include <rooftile/params.cuh>

using namespace rooftile;
using Element = ElementOf<Output::DTYPE>;
using Pair = Vector<float, 2>;

template <typename T>
struct Row {
  T* first;
  int64_t step;

  __device__ T& operator[](int column) const { return first[column * step]; }
};

// `pitch` is the stride of the outer axis.
template <typename T>
struct Matrix {
  T* first;
  int64_t pitch;
  unsigned inner;
  ROOFTILE_MEMBERS(first, pitch, inner)

  __device__ Row<T> row(unsigned outer, unsigned position) const {
    return {first + outer * pitch + position, inner};
  }
  __device__ Row<T> row(unsigned index) const { return row(index / inner, index % inner); }
};
using InputMatrix = Matrix<const Element>;
using OutputMatrix = Matrix<Element>;

struct RowSizes {
  unsigned rows;
  int length;
  unsigned inner;
  ROOFTILE_MEMBERS(rows, length, inner)
};

struct Held {
  Element at[HELD];
};

class RowTeam {
 public:
  __device__ explicit RowTeam(RowSizes sizes)
      : row(blockIdx.x * blockDim.x + threadIdx.x),
        has_row_(row < sizes.rows),
        outer_(row / sizes.inner),
        position_(row % sizes.inner),
        share_((sizes.length + blockDim.y - 1) / blockDim.y),
        first_(threadIdx.y * share_),
        count_(has_row_ ? min(share_, sizes.length - first_) : 0) {
    grid_dependency_wait();
    grid_launch_dependents();
  }

  const unsigned row;
  __device__ bool has_row() const { return has_row_; }
  __device__ bool is_leader() const { return has_row_ && threadIdx.y == 0; }
  __device__ bool owns(int column) const { return first_ <= column && column < first_ + count_; }

  __device__ Held hold(InputMatrix matrix) const {
    const Row<const Element> from = own_part(matrix);
    Held held;
    each_index([&](int j) { held.at[j] = from[j]; });
    return held;
  }

  // A block has no later row.
  __device__ Held hold_and_prefetch(InputMatrix matrix) const { return hold(matrix); }

  __device__ void each(auto visit, const auto&... sources) const {
    each_index([&](int j) { visit(float(sources.at[j])...); });
  }

  __device__ void write(OutputMatrix matrix, auto formula, const auto&... sources) const {
    const Row<Element> to = own_part(matrix);
    each_index([&](int j) { to[j] = Element(formula(float(sources.at[j])...)); });
  }

  // A kernel may call it only once.
  template <typename T>
  __device__ T reduce(T own, T identity, auto join) {
    __shared__ T of_threads[MOST_THREADS];
    of_threads[threadIdx.y * blockDim.x + threadIdx.x] = own;
    __syncthreads();
    T total = identity;
#pragma unroll 2
    for (int member = 0; member < blockDim.y; ++member)
      total = join(total, of_threads[member * blockDim.x + threadIdx.x]);
    return total;
  }

  __device__ Pair sum(float own) {
    return {reduce<float>(own, 0.f, [](float a, float b) { return a + b; }), 0.f};
  }

 private:
  __device__ void each_index(auto visit) const {
#pragma unroll
    for (int j = 0; j < HELD; ++j)
      if (j < count_) visit(j);
  }

  template <typename T>
  __device__ Row<T> own_part(Matrix<T> matrix) const {
    const Row<T> whole = matrix.row(outer_, position_);
    return {&whole[first_], whole.step};
  }

  const bool has_row_;
  const unsigned outer_;
  const unsigned position_;
  // A thread takes `count_` columns from `first_`, which is its whole share unless the row ends.
  const int share_;
  const int first_;
  const int count_;
};

constexpr int RESIDENT_BLOCKS = 2;

#include "softmax.cuh"
