// The recurrence itself, for a few tokens, with the state updated in place.
//
// It is bound by the state's bytes, so it uses no tensor cores. The state's columns are
// independent: a warp keeps some in its registers, and needs neither shared memory nor a barrier.
#include <rooftile/element.cuh>
#include <rooftile/heads.cuh>

#include "norms.cuh"
#include "states.cuh"

using namespace rooftile;

using Element = ElementOf<Output::DTYPE>;

struct DecodeParams {
  Heads<const Element> q;
  Heads<const Element> k;
  Heads<const Element> v;
  Heads<const float> g;
  Heads<const float> beta;
  Heads<Element> out;
  States state;
  int tokens;
  int heads;
  int group;
  int normalises;
  float scale;
  ROOFTILE_MEMBERS(q, k, v, g, beta, out, state, tokens, heads, group, normalises, scale)
};

// A lane has WIDTH columns of ROWS neighbouring rows, and LANES_ACROSS lanes lie along a row.
constexpr int WIDTH = 4;
constexpr int ROWS = HEAD_DIM * LANES_ACROSS / 32;
constexpr int WARPS_PER_HEAD = HEAD_DIM / (WIDTH * LANES_ACROSS);
using Columns = Vector<float, WIDTH>;
using Part = Packed<Element, ROWS>;

__device__ float sum_down(float value) { return sum_over_lanes<LANES_ACROSS, 32>(value); }

__device__ float norm_factor(const DecodeParams& params, const Part& part) {
  float squares = 0;
#pragma unroll
  for (int row = 0; row < ROWS; ++row) squares += part.number(row) * part.number(row);
  squares = sum_down(squares);
  return params.normalises ? inverse_norm(squares) : 1;
}

// This lane's columns of the state's transpose times a query or a key.
__device__ Columns recall(const Columns (&state)[ROWS], const Part& part, float factor) {
  Columns sums{};
#pragma unroll
  for (int i = 0; i < WIDTH; ++i) {
#pragma unroll
    for (int row = 0; row < ROWS; ++row) sums.at[i] += state[row].at[i] * part.number(row);
    sums.at[i] = sum_down(sums.at[i]) * factor;
  }
  return sums;
}

extern "C" __global__ void __launch_bounds__(THREADS)
    delta_decode(const __grid_constant__ DecodeParams params) {
  static_assert(WARPS_PER_HEAD % (THREADS / 32) == 0, "a block must lie within one head");
  constexpr int BLOCKS_PER_HEAD = WARPS_PER_HEAD / (THREADS / 32);
  const int state_index = blockIdx.x / BLOCKS_PER_HEAD;
  const int batch = state_index / params.heads;
  const int head = state_index % params.heads;
  const int key_head = head / params.group;
  const int warp = blockIdx.x % BLOCKS_PER_HEAD * (THREADS / 32) + threadIdx.x / 32;
  const int first_column = (warp * LANES_ACROSS + threadIdx.x % LANES_ACROSS) * WIDTH;
  const int first_row = threadIdx.x % 32 / LANES_ACROSS * ROWS;
  float* own = params.state.at(batch, head) + first_row * HEAD_DIM + first_column;

  Columns state[ROWS];
#pragma unroll
  for (int row = 0; row < ROWS; ++row) state[row] = load_vector<WIDTH>(own + row * HEAD_DIM);

  // The plan launches nothing for no tokens. With no test ahead of them, the first token's loads
  // go out with the state's.
  int token = 0;
  do {
    const Part query = Part::load(params.q.at(batch, token, key_head) + first_row);
    const Part key = Part::load(params.k.at(batch, token, key_head) + first_row);
    const auto value = Packed<Element, WIDTH>::load(params.v.at(batch, token, head) + first_column);
    const float decay = fast_exp2(*params.g.at(batch, token, head) * LOG2_E);
    const float beta = *params.beta.at(batch, token, head);
    const float key_factor = norm_factor(params, key);

    const Columns recalled = recall(state, key, decay * key_factor);
#pragma unroll
    for (int i = 0; i < WIDTH; ++i) {
      const float update = (value.number(i) - recalled.at[i]) * beta * key_factor;
#pragma unroll
      for (int row = 0; row < ROWS; ++row) {
        state[row].at[i] = state[row].at[i] * decay + key.number(row) * update;
      }
    }
    const Columns out = recall(state, query, norm_factor(params, query) * params.scale);
    if (first_row == 0) {
      store_vector(params.out.at(batch, token, head) + first_column, rounded<Output::DTYPE>(out));
    }
  } while (++token < params.tokens);

#pragma unroll
  for (int row = 0; row < ROWS; ++row) store_vector(own + row * HEAD_DIM, state[row]);
}
ROOFTILE_EXPORT_PARAMS(delta_decode);
