// Adds a pair of numbers over a cluster in two steps, so that a warp can send one row's sums and
// then receive those of the row before. Team::sum would wait for the slowest block at every row.
#pragma once

#include "team.cuh"

// Make it before the Team, whose arrival at the cluster's barrier then covers these barriers too.
class ClusterSums {
 public:
  __device__ explicit ClusterSums(int parts) : parts_(parts) {
    if (threadIdx.x < AREAS) {
      barrier_init(barrier(threadIdx.x), 1);
      fence_barrier_init();
    }
  }

  // Once, before the first `send`.
  __device__ void wait_for_blocks() const { cluster_wait(); }

  // Each warp gives its sums to every block. At most two may be sent and not yet received.
  __device__ void send(Pair own) {
    const unsigned area = sent_++ % AREAS;
    own = Team::among_lanes(own, 32, added);
    if (threadIdx.x == 0) barrier_expect(barrier(area), count() * sizeof(Pair));
    const Pair* slot = slots(area) + cluster_rank() * (blockDim.x / 32) + threadIdx.x / 32;
    const int block = threadIdx.x % 32;
    if (block < parts_) store_to(shared_address(slot), block, own.at[0], own.at[1], barrier(area));
  }

  // The oldest that has been sent, added up in a fixed order.
  __device__ Pair receive() {
    const unsigned area = received_ % AREAS;
    barrier_wait(barrier(area), received_++ / AREAS % 2);
    Pair sums{};
#pragma unroll 1
    for (int warp = threadIdx.x % 32; warp < count(); warp += 32) {
      sums = added(sums, slots(area)[warp]);
    }
    return Team::among_lanes(sums, 32, added);
  }

 private:
  // A warp sends row r + 2 once all have sent row r, when some may still have to receive row r - 1.
  static constexpr unsigned AREAS = 4;

  // Of the cluster's warps.
  __device__ int count() const { return parts_ * (blockDim.x / 32); }

  __device__ static Pair added(Pair a, Pair b) { return {a.at[0] + b.at[0], a.at[1] + b.at[1]}; }

  __device__ static Pair* slots(unsigned area) {
    __shared__ Pair of_warps[AREAS][MOST_PARTS * MOST_THREADS / 32];
    return of_warps[area];
  }

  __device__ static uint32_t barrier(unsigned area) {
    __shared__ uint64_t barriers[AREAS];
    return shared_address(barriers + area);
  }

  const int parts_;
  unsigned sent_ = 0;
  unsigned received_ = 0;
};
