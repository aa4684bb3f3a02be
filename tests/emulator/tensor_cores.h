// wgmma with the 128-byte swizzle, mma.sync m16n8, ldmatrix and stmatrix.
//
// Each instruction's products are summed exactly. Only FP8's short accumulator is modelled.
#pragma once

#include "tma.h"

using Matrix = std::vector<double>;

// TF32 ignores its low bits. The narrow types come from a table, since most of the time goes here.
inline double input_value(Type type, uint64_t bits) {
  if (type.bits == 32 || type.kind != 'f')
    return type.number(type.bits == 32 ? bits & ~0x1FFF : bits);
  static thread_local std::vector<float> tables[11];
  auto& table = tables[type.fraction_bits];
  while (table.size() <= bits) table.push_back(type.number(table.size()));
  return table[bits];
}

// `rows` x `depth` elements of A or B in shared memory, which stay in use until they are waited
// for.
inline Matrix from_descriptor(Thread& t, uint64_t descriptor, Type type, int rows, int depth,
                              bool mn_major) {
  require(descriptor >> 62 == 1, "only the 128-byte swizzle is emulated");
  const auto field = [&](int bit) { return uint32_t(descriptor >> bit & 0x3FFF) * 16; };
  const uint32_t size = type.bits / 8;
  Matrix matrix(rows * depth);
  for (int row = 0; row < rows; ++row)
    for (int k = 0; k < depth; ++k) {
      const uint32_t offset =
          mn_major ? row / 64 * field(16) + row % 64 * size + k / 8 * field(32) + k % 8 * 128
                   : row / 8 * field(32) + row % 8 * 128 + k * size;
      const uint32_t address = swizzled(field(0) + offset, 128);
      if (address % 16 == 0) t.wgmmas.open.push_back(t.block->begin_async_read({address, 16}));
      uint64_t bits = 0;
      std::memcpy(&bits, &t.block->shared[address], size);
      matrix[row * depth + k] = input_value(type, bits);
    }
  return matrix;
}

// Registers go down A's two halves of eight rows and then along K. B has only one half.
inline Matrix from_fragments(Thread* first, int warps, const Operand& fragment, Type type,
                             int halves, int depth) {
  const int per_word = 32 / type.bits;
  Matrix matrix(warps * 8 * halves * depth);
  for (int thread = 0; thread < 32 * warps; ++thread)
    for (int i = 0; i < int(fragment.slots.size()) * per_word; ++i) {
      const int word = i / per_word, row = thread / 32 * 16 + thread % 32 / 4 + word % halves * 8;
      const int k = (word / halves * 4 + thread % 4) * per_word + i % per_word;
      matrix[row * depth + k] = input_value(
          type, type.mask(first[thread].get(fragment.slots[word]) >> i % per_word * type.bits));
    }
  return matrix;
}

inline void accumulate(Thread* first, int warps, const Operand& d, const Operand* c, Type sum_type,
                       Type input, const Matrix& a, const Matrix& b, int depth) {
  const uint32_t kept = input.kind == 'f' && input.bits == 8 ? ~0x3FFu : ~0u;
  for (int thread = 0; thread < 32 * warps; ++thread)
    for (size_t i = 0; i < d.slots.size(); ++i) {
      const int row = thread / 32 * 16 + thread % 32 / 4 + i / 2 % 2 * 8,
                column = i / 4 * 8 + thread % 4 * 2 + i % 2;
      double sum = c ? sum_type.number(first[thread].get(c->slots[i])) : 0;
      for (int k = 0; k < depth; ++k) sum += a[row * depth + k] * b[column * depth + k];
      first[thread].set(
          d.slots[i], sum_type.kind == 'f' ? sum_type.encode(sum) & kept : uint32_t(int64_t(sum)));
    }
}

// A 2:4 A with its zeros. Which lane has which metadata follows CUTLASS.
inline Matrix spread_out(Thread* first, const Matrix& kept, int depth, const Operand& metadata,
                         int selector) {
  Matrix dense(2 * kept.size());
  for (int row = 0; row < 64; ++row)
    for (int k = 0; k < depth; ++k) {
      const int half = row / 8 % 2, lane = depth == 16 ? 2 * selector + k / 8 : k / 16 * 2 + half,
                bit = depth == 16 ? 16 * half + k % 8 * 2 : k % 16 * 2;
      const int position = first[row / 16 * 32 + row % 8 * 4 + lane].get(metadata) >> bit & 3;
      dense[2 * row * depth + k / 2 * 4 + position] = kept[row * depth + k];
    }
  return dense;
}

inline Action wgmma(const Instruction& in) {
  const auto& o = in.operands;
  if (in.has("fence")) return collective(128, [](Thread*) {});
  if (in.has("commit_group")) return collective(128, [](Thread* first) { first->wgmmas.commit(); });
  if (in.has("wait_group"))
    return collective(128, [=](Thread* first) { first->wgmmas.wait(first->get(o[0])); });
  const auto types = types_of(in);
  if (types[0].bits != 32 || types[1].bits == 1) return {};
  const int more = in.has("sp") ? 2 : 0;
  return collective(128, [=](Thread* first) {
    const int depth = 256 / types[1].bits, n = 2 * o[0].slots.size();
    const bool transposes = types[1].bits == 16, in_registers = o[1].slots.size() > 1;
    Matrix a = in_registers ? from_fragments(first, 4, o[1], types[1], 2, depth)
                            : from_descriptor(*first, first->get(o[1]), types[1], 64, depth,
                                              transposes && first->get(o[6 + more]));
    if (more) a = spread_out(first, a, depth, o[3], first->get(o[4]));
    const int dense_depth = a.size() / 64;
    const Matrix b = from_descriptor(*first, first->get(o[2]), types[2], n, dense_depth,
                                     transposes && first->get(o.back()));
    accumulate(first, 4, o[0], first->get(o[3 + more]) ? &o[0] : nullptr, types[0], types[1], a, b,
               dense_depth);
  });
}

inline Action mma(const Instruction& in) {
  const auto types = types_of(in);
  if (!in.words[3].starts_with("m16n8k") || types[0].bits != 32 || types[1].bits < 8) return {};
  return collective(32,
                    [=, o = in.operands, depth = std::stoi(in.words[3].substr(6))](Thread* warp) {
                      accumulate(warp, 1, o[0], &o[3], types[0], types[1],
                                 from_fragments(warp, 1, o[1], types[1], 2, depth),
                                 from_fragments(warp, 1, o[2], types[2], 1, depth), depth);
                    });
}

inline Action move_matrices(const Instruction& in, bool stores) {
  return collective(32, [=, o = in.operands, transposes = in.has("trans")](Thread* warp) {
    const Operand &fragment = o[stores], &address = o[!stores];
    uint16_t* rows[32];
    for (size_t row = 0; row < 8 * fragment.slots.size(); ++row) {
      const Span span{uint32_t(warp[row].get(address)), 16};
      require(span.first % 16 == 0, "a matrix's row is misaligned");
      rows[row] = reinterpret_cast<uint16_t*>(stores ? warp->block->store(span, warp + row)
                                                     : warp->block->load(span));
    }
    for (size_t matrix = 0; matrix < fragment.slots.size(); ++matrix)
      for (int lane = 0; lane < 32; ++lane) {
        const auto element = [&](int half) -> uint16_t& {
          const int row = lane / 4, column = lane % 4 * 2 + half;
          return transposes ? rows[8 * matrix + column][row] : rows[8 * matrix + row][column];
        };
        const int slot = fragment.slots[matrix];
        if (stores)
          element(0) = warp[lane].get(slot), element(1) = warp[lane].get(slot) >> 16;
        else
          warp[lane].set(slot, element(0) | uint32_t(element(1)) << 16);
      }
  });
}

inline Action tensor_cores(const Instruction& in) {
  const auto& name = in.words[0];
  if (name == "ldmatrix" || name == "stmatrix") return move_matrices(in, name == "stmatrix");
  return name == "wgmma" ? wgmma(in) : name == "mma" ? mma(in) : Action{};
}
