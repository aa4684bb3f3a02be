// Softmax, log-softmax and cross-entropy along rows, and their gradients. As in PyTorch, a row that
// has NaN or +inf, or only -inf, gives NaN.
//
// The file that includes this one first defines a RowTeam, with its RowSizes and its matrices.
#pragma once

#include <rooftile/require.cuh>

struct SoftmaxParams {
  InputMatrix x;
  OutputMatrix out;
  RowSizes sizes;
  ROOFTILE_MEMBERS(x, out, sizes)
};

struct SoftmaxBackwardParams {
  // The forward pass's output.
  InputMatrix y;
  InputMatrix grad;
  OutputMatrix out;
  RowSizes sizes;
  ROOFTILE_MEMBERS(y, grad, out, sizes)
};

struct CrossEntropyParams {
  InputMatrix x;
  const int64_t* target;
  float* loss;
  int64_t ignore_index;
  RowSizes sizes;
  ROOFTILE_MEMBERS(x, target, loss, ignore_index, sizes)
};

struct CrossEntropyBackwardParams {
  InputMatrix x;
  const int64_t* target;
  const float* grad_loss;
  OutputMatrix out;
  int64_t ignore_index;
  RowSizes sizes;
  ROOFTILE_MEMBERS(x, target, grad_loss, out, ignore_index, sizes)
};

struct CrossEntropyAndGradientParams {
  InputMatrix x;
  const int64_t* target;
  const float* grad_loss;
  OutputMatrix out;
  float* loss;
  int64_t ignore_index;
  RowSizes sizes;
  ROOFTILE_MEMBERS(x, target, grad_loss, out, loss, ignore_index, sizes)
};

struct SmoothedCrossEntropyParams {
  InputMatrix x;
  const int64_t* target;
  float* loss;
  int64_t ignore_index;
  float smoothing;
  RowSizes sizes;
  ROOFTILE_MEMBERS(x, target, loss, ignore_index, smoothing, sizes)
};

struct SmoothedCrossEntropyBackwardParams {
  InputMatrix x;
  const int64_t* target;
  const float* grad_loss;
  OutputMatrix out;
  int64_t ignore_index;
  float smoothing;
  RowSizes sizes;
  ROOFTILE_MEMBERS(x, target, grad_loss, out, ignore_index, smoothing, sizes)
};

__device__ inline float fast_exp(float x) { return fast_exp2(x * LOG2_E); }

// A row's largest value, and the sum of exp(x - largest).
struct Exponentials {
  float largest = -INFINITY;
  float sum = 0.f;
};

// One all-reduce is enough, since each thread first subtracts its own largest value.
__device__ inline Exponentials sum_exponentials(RowTeam& team, const auto& x) {
  // Subtracting -inf from -inf would give NaN.
  const auto shift = [](float largest) { return largest == -INFINITY ? 0.f : largest; };
  Exponentials own;
  team.each([&](float value) { own.largest = fmaxf(own.largest, value); }, x);
  team.each([&](float value) { own.sum += fast_exp(value - shift(own.largest)); }, x);

  const auto join = [&](Pair a, Pair b) {
    const auto [a_largest, a_sum] = a.at;
    const auto [b_largest, b_sum] = b.at;
    const float largest = fmaxf(a_largest, b_largest);
    const float sum =
        a_sum * fast_exp(a_largest - shift(largest)) + b_sum * fast_exp(b_largest - shift(largest));
    return Pair{largest, sum};
  };
  const Pair of_row = team.reduce<Pair>({own.largest, own.sum}, {-INFINITY, 0.f}, join);
  return {of_row.at[0], of_row.at[1]};
}

extern "C" __global__ void __launch_bounds__(MOST_THREADS, RESIDENT_BLOCKS)
    softmax(const __grid_constant__ SoftmaxParams params) {
  RowTeam team(params.sizes);
  const auto x = team.hold(params.x);
  const Exponentials row = sum_exponentials(team, x);
  const float scale = 1.f / row.sum;
  team.write(params.out, [&](float value) { return fast_exp(value - row.largest) * scale; }, x);
}
ROOFTILE_EXPORT_PARAMS(softmax);

extern "C" __global__ void __launch_bounds__(MOST_THREADS, RESIDENT_BLOCKS)
    log_softmax(const __grid_constant__ SoftmaxParams params) {
  RowTeam team(params.sizes);
  const auto x = team.hold(params.x);
  const Exponentials row = sum_exponentials(team, x);
  const float log_sum = logf(row.sum);
  team.write(params.out, [&](float value) { return value - row.largest - log_sum; }, x);
}
ROOFTILE_EXPORT_PARAMS(log_softmax);

extern "C" __global__ void __launch_bounds__(MOST_THREADS, RESIDENT_BLOCKS)
    softmax_backward(const __grid_constant__ SoftmaxBackwardParams params) {
  RowTeam team(params.sizes);
  const auto y = team.hold(params.y);
  const auto grad = team.hold(params.grad);
  float dot = 0.f;
  team.each([&](float p, float g) { dot += p * g; }, y, grad);
  dot = team.sum(dot).at[0];
  team.write(params.out, [&](float p, float g) { return p * (g - dot); }, y, grad);
}
ROOFTILE_EXPORT_PARAMS(softmax_backward);

extern "C" __global__ void __launch_bounds__(MOST_THREADS, RESIDENT_BLOCKS)
    log_softmax_backward(const __grid_constant__ SoftmaxBackwardParams params) {
  RowTeam team(params.sizes);
  const auto y = team.hold(params.y);
  const auto grad = team.hold(params.grad);
  float total = 0.f;
  team.each([&](float g) { total += g; }, grad);
  total = team.sum(total).at[0];
  team.write(
      params.out, [&](float log_p, float g) { return g - fast_exp(log_p) * total; }, y, grad);
}
ROOFTILE_EXPORT_PARAMS(log_softmax_backward);

// Kernels call this last, since a call would otherwise make them spill the row that they hold.
__device__ inline void require_target(bool is_valid) {
  ROOFTILE_REQUIRE(is_valid, "cross_entropy: a target is neither a class nor ignore_index");
}

// `gap_of(team, x, largest, logit)` gives how far the wanted logits lie under the row's largest.
__device__ __forceinline__ void write_loss(const auto& params, auto gap_of) {
  RowTeam team(params.sizes);
  const auto x = team.hold_and_prefetch(params.x);
  const int64_t target = team.is_leader() ? params.target[team.row] : -1;
  const bool is_in_range = 0 <= target && target < params.sizes.length;
  const float logit = is_in_range ? float(params.x.row(team.row)[target]) : NAN;
  const Exponentials row = sum_exponentials(team, x);
  const float gap = gap_of(team, x, row.largest, logit);
  if (team.is_leader()) {
    const bool is_ignored = target == params.ignore_index;
    params.loss[team.row] = is_ignored ? 0.f : gap + logf(row.sum);
    require_target(is_in_range || is_ignored);
  }
}

extern "C" __global__ void __launch_bounds__(MOST_THREADS, RESIDENT_BLOCKS)
    cross_entropy(const __grid_constant__ CrossEntropyParams params) {
  write_loss(params,
             [](RowTeam&, const auto&, float largest, float logit) { return largest - logit; });
}
ROOFTILE_EXPORT_PARAMS(cross_entropy);

extern "C" __global__ void __launch_bounds__(MOST_THREADS, RESIDENT_BLOCKS)
    smoothed_cross_entropy(const __grid_constant__ SmoothedCrossEntropyParams params) {
  write_loss(params, [&](RowTeam& team, const auto& x, float largest, float logit) {
    const float share = params.smoothing / params.sizes.length;
    float spread = 0.f;
    team.each([&](float value) { spread = fmaf(largest - value, share, spread); }, x);
    return fmaf(largest - logit, 1.f - params.smoothing, team.sum(spread).at[0]);
  });
}
ROOFTILE_EXPORT_PARAMS(smoothed_cross_entropy);

// It finds the softmax again, since a saved log-sum-exp of large logits would have lost the sum.
// `take_loss` gets each row's number and its loss without smoothing. The probabilities that are
// wanted are `of_each` for every class, and `of_target` more for the target.
__device__ __forceinline__ void write_loss_gradient(const auto& params, auto take_loss,
                                                    float of_each = 0.f, float of_target = 1.f) {
  RowTeam team(params.sizes);
  const auto x = team.hold(params.x);
  const int64_t target = team.has_row() ? params.target[team.row] : -1;
  const bool is_in_range = 0 <= target && target < params.sizes.length;
  const bool is_ignored = target == params.ignore_index;
  const float grad_loss = is_in_range ? params.grad_loss[team.row] : NAN;
  const int target_column = is_in_range && !is_ignored ? target : -1;
  const float logit = target_column < 0 ? 0.f : float(params.x.row(team.row)[target_column]);

  const Exponentials row = sum_exponentials(team, x);
  if (team.is_leader()) take_loss(team.row, is_ignored ? 0.f : row.largest - logit + logf(row.sum));
  const float scale = 1.f / row.sum;
  const auto excess = [&](float value) { return fast_exp(value - row.largest) * scale - of_each; };
  const auto grad_x = [&](float value) { return is_ignored ? 0.f : excess(value) * grad_loss; };
  team.write(params.out, grad_x, x);
  // Written again, since a comparison for every element would spill registers.
  if (team.owns(target_column))
    params.out.row(team.row)[target_column] = Element((excess(logit) - of_target) * grad_loss);
  if (team.is_leader()) require_target(is_in_range || is_ignored);
}

extern "C" __global__ void __launch_bounds__(MOST_THREADS, RESIDENT_BLOCKS)
    cross_entropy_backward(const __grid_constant__ CrossEntropyBackwardParams params) {
  write_loss_gradient(params, [](auto, float) {});
}
ROOFTILE_EXPORT_PARAMS(cross_entropy_backward);

extern "C" __global__ void __launch_bounds__(MOST_THREADS, RESIDENT_BLOCKS)
    smoothed_cross_entropy_backward(
        const __grid_constant__ SmoothedCrossEntropyBackwardParams params) {
  const float of_each = params.smoothing / params.sizes.length;
  write_loss_gradient(params, [](auto, float) {}, of_each, 1.f - params.smoothing);
}
ROOFTILE_EXPORT_PARAMS(smoothed_cross_entropy_backward);

extern "C" __global__ void __launch_bounds__(MOST_THREADS, RESIDENT_BLOCKS)
    cross_entropy_and_gradient(const __grid_constant__ CrossEntropyAndGradientParams params) {
  write_loss_gradient(params, [&](auto row, float loss) { params.loss[row] = loss; });
}
ROOFTILE_EXPORT_PARAMS(cross_entropy_and_gradient);
