// Lists the blocks of keys that each tile of queries sees through its mask.

#include "../list_blocks.cuh"
#include "query_tile.cuh"

struct ListKeysParams {
  BlockLister lister;
  TileOrder order;
  Attention attention;
  ROOFTILE_MEMBERS(lister, order, attention)
};

extern "C" __global__ void __launch_bounds__(32 * MOST_WARPS)
    attention_list_keys(const __grid_constant__ ListKeysParams params) {
  const Attention& attention = params.attention;
  grid_dependency_wait();
  grid_launch_dependents();
  const TileOrder order = params.order.counted();
  const ListPlace place(order.lists);
  if (place.slot >= order.sections.slots) return;
  const QueryTile tile = order.in_slot(attention, place.batch, place.head, place.slot);
  const int first_whole = tile.whole_blocks(TILE_M - 64, attention.window_keys()).x;
  const int end_whole = tile.whole_blocks(0, attention.window_keys()).y;
  const auto region_of = [&](int block) {
    const int first = block * TILE_N;
    return Region{.batch = tile.batch,
                  .first_head = tile.head,
                  .heads = 1,
                  .queries = {tile.token, tile.token + tile.rows},
                  .keys = {tile.first_key + first, tile.first_key + min(tile.keys, first + TILE_N)},
                  .is_edge = block < first_whole || block >= end_whole};
  };
  uint32_t* list = order.lists.of(place.batch, place.head, place.slot);
  params.lister.write(attention, list, 0, tile.blocks, true, region_of);
}
ROOFTILE_EXPORT_PARAMS(attention_list_keys);
