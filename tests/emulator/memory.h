// Loads, stores, atomics and cp.async.
#pragma once

#include "types.h"

// Marks a generic address that lies in shared memory.
constexpr uint64_t SHARED_WINDOW = 1ull << 62;

inline bool is_shared(const Instruction& in) {
  return in.has("shared") || in.has("shared::cta") || in.has("shared::cluster");
}

enum class Use { Load, Store };

// Checks an ordinary access, and gives its place in this process.
inline uint8_t* access(Thread& thread, uint64_t address, uint32_t bytes, bool shared, Use use) {
  require((address & (bytes - 1)) == 0, "an access is misaligned");
  const bool stores = use == Use::Store;
  if (stores) ++grid_of(thread).events;
  if (!shared && !(address & SHARED_WINDOW)) return grid_of(thread).global(address, bytes);
  const auto [block, first] = locate(thread, address);
  const Span span{first, bytes};
  block.check_for_a_race(span, thread, stores);
  return stores ? block.store(span, &thread) : block.load(span);
}

inline uint64_t read_bits(const uint8_t* from, uint32_t bytes) {
  // A copy of a fixed size is one instruction.
  const auto read = [&](auto value) -> uint64_t {
    std::memcpy(&value, from, sizeof value);
    return value;
  };
  if (bytes == 1) return read(uint8_t{});
  if (bytes == 2) return read(uint16_t{});
  if (bytes == 4) return read(uint32_t{});
  return read(uint64_t{});
}

inline Action convert_address(const Instruction& in) {
  const Scalar result = in.scalar(0);
  const Scalar address = in.scalar(1);
  const bool from_generic = in.has("to");
  const bool parameter = in.has("param");
  const bool shared = is_shared(in);
  return each_thread([=](Thread& thread) {
    uint64_t window = 0;
    if (parameter) window = uint64_t(grid_of(thread).parameters);
    if (shared) window = SHARED_WINDOW;
    thread.set(result, from_generic ? thread.get(address) - window : thread.get(address) + window);
  });
}

inline Action map_address(const Instruction& in) {
  const Scalar result = in.scalar(0);
  const Scalar address = in.scalar(1);
  const Scalar rank = in.scalar(2);
  return each_thread([=](Thread& thread) {
    thread.set(result, thread.get(address) | (thread.get(rank) + 1) << Cluster::RANK_BIT);
  });
}

inline Action copy_async(const Instruction& in) {
  if (in.has("commit_group")) return each_thread([](Thread& thread) { thread.copies.commit(); });
  if (in.has("wait_group")) {
    const Scalar pending = in.scalar(0);
    return each_thread([=](Thread& thread) { thread.copies.wait(thread.get(pending)); });
  }
  const Scalar destination = in.scalar(0);
  const Scalar source = in.scalar(1);
  const Scalar size = in.scalar(2);
  // What is not read is filled with zeros.
  const Scalar source_size = in.last_scalar();
  return each_thread([=](Thread& thread) {
    const Span span{uint32_t(thread.get(destination)), uint32_t(thread.get(size))};
    const uint64_t from = thread.get(source);
    const uint32_t read_bytes = thread.get(source_size);
    require(span.first % span.bytes == 0 && from % span.bytes == 0, "a copy is misaligned");
    thread.copies.open.push_back(thread.block->begin_async_write(span));
    uint8_t* to = &thread.block->shared[span.first];
    std::memset(to, 0, span.bytes);
    if (read_bytes) std::memcpy(to, grid_of(thread).global(from, read_bytes), read_bytes);
  });
}

inline Action store(const Instruction& in) {
  const Scalar address = in.scalar(0);
  const Slots values = in.vector(1);
  const uint32_t element_bytes = types_of(in)[0].bits / 8;
  const uint32_t bytes = element_bytes * values.size();
  const bool shared = is_shared(in);
  // st.async counts its bytes on an mbarrier.
  const bool is_async = in.has("async");
  const Scalar barrier = in.scalar(2);
  return each_thread([=](Thread& thread) {
    uint8_t* to = access(thread, thread.get(address), bytes, shared, Use::Store);
    if (is_async) mbarrier_in_cluster(thread, thread.get(barrier)).complete_bytes(bytes);
    for (int slot : values) {
      const uint64_t bits = thread.get(slot);
      std::memcpy(to, &bits, element_bytes);
      to += element_bytes;
    }
  });
}

inline Action atomic(const Instruction& in) {
  const Type type = types_of(in)[0];
  const bool increments = in.has("inc");
  if (type.is_float() || !(increments || in.has("add"))) return {};
  const Scalar result = in.scalar(0);
  const Scalar address = in.scalar(1);
  const Scalar operand = in.scalar(2);
  const uint32_t bytes = type.bits / 8;
  const bool shared = is_shared(in);
  return each_thread([=](Thread& thread) {
    uint8_t* place = access(thread, thread.get(address), bytes, shared, Use::Store);
    const uint64_t old = read_bits(place, bytes);
    const uint64_t given = type.mask(thread.get(operand));
    uint64_t updated = old + given;
    if (increments) updated = old >= given ? 0 : old + 1;
    std::memcpy(place, &updated, bytes);
    thread.set(result, old);
  });
}

// Only of FP32 vectors in global memory.
inline Action reduce(const Instruction& in) {
  if (!in.has("add") || !in.has("f32") || !in.has("global")) return {};
  const Scalar address = in.scalar(0);
  const Slots values = in.vector(1);
  return each_thread([=](Thread& thread) {
    uint8_t* place = access(thread, thread.get(address), 4 * values.size(), false, Use::Store);
    auto* sum = reinterpret_cast<float*>(place);
    for (int slot : values) *sum++ += std::bit_cast<float>(uint32_t(thread.get(slot)));
  });
}

inline Action load(const Instruction& in) {
  const Type type = types_of(in)[0];
  const Slots results = in.vector(0);
  const Scalar address = in.scalar(1);
  const uint32_t element_bytes = type.bits / 8;
  const uint32_t bytes = element_bytes * results.size();
  const bool parameter = in.has("param");
  const bool shared = is_shared(in);
  // A thread that polls must let the thread that it waits for run.
  const bool polls = in.has("volatile") || in.has("acquire") || in.has("relaxed");
  return [=](Thread& thread) {
    const uint8_t* from = parameter ? grid_of(thread).parameters + thread.get(address)
                                    : access(thread, thread.get(address), bytes, shared, Use::Load);
    for (int slot : results) {
      thread.set(slot, type.integer(read_bits(from, element_bytes)));
      from += element_bytes;
    }
    return polls ? Step::Yield : Step::Next;
  };
}

inline Action memory(const Instruction& in) {
  const std::string& name = in.name();
  if (name == "ld") return load(in);
  if (name == "st") return store(in);
  if (name == "atom") return atomic(in);
  if (name == "red") return reduce(in);
  if (name == "cvta") return convert_address(in);
  if (name == "mapa") return map_address(in);
  if (name == "cp" && !in.has("bulk")) return copy_async(in);
  return {};
}
