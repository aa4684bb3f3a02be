// The FP32 GEMM for an A of up to ROWS lines, whose time is that of reading B once.
//
// A thread takes four lines of B, and four of K at a time. That square is four vectors, whichever
// axis of B is contiguous. It adds a short run of products in FP32, and the runs in FP64, so the
// error does not grow with K.

#include <rooftile/element.cuh>
#include <rooftile/grid.cuh>

#include "problem.cuh"

using namespace rooftile;

constexpr int SIDE = 4;
// The squares of a run, which are all in flight together.
constexpr int SQUARES = 2;
// The lanes that add up the threads' sums for one result.
constexpr int ADDERS = 8;
using Four = Vector<float, SIDE>;

// A block has `across` threads along B's lines, and `along` threads along K.
struct Params {
  Problem problem;
  int across;
  int along;
  unsigned blocks_across;
  ROOFTILE_MEMBERS(problem, across, along, blocks_across)
};

// Neighbouring threads lie along B's contiguous axis.
__device__ inline int thread_at(const Params& params, int across, int along) {
  return K_MAJOR ? across * params.along + along : along * params.across + across;
}

struct Square {
  Four vectors[SIDE];

  __device__ float at(int line, int k) const {
    return K_MAJOR ? vectors[line].at[k] : vectors[k].at[line];
  }
};

// What lies outside B is zero. K, and the contiguous axis, are whole vectors.
__device__ inline Square load_square(const Problem& problem, int batch, int line, int k) {
  Square square = {};
#pragma unroll
  for (int i = 0; i < SIDE; ++i) {
    const int its_line = K_MAJOR ? line + i : line;
    const int its_k = K_MAJOR ? k : k + i;
    if (its_line < problem.n && k < problem.k)
      square.vectors[i] = load_vector<SIDE>(&problem.b.at(batch, its_line, its_k));
  }
  return square;
}

// Adds the run of squares that starts at `first_k`, and has one every `step`.
__device__ inline void add_run(double (&sums)[ROWS][SIDE], const Problem& problem, int batch,
                               int line, int first_k, int step) {
  Square squares[SQUARES];
#pragma unroll
  for (int s = 0; s < SQUARES; ++s)
    squares[s] = load_square(problem, batch, line, first_k + s * step);
#pragma unroll
  for (int row = 0; row < ROWS; ++row) {
    float run[SIDE] = {};
#pragma unroll
    for (int s = 0; s < SQUARES; ++s) {
      const int k = first_k + s * step;
      Four a = {};
      if (row < problem.m && k < problem.k) a = load_vector<SIDE>(&problem.a.at(batch, row, k));
#pragma unroll
      for (int j = 0; j < SIDE; ++j)
#pragma unroll
        for (int i = 0; i < SIDE; ++i) run[j] = fmaf(a.at[i], squares[s].at(j, i), run[j]);
    }
#pragma unroll
    for (int j = 0; j < SIDE; ++j) sums[row][j] += run[j];
  }
}

extern "C" __global__ void __launch_bounds__(THREADS, BLOCKS_PER_SM)
    gemm_f32_few_rows(const __grid_constant__ Params params) {
  __shared__ double of_threads[ROWS][SIDE][THREADS];
  const Problem& problem = params.problem;
  const int batch = blockIdx.x / params.blocks_across;
  const int first_line = blockIdx.x % params.blocks_across * params.across * SIDE;
  const int across = K_MAJOR ? threadIdx.x / params.along : threadIdx.x % params.across;
  const int along = K_MAJOR ? threadIdx.x % params.along : threadIdx.x / params.across;
  const int step = params.along * SIDE;
  grid_dependency_wait();
  grid_launch_dependents();

  double sums[ROWS][SIDE] = {};
#pragma unroll 1
  for (int k = along * SIDE; k < problem.k; k += SQUARES * step)
    add_run(sums, problem, batch, first_line + across * SIDE, k, step);
#pragma unroll
  for (int row = 0; row < ROWS; ++row)
#pragma unroll
    for (int j = 0; j < SIDE; ++j) of_threads[row][j][threadIdx.x] = sums[row][j];
  __syncthreads();

  // The results come in fours, so a warp's lanes all take the same number of turns.
  const int lines = params.across * SIDE;
  const int adder = threadIdx.x % ADDERS;
#pragma unroll 1
  for (int index = threadIdx.x / ADDERS; index < problem.m * lines; index += THREADS / ADDERS) {
    const int row = index / lines;
    const int line = index % lines;
    const int column = first_line + line;
    const bool is_stored = adder == 0 && column < problem.n;
    const float bias = is_stored ? problem.bias_at(row, column) : 0.f;
    double total = 0;
#pragma unroll 4
    for (int other = adder; other < params.along; other += ADDERS)
      total += of_threads[row][line % SIDE][thread_at(params, line / SIDE, other)];
#pragma unroll
    for (int distance = 1; distance < ADDERS; distance *= 2)
      total += __shfl_xor_sync(~0u, total, distance);
    // A run may overflow where the whole sum does not.
    const float sum = float(total + bias);
    if (is_stored)
      problem.out.at(batch, row, column) =
          needs_fp64(sum) ? problem.result_in_fp64(batch, row, column) : sum;
  }
}
ROOFTILE_EXPORT_PARAMS(gemm_f32_few_rows);
