// Finds the gradients again by the recurrence in FP32, where the chunks met a NaN or overflowed.
//
// A block has one sequence and key head, and nearly always ends at once. Otherwise it takes each of
// its value heads through the tokens three times, so that it need keep no states. With S decayed,
// and z the gradient of beta e:
//
//   forward   e = v - S^T k       dq  = scale S' dO
//   reverse   z = dS'^T k         dv  = beta z      dbeta = z . e      dk = dS' beta e
//   forward                       dk -= S dv
//
// A gate's gradient is the dot product of S and dS, and so the next token's plus o . dO - v . dv.
#include "recurrence.cuh"
#include "states.cuh"

struct RedoParams {
  Inputs inputs;
  Heads<const Element> grad;
  Records records;
  Sequences sequences;
  States initial_state;
  States d_final_state;
  States d_initial_state;
  TokenGradients gradients;
  int group;
  ROOFTILE_MEMBERS(inputs, grad, records, sequences, initial_state, d_final_state, d_initial_state,
                   gradients, group)
};

constexpr int THREADS = HEAD_PANELS * WARPGROUP;
constexpr int WARPS = THREADS / 32;

// What a token keeps between the passes, in its chunk's record. The first of the value heads holds
// the sums for them all.
struct Kept {
  // e, and after the reverse pass dv.
  float solution[HEAD_DIM];
  float dq[HEAD_DIM];
  float dk[HEAD_DIM];
};
static_assert(CHUNK * sizeof(Kept) <= Records::BACKWARD_PANELS * PANEL_BYTES);

// What the loss does not use has a gradient of zero, even if it is NaN.
__device__ float times(float gradient, float value) { return gradient == 0 ? 0 : gradient * value; }

// Only one lane in four need write a column's number.
__device__ bool leads_column() { return fragment_first_column() == 0; }

__device__ int own_column(int half) { return threadIdx.x / WARPGROUP * PANEL + own_row(half); }

template <typename T>
__device__ RowPair of_own_columns(const T* all) {
  return {float(all[own_column(0)]), float(all[own_column(1)])};
}

template <typename T>
__device__ void write_own_columns(T* all, RowPair values) {
  if (!leads_column()) return;
  all[own_column(0)] = T(values.of[0]);
  all[own_column(1)] = T(values.of[1]);
}

// Over the whole block.
__device__ float sum_over_threads(float term) {
  __shared__ float parts[WARPS];
  term = sum_over_lanes<1, 32>(term);
  // The last sum may still be being read.
  __syncthreads();
  if (threadIdx.x % 32 == 0) parts[threadIdx.x / 32] = term;
  __syncthreads();
  float sum = 0;
  for (const float part : parts) sum += part;
  return sum;
}

__device__ float dot(RowPair gradients, RowPair values) {
  const float both = times(gradients.of[0], values.of[0]) + times(gradients.of[1], values.of[1]);
  return sum_over_threads(leads_column() ? both : 0);
}

// Adds to each of `sums` the terms in that row of the state. `term` takes an accumulator's index.
__device__ void add_rows(float* sums, auto term) {
  __shared__ float parts[WARPS][HEAD_DIM];
  __syncthreads();
#pragma unroll
  for (int j = 0; j < State::COUNT_IN_ROW; ++j) {
    const int first = State::index(0, j);
    const float sum = sum_over_lanes<4, 32>(term(first) + term(State::index(1, j)));
    if (fragment_first_row() == 0) {
      parts[threadIdx.x / 32][fragment_first_column() + State::column(first)] = sum;
    }
  }
  __syncthreads();
  if (threadIdx.x >= HEAD_DIM) return;
  for (const auto& part : parts) sums[threadIdx.x] += part[threadIdx.x];
}

class SequenceGradients {
 public:
  __device__ explicit SequenceGradients(const RedoParams& params)
      : params_(params),
        index_(blockIdx.x / (params.records.heads / params.group)),
        key_head_(blockIdx.x % (params.records.heads / params.group)),
        first_head_(key_head_ * params.group),
        sequence_(params.sequences[index_]) {}

  // The gradient of a chunk's first gate is a sum over all that the chunk computes.
  __device__ bool is_spoilt() const {
    float zero = 0;
    for (int i = threadIdx.x; i < sequence_.chunks() * params_.group; i += THREADS) {
      const int token = sequence_.chunk(i / params_.group).first_token;
      zero += 0 * *at(params_.gradients.dg, token, first_head_ + i % params_.group);
    }
    // The first chunk's update of dS may overflow by itself, and then spoils a whole column.
    if (params_.d_initial_state.first && threadIdx.x < HEAD_DIM) {
      for (int head = first_head_; head < first_head_ + params_.group; ++head) {
        zero += 0 * params_.d_initial_state.at(index_, head)[threadIdx.x];
      }
    }
    return sum_over_threads(zero) != 0;
  }

  __device__ void redo() const {
    for (int token = first_token(); token < end_token() && threadIdx.x < HEAD_DIM; ++token) {
      sums(token).dq[threadIdx.x] = 0;
      sums(token).dk[threadIdx.x] = 0;
    }
    for (int head = first_head_; head < first_head_ + params_.group; ++head) {
      State state;
      find_errors(head, state);
      __syncthreads();
      go_back(head, state);
      __syncthreads();
      add_key_reads(head, state);
    }
    for (int token = first_token(); token < end_token(); ++token) {
      store_through_norm(sums(token).dq, params_.inputs.q, params_.gradients.dq, token);
      store_through_norm(sums(token).dk, params_.inputs.k, params_.gradients.dk, token);
    }
  }

 private:
  __device__ int first_token() const { return sequence_.first_token; }
  __device__ int end_token() const { return sequence_.first_token + sequence_.tokens; }

  template <typename T>
  __device__ T* at(const Heads<T>& array, int token, int head) const {
    return array.at(sequence_.batch, token, head);
  }

  __device__ Kept& kept(int token, int head) const {
    const int place = token - first_token();
    const int record = params_.records.index(sequence_.chunk(place / CHUNK), head);
    return reinterpret_cast<Kept*>(params_.records.rows(record, 0).first)[place % CHUNK];
  }

  __device__ Kept& sums(int token) const { return kept(token, first_head_); }

  __device__ Recurrence recurrence(int head) const {
    return {.inputs = params_.inputs,
            .batch = sequence_.batch,
            .head = head,
            .key_head = key_head_,
            .panel = int(threadIdx.x / WARPGROUP),
            .has_values = true};
  }

  // Visits each accumulator with its element of `states`, which is zero if there are none.
  __device__ void beside(const States& states, int head, State& state, auto visit) const {
    each_element(state, threadIdx.x / WARPGROUP, [&](float& element, int key, int value) {
      visit(element, states.first ? states.at(index_, head)[key * HEAD_DIM + value] : 0);
    });
  }

  __device__ void load_initial_state(int head, State& state) const {
    beside(params_.initial_state, head, state,
           [](float& element, float given) { element = given; });
  }

  // It also makes dq, and leaves o . dO in the place of dg.
  __device__ void find_errors(int head, State& state) const {
    const Recurrence rule = recurrence(head);
    const float scale = params_.inputs.scale;
    load_initial_state(head, state);
    for (int token = first_token(); token < end_token(); ++token) {
      write_own_columns(kept(token, head).solution, rule.update(state, token));
      const RowPair grad = of_own_columns(at(params_.grad, token, head));
      add_rows(sums(token).dq,
               [&](int i) { return scale * times(grad.of[State::half(i)], state[i]); });
      const float read = scale * dot(grad, rule.query(token).recall(state));
      if (threadIdx.x == 0) *at(params_.gradients.dg, token, head) = read;
    }
  }

  // It takes the final state, and turns it into the gradient of the initial one.
  __device__ void go_back(int head, State& state) const {
    float through_state = 0;
    beside(params_.d_final_state, head, state, [&](float& element, float gradient) {
      through_state += times(gradient, element);
      element = gradient;
    });
    float gate_gradient = sum_over_threads(through_state);
    for (int token = end_token() - 1; token >= first_token(); --token) {
      const float written = step_back(head, token, state);
      if (threadIdx.x > 0) continue;
      float& dg = *at(params_.gradients.dg, token, head);
      gate_gradient += dg - written;
      dg = gate_gradient;
    }
    if (!params_.d_initial_state.first) return;
    write_state(params_.d_initial_state.at(index_, head), state, threadIdx.x / WARPGROUP);
  }

  // Takes the state's gradient through a token, and gives v . dv.
  __device__ float step_back(int head, int token, State& gradient) const {
    const Recurrence rule = recurrence(head);
    const RowPair grad = of_own_columns(at(params_.grad, token, head));
    const HeadPart query = rule.query(token);
#pragma unroll
    for (int i = 0; i < State::COUNT; ++i) {
      gradient[i] += params_.inputs.scale * times(grad.of[State::half(i)], query[i]);
    }

    const HeadPart key = rule.key(token);
    const float beta = rule.beta(token);
    const RowPair z = sum_columns([&](int i) { return times(gradient[i], key[i]); });
    const RowPair dv{times(z.of[0], beta), times(z.of[1], beta)};
    float* solution = kept(token, head).solution;
    const RowPair errors = of_own_columns(solution);
    add_rows(sums(token).dk,
             [&](int i) { return times(gradient[i], beta * errors.of[State::half(i)]); });
    const float dbeta = dot(z, errors);
    if (threadIdx.x == 0) *at(params_.gradients.dbeta, token, head) = dbeta;
    write_own_columns(solution, dv);
    write_own_columns(at(params_.gradients.dv, token, head), dv);

    const float decay = rule.decay(token);
#pragma unroll
    for (int i = 0; i < State::COUNT; ++i) {
      gradient[i] = times(gradient[i] - times(dv.of[State::half(i)], key[i]), decay);
    }
    return dot(dv, of_own_columns(at(params_.inputs.v, token, head)));
  }

  __device__ void add_key_reads(int head, State& state) const {
    const Recurrence rule = recurrence(head);
    load_initial_state(head, state);
    for (int token = first_token(); token < end_token(); ++token) {
      const RowPair dv = of_own_columns(kept(token, head).solution);
      const float decay = rule.decay(token);
      add_rows(sums(token).dk,
               [&](int i) { return -times(dv.of[State::half(i)], decay * state[i]); });
      rule.update(state, token);
    }
  }

  // The norm's gradient removes the part along the vector itself.
  __device__ void store_through_norm(const float* sums, const Heads<const Element>& input,
                                     const Heads<Element>& output, int token) const {
    const bool has_element = threadIdx.x < HEAD_DIM;
    float gradient = has_element ? sums[threadIdx.x] : 0;
    if (params_.inputs.normalises) {
      const float element = has_element ? float(at(input, token, key_head_)[threadIdx.x]) : 0;
      const float factor = inverse_norm(sum_over_threads(element * element));
      const float unit = element * factor;
      const float along = sum_over_threads(times(gradient, unit));
      gradient = times(gradient - times(along, unit), factor);
    }
    if (has_element) at(output, token, key_head_)[threadIdx.x] = Element(gradient);
  }

  const RedoParams& params_;
  const int index_;
  const int key_head_;
  const int first_head_;
  const Sequence sequence_;
};

extern "C" __global__ void __launch_bounds__(THREADS, 1)
    delta_redo_gradients(const __grid_constant__ RedoParams params) {
  grid_dependency_wait();
  const SequenceGradients gradients(params);
  if (gradients.is_spoilt()) gradients.redo();
}
ROOFTILE_EXPORT_PARAMS(delta_redo_gradients);
