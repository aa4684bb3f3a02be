// Takes the hidden blocks out of the lists that list_blocks.cuh wrote, and counts the rest. A
// thread block is one warp, and takes one list.

#include "mask.cuh"

struct CloseListsParams {
  BlockLists lists;
  // Whether a tile that sees nothing still lists its first block.
  int needs_one;
  ROOFTILE_MEMBERS(lists, needs_one)
};

extern "C" __global__ void __launch_bounds__(32)
    attention_close_lists(const CloseListsParams params) {
  uint32_t* list = params.lists.first + int64_t(blockIdx.x) * params.lists.pitch;
  const int lane = threadIdx.x;
  grid_dependency_wait();
  grid_launch_dependents();
  int count = 0;
#pragma unroll 1
  for (int first = 1; first < params.lists.pitch; first += 32) {
    const uint32_t entry = first + lane < params.lists.pitch ? list[first + lane] : Block::HIDDEN;
    // An entry moves to a place that another lane has just read.
    __syncwarp();
    const unsigned kept = __ballot_sync(~0u, entry != Block::HIDDEN);
    const unsigned earlier_lanes = (1u << lane) - 1;
    if (entry != Block::HIDDEN) list[1 + count + __popc(kept & earlier_lanes)] = entry;
    count += __popc(kept);
  }
  if (lane > 0) return;
  if (params.needs_one && count == 0) list[++count] = Block::HAS_VALUES | Block::IS_EDGE;
  list[0] = count;
}
ROOFTILE_EXPORT_PARAMS(attention_close_lists);
