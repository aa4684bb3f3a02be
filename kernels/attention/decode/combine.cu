// Joins the splits of decode.cu in a fixed order. A block takes one row, and `partials` is
// (batch, seqlen, heads, splits).

#include "kv_cache.cuh"
#include "partial.cuh"

// A team of threads spans a row, and takes every TEAMS-th split.
constexpr int TEAM_THREADS = HEAD_DIM / 4;
constexpr int TEAMS = THREADS / TEAM_THREADS;

// On Hopper this leaves 32 registers, so that blocks can already wait beside those of decode.cu.
constexpr int BLOCKS_PER_SM = (__CUDA_ARCH__ == 900 ? 2048 : 1024) / THREADS;

extern "C" __global__ void __launch_bounds__(THREADS, BLOCKS_PER_SM)
    attention_combine(const DecodeParams params) {
  __shared__ __align__(16) float joined[TEAMS][PARTIAL_FLOATS];
  const Attention attention = params.attention;
  const int team = threadIdx.x / TEAM_THREADS;
  const int column = threadIdx.x % TEAM_THREADS * 4;
  const float* partials = params.partials + int64_t(blockIdx.x) * params.splits * PARTIAL_FLOATS;
  const int batch = blockIdx.x / attention.heads / attention.queries;
  const int token = blockIdx.x / attention.heads % attention.queries;
  const int head = blockIdx.x % attention.heads;
  // This is chiefly for its address. The divisions, and the misses in the constant cache, then come
  // before the wait, where they cost nothing.
  prefetch_l2(attention.out.at(batch, token, head));
  Partial whole;
  grid_dependency_wait();
  grid_launch_dependents();
#pragma unroll 4
  for (int split = team; split < params.splits; split += TEAMS)
    whole.join(Partial::read(partials + split * PARTIAL_FLOATS, column), attention.log2_unit());
  whole.write(joined[team], column);
  __syncthreads();
  bool needs_slow_path = false;
  if (team == 0) {
#pragma unroll
    for (int other = 1; other < TEAMS; ++other)
      whole.join(Partial::read(joined[other], column), attention.log2_unit());
    needs_slow_path = whole.finish(attention, batch, token, head, column);
  }
  if (__syncthreads_or(needs_slow_path) && threadIdx.x < 32)
    params.cache.repair(attention, batch, token, head);
}
ROOFTILE_EXPORT_PARAMS(attention_combine);
