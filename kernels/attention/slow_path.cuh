// The slow path, for a row whose result from the tensor cores is not finite.
//
// The tensor cores multiply a masked key by a weight of zero, which lets NaN and infinity through,
// and their accumulators are not normalised, so a huge V can overflow them. Both leave a result
// that is not finite, and that is cheap to notice. A warp then computes the row again on the CUDA
// cores, from only the tokens that it sees.
#pragma once

#include "mask.cuh"

// Watches the results that a thread stores.
class FiniteCheck {
 public:
  // Eight results. A product is finite only if both its factors are. In BF16 one that overflows is
  // rare, and costs only a look at what was stored; in FP16 each is multiplied by zero.
  __device__ void see(const Vector<uint32_t, 4>& pairs) {
    if constexpr (TYPE == Output::BF16) {
      add_product(pairs.at[0], pairs.at[1]);
      add_product(pairs.at[2], pairs.at[3]);
    } else {
      for (uint32_t pair : pairs.at) add_product(pair, 0);
    }
  }

  __device__ bool failed() const {
    const Packed<Element, 2> sums{{sums_}};
    return !isfinite(sums.number(0) + sums.number(1));
  }

 private:
  __device__ void add_product(uint32_t left, uint32_t right) {
    if constexpr (TYPE == Output::BF16)
      asm("fma.rn.bf16x2 %0, %1, %2, %0;" : "+r"(sums_) : "r"(left), "r"(right));
    else
      asm("fma.rn.f16x2 %0, %1, %2, %0;" : "+r"(sums_) : "r"(left), "r"(right));
  }

  uint32_t sums_ = 0;
};

// Whether any lane's check failed. A whole warp calls this after its stores.
__device__ inline bool warp_needs_slow_path(bool own_check_failed) {
  // So that each lane can read what the others stored.
  __syncwarp();
  return __any_sync(~0u, own_check_failed);
}

// A whole warp reads back a head that has been stored.
__device__ inline bool is_finite(const Element* head, int head_size) {
  bool own_are_finite = true;
#pragma unroll 1
  for (int column = threadIdx.x % 32; column < head_size; column += 32)
    own_are_finite &= isfinite(float(head[column]));
  return __all_sync(~0u, own_are_finite);
}

// One thread's dot product of two heads.
__device__ inline float dot(const Element* left, const Element* right, int head_size) {
  float sum = 0.f;
#pragma unroll 1
  for (int column = 0; column < head_size; column += 8) {
    const auto lefts = Packed<Element, 8>::load(left + column);
    const auto rights = Packed<Element, 8>::load(right + column);
#pragma unroll
    for (int i = 0; i < 8; ++i) sum = fmaf(lefts.number(i), rights.number(i), sum);
  }
  return sum;
}

// A weighted sum of tokens' heads, in FP32. A warp shares it: each lane has two of every 64
// columns.
class WeightedSum {
 public:
  __device__ explicit WeightedSum(int head_size) : head_size_(head_size) {}

  // Adds weight_of(token) times head_of(token), for the tokens that `line` does not hide. The lanes
  // find 32 weights at a time, one each. It stops once every sum is NaN, so that a model that has
  // diverged is not also slow.
  __device__ void add(TokenRange tokens, const MaskLine& line, auto weight_of, auto head_of) {
#pragma unroll 1
    for (int first = tokens.first; first < tokens.end && !is_all_nan(); first += 32) {
      const int count = min(32, tokens.end - first);
      const bool is_seen = lane() < count && !line.hides(first + lane());
      const float own_weight = is_seen ? weight_of(first + lane()) : 0.f;
#pragma unroll 1
      for (int i = 0; i < count; ++i) {
        if (MASK && !__shfl_sync(~0u, is_seen, i)) continue;
        add_one(__shfl_sync(~0u, own_weight, i), head_of(first + i));
      }
    }
  }

  __device__ void store(Element* to, float factor) const {
#pragma unroll
    for (int i = 0; i < PAIRS; ++i) {
      const Vector<float, 2> pair{sums_[i][0] * factor, sums_[i][1] * factor};
      if (column(i) < head_size_) store_vector(to + column(i), rounded<TYPE>(pair));
    }
  }

 private:
  static constexpr int PAIRS = panels(HEAD_DIM > V_DIM ? HEAD_DIM : V_DIM);

  __device__ static int lane() { return threadIdx.x % 32; }
  __device__ static int column(int pair) { return 64 * pair + 2 * lane(); }

  __device__ void add_one(float weight, const Element* head) {
#pragma unroll
    for (int i = 0; i < PAIRS; ++i) {
      if (column(i) >= head_size_) continue;
      const auto pair = Packed<Element, 2>::load(head + column(i));
      sums_[i][0] = fmaf(weight, pair.number(0), sums_[i][0]);
      sums_[i][1] = fmaf(weight, pair.number(1), sums_[i][1]);
    }
  }

  __device__ bool is_all_nan() const {
    bool own_are_nan = true;
#pragma unroll
    for (int i = 0; i < PAIRS; ++i)
      if (column(i) < head_size_) own_are_nan &= isnan(sums_[i][0]) && isnan(sums_[i][1]);
    return __all_sync(~0u, own_are_nan);
  }

  int head_size_;
  float sums_[PAIRS][2] = {};
};

// A whole warp computes one query's output again, unless it is finite. `head_in(array, key)` finds
// a key's head in K or V.
__device__ void repair_output(const Attention& attention, int batch, int token, int head,
                              TokenRange keys, const MaskLine& line, auto head_in) {
  Element* out = attention.out.at(batch, token, head);
  if (is_finite(out, attention.v_head_size)) return;
  // An lse of NaN has come from a score that the query sees, so NaN is the right result.
  if (attention.lse && isnan(attention.lse[attention.row(batch, token, head)])) return;

  const Element* query = attention.q.at(batch, token, head);
  const auto score_of = [&](int key) {
    return line.score(attention, dot(query, head_in(attention.k, key), attention.head_size), key);
  };
  float largest = -INFINITY;
#pragma unroll 1
  for (int key = keys.first + threadIdx.x % 32; key < keys.end; key += 32)
    largest = fmaxf(largest, score_of(key));
  for (int lanes = 1; lanes < 32; lanes *= 2)
    largest = fmaxf(largest, __shfl_xor_sync(~0u, largest, lanes));

  // The weights add up to 1 at most, so no finite V can overflow the sums.
  const float most_weight = __fdividef(1.f, max(1, keys.end - keys.first));
  float total = 0.f;
  const auto weight_of = [&](int key) {
    const float exponent = (score_of(key) - base_of(largest)) * attention.log2_unit();
    const float weight = most_weight * fast_exp2(exponent);
    total += weight;
    return weight;
  };
  WeightedSum output(attention.v_head_size);
  output.add(keys, line, weight_of, [&](int key) { return head_in(attention.v, key); });
  for (int lanes = 1; lanes < 32; lanes *= 2) total += __shfl_xor_sync(~0u, total, lanes);
  const float share = attention.total(head, largest, __fdividef(total, most_weight)).share_of_keys;
  output.store(out, normaliser(total) * share);
}
