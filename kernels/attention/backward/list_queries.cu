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

extern "C" __global__ void __launch_bounds__(32 * MOST_WARPS)
    attention_list_queries(const __grid_constant__ ListQueriesParams params) {
  const Attention& attention = params.attention;
  const KeyOrder& order = params.order;
  grid_dependency_wait();
  grid_launch_dependents();
  const ListPlace place(order.lists);
  if (place.slot >= order.counted().slots) return;
  const KeyTile tile = order.in_slot(attention, place.batch, place.head, place.slot);
  const auto region_of = [&](int block) {
    const TokenRange queries = tile.queries_from(block);
    return Region{.batch = tile.batch,
                  .first_head = tile.kv_head * attention.group,
                  .heads = attention.group,
                  .queries = {queries.first, min(queries.end, queries.first + TILE_M)},
                  .keys = tile.own_keys()};
  };
  uint32_t* list = order.lists.of(place.batch, place.head, place.slot);
  params.lister.write(attention, list, tile.first_block, tile.end_block, false, region_of);
}
ROOFTILE_EXPORT_PARAMS(attention_list_queries);
