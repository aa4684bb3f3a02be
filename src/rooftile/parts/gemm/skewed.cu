// A thin 16-bit GEMM whose A is read where it lies, though its rows start at any even address. A
// copy of A would triple the bytes that such a GEMM moves.
//
// A is K-major and its first element is aligned. B is N-major and aligned. Each row of A comes to
// shared memory from the aligned address at or before it, and its skew is taken out as fragments
// are loaded. Rows that are 8 apart have one skew, so 16 of those make a fragment.

#include <rooftile/mma.cuh>

#include "variant.cuh"

constexpr int TILE_K = 64;
constexpr int THREADS = TILE_M;
constexpr int SKEWS = 8;
constexpr int FRAGMENTS = SKEWS / (THREADS / 32);
// A ninth vector holds what the skew pushes out. It also spreads the rows over the banks.
constexpr int A_PITCH = 144;
constexpr int A_BYTES = TILE_M * A_PITCH;
constexpr int STAGE_BYTES = A_BYTES + TILE_K * 128;
static_assert(TILE_M == 16 * SKEWS && TILE_N == 64, "as the copies assume");
static_assert(STAGES * STAGE_BYTES == SHARED_BYTES, "the pipeline is all of shared memory");

// In elements.
__device__ int skew_of(const uint16_t* row) { return reinterpret_cast<uintptr_t>(row) / 2 % 8; }

// One thread's copies of the same vector of a row of A, in each K tile.
struct RowCopy {
  const uint16_t* from;
  // Elements from there to the row's end. Zeros follow them.
  int left;

  __device__ void start(uint32_t to, int k) const {
    cp_async_part(to, from + k, 2 * max(0, min(8, left - k)));
  }
};

// Of B's tile, in which each row of K has its 16-byte chunks swizzled.
__device__ uint32_t b_offset(int k, int chunk) { return A_BYTES + k * 128 + (chunk ^ k % 8) * 16; }

struct Params {
  Strided<uint16_t> a;
  Strided<uint16_t> b;
  Problem problem;
  ROOFTILE_MEMBERS(a, b, problem)
};

extern "C" __global__ void __launch_bounds__(THREADS)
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
  const int warp = threadIdx.x / 32;
  const int lane = threadIdx.x % 32;
  const int chunk = threadIdx.x % 8;

  // A slot is a row of A's tile in shared memory, where each fragment's rows lie together.
  const auto row_in = [&](int slot) { return tile_row + slot % 16 * SKEWS + slot / 16; };
  const auto start_of = [&](int slot) {
    return a.first + batch * a.batch_stride + row_in(slot) * a.line_stride;
  };
  const auto copy_of = [&](int slot, int vector) {
    const int k = 8 * vector - skew_of(start_of(slot));
    return RowCopy{start_of(slot) + k, row_in(slot) < problem.m ? problem.k - k : 0};
  };
  RowCopy copies[SKEWS];
#pragma unroll
  for (int i = 0; i < SKEWS; ++i) copies[i] = copy_of(16 * i + threadIdx.x / 8, chunk);
  const RowCopy ninth = copy_of(threadIdx.x, 8);
  const uint16_t* b_column = b.first + batch * b.batch_stride + tile_column + 8 * chunk;
  const int b_bytes = 2 * max(0, min(8, problem.n - tile_column - 8 * chunk));
  const uint32_t base = shared_address(shared);
  const int k_tiles = (problem.k - 1) / TILE_K + 1;

  const auto fill = [&](int k_tile) {
    if (k_tile < k_tiles) {
      const uint32_t stage = base + k_tile % STAGES * STAGE_BYTES;
      const int k = k_tile * TILE_K;
#pragma unroll
      for (int i = 0; i < SKEWS; ++i)
        copies[i].start(stage + (16 * i + threadIdx.x / 8) * A_PITCH + 16 * chunk, k);
      ninth.start(stage + threadIdx.x * A_PITCH + 128, k);
#pragma unroll
      for (int i = 0; i < TILE_K / 16; ++i) {
        const int row = 16 * i + threadIdx.x / 8;
        cp_async_part(stage + b_offset(row, chunk), b_column + (k + row) * b.k_stride,
                      k + row < problem.k ? b_bytes : 0);
      }
    }
    cp_async_commit();
  };

  // This lane's first row of one of its warp's fragments.
  const auto slot_of = [&](int fragment) { return (warp * FRAGMENTS + fragment) * 16 + lane / 4; };
  int skews[FRAGMENTS];
#pragma unroll
  for (int i = 0; i < FRAGMENTS; ++i) skews[i] = skew_of(start_of(slot_of(i)));
  const auto load_a = [&](uint32_t (&fragment)[4], int stage, int i, int step) {
    const auto* words = reinterpret_cast<const uint32_t*>(shared + stage + slot_of(i) * A_PITCH);
    words += skews[i] / 2 + lane % 4 + 8 * step;
#pragma unroll
    for (int part = 0; part < 4; ++part) {
      const uint32_t* pair = words + part % 2 * (8 * A_PITCH / 4) + part / 2 * 4;
      fragment[part] = __funnelshift_r(pair[0], pair[1], skews[i] % 2 * 16);
    }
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
      for (int i = 0; i < FRAGMENTS; ++i) load_a(of_a[i], stage, i, step);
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
    const int row = row_in(slot_of(i / 2) + i % 2 * 8);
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
