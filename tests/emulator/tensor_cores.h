// wgmma with a swizzle, mma.sync m16n8, ldmatrix and stmatrix.
//
// Each instruction's products are summed exactly. Only FP8's short accumulator is modelled.
#pragma once

#include "memory.h"
#include "tma.h"

// A or B. Its rows are along M or N, and its depth is along K.
struct Matrix {
  int rows;
  int depth;
  std::vector<double> values;

  Matrix(int rows, int depth) : rows(rows), depth(depth), values(rows * depth) {}

  double& at(int row, int k) { return values[k * rows + row]; }
  const double& at(int row, int k) const { return values[k * rows + row]; }
};

// Turns the bits of A's or B's elements into numbers.
class Decoder {
 public:
  explicit Decoder(Type type) : type(type), table(type.bits <= 16 ? table_of(type) : nullptr) {}

  double operator()(uint64_t bits) const {
    if (table) return table[type.mask(bits)];
    // TF32 ignores its low bits.
    return type.number(bits & ~0x1FFF);
  }

  const Type type;

 private:
  static const float* table_of(Type type) {
    static std::map<std::tuple<char, int, int>, std::vector<float>> tables;
    auto& table = tables[{type.kind, type.bits, type.fraction_bits}];
    while (table.size() < (1u << type.bits)) table.push_back(type.number(table.size()));
    return table.data();
  }

  const float* table;
};

// A or B in shared memory, which stays in use until the wgmma is waited for.
inline Matrix from_descriptor(Thread& thread, uint64_t descriptor, const Decoder& decode, int rows,
                              int depth, bool mn_major) {
  const uint32_t row_bytes = descriptor >> 62 == 1 ? 128 : 64;
  require(descriptor >> 62 == 1 || (descriptor >> 62 == 2 && !mn_major),
          "only the 128-byte swizzle is emulated, and the 64-byte one along K");
  const auto field = [&](int bit) { return uint32_t((descriptor >> bit) & 0x3FFF) * 16; };
  const uint32_t start = field(0);
  const uint32_t leading_offset = field(16);
  const uint32_t stride_offset = field(32);
  const uint32_t size = decode.type.bits / 8;
  const int per_chunk = 16 / size;
  Matrix matrix(rows, depth);

  const auto read_chunk = [&](uint32_t offset) {
    const uint32_t address = swizzled(start + offset, row_bytes);
    thread.wgmmas.open.push_back(thread.block->begin_async_read({address, 16}));
    return &thread.block->shared[address];
  };
  if (mn_major) {
    for (int k = 0; k < depth; ++k) {
      for (int row = 0; row < rows; row += per_chunk) {
        const uint8_t* chunk = read_chunk(row / 64 * leading_offset + row % 64 * size +
                                          k / 8 * stride_offset + k % 8 * 128);
        for (int i = 0; i < per_chunk; ++i) {
          matrix.at(row + i, k) = decode(read_bits(chunk + i * size, size));
        }
      }
    }
    return matrix;
  }
  for (int row = 0; row < rows; ++row) {
    for (int k = 0; k < depth; k += per_chunk) {
      const uint8_t* chunk = read_chunk(row / 8 * stride_offset + row % 8 * row_bytes + k * size);
      for (int i = 0; i < per_chunk; ++i) {
        matrix.at(row, k + i) = decode(read_bits(chunk + i * size, size));
      }
    }
  }
  return matrix;
}

// The first of the rows that a thread holds of A or the accumulators. The other is 8 below it.
inline int upper_row(int thread) { return thread / WARP * 16 + thread % WARP / 4; }

// Registers go down A's two halves of eight rows and then along K. B has only one half.
inline Matrix from_fragments(Thread* first, int warps, const Slots& fragment, const Decoder& decode,
                             int halves, int depth) {
  const int bits = decode.type.bits;
  const int per_word = 32 / bits;
  Matrix matrix(warps * 8 * halves, depth);
  for (int word = 0; word < int(fragment.size()); ++word) {
    const int half = word % halves;
    const int step_along_k = word / halves;
    for (int thread = 0; thread < WARP * warps; ++thread) {
      const int row = upper_row(thread) + 8 * half;
      const int k = (step_along_k * 4 + thread % 4) * per_word;
      const uint64_t packed = first[thread].get(fragment[word]);
      for (int i = 0; i < per_word; ++i) matrix.at(row, k + i) = decode(packed >> (i * bits));
    }
  }
  return matrix;
}

// D = A B + C, or A B alone if `c` is null.
inline void accumulate(Thread* first, const Slots& d, const Slots* c, Type sum_type, Type input,
                       const Matrix& a, const Matrix& b) {
  const bool is_fp8 = input.is_float() && input.bits == 8;
  const uint32_t kept_bits = is_fp8 ? ~0x3FFu : ~0u;
  // Four lanes hold a row, two columns each in every eight.
  for (int quad = 0; quad < 2 * a.rows; quad += 4) {
    Thread* lanes = first + quad;
    for (size_t slot = 0; slot < d.size(); slot += 2) {
      const int row = upper_row(quad) + slot / 2 % 2 * 8;
      const int first_column = slot / 4 * 8;
      double sums[8] = {};
      for (int i = 0; c && i < 8; ++i) {
        sums[i] = sum_type.number(lanes[i / 2].get((*c)[slot + i % 2]));
      }
      for (int k = 0; k < a.depth; ++k) {
        const double factor = a.at(row, k);
        const double* columns = &b.at(first_column, k);
#pragma GCC unroll 8
        for (int i = 0; i < 8; ++i) sums[i] += factor * columns[i];
      }
      for (int i = 0; i < 8; ++i) {
        const uint32_t bits =
            sum_type.is_float() ? sum_type.encode(sums[i]) & kept_bits : int64_t(sums[i]);
        lanes[i / 2].set(d[slot + i % 2], bits);
      }
    }
  }
}

// A 2:4 A with its zeros. Which lane has which metadata follows CUTLASS.
inline Matrix decompress(Thread* first, const Matrix& kept, Scalar metadata, int selector) {
  Matrix dense(kept.rows, 2 * kept.depth);
  const bool is_16_bit = kept.depth == 16;
  for (int row = 0; row < kept.rows; ++row) {
    const int half = row / 8 % 2;
    const Thread* quad = first + row / 16 * WARP + row % 8 * 4;
    for (int k = 0; k < kept.depth; ++k) {
      const int lane = is_16_bit ? 2 * selector + k / 8 : k / 16 * 2 + half;
      const int bit = is_16_bit ? 16 * half + k % 8 * 2 : k % 16 * 2;
      const int position = (quad[lane].get(metadata) >> bit) & 3;
      dense.at(row, k / 2 * 4 + position) = kept.at(row, k);
    }
  }
  return dense;
}

inline Action wgmma_multiply(const Instruction& in) {
  const auto types = types_of(in);
  const Type sum_type = types[0];
  const Type input = types[1];
  if (sum_type.bits != 32 || input.bits == 1) return {};
  const Decoder decode_a(input);
  const Decoder decode_b(types[2]);

  // d, a, b, [metadata, selector,] scale-d, scale-a, scale-b, [transpose-a,] transpose-b
  const bool is_sparse = in.has("sp");
  const int scale_d_index = is_sparse ? 5 : 3;
  const Slots d = in.vector(0);
  const Slots a_registers = in.vector(1);
  const Scalar b_descriptor = in.scalar(2);
  const Scalar metadata = in.scalar(3);
  const Scalar selector = in.scalar(4);
  const Scalar scale_d = in.scalar(scale_d_index);
  const Scalar transpose_a = in.scalar(scale_d_index + 3);
  const Scalar transpose_b = in.last_scalar();
  const bool may_transpose = input.bits == 16;
  const int depth = 256 / input.bits;
  const int n = 2 * d.size();

  const auto read_a = [=](Thread* first) {
    if (a_registers.size() > 1) return from_fragments(first, 4, a_registers, decode_a, 2, depth);
    const bool mn_major = may_transpose && first->get(transpose_a);
    return from_descriptor(*first, first->get(a_registers[0]), decode_a, 64, depth, mn_major);
  };
  return collective(WARPGROUP, [=](Thread* first) {
    Matrix a = read_a(first);
    if (is_sparse) a = decompress(first, a, metadata, first->get(selector));
    const bool mn_major = may_transpose && first->get(transpose_b);
    const Matrix b =
        from_descriptor(*first, first->get(b_descriptor), decode_b, n, a.depth, mn_major);
    accumulate(first, d, first->get(scale_d) ? &d : nullptr, sum_type, input, a, b);
  });
}

inline Action wgmma(const Instruction& in) {
  if (in.has("fence")) return collective(WARPGROUP, [](Thread*) {});
  if (in.has("commit_group")) {
    return collective(WARPGROUP, [](Thread* first) { first->wgmmas.commit(); });
  }
  if (in.has("wait_group")) {
    const Scalar pending = in.scalar(0);
    return collective(WARPGROUP, [=](Thread* first) { first->wgmmas.wait(first->get(pending)); });
  }
  return wgmma_multiply(in);
}

inline Action mma(const Instruction& in) {
  const auto types = types_of(in);
  const Type sum_type = types[0];
  const Type input = types[1];
  const std::string& shape = in.words[3];
  if (!shape.starts_with("m16n8k") || sum_type.bits != 32 || input.bits < 8) return {};
  const int depth = std::stoi(shape.substr(6));
  const Decoder decode_a(input);
  const Decoder decode_b(types[2]);
  const Slots d = in.vector(0);
  const Slots a_registers = in.vector(1);
  const Slots b_registers = in.vector(2);
  const Slots c = in.vector(3);
  return collective(WARP, [=](Thread* warp) {
    const Matrix a = from_fragments(warp, 1, a_registers, decode_a, 2, depth);
    const Matrix b = from_fragments(warp, 1, b_registers, decode_b, 1, depth);
    accumulate(warp, d, &c, sum_type, input, a, b);
  });
}

// ldmatrix and stmatrix. Each lane gives the address of one row of an 8 x 8 matrix.
inline Action move_matrices(const Instruction& in, Use use) {
  const bool stores = use == Use::Store;
  const Slots fragment = in.vector(stores ? 1 : 0);
  const Scalar address = in.scalar(stores ? 0 : 1);
  const bool transposes = in.has("trans");
  return collective(WARP, [=](Thread* warp) {
    uint16_t* rows[WARP];
    for (size_t row = 0; row < 8 * fragment.size(); ++row) {
      const Span span{uint32_t(warp[row].get(address)), 16};
      require(span.first % 16 == 0, "a matrix's row is misaligned");
      uint8_t* bytes = stores ? warp->block->store(span, warp + row) : warp->block->load(span);
      rows[row] = reinterpret_cast<uint16_t*>(bytes);
    }
    for (size_t matrix = 0; matrix < fragment.size(); ++matrix) {
      const auto element = [&](int row, int column) -> uint16_t& {
        return transposes ? rows[8 * matrix + column][row] : rows[8 * matrix + row][column];
      };
      const int slot = fragment[matrix];
      for (int lane = 0; lane < WARP; ++lane) {
        uint16_t& low = element(lane / 4, lane % 4 * 2);
        uint16_t& high = element(lane / 4, lane % 4 * 2 + 1);
        if (stores) {
          low = warp[lane].get(slot);
          high = warp[lane].get(slot) >> 16;
        } else {
          warp[lane].set(slot, low | uint32_t(high) << 16);
        }
      }
    }
  });
}

inline Action tensor_cores(const Instruction& in) {
  const std::string& name = in.name();
  if (name == "ldmatrix") return move_matrices(in, Use::Load);
  if (name == "stmatrix") return move_matrices(in, Use::Store);
  if (name == "wgmma") return wgmma(in);
  if (name == "mma") return mma(in);
  return {};
}
