// All that a sweep needs of a chunk and that does not depend on the state: the triangular inverse,
// P times it, and each token's factors.
//
// A block fills an SM, so that the grid says how many SMs are left for a sweep to run beside it.
// Its warpgroups are independent. Each makes one record after another, and loads the next one's
// inputs meanwhile.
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
  int record_count;
  // The value heads that share a key head.
  int group;
  int normalises;
  float scale;
  ROOFTILE_MEMBERS(q, k, records, sequences, g, beta, record_count, group, normalises, scale)
};

constexpr int WARPGROUPS = 4;

// A record to make. One with no tokens follows the last.
struct Task {
  int record;
  int tokens;
};

// A warpgroup's.
struct alignas(1024) Shared {
  uint8_t queries[TILE_BYTES];
  uint8_t keys[TILE_BYTES];
  uint8_t staging[PANEL_BYTES];
  TriangularSystem system;
  float log_decay[CHUNK];
  float beta[CHUNK];
  float query_squares[CHUNK];
  float key_squares[CHUNK];
  float nonzero_beta[CHUNK];
  float inverse_beta[CHUNK];
  // What multiplies a token as it reads with its query, as it reads with its key, and as it writes.
  float query_reads[CHUNK];
  float key_reads[CHUNK];
  float writes[CHUNK];
  Task next;
  uint64_t loaded;
};
static_assert(WARPGROUPS * sizeof(Shared) <= SHARED_BYTES);

// A gate below this is zero in FP32 anyway. Without the limit, a gate of -inf would give NaN in
// the differences of the running sums, and a huge one would swallow those after it.
constexpr float LEAST_LOG_DECAY = -150;

// The reverse sweep's inverse is the forward one with its rows times beta and its columns over
// beta. Off the diagonal a column is a multiple of its beta, so the quotient has a limit at zero,
// and this stands in for zero. The sweeps' factors keep the true beta.
constexpr float LEAST_BETA = 0x1p-40f;

// A warpgroup's first warp, which has the least to solve, also fetches its inputs.
class Fetcher {
 public:
  __device__ Fetcher(const PrepareParams& params, Shared& shared, int warpgroup)
      : params_(params), shared_(shared), turn_(warpgroup * gridDim.x + blockIdx.x) {}

  // Finds the next task, and starts to load its gates and betas.
  __device__ void advance() {
    const Records& records = params_.records;
    chunk_ = {};
    for (; chunk_.tokens <= 0 && turn_ < params_.record_count; turn_ += WARPGROUPS * gridDim.x) {
      // A sweep that waits for all records finds the last ones in L2, so those are its first.
      record_ = records.are_streamed() ? turn_ : params_.record_count - 1 - turn_;
      chunk_ = params_.sequences.chunk_in(record_ / records.heads);
    }
    if (chunk_.tokens <= 0) return;
    const int head = record_ % records.heads;
    key_head_ = head / params_.group;
#pragma unroll
    for (int i = 0; i < 2; ++i) {
      const int token = chunk_.first_token + min(row(i), chunk_.tokens - 1);
      g_[i] = *params_.g.at(chunk_.batch, token, head);
      beta_[i] = *params_.beta.at(chunk_.batch, token, head);
    }
  }

  // Tells the other warps of that task, and starts to load its queries and keys.
  __device__ void load_tiles() const {
    if (!elect_one()) return;
    shared_.next = {record_, chunk_.tokens};
    if (chunk_.tokens <= 0) return;
    const uint32_t loaded = shared_address(&shared_.loaded);
    barrier_expect(loaded, 2 * TILE_BYTES);
    load_chunk(shared_address(shared_.queries), params_.q, chunk_, key_head_, loaded);
    load_chunk(shared_address(shared_.keys), params_.k, chunk_, key_head_, loaded);
  }

  // Puts its betas and the running sums of its gates in shared memory.
  __device__ void write_gates() const {
    float gates[2];
#pragma unroll
    for (int i = 0; i < 2; ++i) {
      const bool is_own = row(i) < chunk_.tokens;
      const float gate = is_own ? g_[i] * LOG2_E : 0;
      gates[i] = gate < LEAST_LOG_DECAY ? LEAST_LOG_DECAY : gate;
      shared_.beta[row(i)] = is_own ? beta_[i] : 0;
    }
    const float through_pair = warp_running_sum(gates[0] + gates[1]);
    shared_.log_decay[row(0)] = through_pair - gates[1];
    shared_.log_decay[row(1)] = through_pair;
  }

 private:
  // A lane has two tokens.
  __device__ static int row(int i) { return threadIdx.x % 32 * 2 + i; }

  const PrepareParams& params_;
  Shared& shared_;
  int turn_;
  int record_ = 0;
  int key_head_ = 0;
  Chunk chunk_;
  float g_[2] = {};
  float beta_[2] = {};
};

// A row of zeros stays zeros, so it needs no large factor, which could overflow FP16.
__device__ float norm_factor(const PrepareParams& params, float squares, bool is_own) {
  if (!is_own) return 0;
  if (!params.normalises) return 1;
  return squares == 0 ? 0 : inverse_norm(squares);
}

// One thread does this for each token.
__device__ void write_factors(const PrepareParams& params, Task task, Shared& shared) {
  const Records& records = params.records;
  const int row = threadIdx.x % CHUNK;
  const bool is_own = row < task.tokens;
  const float key = norm_factor(params, shared.key_squares[row], is_own);
  const float query = norm_factor(params, shared.query_squares[row], is_own) * params.scale;
  const float log_decay = shared.log_decay[row];
  const float since_start = fast_exp2(log_decay);
  const float until_end = fast_exp2(shared.log_decay[CHUNK - 1] - log_decay);
  float beta = shared.beta[row];

  const auto write = [&](Direction direction, float reading, float writing) {
    Factors& factors = records.factors[records.factors_index(task.record, direction)];
    factors.read[row] = key * reading;
    factors.write[row] = key * beta * writing;
    factors.query[row] = query * since_start;
    factors.log_decay[row] = log_decay;
  };
  write(FORWARD, -since_start, until_end);
  if (records.has_reverse()) {
    write(REVERSE, until_end, -since_start);
    if (fabsf(beta) < LEAST_BETA) beta = LEAST_BETA;
    shared.nonzero_beta[row] = beta;
    shared.inverse_beta[row] = __fdividef(1, beta);
  }
  shared.query_reads[row] = query;
  shared.key_reads[row] = key;
  shared.writes[row] = key * beta;
}

// Makes K K^T and Q K^T, and writes the squares of the norms.
__device__ void multiply_inputs(Square& key_products, Square& scores, Shared& shared) {
  const uint32_t queries = shared_address(shared.queries);
  const uint32_t keys = shared_address(shared.keys);
  // The diagonal of Q Q^T is the cheapest way to the queries' norms.
  multiply<SmemMajor::K, SmemMajor::K, HEAD_DIM>(scores, Sums::REPLACE, queries, queries);
  multiply<SmemMajor::K, SmemMajor::K, HEAD_DIM>(key_products, Sums::REPLACE, keys, keys);
  wait_for<1>(scores);
  write_diagonal(shared.query_squares, scores);
  multiply<SmemMajor::K, SmemMajor::K, HEAD_DIM>(scores, Sums::REPLACE, queries, keys);
  wait_for<1>(key_products);
  write_diagonal(shared.key_squares, key_products);
  wait_for(scores);
}

// Sets the system to G beta, and turns Q K^T into P beta. The first takes the blocks from the
// diagonal on and the second those up to it, so every warp has five.
__device__ void apply_factors(int warp, const Square& key_products, Square& scores,
                              Shared& shared) {
  const RowPair log_decay = of_own_rows(shared.log_decay);
  const RowPair writes = of_own_rows(shared.writes);
  const RowPair reads = of_own_rows(shared.query_reads);
  shared.system.set(warp, [&](int i) {
    const int half = Square::half(i);
    const float decay = fast_exp2(of_column(shared.log_decay, i) - log_decay.of[half]);
    return key_products[i] * (decay * -writes.of[half]) * of_column(shared.key_reads, i);
  });
#pragma unroll
  for (int block = 0; block < PANEL / WARP_ROWS; ++block) {
    if (block > warp) {
      each_in_block(block, [&](int i) { scores[i] = 0; });
      continue;
    }
    each_in_block(block, [&](int i) {
      const int half = Square::half(i);
      const float decay = fast_exp2(log_decay.of[half] - of_column(shared.log_decay, i));
      const float score = scores[i] * (decay * of_column(shared.writes, i)) * reads.of[half];
      // It selects, since what it drops may be infinite.
      scores[i] = choose(block < warp || past_diagonal(i) <= 0, score, 0);
    });
  }
}

__device__ void solve_and_store(const Records& records, int record, int warp, Square& scores,
                                Shared& shared) {
  const Staging staging{.panel = shared_address(shared.staging)};
  const auto store = [&](int panel, const Square& matrix) {
    staging.store<Turned::NO>(records.rows(record, panel), RegisterTile<CHUNK>::of(matrix));
  };

  Square inverse;
  each_entry([&](int i, int, int) { inverse[i] = block_of(i) == warp && past_diagonal(i) == 0; });
  shared.system.solve(warp, inverse, scores);
  store(Records::inverse(FORWARD), inverse);
  if (records.has_reverse()) {
    const ColumnFactors inverse_beta(shared.inverse_beta);
    const RowPair beta = of_own_rows(shared.nonzero_beta);
    each_entry([&](int i, int, int) {
      inverse[i] *= inverse_beta[i] * beta.of[Square::half(i)];
      scores[i] *= inverse_beta[i];
    });
    store(Records::inverse(REVERSE), inverse);
  }
  store(Records::MIXING, scores);
}

extern "C" __global__ void __launch_bounds__(WARPGROUPS* WARPGROUP, 1)
    delta_prepare(const __grid_constant__ PrepareParams params) {
  const int warpgroup = uniform_warp_index() / 4;
  const int warp = uniform_warp_index() % 4;
  Shared& shared = shared_pointer<Shared>(dynamic_shared())[warpgroup];
  const uint32_t loaded = shared_address(&shared.loaded);
  const auto synchronise = [&] { named_sync(1 + warpgroup, WARPGROUP); };
  initialise_load_barrier(loaded, WARPGROUP);
  grid_dependency_wait();
  grid_launch_dependents();

  Fetcher fetcher(params, shared, warpgroup);
  if (warp == 0) {
    fetcher.advance();
    fetcher.load_tiles();
  }
  synchronise();
  for (int phase = 0;; phase ^= 1) {
    const Task task = shared.next;
    if (task.tokens <= 0) return;
    if (warp == 0) {
      fetcher.write_gates();
      fetcher.advance();
    }
    barrier_wait(loaded, phase);
    if (task.tokens < CHUNK) {
      clear_rows(shared_address(shared.queries), 2 * HEAD_PANELS, task.tokens, WARPGROUP);
      synchronise();
    }
    Square key_products;
    Square scores;
    multiply_inputs(key_products, scores, shared);
    synchronise();

    if (warp == 0) fetcher.load_tiles();
    if (warp >= 2) write_factors(params, task, shared);
    synchronise();

    apply_factors(warp, key_products, scores, shared);
    synchronise();

    solve_and_store(params.records, task.record, warp, scores, shared);
    params.records.announce(task.record);
  }
}
ROOFTILE_EXPORT_PARAMS(delta_prepare);
