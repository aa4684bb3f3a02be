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
#include <rooftile/params.cuh>
#include <rooftile/reducers.cuh>

using namespace rooftile;
using Element = ElementOf<Output::DTYPE>;
using Pair = Vector<float, 2>;
template <typename T>
using Words = Vector<float, sizeof(T) / 4>;

using Elements = Packed<Element, WIDTH>;

// Rows that lie `pitch` elements apart.
template <typename T>
struct Matrix {
  T* first;
  int64_t pitch;
  ROOFTILE_MEMBERS(first, pitch)

  __device__ T* row(int64_t index) const { return first + index * pitch; }
};
using InputMatrix = Matrix<const Element>;
using OutputMatrix = Matrix<Element>;

struct Sizes {
  int64_t rows;
  int length;
  // The blocks of a cluster, which share a row.
  int parts;
  ROOFTILE_MEMBERS(rows, length, parts)
};

// A source gives the thread's vector number `j`, which starts at `column`. This one loads it.
struct Loaded {
  const Element* first;

  __device__ Elements operator()(int, int column) const { return Elements::load(first + column); }
};

// A source in registers.
struct Held : Loaded {
  Elements vectors[HELD ? HELD : 1];

  __device__ Elements operator()(int j, int column) const {
    return HELD ? vectors[j] : Loaded::operator()(j, column);
  }
};

// A team has this many buffers of a row each in shared memory. A team that has its block to itself
// may use one more.
constexpr int BUFFERS_PER_TEAM = 4;

// A source in the thread's own slots of such a buffer.
struct Staged {
  const Elements* first;

  __device__ Elements operator()(int j, int) const { return first[j * blockDim.x]; }
};

class Team {
 public:
  __device__ explicit Team(Sizes sizes)
      : row(int64_t(CLUSTERED ? cluster_index() : blockIdx.x) * blockDim.y + threadIdx.y),
        rows_(sizes.rows),
        length_(sizes.length),
        parts_(CLUSTERED ? sizes.parts : 1),
        rank_(CLUSTERED ? cluster_rank() : 0) {
    if constexpr (CLUSTERED) {
      if (threadIdx.x < EXCHANGES) {
        barrier_init(arrival_barrier(threadIdx.x), 1);
        fence_barrier_init();
      }
      __syncwarp();
      // The first `reduce` waits for this, before it signals the other blocks' barriers.
      cluster_arrive();
    }
    grid_dependency_wait();
    grid_launch_dependents();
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
  // The teams in the grid.
  __device__ int64_t count() const { return int64_t(gridDim.x / parts_) * blockDim.y; }

  __device__ void each_vector(auto visit, bool is_wanted) const {
    const int first = (rank_ * blockDim.x + threadIdx.x) * WIDTH;
    const int step = parts_ * blockDim.x * WIDTH;
    const int end = is_wanted ? length_ : 0;
    if constexpr (HELD) {
#pragma unroll
      for (int j = 0; j < HELD; ++j)
        if (first + j * step < end) visit(j, first + j * step);
    } else {
#pragma unroll 4
      for (int column = first; column < end; column += step) visit(0, column);
    }
  }

  // Loads this team's row into registers.
  template <typename T>
  __device__ Held hold(Matrix<T> matrix) const {
    const Element* from = matrix.row(row);
    Held held{from};
    if (HELD)
      each_vector([&](int j, int column) { held.vectors[j] = Elements::load(from + column); },
                  has_row());
    return held;
  }

  // Starts the copy of row `next` of a matrix, which lies at `from`, to a buffer in shared memory.
  __device__ void stage(int buffer, const Element* from, int64_t next) const {
    each_vector(
        [&](int j, int column) { cp_async(shared_address(slot(buffer, j)), from + column, true); },
        has(next));
  }

  // It serves as `hold` does, once that copy is complete.
  __device__ Staged staged(int buffer) const { return {slot(buffer, 0)}; }

  // Starts this block's share of a later row on its way to L2, which keeps DRAM busy while a team
  // computes. Past about 8 MB ahead, L2 loses such rows before they are read.
  __device__ void prefetch(InputMatrix matrix, int64_t later) const {
#if __CUDA_ARCH__ >= 900
    const int share = (length_ / WIDTH + parts_ - 1) / parts_ * WIDTH;
    const int count = min(share, length_ - rank_ * share);
    if (HELD && sizeof(Elements) == 16 && threadIdx.x == 0 && has(later) && count > 0) {
      const Element* from = matrix.row(later) + rank_ * share;
      const int bytes = count * int(sizeof(Element));
      asm volatile("cp.async.bulk.prefetch.L2.global [%0], %1;" ::"l"(from), "r"(bytes));
    }
#endif
  }

  // For a cluster that holds its row for long.
  __device__ Held hold_and_prefetch(InputMatrix matrix) const {
    constexpr int ELEMENTS_AHEAD = (5 << 20) / sizeof(Element);
    const Held held = hold(matrix);
    if (CLUSTERED) prefetch(matrix, row + ELEMENTS_AHEAD / length_);
    return held;
  }

  // Calls `visit` with each of this thread's elements of the sources.
  __device__ void each(auto visit, const auto&... sources) const {
    const auto visit_elements = [&](const auto&... vectors) {
#pragma unroll
      for (int i = 0; i < WIDTH; ++i) visit(vectors.number(i)...);
    };
    each_vector([&](int j, int column) { visit_elements(sources(j, column)...); }, has_row());
  }

  // Stores what `formula` makes of them in this team's row, and gives that as a source.
  __device__ Held write(OutputMatrix matrix, auto formula, const auto&... sources) const {
    Element* to = matrix.row(row);
    Held held{to};
    each_vector(
        [&](int j, int column) {
          const auto results = rounded<Output::DTYPE>(apply(formula, sources(j, column)...));
          store_vector(to + column, results);
          held.vectors[j] = Elements::load(results.at);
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

  // An all-reduce over the team, in a fixed order.
  template <typename T>
  __device__ T reduce(T own, T identity, auto join) {
    __shared__ Words<T> words[EXCHANGES][MOST_PARTS * MOST_THREADS / 32];
    own = among_lanes(own, min(32, blockDim.x), join);
    if (!CLUSTERED && blockDim.x <= 32) return own;

    // Each warp gives its result to every block of the team.
    const int warps = blockDim.x / 32;
    const int lane = threadIdx.x % 32;
    const unsigned exchange = calls_ % EXCHANGES;
    T* of_warps = reinterpret_cast<T*>(words[exchange]) + threadIdx.y * parts_ * warps;
    T* slot = of_warps + rank_ * warps + threadIdx.x / 32;
    if constexpr (CLUSTERED) {
      if (calls_ == 0) cluster_wait();
      const uint32_t arrivals = arrival_barrier(exchange);
      if (threadIdx.x == 0) barrier_expect(arrivals, parts_ * warps * sizeof own);
      // Lane i sends to block i, two words at a time.
      const auto sent = __builtin_bit_cast(Words<T>, own);
      for (int i = 0; i < sizeof own / 4 && lane < parts_; i += 2)
        store_to(shared_address(slot) + 4 * i, lane, sent.at[i], sent.at[i + 1], arrivals);
      const unsigned phase = calls_ / EXCHANGES % 2;
      barrier_wait(arrivals, phase);
    } else {
      if (lane == 0) *slot = own;
      __syncthreads();
    }
    ++calls_;

    own = lane < parts_ * warps ? of_warps[lane] : identity;
#pragma unroll 1
    for (int other = lane + 32; other < parts_ * warps; other += 32)
      own = join(own, of_warps[other]);
    return among_lanes(own, 32, join);
  }

  __device__ Pair sum(float first, float second = 0.f) {
    return reduce<Pair>({first, second}, {},
                        [](Pair a, Pair b) { return Pair{a.at[0] + b.at[0], a.at[1] + b.at[1]}; });
  }

 private:
  // `reduce` alternates between two areas of shared memory, so that one barrier a call keeps a warp
  // from overwriting what another still reads.
  static constexpr unsigned EXCHANGES = 2;

  __device__ static Elements* slot(int buffer, int j) {
    extern __shared__ __align__(16) uint8_t staged[];
    const unsigned vector = threadIdx.y * BUFFERS_PER_TEAM * HELD + buffer * HELD + j;
    return reinterpret_cast<Elements*>(staged) + vector * blockDim.x + threadIdx.x;
  }

  // The mbarrier that completes once every warp of the cluster has written to this area.
  __device__ static uint32_t arrival_barrier(int exchange) {
    __shared__ uint64_t barriers[EXCHANGES];
    return shared_address(barriers + exchange);
  }

  template <typename T>
  __device__ static T among_lanes(T own, int lanes, auto join) {
#pragma unroll
    for (int distance = 1; distance < 32; distance *= 2)
      if (distance < lanes) own = join(own, reducers::shuffle_xor(own, distance));
    return own;
  }

  int64_t rows_;
  int length_;
  int parts_;
  int rank_;
  unsigned calls_ = 0;
};

// Blackwell's compiler keeps a row unpacked between the passes, which takes twice the registers.
#if __CUDA_ARCH__ >= 1000 && HELD * WIDTH >= 64
constexpr int RESIDENT_BLOCKS = 1;
#else
constexpr int RESIDENT_BLOCKS = BLOCKS_PER_SM;
#endif
