// The convolution for narrow groups and for few channels, where an implicit GEMM's K tiles would be
// mostly empty, and where loading a pixel again for each tap costs more than multiplying it.
//
// A block keeps the filters of a few groups, its slab, in shared memory. TMA brings it tiles of
// pixels with their halo, and ldmatrix reads each tap straight from there. K is counted in chunks
// of eight channels, and a table gives each chunk's place. So any width of 8n wastes nothing, and a
// sum has no term from outside its group and window.
//
// A tile is cut into tasks, which the warps take in turn without waiting for each other. A task is
// FRAGMENTS_M x 16 pixels by GROUPS x FRAGMENTS_N x 8 filters. If PAIRED, what is called a group
// here is two groups of four channels, which share a chunk.

#include <rooftile/pipeline.cuh>
#include <rooftile/tma.cuh>

#include "convolution.cuh"
#include "divisor.cuh"

// Of the consumers. One more warp is the producer.
constexpr int THREADS = 32 * WARPS;
constexpr int TASK_PIXELS = 16 * FRAGMENTS_M;
constexpr int TASK_CHUNKS = GROUPS * FRAGMENTS_N;
constexpr int MOST_STRIDE = 2;
constexpr int CONSUMERS_BARRIER = 1;
static_assert(TASK_CHUNKS <= 4, "each lane of a quad stores one chunk of a pixel");
static_assert(GROUPS == 1 || TASK_CHUNKS == 4, "the groups must fill 64 aligned bytes");

// One stage. With a stride of 2, the even and the odd columns are planes of their own, so that a
// tap's pixels are still neighbours. A plane's channels are in panels, each of which is a box of
// TMA's. Its pixels are swizzled or an odd count of chunks apart, which suits ldmatrix.
struct Halo {
  int height;
  int width;
  int panels;
  int panel_chunks;
  // Without and with the padding that aligns the next panel.
  int box_bytes;
  int panel_bytes;
  // The bits of an address that the swizzle changes.
  unsigned swizzle;
  ROOFTILE_MEMBERS(height, width, panels, panel_chunks, box_bytes, panel_bytes, swizzle)
};

// Offsets in shared memory, whose start has the stages.
struct SharedLayout {
  int stages;
  int stage_bytes;
  int filters;
  int filter_pitch;
  int table;
  int barriers;
  ROOFTILE_MEMBERS(stages, stage_bytes, filters, filter_pitch, table, barriers)
};

struct Params {
  // For each plane, its map and its column under the output's first.
  TensorMap x[MOST_STRIDE];
  int first_columns[MOST_STRIDE];
  Arrays arrays;
  int group_chunks;
  int group_filters;
  // A slab's groups, and the filters that its tasks read.
  Divisor slabs;
  int slab_groups;
  int slab_filters;
  // The blocks that share a slab's tiles, and an image's tiles along each axis.
  int slab_blocks;
  int tiles;
  Divisor tiles_across;
  Divisor tiles_down;
  // A tile of the output.
  Divisor columns;
  Divisor rows;
  int images;
  // A tile's tasks, those of them that have the same pixels, and those that also have one group.
  int tasks;
  Divisor slab_tasks;
  Divisor group_tasks;
  Halo halo;
  SharedLayout shared;
  ROOFTILE_MEMBERS(x, first_columns, arrays, group_chunks, group_filters, slabs, slab_groups,
                   slab_filters, slab_blocks, tiles, tiles_across, tiles_down, columns, rows,
                   images, tasks, slab_tasks, group_tasks, halo, shared)

  // Of K.
  __device__ int chunks() const { return arrays.conv.taps() * group_chunks; }

  // The arrivals that free a stage: every lane of a warp that has read it, or racecheck would see
  // no order in their reads, and one lane of each other warp.
  __device__ int releases() const { return WARPS + 31 * min(tasks, WARPS); }
};

// As Pipeline, for stages whose count and size only the launch knows.
struct Stages {
  const SharedLayout& layout;
  int stage = 0;
  int phase = 0;

  __device__ uint32_t buffer() const { return dynamic_shared() + stage * layout.stage_bytes; }
  __device__ uint32_t full() const { return dynamic_shared() + layout.barriers + 16 * stage; }
  __device__ uint32_t empty() const { return full() + 8; }
  __device__ void advance() {
    if (++stage == layout.stages) {
      stage = 0;
      phase ^= 1;
    }
  }
};

// Its first pixel in the output.
struct Tile {
  int image;
  int row;
  int column;

  __device__ Tile(const Params& params, int number) {
    const auto [band, across] = params.tiles_across.divide(number);
    const auto [stack, down] = params.tiles_down.divide(band);
    image = stack * params.images;
    row = down * params.rows.value;
    column = across * params.columns.value;
  }
};

template <typename T>
__device__ T* shared_at(int offset) {
  return static_cast<T*>(__cvta_shared_to_generic(dynamic_shared() + offset));
}

__device__ inline void produce(const Params& params, int first_tile, int first_group) {
  const Convolution& conv = params.arrays.conv;
  const Halo& halo = params.halo;
  Stages stages{params.shared};
#pragma unroll 1
  for (int number = first_tile; number < params.tiles; number += params.slab_blocks) {
    const Tile tile(params, number);
    const int top = tile.row * conv.stride_h - conv.padding_h;
    barrier_wait(stages.empty(), stages.phase ^ 1);
    barrier_expect(stages.full(), conv.stride_w * halo.panels * halo.box_bytes);
    uint32_t to = stages.buffer();
#pragma unroll 1
    for (int plane = 0; plane < conv.stride_w; ++plane) {
      const int left = tile.column + params.first_columns[plane];
#pragma unroll 1
      for (int panel = 0; panel < halo.panels; ++panel, to += halo.panel_bytes) {
        const int channel = 8 * (first_group * params.group_chunks + panel * halo.panel_chunks);
        tma_load(to, params.x[plane], {tile.image, top, left, channel}, stages.full());
      }
    }
    stages.advance();
  }
}

// A row for each filter. A PAIRED one has zeros for the other group's half of each chunk.
__device__ inline void load_filters(const Params& params, int first_filter) {
  const Arrays& arrays = params.arrays;
  const int chunks = params.chunks();
  const auto offset = [&](int row, int chunk) {
    return params.shared.filters + row * params.shared.filter_pitch + 16 * chunk;
  };
  // A ragged task's last rows repeat the last filter, and their results are dropped.
  const auto source = [&](int row, int chunk) {
    const int filter = min(first_filter + row, arrays.conv.filters - 1);
    return arrays.weight + (int64_t(filter) * chunks + chunk) * (PAIRED ? 4 : 8);
  };
  if constexpr (PAIRED) {
#pragma unroll 1
    for (unsigned i = threadIdx.x; i < params.slab_filters * chunks; i += THREADS) {
      const int row = i / chunks;
      const int chunk = i % chunks;
      const uint2 own = *reinterpret_cast<const uint2*>(source(row, chunk));
      *shared_at<uint4>(offset(row, chunk)) =
          row % 8 < 4 ? uint4{own.x, own.y, 0, 0} : uint4{0, 0, own.x, own.y};
    }
  } else {
#pragma unroll 1
    for (int row = threadIdx.x / 32; row < params.slab_filters; row += WARPS)
#pragma unroll 1
      for (int chunk = threadIdx.x % 32; chunk < chunks; chunk += 32)
        cp_async(dynamic_shared() + offset(row, chunk), source(row, chunk), true);
  }
  cp_async_commit();
}

// How far each chunk of K is from its window's first. The mainloop reads up to two past the last.
__device__ inline void fill_table(const Params& params) {
  const Convolution& conv = params.arrays.conv;
  const Halo& halo = params.halo;
#pragma unroll 1
  for (unsigned i = threadIdx.x; i < params.chunks() + 2; i += THREADS) {
    const unsigned k = min(i, params.chunks() - 1);
    const unsigned tap = k / params.group_chunks;
    const unsigned chunk = k % params.group_chunks;
    const unsigned down = tap / conv.filter_w * conv.dilation_h;
    const unsigned right = tap % conv.filter_w * conv.dilation_w;
    const unsigned panel = right % conv.stride_w * halo.panels + chunk / halo.panel_chunks;
    const unsigned pixel = down * halo.width + right / conv.stride_w;
    shared_at<uint32_t>(params.shared.table)[i] =
        panel * halo.panel_bytes + 16 * (pixel * halo.panel_chunks + chunk % halo.panel_chunks);
  }
}

// Word i of a quad's lane j becomes word j of its lane i.
__device__ inline void transpose_in_quads(Vector<uint32_t, 4>& words) {
#pragma unroll
  for (int bit = 1; bit < 4; bit *= 2) {
    const bool is_upper = threadIdx.x & bit;
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      if (i & bit) continue;
      uint32_t& low = words.at[i];
      uint32_t& high = words.at[i | bit];
      const uint32_t got = __shfl_xor_sync(~0u, is_upper ? low : high, bit);
      low = is_upper ? got : low;
      high = is_upper ? high : got;
    }
  }
}

struct Task {
  const Params& params;
  const int lane = threadIdx.x % 32;
  // The addresses of this lane's rows for ldmatrix, before the swizzle.
  uint32_t windows[FRAGMENTS_M];
  uint32_t filters;
  // This lane's one in each 32 of the pixels, as its number in the output, or -1 outside that.
  int pixels[FRAGMENTS_M / 2];
  int first_filter;
  int end_filter;
  // If PAIRED, each group of a pair has accumulators of its own, of which half are kept.
  float accumulators[FRAGMENTS_M][TASK_CHUNKS][1 + PAIRED][4] = {};

  __device__ Task(const Params& params, const Tile& tile, uint32_t stage, int first_group,
                  int number)
      : params(params) {
    const Convolution& conv = params.arrays.conv;
    const Halo& halo = params.halo;
    const auto [run, within] = params.slab_tasks.divide(number);
    const auto [set, part] = params.group_tasks.divide(within);
    const int group = set * GROUPS;
    const int filter = group * params.group_filters + part * 8 * FRAGMENTS_N;
    first_filter = first_group * params.group_filters + filter;
    end_filter = min((first_group + group + GROUPS) * params.group_filters, conv.filters);
    const int own_filter = filter + lane / 16 * 8 + lane % 8;
    filters = dynamic_shared() + params.shared.filters + own_filter * params.shared.filter_pitch +
              lane / 8 % 2 * 16;
#pragma unroll
    for (int i = 0; i < FRAGMENTS_M / 2; ++i) {
      const auto [line, column] = params.columns.divide(run * TASK_PIXELS + 32 * i + lane);
      const auto [image, row] = params.rows.divide(line);
      const bool is_in_tile = image < params.images;
      const bool is_in_output = tile.image + image < conv.batch && tile.row + row < conv.out_h &&
                                tile.column + column < conv.out_w;
      const unsigned out_row = unsigned(tile.image + image) * conv.out_h + tile.row + row;
      const int pixel = out_row * conv.out_w + tile.column + column;
      pixels[i] = is_in_tile && is_in_output ? pixel : -1;
      const int corner =
          is_in_tile ? (image * halo.height + row * conv.stride_h) * halo.width + column : 0;
      const uint32_t window =
          stage + 16 * (corner * halo.panel_chunks + group * params.group_chunks);
      windows[2 * i] = __shfl_sync(~0u, window, lane % 16);
      windows[2 * i + 1] = __shfl_sync(~0u, window, 16 + lane % 16);
    }
  }

  // Two chunks of K, or an odd last one beside zeros.
  template <bool IsWhole>
  __device__ void step(uint32_t offset) {
    uint32_t b[TASK_CHUNKS][2];
#pragma unroll
    for (int n = 0; n < TASK_CHUNKS; n += 2) {
      const uint32_t row = filters + 8 * n * params.shared.filter_pitch;
      if (n + 1 < TASK_CHUNKS)
        ldmatrix_x4(reinterpret_cast<uint32_t (&)[4]>(b[n]), row);
      else
        ldmatrix_x2(b[n], row);
    }
    filters += 32;
    uint32_t a[FRAGMENTS_M][GROUPS][4] = {};
#pragma unroll
    for (int m = 0; m < FRAGMENTS_M; ++m) {
      const uint32_t plain = windows[m] + offset;
      const uint32_t swizzled = plain ^ (plain >> 3 & params.halo.swizzle);
#pragma unroll
      for (int group = 0; group < GROUPS; ++group) {
        const uint32_t row = swizzled ^ 16 * FRAGMENTS_N * group;
        if (IsWhole)
          ldmatrix_x4(a[m][group], row);
        else
          ldmatrix_x2(reinterpret_cast<uint32_t (&)[2]>(a[m][group]), row);
      }
    }
#pragma unroll
    for (int m = 0; m < FRAGMENTS_M; ++m)
#pragma unroll
      for (int n = 0; n < TASK_CHUNKS; ++n)
        multiply(accumulators[m][n], a[m][n / FRAGMENTS_N], {b[n][0], IsWhole ? b[n][1] : 0});
  }

  // Whether this lane's channels of a chunk, and its filters, are of the second of a pair of
  // groups.
  __device__ bool has_second() const { return lane % 4 >= 2; }

  // The filters' zeros do not keep a pair of groups apart, since zero times NaN is NaN. So each
  // group gets a product of its own, with zeros in place of the other's channels.
  __device__ void multiply(float (&sums)[1 + PAIRED][4], const uint32_t (&a)[4],
                           const uint32_t (&b)[2]) const {
#pragma unroll
    for (int group = 0; group <= PAIRED; ++group) {
      const uint32_t kept = !PAIRED || group == has_second() ? ~0u : 0;
      MMA(sums[group], {a[0] & kept, a[1] & kept, a[2] & kept, a[3] & kept}, b);
    }
  }

  __device__ void convolve() {
    const uint32_t* table = shared_at<uint32_t>(params.shared.table) + lane / 16;
    uint32_t offset = *table;
#pragma unroll 1
    for (int steps = params.chunks() / 2; steps; --steps) {
      table += 2;
      const uint32_t next = *table;
      step<true>(offset);
      offset = next;
    }
    if (params.chunks() % 2) step<false>(offset);
  }

  // The two results in this lane of one fragment's upper or lower eight rows.
  __device__ uint32_t finish(const Operation& operation, int eighth, int n) const {
    const auto& sums = accumulators[eighth / 2][n];
    Vector<float, 2> values;
#pragma unroll
    for (int i = 0; i < 2; ++i) {
      const int at = eighth % 2 * 2 + i;
      const float sum = has_second() ? sums[PAIRED][at] : sums[0][at];
      values.at[i] = operation(sum, 0, first_filter + 8 * n + lane % 4 * 2 + i);
    }
    return __builtin_bit_cast(uint32_t, rounded<Output::OUTPUT>(values));
  }

  __device__ void store() const {
    const Arrays& arrays = params.arrays;
    const Operation operation = arrays.operation();
    Vector<uint32_t, 4> results[2 * FRAGMENTS_M] = {};
#pragma unroll
    for (int eighth = 0; eighth < 2 * FRAGMENTS_M; ++eighth)
#pragma unroll
      for (int n = 0; n < TASK_CHUNKS; ++n) results[eighth].at[n] = finish(operation, eighth, n);
#pragma unroll
    for (int eighth = 0; eighth < 2 * FRAGMENTS_M; ++eighth) {
      const int pixel = __shfl_sync(~0u, pixels[eighth / 4], eighth % 4 * 8 + lane / 4);
      Element* to = arrays.out + int64_t(pixel) * arrays.conv.filters + first_filter;
      const int count = pixel < 0 ? 0 : end_filter - first_filter;
      if constexpr (RAGGED)
        store_pairs(to, results[eighth], count);
      else
        store_chunks(to, results[eighth], count);
    }
  }

  // A quad stores the first `count` of a pixel's results, with a chunk for each lane.
  __device__ void store_chunks(Element* to, Vector<uint32_t, 4> words, int count) const {
    transpose_in_quads(words);
    const int filter = lane % 4 * 8;
    if (filter < min(count, 8 * TASK_CHUNKS))
      store_vector(reinterpret_cast<uint32_t*>(to + filter), words);
  }

  // The same where chunks are not aligned.
  __device__ void store_pairs(Element* to, const Vector<uint32_t, 4>& words, int count) const {
    const bool are_aligned = params.group_filters % 2 == 0;
#pragma unroll
    for (int n = 0; n < TASK_CHUNKS; ++n) {
      const int filter = 8 * n + lane % 4 * 2;
      const Packed<Element, 2> pair{words.at[n]};
      if (are_aligned && filter < count) *reinterpret_cast<uint32_t*>(to + filter) = words.at[n];
      if (!are_aligned && filter < count) to[filter] = pair[0];
      if (!are_aligned && filter + 1 < count) to[filter + 1] = pair[1];
    }
  }
};

__device__ inline void consume(const Params& params, int warp, int first_tile, int first_group) {
  const int first_filter = first_group * params.group_filters;
  load_filters(params, first_filter);
  if (warp == 0) params.arrays.operation().prefetch(0, first_filter, params.slab_filters);
  fill_table(params);
  cp_async_wait<0>();
  named_sync(CONSUMERS_BARRIER, THREADS);

  Stages stages{params.shared};
  int own = warp;
#pragma unroll 1
  for (int number = first_tile; number < params.tiles; number += params.slab_blocks) {
    const Tile tile(params, number);
    // A warp with no task in the tile waits too, or it could mistake a later phase for this one.
    barrier_wait(stages.full(), stages.phase);
    const bool has_task = own < params.tasks;
#pragma unroll 1
    for (; own < params.tasks; own += WARPS) {
      Task task(params, tile, stages.buffer(), first_group, own);
      task.convolve();
      task.store();
    }
    own -= params.tasks;
    __syncwarp();
    if (has_task || threadIdx.x % 32 == 0) barrier_arrive(stages.empty());
    stages.advance();
  }
}

// If RAGGED, a group's filters are no multiple of eight.
extern "C" __global__ void __launch_bounds__(THREADS + 32, 1)
    halo(const __grid_constant__ Params params) {
  const int warp = uniform_warp_index();
  // Neighbouring blocks have the same pixels, so that they share DRAM's pages and L2's lines.
  const auto [first_tile, slab] = params.slabs.divide(blockIdx.x);
  const int first_group = slab * params.slab_groups;
  if (threadIdx.x % 32 == 0) {
    if (warp < params.arrays.conv.stride_w) prefetch(params.x[warp]);
    for (Stages each{params.shared, warp}; each.stage < params.shared.stages;
         each.stage += WARPS + 1) {
      barrier_init(each.full(), 1);
      barrier_init(each.empty(), params.releases());
      fence_barrier_init();
    }
  }
  __syncwarp();
  __syncthreads();
  grid_dependency_wait();
  grid_launch_dependents();
  if (warp < WARPS)
    consume(params, warp, first_tile, first_group);
  else if (elect_one())
    produce(params, first_tile, first_group);
}
ROOFTILE_EXPORT_PARAMS(halo);
