// RMSNorm and LayerNorm with the shortest chain of latencies, for a row that one block holds.
//
// All that a thread reads is asked for before anything is used. In norm.cu each vector of a weight
// is loaded after the store before it, which costs nothing only while other rows hide the wait.

#include "norm_params.cuh"

static_assert(HELD > 0 && !CLUSTERED);

// A weight or a bias is a matrix whose rows are all the same.
__device__ inline Held hold_parameter(const Team& team, const Element* first) {
  return team.hold(InputMatrix{first, 0});
}

// The row's mean of what `term` makes of each element.
__device__ inline float mean_of(Team& team, const Held& x, int length, auto term) {
  float sum = 0.f;
  team.each([&](float value) { sum += term(value); }, x);
  return team.reduce<float>(sum, 0.f, [](float a, float b) { return a + b; }) / length;
}

template <typename Params>
__device__ inline void finish_rmsnorm(Team& team, const Held& x, const Held& weights,
                                      const Params& params) {
  const auto square = [](float value) { return value * value; };
  const float rstd = rsqrtf(mean_of(team, x, params.sizes.length, square) + params.eps);
  team.write(params.out, [&](float value, float w) { return value * rstd * w; }, x, weights);
  if (team.is_leader()) params.rstd[team.row] = rstd;
}

extern "C" __global__ void __launch_bounds__(MOST_THREADS, RESIDENT_BLOCKS)
    rmsnorm(const __grid_constant__ RmsNormParams params) {
  Team team(params.sizes);
  const Held x = team.hold(params.x);
  const Held weights = hold_parameter(team, params.weight);
  finish_rmsnorm(team, x, weights, params);
}
ROOFTILE_EXPORT_PARAMS(rmsnorm);

extern "C" __global__ void __launch_bounds__(MOST_THREADS, RESIDENT_BLOCKS)
    rmsnorm_residual(const __grid_constant__ RmsNormResidualParams params) {
  Team team(params.sizes);
  const Held x = team.hold(params.x);
  const Held residual = team.hold(params.residual);
  const Held weights = hold_parameter(team, params.weight);
  const Held sum = team.write(params.residual, [](float a, float b) { return a + b; }, x, residual);
  finish_rmsnorm(team, sum, weights, params);
}
ROOFTILE_EXPORT_PARAMS(rmsnorm_residual);

extern "C" __global__ void __launch_bounds__(MOST_THREADS, RESIDENT_BLOCKS)
    layernorm(const __grid_constant__ LayerNormParams params) {
  Team team(params.sizes);
  const Held x = team.hold(params.x);
  const Held weights = hold_parameter(team, params.weight);
  const Held biases = hold_parameter(team, params.bias);
  const int length = params.sizes.length;

  const float mean = mean_of(team, x, length, [](float value) { return value; });
  const auto squared_deviation = [&](float value) { return (value - mean) * (value - mean); };
  const float rstd = rsqrtf(mean_of(team, x, length, squared_deviation) + params.eps);
  const auto scaled = [&](float value, float w, float b) { return (value - mean) * rstd * w + b; };
  team.write(params.out, scaled, x, weights, biases);
  if (team.is_leader()) {
    params.mean[team.row] = mean;
    params.rstd[team.row] = rstd;
  }
}
ROOFTILE_EXPORT_PARAMS(layernorm);
