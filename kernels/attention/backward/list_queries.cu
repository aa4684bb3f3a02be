// Lists the blocks of queries that see each tile of keys through their mask, in any head of the
// group.

#include "../list_blocks.cuh"
#include "key_tile.cuh"

struct ListQueriesParams {
  BlockLister lister;
  KeyOrder order;
  Attention attention;
  ROOFTILE_MEMBERS(lister, order, attention)
};

extern "C" __global__ void __launch_bounds__(32 * MOST_SLABS)
    attention_list_queries(const __grid_constant__ ListQueriesParams params) {
  const Attention& attention = params.attention;
  const KeyOrder& order = params.order;
  grid_dependency_wait();
  grid_launch_dependents();
  const ListPlace place(order.lists);
  if (place.slot >= order.counted().slots) return place.write(order.lists, Block::HIDDEN);
  const KeyTile tile = order.in_slot(attention, place.batch, place.head, place.slot);
  if (place.block < tile.first_block || place.block >= tile.end_block)
    return place.write(order.lists, Block::HIDDEN);
  const TokenRange queries = tile.queries_from(place.block);
  const Region region{.batch = tile.batch,
                      .first_head = tile.kv_head * attention.group,
                      .heads = attention.group,
                      .queries = {queries.first, min(queries.end, queries.first + TILE_M)},
                      .keys = tile.own_keys()};
  place.write(order.lists, params.lister.entry_of(attention, region, place.block, false));
}
ROOFTILE_EXPORT_PARAMS(attention_list_queries);
