// The norms' gradients, with several rows in flight for each team and a short loop.
//
// Each thread copies its own vectors of x and grad into its own slots of
// a ring of STAGES rows, so the ring needs no barrier. What lies past the end of a row, or past the
// last row, arrives as zeros and adds nothing, so only the stores have conditions. The weights, and
// the row between its two passes, stay in registers as FP32.
//
// A block leaves one row of partial sums for each parameter's gradient.

#include "norm_backward_params.cuh"

using Floats = Vector<float, WIDTH>;
static_assert(sizeof(Elements) == 16, "cp.async copies whole vectors");

// One row of the ring, for one warp. With the lane last, every offset is a constant.
struct Stage {
  Elements x[HELD][32];
  Elements grad[HELD][32];
};

// The same memory holds the teams' sums once the ring is empty.
extern __shared__ __align__(16) uint8_t dynamic_memory[];
static_assert(2 * HELD * 32 * sizeof(Floats) <= STAGES * sizeof(Stage));

__device__ inline int thread_in_block() { return threadIdx.y * blockDim.x + threadIdx.x; }

struct Statistics {
  float mean = 0.f;
  float rstd = 0.f;
};

// The statistics of a team's rows in turn. Each of its lanes in a warp loads those of one row, a
// whole batch of rows ahead, since a load that queues behind the ring would stall the loop.
template <bool Centred>
class StatisticsAhead {
 public:
  __device__ StatisticsAhead(const Team& team, const float* means, const float* rstds)
      : team_(team), means_(means), rstds_(rstds), ahead_(load_batch(0)) {}

  // Those of the team's current row. Call it once for each row.
  __device__ Statistics next() {
    if (turn_ == 0) {
      batch_ = ahead_;
      ahead_ = load_batch(lanes());
    }
    const int holder = thread_in_block() % 32 - own_turn() + turn_;
    turn_ = (turn_ + 1) & (lanes() - 1);
    const float mean = Centred ? __shfl_sync(~0u, batch_.mean, holder) : 0.f;
    return {mean, __shfl_sync(~0u, batch_.rstd, holder)};
  }

 private:
  // A power of two.
  __device__ static int lanes() { return min(32, blockDim.x); }
  __device__ static int own_turn() { return threadIdx.x & (lanes() - 1); }

  __device__ Statistics load_batch(int rows_ahead) const {
    const int64_t row = team_.row + (rows_ahead + own_turn()) * team_.count();
    if (!team_.has(row)) return {};
    return {Centred ? means_[row] : 0.f, rstds_[row]};
  }

  const Team& team_;
  const float* means_;
  const float* rstds_;
  Statistics ahead_;
  Statistics batch_;
  int turn_ = 0;
};

// Where a thread's vectors lie in any row. Its vector `j` is `step` elements past the one before.
struct Columns {
  int first;
  int step;
  int length;

  __device__ explicit Columns(Sizes sizes)
      : first(((CLUSTERED ? cluster_rank() : 0) * blockDim.x + threadIdx.x) * WIDTH),
        step(sizes.parts * blockDim.x * WIDTH),
        length(sizes.length) {}

  __device__ int of(int j) const { return first + j * step; }
  __device__ bool has(int j) const { return of(j) < length; }
};

// Stores the sum of the block's teams' sums in the block's row of `partial_sums`.
__device__ inline void store_sums(const Floats (&sums)[HELD], const Columns& columns,
                                  float* partial_sums, int block_row, int area) {
  const int length = columns.length;
  float* row = partial_sums + int64_t(block_row) * length;
  if (CLUSTERED || blockDim.y == 1) {
#pragma unroll
    for (int j = 0; j < HELD; ++j)
      if (columns.has(j)) store_vector(row + columns.of(j), sums[j]);
    return;
  }
  float* of_teams = reinterpret_cast<float*>(dynamic_memory) + area * blockDim.y * length;
#pragma unroll
  for (int j = 0; j < HELD; ++j) {
    float* own = of_teams + threadIdx.y * length + columns.of(j);
    if (columns.has(j)) *reinterpret_cast<Floats*>(own) = sums[j];
  }
  __syncthreads();
  for (int column = thread_in_block(); column < length; column += blockDim.x * blockDim.y) {
    float sum = 0.f;
    for (int team = 0; team < blockDim.y; ++team) sum += of_teams[team * length + column];
    row[column] = sum;
  }
}

// LayerNorm is `Centred`. Without that, `means` and `grad_bias` are null.
template <bool Centred, typename Params>
__device__ void backward(const Params& params, const float* means, float* grad_bias) {
  Team team(params.sizes);
  const Columns columns(params.sizes);
  const int lane = thread_in_block() % 32;
  Stage* ring = reinterpret_cast<Stage*>(dynamic_memory) + thread_in_block() / 32 * STAGES;
  const int64_t teams = team.count();

  // These move down the matrices, since a product of 64 bits takes several instructions.
  int64_t fetched_row = team.row;
  const Element* x_from = params.x.row(team.row) + columns.first;
  const Element* grad_from = params.grad.row(team.row) + columns.first;
  Element* out_to = params.out.row(team.row) + columns.first;
  const auto fetch_next = [&](Stage& stage) {
    const bool has_row = team.has(fetched_row);
#pragma unroll
    for (int j = 0; j < HELD; ++j) {
      const bool inside = has_row && columns.has(j);
      cp_async(shared_address(&stage.x[j][lane]), x_from + j * columns.step, inside);
      cp_async(shared_address(&stage.grad[j][lane]), grad_from + j * columns.step, inside);
    }
    cp_async_commit();
    fetched_row += teams;
    x_from += teams * params.x.pitch;
    grad_from += teams * params.grad.pitch;
  };

  // These are asked for first, or they would wait behind the whole ring.
  StatisticsAhead<Centred> statistics(team, means, params.rstd);
  Elements packed_weights[HELD] = {};
#pragma unroll
  for (int j = 0; j < HELD; ++j)
    if (columns.has(j)) packed_weights[j] = Elements::load(params.weight + columns.of(j));
#pragma unroll 1
  for (int place = 0; place < STAGES; ++place) fetch_next(ring[place]);
  Floats weights[HELD];
#pragma unroll
  for (int j = 0; j < HELD; ++j)
    weights[j] = Team::apply([](float weight) { return weight; }, packed_weights[j]);

  const float inverse_length = 1.f / params.sizes.length;
  Floats weight_sums[HELD] = {};
  Floats bias_sums[HELD] = {};
  int place = 0;
#pragma unroll 1
  while (team.block_has_row()) {
    Stage& stage = ring[place];
    place = place + 1 == STAGES ? 0 : place + 1;
    const auto [mean, rstd] = statistics.next();
    cp_async_wait<STAGES - 1>();

    // The normalised x, grad times the weight, and the row's sums of the second and of their
    // product.
    Floats normalised[HELD];
    Floats weighted[HELD];
    float total = 0.f;
    float dot = 0.f;
#pragma unroll
    for (int j = 0; j < HELD; ++j) {
      const Elements values = stage.x[j][lane];
      const Elements grads = stage.grad[j][lane];
      // Past the row's end a huge mean could give an infinity, which zero would not cancel.
      const float shift = Centred && columns.has(j) ? mean : 0.f;
#pragma unroll
      for (int i = 0; i < WIDTH; ++i) {
        const float grad = grads.number(i);
        normalised[j].at[i] = (values.number(i) - shift) * rstd;
        weighted[j].at[i] = grad * weights[j].at[i];
        dot += weighted[j].at[i] * normalised[j].at[i];
        weight_sums[j].at[i] += grad * normalised[j].at[i];
        if (Centred) {
          total += weighted[j].at[i];
          bias_sums[j].at[i] += grad;
        }
      }
    }
    // A cluster's own copies keep DRAM busy only beside a prefetch. L2 has room for x a row further
    // ahead, and LayerNorm's longer turn gains from grad's too.
    if (CLUSTERED) team.prefetch(params.x, fetched_row + teams);
    if (CLUSTERED && Centred) team.prefetch(params.grad, fetched_row);
    fetch_next(stage);

    const Pair sums = team.sum(dot, total);
    const float slope = -(sums.at[0] * inverse_length) * rstd;
    const float offset = Centred ? -(sums.at[1] * inverse_length) * rstd : 0.f;
#pragma unroll
    for (int j = 0; j < HELD; ++j) {
      Floats results;
#pragma unroll
      for (int i = 0; i < WIDTH; ++i)
        results.at[i] = fmaf(normalised[j].at[i], slope, fmaf(weighted[j].at[i], rstd, offset));
      if (team.has_row() && columns.has(j))
        store_vector(out_to + j * columns.step, rounded<Output::DTYPE>(results));
    }
    team.row += teams;
    out_to += teams * params.out.pitch;
  }

  // The last copies are of zeros, and they too must land before their memory is used again.
  cp_async_wait<0>();
  __syncthreads();
  const int block_row = CLUSTERED ? cluster_index() : blockIdx.x;
  store_sums(weight_sums, columns, params.grad_weight, block_row, 0);
  if (Centred) store_sums(bias_sums, columns, grad_bias, block_row, 1);
}

extern "C" __global__ void __launch_bounds__(MOST_THREADS, 1)
    rmsnorm_backward(const __grid_constant__ RmsNormParams params) {
  backward<false>(params, nullptr, nullptr);
}
ROOFTILE_EXPORT_PARAMS(rmsnorm_backward);

extern "C" __global__ void __launch_bounds__(MOST_THREADS, 1)
    layernorm_backward(const __grid_constant__ LayerNormParams params) {
  backward<true>(params, params.mean, params.grad_bias);
}
ROOFTILE_EXPORT_PARAMS(layernorm_backward);
