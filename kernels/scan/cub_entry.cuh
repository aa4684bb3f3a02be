// The C interface of the CUB baselines. Every one accumulates in FP32.
//
// As in CUB, a call with no workspace only reports the size that it needs.
#pragma once

#include <cuda_fp16.h>

#include <cstdint>
#include <cub/version.cuh>

struct Widen {
  __host__ __device__ float operator()(float value) const { return value; }
};

#define ENTRY(name, In, Out)                                                                   \
  extern "C" int name(void* workspace, size_t& bytes, const In* x, Out* out, int64_t segments, \
                      int64_t length, cudaStream_t stream)

extern "C" int cub_version() { return CUB_VERSION; }
