// RMSNorm and LayerNorm along rows. Each also gives the statistics that its backward pass takes.

#include "norm_params.cuh"

template <typename Params>
__device__ inline void scale_by_rms(Team& team, const Held& x, const Params& params) {
  float squares = 0.f;
  team.each([&](float value) { squares += value * value; }, x);
  const float rstd = rsqrtf(team.sum(squares).at[0] / params.sizes.length + params.eps);
  if (team.is_leader()) params.rstd[team.row] = rstd;
  const auto normalise = [&](float value, float weight) { return value * rstd * weight; };
  team.write(params.out, normalise, x, Loaded{params.weight});
}

extern "C" __global__ void __launch_bounds__(MOST_THREADS, RESIDENT_BLOCKS)
    rmsnorm(const __grid_constant__ RmsNormParams params) {
  Team team(params.sizes);
  scale_by_rms(team, team.hold(params.x), params);
}
ROOFTILE_EXPORT_PARAMS(rmsnorm);

// It normalises the sum as it is stored, so that the result is that of two kernels.
extern "C" __global__ void __launch_bounds__(MOST_THREADS, RESIDENT_BLOCKS)
    rmsnorm_residual(const __grid_constant__ RmsNormResidualParams params) {
  Team team(params.sizes);
  const Held x = team.hold(params.x);
  const Held residual = team.hold(params.residual);
  const Held sum = team.write(params.residual, [](float a, float b) { return a + b; }, x, residual);
  scale_by_rms(team, sum, params);
}
ROOFTILE_EXPORT_PARAMS(rmsnorm_residual);

// The variance is of the deviations, which does not cancel where the mean is large.
extern "C" __global__ void __launch_bounds__(MOST_THREADS, RESIDENT_BLOCKS)
    layernorm(const __grid_constant__ LayerNormParams params) {
  using reducers::Moments;
  Team team(params.sizes);
  const int length = params.sizes.length;
  const Held x = team.hold_and_prefetch(params.x);

  float mean = 0.f;
  float squares = 0.f;
  const auto add_square = [&](float value) { squares += (value - mean) * (value - mean); };
  team.each([&](float value) { mean += value; }, x);
  if constexpr (CLUSTERED && HELD) {
    // A cluster is slow to synchronise, so it does that once, on each thread's own moments.
    float count = 0.f;
    team.each_vector([&](int, int) { count += WIDTH; }, team.has_row());
    mean /= fmaxf(count, 1.f);
    team.each(add_square, x);
    const auto join = [](Moments a, Moments b) {
      a.join(b);
      return a;
    };
    const Moments of_row = team.reduce<Moments>({count, mean, squares}, {}, join);
    mean = of_row.mean;
    squares = of_row.squares;
  } else {
    mean = team.sum(mean).at[0] / length;
    team.each(add_square, x);
    squares = team.sum(squares).at[0];
  }

  const float rstd = rsqrtf(squares / length + params.eps);
  if (team.is_leader()) {
    params.mean[team.row] = mean;
    params.rstd[team.row] = rstd;
  }
  const auto normalise = [&](float value, float weight, float bias) {
    return (value - mean) * rstd * weight + bias;
  };
  team.write(params.out, normalise, x, Loaded{params.weight}, Loaded{params.bias});
}
ROOFTILE_EXPORT_PARAMS(layernorm);
