// A 16-bit GEMM where there is no wgmma: mma_pipelined.cu with batches, either major, a fused
// epilogue, and fragments that are loaded a step ahead of their use.
//
// Lines start at multiples of 16 bytes. Each row of the grid takes a slice of K, as in split_k.cu.
// Needs sm_80.

#include <rooftile/mma.cuh>

#include "variant.cuh"

constexpr int TILE_K = 64;
constexpr int STEPS = TILE_K / 16;
constexpr int WARPS_ACROSS = TILE_N / WARP_N;
constexpr int A_BYTES = TILE_M * 128;
constexpr int STAGE_BYTES = A_BYTES + TILE_N * 128;
// Blocks that run together take a band this many tiles tall, to share A and B in L2.
constexpr int BAND = 16;
static_assert(TILE_M / WARP_M * WARPS_ACROSS * 32 == THREADS, "the warps must cover the tile");
static_assert(STAGES * STAGE_BYTES == SHARED_BYTES, "the pipeline is all of shared memory");

enum Major { K, MN };

// A K tile lies in shared memory as it does for wgmma: see rooftile/shared_tile.cuh.
template <int Extent, Major major, bool IsB>
struct Operand {
  static constexpr bool IS_INTERLEAVED = IsB && INTERLEAVED;
  static constexpr int ROWS_A_PASS = THREADS / 8;
  // This thread's first 16 bytes of the next K tile, and what lies from there to the edges.
  const uint16_t* from;
  int64_t pitch;
  int lines_left;
  int k_left;

  __device__ Operand(const uint16_t* matrix, int64_t value_offset, int64_t line_stride,
                     int64_t k_stride, int line, int lines, int k, int end_k)
      : pitch(major == K ? line_stride : k_stride) {
    const int row = threadIdx.x / 8;
    const int along = threadIdx.x % 8 * 8;
    line += major == K ? row : along;
    k += major == K ? along : row;
    lines_left = lines - line;
    k_left = end_k - k;
    if (IS_INTERLEAVED) {
      matrix += line / GATE_GROUP % 2 * value_offset;
      line = line / (2 * GATE_GROUP) * GATE_GROUP + line % GATE_GROUP;
    }
    from = matrix + (major == K ? line * pitch + k : k * pitch + line);
  }

  __device__ static uint32_t offset(int row, int chunk) {
    return row * 128 + (chunk ^ row % 8) * 16;
  }

  // Starts the copy of the next K tile.
  __device__ void fill(uint32_t buffer) {
    buffer += offset(threadIdx.x / 8, threadIdx.x % 8);
#pragma unroll
    for (int row = 0; row < Extent; row += ROWS_A_PASS) {
      const int line = major == K ? row : row / 64 * 64;
      const int k = major == K ? 0 : row % 64;
      const int along = max(0, min(8, major == K ? k_left : lines_left - line));
      const bool inside = major == K ? line < lines_left : k < k_left;
      cp_async_part(buffer + row * 128,
                    from + (major == K ? line / (1 + IS_INTERLEAVED) * pitch : k * pitch + line),
                    inside ? 2 * along : 0);
    }
    from += major == K ? TILE_K : TILE_K * pitch;
    k_left -= TILE_K;
  }

  // 16 lines by 16 of K: one fragment of A, or two of B.
  __device__ static void load(uint32_t (&fragment)[4], uint32_t buffer, int line, int k) {
    const int lane = threadIdx.x % 32;
    line += (IsB ? lane / 16 : lane / 8 % 2) * 8;
    k += (IsB ? lane / 8 % 2 : lane / 16) * 8;
    if (major == K)
      ldmatrix_x4(fragment, buffer + offset(line + lane % 8, k / 8));
    else
      ldmatrix_x4_trans(fragment, buffer + offset(line / 64 * 64 + k + lane % 8, line % 64 / 8));
  }
};

using A = Operand<TILE_M, A_MAJOR, false>;
using B = Operand<TILE_N, B_MAJOR, true>;

struct Fragments {
  uint32_t a[WARP_M / 16][4];
  uint32_t b[WARP_N / 16][4];

  __device__ void load(uint32_t stage, int row, int column, int step) {
#pragma unroll
    for (int i = 0; i < WARP_M / 16; ++i) A::load(a[i], stage, row + 16 * i, 16 * step);
#pragma unroll
    for (int j = 0; j < WARP_N / 16; ++j)
      B::load(b[j], stage + A_BYTES, column + 16 * j, 16 * step);
  }

  __device__ void multiply(float (&accumulators)[WARP_M / 16][WARP_N / 8][4]) const {
#pragma unroll
    for (int i = 0; i < WARP_M / 16; ++i)
#pragma unroll
      for (int j = 0; j < WARP_N / 8; ++j)
        MMA(accumulators[i][j], a[i], {b[j / 2][j % 2 * 2], b[j / 2][j % 2 * 2 + 1]});
  }
};

struct Params {
  Strided<uint16_t> a;
  StridedB<uint16_t> b;
  Slices slices;
  Problem problem;
  ROOFTILE_MEMBERS(a, b, slices, problem)
};

extern "C" __global__ void __launch_bounds__(THREADS)
    gemm_mma(const __grid_constant__ Params params) {
  const auto& [a, pieces, slices, problem] = params;
  const int m = problem.m;
  const int n = problem.n;
  extern __shared__ __align__(128) uint8_t shared[];
  const int lines = accumulator_columns(n);
  const unsigned down = (m - 1) / TILE_M + 1;
  const unsigned across = (lines - 1) / TILE_N + 1;
  const unsigned batch = blockIdx.x / (down * across);
  const unsigned tile = blockIdx.x % (down * across);
  const unsigned band = tile / (BAND * across) * BAND;
  const unsigned within = tile - band * across;
  const unsigned tall = min(BAND, down - band);
  const int tile_row = (band + within % tall) * TILE_M;
  const int tile_column = within / tall * TILE_N;
  const int row = threadIdx.x / 32 / WARPS_ACROSS * WARP_M;
  const int column = threadIdx.x / 32 % WARPS_ACROSS * WARP_N;
  const KRange range = slices.range(blockIdx.y);
  const int first_k = range.first * TILE_K;
  const int end_k = min(problem.k, first_k + range.count * TILE_K);
  A left(a.first + batch * a.batch_stride, 0, a.line_stride, a.k_stride, tile_row, m, first_k,
         end_k);
  int own_column = tile_column;
#if GATES_APART
  // A thread copies only gates or only values.
  const Strided<uint16_t> b = threadIdx.x / 8 / GATE_GROUP % 2 ? pieces.values : pieces.gates;
  // Its rows have one place in their groups, which a ragged last group may not reach.
  const int place = threadIdx.x / 8 % GATE_GROUP;
  const int groups = (pieces.lines - place + GATE_GROUP - 1) / GATE_GROUP;
  const int own_lines = 2 * GATE_GROUP * groups;
#else
  const Strided<uint16_t> b = pieces.piece(own_column);
  const int own_lines = lines - (tile_column - own_column);
#endif
  B right(b.first + batch * b.batch_stride, b.batch_stride, b.line_stride, b.k_stride, own_column,
          own_lines, first_k, end_k);
  const auto after = [](uint32_t stage) {
    return stage + STAGE_BYTES == SHARED_BYTES ? 0 : stage + STAGE_BYTES;
  };
  const uint32_t base = shared_address(shared);
  uint32_t filled = 0;
  uint32_t read = 0;
  const auto start = [&] {
    left.fill(base + filled);
    right.fill(base + filled + A_BYTES);
    cp_async_commit();
    filled = after(filled);
  };
  const auto await_stage = [] {
    cp_async_wait<STAGES - 2>();
    __syncthreads();
  };

  await_inputs();
#pragma unroll 1
  for (int k_tile = 0; k_tile < STAGES - 1; ++k_tile) start();
  await_stage();
  float accumulators[WARP_M / 16][WARP_N / 8][4] = {};
  Fragments fragments[2];
  fragments[0].load(base, row, column, 0);
#pragma unroll 1
  for (int k_tile = 0; k_tile < range.count; ++k_tile)
#pragma unroll
    for (int step = 0; step < STEPS; ++step) {
      if (step == STEPS - 1) {
        await_stage();
        read = after(read);
      }
      fragments[(step + 1) % 2].load(base + read, row, column, (step + 1) % STEPS);
      if (step == 0) start();
      fragments[step % 2].multiply(accumulators);
    }
  cp_async_wait<0>();

  const auto destination = problem.destination(blockIdx.y);
#pragma unroll
  for (int i = 0; i < WARP_M / 8; ++i)
#pragma unroll
    for (int j = 0; j < WARP_N / 8; j += Out::SPREAD) {
      const int r = tile_row + row + 8 * i + threadIdx.x % 32 / 4;
      const int c = (tile_column + column + 8 * j) / Out::SPREAD + threadIdx.x % 4 * 2;
      if (r < m && c < n)
        destination.store<2>(batch, r, c, [&](int step) {
          const float* pair = accumulators[i / 2][j + step / GATE_GROUP] + i % 2 * 2;
          return Vector<float, 2>{pair[0], pair[1]};
        });
    }
}
ROOFTILE_EXPORT_PARAMS(gemm_mma);
