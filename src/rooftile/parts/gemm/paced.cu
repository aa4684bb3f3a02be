// persistent.cu for a GEMM with a long K and over two waves, which a wave barrier keeps in step.
//
// The first block clears the barrier's counter, so that no memset stands before the launch. No
// block arrives until it has nearly loaded a whole tile, tens of microseconds later. If one did, a
// wait would run to its limit, and the result would be the same.

#include "persistent.cuh"

extern "C" __global__ void ROOFTILE_CLUSTER_DIMS __launch_bounds__(Gemm::THREADS, 1)
    gemm_paced(const __grid_constant__ Params params) {
  run(params, [&] {
    // The kernel ahead, which may have had the same workspace, has ended by now.
    if (blockIdx.x == 0 && threadIdx.x == Gemm::THREADS - 1) *params.arrivals = 0;
    return params.problem.operation();
  });
}
ROOFTILE_EXPORT_PARAMS(gemm_paced);
