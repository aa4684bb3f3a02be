// The configuration that the mainloop, its loader, the epilogue and the tile schedulers share.
//
// A block makes tile_m x tile_n tiles of C = A x B from K tiles that are 128 bytes deep, with a
// consumer warpgroup for each 64 rows. In a cluster of two, the blocks' tiles lie one above the
// other and share their tile of B.
#pragma once

#include <rooftile/element.cuh>
#include <rooftile/pipeline.cuh>
#include <rooftile/shared_tile.cuh>

namespace rooftile {

// The operand, if any, that no kernel which may still be running writes. In a dependent launch, its
// first K tiles are loaded before the wait.
enum class Constant { NEITHER, A, B };

struct GemmConfig {
  Input input;
  Output output;
  int tile_m;
  int tile_n;
  int stages;
  // The launch's dynamic shared memory.
  int shared_bytes;
  int cluster = 1;
  SmemMajor a_major = SmemMajor::K;
  SmemMajor b_major = SmemMajor::K;
  // Tiles are BatchTileCoords, and C's map has the batch's axis first.
  bool batched = false;
  // FP8 is summed afresh in each K tile, and added to FP32 accumulators.
  bool fp32_accumulate = false;
  // For split_k_gemm.cuh, whose tiles need no staging buffers and may have any width.
  bool split_k = false;

  // The rest is for persistent_gemm.cuh.
  // B's rows are gates and values in turn (see `gate_group`), so C is half as wide as the tiles.
  bool gated = false;
  // It is a dependent launch, and lets the next start once its own wait is over.
  bool dependent = false;
  // A block makes only one tile, and the code for more is left out.
  bool one_tile = false;
  // The two consumers end each tile at different times.
  bool staggered = false;
  // With stream-K, the K tiles by which each part of a split tile outlasts the one before; else 0.
  int split_stagger = 0;
  // The boxes of a finished tile that wait in registers.
  int held_boxes = 1;

  // For a kernel of its own: what A takes of a stage, if it is not a dense tile.
  int packed_a_bytes = 0;

  // The loader then needs MatrixLoader's `load_constant` and `load_other` too.
  Constant constant = Constant::NEITHER;

  // In a gated GEMM, a tile has this many gates and then as many values, over and over.
  int gate_group = GATE_GROUP;
};

// The named barriers of the kernels on this mainloop.
struct GemmBarrier {
  // The whole block, once its mbarriers are initialised.
  static constexpr int OPENING = 0;
  // Both consumers of a persistent kernel, when the second may go on.
  static constexpr int STAGGER = 1;
  // All the consumers of a split-K kernel, which has no stagger.
  static constexpr int ALL_CONSUMERS = 1;

  // The four warps of one consumer.
  __device__ static int of_consumer(int consumer) { return 2 + consumer; }
};

// Where a block's tile starts in C, and whether its cluster multicasts B.
struct TileCoord {
  int row;
  int column;
  bool shares_b = false;

  __device__ int batch() const { return 0; }
  __device__ TileCoord from_column(int first) const { return {row, first}; }
};

// The same in one matrix of a batch.
struct BatchTileCoord : TileCoord {
  int matrix;

  __device__ int batch() const { return matrix; }
  __device__ BatchTileCoord from_column(int first) const { return {{row, first}, matrix}; }
};

// What follows from a configuration. Shared memory holds the stages, each A and then B; the
// epilogue's staging buffers; and the barriers.
template <GemmConfig C>
struct GemmLayout {
  using A = SharedTile<C.input, C.tile_m, C.a_major>;
  using B = SharedTile<C.input, C.tile_n, C.b_major>;
  using Tile = std::conditional_t<C.batched, BatchTileCoord, TileCoord>;
  using Accumulators = std::conditional_t<is_integer(C.input), int, float>[C.tile_n / 2];

  static constexpr int TILE_K = A::TILE_K;
  static constexpr int CONSUMERS = C.tile_m / 64;
  static constexpr int WARPS = 4 * CONSUMERS;
  static constexpr int B_OFFSET = C.packed_a_bytes ? C.packed_a_bytes : A::BYTES;
  static constexpr int STAGE_BYTES = B_OFFSET + B::BYTES;
  static constexpr int STAGING_OFFSET = C.stages * STAGE_BYTES;
  // C leaves in TMA boxes of 16 rows by 128 bytes. Each warp fills one while TMA reads its other.
  static constexpr int BOX_BYTES = 16 * 128;
  static constexpr int BOX_N = 128 / bytes_of(C.output);
  // Columns of the tile for each column of C.
  static constexpr int SPREAD = C.gated ? 2 : 1;
  static constexpr int WIDTH = C.tile_n / SPREAD;
  static constexpr int BOXES = (WIDTH + BOX_N - 1) / BOX_N;
  static constexpr int BARRIER_OFFSET = STAGING_OFFSET + (C.split_k ? 0 : WARPS * 2 * BOX_BYTES);
  static constexpr PipelineConfig PIPELINE{.stages = C.stages,
                                           .stage_bytes = STAGE_BYTES,
                                           .barrier_offset = BARRIER_OFFSET,
                                           .consumers = CONSUMERS,
                                           .cluster = C.cluster,
                                           .alone = C.split_k};
  using Stages = Pipeline<PIPELINE>;

  static_assert(C.tile_m % 64 == 0 && CONSUMERS <= (C.split_k ? 4 : 2),
                "registers allow no more consumers");
  static_assert(C.split_k || (WIDTH >= BOX_N && WIDTH % 8 == 0), "a tile must hold a box");
  static_assert(!C.split_stagger || WIDTH % BOX_N == 0, "boxes that add must not overlap");
  static_assert(C.cluster <= 2, "B is multicast to the whole cluster or not at all");
  static_assert(BARRIER_OFFSET + Stages::BARRIER_BYTES <= C.shared_bytes, "shared memory is short");

  // In a tile that is not whole boxes wide, the last overlaps the one before.
  __device__ static constexpr int box_column(int box) {
    return WIDTH % BOX_N && box == BOXES - 1 ? WIDTH - BOX_N : box * BOX_N;
  }

  __device__ static int k_tiles(int k) { return (k + TILE_K - 1) / TILE_K; }

  __device__ static void sync_cluster() {
    if (C.cluster == 1) return __syncthreads();
    cluster_arrive();
    cluster_wait();
  }

  // Warps 0 to WARPS - 1 call this first. Each part fetches its TMA descriptors meanwhile.
  __device__ static void initialise(int warp, const auto&... parts) {
    if (threadIdx.x % 32 == 0) {
      if (warp == 0) (parts.prefetch_descriptors(), ...);
      Stages::initialise(warp, WARPS);
    }
    __syncwarp();
  }

  // The same for every thread of the block, with the barrier that must follow.
  __device__ static void initialise_and_sync(const auto&... parts) {
    if (uniform_warp_index() < WARPS) initialise(uniform_warp_index(), parts...);
    sync_cluster();
  }
};

}  // namespace rooftile
