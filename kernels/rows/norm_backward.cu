// The norms' gradients. A team takes many rows, and sums its share of the parameters' gradients as
// it goes. Those are left in FP32, a row for each team, and a reduction adds them up.

#include "team.cuh"

// In registers, or for a row that is not held, where they end up.
struct ColumnSums {
  float* first;
  Vector<float, WIDTH> vectors[HELD ? HELD : 1] = {};

  __device__ ColumnSums(const Team& team, float* rows, int length)
      : first(rows + team.row * length) {
    if (!HELD && rows)
      team.each_vector([&](int, int column) { store_vector(first + column, vectors[0]); }, true);
  }

  __device__ void add(int j, int column, const Vector<float, WIDTH>& terms) {
    if (!HELD) vectors[0] = load_vector<WIDTH>(first + column);
#pragma unroll
    for (int i = 0; i < WIDTH; ++i) vectors[j].at[i] += terms.at[i];
    if (!HELD) store_vector(first + column, vectors[0]);
  }

  __device__ void finish(const Team& team) const {
    if (HELD)
      team.each_vector([&](int j, int column) { store_vector(first + column, vectors[j]); }, true);
  }
};

template <bool Centred>
__device__ void backward(ROWS(const Element, x), const Element* weight, ROWS(const Element, grad),
                         const float* mean, const float* rstd, ROWS(Element, out),
                         float* grad_weight, float* grad_bias, Team team, int length) {
  ColumnSums of_weight(team, grad_weight, length), of_bias(team, grad_bias, length);
  // A cluster's stages leave too little of L1 for its share of the weights, so they are staged too.
  const auto weights = [&] {
    if constexpr (STAGED && CLUSTERED)
      return team.stage(4, weight, 0), team.staged(4);
    else
      return Loaded{weight};
  }();
  float next_centre = 0.f, next_factor = 0.f;
  // If STAGED, a row waits in one of two stages of shared memory. Half of the row after it is then
  // as much as L2 keeps.
  const auto fetch = [&](int stage, int64_t row) {
    const int64_t later = row + STAGED * team.count();
    team.prefetch(x_first, x_pitch, later);
    if (!STAGED) team.prefetch(grad_first, grad_pitch, later);
    if constexpr (STAGED)
      team.stage(2 * stage, x_first + row * x_pitch, row),
          team.stage(2 * stage + 1, grad_first + row * grad_pitch, row), cp_async_commit();
    if (team.has(row)) next_centre = Centred ? mean[row] : 0.f, next_factor = rstd[row];
  };
  const auto source = [&](int set, const Element* from) {
    if constexpr (STAGED)
      return team.staged(set);
    else
      return team.hold(from);
  };
  fetch(0, team.row);
#pragma unroll 1
  for (int stage = 0; team.block_has_row(); team.row += team.count(), stage ^= 1) {
    const auto x = source(2 * stage, ROW(x)), grad = source(2 * stage + 1, ROW(grad));
    const float centre = next_centre, factor = next_factor;
    fetch(stage ^ 1, team.row + team.count());
    if constexpr (STAGED) cp_async_wait<1>();
    const auto normal = [&](float value) { return (value - centre) * factor; };
    float total = 0.f, dot = 0.f;
    team.each_vector(
        [&](int j, int column) {
          const Elements values = x(j, column), grads = grad(j, column);
          const auto term = [&](float value, float g, float w) {
            const float product = g * normal(value);
            return total += g * w, dot += product * w, product;
          };
          of_weight.add(j, column, Team::apply(term, values, grads, weights(j, column)));
          if (Centred) of_bias.add(j, column, Team::apply([](float g) { return g; }, grads));
        },
        team.has_row());
    const Pair sums = team.sum(dot, Centred ? total : 0.f);
    dot = sums.at[0] / length, total = Centred ? sums.at[1] / length : 0.f;
    team.write(
        ROW(out),
        [&](float value, float g, float w) {
          // Rounded as in `total`, so that a row of one gives zero. A 16-bit product is exact.
          const float weighted = Centred && sizeof(Element) == 4 ? __fmul_rn(g, w) : g * w;
          return (weighted - total - normal(value) * dot) * factor;
        },
        x, grad, weights);
  }
  of_weight.finish(team);
  if (Centred) of_bias.finish(team);
}

ROW_KERNEL(rmsnorm_backward, ROWS(const Element, x), const Element* weight,
           ROWS(const Element, grad), const float* rstd, ROWS(Element, out), float* grad_weight) {
  backward<false>(x_first, x_pitch, weight, grad_first, grad_pitch, nullptr, rstd, out_first,
                  out_pitch, grad_weight, nullptr, Team(rows, length, parts), length);
}

ROW_KERNEL(layernorm_backward, ROWS(const Element, x), const Element* weight,
           ROWS(const Element, grad), const float* mean, const float* rstd, ROWS(Element, out),
           float* grad_weight, float* grad_bias) {
  backward<true>(x_first, x_pitch, weight, grad_first, grad_pitch, mean, rstd, out_first, out_pitch,
                 grad_weight, grad_bias, Team(rows, length, parts), length);
}
