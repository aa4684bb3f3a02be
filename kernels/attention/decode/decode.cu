// Attention of a few queries, whose time is that of reading K and V once. Needs sm_80.
//
// The query heads of one KV head, for all the queries, are the rows of mma.sync's tile. A block
// takes 16 such rows and one split of the keys. Each warp takes steps of 16 keys, with
// a cp.async pipeline of its own, so that they meet only at the end. With several splits,
// combine.cu joins their results. If they are CLUSTERED, the first block of their cluster does.
//
// Nothing outside a sequence or its window is read, and no step that a mask wholly hides.
// PAGE_STEPS is the steps in a page: 0 with no pages, and -1 where the launch says how many.

#include "../warp_gemms.cuh"
#include "kv_cache.cuh"
#include "partial.cuh"

constexpr int STEP = 16;
constexpr int STEP_BYTES = STEP * KEY_BYTES;
constexpr int WARP_BYTES = STAGES * 2 * STEP_BYTES;
static_assert(WARPS * WARP_BYTES == SHARED_BYTES && 2 * 16 * 4 * PARTIAL_FLOATS <= WARP_BYTES,
              "a warp's result, and the block's, take the place of its pipeline");

// What a lane has looked up for one step.
struct StepPlace {
  int page;
  bool is_hidden;
};

// Of the keys.
__device__ inline unsigned own_split() { return CLUSTERED ? cluster_rank() : blockIdx.y; }

// It needs no wait for the kernel before, since L2 is coherent. Padding only makes it useless.
__device__ inline void prefetch_step(const Attention& attention, int batch, int kv_head, int step) {
  const int key = step * STEP + threadIdx.x % STEP;
  const bool is_value = threadIdx.x % 32 >= STEP;
  if (key >= attention.keys) return;
  const Element* head =
      is_value ? attention.v.at(batch, key, kv_head) : attention.k.at(batch, key, kv_head);
  const int size = is_value ? attention.v_head_size : attention.head_size;
#pragma unroll
  for (int column = 0; column < HEAD_DIM; column += 64)
    if (column < size) prefetch_l2(head + column);
}

extern "C" __global__ void __launch_bounds__(32 * WARPS)
    attention_decode(const DecodeParams params) {
  extern __shared__ __align__(128) uint8_t shared[];
  const Attention attention = params.attention;
  const KvCache cache = params.cache;
  const int queries = attention.queries;
  const int heads = attention.heads;
  const int group = attention.group;
  const Heads<const Element> operands[] = {attention.k, attention.v};
  const int head_sizes[] = {attention.head_size, attention.v_head_size};
  const unsigned kv_head_in_batch = CLUSTERED ? blockIdx.x / params.splits : blockIdx.x;
  const int kv_head = kv_head_in_batch % (heads / group);
  const int batch = kv_head_in_batch / (heads / group);
  const int first_row = 16 * blockIdx.z;
  const int rows = min(16, queries * group - first_row);
  const int warp = threadIdx.x / 32;
  const int lane = threadIdx.x % 32;
  const auto token_of = [&](int row) { return (first_row + row) / group; };
  const auto head_of = [&](int row) { return kv_head * group + (first_row + row) % group; };
  if (CLUSTERED) {
    prefetch_step(attention, batch, kv_head, own_split() * WARPS + warp);
    // These are chiefly for their addresses, whose misses in the constant cache then cost nothing.
    prefetch_l2(attention.q.at(batch, token_of(0), head_of(0)));
    prefetch_l2(attention.out.at(batch, token_of(0), head_of(0)));
  }
  grid_dependency_wait();
  grid_launch_dependents();

  // It is refused only once the first copies have started. A branch ahead of those would put their
  // misses in the constant cache after this load, and not beside it.
  const Sequence given = cache.sequence(attention, batch);
  const Sequence sequence = KvCache::clamped(attention, given);
  const TokenRange seen{KvCache::seen(attention, sequence, 0).first,
                        max(0, KvCache::seen(attention, sequence, queries - 1).end)};
  const auto line_of = [&](int row) {
    row = min(row, rows - 1);
    return MaskLine::of_query(attention, sequence, head_of(row), token_of(row));
  };
  const auto is_hidden = [&](int64_t step) {
    if (attention.mask.type == NO_VALUES || step * STEP >= seen.end) return false;
    const bool rows_differ = attention.mask.query_stride || attention.mask.head_stride;
    bool is_seen = false;
#pragma unroll 1
    for (int row = 0; row < (rows_differ ? rows : 1) && !is_seen; ++row)
#pragma unroll
      for (int key = 0; key < STEP; ++key) is_seen |= !line_of(row).hides(step * STEP + key);
    return !is_seen;
  };

  // The warps of all the splits take steps in turn, so a warp's pages do not depend on the length.
  // Each lane looks up one of them, a round of 32 ahead, so that no copy waits for that load.
  const int first = seen.first / STEP + own_split() * WARPS + warp;
  const int stride = params.splits * WARPS;
  const unsigned page_steps =
      PAGE_STEPS < 0 ? unsigned(cache.page_tokens) / STEP : max(PAGE_STEPS, 1);
  const auto look_up = [&](int first_turn) {
    const int64_t step = first + int64_t(first_turn + lane) * stride;
    const int64_t entry = step / page_steps;
    return StepPlace{.page = PAGE_STEPS && entry < cache.table_pitch ? cache.page(batch, entry) : 0,
                     .is_hidden = MASK && is_hidden(step)};
  };
  StepPlace own_place = look_up(0);
  StepPlace next_place = look_up(32);
  int turn = 0;
  const int end = WINDOW && seen.first >= seen.end ? 0 : (seen.end + STEP - 1) / STEP;
  const uint32_t base = shared_address(shared) + warp * WARP_BYTES;
  const auto after = [&](uint32_t stage) {
    return stage + 2 * STEP_BYTES == base + WARP_BYTES ? base : stage + 2 * STEP_BYTES;
  };
  const auto start_next = [&](uint32_t stage) {
    const int step = first + turn * stride;
    const int page = PAGE_STEPS ? __shfl_sync(~0u, own_place.page, turn % 32) : batch;
    const bool is_skipped = MASK && __shfl_sync(~0u, own_place.is_hidden, turn % 32);
    const bool is_read = !is_skipped && (!PAGE_STEPS || cache.has(page));
    const TokenRange valid{seen.first - step * STEP, is_read ? seen.end - step * STEP : 0};
    ++turn;
    if (turn % 32 == 0) {
      own_place = next_place;
      next_place = look_up(turn + 32);
    }
    if (step < end)
#pragma unroll
      for (int i = 0; i < 2; ++i)
        copy_keys<STEP, 32>(
            stage + i * STEP_BYTES,
            operands[i].at(page, (PAGE_STEPS ? step % page_steps : step) * STEP, kv_head),
            operands[i].token_stride, valid, head_sizes[i]);
    cp_async_commit();
    if (PAGE_STEPS && step < end) cache.check_page(page);
  };

#pragma unroll
  for (int i = 0; i < STAGES - 1; ++i) start_next(base + i * 2 * STEP_BYTES);
  WarpGemms gemms;
  Visible visible;
#pragma unroll
  for (int half = 0; half < 2; ++half) {
    const int row = lane / 4 + 8 * half;
    gemms.load_query(half,
                     row < rows ? attention.q.at(batch, token_of(row), head_of(row)) : nullptr,
                     attention.head_size);
    const TokenRange own = KvCache::seen(attention, sequence, token_of(row));
    visible.before[half] = own.first - 1;
    visible.last[half] = min(seen.end, own.end) - 1;
  }
  KvCache::check(attention, given);
  Softmax softmax{attention.log2_unit()};
  const MaskLine lines[] = {line_of(lane / 4), line_of(lane / 4 + 8)};
  uint32_t read = base;
  uint32_t free = base + WARP_BYTES - 2 * STEP_BYTES;
#pragma unroll 1
  for (int step = first; step < end; step += stride) {
    __syncwarp();
    start_next(free);
    cp_async_wait<STAGES - 1>();
    __syncwarp();
    gemms.attend<STEP>(read, read + STEP_BYTES, softmax, [&](auto& scores) {
      apply_cap(attention, scores);
      if (MASK) add_lines(attention, scores, lines, step * STEP, false);
      visible.mask(scores, step * STEP);
    });
    free = read;
    read = after(read);
  }

  const auto result = [&](int of_warp, int row) {
    return reinterpret_cast<float*>(shared + of_warp * WARP_BYTES) + row * PARTIAL_FLOATS;
  };
  __syncwarp();
#pragma unroll
  for (int half = 0; half < 2; ++half) {
    float* own = result(warp, lane / 4 + 8 * half);
    const float unit = softmax.unit(half);
    const float sum = softmax.total(half) * unit;
#pragma unroll
    for (int j = 0; j < OutputFragment::COUNT_IN_ROW; ++j) {
      const int i = OutputFragment::index(half, j);
      own[OutputFragment::column(i) + lane % 4 * 2] = gemms.output[i] * unit;
    }
    if (lane % 4 == 0) {
      own[HEAD_DIM] = softmax.largest[half];
      own[HEAD_DIM + 1] = sum;
    }
  }
  __syncthreads();
  bool needs_slow_path = false;
#pragma unroll 1
  for (int index = threadIdx.x; index < rows * (HEAD_DIM / 4); index += 32 * WARPS) {
    const int row = index / (HEAD_DIM / 4);
    const int column = index % (HEAD_DIM / 4) * 4;
    Partial whole = Partial::read(result(0, row), column);
#pragma unroll
    for (int other = 1; other < WARPS; ++other)
      whole.join(Partial::read(result(other, row), column), softmax.log2_scale);
    const int64_t place = (int64_t(batch) * queries + token_of(row)) * heads + head_of(row);
    if (CLUSTERED)
      whole.write(result(0, 16 + row), column);
    else if (gridDim.y == 1)
      needs_slow_path |= whole.finish(attention, batch, token_of(row), head_of(row), column);
    else
      whole.write(params.partials + (place * gridDim.y + blockIdx.y) * PARTIAL_FLOATS, column);
  }
  if constexpr (CLUSTERED) {
    cluster_publish();
    cluster_wait();
#pragma unroll 1
    for (int index = threadIdx.x; own_split() == 0 && index < rows * (HEAD_DIM / 4);
         index += 32 * WARPS) {
      const int row = index / (HEAD_DIM / 4);
      const int column = index % (HEAD_DIM / 4) * 4;
      Partial whole =
          Partial::of_cluster(params.splits, result(0, 16 + row), column, softmax.log2_scale);
      needs_slow_path |= whole.finish(attention, batch, token_of(row), head_of(row), column);
    }
    // A block must outlive the reads of its shared memory.
    cluster_arrive();
    cluster_wait();
  }
  if (gridDim.y > 1 || !__syncthreads_or(needs_slow_path)) return;
#pragma unroll 1
  for (int row = warp; row < rows; row += WARPS)
    cache.repair(attention, batch, token_of(row), head_of(row));
}
ROOFTILE_EXPORT_PARAMS(attention_decode);
