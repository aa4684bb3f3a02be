// Panels of 64 x 64 16-bit numbers in shared memory, with the 128-byte swizzle, and the ways in
// which a warpgroup loads, multiplies and stores them. A wider tile is panels side by side.
#pragma once

#include <rooftile/element.cuh>
#include <rooftile/fragment.cuh>
#include <rooftile/pipeline.cuh>
#include <rooftile/shared_tile.cuh>
#include <rooftile/tma.cuh>

using namespace rooftile;

using Element = ElementOf<Output::DTYPE>;

constexpr int WARPGROUP = 128;
constexpr int PANEL = 64;
constexpr int WARP_ROWS = 16;
constexpr int PANEL_BYTES = PANEL * PANEL * sizeof(Element);
// A vector is 16 bytes, which the swizzle keeps together.
constexpr int VECTOR = 8;
constexpr int ROW_VECTORS = PANEL / VECTOR;

template <typename T>
__device__ T* shared_pointer(uint32_t address) {
  return static_cast<T*>(__cvta_shared_to_generic(address));
}

// Vectors past the first panel's are in the next.
__device__ inline uint32_t vector_address(uint32_t tile, int row, int vector) {
  const int place = vector % ROW_VECTORS ^ row % 8;
  return tile + vector / ROW_VECTORS * PANEL_BYTES + (row * ROW_VECTORS + place) * 16;
}

__device__ inline int warp_in_group() { return threadIdx.x % WARPGROUP / 32; }

// Of the warpgroup's 64 rows of accumulators, the one in this thread's `half`.
__device__ inline int own_row(int half) {
  return 16 * warp_in_group() + fragment_first_row() + 8 * half;
}

// Both sides are computed first, so this never becomes a branch.
__device__ inline float choose(bool condition, float if_true, float if_false) {
  return condition ? if_true : if_false;
}

__device__ inline uint32_t pack_pair(float low, float high) {
  return __builtin_bit_cast(uint32_t, rounded<Output::DTYPE>(Vector<float, 2>{low, high}));
}

__device__ inline float unpack(uint32_t pair, int which) {
  return Packed<Element, 2>{{pair}}.number(which);
}

__device__ inline void store_scaled(Element* to, Packed<Element, VECTOR> vector, float factor) {
  Vector<float, VECTOR> scaled;
#pragma unroll
  for (int i = 0; i < VECTOR; ++i) scaled.at[i] = vector.number(i) * factor;
  *reinterpret_cast<uint4*>(to) = __builtin_bit_cast(uint4, rounded<Output::DTYPE>(scaled));
}

// 64 rows as wgmma's A in registers. Its numbers are in the order of an AccumulatorFragment's.
template <int Columns>
struct RegisterTile {
  static constexpr int STEPS = Columns / 16;
  uint32_t words[STEPS][4];

  __device__ float number(int i) const { return unpack(words[i / 8][i % 8 / 2], i % 2); }

  // Rounds what `value` gives for each index.
  __device__ static RegisterTile of(auto value) {
    RegisterTile tile;
#pragma unroll
    for (int i = 0; i < Columns / 2; i += 2) {
      tile.words[i / 8][i % 8 / 2] = pack_pair(value(i), value(i + 1));
    }
    return tile;
  }

  __device__ static RegisterTile of(const AccumulatorFragment<Columns>& sums) {
    return of([&](int i) { return sums[i]; });
  }

  // Keeps the compiler from making the words after the fence that precedes their wgmma.
  __device__ void settle() {
#pragma unroll
    for (auto& step : words) pin(step);
  }
};

// Whether the registers' rows are shared memory's rows or its columns.
enum class Turned { NO, YES };

// This lane's row address for an ldmatrix or stmatrix of 16 of the registers' columns.
template <Turned turned>
__device__ uint32_t matrix_row(uint32_t tile, int step) {
  const int lane = threadIdx.x % 32;
  const int lower = lane / 8 % 2;
  const int right = lane / 16;
  if constexpr (turned == Turned::YES) {
    return vector_address(tile, 8 * right + lane % 8, 2 * warp_in_group() + lower) +
           16 * step * ROW_VECTORS * 16;
  } else {
    return vector_address(tile, 16 * warp_in_group() + 8 * lower + lane % 8, 2 * step + right);
  }
}

template <Turned turned, int Columns = PANEL>
__device__ RegisterTile<Columns> load_tile(uint32_t tile) {
  RegisterTile<Columns> result;
#pragma unroll
  for (int step = 0; step < result.STEPS; ++step) {
    if constexpr (turned == Turned::YES) {
      ldmatrix_x4_trans(result.words[step], matrix_row<turned>(tile, step));
    } else {
      ldmatrix_x4(result.words[step], matrix_row<turned>(tile, step));
    }
  }
  return result;
}

// Writes 64 of the registers' columns, from `first_column` on.
template <Turned turned, int Columns>
__device__ void write_panel(uint32_t panel, const RegisterTile<Columns>& tile,
                            int first_column = 0) {
#pragma unroll
  for (int step = 0; step < PANEL / 16; ++step) {
    const uint32_t* words = tile.words[first_column / 16 + step];
    const uint32_t row = matrix_row<turned>(panel, step);
    if constexpr (turned == Turned::YES) {
      asm volatile(
          "stmatrix.sync.aligned.m8n8.x4.trans.shared.b16 [%0], {%1, %2, %3, %4};" ::"r"(row),
          "r"(words[0]), "r"(words[1]), "r"(words[2]), "r"(words[3])
          : "memory");
    } else {
      stmatrix_x4(row, words);
    }
  }
}

// Rows of 64 elements in global memory. Only the first `count` may be written.
struct GlobalRows {
  Element* first;
  int64_t pitch = PANEL;
  int count = PANEL;
};

// A warpgroup's own panel and named barrier, through which it stores whole lines of global memory.
// TMA could not stop at the end of a packed sequence.
struct Staging {
  uint32_t panel;
  int barrier;

  template <Turned turned, int Columns>
  __device__ void store(GlobalRows to, const RegisterTile<Columns>& tile,
                        int first_column = 0) const {
    constexpr int ROWS_AT_ONCE = 32 / ROW_VECTORS;
    const int vector = threadIdx.x % ROW_VECTORS;
    const int first_row = WARP_ROWS * warp_in_group() + threadIdx.x % 32 / ROW_VECTORS;
    Element* place = to.first + first_row * to.pitch + vector * VECTOR;
    // The last panel may still be being read.
    synchronise<turned>();
    write_panel<turned>(panel, tile, first_column);
    synchronise<turned>();
    Vector<uint32_t, 4> vectors[WARP_ROWS / ROWS_AT_ONCE];
#pragma unroll
    for (int i = 0; i < WARP_ROWS / ROWS_AT_ONCE; ++i) {
      const uint32_t from = vector_address(panel, first_row + i * ROWS_AT_ONCE, vector);
      vectors[i] = load_vector<4>(shared_pointer<uint32_t>(from));
    }
#pragma unroll
    for (int i = 0; i < WARP_ROWS / ROWS_AT_ONCE; ++i) {
      const int row = first_row + i * ROWS_AT_ONCE;
      if (row < to.count) store_vector(reinterpret_cast<uint32_t*>(place), vectors[i]);
      place += ROWS_AT_ONCE * to.pitch;
    }
  }

  // A warp reads only its own rows of the panel, and writes the others' only in a turned tile.
  template <Turned turned>
  __device__ void synchronise() const {
    if constexpr (turned == Turned::YES) {
      named_sync(barrier, WARPGROUP);
    } else {
      __syncwarp();
    }
  }
};

// A group of `threads` threads zeroes the rows from `first_row` on, in each of some panels. Those
// rows are another sequence's, and zero times its NaN would be NaN.
__device__ inline void clear_rows(uint32_t tile, int panels, int first_row, int threads) {
#pragma unroll 1
  for (int i = threadIdx.x % threads; i < panels * PANEL * ROW_VECTORS; i += threads) {
    if (i / ROW_VECTORS % PANEL >= first_row) shared_pointer<uint4>(tile)[i] = {};
  }
  fence_async_shared();
}

// Of 16 steps along K, in a tile of `Extent` along M or N.
template <SmemMajor major, int Extent>
__device__ uint64_t step_descriptor(uint32_t tile, int step) {
  using Tile = SharedTile<Input::DTYPE, Extent, major>;
  const int offset = step / Tile::K_STEPS * Tile::BYTES / 16 + step % Tile::K_STEPS * Tile::K_STEP;
  return Tile::descriptor(tile) + offset;
}

enum class Sums { REPLACE, ADD };

// Starts sums = a b, as one group of wgmmas. A K-major b is stored as its transpose.
template <SmemMajor b_major, int Columns, int Depth>
__device__ void multiply(AccumulatorFragment<Columns>& sums, Sums mode, RegisterTile<Depth>& a,
                         uint32_t b) {
  constexpr WgmmaForm FORM{.a = Input::DTYPE, .b_major = b_major};
  a.settle();
  if (mode == Sums::ADD) pin(sums.values);
  wgmma_fence();
#pragma unroll
  for (int step = 0; step < Depth / 16; ++step) {
    wgmma<FORM>(sums.values, a.words[step], step_descriptor<b_major, Columns>(b, step),
                step > 0 || mode == Sums::ADD);
  }
  wgmma_commit();
}

// The same with a in shared memory. An MN-major a is stored as its transpose.
template <SmemMajor a_major, SmemMajor b_major, int Depth, int Columns>
__device__ void multiply(AccumulatorFragment<Columns>& sums, Sums mode, uint32_t a, uint32_t b) {
  constexpr WgmmaForm FORM{.a = Input::DTYPE, .a_major = a_major, .b_major = b_major};
  if (mode == Sums::ADD) pin(sums.values);
  wgmma_fence();
#pragma unroll
  for (int step = 0; step < Depth / 16; ++step) {
    wgmma<FORM>(sums.values, step_descriptor<a_major, PANEL>(a, step),
                step_descriptor<b_major, Columns>(b, step), step > 0 || mode == Sums::ADD);
  }
  wgmma_commit();
}

// Waits for `sums`, after which `Later` multiplications were started.
template <int Later = 0, int Columns>
__device__ void wait_for(AccumulatorFragment<Columns>& sums) {
  wgmma_wait<Later>();
  pin(sums.values);
}

// For each of a thread's two rows.
struct RowPair {
  float of[2];
};

__device__ RowPair for_own_rows(auto value) { return {value(own_row(0)), value(own_row(1))}; }

__device__ inline RowPair of_own_rows(const float* all) {
  return for_own_rows([&](int row) { return all[row]; });
}

// Of a number for each column in shared memory, the two from `column` on in this thread's part.
__device__ inline float2 column_pair(const float* all, int column) {
  return *reinterpret_cast<const float2*>(all + column + fragment_first_column());
}

// That of a fragment's value `i`.
__device__ inline float of_column(const float* all, int i) {
  const float2 pair = column_pair(all, i / 4 * 8);
  return i % 2 ? pair.y : pair.x;
}

// All 64 of those numbers, loaded ahead of their use.
struct ColumnFactors {
  float2 pairs[PANEL / 8];

  __device__ explicit ColumnFactors(const float* all) {
#pragma unroll
    for (int group = 0; group < PANEL / 8; ++group) pairs[group] = column_pair(all, 8 * group);
  }

  // That of the fragment's value `i`.
  __device__ float operator[](int i) const { return i % 2 ? pairs[i / 4].y : pairs[i / 4].x; }
};

using Square = AccumulatorFragment<PANEL>;

// Calls `visit` with each index of a Square, and with its row and column.
__device__ void each_entry(auto visit) {
#pragma unroll
  for (int i = 0; i < Square::COUNT; ++i) {
    visit(i, own_row(Square::half(i)), int(fragment_first_column()) + Square::column(i));
  }
}

// A Square has 4 x 4 blocks, and a warp has one row of them. This is the column of value `i`'s.
__device__ constexpr int block_of(int i) { return Square::column(i) / WARP_ROWS; }

// Calls `visit` with each index in that column of blocks.
__device__ void each_in_block(int block, auto visit) {
#pragma unroll
  for (int i = 0; i < WARP_ROWS / 2; ++i) visit(block * WARP_ROWS / 2 + i);
}

// How far to the right of its own block's diagonal that value lies. Unlike a comparison of whole
// rows and columns, this is the same in every block, and needs only a few predicates.
__device__ inline int past_diagonal(int i) {
  const int column = fragment_first_column() + Square::column(i) % WARP_ROWS;
  return column - int(fragment_first_row() + Square::row(i));
}

__device__ inline void write_diagonal(float* to, const Square& square) {
  const int warp = warp_in_group();
  const bool is_odd = fragment_first_row() % 2;
#pragma unroll
  for (int half = 0; half < 2; ++half) {
    float value = 0;
#pragma unroll
    for (int block = 0; block < PANEL / WARP_ROWS; ++block) {
      const float* pair = square.pair(half, block * WARP_ROWS + 8 * half);
      value = choose(block == warp, choose(is_odd, pair[1], pair[0]), value);
    }
    if (fragment_first_column() / 2 == fragment_first_row() / 2) to[own_row(half)] = value;
  }
}
