// What every attention kernel is given, and how a query's dot products become its logits.
//
// out = softmax(logits) V for each head. Arrays are (batch, seqlen, heads, head_dim), with any
// strides that keep a head's elements contiguous and aligned to 16 bytes. A head of Q or K may be
// shorter than HEAD_DIM, and one of V shorter than V_DIM, and then reads as padded with zeros.
// `group` query heads share a KV head.
//
// Three switches keep what a problem does not use out of its kernels:
//
// GENERAL  There may be a window, on either side, and sinks.
// CAPPED   Logits have a soft cap.
// MASK     A mask's values or ALiBi's slopes are added to the logits: see mask.cuh.
#pragma once

#include <rooftile/element.cuh>
#include <rooftile/grid.cuh>
#include <rooftile/heads.cuh>
#include <rooftile/params.cuh>

using namespace rooftile;

constexpr Output TYPE = Output::DTYPE;
using Element = ElementOf<TYPE>;
static_assert(HEAD_DIM % 32 == 0 && V_DIM % 32 == 0, "results are stored 32 columns at a time");

// Shared memory holds a head as panels of 64 elements, which are the rows of the 128-byte swizzle.
__host__ __device__ constexpr int panels(int dim) { return (dim + 63) / 64; }

constexpr bool WINDOW = GENERAL;
constexpr bool SINKS = GENERAL;

// The corner of the scores that a causal mask's diagonal passes through.
enum Corner : int { NO_CORNER, TOP_LEFT, BOTTOM_RIGHT };

enum MaskType : int { NO_VALUES, BOOLEAN, BIAS, BIAS_F32 };

// (batch, heads, queries, keys). Strides count bytes, and are 0 along an axis that is broadcast.
struct MaskArray {
  const uint8_t* first;
  int64_t batch_stride;
  int64_t head_stride;
  int query_stride;
  int key_stride;
  MaskType type;
  ROOFTILE_MEMBERS(first, batch_stride, head_stride, query_stride, key_stride, type)
};

// What to subtract from a row's scores. -inf would give NaN.
__device__ inline float base_of(float largest) { return largest == -INFINITY ? 0.f : largest; }

// A row with no key gives zeros.
__device__ inline float normaliser(float sum) { return sum == 0.f ? 0.f : __fdividef(1.f, sum); }

// A row's softmax with its sink. `sum` adds up exp(logit - largest_logit).
struct RowTotal {
  float largest_logit;
  float sum;
  // What the sink leaves to the keys.
  float share_of_keys;
};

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
  int v_head_size;
  Corner corner;
  float scale;
  // A query sees `window` keys up to and with the diagonal's, and `ahead` keys after it.
  int window;
  int ahead;
  float cap;
  // One logit for each head, or null.
  const float* sinks;
  // What rounding took from lse, or null.
  float* lse_error;
  // ALiBi's, for each head, or null. A sequence's are `slopes_pitch` after those of the one before.
  const float* slopes;
  int slopes_pitch;
  MaskArray mask;
  ROOFTILE_MEMBERS(q, k, v, out, lse, batches, queries, keys, heads, group, head_size, v_head_size,
                   corner, scale, window, ahead, cap, sinks, lse_error, slopes, slopes_pitch, mask)

  // The last key that query 0 sees, in a sequence of these lengths. It may lie outside the keys.
  __device__ int diagonal(int own_queries, int own_keys) const {
    if (corner == NO_CORNER) return own_keys;
    return own_key(own_queries, own_keys) + (WINDOW ? ahead : 0);
  }

  // The key at query 0's own position.
  __device__ int own_key(int own_queries, int own_keys) const {
    return corner == TOP_LEFT ? 0 : own_keys - own_queries;
  }

  // The keys that a query sees at most, which end at its `diagonal`.
  __device__ int window_keys() const { return window + ahead; }

  __device__ bool hides_keys() const {
    return corner != NO_CORNER || (MASK && mask.type != NO_VALUES);
  }

  // A score is a dot product, or with a cap its tanh, and the exponential's FMA scales it for free.
  // Only if something is added to the logits does a kernel make those first, and they are then its
  // scores.
  __device__ bool adds() const { return MASK && (mask.type >= BIAS || slopes); }
  __device__ float factor_before_adding() const { return adds() ? unadded_unit() : 1.f; }
  // The logit that a score of 1 stands for.
  __device__ float unit() const { return adds() ? 1.f : unadded_unit(); }
  __device__ float log2_unit() const { return unit() * LOG2_E; }
  __device__ float unadded_unit() const { return CAPPED ? cap : scale; }

  __device__ float capped(float dot) const {
    if (!CAPPED) return dot;
    float tanh;
    asm("tanh.approx.f32 %0, %1;" : "=f"(tanh) : "f"(dot * __fdividef(scale, cap)));
    return tanh;
  }

  // A query's index in an array that is (batch, heads, seqlen), as lse is.
  __device__ int64_t row(int batch, int token, int head) const {
    return (int64_t(batch) * heads + head) * queries + token;
  }

  // `largest` is the row's largest score, and `sum` that of its weights.
  __device__ RowTotal total(int head, float largest, float sum) const {
    const float largest_logit = largest * unit();
    if (!SINKS || !sinks) return {largest_logit, sum, 1.f};
    const float most = fmaxf(largest_logit, sinks[head]);
    const float of_keys = sum * fast_exp2((largest_logit - base_of(most)) * LOG2_E);
    const float of_all = of_keys + fast_exp2((sinks[head] - base_of(most)) * LOG2_E);
    return {most, of_all, of_keys * normaliser(of_all)};
  }

  // With no key and no sink it is -inf.
  __device__ void store_lse(int batch, int token, int head, const RowTotal& total) const {
    const float logarithm = __logf(total.sum);
    const float value = total.largest_logit + logarithm;
    if (lse) lse[row(batch, token, head)] = value;
    if (MASK && lse_error)
      lse_error[row(batch, token, head)] =
          value == -INFINITY ? 0.f : (total.largest_logit - value) + logarithm;
  }
};

// Where one sequence's tokens lie in the arrays.
struct Sequence {
  int number;
  int batch;
  int first_query;
  int queries;
  int first_key;
  int keys;
};

// The tokens from `first` up to `end`.
struct TokenRange {
  int first;
  int end;
};
