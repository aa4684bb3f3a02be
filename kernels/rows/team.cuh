// The threads that share a row: part of a warp, some warps, or the blocks of a cluster.
//
// A block's x lies along the row, and its y holds several teams. A thread takes vectors of WIDTH
// elements in turn with the others, and keeps HELD of them in registers, so the row is read once.
// If HELD is 0 the row is too long for that, and each pass reads it again.
#pragma once

#include <rooftile/barrier.cuh>
#include <rooftile/element.cuh>
#include <rooftile/grid.cuh>
#include <rooftile/mma.cuh>

#include "../reduce/reducers.cuh"

using namespace rooftile;
using Element = ElementOf<Output::DTYPE>;
using Pair = Vector<float, 2>;
template <typename T>
using Words = Vector<float, sizeof(T) / 4>;

using Elements = Packed<Element, WIDTH>;

// A source gives the thread's vector number `j`, which starts at `column`. This one loads it.
struct Loaded {
  const Element* first;

  __device__ Elements operator()(int, int column) const { return Elements::load(first + column); }
};

struct Held : Loaded {
  Elements vectors[HELD ? HELD : 1];

  __device__ Elements operator()(int j, int column) const {
    return HELD ? vectors[j] : Loaded::operator()(j, column);
  }
};

// A thread's own slots in shared memory.
struct Staged {
  const Elements* first;

  __device__ Elements operator()(int j, int) const { return first[j * blockDim.x]; }
};

class Team {
 public:
  // `parts` are the blocks of a cluster.
  __device__ Team(int64_t rows, int length, int parts)
      : row(int64_t(CLUSTERED ? cluster_index() : blockIdx.x) * blockDim.y + threadIdx.y),
        rows_(rows),
        length_(length),
        parts_(CLUSTERED ? parts : 1),
        rank_(CLUSTERED ? cluster_rank() : 0) {
    if constexpr (CLUSTERED) {
      if (threadIdx.x < 2) barrier_init(barrier(threadIdx.x), 1), fence_barrier_init();
      __syncwarp(), cluster_arrive();
    }
    grid_dependency_wait(), grid_launch_dependents();
  }

  // A team past the last row does nothing, but takes part in the block's barriers.
  int64_t row;
  __device__ bool has(int64_t some_row) const { return some_row < rows_; }
  __device__ bool has_row() const { return has(row); }
  __device__ bool block_has_row() const { return row - threadIdx.y < rows_; }
  __device__ bool is_leader() const { return has_row() && threadIdx.x + rank_ == 0; }
  __device__ bool owns(int column) const {
    return column >= 0 &&
           column / WIDTH % (parts_ * blockDim.x) == rank_ * blockDim.x + threadIdx.x;
  }
  __device__ int64_t count() const { return int64_t(gridDim.x / parts_) * blockDim.y; }

  __device__ void each_vector(auto visit, bool is_wanted) const {
    const int first = (rank_ * blockDim.x + threadIdx.x) * WIDTH,
              step = parts_ * blockDim.x * WIDTH, end = is_wanted ? length_ : 0;
    if constexpr (HELD) {
#pragma unroll
      for (int j = 0; j < HELD; ++j)
        if (first + j * step < end) visit(j, first + j * step);
    } else {
#pragma unroll 4
      for (int column = first; column < end; column += step) visit(0, column);
    }
  }

  __device__ Held hold(const Element* from) const {
    Held held{from};
    if (HELD)
      each_vector([&](int j, int column) { held.vectors[j] = Elements::load(from + column); },
                  has_row());
    return held;
  }

  // Starts the copy of the next row that this team takes, to the thread's own slots in set `set`.
  __device__ void stage(int set, const Element* from, int64_t next) const {
    each_vector(
        [&](int j, int column) { cp_async(shared_address(slot(set, j)), from + column, true); },
        has(next));
  }

  // It serves as `hold` does, once that copy is complete.
  __device__ Staged staged(int set) const { return {slot(set, 0)}; }

  // Starts this block's share of a later row on its way to L2, which keeps DRAM busy while a team
  // computes. Past about 8 MB ahead, L2 loses such rows before they are read.
  __device__ void prefetch(const Element* first, int64_t pitch, int64_t later) const {
#if __CUDA_ARCH__ >= 900
    const int share = (length_ / WIDTH + parts_ - 1) / parts_ * WIDTH,
              count = min(share, length_ - rank_ * share);
    if (HELD && sizeof(Elements) == 16 && threadIdx.x == 0 && has(later) && count > 0)
      asm volatile(
          "cp.async.bulk.prefetch.L2.global [%0], %1;" ::"l"(first + later * pitch + rank_ * share),
          "r"(count * int(sizeof(Element))));
#endif
  }

  // For a cluster that holds its row for long.
  __device__ Held hold_and_prefetch(const Element* first, int64_t pitch) const {
    constexpr int AHEAD = (5 << 20) / sizeof(Element);
    const Held held = hold(first + row * pitch);
    if (CLUSTERED) prefetch(first, pitch, row + AHEAD / length_);
    return held;
  }

  // Calls `visit` with each of this thread's elements of the sources.
  __device__ void each(auto visit, const auto&... sources) const {
    each_vector(
        [&](int j, int column) {
          apply([&](auto... values) { return visit(values...), 0.f; }, sources(j, column)...);
        },
        has_row());
  }

  // Stores what `formula` makes of them, and gives that as a source.
  __device__ Held write(Element* to, auto formula, const auto&... sources) const {
    Held held{to};
    each_vector(
        [&](int j, int column) {
          const auto results = rounded<Output::DTYPE>(apply(formula, sources(j, column)...));
          store_vector(to + column, results), held.vectors[j] = Elements::load(results.at);
        },
        has_row());
    return held;
  }

  __device__ static Vector<float, WIDTH> apply(auto formula, const auto&... vectors) {
    Vector<float, WIDTH> results;
#pragma unroll
    for (int i = 0; i < WIDTH; ++i) results.at[i] = formula(vectors.number(i)...);
    return results;
  }

  // Every thread gets the join of all the team's, in a fixed order. `none` changes nothing.
  template <typename T>
  __device__ T reduce(T own, T none, auto join) {
    // Two sets, so that one barrier a call keeps a warp from overwriting what another still reads.
    __shared__ Words<T> words[2][MOST_PARTS * MOST_THREADS / 32];
    own = among_lanes(own, min(32, blockDim.x), join);
    if (!CLUSTERED && blockDim.x <= 32) return own;
    const int warps = blockDim.x / 32, lane = threadIdx.x % 32;
    T* team = reinterpret_cast<T*>(words[calls_ % 2]) + threadIdx.y * parts_ * warps;
    T* slot = team + rank_ * warps + threadIdx.x / 32;
    if constexpr (CLUSTERED) {
      if (calls_ == 0) cluster_wait();
      const uint32_t arrivals = barrier(calls_ % 2);
      if (threadIdx.x == 0) barrier_expect(arrivals, parts_ * warps * sizeof own);
      const auto sent = __builtin_bit_cast(Words<T>, own);
      for (int i = 0; i < sizeof own / 4 && lane < parts_; i += 2)
        store_to(shared_address(slot) + 4 * i, lane, sent.at[i], sent.at[i + 1], arrivals);
      barrier_wait(arrivals, calls_ / 2 % 2);
    } else {
      if (lane == 0) *slot = own;
      __syncthreads();
    }
    ++calls_, own = lane < parts_ * warps ? team[lane] : none;
#pragma unroll 1
    for (int other = lane + 32; other < parts_ * warps; other += 32) own = join(own, team[other]);
    return among_lanes(own, 32, join);
  }

  __device__ Pair sum(float first, float second = 0.f) {
    return reduce<Pair>({first, second}, {},
                        [](Pair a, Pair b) { return Pair{a.at[0] + b.at[0], a.at[1] + b.at[1]}; });
  }

 private:
  __device__ static Elements* slot(int set, int j) {
    extern __shared__ __align__(16) uint8_t staged[];
    return reinterpret_cast<Elements*>(staged) +
           (threadIdx.y * 4 * HELD + set * HELD + j) * blockDim.x + threadIdx.x;
  }

  __device__ static uint32_t barrier(int set) {
    __shared__ uint64_t barriers[2];
    return shared_address(barriers + set);
  }

  template <typename T>
  __device__ static T among_lanes(T own, int lanes, auto join) {
#pragma unroll
    for (int distance = 1; distance < 32; distance *= 2)
      if (distance < lanes) own = join(own, from_lane(own, distance));
    return own;
  }

  int64_t rows_;
  int length_, parts_, rank_;
  unsigned calls_ = 0;
};

// Blackwell's compiler keeps a row unpacked between the passes, which takes twice the registers.
#if __CUDA_ARCH__ >= 1000 && HELD * WIDTH >= 64
constexpr int RESIDENT_BLOCKS = 1;
#else
constexpr int RESIDENT_BLOCKS = BLOCKS_PER_SM;
#endif

// A kernel takes its arrays in the problem's order, then its scalars, and then the team's sizes.
#define ROWS(T, name) T *name##_first, int64_t name##_pitch
#define ROW(name) (name##_first + team.row * name##_pitch)
#define ROW_KERNEL(name, ...)                                                 \
  extern "C" __global__ void __launch_bounds__(MOST_THREADS, RESIDENT_BLOCKS) \
      name(__VA_ARGS__, int64_t rows, int length, int parts)
