// The recurrence itself, in FP32 and token by token, on a state that is laid out as a sweep's
// accumulators are.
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

// Calls `visit` with each accumulator, and with its row and column in the state itself.
__device__ void each_element(State& state, int panel, auto visit) {
  const int first_key = fragment_first_column();
  const int first_value = panel * PANEL + own_row(0);
#pragma unroll
  for (int i = 0; i < State::COUNT; ++i) {
    visit(state[i], first_key + State::column(i), first_value + State::row(i));
  }
}

// To a (key, value) matrix.
__device__ inline void write_state(float* to, State& state, int panel) {
  each_element(state, panel,
               [&](float element, int key, int value) { to[key * HEAD_DIM + value] = element; });
}

// The sums down this thread's two columns of the state. `term` takes an accumulator's index.
__device__ RowPair sum_columns(auto term) {
  RowPair sums{};
#pragma unroll
  for (int i = 0; i < State::COUNT; ++i) sums.of[State::half(i)] += term(i);
  return {sum_over_lanes<1, 4>(sums.of[0]), sum_over_lanes<1, 4>(sums.of[1])};
}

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
    return sum_columns([&](int i) { return state[i] * (*this)[i]; });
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

  __device__ HeadPart query(int token) const {
    return HeadPart(inputs.q.at(batch, token, key_head), inputs.normalises);
  }
  __device__ HeadPart key(int token) const {
    return HeadPart(inputs.k.at(batch, token, key_head), inputs.normalises);
  }
  __device__ float decay(int token) const {
    return fast_exp2(*inputs.g.at(batch, token, head) * LOG2_E);
  }
  __device__ float beta(int token) const { return *inputs.beta.at(batch, token, head); }

  // Gives the token's e.
  __device__ RowPair update(State& state, int token) const {
    const float own_decay = decay(token);
    const float own_beta = beta(token);
    const HeadPart own_key = key(token);
    const Element* values = inputs.v.at(batch, token, head) + panel * PANEL;
    const RowPair recalled = own_key.recall(state);
    RowPair errors;
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const float value = has_values ? float(values[own_row(half)]) : 0;
      errors.of[half] = value - own_decay * recalled.of[half];
    }
#pragma unroll
    for (int i = 0; i < State::COUNT; ++i) {
      state[i] = own_decay * state[i] + own_key[i] * (own_beta * errors.of[State::half(i)]);
    }
    return errors;
  }

  __device__ void write_output(const State& state, int token, const Heads<Element>& out) const {
    const RowPair recalled = query(token).recall(state);
    if (fragment_first_column() > 0) return;
    Element* row = out.at(batch, token, head) + panel * PANEL;
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      row[own_row(half)] = Element(inputs.scale * recalled.of[half]);
    }
  }
};
