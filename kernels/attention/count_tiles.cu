// Goes before the kernels of a ragged batch. It refuses sequences that lie outside the arrays, and
// numbers their tiles, so that no kernel spends time on padding. One block does it all. It is a
// launch of its own, since an assertion would slow a wgmma kernel.

#include <rooftile/grid.cuh>
#include <rooftile/params.cuh>
#include <rooftile/require.cuh>

using namespace rooftile;

struct CountTilesParams {
  // As in Sequences of sequences.cuh.
  const int* q_bounds;
  const int* k_bounds;
  int* first_slots;
  int count;
  int is_padded;
  int queries;
  int keys;
  // Tiles have `tile_tokens` of the queries, or else of the keys.
  int tiles_keys;
  int tile_tokens;
  ROOFTILE_MEMBERS(q_bounds, k_bounds, first_slots, count, is_padded, queries, keys, tiles_keys,
                   tile_tokens)

  __device__ const int* own(const int* bounds, int number) const {
    return bounds + (is_padded ? 2 * number : number);
  }

  __device__ bool fits(const int* bounds, int number, int tokens) const {
    const int first = own(bounds, number)[0];
    const int end = own(bounds, number)[1];
    if (!is_padded && number == 0 && first != 0) return false;
    if (!is_padded && number == count - 1 && end != tokens) return false;
    return 0 <= first && first <= end && end <= tokens;
  }

  __device__ void check(int number) const {
    const bool queries_fit = fits(q_bounds, number, queries);
    const bool keys_fit = fits(k_bounds, number, keys);
    if (is_padded) {
      ROOFTILE_REQUIRE(queries_fit, "attention: each row of q_ranges must rise, within q's tokens");
      ROOFTILE_REQUIRE(keys_fit, "attention: each row of k_ranges must rise, within k's tokens");
    }
    ROOFTILE_REQUIRE(queries_fit,
                     "attention: q_starts must rise from 0 to the count of q's tokens");
    ROOFTILE_REQUIRE(keys_fit, "attention: k_starts must rise from 0 to the count of k's tokens");
  }

  __device__ int tiles(int number) const {
    const int* range = own(tiles_keys ? k_bounds : q_bounds, number);
    return (range[1] - range[0] + tile_tokens - 1) / tile_tokens;
  }
};

// The sum of the values of the block's earlier threads.
__device__ inline int sum_before(int value) {
  __shared__ int of_warps[32];
  const int lane = threadIdx.x % 32;
  int sum = value;
  for (int lanes = 1; lanes < 32; lanes *= 2) {
    const int earlier = __shfl_up_sync(~0u, sum, lanes);
    if (lane >= lanes) sum += earlier;
  }
  if (lane == 31) of_warps[threadIdx.x / 32] = sum;
  __syncthreads();
  for (int warp = 0; warp < threadIdx.x / 32; ++warp) sum += of_warps[warp];
  return sum - value;
}

extern "C" __global__ void __launch_bounds__(1024)
    attention_count_tiles(const CountTilesParams params) {
  grid_dependency_wait();
  grid_launch_dependents();
  const int run = (params.count + blockDim.x - 1) / blockDim.x;
  const int first = min(params.count, threadIdx.x * run);
  const int end = min(params.count, first + run);
  int own_tiles = 0;
  for (int number = first; number < end; ++number) {
    params.check(number);
    own_tiles += params.tiles(number);
  }
  int slot = sum_before(own_tiles);
  for (int number = first; number < end; ++number) {
    params.first_slots[number] = slot;
    slot += params.tiles(number);
  }
  if (threadIdx.x == blockDim.x - 1) params.first_slots[params.count] = slot;
}
ROOFTILE_EXPORT_PARAMS(attention_count_tiles);
