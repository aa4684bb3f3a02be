// Thin wrappers for the Tensor Memory Accelerator (TMA), and for the stores that feed it.
// Shared memory is addressed by the 32-bit values that shared_address gives.
#pragma once

#include <cstdint>
#include <rooftile/barrier.cuh>

namespace rooftile {

// Opaque; the host encodes it. Pass it as `const __grid_constant__ TensorMap`.
struct alignas(64) TensorMap {
  uint8_t bytes[128];
};

__device__ inline void prefetch(const TensorMap& map) {
  asm volatile("prefetch.tensormap [%0];" ::"l"(&map) : "memory");
}

// Each moves the map's box at `at`, whose coordinates run from the outermost axis to the innermost.
// A load gives zeros outside the array, and a multicast goes to each block of the cluster that
// `blocks` has a bit for. A prefetch only brings it to L2. A store is a group of its own and drops
// what is outside the array; an add is the same, but adds to what is there, in the map's type.
#define ROOFTILE_TMA_BOX(rank, coordinates, ...)                                                 \
  __device__ inline void tma_load(uint32_t to, const TensorMap& map, const int (&at)[rank],      \
                                  uint32_t barrier) {                                            \
    asm volatile("cp.async.bulk.tensor." #rank                                                   \
                 "d.shared::cluster.global.mbarrier::complete_tx::bytes "                        \
                 "[%0], [%1, {" coordinates "}], [%2];" ::"r"(to),                               \
                 "l"(&map), "r"(barrier), "n"(0), __VA_ARGS__                                    \
                 : "memory");                                                                    \
  }                                                                                              \
  __device__ inline void tma_multicast(uint32_t to, const TensorMap& map, const int (&at)[rank], \
                                       uint32_t barrier, uint16_t blocks) {                      \
    asm volatile("cp.async.bulk.tensor." #rank                                                   \
                 "d.shared::cluster.global.mbarrier::complete_tx::bytes"                         \
                 ".multicast::cluster [%0], [%1, {" coordinates "}], [%2], %3;" ::"r"(to),       \
                 "l"(&map), "r"(barrier), "h"(blocks), __VA_ARGS__                               \
                 : "memory");                                                                    \
  }                                                                                              \
  __device__ inline void tma_prefetch(const TensorMap& map, const int (&at)[rank]) {             \
    asm volatile("cp.async.bulk.prefetch.tensor." #rank "d.L2.global [%1, {" coordinates         \
                 "}];" ::"n"(0),                                                                 \
                 "l"(&map), "n"(0), "n"(0), __VA_ARGS__);                                        \
  }                                                                                              \
  __device__ inline void tma_store(const TensorMap& map, const int (&at)[rank], uint32_t from) { \
    asm volatile("cp.async.bulk.tensor." #rank                                                   \
                 "d.global.shared::cta.bulk_group "                                              \
                 "[%1, {" coordinates "}], [%0];\ncp.async.bulk.commit_group;" ::"r"(from),      \
                 "l"(&map), "n"(0), "n"(0), __VA_ARGS__                                          \
                 : "memory");                                                                    \
  }                                                                                              \
  __device__ inline void tma_add(const TensorMap& map, const int (&at)[rank], uint32_t from) {   \
    asm volatile("cp.reduce.async.bulk.tensor." #rank                                            \
                 "d.global.shared::cta.add.bulk_group "                                          \
                 "[%1, {" coordinates "}], [%0];\ncp.async.bulk.commit_group;" ::"r"(from),      \
                 "l"(&map), "n"(0), "n"(0), __VA_ARGS__                                          \
                 : "memory");                                                                    \
  }
ROOFTILE_TMA_BOX(1, "%4", "r"(at[0]))
ROOFTILE_TMA_BOX(2, "%5, %4", "r"(at[0]), "r"(at[1]))
ROOFTILE_TMA_BOX(3, "%6, %5, %4", "r"(at[0]), "r"(at[1]), "r"(at[2]))
ROOFTILE_TMA_BOX(4, "%7, %6, %5, %4", "r"(at[0]), "r"(at[1]), "r"(at[2]), "r"(at[3]))
ROOFTILE_TMA_BOX(5, "%8, %7, %6, %5, %4", "r"(at[0]), "r"(at[1]), "r"(at[2]), "r"(at[3]),
                 "r"(at[4]))
#undef ROOFTILE_TMA_BOX

// Loads a run of pixels through an im2col map. `at` is (image, spatial axes, channel) of the first
// pixel's filter window, which padding puts outside the image. `tap` is the offset within the
// window.
#define ROOFTILE_TMA_IM2COL(rank, coordinates, offsets, ...)                                       \
  __device__ inline void tma_load_im2col(uint32_t to, const TensorMap& map, const int (&at)[rank], \
                                         const uint16_t (&tap)[rank - 2], uint32_t barrier) {      \
    asm volatile("cp.async.bulk.tensor." #rank                                                     \
                 "d.shared::cluster.global.im2col"                                                 \
                 ".mbarrier::complete_tx::bytes [%0], [%1, {" coordinates "}], [%2], {" offsets    \
                 "};" ::"r"(to),                                                                   \
                 "l"(&map), "r"(barrier), "r"(at[0]), "r"(at[1]), "r"(at[2]), __VA_ARGS__          \
                 : "memory");                                                                      \
  }
ROOFTILE_TMA_IM2COL(3, "%5, %4, %3", "%6", "h"(tap[0]))
ROOFTILE_TMA_IM2COL(4, "%6, %5, %4, %3", "%8, %7", "r"(at[3]), "h"(tap[0]), "h"(tap[1]))
ROOFTILE_TMA_IM2COL(5, "%7, %6, %5, %4, %3", "%10, %9, %8", "r"(at[3]), "r"(at[4]), "h"(tap[0]),
                    "h"(tap[1]), "h"(tap[2]))
#undef ROOFTILE_TMA_IM2COL

// The same for a matrix.
__device__ inline void tma_load(uint32_t to, const TensorMap& map, int row, int column,
                                uint32_t barrier) {
  tma_load(to, map, {row, column}, barrier);
}

__device__ inline void tma_multicast(uint32_t to, const TensorMap& map, int row, int column,
                                     uint32_t barrier, uint16_t blocks) {
  tma_multicast(to, map, {row, column}, barrier, blocks);
}

__device__ inline void tma_store(const TensorMap& map, int row, int column, uint32_t from) {
  tma_store(map, {row, column}, from);
}

__device__ inline void tma_add(const TensorMap& map, int row, int column, uint32_t from) {
  tma_add(map, {row, column}, from);
}

// Shows this thread's ordinary stores in shared memory to TMA and the tensor cores.
__device__ inline void fence_async_shared() {
  asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
}

// Waits until all of this thread's stores have been written.
__device__ inline void tma_store_complete() {
  asm volatile("cp.async.bulk.wait_group 0;" ::: "memory");
}

// Orders this thread's ordinary accesses to global memory with TMA's.
__device__ inline void fence_async_global() {
  asm volatile("fence.proxy.async.global;" ::: "memory");
}

// Waits until at most `Pending` of this thread's stores still read shared memory.
template <int Pending>
__device__ inline void tma_store_wait() {
  asm volatile("cp.async.bulk.wait_group.read %0;" ::"n"(Pending) : "memory");
}

__device__ inline void store_shared(uint32_t address, uint32_t first, uint32_t second) {
  asm volatile("st.shared.v2.b32 [%0], {%1, %2};" ::"r"(address), "r"(first), "r"(second)
               : "memory");
}

// The same as stmatrix_x4 below for two matrices, which it may transpose.
template <bool Transposed>
__device__ void stmatrix_x2(uint32_t row, uint32_t first, uint32_t second) {
  if constexpr (Transposed)
    asm volatile("stmatrix.sync.aligned.m8n8.x2.trans.shared.b16 [%0], {%1, %2};" ::"r"(row),
                 "r"(first), "r"(second)
                 : "memory");
  else
    asm volatile("stmatrix.sync.aligned.m8n8.x2.shared.b16 [%0], {%1, %2};" ::"r"(row), "r"(first),
                 "r"(second)
                 : "memory");
}

// Lanes 8i to 8i+7 give the rows of the 8x8 matrix that every lane's words[i] holds a part of.
__device__ inline void stmatrix_x4(uint32_t row, const uint32_t* words) {
  asm volatile("stmatrix.sync.aligned.m8n8.x4.shared.b16 [%0], {%1, %2, %3, %4};" ::"r"(row),
               "r"(words[0]), "r"(words[1]), "r"(words[2]), "r"(words[3])
               : "memory");
}

}  // namespace rooftile
