// Forward attention with an online softmax, on mma.sync: the first step of the ladder.
//
// A block takes a tile of queries, 16 for each warp, and keeps them in registers. Blocks of K and V
// pass through two stages of shared memory, so the scores never reach global memory. Needs sm_80.

#include "../warp_gemms.cuh"
#include "query_tile.cuh"

constexpr int THREADS = 2 * TILE_M;
constexpr int BLOCK_BYTES = TILE_N * KEY_BYTES;
static_assert(4 * BLOCK_BYTES == SHARED_BYTES, "two stages of K and V");

struct MmaParams {
  TileOrder order;
  Attention attention;
  ROOFTILE_MEMBERS(order, attention)
};

extern "C" __global__ void __launch_bounds__(THREADS) attention_mma(const MmaParams params) {
  extern __shared__ __align__(128) uint8_t shared[];
  const Attention attention = params.attention;
  const TileOrder order = params.order.counted();
  order.fill_padding(attention, threadIdx.x / 32, THREADS / 32);
  if (blockIdx.x >= order.count()) return;
  const QueryTile tile = order.locate(attention, blockIdx.x);
  const Heads<const Element> operands[] = {attention.k, attention.v};
  const int head_sizes[] = {attention.head_size, attention.v_head_size};
  const auto stage = [](int block) { return shared_address(shared) + block % 2 * 2 * BLOCK_BYTES; };
  const auto start = [&](int block) {
    const int first = tile.start_of(block);
#pragma unroll
    for (int i = 0; i < 2; ++i)
      copy_keys<TILE_N, THREADS>(
          stage(block) + i * BLOCK_BYTES,
          operands[i].at(tile.batch, tile.first_key + first, tile.head / attention.group),
          operands[i].token_stride, {0, tile.keys - first}, head_sizes[i]);
    cp_async_commit();
  };

  start(0);
  const int row = threadIdx.x / 32 * 16 + fragment_first_row();
  WarpGemms warp;
#pragma unroll
  for (int half = 0; half < 2; ++half) {
    const int own_row = row + 8 * half;
    const Element* query =
        own_row < tile.rows ? attention.q.at(tile.batch, tile.token + own_row, tile.head) : nullptr;
    warp.load_query(half, query, attention.head_size);
  }
  Softmax softmax{attention.log2_unit()};
  const Visible visible = tile.visible(row, attention.window_keys());
#pragma unroll 1
  for (int block = 0; block < tile.blocks; ++block) {
    cp_async_wait<0>();
    __syncthreads();
    if (block + 1 < tile.blocks) start(block + 1);
    warp.attend<TILE_N>(stage(block), stage(block) + BLOCK_BYTES, softmax, [&](auto& scores) {
      apply_cap(attention, scores);
      tile.add_mask(attention, scores, row, tile.block(block));
      visible.mask(scores, tile.start_of(block));
    });
  }
  FiniteCheck check;
  tile.store(attention, row, softmax, warp.output, check);
  if (warp_needs_slow_path(check.failed())) tile.repair(attention, threadIdx.x / 32);
}
ROOFTILE_EXPORT_PARAMS(attention_mma);
