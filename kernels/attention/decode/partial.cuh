// Attention over some of a row's keys, in a form that can be joined with that over others.
#pragma once

#include <rooftile/barrier.cuh>

#include "../softmax.cuh"

// In memory a row is HEAD_DIM accumulators, its largest score and the sum of its weights. The rest
// is padding.
constexpr int PARTIAL_FLOATS = HEAD_DIM + 4;

// Four neighbouring columns of a row, not yet normalised.
struct Partial {
  Vector<float, 4> output = {};
  float largest = -INFINITY;
  float sum = 0.f;

  __device__ static Partial read(const float* row, int column) {
    const auto totals = *reinterpret_cast<const Vector<float, 2>*>(row + HEAD_DIM);
    return {*reinterpret_cast<const Vector<float, 4>*>(row + column), totals.at[0], totals.at[1]};
  }

  // The join of the rows at this place in the shared memory of each block of the cluster.
  __device__ static Partial of_cluster(int blocks, const float* row, int column, float log2_scale) {
    constexpr int MOST_BLOCKS = 8;
    Partial parts[MOST_BLOCKS];
#pragma unroll
    for (int rank = 0; rank < MOST_BLOCKS; ++rank) {
      if (rank >= blocks) continue;
      const uint4 output = load_from(shared_address(row + column), rank);
      const uint4 totals = load_from(shared_address(row + HEAD_DIM), rank);
      parts[rank] = {__builtin_bit_cast(Vector<float, 4>, output), __uint_as_float(totals.x),
                     __uint_as_float(totals.y)};
    }
#pragma unroll
    for (int rank = 1; rank < MOST_BLOCKS; ++rank) parts[0].join(parts[rank], log2_scale);
    return parts[0];
  }

  __device__ void write(float* row, int column) const {
    *reinterpret_cast<Vector<float, 4>*>(row + column) = output;
    if (column == 0) {
      row[HEAD_DIM] = largest;
      row[HEAD_DIM + 1] = sum;
    }
  }

  __device__ void join(const Partial& other, float log2_scale) {
    const float most = fmaxf(largest, other.largest);
    const float own_factor = fast_exp2((largest - base_of(most)) * log2_scale);
    const float other_factor = fast_exp2((other.largest - base_of(most)) * log2_scale);
#pragma unroll
    for (int i = 0; i < 4; ++i)
      output.at[i] = output.at[i] * own_factor + other.output.at[i] * other_factor;
    largest = most;
    sum = sum * own_factor + other.sum * other_factor;
  }

  // Stores the result, and says whether the row needs the slow path.
  __device__ bool finish(const Attention& attention, int batch, int token, int head, int column) {
    const RowTotal total = attention.total(head, largest, sum);
    bool is_finite = true;
#pragma unroll
    for (float& each : output.at) {
      each *= normaliser(sum) * total.share_of_keys;
      is_finite &= isfinite(each);
    }
    if (column < attention.v_head_size)
      *reinterpret_cast<Vector<Element, 4>*>(attention.out.at(batch, token, head) + column) =
          rounded<TYPE>(output);
    if (column == 0) attention.store_lse(batch, token, head, total);
    return !is_finite && !isnan(sum);
  }
};
