// The rotary embedding, which pairs element i of a head with element i + size / 2.
//
// A thread takes one vector of each half, in HEADS heads, which share its cosines and sines.
//
// If CACHED, x ends in `kv_heads` heads of keys and as many of values, which go to the end of each
// sequence in k and v. The values are not rotated.

#include <rooftile/element.cuh>
#include <rooftile/grid.cuh>
#include <rooftile/heads.cuh>
#include <rooftile/params.cuh>
#include <rooftile/require.cuh>

using namespace rooftile;
using Element = ElementOf<Output::DTYPE>;
using Eight = Packed<Element, 8>;

// (batch, seqlen, head_dim).
struct Angles {
  const Element* first;
  int64_t batch_stride;
  int64_t token_stride;
  ROOFTILE_MEMBERS(first, batch_stride, token_stride)

  __device__ const Element* at(unsigned batch, unsigned token) const {
    return first + batch * batch_stride + token * token_stride;
  }
};

struct RotaryParams {
  Heads<const Element> x;
  Angles cos;
  Angles sin;
  // Contiguous.
  Element* out;
  unsigned tokens;
  // All of x's.
  unsigned heads;
  // Of head_dim.
  unsigned half;
  // The threads that have work.
  unsigned count;
  // The rest are used only if CACHED. `keys` is the tokens that a sequence's cache holds.
  const int* lengths;
  Heads<Element> k;
  Heads<Element> v;
  unsigned kv_heads;
  unsigned keys;
  ROOFTILE_MEMBERS(x, cos, sin, out, tokens, heads, half, count, lengths, k, v, kv_heads, keys)
};

extern "C" __global__ void __launch_bounds__(THREADS) rotary(const RotaryParams params) {
  const unsigned tokens = params.tokens;
  const unsigned heads = params.heads;
  const unsigned half = params.half;
  const unsigned kv_heads = params.kv_heads;
  const unsigned thread = blockIdx.x * THREADS + threadIdx.x;
  const unsigned vectors = half / 8;
  const unsigned groups = (heads + HEADS - 1) / HEADS;
  const unsigned row = thread / vectors / groups;
  const unsigned head = thread / vectors % groups * HEADS;
  const unsigned column = thread % vectors * 8;
  const unsigned batch = row / tokens;
  const unsigned token = row % tokens;
  grid_dependency_wait();
  grid_launch_dependents();
  if (thread >= params.count) return;

  const Element* x =
      params.x.first + (batch * params.x.batch_stride + token * params.x.token_stride +
                        head * params.x.head_stride + column);
  const unsigned queries = CACHED ? heads - 2 * kv_heads : heads;
  const int64_t length = CACHED ? params.lengths[batch] : 0;
  const int64_t place = CACHED ? length - tokens + token : 0;
  Element* out = params.out + ((int64_t(row) * queries + head) * 2 * half + column);
  Element* k =
      params.k.first + (batch * params.k.batch_stride + place * params.k.token_stride + column);
  Element* v =
      params.v.first + (batch * params.v.batch_stride + place * params.v.token_stride + column);

  Eight values[HEADS][2];
  Eight cosines[2];
  Eight sines[2];
#pragma unroll
  for (int side = 0; side < 2; ++side) {
#pragma unroll
    for (int i = 0; i < HEADS; ++i)
      if (head + i < heads)
        values[i][side] = Eight::load(x + i * params.x.head_stride + side * half);
    cosines[side] = Eight::load(params.cos.at(batch, token) + side * half + column);
    sines[side] = Eight::load(params.sin.at(batch, token) + side * half + column);
  }
  // After the loads have been issued, so that they do not wait for the length.
  if (CACHED) {
    ROOFTILE_REQUIRE(length <= params.keys,
                     "rotary_into_cache: a length is more than the cache holds");
    ROOFTILE_REQUIRE(length >= tokens, "rotary_into_cache: a length must count the new tokens too");
  }
#pragma unroll
  for (int i = 0; i < HEADS; ++i)
#pragma unroll
    for (int side = 0; side < 2; ++side) {
      Vector<float, 8> rotated;
#pragma unroll
      for (int j = 0; j < 8; ++j) {
        const float across = values[i][1 - side].number(j) * sines[side].number(j);
        rotated.at[j] =
            fmaf(values[i][side].number(j), cosines[side].number(j), side ? across : -across);
      }
      const unsigned key = head + i - queries;
      const unsigned value = key - kv_heads;
      if (head + i < queries)
        store_vector(out + (2 * i + side) * half, rounded<Output::DTYPE>(rotated));
      else if (CACHED && key < kv_heads)
        store_vector(k + key * params.k.head_stride + side * half, rounded<Output::DTYPE>(rotated));
      else if (CACHED && value < kv_heads)
        *reinterpret_cast<Eight*>(v + value * params.v.head_stride + side * half) = values[i][side];
    }
}
ROOFTILE_EXPORT_PARAMS(rotary);
