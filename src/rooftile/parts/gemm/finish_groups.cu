// Follows a grouped GEMM: it refuses ends that make no sense, and zeroes the rows of C that lie
// past the last. The GEMM cannot assert, since ptxas would serialise its wgmmas.
//
// The GEMM lets this start only once its own inputs are ready, and writes none of these rows. So
// this does not wait for it, and runs on the SMs that it leaves first.

#include <cstdint>
#include <rooftile/grid.cuh>
#include <rooftile/params.cuh>
#include <rooftile/require.cuh>

using namespace rooftile;

constexpr int WARPS = THREADS / 32;

struct Params {
  const int* ends;
  int groups;
  int m;
  // Null if those rows are to be left as they are. Its sizes count vectors of 16 bytes.
  uint4* out;
  int64_t pitch;
  int width;
  ROOFTILE_MEMBERS(ends, groups, m, out, pitch, width)
};

extern "C" __global__ void __launch_bounds__(THREADS)
    finish_groups(const __grid_constant__ Params params) {
  const auto [ends, groups, m, out, pitch, width] = params;
  grid_launch_dependents();
  const int last_end = min(max(__ldcg(ends + groups - 1), 0), m);
  if (out) {
    const int first_row = last_end + blockIdx.x * WARPS + threadIdx.x / 32;
    for (int row = first_row; row < m; row += gridDim.x * WARPS)
      for (int column = threadIdx.x % 32; column < width; column += 32)
        out[row * pitch + column] = uint4{};
  }
  if (blockIdx.x > 0) return;
  for (int group = threadIdx.x; group < groups; group += THREADS) {
    const int start = group ? __ldcg(ends + group - 1) : 0;
    const int end = __ldcg(ends + group);
    ROOFTILE_REQUIRE(start <= end && end <= m,
                     "grouped GEMM: ends (offs) must not be negative, fall, or exceed M");
  }
  // The next kernel waits only for this one, which must therefore outlast the GEMM.
  grid_dependency_wait();
}
ROOFTILE_EXPORT_PARAMS(finish_groups);
