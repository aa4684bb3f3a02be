// A thin 16-bit GEMM whose A is read where it lies, though its rows start at any even address. A
// copy of A would triple the bytes that such a GEMM moves.
//
// A's first element is aligned. B is N-major and aligned.

#include "skewed_rows.cuh"

using SkewedA = std::conditional_t<ALONG_K, SkewedAlongK, SkewedAlongM>;
// Of a row of B's tile, in vectors of 16 bytes.
constexpr int CHUNKS = TILE_N / 8;
constexpr int STAGE_BYTES = A_BYTES + TILE_K * CHUNKS * 16;
static_assert(STAGES * STAGE_BYTES == SHARED_BYTES, "the pipeline is all of shared memory");

// Of B's tile, in which each row of K has its 16-byte chunks swizzled.
__device__ uint32_t b_offset(int k, int chunk) {
  return A_BYTES + k * CHUNKS * 16 + (chunk ^ k % 8) * 16;
}

struct Params {
  Strided<uint16_t> a;
  Strided<uint16_t> b;
  Problem problem;
  ROOFTILE_MEMBERS(a, b, problem)
};

extern "C" __global__ void __launch_bounds__(THREADS, 1)
    gemm_skewed(const __grid_constant__ Params params) {
  const auto& a = params.a;
  const auto& b = params.b;
  const Problem& problem = params.problem;
  extern __shared__ __align__(128) uint8_t shared[];
  const unsigned across = (problem.n - 1) / TILE_N + 1;
  const unsigned down = (problem.m - 1) / TILE_M + 1;
  const unsigned batch = blockIdx.x / across / down;
  const int tile_row = blockIdx.x / across % down * TILE_M;
  const int tile_column = blockIdx.x % across * TILE_N;
  const int lane = threadIdx.x % 32;
  const int chunk = threadIdx.x % CHUNKS;

  const SkewedA tile_of_a(a.first + batch * a.batch_stride + tile_row * a.line_stride, a,
                          problem.m - tile_row, problem.k);
  const int b_column = tile_column + 8 * chunk;
  const VectorCopy b_copy{b.first + batch * b.batch_stride + b_column, problem.n - b_column};
  const uint16_t* a_end = a.end(problem.batches, problem.m, problem.k);
  const uint16_t* b_end = b.end(problem.batches, problem.n, problem.k);
  const uint32_t base = shared_address(shared);
  const int k_tiles = (problem.k - 1) / TILE_K + 1;

  const auto start = [&](int k_tile, auto is_inner) {
    constexpr bool Inner = decltype(is_inner)::value;
    const uint32_t stage = base + k_tile % STAGES * STAGE_BYTES;
    const int k = k_tile * TILE_K;
    tile_of_a.start<Inner>(stage, k, a_end);
#pragma unroll
    for (int first = 0; first < TILE_K; first += THREADS / CHUNKS) {
      const int row = first + threadIdx.x / CHUNKS;
      b_copy.in_later_row<Inner>(stage + b_offset(row, chunk), (k + row) * b.k_stride,
                                 k + row < problem.k, b_end);
    }
  };
  const int inner_tiles = (problem.k - SKEWS) / TILE_K;
  const auto fill = [&](int k_tile) {
    if (k_tile < inner_tiles)
      start(k_tile, std::true_type{});
    else if (k_tile < k_tiles)
      start(k_tile, std::false_type{});
    cp_async_commit();
  };

  await_inputs();
#pragma unroll 1
  for (int k_tile = 0; k_tile < STAGES - 1; ++k_tile) fill(k_tile);
  float sums[FRAGMENTS][TILE_N / 8][4] = {};
#pragma unroll 1
  for (int k_tile = 0; k_tile < k_tiles; ++k_tile) {
    cp_async_wait<STAGES - 2>();
    __syncthreads();
    fill(k_tile + STAGES - 1);
    const int stage = k_tile % STAGES * STAGE_BYTES;
#pragma unroll
    for (int step = 0; step < TILE_K / 16; ++step) {
      uint32_t of_a[FRAGMENTS][4];
#pragma unroll
      for (int i = 0; i < FRAGMENTS; ++i) tile_of_a.load(of_a[i], shared + stage, i, step);
#pragma unroll
      for (int j = 0; j < TILE_N / 8; j += 2) {
        uint32_t of_b[4];
        ldmatrix_x4_trans(of_b, base + stage + b_offset(16 * step + lane % 16, j + lane / 16));
#pragma unroll
        for (int i = 0; i < FRAGMENTS; ++i) {
          MMA(sums[i][j], of_a[i], {of_b[0], of_b[1]});
          MMA(sums[i][j + 1], of_a[i], {of_b[2], of_b[3]});
        }
      }
    }
  }

  const auto destination = problem.destination();
#pragma unroll
  for (int i = 0; i < 2 * FRAGMENTS; ++i) {
    const int row = tile_row + SkewedA::row_of(i / 2, i % 2);
#pragma unroll
    for (int j = 0; j < TILE_N / 8; ++j) {
      const int column = tile_column + 8 * j + lane % 4 * 2;
      const float* pair = sums[i / 2][j] + i % 2 * 2;
      if (row < problem.m && column < problem.n)
        destination.store<2>(batch, row, column,
                             [&](int) { return Vector<float, 2>{pair[0], pair[1]}; });
    }
  }
}
ROOFTILE_EXPORT_PARAMS(gemm_skewed);
