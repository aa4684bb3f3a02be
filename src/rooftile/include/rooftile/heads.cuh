// An array of attention heads, as a member of a kernel's parameters.
#pragma once

#include <rooftile/params.cuh>

namespace rooftile {

// (batch, seqlen, heads, head_dim), with contiguous heads. Strides count elements.
template <typename T>
struct Heads {
  T* first;
  int64_t batch_stride;
  int64_t token_stride;
  int64_t head_stride;
  ROOFTILE_MEMBERS(first, batch_stride, token_stride, head_stride)

  __device__ T* at(int batch, int token, int head) const {
    return first + batch * batch_stride + token * token_stride + head * head_stride;
  }
};

}  // namespace rooftile
