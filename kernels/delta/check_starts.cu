// Refuses the starts of packed sequences that do not cover the tokens in order. The other kernels
// cannot, because the call would serialise their wgmmas.
#include <rooftile/params.cuh>
#include <rooftile/require.cuh>

struct StartsParams {
  const int* starts;
  int count;
  int length;
  ROOFTILE_MEMBERS(starts, count, length)
};

extern "C" __global__ void delta_check_starts(const __grid_constant__ StartsParams params) {
  const int* starts = params.starts;
  ROOFTILE_REQUIRE(starts[0] == 0 && starts[params.count] == params.length,
                   "the sequences' starts (cu_seqlens) must run from 0 to the number of tokens");
  for (int i = threadIdx.x; i < params.count; i += blockDim.x) {
    ROOFTILE_REQUIRE(starts[i] <= starts[i + 1],
                     "the sequences' starts (cu_seqlens) must not decrease");
  }
}
ROOFTILE_EXPORT_PARAMS(delta_check_starts);
