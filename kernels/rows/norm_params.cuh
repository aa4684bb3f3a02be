// The parameters of the norms' forward kernels.
#pragma once

#include "team.cuh"

struct RmsNormParams {
  InputMatrix x;
  const Element* weight;
  OutputMatrix out;
  float* rstd;
  float eps;
  Sizes sizes;
  ROOFTILE_MEMBERS(x, weight, out, rstd, eps, sizes)
};

struct RmsNormResidualParams {
  InputMatrix x;
  OutputMatrix residual;
  const Element* weight;
  OutputMatrix out;
  float* rstd;
  float eps;
  Sizes sizes;
  ROOFTILE_MEMBERS(x, residual, weight, out, rstd, eps, sizes)
};

struct LayerNormParams {
  InputMatrix x;
  const Element* weight;
  const Element* bias;
  OutputMatrix out;
  float* mean;
  float* rstd;
  float eps;
  Sizes sizes;
  ROOFTILE_MEMBERS(x, weight, bias, out, mean, rstd, eps, sizes)
};
