// The variant of the mainloop that a launch asked for. Its macros come from GemmConfig.function in
// rooftile.parts.gemm.hopper.
//
//   constexpr GemmConfig CONFIG = ROOFTILE_LAUNCHED_CONFIG;
#pragma once

#include <rooftile/gemm_config.cuh>
#include <rooftile/params.cuh>
#include <rooftile/tma.cuh>

#define ROOFTILE_LAUNCHED_CONFIG                                                                \
  ::rooftile::GemmConfig {                                                                      \
    .input = ::rooftile::Input::INPUT, .output = ::rooftile::Output::OUTPUT, .tile_m = TILE_M,  \
    .tile_n = TILE_N, .stages = STAGES, .shared_bytes = SHARED_BYTES, .cluster = CLUSTER,       \
    .a_major = ::rooftile::SmemMajor::A_MAJOR, .b_major = ::rooftile::SmemMajor::B_MAJOR,       \
    .batched = BATCHED, .fp32_accumulate = FP32_ACCUMULATE, .split_k = SPLIT_K,                 \
    .gated = GATED_TILES, .dependent = DEPENDENT, .one_tile = ONE_TILE, .staggered = STAGGERED, \
    .split_stagger = SPLIT_STAGGER, .held_boxes = HELD_BOXES, .packed_a_bytes = PACKED_A_BYTES, \
    .constant = ::rooftile::Constant::CONSTANT, .gate_group = TILE_GATE_GROUP,                  \
  }

// Even a cluster of one takes longer to launch than no cluster.
#if CLUSTER > 1
#define ROOFTILE_CLUSTER_DIMS __cluster_dims__(CLUSTER)
#else
#define ROOFTILE_CLUSTER_DIMS
#endif
