// Softmax, log-softmax and cross-entropy in whole vectors, on rows that are not aligned to them.
//
// A row's interior is a run of vectors that are aligned in one matrix, the anchor. A Team takes
// that. The elements before and after it are peeled off, and its first warp takes one in each lane.
// Each end has at least a vector of them, so in another matrix the two aligned vectors that cover
// one of the interior's are still inside the row.

#include "team.cuh"

constexpr int VECTOR_BYTES = sizeof(Elements);
static_assert(VECTOR_BYTES == 16 && HELD > 0);

struct RowSizes {
  Sizes interior;
  InputMatrix anchor;
  int length;
  ROOFTILE_MEMBERS(interior, anchor, length)
};

__device__ inline int misalignment(const Element* pointer) {
  return reinterpret_cast<uintptr_t>(pointer) % VECTOR_BYTES;
}

// The vector that starts `shift` bytes into the first of two neighbours.
__device__ inline Elements shifted_vector(Elements low, Elements high, int shift) {
  uint32_t words[8];
#pragma unroll
  for (int i = 0; i < 4; ++i) {
    words[i] = __builtin_bit_cast(uint32_t, low.words.at[i]);
    words[i + 4] = __builtin_bit_cast(uint32_t, high.words.at[i]);
  }
  // Registers have no index, so each bit of the shift selects.
#pragma unroll
  for (int i = 0; i < 6; ++i) words[i] = shift & 8 ? words[i + 2] : words[i];
#pragma unroll
  for (int i = 0; i < 5; ++i) words[i] = shift & 4 ? words[i + 1] : words[i];
  Elements shifted;
#pragma unroll
  for (int i = 0; i < 4; ++i) {
    const uint32_t word = __funnelshift_r(words[i], words[i + 1], shift % 4 * 8);
    shifted.words.at[i] = __builtin_bit_cast(Elements::Word, word);
  }
  return shifted;
}

struct PeeledRow {
  Held interior;
  Element end;
};

class RowTeam : public Team {
 public:
  __device__ explicit RowTeam(const RowSizes& sizes)
      : Team(sizes.interior),
        head_(2 * WIDTH - 1 -
              (misalignment(sizes.anchor.row(row)) / sizeof(Element) + WIDTH - 1) % WIDTH),
        interior_length_(sizes.interior.length),
        end_column_(threadIdx.x < head_ ? threadIdx.x : threadIdx.x + interior_length_),
        has_end_(has_row() && (!CLUSTERED || cluster_rank() == 0) && end_column_ < sizes.length) {}

  __device__ bool owns(int column) const {
    const bool is_interior = head_ <= column && column < head_ + interior_length_;
    return is_interior ? Team::owns(column - head_) : has_end_ && column == end_column_;
  }

  __device__ PeeledRow hold(InputMatrix matrix) const {
    PeeledRow held;
    if (has_end_) held.end = matrix.row(row)[end_column_];
    const int shift = misalignment(matrix.row(row) + head_);
    const Element* aligned = matrix.first + head_ - shift / sizeof(Element);
    held.interior = Team::hold(InputMatrix{aligned, matrix.pitch});
    // Each next vector is another thread's, and so is in a cache by now.
    const auto shift_in = [&](int j, int column) {
      Elements& own = held.interior.vectors[j];
      own = shifted_vector(own, Elements::load(held.interior.first + column + WIDTH), shift);
    };
    if (shift) each_vector(shift_in, has_row());
    return held;
  }

  // A bulk prefetch needs aligned rows.
  __device__ PeeledRow hold_and_prefetch(InputMatrix matrix) const { return hold(matrix); }

  __device__ void each(auto visit, const auto&... sources) const {
    Team::each(visit, sources.interior...);
    if (has_end_) visit(float(sources.end)...);
  }

  // The matrix must be the anchor.
  __device__ void write(OutputMatrix matrix, auto formula, const auto&... sources) const {
    Team::write(interior_of(matrix), formula, sources.interior...);
    if (has_end_) matrix.row(row)[end_column_] = Element(formula(float(sources.end)...));
  }

 private:
  template <typename T>
  __device__ Matrix<T> interior_of(Matrix<T> matrix) const {
    return {matrix.first + head_, matrix.pitch};
  }

  // The elements before the interior: from WIDTH to twice that, less one.
  const int head_;
  const int interior_length_;
  // The peeled element that this thread takes, if it has one.
  const int end_column_;
  const bool has_end_;
};

#include "softmax.cuh"
