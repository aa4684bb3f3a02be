// A linear layer on a few tokens, with the RMSNorm before it and the bias, gate or residual after
// it.
//
// Its time is that of reading the weights, so it keeps DRAM busy across the boundary between two
// launches. If the weights are constant, a block fills its stages with them while the kernel before
// is still running. It lets the next kernel's blocks start in the same way.
//
// A tile is 16 rows of the weights, which are mma.sync's A, and the tokens are its B. A stage is
// STEP elements of K, of which each consumer warp takes a panel of 64. GROUPS counts the tokens in
// eights.

#include <rooftile/fragment.cuh>
#include <rooftile/fusion.cuh>
#include <rooftile/grid.cuh>
#include <rooftile/pipeline.cuh>
#include <rooftile/tma.cuh>

using namespace rooftile;
using Element = ElementOf<Output::DTYPE>;

constexpr int WARPS = 8;
constexpr int STEP = 64 * WARPS;
constexpr int ROW_BYTES = STEP * sizeof(Element);
constexpr int TILE_ROWS = 16;
// Each half of a tile is a box of its own, so the halves can come from two matrices.
constexpr int HALF_ROWS = 8;
constexpr int MOST_MATRICES = 3;
constexpr int CONSUMERS_BARRIER = 1;

struct GemvParams {
  // The maps are (panel, row, 64).
  TensorMap weights[MOST_MATRICES];
  TensorMap x_map;
  TensorMap norm_map;
  // The output's column at which each matrix starts. An absent one starts past every tile.
  int first_columns[MOST_MATRICES];
  int tokens;
  int columns;
  int depth;
  int tiles;
  int stages;
  // The steps that L2 is ahead of shared memory.
  int lookahead;
  // The next kernel may start once only so many steps are still to be fetched from DRAM.
  int handover;
  // Unless it is NONE, the first matrix's columns go through it, and multiply the second's.
  Activation gate;
  // If NORMED: the warps that add one token's squares, and what is added to the norm's weight.
  int parts;
  float eps;
  float offset;
  const Element* x;
  int64_t x_pitch;
  // Each of these three kinds may be null.
  const Element* biases[MOST_MATRICES];
  const Element* residual;
  int64_t residual_pitch;
  Element* out;
  int64_t out_pitch;
  ROOFTILE_MEMBERS(weights, x_map, norm_map, first_columns, tokens, columns, depth, tiles, stages,
                   lookahead, handover, gate, parts, eps, offset, x, x_pitch, biases, residual,
                   residual_pitch, out, out_pitch)

  __device__ bool is_gated() const { return gate != Activation::NONE; }
  __device__ int steps() const { return (depth + STEP - 1) / STEP; }
  __device__ int matrix_of(int column) const {
    return (column >= first_columns[1]) + (column >= first_columns[2]);
  }
};

// A position in the ring of stages. A stage has the weights, the tokens and the norm's weight. The
// consumers' sums follow the stages, and then the barriers. kernels.py counts the same bytes.
class Stages {
 public:
  __device__ explicit Stages(const GemvParams& params)
      : count_(params.stages), tokens_(params.tokens) {
    bytes = (TILE_ROWS + params.tokens + NORMED) * ROW_BYTES;
    barriers_ = base_ + count_ * bytes + 4 * (sums() + 8 * GROUPS);
  }

  int bytes;
  int phase = 0;

  __device__ uint32_t weights() const { return base_ + stage_ * bytes; }
  __device__ uint32_t x() const { return weights() + TILE_ROWS * ROW_BYTES; }
  __device__ uint32_t norm() const { return x() + tokens_ * ROW_BYTES; }
  __device__ uint32_t full() const { return barriers_ + 16 * stage_; }
  __device__ uint32_t empty() const { return full() + 8; }

  // One warp's sums for a token and a row. Two tiles take turns.
  __device__ float& sum(int turn, int warp, int token, int row) const {
    return floats()[((turn * WARPS + warp) * tokens_ + token) * TILE_ROWS + row];
  }
  __device__ float& squares(int share) const { return floats()[sums() + share]; }

  __device__ void advance() {
    if (++stage_ == count_) {
      stage_ = 0;
      phase ^= 1;
    }
  }

  __device__ void initialise(int stage) {
    stage_ = stage;
    barrier_init(full(), 1);
    barrier_init(empty(), 32 * WARPS);
    fence_barrier_init();
  }

 private:
  __device__ int sums() const { return 2 * WARPS * tokens_ * TILE_ROWS; }
  __device__ float* floats() const {
    return static_cast<float*>(__cvta_shared_to_generic(base_ + count_ * bytes));
  }

  int count_;
  int tokens_;
  uint32_t base_ = dynamic_shared();
  uint32_t barriers_;
  int stage_ = 0;
};

// Walks a block's steps: all of a tile's, and then those of its next tile.
struct Cursor {
  const GemvParams& params;
  int tile = blockIdx.x;
  int panel = 0;

  __device__ void advance() {
    panel += WARPS;
    if (64 * panel >= params.depth) {
      panel = 0;
      tile += gridDim.x;
    }
  }

  // Calls `take` with each half's number, map and corner.
  __device__ void each_half(auto take) const {
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const int column = (params.is_gated() ? tile : 2 * tile + half) * HALF_ROWS;
      const int matrix = params.is_gated() ? half : params.matrix_of(column);
      const int row = params.is_gated() ? column : column - params.first_columns[matrix];
      const int corner[] = {panel, row, 0};
      take(half, params.weights[matrix], corner);
    }
  }

  __device__ void load_weights(const Stages& stages) const {
    barrier_expect(stages.full(), stages.bytes);
    each_half([&](int half, const TensorMap& map, const int (&corner)[3]) {
      tma_load(stages.weights() + half * HALF_ROWS * ROW_BYTES, map, corner, stages.full());
    });
    if (NORMED) tma_load(stages.norm(), params.norm_map, {panel, 0, 0}, stages.full());
  }

  __device__ void load_x(const Stages& stages) const {
    tma_load(stages.x(), params.x_map, {panel, 0, 0}, stages.full());
  }

  __device__ void prefetch_weights() const {
    each_half([](int, const TensorMap& map, const int (&corner)[3]) { tma_prefetch(map, corner); });
  }
};

__device__ inline void produce(const GemvParams& params) {
  const int own_tiles = (params.tiles - blockIdx.x + gridDim.x - 1) / gridDim.x;
  const int count = own_tiles * params.steps();
  const int first_steps = min(count, params.stages);
  Stages stages(params);
  Cursor loads{params};
  prefetch(params.x_map);
#pragma unroll 1
  for (int step = 0; step < first_steps; ++step) {
    loads.load_weights(stages);
    loads.advance();
    stages.advance();
  }
  Cursor prefetches = loads;
  int fetched = first_steps;
  const auto fetch_up_to = [&](int end) {
#pragma unroll 1
    for (; fetched < min(count, end); ++fetched) {
      if (params.lookahead) prefetches.prefetch_weights();
      prefetches.advance();
    }
    if (count - fetched <= params.handover) grid_launch_dependents();
  };
  fetch_up_to(first_steps + params.lookahead);

  grid_dependency_wait();
  Stages first_stages(params);
  Cursor first_loads{params};
#pragma unroll 1
  for (int step = 0; step < first_steps; ++step) {
    first_loads.load_x(first_stages);
    first_loads.advance();
    first_stages.advance();
  }
#pragma unroll 1
  for (int step = first_steps; step < count; ++step) {
    barrier_wait(stages.empty(), stages.phase ^ 1);
    loads.load_weights(stages);
    loads.load_x(stages);
    loads.advance();
    stages.advance();
    fetch_up_to(step + 1 + params.lookahead);
  }
}

// Where a lane's row for ldmatrix_x4 lies in a box of `rows` rows by WARPS panels that TMA has
// swizzled. `vector` counts the panel's eight vectors of 16 bytes, and so changes by XOR.
__device__ inline uint32_t offset_in_box(int rows, int panel, int row, int vector) {
  const int line = panel * rows + row;
  // Opaque, or each step would work it out again.
  return __shfl_sync(~0u, line * 128 + (vector ^ line % 8) * 16, threadIdx.x % 32);
}

// A norm's rstd, split so that the tokens' share of it takes no rounding. That share keeps their
// products with the norm's weight within FP16's range. The rest multiplies the sums.
struct Rstd {
  float whole;

  __device__ float power_of_two() const {
    return __uint_as_float(__float_as_uint(fminf(fmaxf(whole, 0x1p-14f), 0x1p15f)) & 0xFF800000);
  }
  __device__ float rest() const { return __fdividef(whole, power_of_two()); }
};

class Consumer {
 public:
  __device__ Consumer(const GemvParams& params, int warp)
      : params_(params), stages_(params), warp_(warp) {
    const int lane = threadIdx.x % 32;
    weights_offset_ =
        lane / 8 % 2 * HALF_ROWS * ROW_BYTES + offset_in_box(HALF_ROWS, warp, lane % 8, lane / 16);
    norm_offset_ = offset_in_box(1, warp, 0, lane / 8);
    for (int group = 0; group < GROUPS; ++group)
      x_offsets_[group] =
          offset_in_box(params.tokens, warp, token_at(8 * group + lane % 8), lane / 8);
  }

  __device__ void run() {
    grid_dependency_wait();
    float factor = 1.f;
    if (NORMED) {
      add_squares();
      factor = rstd_of(token_at(threadIdx.x / TILE_ROWS)).rest();
      for (int group = 0; group < GROUPS; ++group)
        scales_[group] =
            pair_of(rstd_of(token_at(8 * group + fragment_first_row())).power_of_two());
    }
    const int steps = params_.steps();
    int turn = 0;
#pragma unroll 1
    for (int tile = blockIdx.x; tile < params_.tiles; tile += gridDim.x) {
      const Place place = place_in(tile);
      // Loaded now, so that the epilogue does not wait for them.
      const Addends addends = addends_at(place);
      AccumulatorFragment<8 * GROUPS> sums = {};
#pragma unroll 1
      for (int step = 0; step < steps; ++step) add_step(sums);
      share(sums, turn);
      if (place.is_stored) store(place, factor, addends, turn);
      turn ^= 1;
    }
  }

 private:
  using Pair = std::conditional_t<Output::DTYPE == Output::F16, __half2, __nv_bfloat162>;

  struct Addends {
    Element bias = 0.f;
    Element residual = 0.f;
  };

  // The element of a tile's output that this thread stores, if any.
  struct Place {
    int token;
    int row;
    int column;
    bool is_stored;
  };

  __device__ Place place_in(int tile) const {
    const int width = params_.is_gated() ? HALF_ROWS : TILE_ROWS;
    const int token = threadIdx.x / TILE_ROWS;
    const int row = threadIdx.x % TILE_ROWS;
    const int column = tile * width + row;
    return {token, row, column, token < params_.tokens && row < width && column < params_.columns};
  }

  __device__ Addends addends_at(Place place) const {
    const int matrix = params_.matrix_of(place.column);
    const Element* bias = params_.biases[matrix];
    Addends addends;
    if (place.is_stored && bias) addends.bias = bias[place.column - params_.first_columns[matrix]];
    if (place.is_stored && params_.residual)
      addends.residual = params_.residual[place.token * params_.residual_pitch + place.column];
    return addends;
  }

  // Every block does this for itself, which costs less than a launch would. Each token has `parts`
  // warps.
  __device__ void add_squares() {
    constexpr int LOADS = 4;
    const int stride = 256 * params_.parts;
#pragma unroll 1
    for (int share = warp_; share < params_.tokens * params_.parts; share += WARPS) {
      const Element* x = params_.x + share / params_.parts * params_.x_pitch;
      float squares = 0.f;
#pragma unroll 1
      for (int first = share % params_.parts * 256 + threadIdx.x % 32 * 8; first < params_.depth;
           first += LOADS * stride) {
        Packed<Element, 8> vectors[LOADS] = {};
#pragma unroll
        for (int i = 0; i < LOADS; ++i)
          if (first + i * stride < params_.depth)
            vectors[i] = vectors[i].load(x + first + i * stride);
#pragma unroll
        for (const auto& vector : vectors)
          for (int i = 0; i < 8; ++i) squares = fmaf(vector.number(i), vector.number(i), squares);
      }
      for (int lanes = 1; lanes < 32; lanes *= 2) squares += __shfl_xor_sync(~0u, squares, lanes);
      if (threadIdx.x % 32 == 0) stages_.squares(share) = squares;
    }
    named_sync(CONSUMERS_BARRIER, 32 * WARPS);
  }

  __device__ Rstd rstd_of(int token) const {
    float squares = 0.f;
#pragma unroll
    for (int part = 0; part < WARPS; ++part)
      if (part < params_.parts) squares += stages_.squares(token * params_.parts + part);
    return {rsqrtf(__fdividef(squares, params_.depth) + params_.eps)};
  }

  // Past the last token, that one stands in.
  __device__ int token_at(int index) const { return min(index, params_.tokens - 1); }

  __device__ static Pair pair_of(float number) { return {Element(number), Element(number)}; }

  // The offset is 0 or 1, so this rounds once.
  __device__ uint32_t normalised(uint32_t x, uint32_t weight, Pair scale) const {
    const Pair scaled = __hmul2_rn(reinterpret_cast<const Pair&>(x), scale);
    const Pair result =
        __hfma2(scaled, reinterpret_cast<const Pair&>(weight), __hmul2_rn(scaled, offset_));
    return reinterpret_cast<const uint32_t&>(result);
  }

  __device__ void add_step(AccumulatorFragment<8 * GROUPS>& sums) {
    uint32_t weights[4][4];
    uint32_t norm[2][4];
    uint32_t x[GROUPS][2][4];
    barrier_wait(stages_.full(), stages_.phase);
#pragma unroll
    for (int i = 0; i < 4; ++i)
      ldmatrix_x4(weights[i], stages_.weights() + (weights_offset_ ^ 32 * i));
#pragma unroll
    for (int i = 0; i < 2; ++i) {
      if (NORMED) ldmatrix_x4(norm[i], stages_.norm() + (norm_offset_ ^ 64 * i));
      for (int group = 0; group < GROUPS; ++group)
        ldmatrix_x4(x[group][i], stages_.x() + (x_offsets_[group] ^ 64 * i));
    }
#pragma unroll
    for (int i = 0; i < 2; ++i)
#pragma unroll
      for (int group = 0; group < GROUPS; ++group) {
        uint32_t (&own)[4] = x[group][i];
        for (int j = 0; NORMED && j < 4; ++j)
          own[j] = normalised(own[j], norm[i][j], scales_[group]);
        multiply_add(sums.group(8 * group), weights[2 * i], {own[0], own[1]});
        multiply_add(sums.group(8 * group), weights[2 * i + 1], {own[2], own[3]});
      }
    // An arrival alone can overtake the loads, and TMA would then overwrite what they are to read.
    fence_async_shared();
    barrier_arrive(stages_.empty());
    stages_.advance();
  }

  __device__ static void multiply_add(float (&d)[4], const uint32_t (&a)[4],
                                      const uint32_t (&b)[2]) {
    if constexpr (Output::DTYPE == Output::F16)
      mma_m16n8k16(d, a, b);
    else
      mma_m16n8k16_bf16(d, a, b);
  }

  __device__ void share(const AccumulatorFragment<8 * GROUPS>& sums, int turn) const {
#pragma unroll
    for (int i = 0; i < sums.COUNT; ++i) {
      const int token = fragment_first_column() + sums.column(i);
      if (token < params_.tokens)
        stages_.sum(turn, warp_, token, fragment_first_row() + sums.row(i)) = sums[i];
    }
    named_sync(CONSUMERS_BARRIER, 32 * WARPS);
  }

  __device__ void store(Place place, float factor, Addends addends, int turn) const {
    const auto total = [&](int row) {
      float sum = 0.f;
#pragma unroll
      for (int warp = 0; warp < WARPS; ++warp) sum += stages_.sum(turn, warp, place.token, row);
      return sum * factor;
    };
    float value = total(place.row);
    if (params_.gate == Activation::SILU) value = activate<Activation::SILU>(value);
    if (params_.gate == Activation::GELU) value = activate<Activation::GELU>(value);
    if (params_.is_gated()) value *= total(place.row + HALF_ROWS);
    value += float(addends.bias) + float(addends.residual);
    params_.out[place.token * params_.out_pitch + place.column] = Element(value);
  }

  const GemvParams& params_;
  Stages stages_;
  const int warp_;
  const Pair offset_ = pair_of(params_.offset);
  // Of this lane's first rows for ldmatrix, in a stage's three parts.
  uint32_t weights_offset_;
  uint32_t x_offsets_[GROUPS];
  uint32_t norm_offset_;
  // Of the tokens that this lane has in B.
  Pair scales_[GROUPS];
};

// Three blocks have room on an SM, so that those of the next launches can wait beside this one's.
extern "C" __global__ void __launch_bounds__(32 * WARPS + 32, 3)
    gemv(const __grid_constant__ GemvParams params) {
  if (threadIdx.x < params.stages) Stages(params).initialise(threadIdx.x);
  __syncthreads();
  const int warp = uniform_warp_index();
  if (warp < WARPS)
    Consumer(params, warp).run();
  else if (elect_one())
    produce(params);
}
ROOFTILE_EXPORT_PARAMS(gemv);
