// A warpgroup solves X (I + A) = B, where all three are 64 x 64 and A is strictly lower triangular.
//
// It substitutes: in FP32 within the diagonal blocks of 16, and in TF32 between them. The shorter
// way, (I - A)(I + A^2)(I + A^4)..., fails on repeated keys. There A is all ones and its powers
// reach 10^17, though no entry of the inverse exceeds 1.
#pragma once

#include "panels.cuh"

using Square = AccumulatorFragment<PANEL>;

class TriangularSystem {
  static constexpr int BLOCK = 16;
  // With this pitch the loads of mma.sync's B meet no bank twice.
  static constexpr int PITCH = PANEL + 4;

 public:
  static constexpr int BYTES = PANEL * PITCH * sizeof(float);

  // The whole block calls this. Shared memory then has -A, but for the diagonal blocks, which hold
  // their own inverses.
  __device__ TriangularSystem(float* shared, const Square& a) : entries_(shared) {
    each_entry([&](int i, int row, int column) {
      if (i % 2) return;
      const bool on_diagonal = row / BLOCK == column / BLOCK;
      const float2 exact{-a[i], -a[i + 1]};
      const float2 narrow{to_tf32(exact.x), to_tf32(exact.y)};
      *reinterpret_cast<float2*>(entries_ + row * PITCH + column) = on_diagonal ? exact : narrow;
    });
    __syncwarp();
    invert_own_block();
    __syncthreads();
  }

  // Turns a lower triangular B into X. Rows are independent, so each warp has its own 16.
  __device__ void solve(Square& x) const {
    const int warp = uniform_warp_index();
#pragma unroll
    for (int block = PANEL / BLOCK - 1; block >= 0; --block) {
      if (block > warp) continue;
      const Operand remainder = take(x, block);
#pragma unroll
      for (int i = 0; i < BLOCK / 2; ++i) x[block * BLOCK / 2 + i] = 0;
      add_product(x, remainder, block, block);
      const Operand solved = take(x, block);
#pragma unroll
      for (int earlier = block - 1; earlier >= 0; --earlier) add_product(x, solved, block, earlier);
    }
  }

 private:
  // A block of a warp's rows, as the A of two mma.sync.
  struct Operand {
    uint32_t words[2][4];
  };

  // The tensor cores drop the low 13 bits, so this makes them round to nearest. A NaN may turn into
  // zero here, but the factors of its token still bring it to the results.
  __device__ static float to_tf32(float value) {
    return __uint_as_float(__float_as_uint(value) + 0x1000);
  }

  // A lane's accumulators are columns 2t and 2t + 1, and mma.sync takes them for t and t + 4. That
  // needs no shuffle, as long as B's rows are taken in the same order.
  __device__ static Operand take(const Square& x, int block) {
    Operand operand;
#pragma unroll
    for (int i = 0; i < BLOCK / 2; ++i) {
      const float value = to_tf32(x[block * BLOCK / 2 + i]);
      operand.words[i / 4][i % 2 * 2 + Square::half(i)] = __float_as_uint(value);
    }
    return operand;
  }

  // Adds `a` times a block of shared memory to the same columns of x.
  __device__ void add_product(Square& x, const Operand& a, int block_row, int block_column) const {
    const float* own = entries_ + fragment_first_column() * PITCH + fragment_first_row();
#pragma unroll
    for (int step = 0; step < 2; ++step) {
#pragma unroll
      for (int group = 0; group < 2; ++group) {
        const int column = block_column * BLOCK + 8 * group;
        const float* b = own + (block_row * BLOCK + 8 * step) * PITCH + column;
        const uint32_t* words = a.words[step];
        auto& sums = x.group(column);
        asm("mma.sync.aligned.m16n8k8.row.col.f32.tf32.tf32.f32 "
            "{%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
            : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3])
            : "r"(words[0]), "r"(words[1]), "r"(words[2]), "r"(words[3]),
              "r"(__float_as_uint(b[0])), "r"(__float_as_uint(b[PITCH])));
      }
    }
  }

  // Each of 16 lanes finds one column of the inverse.
  __device__ void invert_own_block() {
    float* block = entries_ + warp_in_group() * BLOCK * (PITCH + 1);
    const int lane = threadIdx.x % 32;
    float column[BLOCK];
#pragma unroll
    for (int row = 0; row < BLOCK; ++row) {
      column[row] = row == lane;
#pragma unroll
      for (int first = 0; first < row; first += 4) {
        const auto entries = load_vector<4>(block + row * PITCH + first);
#pragma unroll
        for (int i = 0; i < 4; ++i) {
          if (first + i < row) column[row] += entries.at[i] * column[first + i];
        }
      }
    }
    __syncwarp();
    if (lane >= BLOCK) return;
#pragma unroll
    for (int row = 0; row < BLOCK; ++row) block[row * PITCH + lane] = to_tf32(column[row]);
  }

  float* entries_;
};
