// Thin wrappers for mbarriers, named barriers and the cluster's barrier.
// Shared memory is addressed by the 32-bit values that shared_address gives.
#pragma once

#include <cstdint>

namespace rooftile {

__device__ inline void barrier_init(uint32_t barrier, int arrivals) {
  asm volatile("mbarrier.init.shared::cta.b64 [%0], %1;" ::"r"(barrier), "r"(arrivals));
}

// Shows initialised barriers to TMA and to the cluster.
__device__ inline void fence_barrier_init() {
  asm volatile("fence.mbarrier_init.release.cluster;" ::: "memory");
}

// Arrives, and makes the phase also wait for `bytes` of copies.
__device__ inline void barrier_expect(uint32_t barrier, int bytes) {
  asm volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;" ::"r"(barrier), "r"(bytes)
               : "memory");
}

__device__ inline void barrier_arrive(uint32_t barrier) {
  asm volatile("mbarrier.arrive.shared::cta.b64 _, [%0];" ::"r"(barrier) : "memory");
}

// Arrives at the barrier with this address in block `rank` of the cluster.
__device__ inline void barrier_arrive_at(uint32_t barrier, int rank) {
  asm volatile(
      "{ .reg .b32 remote;\n"
      "mapa.shared::cluster.u32 remote, %0, %1;\n"
      "mbarrier.arrive.shared::cluster.b64 _, [remote]; }" ::"r"(barrier),
      "r"(rank)
      : "memory");
}

// Waits for the end of the phase with this parity. On a new barrier, parity 1 has already ended.
__device__ inline void barrier_wait(uint32_t barrier, int parity) {
  asm volatile(
      "{ .reg .pred ended;\n"
      "again: mbarrier.try_wait.parity.shared::cta.b64 ended, [%0], %1;\n"
      "@!ended bra again; }" ::"r"(barrier),
      "r"(parity)
      : "memory");
}

// Named barriers join some of a block's warps. Number 0 is that of __syncthreads.
__device__ inline void named_arrive(int number, int threads) {
  asm volatile("bar.arrive %0, %1;" ::"r"(number), "r"(threads) : "memory");
}

__device__ inline void named_sync(int number, int threads) {
  asm volatile("bar.sync %0, %1;" ::"r"(number), "r"(threads) : "memory");
}

// The same for a whole block whose warps come to it from different places in the code. bar.sync is
// the aligned form, which promises that they do not.
__device__ inline void divergent_sync(int number, int threads) {
  asm volatile("barrier.sync %0, %1;" ::"r"(number), "r"(threads) : "memory");
}

__device__ inline void cluster_arrive() {
  asm volatile("barrier.cluster.arrive.relaxed;" ::: "memory");
}

// Arrives, and shows this thread's earlier stores to those that wait.
__device__ inline void cluster_publish() {
  asm volatile("barrier.cluster.arrive.release;" ::: "memory");
}

__device__ inline void cluster_wait() { asm volatile("barrier.cluster.wait;" ::: "memory"); }

__device__ inline int cluster_rank() {
  int rank;
  asm("mov.u32 %0, %%cluster_ctarank;" : "=r"(rank));
  return rank;
}

// Along x. Without clusters it is the block's.
__device__ inline int cluster_index() {
  int index;
  asm("mov.u32 %0, %%clusterid.x;" : "=r"(index));
  return index;
}

// The 16 bytes at this address in the shared memory of block `rank` of the cluster.
__device__ inline uint4 load_from(uint32_t address, int rank) {
  uint4 words;
  asm volatile(
      "{ .reg .b32 remote;\n"
      "mapa.shared::cluster.u32 remote, %4, %5;\n"
      "ld.shared::cluster.v4.b32 {%0, %1, %2, %3}, [remote]; }"
      : "=r"(words.x), "=r"(words.y), "=r"(words.z), "=r"(words.w)
      : "r"(address), "r"(rank)
      : "memory");
  return words;
}

// Writes two floats there, and counts their bytes at that block's `barrier`. Unlike the cluster's
// barrier, it does not wait for this thread's earlier stores.
__device__ inline void store_to(uint32_t address, int rank, float first, float second,
                                uint32_t barrier) {
  asm volatile(
      "{ .reg .b32 remote, remote_barrier;\n"
      "mapa.shared::cluster.u32 remote, %0, %1;\n"
      "mapa.shared::cluster.u32 remote_barrier, %4, %1;\n"
      "st.async.weak.shared::cluster.mbarrier::complete_tx::bytes.v2.f32 "
      "[remote], {%2, %3}, [remote_barrier]; }" ::"r"(address),
      "r"(rank), "f"(first), "f"(second), "r"(barrier)
      : "memory");
}

// True in one lane of a whole warp, and always the same. Unlike a test of the lane's number, it
// tells ptxas that there is only one, so that TMA instructions need no loop over the lanes.
__device__ inline bool elect_one() {
  uint32_t is_elected;
  asm volatile("{ .reg .pred chosen; elect.sync _|chosen, 0xffffffff; selp.b32 %0, 1, 0, chosen; }"
               : "=r"(is_elected));
  return is_elected;
}

// The shuffle tells the compiler that the value is the same across the warp.
__device__ inline int uniform_warp_index() { return __shfl_sync(~0u, threadIdx.x / 32, 0); }

}  // namespace rooftile
