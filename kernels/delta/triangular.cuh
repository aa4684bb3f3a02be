// A warpgroup solves X (I + A) = B, where all three are 64 x 64 and A is strictly lower triangular.
//
// It substitutes: in FP32 within the diagonal tiles of 8 x 8, and in TF32 between them. The shorter
// way, (I - A)(I + A^2)(I + A^4)..., fails on repeated keys. There A is all ones and its powers
// reach 10^17, though no entry of the inverse exceeds 1.
//
// A is given as its transpose, whose accumulators are laid out just as mma.sync takes its B. So a
// lane stores them and loads them again as whole vectors.
#pragma once

#include "panels.cuh"

// It lies in shared memory.
class TriangularSystem {
  static constexpr int TILE = 8;
  static constexpr int TILES = PANEL / TILE;

 public:
  // One group of eight columns of a Square.
  using Group = Vector<float, 4>;

  // `negated` gives each value of the transpose of -A, and those on and below the diagonal may be
  // anything. The warpgroup must synchronise between this and `solve`.
  __device__ void set(int warp, auto negated) {
    const int lane = threadIdx.x % 32;
    Group* own_pairs = pairs_[pair_index(warp, 0)] + lane;
#pragma unroll
    for (int block = 0; block < PANEL / WARP_ROWS; ++block) {
      if (block < warp) continue;
#pragma unroll
      for (int half = 0; half < 2; ++half) {
        const int tile = 2 * block + half;
        Group exact;
        Group narrow;
#pragma unroll
        for (int i = 0; i < 4; ++i) {
          exact.at[i] = negated(4 * tile + i);
          narrow.at[i] = to_tf32(exact.at[i]);
        }
        own_pairs[32 * tile] = narrow;
        if (block == warp) diagonal_pair(tile) = {exact.at[2 * half], exact.at[2 * half + 1]};
      }
    }
    __syncwarp();
    invert_diagonal(diagonal_[2 * warp + lane / TILE % 2]);
  }

  // Turns each lower triangular B into its X. Rows are independent, so each warp has its own 16.
  __device__ void solve(int warp, Square& first, Square& second) {
#pragma unroll
    for (int block = PANEL / WARP_ROWS - 1; block >= 0; --block) {
      if (block > warp) continue;
      eliminate(2 * block + 1, first, second);
      eliminate(2 * block, first, second);
    }
  }

 private:
  // The tensor cores drop the low 13 bits, so this makes them round to nearest. A NaN may turn into
  // zero here, but the factors of its token still bring it to the results.
  __device__ static float to_tf32(float value) {
    return __uint_as_float(__float_as_uint(value) + 0x1000);
  }

  // A warp's tiles start at its own block.
  __device__ static constexpr int pair_index(int warp, int tile) {
    return warp * (TILES - 1 - warp) + tile;
  }

  __device__ float2& diagonal_pair(int tile) {
    return reinterpret_cast<float2*>(diagonal_[tile])[threadIdx.x % 32];
  }

  // A lane's accumulators are columns 2t and 2t + 1, and mma.sync takes them for t and t + 4. That
  // needs no shuffle, as long as B's rows are taken in the same order.
  __device__ static Group as_operand(Square& x, int tile) {
    const auto& values = x.group(TILE * tile);
    return {to_tf32(values[0]), to_tf32(values[2]), to_tf32(values[1]), to_tf32(values[3])};
  }

  __device__ static void add_product(Square& x, int tile, const Group& a, float2 b) {
    auto& sums = x.group(TILE * tile);
    asm("mma.sync.aligned.m16n8k8.row.col.f32.tf32.tf32.f32 "
        "{%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
        : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3])
        : "r"(__float_as_uint(a.at[0])), "r"(__float_as_uint(a.at[1])),
          "r"(__float_as_uint(a.at[2])), "r"(__float_as_uint(a.at[3])), "r"(__float_as_uint(b.x)),
          "r"(__float_as_uint(b.y)));
  }

  // Solves for one tile's columns, which the later ones have been taken out of, and gives them.
  __device__ static Group solve_tile(Square& x, int tile, float2 inverse) {
    const Group remainder = as_operand(x, tile);
#pragma unroll
    for (float& value : x.group(TILE * tile)) value = 0;
    add_product(x, tile, remainder, inverse);
    return as_operand(x, tile);
  }

  // Solves for those columns, and takes them out of the earlier ones.
  __device__ void eliminate(int tile, Square& first, Square& second) {
    const float2 inverse = diagonal_pair(tile);
    const Group first_solved = solve_tile(first, tile, inverse);
    const Group second_solved = solve_tile(second, tile, inverse);
#pragma unroll
    for (int earlier = TILES - 2; earlier >= 0; --earlier) {
      if (earlier >= tile) continue;
      const Group pair = pairs_[pair_index(earlier / 2, tile)][threadIdx.x % 32];
      const float2 b{pair.at[earlier % 2 * 2], pair.at[earlier % 2 * 2 + 1]};
      add_product(first, earlier, first_solved, b);
      add_product(second, earlier, second_solved, b);
    }
  }

  // Each of eight lanes finds one column of the inverse, which is a row of its transpose.
  __device__ static void invert_diagonal(Group (&tile)[TILE][2]) {
    const int own = threadIdx.x % TILE;
    float column[TILE];
#pragma unroll
    for (int row = 0; row < TILE; ++row) column[row] = row == own;
#pragma unroll
    for (int known = 0; known < TILE; ++known) {
      const Group entries[2] = {tile[known][0], tile[known][1]};
#pragma unroll
      for (int row = 0; row < TILE; ++row) {
        if (row > known) column[row] += entries[row / 4].at[row % 4] * column[known];
      }
    }
    Group narrow[2];
#pragma unroll
    for (int row = 0; row < TILE; ++row) narrow[row / 4].at[row % 4] = to_tf32(column[row]);
    __syncwarp();
    if (threadIdx.x % 32 >= 2 * TILE) return;
    tile[own][0] = narrow[0];
    tile[own][1] = narrow[1];
  }

  // The transpose of -A. Each lane has its parts of two tiles, one above the other.
  Group pairs_[TILES * (TILES + 2) / 4][32];
  // Its diagonal tiles, and then the transposed inverses of those of I + A.
  Group diagonal_[TILES][TILE][2];
};
