// The passes over the queries before and after the GEMMs. A thread has 8 elements of a row, and
// the rows are in the order of lse. dQ's FP32 accumulators have HEAD_DIM elements in each,
// of which a head uses as many whole groups of 32 as it needs.

#include "../sequences.cuh"
#include "row_term.cuh"
#include "slow_gradients.cuh"

constexpr int LANES = HEAD_DIM / 8;

// That of the block's thread number `in_block`. The last rows go first. So the first kernel leaves
// in L2 what the GEMMs start with, and the second finds there what they ended with.
__device__ inline unsigned row_of(unsigned in_block) {
  return (gridDim.x - 1 - blockIdx.x) * (THREADS / LANES) + in_block / LANES;
}

struct Place {
  unsigned row;
  int batch;
  int head;
  int token;
  int column;
  bool has_row;

  __device__ Place(const Attention& attention, unsigned in_block)
      : row(row_of(in_block)),
        batch(row / attention.queries / attention.heads),
        head(row / attention.queries % attention.heads),
        token(row % attention.queries),
        column(in_block % LANES * 8),
        has_row(batch < attention.batches) {}

  // Whether the row is a query of some sequence.
  __device__ bool is_query(const Sequences& sequences) const {
    return has_row && !sequences.is_padding(sequences.q_bounds, batch, token);
  }

  template <typename T>
  __device__ T* in(const Heads<T>& array) const {
    return array.at(batch, token, head) + column;
  }
};

struct RowTermsParams {
  float* row_terms;
  // Null if they need no zeros.
  float* dq_sums;
  unsigned* counters;
  int64_t counter_count;
  Heads<const Element> grad;
  Sequences sequences;
  // Its `out` is the forward pass's output.
  Attention attention;
  ROOFTILE_MEMBERS(row_terms, dq_sums, counters, counter_count, grad, sequences, attention)
};

// Gives each row's term, the dot product of the output and its gradient, and zeroes dQ's
// accumulators and the GEMMs' counters.
extern "C" __global__ void __launch_bounds__(THREADS)
    attention_row_terms(const RowTermsParams params) {
  const Attention attention = params.attention;
  const Place place(attention, threadIdx.x);
  grid_dependency_wait();
  grid_launch_dependents();
  const bool is_query = place.is_query(params.sequences);
  float part = 0.f;
  if (is_query && place.column < attention.v_head_size)
    part = part_of_row_term(Packed<Element, 8>::load(place.in(attention.out)),
                            Packed<Element, 8>::load(place.in(params.grad)));
  const float term = row_term<LANES>(part);
  if (is_query && place.column == 0) params.row_terms[place.row] = term;
  for (int column : {place.column / 2, place.column / 2 + HEAD_DIM / 2})
    if (is_query && params.dq_sums && column / 32 * 32 < attention.head_size)
      store_vector(params.dq_sums + int64_t(place.row) * HEAD_DIM + column, Vector<float, 4>{});
  const int64_t threads = int64_t(gridDim.x) * THREADS;
#pragma unroll 1
  for (int64_t i = int64_t(blockIdx.x) * THREADS + threadIdx.x; i < params.counter_count;
       i += threads)
    params.counters[i] = 0;
}
ROOFTILE_EXPORT_PARAMS(attention_row_terms);

struct RoundDqParams {
  const float* dq_sums;
  const float* row_terms;
  Heads<const Element> grad;
  Sequences sequences;
  // Its `out` is dQ.
  Attention attention;
  ROOFTILE_MEMBERS(dq_sums, row_terms, grad, sequences, attention)
};

// This thread's 8 sums, or zeros past the last row or column.
__device__ inline Vector<float, 8> load_sums(const float* dq_sums, const Attention& attention) {
  const unsigned row = row_of(threadIdx.x);
  const unsigned rows = attention.batches * attention.heads * attention.queries;
  const int lane = threadIdx.x % LANES;
  Vector<float, 8> sums{};
  if (row >= rows || 8 * lane >= attention.head_size) return sums;
  dq_sums += int64_t(row) * HEAD_DIM;
  if constexpr (HEAD_DIM > 128) {
    // dq_rows.cuh leaves the pairs of every two groups of 8 columns interleaved.
    const float* first = dq_sums + lane / 2 * 16 + lane % 2 * 2;
    for (int i = 0; i < 8; i += 2) {
      const Vector<float, 2> pair = load_vector<2>(first + 2 * i);
      sums.at[i] = pair.at[0];
      sums.at[i + 1] = pair.at[1];
    }
    return sums;
  }
  // backward.cu leaves the two halves of every 8 columns 16 apart, within each 32.
  const float* first = dq_sums + lane / 4 * 32 + lane % 4 * 4;
  const Vector<float, 4> halves[] = {load_vector<4>(first), load_vector<4>(first + 16)};
  for (int i = 0; i < 8; ++i) sums.at[i] = halves[i / 4].at[i % 4];
  return sums;
}

extern "C" __global__ void __launch_bounds__(THREADS, 1024 / THREADS)
    attention_round_dq(const RoundDqParams params) {
  const Attention attention = params.attention;
  grid_dependency_wait();
  grid_launch_dependents();
  // The slow path's registers halve the occupancy, so the loads go before Place's divisions.
  Vector<float, 8> sums{};
  const bool has_padding = RAGGED && params.sequences.is_padded;
  if (!has_padding) sums = load_sums(params.dq_sums, attention);
  const Place place(attention, threadIdx.x);
  if (has_padding && place.is_query(params.sequences)) sums = load_sums(params.dq_sums, attention);
  FiniteCheck check;
  if (place.has_row && place.column < attention.head_size) {
    for (float& sum : sums.at) sum *= attention.scale;
    const auto gradient = rounded<TYPE>(sums);
    store_vector(place.in(attention.out), gradient);
    check.see(__builtin_bit_cast(Vector<uint32_t, 4>, gradient));
  }

  // With no mask, every NaN in a gradient belongs there.
  if (!attention.hides_keys() || !warp_needs_slow_path(check.failed())) return;
#pragma unroll 1
  for (int lane = 0; lane < 32; lane += LANES) {
    const Place row(attention, threadIdx.x / 32 * 32 + lane);
    if (!row.has_row) return;
    const int number = params.sequences.with_query(row.batch, row.token);
    const SlowGradients slow{attention, params.grad, params.row_terms,
                             params.sequences.at(attention, number)};
    slow.repair_dq(attention.out, row.token, row.head);
  }
}
ROOFTILE_EXPORT_PARAMS(attention_round_dq);
