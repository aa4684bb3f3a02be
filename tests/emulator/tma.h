// TMA, tiled and im2col. Its descriptor is our own, which emulator/device.py packs, innermost axis
// first.
#pragma once

#include "types.h"

struct TensorMap {
  uint64_t address, strides[5];
  uint32_t shape[5], box[5], rank, element_bytes, swizzle_bytes;
  // For im2col, along each spatial axis. Its box is the channels, and then the pixels.
  int8_t lower[3], upper[3], steps[3];
};

inline uint32_t swizzled(uint32_t address, uint32_t swizzle_bytes) {
  return swizzle_bytes ? address ^ (address >> 7) % (swizzle_bytes / 16) << 4 : address;
}

struct Box {
  TensorMap map;
  int at[5] = {}, tap[5] = {};
  Span span;

  // `source` holds the descriptor's address and then the coordinates.
  Box(Thread& t, const Operand& source, uint32_t address) {
    std::memcpy(&map, reinterpret_cast<void*>(t.get(source)), sizeof map);
    require(map.rank + 1 == source.slots.size(), "a TMA descriptor has another rank");
    span = {address, map.element_bytes};
    for (uint32_t axis = 0; axis < map.rank; ++axis)
      at[axis] = t.get(source.slots[1 + axis]), span.bytes *= map.box[axis];
    require(address % 128 == 0 && at[0] * map.element_bytes % 16 == 0, "a TMA box is misaligned");
  }

  // To the next window: along the row, then down, and then to the next image.
  void advance(int* pixel) const {
    uint32_t axis = 1;
    for (; axis + 1 < map.rank; ++axis) {
      if ((pixel[axis] += map.steps[axis - 1]) < int(map.shape[axis]) + map.upper[axis - 1]) return;
      pixel[axis] = map.lower[axis - 1];
    }
    ++pixel[axis];
  }

  // Gives each element's place in shared memory, and in the array, or null outside that.
  void each_element(Grid& grid, Block& block, auto visit) const {
    const bool is_im2col = map.steps[0];
    int pixel[5];
    std::memcpy(pixel, at, sizeof at);
    for (uint32_t i = 0; i < span.bytes / map.element_bytes; ++i) {
      uint64_t address = map.address;
      if (is_im2col && i && i % map.box[0] == 0) advance(pixel);
      bool inside = true;
      for (uint32_t axis = 0, rest = i; axis < map.rank; rest /= map.box[axis++]) {
        const uint32_t index = pixel[axis] + (is_im2col && axis ? tap[axis] : rest % map.box[axis]);
        inside &= index < map.shape[axis], address += index * map.strides[axis];
      }
      visit(&block.shared[swizzled(span.first + i * map.element_bytes, map.swizzle_bytes)],
            inside ? grid.global(address, map.element_bytes) : nullptr);
    }
  }
};

inline void tma_load(Thread& t, Block& block, const Box& box, uint32_t barrier_address) {
  Mbarrier& barrier = block.mbarrier(barrier_address);
  barrier.loads.push_back([&barrier, box, written = block.begin_async_write(box.span)] {
    written(), barrier.bytes -= box.span.bytes, barrier.settle();
  });
  box.each_element(grid_of(t), block, [&](uint8_t* to, const uint8_t* from) {
    from ? std::memcpy(to, from, box.map.element_bytes) : std::memset(to, 0, box.map.element_bytes);
  });
}

inline Action tma(const Instruction& in) {
  const auto& o = in.operands;
  if (in.words[0] != "cp" || !in.has("bulk")) return {};
  if (in.has("commit_group")) return each_thread([](Thread& t) { t.stores.commit(); });
  if (in.has("wait_group")) return each_thread([=](Thread& t) { t.stores.wait(t.get(o[0])); });
  if (!in.has("tensor")) return {};
  if (in.has("bulk_group"))
    return each_thread([=, adds = in.has("add")](Thread& t) {
      const Box box(t, o[0], t.get(o[1]));
      require(!adds || box.map.element_bytes == 4, "TMA's add is emulated only for FP32");
      t.stores.open.push_back(t.block->begin_async_read(box.span));
      box.each_element(grid_of(t), *t.block, [&](const uint8_t* from, uint8_t* to) {
        if (to && adds) *reinterpret_cast<float*>(to) += *reinterpret_cast<const float*>(from);
        if (to && !adds) std::memcpy(to, from, box.map.element_bytes);
      });
    });
  return each_thread(
      [=, multicasts = in.has("multicast::cluster"), im2col = in.has("im2col")](Thread& t) {
        Box box(t, o[1], t.get(o[0]));
        for (size_t i = 0; im2col && i < o[3].slots.size(); ++i)
          box.tap[1 + i] = uint16_t(t.get(o[3].slots[i]));
        ++grid_of(t).events;
        if (!multicasts) return tma_load(t, *t.block, box, t.get(o[2]));
        for (int rank = 0; rank < 16; ++rank)
          if (t.get(o[3]) >> rank & 1) tma_load(t, t.block->cluster->block(rank), box, t.get(o[2]));
      });
}
