// RMSNorm and LayerNorm along rows. Each also gives the statistics that its backward pass takes.

#include "team.cuh"

__device__ inline void scale_by_rms(Team& team, const Held& x, const Element* weight, Element* out,
                                    float* rstd, int length, float eps) {
  float squares = 0.f;
  team.each([&](float value) { squares += value * value; }, x);
  const float factor = rsqrtf(team.sum(squares).at[0] / length + eps);
  if (team.is_leader()) rstd[team.row] = factor;
  team.write(out, [&](float value, float w) { return value * factor * w; }, x, Loaded{weight});
}

ROW_KERNEL(rmsnorm, ROWS(const Element, x), const Element* weight, ROWS(Element, out), float* rstd,
           float eps) {
  Team team(rows, length, parts);
  scale_by_rms(team, team.hold(ROW(x)), weight, ROW(out), rstd, length, eps);
}

// It normalises the sum as it is stored, so that the result is that of two kernels.
ROW_KERNEL(rmsnorm_residual, ROWS(const Element, x), ROWS(Element, residual), const Element* weight,
           ROWS(Element, out), float* rstd, float eps) {
  Team team(rows, length, parts);
  const Held sum = team.write(
      ROW(residual), [](float a, float b) { return a + b; }, team.hold(ROW(x)),
      team.hold(ROW(residual)));
  scale_by_rms(team, sum, weight, ROW(out), rstd, length, eps);
}

// The variance is of the deviations, which does not cancel where the mean is large.
ROW_KERNEL(layernorm, ROWS(const Element, x), const Element* weight, const Element* bias,
           ROWS(Element, out), float* mean, float* rstd, float eps) {
  Team team(rows, length, parts);
  const Held x = team.hold_and_prefetch(x_first, x_pitch);
  float centre = 0.f, squares = 0.f;
  const auto deviate = [&](float value) { squares += (value - centre) * (value - centre); };
  team.each([&](float value) { centre += value; }, x);
  if constexpr (CLUSTERED && HELD) {
    // A cluster is slow to meet, so it does that once, on each thread's own moments.
    float count = 0.f;
    team.each_vector([&](int, int) { count += WIDTH; }, team.has_row());
    centre /= fmaxf(count, 1.f), team.each(deviate, x);
    const Moments all = team.reduce<Moments>({count, centre, squares}, {},
                                             [](Moments a, Moments b) { return a.join(b), a; });
    centre = all.mean, squares = all.squares;
  } else {
    centre = team.sum(centre).at[0] / length, team.each(deviate, x);
    squares = team.sum(squares).at[0];
  }
  const float factor = rsqrtf(squares / length + eps);
  if (team.is_leader()) mean[team.row] = centre, rstd[team.row] = factor;
  team.write(
      ROW(out), [&](float value, float w, float b) { return (value - centre) * factor * w + b; }, x,
      Loaded{weight}, Loaded{bias});
}
