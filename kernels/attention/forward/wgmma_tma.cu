// Forward attention on Hopper's asynchronous pair: TMA loads Q, K and V, and wgmma reads them in
// shared memory. The weights go from one GEMM to the next in registers.
//
// A block takes one tile of queries. Its first thread also starts the loads, a block ahead. So
// with one stage there may be only one block of keys.

#include "warpgroup_gemms.cuh"

static_assert(!RAGGED && !LISTED, "no kernel runs ahead of this one");

struct WgmmaTmaParams {
  Maps maps;
  TileOrder order;
  Attention attention;
  ROOFTILE_MEMBERS(maps, order, attention)
};

// Blocks of one warpgroup hide each other's latencies.
constexpr int BLOCKS_PER_SM = CONSUMERS == 1 ? 4 : 1;

extern "C" __global__ void __launch_bounds__(128 * CONSUMERS, BLOCKS_PER_SM)
    attention_wgmma_tma(const __grid_constant__ WgmmaTmaParams params) {
  const Attention attention = params.attention;
  const QueryTile tile = params.order.locate(attention, blockIdx.x);
  initialise_pipelines();
  KStages k_stages;
  VStages v_stages;
  const auto start = [&](int block) {
    if (threadIdx.x == 0 && block < tile.blocks) {
      load_block<HEAD_DIM>(k_stages, params.maps.k, tile, tile.head / attention.group, block);
      load_block<V_DIM>(v_stages, params.maps.v, tile, tile.head / attention.group, block);
    }
    __syncwarp();
  };
  if (threadIdx.x == 0) {
    QStage stage;
    stage.producer_acquire();
    load_queries(stage, params.maps.q, tile);
  }
  start(0);

  const int warp = uniform_warp_index();
  const int row = 16 * warp + fragment_first_row();
  const Visible visible = tile.visible(row, attention.window_keys());
  WarpgroupGemms gemms;
  Softmax softmax{attention.log2_unit()};
  OutputFragment output = {};
  const QStage q_stage;
  q_stage.consumer_wait();
  gemms.take_queries(q_stage, warp / 4);
#pragma unroll 1
  for (int block = 0; block < tile.blocks; ++block) {
    start(block + 1);
    gemms.attend(output, softmax, [&](auto& scores) {
      apply_cap(attention, scores);
      tile.add_mask(attention, scores, row, tile.block(block));
      visible.mask(scores, block * TILE_N);
    });
  }
  FiniteCheck check;
  tile.store(attention, row, softmax, output, check);
  if (warp_needs_slow_path(check.failed())) tile.repair(attention, warp);
}
ROOFTILE_EXPORT_PARAMS(attention_wgmma_tma);
