// Loads, stores, atomics and cp.async.
#pragma once

#include "types.h"

// Marks a generic address that lies in shared memory.
constexpr uint64_t SHARED_WINDOW = 1ull << 62;

inline bool is_shared(const Instruction& in) {
  return in.has("shared") || in.has("shared::cta") || in.has("shared::cluster");
}

inline uint8_t* access(Thread& t, uint64_t address, uint32_t bytes, bool shared, bool stores) {
  require(address % bytes == 0, "an access is misaligned");
  grid_of(t).events += stores;
  if (!shared && !(address & SHARED_WINDOW)) return grid_of(t).global(address, bytes);
  const auto [block, first] = locate(t, address);
  block.check_for_a_race({first, bytes}, t, stores);
  return stores ? block.store({first, bytes}, &t) : block.load({first, bytes});
}

inline Action memory(const Instruction& in) {
  const auto& name = in.words[0];
  const auto& o = in.operands;
  const bool shared = is_shared(in), parameter = in.has("param");
  if (name == "cvta")
    return each_thread([=, to_window = in.has("to")](Thread& t) {
      const uint64_t base = parameter ? uint64_t(grid_of(t).parameters)
                            : shared  ? SHARED_WINDOW
                                      : 0;
      t.set(o[0], to_window ? t.get(o[1]) - base : t.get(o[1]) + base);
    });
  if (name == "mapa")
    return each_thread(
        [=](Thread& t) { t.set(o[0], t.get(o[1]) | (t.get(o[2]) + 1) << Cluster::RANK_BIT); });
  if (name == "cp" && !in.has("bulk"))
    return each_thread(
        [=, commits = in.has("commit_group"), waits = in.has("wait_group")](Thread& t) {
          if (commits) return t.copies.commit();
          if (waits) return t.copies.wait(t.get(o[0]));
          const Span span{uint32_t(t.get(o[0])), uint32_t(t.get(o[2]))};
          const uint32_t read = uint32_t(t.get(o.back()));
          require(span.first % span.bytes == 0 && t.get(o[1]) % span.bytes == 0,
                  "a copy is misaligned");
          t.copies.open.push_back(t.block->begin_async_write(span));
          std::memset(&t.block->shared[span.first], 0, span.bytes);
          if (read)
            std::memcpy(&t.block->shared[span.first], grid_of(t).global(t.get(o[1]), read), read);
        });
  if (name != "ld" && name != "st" && name != "atom") return {};
  const Type type = types_of(in)[0];
  const uint32_t size = type.bits / 8;
  if (name == "st")
    return each_thread([=, counts = in.has("async")](Thread& t) {
      uint8_t* to = access(t, t.get(o[0]), size * o[1].slots.size(), shared, true);
      if (counts) {
        const auto [block, address] = locate(t, t.get(o[2]));
        Mbarrier& barrier = block.mbarrier(address);
        barrier.bytes -= size * o[1].slots.size(), barrier.settle();
      }
      for (int slot : o[1].slots) {
        const uint64_t bits = t.get(slot);
        std::memcpy(to, &bits, size), to += size;
      }
    });
  if (name == "atom") {
    if (type.kind == 'f' || !(in.has("inc") || in.has("add"))) return {};
    return each_thread([=, wraps = in.has("inc")](Thread& t) {
      uint8_t* at = access(t, t.get(o[1]), size, shared, true);
      uint64_t old = 0;
      std::memcpy(&old, at, size);
      const uint64_t given = type.mask(t.get(o[2])), now = !wraps         ? old + given
                                                           : old >= given ? 0
                                                                          : old + 1;
      std::memcpy(at, &now, size), t.set(o[0], old);
    });
  }
  return [=, polls = in.has("volatile") || in.has("acquire") || in.has("relaxed")](Thread& t) {
    const uint8_t* from = parameter
                              ? grid_of(t).parameters + t.get(o[1])
                              : access(t, t.get(o[1]), size * o[0].slots.size(), shared, false);
    for (int slot : o[0].slots) {
      uint64_t bits = 0;
      std::memcpy(&bits, from, size), from += size;
      t.set(slot, type.integer(bits));
    }
    return polls ? Step::Yield : Step::Next;
  };
}
