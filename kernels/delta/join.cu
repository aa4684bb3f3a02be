// Joins a sequence's pieces. Each piece's B becomes its last state, M S + B, where S is the last
// state of the piece before. It is all FP32, and does not count on the gate to forget anything.
#include <rooftile/element.cuh>
#include <rooftile/grid.cuh>
#include <rooftile/params.cuh>

using namespace rooftile;

struct JoinParams {
  // As in sweep.cu, with `count` pieces for each head.
  float* summaries;
  int count;
  ROOFTILE_MEMBERS(summaries, count)
};

// A block has COLUMNS of one head's state, and a thread has one row of those.
extern "C" __global__ void __launch_bounds__(HEAD_DIM)
    delta_join(const __grid_constant__ JoinParams params) {
  using Row = Vector<float, COLUMNS>;
  constexpr int BLOCKS_PER_STATE = HEAD_DIM / COLUMNS;
  constexpr int SUMMARY = 2 * HEAD_DIM * HEAD_DIM;
  __shared__ Row state[HEAD_DIM];
  grid_dependency_wait();
  grid_launch_dependents();

  float* summary =
      params.summaries + int64_t(blockIdx.x / BLOCKS_PER_STATE) * params.count * SUMMARY;
  const int own = threadIdx.x * HEAD_DIM + blockIdx.x % BLOCKS_PER_STATE * COLUMNS;
  Row row = load_vector<COLUMNS>(summary + own);
  for (int piece = 1; piece < params.count; ++piece) {
    state[threadIdx.x] = row;
    summary += SUMMARY;
    row = load_vector<COLUMNS>(summary + own);
    // Ahead of the barrier, so that these loads are all in flight at once.
    float transition[HEAD_DIM];
#pragma unroll
    for (int key = 0; key < HEAD_DIM; ++key) {
      transition[key] = summary[(HEAD_DIM + key) * HEAD_DIM + threadIdx.x];
    }
    __syncthreads();
#pragma unroll
    for (int key = 0; key < HEAD_DIM; ++key) {
#pragma unroll
      for (int i = 0; i < COLUMNS; ++i) row.at[i] += transition[key] * state[key].at[i];
    }
    store_vector(summary + own, row);
    // The next piece overwrites the state.
    __syncthreads();
  }
}
ROOFTILE_EXPORT_PARAMS(delta_join);
