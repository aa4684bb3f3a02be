// A GEMM of many tiles.

#include "persistent.cuh"

extern "C" __global__ void ROOFTILE_CLUSTER_DIMS __launch_bounds__(Gemm::THREADS, 1)
    gemm_persistent(const __grid_constant__ Params params) {
  run(params, [&] { return params.problem.operation(); });
}
ROOFTILE_EXPORT_PARAMS(gemm_persistent);
