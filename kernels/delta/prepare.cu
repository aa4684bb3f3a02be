// All that a sweep needs of a chunk and that does not depend on the state: the triangular inverse,
// P times it, and each token's factors. A block has one chunk and value head.
#include "chunks.cuh"
#include "norms.cuh"
#include "triangular.cuh"

struct PrepareParams {
  TensorMap q;
  TensorMap k;
  Records records;
  Sequences sequences;
  Heads<const float> g;
  Heads<const float> beta;
  // The value heads that share a key head.
  int group;
  int normalises;
  float scale;
  ROOFTILE_MEMBERS(q, k, records, sequences, g, beta, group, normalises, scale)
};

struct Shared {
  // Q and K, whose place the triangular system and the staging panel take later.
  uint8_t tiles[32 << 10];
  float log_decay[CHUNK];
  float beta[CHUNK];
  float query_squares[CHUNK];
  float key_squares[CHUNK];
  float inverse_beta[CHUNK];
  // What multiplies the rows of Q K^T, the rows of K K^T, and the columns of both.
  float query_rows[CHUNK];
  float key_rows[CHUNK];
  float columns[CHUNK];
  uint64_t loaded;
};
static_assert(sizeof(Shared) <= SHARED_BYTES);
static_assert(PANEL_BYTES + TriangularSystem::BYTES <= sizeof(Shared::tiles));

// A gate below this is zero in FP32 anyway. Without the limit, a gate of -inf would give NaN in
// the differences of the running sums, and a huge one would swallow those after it.
constexpr float LEAST_LOG_DECAY = -150;

// The reverse sweep's inverse is the forward one with its rows times beta and its columns over
// beta. Off the diagonal a column is a multiple of its beta, so the quotient has a limit at zero,
// and this stands in for zero. The sweeps' factors keep the true beta.
constexpr float LEAST_BETA = 0x1p-40f;

// One warp does this, with two tokens in each lane.
__device__ void sum_gates(const PrepareParams& params, const Chunk& chunk, int head,
                          Shared& shared) {
  float gates[2];
#pragma unroll
  for (int i = 0; i < 2; ++i) {
    const int row = 2 * threadIdx.x + i;
    const int token = chunk.first_token + row;
    const bool is_own = row < chunk.tokens;
    const float gate = is_own ? *params.g.at(chunk.batch, token, head) * LOG2_E : 0;
    gates[i] = gate < LEAST_LOG_DECAY ? LEAST_LOG_DECAY : gate;
    shared.beta[row] = is_own ? *params.beta.at(chunk.batch, token, head) : 0;
  }
  const float through_pair = warp_running_sum(gates[0] + gates[1]);
  shared.log_decay[2 * threadIdx.x] = through_pair - gates[1];
  shared.log_decay[2 * threadIdx.x + 1] = through_pair;
}

// A row of zeros stays zeros, so it needs no large factor, which could overflow FP16.
__device__ float norm_factor(const PrepareParams& params, float squares, bool is_own) {
  if (!is_own) return 0;
  if (!params.normalises) return 1;
  return squares == 0 ? 0 : inverse_norm(squares);
}

// One thread does this for each token.
__device__ void write_factors(const PrepareParams& params, const Chunk& chunk, int record,
                              Shared& shared) {
  const Records& records = params.records;
  const int row = threadIdx.x;
  const bool is_own = row < chunk.tokens;
  const float key = norm_factor(params, shared.key_squares[row], is_own);
  const float query = norm_factor(params, shared.query_squares[row], is_own) * params.scale;
  const float log_decay = shared.log_decay[row];
  const float since_start = fast_exp2(log_decay);
  const float until_end = fast_exp2(shared.log_decay[CHUNK - 1] - log_decay);
  float beta = shared.beta[row];

  const auto write = [&](Direction direction, float reading, float writing) {
    Factors& factors = records.factors[records.factors_index(record, direction)];
    factors.read[row] = key * reading;
    factors.write[row] = key * beta * writing;
    factors.query[row] = query * since_start;
    factors.log_decay[row] = log_decay;
  };
  write(FORWARD, -since_start, until_end);
  if (records.has_reverse()) {
    write(REVERSE, until_end, -since_start);
    if (fabsf(beta) < LEAST_BETA) beta = LEAST_BETA;
    shared.beta[row] = beta;
    shared.inverse_beta[row] = __fdividef(1, beta);
  }
  shared.query_rows[row] = query;
  shared.key_rows[row] = key;
  shared.columns[row] = key * beta;
}

// Turns K K^T into G beta, and Q K^T into P beta.
__device__ void weigh(Square& keys, Square& scores, const Chunk& chunk, const Shared& shared) {
  const ColumnFactors log_decay(shared.log_decay);
  const ColumnFactors columns(shared.columns);
  each_entry([&](int i, int row, int column) {
    const float weight = fast_exp2(shared.log_decay[row] - log_decay[i]) * columns[i];
    // These select, since what they drop may be infinite or another sequence's NaN.
    const bool is_own = row < chunk.tokens;
    keys[i] = is_own && column < row ? keys[i] * weight * shared.key_rows[row] : 0;
    scores[i] = is_own && column <= row ? scores[i] * weight * shared.query_rows[row] : 0;
  });
}

extern "C" __global__ void __launch_bounds__(WARPGROUP, 4)
    delta_prepare(const __grid_constant__ PrepareParams params) {
  const Records& records = params.records;
  Shared& shared = *shared_pointer<Shared>(dynamic_shared());
  const uint32_t queries = dynamic_shared();
  const uint32_t keys = queries + TILE_BYTES;
  const uint32_t loaded = shared_address(&shared.loaded);
  initialise_load_barrier(loaded);
  grid_dependency_wait();
  grid_launch_dependents();

  // The first chunks come last, so that the sweep finds them still in L2.
  const int record = gridDim.x - 1 - blockIdx.x;
  const int head = record % records.heads;
  const Chunk chunk = params.sequences.chunk_in(record / records.heads);
  if (chunk.tokens <= 0) return;

  const int warp = uniform_warp_index();
  if (warp == 1 && elect_one()) {
    barrier_expect(loaded, 2 * TILE_BYTES);
    load_chunk(queries, params.q, chunk, head / params.group, loaded);
    load_chunk(keys, params.k, chunk, head / params.group, loaded);
  }
  if (warp == 0) sum_gates(params, chunk, head, shared);
  barrier_wait(loaded, 0);

  // The diagonal of Q Q^T is the cheapest way to the queries' norms.
  Square scores;
  Square key_products;
  multiply<SmemMajor::K, SmemMajor::K, HEAD_DIM>(scores, Sums::REPLACE, queries, queries);
  multiply<SmemMajor::K, SmemMajor::K, HEAD_DIM>(key_products, Sums::REPLACE, keys, keys);
  wait_for<1>(scores);
  write_diagonal(shared.query_squares, scores);
  multiply<SmemMajor::K, SmemMajor::K, HEAD_DIM>(scores, Sums::REPLACE, queries, keys);
  wait_for<1>(key_products);
  write_diagonal(shared.key_squares, key_products);
  wait_for(scores);
  __syncthreads();
  if (threadIdx.x < CHUNK) write_factors(params, chunk, record, shared);
  __syncthreads();

  weigh(key_products, scores, chunk, shared);
  const TriangularSystem system(shared_pointer<float>(queries + PANEL_BYTES), key_products);
  const Staging staging{.panel = queries, .barrier = 1};

  const auto store = [&](int panel, const Square& matrix) {
    staging.store<Turned::NO>(records.rows(record, panel), RegisterTile<CHUNK>::of(matrix));
  };

  Square inverse;
  each_entry([&](int i, int row, int column) { inverse[i] = row == column; });
  system.solve(inverse);
  store(Records::inverse(FORWARD), inverse);
  system.solve(scores);
  if (records.has_reverse()) {
    const ColumnFactors inverse_beta(shared.inverse_beta);
    each_entry([&](int i, int row, int) {
      inverse[i] *= inverse_beta[i] * shared.beta[row];
      scores[i] *= inverse_beta[i];
    });
    store(Records::inverse(REVERSE), inverse);
  }
  store(Records::MIXING, scores);
}
ROOFTILE_EXPORT_PARAMS(delta_prepare);
