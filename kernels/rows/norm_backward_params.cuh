// The parameters of the norms' backward kernels.
#pragma once

#include "team.cuh"

// `grad_weight` and `grad_bias` are rows of partial sums, which a reduction adds up.
struct RmsNormParams {
  InputMatrix x;
  const Element* weight;
  InputMatrix grad;
  const float* rstd;
  OutputMatrix out;
  float* grad_weight;
  Sizes sizes;
  ROOFTILE_MEMBERS(x, weight, grad, rstd, out, grad_weight, sizes)
};

struct LayerNormParams {
  InputMatrix x;
  const Element* weight;
  InputMatrix grad;
  const float* mean;
  const float* rstd;
  OutputMatrix out;
  float* grad_weight;
  float* grad_bias;
  Sizes sizes;
  ROOFTILE_MEMBERS(x, weight, grad, mean, rstd, out, grad_weight, grad_bias, sizes)
};
