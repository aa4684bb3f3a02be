// Lists the blocks of keys that each tile of queries sees through its mask.

#include "../list_blocks.cuh"
#include "query_tile.cuh"

struct ListKeysParams {
  BlockLister lister;
  TileOrder order;
  Attention attention;
  ROOFTILE_MEMBERS(lister, order, attention)
};

extern "C" __global__ void __launch_bounds__(32 * MOST_SLABS)
    attention_list_keys(const __grid_constant__ ListKeysParams params) {
  const Attention& attention = params.attention;
  grid_dependency_wait();
  grid_launch_dependents();
  const TileOrder order = params.order.counted();
  const ListPlace place(order.lists);
  if (place.slot >= order.sections.slots) return place.write(order.lists, Block::HIDDEN);
  const QueryTile tile = order.in_slot(attention, place.batch, place.head, place.slot);
  if (place.block >= tile.blocks) return place.write(order.lists, Block::HIDDEN);
  const int first_whole = tile.whole_blocks(TILE_M - 64, attention.window_keys()).x;
  const int end_whole = tile.whole_blocks(0, attention.window_keys()).y;
  const int first = place.block * TILE_N;
  const Region region{
      .batch = tile.batch,
      .first_head = tile.head,
      .heads = 1,
      .queries = {tile.token, tile.token + tile.rows},
      .keys = {tile.first_key + first, tile.first_key + min(tile.keys, first + TILE_N)},
      .is_edge = place.block < first_whole || place.block >= end_whole};
  // A tile that sees nothing still takes its first block.
  place.write(order.lists,
              params.lister.entry_of(attention, region, place.block, place.block == 0));
}
ROOFTILE_EXPORT_PARAMS(attention_list_keys);
