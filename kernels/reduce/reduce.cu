// Reduces the middle axis of outer x length x inner vectors. A block's x, y and z lie along inner,
// length and outer, and each row of the grid takes `share` of the length.
//
// FOLD         The vectors lie along the reduced axis, so their elements are joined too.
// FROM_STATES  The input is what an earlier launch left.
// TO_STATES    The output is the reducers themselves, for each row of the grid in turn.
//
// Partial results meet in a fixed order, so results repeat bit for bit.

#include <rooftile/element.cuh>
#include <rooftile/grid.cuh>

#include "reducers.cuh"

using namespace rooftile;
using State = REDUCER;
using In = std::conditional_t<FROM_STATES, State, ElementOf<Output::DTYPE>>;
using Out = std::conditional_t<TO_STATES, State, ElementOf<Output::OUT_DTYPE>>;
constexpr int RESULTS = FOLD ? 1 : WIDTH;

// Joins the threads along y, into the first of them.
__device__ inline void join_along_length(State* states) {
  __shared__ alignas(State) float words[RESULTS][THREADS][sizeof(State) / 4];
  const int team = blockDim.x * blockDim.y, member = threadIdx.y * blockDim.x + threadIdx.x;
  const auto slot = [&](int i, int of) -> State& {
    return *reinterpret_cast<State*>(words[i][threadIdx.z * team + of]);
  };
#pragma unroll 1
  for (int distance = team / 2; distance >= blockDim.x; distance /= 2) {
    if (distance >= 32) {
#pragma unroll
      for (int i = 0; i < RESULTS; ++i)
        if (member / distance == 1) slot(i, member) = states[i];
      __syncthreads();
    }
#pragma unroll
    for (int i = 0; i < RESULTS; ++i) {
      if (distance < 32)
        states[i].join(from_lane(states[i], distance));
      else if (member < distance)
        states[i].join(slot(i, member + distance));
    }
  }
}

// Such a reducer needs only one state for a vector that lies along the reduced axis.
constexpr bool TAKES_VECTORS = FOLD && std::is_same_v<State, Moments>;

__device__ void absorb(auto* states, const auto& vector) {
  if constexpr (TAKES_VECTORS) {
    states->template add_all<WIDTH>(vector);
  } else {
#pragma unroll
    for (int i = 0; i < WIDTH; ++i)
      if constexpr (FROM_STATES)
        states[i].join(vector[i]);
      else
        states[i].add(vector.number(i));
  }
}

__device__ Out result(const auto& state, float count) {
  if constexpr (TO_STATES)
    return state;
  else
    return Out(state.finish(count));
}

extern "C" __global__ void __launch_bounds__(THREADS)
    reduce(const In* x, Out* out, int64_t outer, int64_t length, int64_t inner,
           int64_t outer_stride, int64_t share, unsigned across, float count) {
  const int64_t column = int64_t(blockIdx.x % across) * blockDim.x + threadIdx.x,
                row = int64_t(blockIdx.x / across) * blockDim.z + threadIdx.z,
                first = blockIdx.y * share;
  const bool inside = column < inner && row < outer;
  const int64_t step = blockDim.y * inner * WIDTH;
  x += row * outer_stride + ((first + threadIdx.y) * inner + column) * WIDTH;
  State states[WIDTH];
  grid_dependency_wait();
#pragma unroll 1
  for (int left = inside ? min(share, length - first) - threadIdx.y : 0; left > 0;
       left -= LOADS * blockDim.y, x += LOADS * step) {
    Packed<In, WIDTH> loaded[LOADS];
#pragma unroll
    for (int j = 0; j < LOADS; ++j)
      if (int(j * blockDim.y) < left) loaded[j] = Packed<In, WIDTH>::load(x + j * step);
#pragma unroll
    for (int j = 0; j < LOADS; ++j)
      if (int(j * blockDim.y) < left) absorb(states, loaded[j]);
  }
#pragma unroll
  for (int i = RESULTS; i < WIDTH && !TAKES_VECTORS; ++i) states[0].join(states[i]);
  join_along_length(states);
  if (!inside || threadIdx.y) return;
  out += ((blockIdx.y * outer + row) * inner + column) * RESULTS;
#pragma unroll
  for (int i = 0; i < RESULTS; ++i) out[i] = result(states[i], count);
}
