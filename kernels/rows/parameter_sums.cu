// Adds up pipelined.cu's rows of partial sums, for the weight's gradient and the bias's at once.
//
// It is all latency. So a block takes only a few columns, and a thread's LOADS rows are all in
// flight. The order of the sums is fixed, so the results repeat bit for bit.

#include <rooftile/element.cuh>
#include <rooftile/grid.cuh>
#include <rooftile/params.cuh>

using namespace rooftile;
using Element = ElementOf<Output::DTYPE>;

constexpr int WIDTH = 4;
// The threads across a block's columns.
constexpr int ACROSS = COLUMNS / WIDTH;
constexpr int MOST_WARPS = MOST_THREADS / 32;

struct Gradient {
  const float* partial_sums;
  Element* out;
  ROOFTILE_MEMBERS(partial_sums, out)
};

// The grid's y is 0 for the weight, and 1 for any bias. `length` is a multiple of WIDTH.
struct Params {
  Gradient grad_weight;
  Gradient grad_bias;
  int rows;
  int length;
  ROOFTILE_MEMBERS(grad_weight, grad_bias, rows, length)
};

extern "C" __global__ void __launch_bounds__(MOST_THREADS)
    parameter_sums(const __grid_constant__ Params params) {
  __shared__ Vector<float, WIDTH> of_warps[MOST_WARPS][ACROSS];
  const Gradient gradient = blockIdx.y ? params.grad_bias : params.grad_weight;
  const int column = blockIdx.x * COLUMNS + threadIdx.x % ACROSS * WIDTH;
  const int rows = column < params.length ? params.rows : 0;
  const int step = blockDim.x / ACROSS;
  grid_dependency_wait();
  grid_launch_dependents();

  Vector<float, WIDTH> sums = {};
#pragma unroll 1
  for (int first = threadIdx.x / ACROSS; first < rows; first += LOADS * step) {
    Vector<float, WIDTH> loaded[LOADS] = {};
#pragma unroll
    for (int j = 0; j < LOADS; ++j) {
      const int64_t row = first + j * step;
      if (row < rows)
        loaded[j] = load_vector<WIDTH>(gradient.partial_sums + row * params.length + column);
    }
#pragma unroll
    for (int j = 0; j < LOADS; ++j)
#pragma unroll
      for (int i = 0; i < WIDTH; ++i) sums.at[i] += loaded[j].at[i];
  }
#pragma unroll
  for (int distance = ACROSS; distance < 32; distance *= 2)
#pragma unroll
    for (int i = 0; i < WIDTH; ++i) sums.at[i] += __shfl_xor_sync(~0u, sums.at[i], distance);
  if (threadIdx.x % 32 < ACROSS) of_warps[threadIdx.x / 32][threadIdx.x % 32] = sums;
  __syncthreads();

  const int own_column = blockIdx.x * COLUMNS + threadIdx.x;
  if (threadIdx.x >= COLUMNS || own_column >= params.length) return;
  float total = 0.f;
#pragma unroll
  for (int warp = 0; warp < MOST_WARPS; ++warp)
    if (32 * warp < blockDim.x)
      total += of_warps[warp][threadIdx.x / WIDTH].at[threadIdx.x % WIDTH];
  gradient.out[own_column] = Element(total);
}
ROOFTILE_EXPORT_PARAMS(parameter_sums);
