// An FP32 GEMM on BF16 tensor cores, which splits its operands as they pass through the SM.
//
// Of the nine products of the operands' three pieces, the six largest are summed afresh in each K
// tile, the smallest first, since the tensor cores truncate. That sum is added to FP32 accumulators
// outside them. A narrow tile has registers to spare, and sums the largest product apart from the
// others and in shorter chains, which truncate less.
//
// A block has four warpgroups. One thread loads FP32 tiles by TMA. The splitter turns B's into
// pieces in shared memory. Two consumers split their own rows of A in registers, and take turns at
// the tensor cores, so that one splits and adds while the other multiplies.

#include <rooftile/fragment.cuh>
#include <rooftile/grid.cuh>
#include <rooftile/tile_order.cuh>
#include <rooftile/tma.cuh>

#include "problem.cuh"

using namespace rooftile;

constexpr int TILE_M = 128;
constexpr GemmConfig TILING{.input = Input::BF16, .tile_m = TILE_M, .tile_n = TILE_N};
using PieceTile = SharedTile<Input::BF16, TILE_N, SmemMajor::K>;
constexpr int TILE_K = PieceTile::TILE_K;
constexpr int K_STEPS = PieceTile::K_STEPS;
using RawA = RawTile<TILE_M, TILE_K>;
using RawB = RawTile<TILE_N, TILE_K>;
using Sums = AccumulatorFragment<TILE_N>;

constexpr int WARPGROUP = 128;
constexpr int CONSUMER_THREADS = 2 * WARPGROUP;
constexpr int THREADS = 2 * WARPGROUP + CONSUMER_THREADS;
constexpr int LOADER_REGISTERS = 40;
constexpr int CONSUMER_REGISTERS = TILE_N == 128 ? 208 : TILE_N == 64 ? 200 : 192;
constexpr int SPLITTER_REGISTERS = 512 - LOADER_REGISTERS - 2 * CONSUMER_REGISTERS;

// Shared memory holds the FP32 stages, two stages of B's pieces, and the barriers of both. Every
// thread that reads or writes a stage arrives for itself.
constexpr int RAW_BYTES = RawA::BYTES + RawB::BYTES;
constexpr int PIECE_STAGES = 2;
constexpr int PIECES_BYTES = PIECES * PieceTile::BYTES;
constexpr int BARRIERS = STAGES * RAW_BYTES + PIECE_STAGES * PIECES_BYTES;
using RawStages = Pipeline<PipelineConfig{.stages = STAGES,
                                          .stage_bytes = RAW_BYTES,
                                          .barrier_offset = BARRIERS,
                                          .consumers = WARPGROUP + CONSUMER_THREADS}>;
using PieceStages = Pipeline<PipelineConfig{.stages = PIECE_STAGES,
                                            .stage_bytes = PIECES_BYTES,
                                            .barrier_offset = BARRIERS + RawStages::BARRIER_BYTES,
                                            .consumers = CONSUMER_THREADS,
                                            .stage_offset = STAGES * RAW_BYTES,
                                            .producers = WARPGROUP}>;

struct Operand {
  TensorMap map;
  int is_k_major;
  // The whole batch shares one matrix.
  int is_shared;
  ROOFTILE_MEMBERS(map, is_k_major, is_shared)
};

struct Params {
  Operand a;
  Operand b;
  Problem problem;
  // The output, or with several slices of K their scaled sums, as a batch for each in turn.
  Strided<float> destination;
  // Whether two neighbouring columns of that can be stored as one vector.
  int stores_pairs;
  int slices;
  int k_tiles_per_slice;
  int band_rows;
  ROOFTILE_MEMBERS(a, b, problem, destination, stores_pairs, slices, k_tiles_per_slice, band_rows)
};

// One slice of one tile.
struct Job {
  BatchTileCoord tile;
  int slice;
  int first_k_tile;
  int end_k_tile;
};

__device__ inline void for_each_job(const Params& params, auto work) {
  const Problem& problem = params.problem;
  const BatchOrder<TILING> order{BandOrder<TILING>(problem.m, problem.n, params.band_rows),
                                 problem.batches};
  const unsigned tiles = order.count();
  const int k_tiles = (problem.k - 1) / TILE_K + 1;
#pragma unroll 1
  for (unsigned number = blockIdx.x; number < tiles * params.slices; number += gridDim.x) {
    const int slice = number / tiles;
    const int first_k_tile = slice * params.k_tiles_per_slice;
    const int end_k_tile = min(k_tiles, first_k_tile + params.k_tiles_per_slice);
    work(Job{order.locate(number % tiles), slice, first_k_tile, end_k_tile});
  }
}

template <int Lines>
__device__ void load_tile(uint32_t to, const Operand& operand, int batch, int first_line,
                          int first_k, uint32_t barrier) {
  using Tile = RawTile<Lines, TILE_K>;
#pragma unroll 1
  for (int line = 0; line < Lines; line += Tile::BOX) {
#pragma unroll
    for (int k = 0; k < TILE_K; k += Tile::BOX) {
      const int row = operand.is_k_major ? first_line + line : first_k + k;
      const int column = operand.is_k_major ? first_k + k : first_line + line;
      tma_load(to + Tile::box_offset(line, k), operand.map,
               {operand.is_shared ? 0 : batch, row, column}, barrier);
    }
  }
}

__device__ inline void load(const Params& params) {
  RawStages raw;
  for_each_job(params, [&](const Job& job) {
    const BatchTileCoord& tile = job.tile;
#pragma unroll 1
    for (int k_tile = job.first_k_tile; k_tile < job.end_k_tile; ++k_tile) {
      raw.producer_acquire();
      const uint32_t a = raw.buffer();
      const uint32_t b = a + RawA::BYTES;
      load_tile<TILE_M>(a, params.a, tile.batch(), tile.row, k_tile * TILE_K, raw.full());
      load_tile<TILE_N>(b, params.b, tile.batch(), tile.column, k_tile * TILE_K, raw.full());
      raw.advance();
    }
  });
}

// A thread takes runs of eight along one line of B, which become 16 bytes of each piece. A warp's
// lanes are on neighbouring lines, so neither layout has bank conflicts.
template <bool IsKMajor>
__device__ void split_b_tile(uint32_t raw, uint32_t pieces) {
  constexpr int RUN = 8;
  constexpr int RUNS = TILE_N * TILE_K / RUN / WARPGROUP;
  const unsigned thread = threadIdx.x % WARPGROUP;
  const unsigned line = thread % TILE_N;
  const unsigned first_run = thread / TILE_N * RUNS;
  // The next run is read first, because nothing may move ahead of a store.
  float values[2][RUN];
  RawB::read<IsKMajor>(values[0], raw, line, first_run * RUN);
#pragma unroll
  for (int i = 0; i < RUNS; ++i) {
    const unsigned run = first_run + i;
    if (i + 1 < RUNS) RawB::read<IsKMajor>(values[(i + 1) % 2], raw, line, (run + 1) * RUN);
    PiecePairs pairs[RUN / 2];
#pragma unroll
    for (int j = 0; j < RUN / 2; ++j)
      pairs[j] = split(values[i % 2][2 * j], values[i % 2][2 * j + 1]);
    const uint32_t place = pieces + line * PieceTile::ROW_BYTES + (run ^ line % 8) * 16;
#pragma unroll
    for (int piece = 0; piece < PIECES; ++piece)
      asm volatile(
          "st.shared.v4.b32 [%0], {%1, %2, %3, %4};" ::"r"(place + piece * PieceTile::BYTES),
          "r"(pairs[0].words[piece]), "r"(pairs[1].words[piece]), "r"(pairs[2].words[piece]),
          "r"(pairs[3].words[piece])
          : "memory");
  }
}

__device__ inline void split_b(const Params& params) {
  RawStages raw;
  PieceStages pieces;
  for_each_job(params, [&](const Job& job) {
#pragma unroll 1
    for (int k_tile = job.first_k_tile; k_tile < job.end_k_tile; ++k_tile) {
      raw.consumer_wait();
      barrier_wait(pieces.empty(), pieces.phase ^ 1);
      if (params.b.is_k_major)
        split_b_tile<true>(raw.buffer() + RawA::BYTES, pieces.buffer());
      else
        split_b_tile<false>(raw.buffer() + RawA::BYTES, pieces.buffer());
      fence_async_shared();
      barrier_arrive(pieces.full());
      barrier_arrive(raw.empty());
      raw.advance();
      pieces.advance();
    }
  });
}

// The first of a consumer thread's two rows in the tile. Even rows come before odd ones, so that
// half a warp reads K-major pairs from four rows whose swizzles keep them in different banks.
__device__ inline unsigned own_row() {
  const unsigned warp = threadIdx.x % CONSUMER_THREADS / 32;
  const unsigned row = fragment_first_row();
  return 16 * warp + row % 4 * 2 + row / 4;
}

// One K tile of A as wgmma takes it from registers.
struct FragmentsOfA {
  uint32_t words[PIECES][K_STEPS][4];

  template <bool IsKMajor>
  __device__ static void read(float (&values)[K_STEPS][4][2], uint32_t tile) {
#pragma unroll
    for (int step = 0; step < K_STEPS; ++step) {
#pragma unroll
      for (int i = 0; i < 4; ++i) {
        const unsigned k = 16 * step + 8 * (i / 2) + fragment_first_column();
        RawA::read<IsKMajor>(values[step][i], tile, own_row() + 8 * (i % 2), k);
      }
    }
  }

  __device__ FragmentsOfA(const RawStages& raw, bool is_k_major) {
    float values[K_STEPS][4][2];
    raw.consumer_wait();
    if (is_k_major)
      read<true>(values, raw.buffer());
    else
      read<false>(values, raw.buffer());
    barrier_arrive(raw.empty());
#pragma unroll
    for (int step = 0; step < K_STEPS; ++step) {
#pragma unroll
      for (int i = 0; i < 4; ++i) {
        const PiecePairs pairs = split(values[step][i][0], values[step][i][1]);
#pragma unroll
        for (int piece = 0; piece < PIECES; ++piece) words[piece][step][i] = pairs.words[piece];
      }
      // Or the splitting would sink to the wgmmas, into this consumer's turn.
#pragma unroll
      for (int piece = 0; piece < PIECES; ++piece) pin(words[piece][step]);
    }
  }
};

// The first chain has the five small products. If there are others, they share the largest's steps.
__device__ constexpr int chain_of(int order, int step) {
  return CHAINS == 1 || order > 0 ? 0 : 1 + step * (CHAINS - 1) / K_STEPS;
}

// Piece i of A times piece j of B is about 2^(-8 (i + j)) of the product.
__device__ inline void start_products(Sums (&fresh)[CHAINS], FragmentsOfA& a,
                                      uint32_t pieces_of_b) {
  constexpr WgmmaForm MMA{.a = Input::BF16};
  const uint64_t first_of_b = PieceTile::descriptor(pieces_of_b);
  bool accumulates[CHAINS] = {};
  wgmma_fence();
#pragma unroll
  for (int order = PIECES - 1; order >= 0; --order) {
#pragma unroll
    for (int i = 0; i <= order; ++i) {
      const uint64_t b = first_of_b + (order - i) * PieceTile::BYTES / 16;
#pragma unroll
      for (int step = 0; step < K_STEPS; ++step) {
        const int chain = chain_of(order, step);
        wgmma<MMA>(fresh[chain].values, a.words[i][step], b + step * PieceTile::K_STEP,
                   accumulates[chain]);
        accumulates[chain] = true;
      }
    }
  }
  wgmma_commit();
}

__device__ inline void add_products(Sums& sums, const Sums (&fresh)[CHAINS]) {
#pragma unroll
  for (int i = 0; i < Sums::COUNT; ++i) {
    float term = fresh[0][i];
#pragma unroll
    for (int chain = 1; chain < CHAINS; ++chain) term += fresh[chain][i];
    sums[i] += term;
  }
}

// Where a thread's first sum lies in the output.
struct Corner {
  int batch;
  int row;
  int column;
};

// Past a ragged edge it reads the nearest bias inside, so that no load waits for a branch.
__device__ inline void unscale_and_add_bias(Sums& sums, Corner corner, const Problem& problem) {
  if (problem.column_bias) {
#pragma unroll
    for (int j = 0; j < Sums::COUNT_IN_ROW; ++j) {
      const int column = corner.column + Sums::column(Sums::index(0, j));
      const float bias = problem.column_bias[min(column, problem.n - 1)];
#pragma unroll
      for (int half = 0; half < 2; ++half)
        sums.in_row(half, j) = result(sums.in_row(half, j), bias);
    }
    return;
  }
#pragma unroll
  for (int half = 0; half < 2; ++half) {
    const float bias = problem.bias_at(min(corner.row + 8 * half, problem.m - 1), 0);
#pragma unroll
    for (int j = 0; j < Sums::COUNT_IN_ROW; ++j)
      sums.in_row(half, j) = result(sums.in_row(half, j), bias);
  }
}

__device__ inline void store(const Sums& sums, Corner corner, const Params& params) {
  const int columns = params.problem.n - corner.column;
  const int64_t column_stride = params.destination.inner_stride;
#pragma unroll
  for (int half = 0; half < 2; ++half) {
    const int row = corner.row + 8 * half;
    if (row >= params.problem.m) continue;
    float* first = &params.destination.at(corner.batch, row, corner.column);
    if (params.stores_pairs) {
#pragma unroll
      for (int column = 0; column < TILE_N; column += 8) {
        const float* pair = sums.pair(half, column);
        if (column < columns) *reinterpret_cast<float2*>(first + column) = {pair[0], pair[1]};
      }
    } else {
#pragma unroll
      for (int j = 0; j < Sums::COUNT_IN_ROW; ++j) {
        const int column = Sums::column(Sums::index(half, j));
        if (column < columns) first[column * column_stride] = sums.in_row(half, j);
      }
    }
  }
}

// It reads back what this thread has stored, since a loop cannot index registers.
__device__ inline void mend_results(Corner corner, const Problem& problem) {
#pragma unroll 1
  for (int i = 0; i < Sums::COUNT; ++i) {
    const int row = corner.row + Sums::row(i);
    const int column = corner.column + Sums::column(i);
    if (row >= problem.m || column >= problem.n) continue;
    float& stored = problem.out.at(corner.batch, row, column);
    if (needs_fp64(stored)) stored = problem.result_in_fp64(corner.batch, row, column);
  }
}

__device__ inline void finish(Sums& sums, const Job& job, const Params& params) {
  const Corner corner{job.slice * params.problem.batches + job.tile.batch(),
                      job.tile.row + int(own_row()),
                      job.tile.column + int(fragment_first_column())};
  // Zero, or NaN if any sum is not finite.
  float witness = 0;
  if (params.slices == 1) {
#pragma unroll
    for (int i = 0; i < Sums::COUNT; ++i) witness = fmaf(sums[i], 0.f, witness);
    unscale_and_add_bias(sums, corner, params.problem);
  }
  store(sums, corner, params);
  if (needs_fp64(witness)) mend_results(corner, params.problem);
  __syncwarp();
}

// The named barrier at which a consumer waits for its turn at the tensor cores.
__device__ inline int turn_of(int consumer) { return 1 + consumer; }

__device__ inline void consume(const Params& params, int consumer) {
  RawStages raw;
  PieceStages pieces;
  if (consumer == 1) named_arrive(turn_of(0), CONSUMER_THREADS);
  for_each_job(params, [&](const Job& job) {
    Sums sums = {};
#pragma unroll 1
    for (int k_tile = job.first_k_tile; k_tile < job.end_k_tile; ++k_tile) {
      FragmentsOfA a(raw, params.a.is_k_major);
      Sums fresh[CHAINS];
      pieces.consumer_wait();
      named_sync(turn_of(consumer), CONSUMER_THREADS);
      start_products(fresh, a, pieces.buffer());
      named_arrive(turn_of(1 - consumer), CONSUMER_THREADS);
      wgmma_wait<0>();
#pragma unroll
      for (Sums& chain : fresh) pin(chain.values);
      barrier_arrive(pieces.empty());
      add_products(sums, fresh);
      raw.advance();
      pieces.advance();
    }
    finish(sums, job, params);
  });
  // It takes the turn that the other gave it last, so that no barrier is left half full.
  if (consumer == 0) named_sync(turn_of(0), CONSUMER_THREADS);
}

extern "C" __global__ void __launch_bounds__(THREADS, 1)
    gemm_pieces(const __grid_constant__ Params params) {
  constexpr int WARPS = THREADS / 32;
  const int warp = uniform_warp_index();
  if (threadIdx.x % 32 == 0) {
    if (warp == 0) {
      prefetch(params.a.map);
      prefetch(params.b.map);
    }
    RawStages::initialise(warp, WARPS);
    PieceStages::initialise(WARPS - 1 - warp, WARPS);
  }
  __syncthreads();
  grid_dependency_wait();
  grid_launch_dependents();

  const int warpgroup = warp / 4;
  if (warpgroup == 0) {
    shrink_registers<LOADER_REGISTERS>();
    if (warp == 0 && elect_one()) load(params);
  } else if (warpgroup == 1) {
    shrink_registers<SPLITTER_REGISTERS>();
    split_b(params);
  } else {
    grow_registers<CONSUMER_REGISTERS>();
    consume(params, warpgroup - 2);
  }
}
ROOFTILE_EXPORT_PARAMS(gemm_pieces);
