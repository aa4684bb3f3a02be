// The consumer's side of the mainloop: one warpgroup multiplies its 64 rows of each K tile.
#pragma once

#include <rooftile/gemm_config.cuh>

namespace rooftile {

template <GemmConfig C>
struct Mainloop {
  using Layout = GemmLayout<C>;
  using A = Layout::A;
  using B = Layout::B;
  using Stages = Layout::Stages;
  static constexpr WgmmaForm MMA{
      .a = C.input, .b = C.input, .a_major = C.a_major, .b_major = C.b_major};

  // Which of the block's consumers this is.
  int consumer;
  Stages pipeline = {};
  // The empty barrier of the stage whose wgmmas may still be in flight.
  uint32_t in_flight = 0;

  // Starts the wgmmas of one stage, for as many of B's columns from `first_column` as d holds.
  template <typename T, int Count>
  __device__ void issue(T (&d)[Count], Stages at, bool accumulate, int first_column = 0) const {
    at.consumer_wait();
    const uint64_t a = A::descriptor(at.buffer(), 64 * consumer);
    const uint64_t b = B::descriptor(at.buffer() + Layout::B_OFFSET, first_column);
    if constexpr (C.fp32_accumulate) return promote(d, a, b, accumulate);
    start(d, a, b, accumulate);
  }

  // Starts a K tile's wgmmas, given the operands' descriptors.
  template <typename T, int Count>
  __device__ static void start(T (&d)[Count], uint64_t a, uint64_t b, bool accumulate) {
    wgmma_fence();
#pragma unroll
    for (int step = 0; step < A::K_STEPS; ++step)
      wgmma<MMA>(d, a + step * A::K_STEP, b + step * B::K_STEP, step > 0 || accumulate);
    wgmma_commit();
  }

  // Sums a K tile afresh and adds it to FP32 accumulators, `Part` of them at a time, since FP8
  // wgmma keeps only 13 fraction bits. It waits, so it takes another consumer to keep the tensor
  // cores busy.
  //
  // `start_part(fresh, first_column)` starts a part's wgmmas, and may do more while they run.
  // `after_part(first_column)` runs once they have read shared memory. `scale(i)` multiplies
  // element i of the part.
  template <int Part, int Count>
  __device__ static void add_fresh(float (&d)[Count], auto start_part, auto after_part,
                                   auto scale) {
#pragma unroll
    for (int first = 0; first < Count; first += Part) {
      float fresh[Part];
      start_part(fresh, 2 * first);
      wgmma_wait<0>();
      pin(fresh);
      after_part(2 * first);
#pragma unroll
      for (int i = 0; i < Part; ++i) d[first + i] += scale(i) * fresh[i];
      // Or the next part's wgmmas would be moved ahead, into registers that are not there.
      pin(d);
    }
  }

  template <int Part, int Count>
  __device__ static void add_fresh(float (&d)[Count], auto start_part) {
    add_fresh<Part>(d, start_part, [](int) {}, [](int) { return 1.f; });
  }

  // A dense K tile with FP32 accumulation. Past 192 columns, two halves take turns with the fresh
  // registers.
  template <int Count>
  __device__ static void promote(float (&d)[Count], uint64_t a, uint64_t b, bool accumulate) {
    constexpr int PART = Count > 96 ? Count / 2 : Count;
    // A loop, or it would become a select for each accumulator in every K tile.
#pragma unroll 1
    for (int left = !accumulate; left; --left) {
#pragma unroll
      for (int i = 0; i < Count; ++i) d[i] = 0.f;
      asm volatile("" : "+r"(left));
      pin(d);
    }
    add_fresh<PART>(d, [&](auto& fresh, int first_column) {
      start(fresh, a, b + first_column * B::ROW_BYTES / 16, false);
    });
  }

  // Frees the stage before the newest. Leaving the newest in flight keeps the tensor cores busy
  // across the next wait.
  __device__ void retire(int k_tile) {
    retire_with([&] {
      if (k_tile > 0) release_last();
    });
  }

  // The same for a kernel that has its own way to `release()` a stage.
  __device__ void retire_with(auto release) {
    wgmma_wait<1>();
    release();
    advance();
  }

  __device__ void advance() {
    in_flight = pipeline.empty();
    pipeline.advance();
  }

  __device__ void release_last() const { Stages::consumer_release(in_flight); }

  __device__ void multiply(Layout::Accumulators& accumulators, int k_tile) {
    issue(accumulators, pipeline, k_tile > 0);
    retire(k_tile);
  }

  // One K tile of a block-scaled GEMM, in parts of `Part` accumulators, as in `add_fresh`.
  // `meanwhile(first_column)` runs while a part's wgmmas do. The stage is freed at once.
  template <int Part>
  __device__ void multiply_scaled(Layout::Accumulators& accumulators, auto meanwhile, auto scale) {
    const uint64_t a = A::descriptor(pipeline.buffer(), 64 * consumer);
    const auto start_part = [&](auto& fresh, int first_column) {
      start(fresh, a, B::descriptor(pipeline.buffer() + Layout::B_OFFSET, first_column), false);
      meanwhile(first_column);
    };
    const auto release_after_last = [&](int first_column) {
      if (first_column + 2 * Part == C.tile_n) Stages::consumer_release(pipeline.empty());
    };
    pipeline.consumer_wait();
    add_fresh<Part>(accumulators, start_part, release_after_last, scale);
    pipeline.advance();
  }

  // One K tile of a packed A, of which each consumer has two halves of 64 rows.
  // `start_half(d, a, b, half, accumulate)` starts a half's wgmmas, given the address of this
  // consumer's share of A, and B's descriptor.
  __device__ void multiply_packed(Layout::Accumulators& upper, Layout::Accumulators& lower,
                                  int k_tile, auto start_half) {
    const uint32_t a = pipeline.buffer() + consumer * (C.packed_a_bytes / Layout::CONSUMERS);
    const uint64_t b = B::descriptor(pipeline.buffer() + Layout::B_OFFSET);
    const auto add_half = [&](Layout::Accumulators& d, int half) {
      if constexpr (C.fp32_accumulate) {
        add_fresh<C.tile_n / 2>(d, [&](auto& fresh, int) { start_half(fresh, a, b, half, false); });
      } else {
        start_half(d, a, b, half, k_tile > 0);
        // For the half before, whose operands' registers the next will take.
        wgmma_wait<1>();
      }
    };
    pipeline.consumer_wait();
    add_half(upper, 0);
    if (k_tile > 0) release_last();
    add_half(lower, 1);
    advance();
  }

  // After a tile's last K tile: the accumulators may then be read.
  __device__ void finish(Layout::Accumulators& accumulators) const {
    wgmma_wait<0>();
    release_last();
    pin(accumulators);
  }

  // The same after `multiply_packed`.
  __device__ void finish(Layout::Accumulators& upper, Layout::Accumulators& lower) const {
    wgmma_wait<0>();
    pin(upper);
    pin(lower);
    release_last();
  }
};

}  // namespace rooftile
