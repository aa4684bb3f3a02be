// An array of states, as a member of a kernel's parameters.
#pragma once

#include <rooftile/params.cuh>

// (sequences, heads, key, value). Each sequence's is contiguous. `first` is null if there are none.
struct States {
  float* first;
  int64_t sequence_stride;
  ROOFTILE_MEMBERS(first, sequence_stride)

  __device__ float* at(int sequence, int head) const {
    return first + sequence * sequence_stride + int64_t(head) * HEAD_DIM * HEAD_DIM;
  }
};
