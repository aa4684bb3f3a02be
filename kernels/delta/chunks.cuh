// The gated delta rule in chunks of 64 tokens: what its kernels share.
//
// For one head, each token does this to the state S, which is (key, value):
//
//   S *= exp(g);   e = v - S^T k;   S += beta k e^T;   o = scale S^T q
//
// Within a chunk, let c be the running sum of g, and D[i][j] = exp(c[i] - c[j]) for i >= j. With a
// token in each row, G = (K K^T) o D below the diagonal, and P = scale (Q K^T) o D:
//
//   R  = V - exp(c) K S                         the residuals against the chunk's first state
//   E  = (I + G beta)^-1 R                      every token's e
//   O  = scale exp(c) Q S + P beta E
//   S' = exp(c[63]) S + K^T exp(c[63] - c) beta E
//
// The gradient of the state takes the same steps in reverse, where Z is the gradient of beta E:
//
//   Z  = (I + beta G)^-T (exp(c[63] - c) K dS' + P^T dO)
//   dS = exp(c[63]) dS' + Q^T scale exp(c) dO - K^T exp(c) beta Z
//
// No exponent is positive, so a decay that underflows does no harm. The inverses do not depend on
// the state: prepare.cu makes them for all chunks at once, and sweep.cu then carries the state.
#pragma once

#include <rooftile/grid.cuh>
#include <rooftile/heads.cuh>

#include "panels.cuh"

constexpr int CHUNK = PANEL;
constexpr int HEAD_PANELS = HEAD_DIM / PANEL;
// A chunk of one head of Q, K or V.
constexpr int TILE_BYTES = HEAD_PANELS * PANEL_BYTES;

enum Direction { FORWARD, REVERSE };

struct Chunk {
  int batch;
  int first_token;
  // How many of its 64 tokens are its sequence's. None are in a slot that no sequence uses.
  int tokens;
  int slot;
};

struct Sequence {
  int batch;
  int first_token;
  int tokens;
  int first_slot;

  __device__ int chunks() const { return (tokens + CHUNK - 1) / CHUNK; }

  __device__ Chunk chunk(int index) const {
    const int before = index * CHUNK;
    return {batch, first_token + before, min(CHUNK, tokens - before), first_slot + index};
  }
};

// Either a batch of `count` sequences of one `length`, or `count` that are packed into one row.
//
// Each chunk has a slot in the workspace. A packed sequence's first slot follows from its own start
// alone, at the cost of up to one unused slot for each sequence.
struct Sequences {
  const int* starts;
  int count;
  int length;
  ROOFTILE_MEMBERS(starts, count, length)

  __device__ Sequence operator[](int index) const {
    if (!starts) return {index, 0, length, index * ((length + CHUNK - 1) / CHUNK)};
    // check_starts.cu refuses bad starts. These kernels only stay in bounds.
    const int first = min(max(starts[index], 0), length);
    const int end = min(max(starts[index + 1], first), length);
    return {0, first, end - first, first / CHUNK + index};
  }

  __device__ Chunk chunk_in(int slot) const {
    int index = starts ? 0 : slot / ((length + CHUNK - 1) / CHUNK);
    for (int end = count; starts && end - index > 1;) {
      const int middle = (index + end) / 2;
      if ((*this)[middle].first_slot <= slot) {
        index = middle;
      } else {
        end = middle;
      }
    }
    const Sequence sequence = (*this)[index];
    if (slot < sequence.first_slot) return {};
    return sequence.chunk(slot - sequence.first_slot);
  }
};

// What multiplies each token in a sweep. The norms of Q and K are in these, so that Q and K
// themselves go to the tensor cores as they came, with no further rounding.
struct Factors {
  // Of what the key reads from the state, and of what it writes there.
  float read[CHUNK];
  float write[CHUNK];
  float query[CHUNK];
  // c, as a power of two.
  float log_decay[CHUNK];
};

// The workspace has a record for each slot and value head: some panels, and Factors for each
// direction that the call sweeps in.
struct Records {
  TensorMap panel_map;
  TensorMap factor_map;
  Element* panels;
  Factors* factors;
  // For each record, how many warps have written their parts. The counts start from zero. It is
  // null if the sweeps wait for all of prepare.cu to end.
  int* progress;
  int panels_each;
  int directions;
  int heads;
  ROOFTILE_MEMBERS(panel_map, factor_map, panels, factors, progress, panels_each, directions, heads)

  // The panels of a record. MIXING is P times the inverse, for the one direction that needs it.
  static constexpr int MIXING = 1;
  __device__ static constexpr int inverse(Direction direction) { return 2 * direction; }
  // The backward pass also saves E or Z, and the transpose of S or dS'.
  __device__ static constexpr int solution(Direction direction) {
    return 3 + direction * HEAD_PANELS;
  }
  __device__ static constexpr int state(Direction direction) {
    return 3 + (2 + direction * HEAD_PANELS) * HEAD_PANELS;
  }
  static constexpr int BACKWARD_PANELS = 3 + 2 * (1 + HEAD_PANELS) * HEAD_PANELS;

  __device__ bool has_reverse() const { return directions > REVERSE; }

  __device__ bool are_streamed() const { return progress; }

  // A whole warp calls this when it has written its part of a record.
  __device__ void announce(int record) const {
    if (!are_streamed()) return;
    __syncwarp();
    if (threadIdx.x % 32 > 0) return;
    asm volatile("{ .reg .b32 before; atom.release.gpu.global.add.u32 before, [%0], 1; }" ::"l"(
                     progress + record)
                 : "memory");
  }

  // Waits until this thread may load a record. That cannot be for ever: a dependent launch starts
  // only once every block of prepare.cu has, and those wait for no sweep.
  __device__ void wait_for(int record) const {
    if (!are_streamed()) return;
    int warps;
    do {
      asm volatile("ld.acquire.gpu.global.u32 %0, [%1];"
                   : "=r"(warps)
                   : "l"(progress + record)
                   : "memory");
    } while (warps < WARPGROUP / 32);
    fence_async_global();
  }

  __device__ int index(const Chunk& chunk, int head) const { return chunk.slot * heads + head; }

  __device__ int factors_index(int record, Direction direction) const {
    return record * directions + direction;
  }

  __device__ GlobalRows rows(int record, int panel) const {
    return {panels + int64_t(record * panels_each + panel) * PANEL * PANEL};
  }

  __device__ void load(uint32_t to, int record, int panel, uint32_t barrier) const {
    tma_load(to, panel_map, (record * panels_each + panel) * PANEL, 0, barrier);
  }
};

// What the backward pass gives for each token.
struct TokenGradients {
  Heads<Element> dq;
  Heads<Element> dk;
  Heads<Element> dv;
  Heads<float> dg;
  Heads<float> dbeta;
  ROOFTILE_MEMBERS(dq, dk, dv, dg, dbeta)
};

// Loads panels of a chunk of one head, through a map of (batch, heads, seqlen, head_dim).
__device__ inline void load_chunk(uint32_t to, const TensorMap& map, const Chunk& chunk, int head,
                                  uint32_t barrier, int first_panel = 0, int panels = HEAD_PANELS) {
  for (int i = 0; i < panels; ++i) {
    const int column = (first_panel + i) * PANEL;
    tma_load(to + i * PANEL_BYTES, map, {chunk.batch, head, chunk.first_token, column}, barrier);
  }
}

__device__ inline GlobalRows chunk_rows(const Heads<Element>& array, const Chunk& chunk, int head,
                                        int panel) {
  Element* first = array.at(chunk.batch, chunk.first_token, head) + panel * PANEL;
  return {first, array.token_stride, chunk.tokens};
}

// The whole block calls this. Each group of `threads` sets up a barrier for one thread's loads.
__device__ inline void initialise_load_barrier(uint32_t barrier, int threads) {
  if (threadIdx.x % threads == 0) {
    barrier_init(barrier, 1);
    fence_barrier_init();
  }
  __syncthreads();
}

// The sum of `value` over this lane and those before it.
__device__ inline float warp_running_sum(float value) {
#pragma unroll
  for (int distance = 1; distance < 32; distance *= 2) {
    const float earlier = __shfl_up_sync(~0u, value, distance);
    if (threadIdx.x % 32 >= distance) value += earlier;
  }
  return value;
}
