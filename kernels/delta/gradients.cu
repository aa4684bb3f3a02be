// The gradients of a chunk's tokens, from what the two sweeps saved: S, dS', E and Z. In the terms
// of chunks.cuh, with A = scale (dO E^T beta) o D and B = -(beta Z E^T beta) o D below the
// diagonal:
//
//   dQ = scale exp(c) dO S^T + A K                                dV    = beta Z
//   dK = -beta exp(c) Z S^T + B K                 as it reads     dbeta = diagonal of Z E^T
//      + beta exp(c[63] - c) E dS'^T + A^T Q + B^T K   as it writes
//
// A token's c multiplies what it reads and divides what it writes, so its gradient is made of the
// dot products of those parts with Q and K. A and B are rounded once for both of their uses, which
// makes those products cancel as they should.
//
// A block has one chunk and key head, and adds up the value heads that share it. One warpgroup
// makes dQ and the other dK. It is bound by memory, so prefetching into L2 only slows it.
#include "chunks.cuh"
#include "norms.cuh"

struct GradientParams {
  TensorMap q;
  TensorMap k;
  TensorMap grad;
  Records records;
  Sequences sequences;
  Heads<const float> beta;
  TokenGradients gradients;
  int group;
  int normalises;
  float scale;
  ROOFTILE_MEMBERS(q, k, grad, records, sequences, beta, gradients, group, normalises, scale)
};

constexpr int THREADS = 2 * WARPGROUP;
constexpr int STATE_BYTES = HEAD_PANELS * TILE_BYTES;
constexpr int SOLUTION_PANELS = 2 * HEAD_PANELS;
constexpr int STATE_PANELS = 2 * HEAD_PANELS * HEAD_PANELS;
enum Role { QUERIES, KEYS };

struct Shared {
  uint8_t inputs[2][TILE_BYTES];
  uint8_t grad[TILE_BYTES];
  // In the order of a record's panels.
  uint8_t solutions[2][TILE_BYTES];
  uint8_t states[2][STATE_BYTES];
  // A and B.
  uint8_t weights[2][PANEL_BYTES];
  uint8_t staging[2][PANEL_BYTES];
  float inverse_norms[2][CHUNK];
  float log_decay[CHUNK];
  float beta[CHUNK];
  float dbeta[CHUNK];
  // A gate's gradient adds `later` over the tokens from its own on, `earlier` over those before
  // it, and the warps' parts of the dot product of S and dS'.
  float later[2][CHUNK];
  float earlier[CHUNK];
  float state_products[4];
  // The states are needed last, so they arrive while the weights are made.
  uint64_t tokens_loaded;
  uint64_t states_loaded;
};
static_assert(sizeof(Shared) <= SHARED_BYTES);

using Rows = AccumulatorFragment<HEAD_DIM>;
constexpr auto K_MAJOR = SmemMajor::K;
constexpr auto MN_MAJOR = SmemMajor::MN;

__device__ void scale_rows(Rows& rows, RowPair factors) {
#pragma unroll
  for (int i = 0; i < Rows::COUNT; ++i) rows[i] *= factors.of[Rows::half(i)];
}

__device__ RowPair row_dots(const Rows& rows, uint32_t tile) {
  const auto others = load_tile<Turned::NO, HEAD_DIM>(tile);
  RowPair dots{};
#pragma unroll
  for (int i = 0; i < Rows::COUNT; ++i) dots.of[Rows::half(i)] += rows[i] * others.number(i);
  return {sum_over_lanes<1, 4>(dots.of[0]), sum_over_lanes<1, 4>(dots.of[1])};
}

__device__ void write_rows(float* to, RowPair values) {
  if (fragment_first_column() > 0) return;
  to[own_row(0)] = values.of[0];
  to[own_row(1)] = values.of[1];
}

class ChunkGradients {
 public:
  __device__ ChunkGradients(const GradientParams& params, Shared& shared, const Chunk& chunk,
                            int key_head)
      : params_(params),
        shared_(shared),
        chunk_(chunk),
        key_head_(key_head),
        role_(Role(uniform_warp_index() / 4)),
        staging_{.panel = shared_address(shared.staging[role_]), .barrier = 1 + role_} {}

  __device__ void run() {
    for (int member = 0; member < params_.group; ++member) {
      const int head = key_head_ * params_.group + member;
      load(head, member);
      if (member == 0) normalise();
      if (chunk_.tokens < CHUNK) clear_rows(grad(), HEAD_PANELS, chunk_.tokens, THREADS);
      __syncthreads();
      make_weights();
      __syncthreads();
      barrier_wait(shared_address(&shared_.states_loaded), member % 2);
      const RowPair reading = add_reading();
      if (role_ == KEYS) {
        add_writing(reading);
      } else {
        write_rows(shared_.later[QUERIES], reading);
        store_value_gradients(head);
        multiply_states();
      }
      __syncthreads();
      if (threadIdx.x < 32) store_gate_gradients(head);
    }
    store_total();
  }

 private:
  __device__ uint32_t input(Role role) const { return shared_address(shared_.inputs[role]); }
  __device__ uint32_t weights(Role role) const { return shared_address(shared_.weights[role]); }
  __device__ uint32_t grad() const { return shared_address(shared_.grad); }
  __device__ uint32_t state(Direction of) const { return shared_address(shared_.states[of]); }
  __device__ uint32_t solution(Direction of) const { return shared_address(shared_.solutions[of]); }

  // The gradient of what this role reads from the state: dO, or Z but for a factor.
  __device__ uint32_t read_gradient() const {
    return role_ == QUERIES ? grad() : solution(REVERSE);
  }
  __device__ float read_factor(int row) const {
    return role_ == QUERIES ? params_.scale : -shared_.beta[row];
  }

  // The first warp loads the gates, because it may still be reading the last head's.
  __device__ void load(int head, int member) {
    const Records& records = params_.records;
    const int record = records.index(chunk_, head);
    const uint32_t loaded = shared_address(&shared_.tokens_loaded);
    const int warp = uniform_warp_index();
    if (warp == 1 && elect_one()) {
      barrier_expect(loaded, sizeof shared_.solutions + (member == 0 ? 3 : 1) * TILE_BYTES);
      if (member == 0) {
        load_chunk(input(QUERIES), params_.q, chunk_, key_head_, loaded);
        load_chunk(input(KEYS), params_.k, chunk_, key_head_, loaded);
      }
      load_chunk(grad(), params_.grad, chunk_, head, loaded);
      for (int i = 0; i < SOLUTION_PANELS; ++i) {
        records.load(solution(FORWARD) + i * PANEL_BYTES, record, Records::solution(FORWARD) + i,
                     loaded);
      }
      const uint32_t states_loaded = shared_address(&shared_.states_loaded);
      barrier_expect(states_loaded, sizeof shared_.states);
      for (int i = 0; i < STATE_PANELS; ++i) {
        records.load(state(FORWARD) + i * PANEL_BYTES, record, Records::state(FORWARD) + i,
                     states_loaded);
      }
    }
    if (warp == 0) {
      __syncwarp();
      const Factors& factors = records.factors[records.factors_index(record, FORWARD)];
#pragma unroll
      for (int i = 0; i < 2; ++i) {
        const int row = threadIdx.x + 32 * i;
        const float* beta = params_.beta.at(chunk_.batch, chunk_.first_token + row, head);
        shared_.beta[row] = row < chunk_.tokens ? *beta : 0;
        shared_.log_decay[row] = factors.log_decay[row];
      }
    }
    barrier_wait(loaded, member % 2);
  }

  // In place, with two threads for each row. Rows past the sequence's end become zeros.
  __device__ void normalise() {
    constexpr int VECTORS = HEAD_DIM / VECTOR / 2;
    const int row = threadIdx.x % WARPGROUP / 2;
    const auto place = [&](int i) {
      const int vector = 2 * i + threadIdx.x % 2;
      return shared_pointer<Element>(vector_address(input(role_), row, vector));
    };
    Packed<Element, VECTOR> vectors[VECTORS];
    float squares = 0;
#pragma unroll
    for (int i = 0; i < VECTORS; ++i) {
      vectors[i] = Packed<Element, VECTOR>::load(place(i));
      if (row >= chunk_.tokens) vectors[i] = {};
#pragma unroll
      for (int j = 0; j < VECTOR; ++j) squares += vectors[i].number(j) * vectors[i].number(j);
    }
    squares = sum_over_lanes<1, 2>(squares);
    const float factor = params_.normalises ? inverse_norm(squares) : 1;
    if (threadIdx.x % 2 == 0) shared_.inverse_norms[role_][row] = factor;
#pragma unroll
    for (int i = 0; i < VECTORS; ++i) store_scaled(place(i), vectors[i], factor);
    fence_async_shared();
  }

  // A or B.
  __device__ void make_weights() {
    Square products;
    multiply<K_MAJOR, K_MAJOR, HEAD_DIM>(products, Sums::REPLACE, read_gradient(),
                                         solution(FORWARD));
    const ColumnFactors log_decay(shared_.log_decay);
    const ColumnFactors beta(shared_.beta);
    const RowPair row_log_decay = of_own_rows(shared_.log_decay);
    const RowPair factors = for_own_rows([&](int row) { return read_factor(row); });
    wait_for(products);
    if (role_ == KEYS) write_diagonal(shared_.dbeta, products);
    each_entry([&](int i, int row, int column) {
      const int half = Square::half(i);
      const float decay = fast_exp2(row_log_decay.of[half] - log_decay[i]);
      const bool counts = column < row + (role_ == QUERIES);
      products[i] = choose(counts, products[i] * decay * beta[i] * factors.of[half], 0);
    });
    write_panel<Turned::NO>(weights(role_), RegisterTile<CHUNK>::of(products));
    fence_async_shared();
  }

  // Adds `part` to the total, and gives its rows' dot products with this role's input.
  __device__ RowPair add_to_total(const Rows& part) {
#pragma unroll
    for (int i = 0; i < Rows::COUNT; ++i) total_[i] += part[i];
    return row_dots(part, input(role_));
  }

  __device__ RowPair add_reading() {
    Rows part;
    multiply<K_MAJOR, MN_MAJOR, HEAD_DIM>(part, Sums::REPLACE, read_gradient(), state(FORWARD));
    wait_for(part);
    scale_rows(part, for_own_rows([&](int row) {
                 return read_factor(row) * fast_exp2(shared_.log_decay[row]);
               }));
    multiply<K_MAJOR, MN_MAJOR, CHUNK>(part, Sums::ADD, weights(role_), input(KEYS));
    wait_for(part);
    return add_to_total(part);
  }

  __device__ void add_writing(RowPair reading) {
    Rows part;
    multiply<K_MAJOR, MN_MAJOR, HEAD_DIM>(part, Sums::REPLACE, solution(FORWARD), state(REVERSE));
    wait_for(part);
    scale_rows(part, for_own_rows([&](int row) {
                 const float until_end = shared_.log_decay[CHUNK - 1] - shared_.log_decay[row];
                 return shared_.beta[row] * fast_exp2(until_end);
               }));
    write_rows(shared_.earlier, add_to_total(part));

    multiply<MN_MAJOR, MN_MAJOR, CHUNK>(part, Sums::REPLACE, weights(QUERIES), input(QUERIES));
    multiply<MN_MAJOR, MN_MAJOR, CHUNK>(part, Sums::ADD, weights(KEYS), input(KEYS));
    wait_for(part);
    const RowPair writing = add_to_total(part);
    write_rows(shared_.later[KEYS], {reading.of[0] - writing.of[0], reading.of[1] - writing.of[1]});
  }

  __device__ void store_rows(const Heads<Element>& array, int head, auto value) const {
    const auto tile = RegisterTile<HEAD_DIM>::of(value);
#pragma unroll
    for (int panel = 0; panel < HEAD_PANELS; ++panel) {
      staging_.store<Turned::NO>(chunk_rows(array, chunk_, head, panel), tile, panel * PANEL);
    }
  }

  __device__ void store_value_gradients(int head) const {
    const auto z = load_tile<Turned::NO, HEAD_DIM>(solution(REVERSE));
    const RowPair beta = for_own_rows([&](int row) { return shared_.beta[row]; });
    store_rows(params_.gradients.dv, head,
               [&](int i) { return z.number(i) * beta.of[Rows::half(i)]; });
  }

  // Both states have the same layout, so their elements may be taken in any order.
  __device__ void multiply_states() const {
    using Elements = Packed<Element, VECTOR>;
    float sum = 0;
#pragma unroll 4
    for (int offset = threadIdx.x * 16; offset < STATE_BYTES; offset += WARPGROUP * 16) {
      const auto forward = Elements::load(shared_pointer<Element>(state(FORWARD) + offset));
      const auto reverse = Elements::load(shared_pointer<Element>(state(REVERSE) + offset));
#pragma unroll
      for (int i = 0; i < VECTOR; ++i) sum += forward.number(i) * reverse.number(i);
    }
    sum = sum_over_lanes<1, 32>(sum);
    if (threadIdx.x % 32 == 0) shared_.state_products[warp_in_group()] = sum;
  }

  // The sum of `term` over the tokens before each of this lane's two, in the given direction.
  __device__ RowPair sums_before(Direction direction, auto term) const {
    const int lane = threadIdx.x;
    const int mirror = direction == FORWARD ? 0 : CHUNK - 1;
    const float first = term(2 * lane ^ mirror);
    const float through_pair = warp_running_sum(first + term((2 * lane + 1) ^ mirror));
    const float previous = __shfl_up_sync(~0u, through_pair, 1);
    const float before = lane ? previous : 0;
    if (direction == FORWARD) return {before, before + first};
    return {__shfl_xor_sync(~0u, before + first, 31), __shfl_xor_sync(~0u, before, 31)};
  }

  // One warp does this, with two tokens in each lane.
  __device__ void store_gate_gradients(int head) const {
    const auto later = [&](int row) {
      return shared_.later[QUERIES][row] + shared_.later[KEYS][row];
    };
    const RowPair after = sums_before(REVERSE, later);
    const RowPair before = sums_before(FORWARD, [&](int row) { return shared_.earlier[row]; });
    float through_chunk = 0;
    for (const float part : shared_.state_products) through_chunk += part;
    through_chunk *= fast_exp2(shared_.log_decay[CHUNK - 1]);
#pragma unroll
    for (int i = 0; i < 2; ++i) {
      const int row = 2 * threadIdx.x + i;
      if (row >= chunk_.tokens) continue;
      const int token = chunk_.first_token + row;
      *params_.gradients.dg.at(chunk_.batch, token, head) =
          later(row) + after.of[i] + before.of[i] + through_chunk;
      *params_.gradients.dbeta.at(chunk_.batch, token, head) = shared_.dbeta[row];
    }
  }

  // The norm's gradient removes the part along the vector itself.
  __device__ void store_total() const {
    const RowPair along = params_.normalises ? row_dots(total_, input(role_)) : RowPair{};
    const RowPair factors =
        for_own_rows([&](int row) { return shared_.inverse_norms[role_][row]; });
    const auto unit = load_tile<Turned::NO, HEAD_DIM>(input(role_));
    const TokenGradients& gradients = params_.gradients;
    store_rows(role_ == QUERIES ? gradients.dq : gradients.dk, key_head_, [&](int i) {
      const int half = Rows::half(i);
      return (total_[i] - unit.number(i) * along.of[half]) * factors.of[half];
    });
  }

  const GradientParams& params_;
  Shared& shared_;
  const Chunk chunk_;
  const int key_head_;
  const Role role_;
  const Staging staging_;
  Rows total_{};
};

extern "C" __global__ void __launch_bounds__(THREADS, 1)
    delta_gradients(const __grid_constant__ GradientParams params) {
  Shared& shared = *shared_pointer<Shared>(dynamic_shared());
  initialise_load_barrier(shared_address(&shared.tokens_loaded), THREADS);
  initialise_load_barrier(shared_address(&shared.states_loaded), THREADS);
  grid_dependency_wait();
  grid_launch_dependents();

  const int key_heads = params.records.heads / params.group;
  const Chunk chunk = params.sequences.chunk_in(blockIdx.x / key_heads);
  if (chunk.tokens > 0) ChunkGradients(params, shared, chunk, blockIdx.x % key_heads).run();
}
ROOFTILE_EXPORT_PARAMS(delta_gradients);
