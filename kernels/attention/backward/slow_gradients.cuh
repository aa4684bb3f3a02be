// The gradients of one token on the CUDA cores, from only the tokens that the mask joins it to.
// slow_path.cuh says when they are needed.
#pragma once

#include "../slow_path.cuh"

// A whole warp calls each function, which leaves a finite gradient as it is. Tokens are numbered as
// in the arrays.
struct SlowGradients {
  const Attention& attention;
  Heads<const Element> grad;
  const float* row_terms;
  Sequence sequence;

  __device__ void repair_dq(const Heads<Element>& dq, int query, int head) const {
    Element* to = dq.at(sequence.batch, query, head);
    if (is_finite(to, attention.head_size)) return;
    const int end = query + diagonal() + 1;
    const int first = WINDOW ? end - attention.window_keys() : 0;
    const TokenRange keys{max(sequence.first_key, first),
                          min(sequence.first_key + sequence.keys, end)};
    WeightedSum sum(attention.head_size);
    sum.add(
        keys, MaskLine::of_query(attention, sequence, head, query),
        [&](int key) { return ds(query, key, head); },
        [&](int key) { return attention.k.at(sequence.batch, key, head / attention.group); });
    sum.store(to, attention.scale);
  }

  __device__ void repair_dk(const Heads<Element>& dk, int key, int kv_head) const {
    Element* to = dk.at(sequence.batch, key, kv_head);
    if (is_finite(to, attention.head_size)) return;
    const auto weight_of = [&](int query, int head) { return ds(query, key, head); };
    sum_over_queries(key, kv_head, weight_of, attention.q, attention.head_size)
        .store(to, attention.scale);
  }

  __device__ void repair_dv(const Heads<Element>& dv, int key, int kv_head) const {
    Element* to = dv.at(sequence.batch, key, kv_head);
    if (is_finite(to, attention.v_head_size)) return;
    const auto weight_of = [&](int query, int head) {
      return p(query, key, head, dot_product(query, key, head));
    };
    sum_over_queries(key, kv_head, weight_of, grad, attention.v_head_size).store(to, 1.f);
  }

 private:
  // A query sees the keys up to its own number and this.
  __device__ int diagonal() const {
    return sequence.first_key + attention.diagonal(sequence.queries, sequence.keys) -
           sequence.first_query;
  }

  __device__ float dot_product(int query, int key, int head) const {
    return dot(attention.q.at(sequence.batch, query, head),
               attention.k.at(sequence.batch, key, head / attention.group), attention.head_size);
  }

  __device__ float p(int query, int key, int head, float product) const {
    const int64_t row = attention.row(sequence.batch, query, head);
    const float lse = attention.lse[row];
    const float error = MASK && attention.lse_error ? attention.lse_error[row] : 0.f;
    const MaskLine line = MaskLine::of_query(attention, sequence, head, query);
    const float exponent = fmaf(line.score(attention, product, key), attention.unit(), -lse);
    return lse == -INFINITY ? 0.f : fast_exp2((exponent - error) * LOG2_E);
  }

  __device__ float ds(int query, int key, int head) const {
    const float row_term = row_terms[attention.row(sequence.batch, query, head)];
    const float dp =
        dot(grad.at(sequence.batch, query, head),
            attention.v.at(sequence.batch, key, head / attention.group), attention.v_head_size);
    const float product = dot_product(query, key, head);
    const float tanh = CAPPED ? attention.capped(product) : 0.f;
    return p(query, key, head, product) * (dp - row_term) * fmaf(-tanh, tanh, 1.f);
  }

  // Over the queries that see this key, in every head of its group.
  __device__ WeightedSum sum_over_queries(int key, int kv_head, auto weight_of,
                                          const Heads<const Element>& array, int head_size) const {
    const int first = key - diagonal();
    const int end_of_all = sequence.first_query + sequence.queries;
    const TokenRange queries{
        max(sequence.first_query, first),
        WINDOW ? min(end_of_all, first + attention.window_keys()) : end_of_all};
    WeightedSum sum(head_size);
#pragma unroll 1
    for (int head = kv_head * attention.group; head < (kv_head + 1) * attention.group; ++head)
      sum.add(
          queries, MaskLine::of_key(attention, sequence.number, sequence.batch, head, key, 0),
          [&](int query) { return weight_of(query, head); },
          [&](int query) { return array.at(sequence.batch, query, head); });
    return sum;
  }
};
