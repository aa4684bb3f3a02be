// The mean of the rows' losses, over those whose target is not ignored. One block adds them in a
// fixed order, so the result repeats bit for bit.

#include <rooftile/element.cuh>
#include <rooftile/params.cuh>

using namespace rooftile;
using Element = ElementOf<Output::DTYPE>;

constexpr int WARPS = THREADS / 32;
static_assert(WARPS == 32, "the first warp has a lane for each warp");

struct Params {
  const float* loss;
  const int64_t* target;
  Element* out;
  float* count;
  int64_t ignore_index;
  int64_t rows;
  ROOFTILE_MEMBERS(loss, target, out, count, ignore_index, rows)
};

template <typename T>
__device__ T warp_sum(T value) {
  for (int distance = 16; distance; distance /= 2) value += __shfl_xor_sync(~0u, value, distance);
  return value;
}

extern "C" __global__ void __launch_bounds__(THREADS)
    mean_loss(const __grid_constant__ Params params) {
  __shared__ float sums[WARPS];
  __shared__ int counts[WARPS];
  float sum = 0.f;
  int count = 0;
#pragma unroll 4
  for (int64_t row = threadIdx.x; row < params.rows; row += THREADS) {
    const float loss = params.loss[row];
    const bool is_counted = params.target[row] != params.ignore_index;
    sum += is_counted ? loss : 0.f;
    count += is_counted;
  }
  sum = warp_sum(sum);
  count = warp_sum(count);
  if (threadIdx.x % 32 == 0) {
    sums[threadIdx.x / 32] = sum;
    counts[threadIdx.x / 32] = count;
  }
  __syncthreads();
  if (threadIdx.x >= 32) return;
  sum = warp_sum(sums[threadIdx.x]);
  count = warp_sum(counts[threadIdx.x]);
  if (threadIdx.x == 0) {
    *params.out = Element(sum / count);
    *params.count = count;
  }
}
ROOFTILE_EXPORT_PARAMS(mean_loss);
