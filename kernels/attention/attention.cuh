// What every attention kernel is given, and which keys a query sees.
//
// out = softmax(scale Q K^T) V for each head. Arrays are (batch, seqlen, heads, head_dim), with any
// strides that keep a head's elements contiguous and aligned to 16 bytes. A head may be shorter
// than HEAD_DIM, and then reads as padded with zeros. `group` query heads share a KV head.
#pragma once

#include <rooftile/element.cuh>
#include <rooftile/grid.cuh>
#include <rooftile/heads.cuh>
#include <rooftile/params.cuh>

using namespace rooftile;

constexpr Output TYPE = Output::DTYPE;
using Element = ElementOf<TYPE>;
static_assert(HEAD_DIM % 64 == 0, "a head is whole rows of the 128-byte swizzle");

// The corner of the scores that a causal mask's diagonal passes through.
enum Corner : int { NO_MASK, TOP_LEFT, BOTTOM_RIGHT };

// Every kernel's parameters have one. `Work.attention` in work.py fills it.
struct Attention {
  Heads<const Element> q;
  Heads<const Element> k;
  Heads<const Element> v;
  Heads<Element> out;
  // (batch, heads, seqlen), or null.
  float* lse;
  int batches;
  int queries;
  int keys;
  int heads;
  int group;
  int head_size;
  Corner corner;
  int window;
  float scale;
  ROOFTILE_MEMBERS(q, k, v, out, lse, batches, queries, keys, heads, group, head_size, corner,
                   window, scale)

  // The last key that query 0 sees, in a sequence of these lengths. It may lie outside the keys.
  __device__ int diagonal(int own_queries, int own_keys) const {
    if (corner == NO_MASK) return own_keys;
    return corner == TOP_LEFT ? 0 : own_keys - own_queries;
  }

  __device__ float log2_scale() const { return scale * LOG2_E; }

  // A query's index in an array that is (batch, heads, seqlen), as lse is.
  __device__ int64_t row(int batch, int token, int head) const {
    return (int64_t(batch) * heads + head) * queries + token;
  }

  // `largest` is the row's largest score, and `sum` that of its weights. With no key it is -inf.
  __device__ void store_lse(int batch, int token, int head, float largest, float sum) const {
    if (lse) lse[row(batch, token, head)] = largest * scale + __logf(sum);
  }
};

// What to subtract from a row's scores. -inf would give NaN.
__device__ inline float base_of(float largest) { return largest == -INFINITY ? 0.f : largest; }

// A row with no key gives zeros.
__device__ inline float normaliser(float sum) { return sum == 0.f ? 0.f : __fdividef(1.f, sum); }
