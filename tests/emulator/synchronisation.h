// Barriers of every kind, fences, shuffles and votes.
#pragma once

#include "machine.h"

inline Action mbarrier_init(const Instruction& in) {
  const Scalar barrier = in.scalar(0);
  const Scalar count = in.scalar(1);
  return each_thread([=](Thread& thread) {
    const uint32_t address = thread.get(barrier);
    const int arrivals = thread.get(count);
    thread.block->store({address, 8}, nullptr);
    thread.block->mbarriers[address] = {.expected = arrivals, .pending = arrivals};
  });
}

inline Action mbarrier_arrive(const Instruction& in) {
  const Scalar address = in.scalar(1);
  const Scalar bytes = in.scalar(2);
  const bool expects_bytes = in.has("expect_tx");
  return each_thread([=](Thread& thread) {
    Mbarrier& barrier = mbarrier_in_cluster(thread, thread.get(address));
    if (expects_bytes) barrier.bytes += int(thread.get(bytes));
    --barrier.pending;
    barrier.settle();
    ++grid_of(thread).events;
  });
}

inline Action mbarrier_wait(const Instruction& in) {
  const Scalar result = in.scalar(0);
  const Scalar address = in.scalar(1);
  const Scalar parity = in.scalar(2);
  return [=](Thread& thread) {
    Mbarrier& barrier = thread.block->mbarrier(thread.get(address));
    const int phase = thread.get(parity) & 1;
    while (barrier.phase == phase && !barrier.loads.empty()) {
      barrier.loads.back()();
      barrier.loads.pop_back();
    }
    if (barrier.phase == phase) return Step::Retry;
    thread.set(result, 1);
    // It may order this thread's next store to another block.
    for (Block& block : thread.block->cluster->blocks) ++block.barriers_ended;
    return Step::Next;
  };
}

inline Action mbarrier(const Instruction& in) {
  if (in.has("init")) return mbarrier_init(in);
  if (in.has("arrive")) return mbarrier_arrive(in);
  if (in.has("parity")) return mbarrier_wait(in);
  return {};
}

inline Action cluster_barrier(const Instruction& in) {
  if (in.has("arrive")) {
    return each_thread([](Thread& thread) {
      ++thread.cluster_arrivals;
      ++grid_of(thread).events;
    });
  }
  return [](Thread& thread) {
    auto& blocks = thread.block->cluster->blocks;
    for (const Block& block : blocks) {
      for (const Thread& other : block.threads) {
        if (!other.exited && other.cluster_arrivals < thread.cluster_arrivals) return Step::Retry;
      }
    }
    for (Block& block : blocks) ++block.barriers_ended;
    return Step::Next;
  };
}

inline NamedBarrier& barrier_numbered(Thread& thread, Scalar operand) {
  const uint32_t number = thread.get(operand);
  require(number < NAMED_BARRIERS, "there are only 16 named barriers");
  return thread.block->named[number];
}

inline void park_at(NamedBarrier& barrier, Thread& thread) {
  thread.parked = true;
  barrier.waiting.push_back(&thread);
}

inline void release(NamedBarrier& barrier, Block& block) {
  for (Thread* waiting : barrier.waiting) waiting->resume();
  barrier = {};
  ++block.barriers_ended;
}

inline Action named_barrier(const Instruction& in) {
  const Scalar number = in.scalar(0);
  const Scalar count = in.scalar(1);
  const bool has_count = in.operands.size() > 1;
  const bool waits = in.has("sync");
  return [=](Thread& thread) {
    NamedBarrier& barrier = barrier_numbered(thread, number);
    const int expected = has_count ? thread.get(count) : thread.block->threads.size();
    if (waits) park_at(barrier, thread);
    if (++barrier.arrived == expected) release(barrier, *thread.block);
    ++grid_of(thread).events;
    return waits ? Step::Stay : Step::Next;
  };
}

// __syncthreads_or.
inline Action barrier_or(const Instruction& in) {
  const Scalar result = in.scalar(0);
  const Scalar number = in.scalar(1);
  const Scalar predicate = in.scalar(2);
  return [=](Thread& thread) {
    NamedBarrier& barrier = barrier_numbered(thread, number);
    park_at(barrier, thread);
    barrier.any_true |= thread.get(predicate) != 0;
    if (++barrier.arrived == int(thread.block->threads.size())) {
      for (Thread* waiting : barrier.waiting) waiting->set(result, barrier.any_true);
      release(barrier, *thread.block);
    }
    ++grid_of(thread).events;
    return Step::Stay;
  };
}

// The lane that a shuffle reads, before it is checked against the segment's edge.
using SourceLane = int (*)(int lane, int operand, int segment_mask);

inline SourceLane source_lane(const std::string& mode) {
  if (mode == "up") return [](int lane, int delta, int) { return lane - delta; };
  if (mode == "down") return [](int lane, int delta, int) { return lane + delta; };
  if (mode == "bfly") return [](int lane, int mask, int) { return lane ^ mask; };
  return [](int lane, int index, int segment) { return (lane & segment) | (index & ~segment); };
}

// Of whole warps only.
inline Action shuffle(const Instruction& in) {
  // The value, and perhaps a predicate for whether its lane was in range.
  const Slots results = in.vector(0);
  const Scalar value = in.scalar(1);
  const Scalar lane_operand = in.scalar(2);
  const Scalar segment_and_clamp = in.scalar(3);
  const SourceLane source_of = source_lane(in.words[2]);
  const bool is_up = in.has("up");
  return collective(WARP, [=](Thread* warp) {
    uint64_t values[WARP];
    for (int lane = 0; lane < WARP; ++lane) values[lane] = warp[lane].get(value);
    for (int lane = 0; lane < WARP; ++lane) {
      Thread& thread = warp[lane];
      const int segment = (thread.get(segment_and_clamp) >> 8) & 31;
      const int clamp = thread.get(segment_and_clamp) & 31;
      const int edge = (lane & segment) | (clamp & ~segment);
      const int source = source_of(lane, thread.get(lane_operand) & 31, segment);
      const bool in_range = is_up ? source >= edge : source <= edge;
      thread.set(results[0], values[in_range ? source : lane]);
      if (results.size() > 1) thread.set(results[1], in_range);
    }
  });
}

inline Action ballot(const Instruction& in) {
  const Scalar result = in.scalar(0);
  const Scalar predicate = in.scalar(1);
  return collective(WARP, [=](Thread* warp) {
    uint32_t votes = 0;
    for (int lane = 0; lane < WARP; ++lane) {
      if (warp[lane].get(predicate)) votes |= 1u << lane;
    }
    for (int lane = 0; lane < WARP; ++lane) warp[lane].set(result, votes);
  });
}

inline Action vote(const Instruction& in) {
  if (in.has("ballot")) return ballot(in);
  if (!in.has("all") && !in.has("any")) return {};
  const Scalar result = in.scalar(0);
  const Scalar predicate = in.scalar(1);
  const int votes_needed = in.has("all") ? WARP : 1;
  return collective(WARP, [=](Thread* warp) {
    int votes = 0;
    for (int lane = 0; lane < WARP; ++lane) {
      if (warp[lane].get(predicate)) ++votes;
    }
    for (int lane = 0; lane < WARP; ++lane) warp[lane].set(result, votes >= votes_needed);
  });
}

inline Action elect(const Instruction& in) {
  const int is_chosen = in.vector(0)[1];
  const auto choose_first = [=](Thread* warp) {
    for (int lane = 0; lane < WARP; ++lane) warp[lane].set(is_chosen, lane == 0);
  };
  return collective(WARP, choose_first, Aligned::No);
}

inline Action synchronisation(const Instruction& in) {
  const std::string& name = in.name();
  if (name == "mbarrier") return mbarrier(in);
  if (name == "elect") return elect(in);
  if (name == "shfl") return shuffle(in);
  if (name == "vote") return vote(in);
  if (name == "bar" && in.has("red") && in.has("or")) return barrier_or(in);
  if (name == "bar" && in.has("warp")) return collective(WARP, [](Thread*) {}, Aligned::No);
  if (name == "bar" || name == "barrier") {
    return in.has("cluster") ? cluster_barrier(in) : named_barrier(in);
  }
  if (name == "fence" && in.has("proxy") && !in.has("global")) {
    return each_thread([](Thread& thread) { ++thread.proxy_fences; });
  }
  if (name == "setmaxnreg") return collective(WARPGROUP, [](Thread*) {});
  // Launches run one after another, and memory is sequentially consistent.
  if (name == "fence" || name == "membar" || name == "griddepcontrol" || name == "nanosleep" ||
      in.has("prefetch")) {
    return each_thread([](Thread&) {});
  }
  return {};
}
