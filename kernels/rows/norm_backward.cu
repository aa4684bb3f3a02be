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

  __device__ void add(const Team& team, auto formula, const auto&... sources) {
    team.each_vector(
        [&](int j, int column) {
          const auto terms = Team::apply(formula, sources(j, column)...);
          if (!HELD) vectors[0] = load_vector<WIDTH>(first + column);
#pragma unroll
          for (int i = 0; i < WIDTH; ++i) vectors[j].at[i] += terms.at[i];
          if (!HELD) store_vector(first + column, vectors[0]);
        },
        team.has_row());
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
  const Loaded weights{weight};
  float next_centre = 0.f, next_factor = 0.f;
  // The registers hold one row, so the next comes to shared memory, which keeps DRAM busy.
  const auto fetch = [&](int64_t row) {
    if constexpr (STAGED)
      team.stage(0, x_first + row * x_pitch, row),
          team.stage(1, grad_first + row * grad_pitch, row), cp_async_commit();
    if (team.has(row)) next_centre = Centred ? mean[row] : 0.f, next_factor = rstd[row];
  };
  fetch(team.row);
#pragma unroll 1
  for (; team.block_has_row(); team.row += team.count()) {
    if constexpr (STAGED) cp_async_wait<0>();
    const Held x = STAGED ? team.take(0) : team.hold(ROW(x)),
               grad = STAGED ? team.take(1) : team.hold(ROW(grad));
    const float centre = next_centre, factor = next_factor;
    fetch(team.row + team.count());
    const auto normal = [&](float value) { return (value - centre) * factor; };
    float total = 0.f, dot = 0.f;
    team.each([&](float value, float g, float w) { total += g * w, dot += g * w * normal(value); },
              x, grad, weights);
    const Pair sums = team.sum(dot, Centred ? total : 0.f);
    dot = sums.at[0] / length, total = Centred ? sums.at[1] / length : 0.f;
    team.write(
        ROW(out),
        [&](float value, float g, float w) {
          return (g * w - total - normal(value) * dot) * factor;
        },
        x, grad, weights);
    of_weight.add(team, [&](float value, float g) { return g * normal(value); }, x, grad);
    if (Centred) of_bias.add(team, [](float g) { return g; }, grad);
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
