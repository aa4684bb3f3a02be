// For the kernels in which each warp makes one tile by itself. The tiles go row by row.
#pragma once

#include "variant.cuh"

struct WarpTile {
  const Problem& problem;
  unsigned across = (problem.n - 1) / TILE_N + 1;
  unsigned down = (problem.m - 1) / TILE_M + 1;
  unsigned number = blockIdx.x * (THREADS / 32) + threadIdx.x / 32;

  // The last block's spare warps get a batch past the last.
  __device__ unsigned batch() const { return number / across / down; }
  __device__ unsigned row() const { return number / across % down * TILE_M; }
  __device__ unsigned column() const { return number % across * TILE_N; }
};
