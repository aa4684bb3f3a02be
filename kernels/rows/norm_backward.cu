// The norms' gradients. A team takes many rows, and sums its share of the parameters' gradients as
// it goes. Those are left in FP32, a row for each team, and a reduction adds them up.
// Without SUMS the parameters are frozen, and a team takes only one row.

#include "norm_backward_params.cuh"

// If STAGED, x and grad wait in shared memory, in one of two stages.
__device__ constexpr int x_buffer(int stage) { return 2 * stage; }
__device__ constexpr int grad_buffer(int stage) { return 2 * stage + 1; }
constexpr int WEIGHT_BUFFER = BUFFERS_PER_TEAM;

// A team's sums of each column. They are in registers, or in global memory if the row is not held.
struct ColumnSums {
  float* first;
  Vector<float, WIDTH> vectors[HELD ? HELD : 1] = {};

  __device__ ColumnSums(const Team& team, float* rows, int length)
      : first(rows + team.row * length) {
    if (SUMS && !HELD && rows)
      team.each_vector([&](int, int column) { store_vector(first + column, vectors[0]); }, true);
  }

  __device__ void add(int j, int column, const Vector<float, WIDTH>& terms) {
    if (!SUMS) return;
    if (!HELD) vectors[0] = load_vector<WIDTH>(first + column);
#pragma unroll
    for (int i = 0; i < WIDTH; ++i) vectors[j].at[i] += terms.at[i];
    if (!HELD) store_vector(first + column, vectors[0]);
  }

  __device__ void finish(const Team& team) const {
    if (SUMS && HELD)
      team.each_vector([&](int j, int column) { store_vector(first + column, vectors[j]); }, true);
  }
};

// LayerNorm is `Centred`. Without that, `means` and `grad_bias` are null.
template <bool Centred, typename Params>
__device__ void backward(const Params& params, const float* means, float* grad_bias) {
  Team team(params.sizes);
  const int length = params.sizes.length;
  ColumnSums weight_sums(team, params.grad_weight, length);
  ColumnSums bias_sums(team, grad_bias, length);

  // A cluster's stages leave too little of L1 for its share of the weights, so they are staged too.
  const auto weights = [&] {
    if constexpr (STAGED && CLUSTERED) {
      team.stage(WEIGHT_BUFFER, params.weight, 0);
      return team.staged(WEIGHT_BUFFER);
    } else {
      return Loaded{params.weight};
    }
  }();

  float next_mean = 0.f;
  float next_rstd = 0.f;
  const auto fetch = [&](int stage, int64_t row) {
    if constexpr (STAGED) {
      // Beside the staged row, L2 keeps only half of the one after it, so grad is not prefetched.
      team.prefetch(params.x, row + team.count());
      team.stage(x_buffer(stage), params.x.row(row), row);
      team.stage(grad_buffer(stage), params.grad.row(row), row);
      cp_async_commit();
    } else if constexpr (SUMS) {
      team.prefetch(params.x, row);
      team.prefetch(params.grad, row);
    }
    if (team.has(row)) {
      next_mean = Centred ? means[row] : 0.f;
      next_rstd = params.rstd[row];
    }
  };
  const auto source = [&](int buffer, InputMatrix matrix) {
    if constexpr (STAGED)
      return team.staged(buffer);
    else
      return team.hold(matrix);
  };

  fetch(0, team.row);
  int stage = 0;
#pragma unroll 1
  while (team.block_has_row()) {
    const auto x = source(x_buffer(stage), params.x);
    const auto grad = source(grad_buffer(stage), params.grad);
    const float mean = next_mean;
    const float rstd = next_rstd;
    if (SUMS) fetch(stage ^ 1, team.row + team.count());
    if constexpr (STAGED) cp_async_wait<1>();

    // The row's sums of grad * weight, and of that times the normalised x.
    float total = 0.f;
    float dot = 0.f;
    const auto normalised = [&](float value) { return (value - mean) * rstd; };
    const auto weight_term = [&](float value, float g, float w) {
      const float term = g * normalised(value);
      total += g * w;
      dot += term * w;
      return term;
    };
    team.each_vector(
        [&](int j, int column) {
          const Elements values = x(j, column);
          const Elements grads = grad(j, column);
          weight_sums.add(j, column, Team::apply(weight_term, values, grads, weights(j, column)));
          if (Centred) bias_sums.add(j, column, Team::apply([](float g) { return g; }, grads));
        },
        team.has_row());
    const Pair sums = team.sum(dot, Centred ? total : 0.f);
    const float mean_dot = sums.at[0] / length;
    const float mean_total = Centred ? sums.at[1] / length : 0.f;

    const auto grad_x = [&](float value, float g, float w) {
      // Rounded as in `total`, so that a row of one gives zero. A 16-bit product is exact.
      const float weighted = Centred && sizeof(Element) == 4 ? __fmul_rn(g, w) : g * w;
      return (weighted - mean_total - normalised(value) * mean_dot) * rstd;
    };
    team.write(params.out, grad_x, x, grad, weights);
    if (!SUMS) return;
    team.row += team.count();
    stage ^= 1;
  }
  weight_sums.finish(team);
  if (Centred) bias_sums.finish(team);
}

extern "C" __global__ void __launch_bounds__(MOST_THREADS, RESIDENT_BLOCKS)
    rmsnorm_backward(const __grid_constant__ RmsNormParams params) {
  backward<false>(params, nullptr, nullptr);
}
ROOFTILE_EXPORT_PARAMS(rmsnorm_backward);

extern "C" __global__ void __launch_bounds__(MOST_THREADS, RESIDENT_BLOCKS)
    layernorm_backward(const __grid_constant__ LayerNormParams params) {
  backward<true>(params, params.mean, params.grad_bias);
}
ROOFTILE_EXPORT_PARAMS(layernorm_backward);
