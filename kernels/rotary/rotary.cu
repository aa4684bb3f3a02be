// The rotary embedding, which pairs element i of a head with element i + size / 2.
//
// A thread takes one vector of each half, in HEADS heads, which share its cosines and sines.
//
// If CACHED, x ends in `kv_heads` heads of keys and as many of values, which go to the end of each
// sequence in k and v. The values are not rotated. If NORMED too, each head of the queries and the
// keys first goes through an RMSNorm.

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

// Used only if NORMED. `offset` is added to each weight.
struct HeadNorm {
  const Element* q_weight;
  const Element* k_weight;
  float eps;
  float offset;
  ROOFTILE_MEMBERS(q_weight, k_weight, eps, offset)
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
  HeadNorm norm;
  ROOFTILE_MEMBERS(x, cos, sin, out, tokens, heads, half, count, lengths, k, v, kv_heads, keys,
                   norm)
};

// The factor for a head, of which each of `lanes` neighbouring lanes has two vectors. That is a
// power of two, so they lie in one warp.
__device__ inline float rstd_of(const Eight (&own)[2], unsigned lanes, float eps) {
  float squares = 0.f;
  for (const Eight& vector : own)
    for (int j = 0; j < 8; ++j) squares = fmaf(vector.number(j), vector.number(j), squares);
  for (unsigned apart = 1; apart < lanes; apart *= 2)
    squares += __shfl_xor_sync(~0u, squares, apart);
  return rsqrtf(squares / (16 * lanes) + eps);
}

extern "C" __global__ void __launch_bounds__(THREADS) rotary(const RotaryParams params) {
  const unsigned tokens = params.tokens;
  const unsigned heads = params.heads;
  const unsigned half = params.half;
  const unsigned kv_heads = params.kv_heads;
  const bool has_work = blockIdx.x * THREADS + threadIdx.x < params.count;
  // The others repeat the first thread's loads, so that a norm's shuffles have whole warps.
  const unsigned thread = has_work ? blockIdx.x * THREADS + threadIdx.x : 0;
  const unsigned vectors = half / 8;
  const unsigned groups = (heads + HEADS - 1) / HEADS;
  const unsigned row = thread / vectors / groups;
  const unsigned head = thread / vectors % groups * HEADS;
  const unsigned column = thread % vectors * 8;
  const unsigned batch = row / tokens;
  const unsigned token = row % tokens;
  // Attention comes next, and can then fetch its cache while the projection ahead still runs.
  if (CACHED) grid_launch_dependents();
  grid_dependency_wait();
  if (!CACHED) grid_launch_dependents();
  if (!NORMED && !has_work) return;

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

  Eight values[HEADS][2] = {};
  Eight weights[HEADS][2];
  Eight cosines[2];
  Eight sines[2];
#pragma unroll
  for (int side = 0; side < 2; ++side) {
#pragma unroll
    for (int i = 0; i < HEADS; ++i)
      if (head + i < heads)
        values[i][side] = Eight::load(x + i * params.x.head_stride + side * half);
#pragma unroll
    for (int i = 0; NORMED && i < HEADS; ++i) {
      const Element* weight = head + i < queries ? params.norm.q_weight : params.norm.k_weight;
      weights[i][side] = Eight::load(weight + side * half + column);
    }
    cosines[side] = Eight::load(params.cos.at(batch, token) + side * half + column);
    sines[side] = Eight::load(params.sin.at(batch, token) + side * half + column);
  }
  // After the loads have been issued, so that they do not wait for the length.
  if (CACHED) {
    ROOFTILE_REQUIRE(length <= params.keys,
                     "rotary_into_cache: a length is more than the cache holds");
    ROOFTILE_REQUIRE(length >= tokens, "rotary_into_cache: a length must count the new tokens too");
  }
  float rstds[HEADS];
#pragma unroll
  for (int i = 0; NORMED && i < HEADS; ++i) rstds[i] = rstd_of(values[i], vectors, params.norm.eps);
  if (!has_work) return;
  const auto element = [&](int i, int side, int j) {
    const float value = values[i][side].number(j);
    return NORMED ? value * rstds[i] * (weights[i][side].number(j) + params.norm.offset) : value;
  };
#pragma unroll
  for (int i = 0; i < HEADS; ++i)
#pragma unroll
    for (int side = 0; side < 2; ++side) {
      Vector<float, 8> rotated;
#pragma unroll
      for (int j = 0; j < 8; ++j) {
        const float across = element(i, 1 - side, j) * sines[side].number(j);
        rotated.at[j] = fmaf(element(i, side, j), cosines[side].number(j), side ? across : -across);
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
