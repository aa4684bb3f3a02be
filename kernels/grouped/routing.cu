// The steps of a layer of experts that lie round its two GEMMs. A pick is one of a token's TOP_K
// experts. Each pick that is kept gets a row of the GEMMs: by expert, and then by token.
//
// Nothing here depends on the order in which blocks run, so results repeat bit for bit.

#include <rooftile/element.cuh>
#include <rooftile/grid.cuh>
#include <rooftile/params.cuh>

using namespace rooftile;

constexpr Output TYPE = Output::DTYPE;
using Element = ElementOf<TYPE>;
constexpr int WARPS = THREADS / 32;
constexpr int DROPPED = -1;

__device__ inline void await_inputs() {
  grid_dependency_wait();
  grid_launch_dependents();
}

// Larger for a larger logit, and of equal ones for the first. NaN is the largest.
__device__ inline uint64_t preference(float logit, int expert) {
  // Both zeros are equal.
  const uint32_t number = logit == 0.f ? 0 : __float_as_uint(logit);
  const uint32_t bits = logit != logit ? 0x7FFFFFFF : number;
  return uint64_t(bits ^ (bits >> 31 ? ~0u : 1u << 31)) << 32 | ~uint32_t(expert);
}

struct ChooseParams {
  const float* logits;
  int64_t pitch;
  int* chosen;
  float* weights;
  int tokens;
  int experts;
  ROOFTILE_MEMBERS(logits, pitch, chosen, weights, tokens, experts)
};

// A warp for each token.
extern "C" __global__ void __launch_bounds__(THREADS)
    choose_experts(const __grid_constant__ ChooseParams params) {
  auto [logits, pitch, chosen, weights, tokens, experts] = params;
  const int token = blockIdx.x * WARPS + threadIdx.x / 32;
  const int lane = threadIdx.x % 32;
  await_inputs();
  if (token >= tokens) return;
  logits += token * pitch;
  uint64_t last = ~0ull;
  int own = 0;
#pragma unroll 1
  for (int pick = 0; pick < TOP_K; ++pick) {
    uint64_t best = 0;
    for (int expert = lane; expert < experts; expert += 32)
      if (const uint64_t each = preference(logits[expert], expert); !pick || each < last)
        best = max(best, each);
    for (int lanes = 1; lanes < 32; lanes *= 2) best = max(best, __shfl_xor_sync(~0u, best, lanes));
    last = best;
    own = lane == pick ? ~uint32_t(best) : own;
  }
  const float logit = logits[own];
  const float largest = __shfl_sync(~0u, logit, 0);
  const float weight = lane < TOP_K ? __expf(logit - largest) : 0.f;
  float sum = weight;
  for (int lanes = 1; lanes < 32; lanes *= 2) sum += __shfl_xor_sync(~0u, sum, lanes);
  if (lane < TOP_K) {
    chosen[token * TOP_K + lane] = own;
    weights[token * TOP_K + lane] = weight / sum;
  }
}
ROOFTILE_EXPORT_PARAMS(choose_experts);

struct RankParams {
  const int* chosen;
  int* places;
  int* counts;
  int tokens;
  int capacity;
  ROOFTILE_MEMBERS(chosen, places, counts, tokens, capacity)
};

// A block for each expert, which numbers its own picks. A thread has RUN tokens in a row.
extern "C" __global__ void __launch_bounds__(THREADS)
    rank_picks(const __grid_constant__ RankParams params) {
  const auto [chosen, places, counts, tokens, capacity] = params;
  constexpr int RUN = 4;
  __shared__ int warp_counts[2][WARPS];
  const int lane = threadIdx.x % 32;
  const int most = capacity ? capacity : tokens;
  await_inputs();
  int total = 0;
  for (int first = 0, turn = 0; first < tokens; first += RUN * THREADS, turn ^= 1) {
    const int first_pick = (first + RUN * threadIdx.x) * TOP_K;
    uint32_t taken = 0;
#pragma unroll
    for (int i = 0; i < RUN * TOP_K; ++i)
      taken |= uint32_t(first_pick + i < tokens * TOP_K && chosen[first_pick + i] == blockIdx.x)
               << i;
    int through = __popc(taken);
    for (int step = 1; step < 32; step *= 2)
      if (const int more = __shfl_up_sync(~0u, through, step); lane >= step) through += more;
    if (lane == 31) warp_counts[turn][threadIdx.x / 32] = through;
    __syncthreads();
    int rank = total + through - __popc(taken);
    for (int warp = 0; warp < WARPS; ++warp) {
      rank += warp < threadIdx.x / 32 ? warp_counts[turn][warp] : 0;
      total += warp_counts[turn][warp];
    }
    for (; taken; taken &= taken - 1, ++rank)
      places[first_pick + __popc(~taken & (taken - 1))] = rank < most ? rank : DROPPED;
  }
  if (threadIdx.x == 0) counts[blockIdx.x] = min(total, most);
}
ROOFTILE_EXPORT_PARAMS(rank_picks);

struct GatherParams {
  const Element* x;
  int64_t pitch;
  const int* chosen;
  const int* counts;
  int* places;
  int* ends;
  Element* rows;
  int tokens;
  int hidden;
  int experts;
  ROOFTILE_MEMBERS(x, pitch, chosen, counts, places, ends, rows, tokens, hidden, experts)
};

// A warp for each pick copies its token to its row. The first warps also give the experts' ends.
extern "C" __global__ void __launch_bounds__(THREADS)
    gather_tokens(const __grid_constant__ GatherParams params) {
  const auto x = params.x;
  const auto pitch = params.pitch;
  const auto chosen = params.chosen;
  const auto counts = params.counts;
  const auto places = params.places;
  const auto ends = params.ends;
  const auto rows = params.rows;
  const auto tokens = params.tokens;
  const auto hidden = params.hidden;
  const auto experts = params.experts;
  const int pick = blockIdx.x * WARPS + threadIdx.x / 32;
  const int lane = threadIdx.x % 32;
  const auto rows_before = [&](int expert) {
    int sum = 0;
    for (int each = lane; each < expert; each += 32) sum += counts[each];
    for (int lanes = 1; lanes < 32; lanes *= 2) sum += __shfl_xor_sync(~0u, sum, lanes);
    return sum;
  };
  await_inputs();
  if (pick < experts)
    if (const int end = rows_before(pick + 1); lane == 0) ends[pick] = end;
  if (pick >= tokens * TOP_K) return;
  const int rank = __shfl_sync(~0u, lane ? 0 : places[pick], 0);
  if (rank == DROPPED) return;
  const int row = rows_before(chosen[pick]) + rank;
  if (lane == 0) places[pick] = row;
  const auto* __restrict__ from = reinterpret_cast<const uint4*>(x + pick / TOP_K * pitch);
  auto* __restrict__ to = reinterpret_cast<uint4*>(rows + int64_t(row) * hidden);
#pragma unroll 8
  for (int i = lane; i < hidden / 8; i += 32) to[i] = from[i];
}
ROOFTILE_EXPORT_PARAMS(gather_tokens);

struct SumParams {
  const Element* rows;
  const int* places;
  const float* weights;
  Element* out;
  int64_t pitch;
  int tokens;
  int hidden;
  ROOFTILE_MEMBERS(rows, places, weights, out, pitch, tokens, hidden)
};

// A thread for each 8 elements of the output.
extern "C" __global__ void __launch_bounds__(THREADS)
    sum_experts(const __grid_constant__ SumParams params) {
  const auto [rows, places, weights, out, pitch, tokens, hidden] = params;
  const int64_t index = (int64_t(blockIdx.x) * THREADS + threadIdx.x) * 8;
  const int64_t token = index / hidden;
  const int column = index % hidden;
  await_inputs();
  if (token >= tokens) return;
  // A dropped pick's weight stays 0, since its own may be NaN.
  Packed<Element, 8> results[TOP_K] = {};
  float kept_weights[TOP_K] = {};
#pragma unroll
  for (int i = 0; i < TOP_K; ++i) {
    const int64_t row = places[token * TOP_K + i];
    if (row == DROPPED) continue;
    results[i] = Packed<Element, 8>::load(rows + row * hidden + column);
    kept_weights[i] = weights[token * TOP_K + i];
  }
  Vector<float, 8> accumulators = {};
#pragma unroll
  for (int i = 0; i < 8 * TOP_K; ++i)
    accumulators.at[i % 8] += kept_weights[i / 8] * results[i / 8].number(i % 8);
  store_vector(out + token * pitch + column, rounded<TYPE>(accumulators));
}
ROOFTILE_EXPORT_PARAMS(sum_experts);
