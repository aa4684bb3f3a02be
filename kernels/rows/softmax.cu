// Softmax, log-softmax and cross-entropy along rows, and their gradients. As in PyTorch, a row that
// has NaN or +inf, or only -inf, gives NaN.

#include "team.cuh"

__device__ inline float fast_exp(float x) { return fast_exp2(x * LOG2_E); }

// A row's largest value, and the sum of exp(x - largest).
struct Exponentials {
  float largest = -INFINITY, sum = 0.f;

  // One join for the team, since each thread first takes its own largest value out.
  __device__ Exponentials(Team& team, const Held& x) {
    const auto base = [](float most) { return most == -INFINITY ? 0.f : most; };
    team.each([&](float value) { largest = fmaxf(largest, value); }, x);
    team.each([&](float value) { sum += fast_exp(value - base(largest)); }, x);
    const Pair whole = team.reduce<Pair>({largest, sum}, {-INFINITY, 0.f}, [&](Pair a, Pair b) {
      const float most = fmaxf(a.at[0], b.at[0]);
      return Pair{most, a.at[1] * fast_exp(a.at[0] - base(most)) +
                            b.at[1] * fast_exp(b.at[0] - base(most))};
    });
    largest = whole.at[0], sum = whole.at[1];
  }
};

ROW_KERNEL(softmax, ROWS(const Element, x), ROWS(Element, out)) {
  Team team(rows, length, parts);
  const Held x = team.hold(ROW(x));
  const Exponentials row(team, x);
  const float factor = 1.f / row.sum;
  team.write(ROW(out), [&](float value) { return fast_exp(value - row.largest) * factor; }, x);
}

ROW_KERNEL(log_softmax, ROWS(const Element, x), ROWS(Element, out)) {
  Team team(rows, length, parts);
  const Held x = team.hold(ROW(x));
  const Exponentials row(team, x);
  const float logarithm = logf(row.sum);
  team.write(ROW(out), [&](float value) { return value - row.largest - logarithm; }, x);
}

ROW_KERNEL(softmax_backward, ROWS(const Element, y), ROWS(const Element, grad),
           ROWS(Element, out)) {
  Team team(rows, length, parts);
  const Held y = team.hold(ROW(y)), grad = team.hold(ROW(grad));
  float dot = 0.f;
  team.each([&](float p, float g) { dot += p * g; }, y, grad);
  dot = team.sum(dot).at[0];
  team.write(ROW(out), [&](float p, float g) { return p * (g - dot); }, y, grad);
}

ROW_KERNEL(log_softmax_backward, ROWS(const Element, y), ROWS(const Element, grad),
           ROWS(Element, out)) {
  Team team(rows, length, parts);
  const Held y = team.hold(ROW(y)), grad = team.hold(ROW(grad));
  float total = 0.f;
  team.each([&](float g) { total += g; }, grad);
  total = team.sum(total).at[0];
  team.write(
      ROW(out), [&](float logarithm, float g) { return g - fast_exp(logarithm) * total; }, y, grad);
}

// A target that is no column, and is not ignored, gives NaN.
ROW_KERNEL(cross_entropy, ROWS(const Element, x), const int64_t* target, float* loss,
           int64_t ignore_index) {
  Team team(rows, length, parts);
  const Held x = team.hold_and_prefetch(x_first, x_pitch);
  const int64_t wanted = team.is_leader() ? target[team.row] : -1;
  const float chosen = 0 <= wanted && wanted < length ? float(ROW(x)[wanted]) : NAN;
  const Exponentials row(team, x);
  if (team.is_leader())
    loss[team.row] = wanted == ignore_index ? 0.f : row.largest - chosen + logf(row.sum);
}

// It finds the softmax again, since a saved log-sum-exp of large logits would have lost the sum.
ROW_KERNEL(cross_entropy_backward, ROWS(const Element, x), const int64_t* target,
           const float* grad_loss, ROWS(Element, out), int64_t ignore_index) {
  Team team(rows, length, parts);
  const Held x = team.hold(ROW(x));
  const int64_t wanted = team.has_row() ? target[team.row] : -1;
  const bool is_column = 0 <= wanted && wanted < length, is_ignored = wanted == ignore_index;
  const float g = is_column ? grad_loss[team.row] : NAN;
  const int chosen = is_column && !is_ignored ? wanted : -1;
  const float logit = chosen < 0 ? 0.f : float(ROW(x)[chosen]);
  const Exponentials row(team, x);
  const float factor = 1.f / row.sum;
  const auto probability = [&](float value) { return fast_exp(value - row.largest) * factor; };
  team.write(ROW(out), [&](float value) { return is_ignored ? 0.f : probability(value) * g; }, x);
  // Written again, since a comparison for every element would spill registers.
  if (team.owns(chosen)) ROW(out)[chosen] = Element((probability(logit) - 1.f) * g);
}
