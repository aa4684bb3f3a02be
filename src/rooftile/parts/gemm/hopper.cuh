// What the wgmma kernels share. Their A and B are wgmma's, which are the GEMM's swapped if SWAPPED.
#pragma once

#include <rooftile/gemm_variant.cuh>
#include <rooftile/loader.cuh>
#include <rooftile/tile_order.cuh>

#include "variant.cuh"

constexpr GemmConfig CONFIG = ROOFTILE_LAUNCHED_CONFIG;
using Layout = GemmLayout<CONFIG>;

template <bool Interleaved>
using Operand = std::conditional_t<Interleaved, GatesAndValues,
                                   std::conditional_t<BATCHED, MatrixBatch, Matrix>>;
using OperandA = Clipped<Operand<(INTERLEAVED && SWAPPED)>, TILE_M, TILE_M, CONFIG.a_major>;
using OperandB =
    Clipped<Operand<(INTERLEAVED && !SWAPPED)>, TILE_N, TILE_N / CLUSTER, CONFIG.b_major>;
using Loader = MatrixLoader<CONFIG, OperandA, OperandB>;

// The order in which a persistent kernel takes its tiles.
__device__ inline auto tile_order(const Problem& problem, int band_rows) {
  const int columns = accumulator_columns(problem.n);
  if constexpr (BATCHED)
    return BatchOrder<CONFIG>{BandOrder<CONFIG>(problem.m, columns, band_rows), problem.batches};
  else
    return BandOrder<CONFIG>(problem.m, columns, band_rows);
}

// An operand's map, and the same with only the rows of its last box.
struct Maps {
  TensorMap whole;
  TensorMap edge;
  ROOFTILE_MEMBERS(whole, edge)
};

struct TwoOperands {
  Maps a;
  Maps b;
  int a_lines;
  int b_lines;
  // Bits 0 and 1 say whether the whole batch has one A, and one B.
  int shared;
  ROOFTILE_MEMBERS(a, b, a_lines, b_lines, shared)

  __device__ Loader loader() const {
    return {{a.whole, a.edge, a_lines, bool(shared & 1)},
            {b.whole, b.edge, b_lines, bool(shared & 2)}};
  }
};

#if GATES_APART
// The GEMM's B is the gates, whose maps are in `two`, and the values.
struct Operands {
  TwoOperands two;
  Maps values;
  ROOFTILE_MEMBERS(two, values)

  __device__ auto loader() const {
    const Loader plain = two.loader();
#if SWAPPED
    using Halves = GatesAndValuesApart<TILE_M, TILE_M, TILE_GATE_GROUP>;
    const Halves a{two.a.whole, two.a.edge, two.a_lines, values.whole, values.edge};
    return MatrixLoader<CONFIG, Halves, OperandB>{a, plain.b};
#else
    using Halves = GatesAndValuesApart<TILE_N, TILE_N / CLUSTER, TILE_GATE_GROUP>;
    const Halves b{two.b.whole, two.b.edge, two.b_lines, values.whole, values.edge};
    return MatrixLoader<CONFIG, OperandA, Halves>{plain.a, b};
#endif
  }
};
#elif PIECES == 1
using Operands = TwoOperands;
#else
// The GEMM's B is several matrices. Its maps in `two` are the first one's and the last one's edge.
struct Operands {
  TwoOperands two;
  TensorMap later[PIECES - 1];
  int seams[PIECES - 1];
  ROOFTILE_MEMBERS(two, later, seams)

  __device__ auto loader() const {
    const Loader plain = two.loader();
#if SWAPPED
    using Pieces = Joined<Operand<false>, TILE_M, TILE_M, PIECES>;
    return MatrixLoader<CONFIG, Pieces, OperandB>{{plain.a, later, seams}, plain.b};
#else
    using Pieces = Joined<Operand<false>, TILE_N, TILE_N / CLUSTER, PIECES>;
    return MatrixLoader<CONFIG, OperandA, Pieces>{plain.a, {plain.b, later, seams}};
#endif
  }
};
#endif
