// The recurrence itself, in FP32 and token by token, on a state that lies in a sweep's
// accumulators.
//
// It is the slow way through tokens that the chunks cannot take. Their GEMMs multiply a later
// token's NaN by zero, and FP16 cannot hold every state.
#pragma once

#include "chunks.cuh"
#include "norms.cuh"

// 64 of the state's columns, each in a row of accumulators.
using State = AccumulatorFragment<HEAD_DIM>;

// The forward pass's inputs, for ordinary loads.
struct Inputs {
  Heads<const Element> q;
  Heads<const Element> k;
  Heads<const Element> v;
  Heads<const float> g;
  Heads<const float> beta;
  int normalises;
  float scale;
  ROOFTILE_MEMBERS(q, k, v, g, beta, normalises, scale)
};

// A whole warp calls these two, for its part of the state.
__device__ inline bool is_finite(const State& state) {
  // Zero times an infinity is NaN.
  float zero = 0;
#pragma unroll
  for (int i = 0; i < State::COUNT; ++i) zero += 0 * state[i];
  return __all_sync(~0u, zero == 0);
}

__device__ inline bool is_all_nan(const State& state) {
  bool has_number = false;
#pragma unroll
  for (int i = 0; i < State::COUNT; ++i) has_number |= !isnan(state[i]);
  return !__any_sync(~0u, has_number);
}

// A query or a key, of which each of four lanes has the elements that meet its accumulators.
class HeadPart {
 public:
  __device__ HeadPart(const Element* head, bool normalises) {
    float squares = 0;
#pragma unroll
    for (int group = 0; group < HEAD_DIM / 8; ++group) {
      pairs_[group] = Packed<Element, 2>::load(head + 8 * group + fragment_first_column());
      squares += pairs_[group].number(0) * pairs_[group].number(0);
      squares += pairs_[group].number(1) * pairs_[group].number(1);
    }
    squares = sum_over_lanes<1, 4>(squares);
    factor_ = normalises ? inverse_norm(squares) : 1;
  }

  // The normalised element that meets the state's value `i`.
  __device__ float operator[](int i) const { return pairs_[i / 4].number(i % 2) * factor_; }

  // What it reads from this thread's two columns of the state.
  __device__ RowPair recall(const State& state) const {
    RowPair sums{};
#pragma unroll
    for (int i = 0; i < State::COUNT; ++i) sums.of[State::half(i)] += state[i] * (*this)[i];
    return {sum_over_lanes<1, 4>(sums.of[0]), sum_over_lanes<1, 4>(sums.of[1])};
  }

 private:
  Packed<Element, 2> pairs_[HEAD_DIM / 8];
  float factor_;
};

// Each warp works alone, on its 16 of the panel's columns.
struct Recurrence {
  const Inputs& inputs;
  int batch;
  int head;
  int key_head;
  int panel;
  // A piece's transition is the state that follows from the identity with no values.
  bool has_values;

  __device__ void update(State& state, int token) const {
    const float decay = fast_exp2(*inputs.g.at(batch, token, head) * LOG2_E);
    const float beta = *inputs.beta.at(batch, token, head);
    const HeadPart key(inputs.k.at(batch, token, key_head), inputs.normalises);
    const Element* values = inputs.v.at(batch, token, head) + panel * PANEL;
    const RowPair recalled = key.recall(state);
    RowPair updates;
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const float value = has_values ? float(values[own_row(half)]) : 0;
      updates.of[half] = beta * (value - decay * recalled.of[half]);
    }
#pragma unroll
    for (int i = 0; i < State::COUNT; ++i) {
      state[i] = decay * state[i] + key[i] * updates.of[State::half(i)];
    }
  }

  __device__ void write_output(const State& state, int token, const Heads<Element>& out) const {
    const HeadPart query(inputs.q.at(batch, token, key_head), inputs.normalises);
    const RowPair recalled = query.recall(state);
    if (fragment_first_column() > 0) return;
    Element* row = out.at(batch, token, head) + panel * PANEL;
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      row[own_row(half)] = Element(inputs.scale * recalled.of[half]);
    }
  }
};
