// The whole backward pass in one launch, for heads of up to 64 whose keys fit in one tile. There
// the other kernels' passes before and after their GEMMs would take longer than the GEMMs do.
//
// A block keeps a KV head's keys, 16 for each warp, and walks the queries of the head's group. The
// scores are made transposed, on mma.sync, so that P and dS are the register operands of dV and dK.
// dS also passes through shared memory, and gives all of those queries' dQ.

#include "../warp_gemms.cuh"
#include "key_tile.cuh"
#include "row_term.cuh"
#include "slow_gradients.cuh"

constexpr int WARPS = TILE_N / 16;
constexpr int THREADS = 32 * WARPS;
// There are registers for the scores of so many queries, beside dK and dV.
constexpr int SCORED = 32;
using Scores = AccumulatorFragment<SCORED>;
// A warp has 16 queries of dQ, and so many of their columns.
constexpr int DQ_COLUMNS = HEAD_DIM * (TILE_M / 16) / WARPS;
static_assert(TILE_M == HEAD_DIM, "a key's row of dS is laid out as its head is");
static_assert(!RAGGED && !STAGED_MASK);

struct ShortBackwardParams {
  float* row_terms;
  Heads<const Element> o;
  Heads<const Element> grad;
  Heads<Element> dq;
  Heads<Element> dv;
  Sequences sequences;
  // Its `out` is dK.
  Attention attention;
  ROOFTILE_MEMBERS(row_terms, o, grad, dq, dv, sequences, attention)
};

// Of a step's queries.
struct RowNumbers {
  // Unless there is a MASK, in base 2.
  float lse[TILE_M];
  float lse_error[TILE_M];
  float terms[TILE_M];
};
static_assert(sizeof(RowNumbers) == SMEM_NUMBERS_BYTES);

extern __shared__ __align__(128) uint8_t shared[];

__device__ inline RowNumbers& row_numbers() {
  return *reinterpret_cast<RowNumbers*>(shared + SMEM_NUMBERS);
}

// The number for value `i` of a thread's scores of the queries from `first` on.
__device__ inline float of_column(const float* numbers, int first, int i) {
  const int column = Scores::column(i);
  return load_vector<2>(numbers + first + fragment_first_column() + column / 2 * 2).at[column % 2];
}

// TILE_M queries of one head, and where they lie in shared memory.
struct Queries {
  HeadRows rows;
  int q;
  int grad;
};

class ShortBackward {
 public:
  __device__ explicit ShortBackward(const ShortBackwardParams& params)
      : params_(params), attention_(params.attention) {}

  __device__ void run() {
    copy<TILE_N>(SMEM_K, attention_.k, tile_.heads(), attention_.head_size);
    copy<TILE_N>(SMEM_V, attention_.v, tile_.heads(), attention_.v_head_size);
    start(queries_of(0));
    const int steps = attention_.group * blocks_;
#pragma unroll 1
    for (int step = 0; step < steps; ++step) {
      const Queries queries = queries_of(step);
      make_row_numbers(queries);
      __syncthreads();
      if (step + 1 < steps) start(queries_of(step + 1));
#pragma unroll 1
      for (int first = 0; first < queries.rows.count && 16 * warp() < tile_.rows; first += SCORED)
        add_to_keys(queries, first);
      __syncthreads();
      make_dq(queries);
    }
    tile_.heads().store(attention_.out, own_key(), attention_.head_size, dk_, attention_.scale,
                        check_);
    tile_.heads().store(params_.dv, own_key(), attention_.v_head_size, dv_, 1.f, check_);
    // With no mask, every NaN in a gradient belongs there.
    if (attention_.hides_keys() && __syncthreads_or(check_.failed())) repair();
  }

 private:
  __device__ static int warp() { return threadIdx.x / 32; }
  __device__ static int lane() { return threadIdx.x % 32; }
  // That of this thread's first half.
  __device__ static int own_key() { return 16 * warp() + fragment_first_row(); }
  __device__ static uint32_t address(int offset) { return shared_address(shared) + offset; }

  __device__ KeyTile own_tile() const {
    const unsigned kv_heads = attention_.heads / attention_.group;
    const KeyOrder order{.sequences = params_.sequences};
    return order.in_slot(attention_, blockIdx.x / kv_heads, blockIdx.x % kv_heads, 0);
  }

  __device__ Queries queries_of(int step) const {
    const int head = tile_.kv_head * attention_.group + step / blocks_;
    const int first = step % blocks_ * TILE_M;
    return {.rows = {tile_.batch, head, first, min(TILE_M, attention_.queries - first)},
            .q = SMEM_Q + step % 2 * SMEM_Q_BYTES,
            .grad = SMEM_GRAD + step % 2 * SMEM_GRAD_BYTES};
  }

  template <int Rows>
  __device__ static void copy(int to, const Heads<const Element>& array, const HeadRows& rows,
                              int head_size) {
    copy_keys<Rows, THREADS>(address(to), array.at(rows.batch, rows.token, rows.head),
                             array.token_stride, {0, rows.count}, head_size);
  }

  __device__ void start(const Queries& queries) const {
    copy<TILE_M>(queries.q, attention_.q, queries.rows, attention_.head_size);
    copy<TILE_M>(queries.grad, params_.grad, queries.rows, attention_.v_head_size);
    copy<TILE_M>(SMEM_O, params_.o, queries.rows, attention_.v_head_size);
    cp_async_commit();
  }

  // It waits for the step's copies. A thread reads only those that it made itself.
  __device__ void make_row_numbers(const Queries& queries) const {
    const HeadRows& rows = queries.rows;
    const int64_t first_row = attention_.row(rows.batch, rows.token, rows.head);
    const bool has_query = threadIdx.x < rows.count;
    const bool has_error = MASK && has_query && attention_.lse_error;
    const float lse = has_query ? attention_.lse[first_row + threadIdx.x] : -INFINITY;
    const float lse_error = has_error ? attention_.lse_error[first_row + threadIdx.x] : 0.f;
    cp_async_wait<0>();
    const int chunk = threadIdx.x % CHUNKS;
#pragma unroll
    for (int first = 0; first < TILE_M; first += THREADS / CHUNKS) {
      const int row = first + threadIdx.x / CHUNKS;
      const auto own_part = [&](int array) {
        const uint8_t* part = shared + array + chunk_offset(row, chunk);
        return Packed<Element, 8>::load(reinterpret_cast<const Element*>(part));
      };
      const float term =
          row_term<CHUNKS>(part_of_row_term(own_part(SMEM_O), own_part(queries.grad)));
      if (chunk == 0) row_numbers().terms[row] = term;
      if (chunk == 0 && row < rows.count) params_.row_terms[first_row + row] = term;
    }
    if (threadIdx.x >= TILE_M) return;
    // A row that sees no key, or lies past the end, gets weights of zero.
    const bool sees_none = lse == -INFINITY;
    row_numbers().lse[threadIdx.x] = sees_none ? INFINITY : lse * (MASK ? 1.f : LOG2_E);
    row_numbers().lse_error[threadIdx.x] = sees_none ? 0.f : lse_error;
  }

  // S or dP. `own` is the tile's K or V, and `other` the step's Q or gradient.
  __device__ static Scores scores(int own, int other, int first) {
    Scores products = {};
#pragma unroll
    for (int step = 0; step < HEAD_DIM / 16; ++step) {
      uint32_t a[4];
      ldmatrix_x4(a,
                  address(own) + chunk_offset(16 * warp() + lane() % 16, 2 * step + lane() / 16));
      multiply_by_rows(products, a, address(other + first * KEY_BYTES), step);
    }
    return products;
  }

  __device__ static void add_weighted(OutputFragment& gradient, const Weights<SCORED>& weights,
                                      int other, int first) {
#pragma unroll
    for (int step = 0; step < SCORED / 16; ++step)
      add_rows(gradient, weights.steps[step], address(other + (first + 16 * step) * KEY_BYTES));
  }

  // Turns capped scores into P.
  __device__ void exponentiate(Scores& p, const Queries& queries, int first) const {
    const RowNumbers& numbers = row_numbers();
    const int first_query = queries.rows.token + first;
    const auto line = [&](int key) { return tile_.line(attention_, key, queries.rows.head); };
    if (MASK) add_lines(attention_, p, {line(own_key()), line(own_key() + 8)}, first_query, false);
    tile_.seeing(own_key(), attention_.window_keys()).mask(p, first_query);
#pragma unroll
    for (int i = 0; i < Scores::COUNT; ++i) {
      const float lse = of_column(numbers.lse, first, i);
      const float lse_error = of_column(numbers.lse_error, first, i);
      // A bias of the type's minimum would overflow in base 2.
      p[i] = fast_exp2(MASK ? (fmaf(p[i], attention_.unit(), -lse) - lse_error) * LOG2_E
                            : fmaf(p[i], attention_.log2_unit(), -lse));
    }
  }

  // Adds SCORED queries to dK and dV, and leaves their dS in shared memory.
  __device__ void add_to_keys(const Queries& queries, int first) {
    Scores p = scores(SMEM_K, queries.q, first);
    apply_cap(attention_, p);
    const Scores tanh = p;
    exponentiate(p, queries, first);
    Weights<SCORED> weights;
    weights.round(p);
    add_weighted(dv_, weights, queries.grad, first);
    Scores ds = scores(SMEM_V, queries.grad, first);
#pragma unroll
    for (int i = 0; i < Scores::COUNT; ++i) {
      ds[i] = p[i] * (ds[i] - of_column(row_numbers().terms, first, i));
      if (CAPPED) ds[i] *= fmaf(-tanh[i], tanh[i], 1.f);
    }
    weights.round(ds);
    add_weighted(dk_, weights, queries.q, first);
#pragma unroll
    for (int i = 0; i < SCORED / 4; ++i) {
      uint8_t* chunk = shared + SMEM_DS + chunk_offset(own_key() + i % 2 * 8, first / 8 + i / 2);
      reinterpret_cast<uint32_t*>(chunk)[lane() % 4] = weights.steps[i / 4][i % 4];
    }
  }

  __device__ void make_dq(const Queries& queries) {
    const int first = warp() % (TILE_M / 16) * 16;
    const int first_column = warp() / (TILE_M / 16) * DQ_COLUMNS;
    if (first >= queries.rows.count) return;
    AccumulatorFragment<DQ_COLUMNS> dq = {};
#pragma unroll 2
    for (int key = 0; key < tile_.rows; key += 16) {
      uint32_t a[4];
      const int own_key = key + lane() / 16 * 8 + lane() % 8;
      ldmatrix_x4_trans(a, address(SMEM_DS) + chunk_offset(own_key, first / 8 + lane() / 8 % 2));
      add_rows(dq, a, address(SMEM_K + key * KEY_BYTES), first_column);
    }
    Heads<Element> columns = params_.dq;
    columns.first += first_column;
    queries.rows.store(columns, first + fragment_first_row(), attention_.head_size - first_column,
                       dq, attention_.scale, check_);
  }

  __device__ void repair() const {
    const SlowGradients slow{attention_, params_.grad, params_.row_terms,
                             params_.sequences.at(attention_, tile_.batch)};
#pragma unroll 1
    for (int key = warp(); key < tile_.rows; key += WARPS) {
      slow.repair_dk(attention_.out, key, tile_.kv_head);
      slow.repair_dv(params_.dv, key, tile_.kv_head);
    }
#pragma unroll 1
    for (int row = warp(); row < attention_.group * attention_.queries; row += WARPS)
      slow.repair_dq(params_.dq, row % attention_.queries,
                     tile_.kv_head * attention_.group + row / attention_.queries);
  }

  const ShortBackwardParams& params_;
  const Attention& attention_;
  const KeyTile tile_ = own_tile();
  // Of each head's queries.
  const int blocks_ = (attention_.queries + TILE_M - 1) / TILE_M;
  OutputFragment dk_ = {};
  OutputFragment dv_ = {};
  FiniteCheck check_;
};

extern "C" __global__ void __launch_bounds__(THREADS, BLOCKS_PER_SM)
    attention_backward_short(const __grid_constant__ ShortBackwardParams params) {
  ShortBackward block(params);
  grid_dependency_wait();
  grid_launch_dependents();
  block.run();
}
ROOFTILE_EXPORT_PARAMS(attention_backward_short);
