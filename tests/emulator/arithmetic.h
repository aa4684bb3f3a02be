// Instructions that only change a thread's own registers. Approximate ones are exact here.
//
// Most of the emulator's time goes here, so each formula is inlined into an action of its own.
#pragma once

#include "types.h"

// The operands of `op d, a, b, c`.
struct Operands {
  Scalar d;
  Scalar a;
  Scalar b;
  Scalar c;

  explicit Operands(const Instruction& in)
      : d(in.scalar(0)), a(in.scalar(1)), b(in.scalar(2)), c(in.scalar(3)) {}
};

// Calls a formula with as many of the values as it takes.
template <typename T>
inline T apply_formula(auto formula, T a, T b, T c) {
  if constexpr (std::is_invocable_v<decltype(formula), T>) {
    return formula(a);
  } else if constexpr (std::is_invocable_v<decltype(formula), T, T>) {
    return formula(a, b);
  } else {
    return formula(a, b, c);
  }
}

// The commonest instructions. Their result's bits depend on no higher bits of the operands, so
// these need no extending.
inline Action wrapping_arithmetic(const Instruction& in, Type type) {
  if (in.has("wide") || in.has("hi")) return {};
  const Operands operands(in);
  const uint64_t mask = type.mask(~0ull);
  const auto action = [&](auto formula) {
    return each_thread([=](Thread& thread) {
      thread.set(operands.d, formula(thread.get(operands.a), thread.get(operands.b)) & mask);
    });
  };
  const std::string& name = in.name();
  if (name == "add") return action(std::plus<uint64_t>());
  if (name == "sub") return action(std::minus<uint64_t>());
  if (name == "and") return action(std::bit_and<uint64_t>());
  if (name == "or") return action(std::bit_or<uint64_t>());
  if (name == "xor") return action(std::bit_xor<uint64_t>());
  if (name == "shl") {
    return action(
        [=](uint64_t a, uint64_t b) { return uint32_t(b & mask) < 64 ? a << (b & 63) : 0; });
  }
  return {};
}

inline Action integer_arithmetic(const Instruction& in, Type type) {
  if (Action wrapping = wrapping_arithmetic(in, type)) return wrapping;
  const Operands operands(in);
  const int bits = type.bits;
  const Type result{type.kind, in.has("wide") ? 2 * bits : bits};
  const auto action = [&](auto formula) {
    return each_thread([=](Thread& thread) {
      const Wide a = type.integer(thread.get(operands.a));
      const Wide b = type.integer(thread.get(operands.b));
      const Wide c = result.integer(thread.get(operands.c));
      thread.set(operands.d, result.mask(apply_formula(formula, a, b, c)));
    });
  };
  const std::string name = in.has("hi") ? in.name() + ".hi" : in.name();
  if (name == "mul") return action([](Wide a, Wide b) { return a * b; });
  if (name == "mul.hi") return action([=](Wide a, Wide b) { return (a * b) >> bits; });
  if (name == "mad") return action([](Wide a, Wide b, Wide c) { return a * b + c; });
  if (name == "div") return action([](Wide a, Wide b) { return b ? a / b : -1; });
  if (name == "rem") return action([](Wide a, Wide b) { return b ? a % b : -1; });
  if (name == "min") return action([](Wide a, Wide b) { return std::min(a, b); });
  if (name == "max") return action([](Wide a, Wide b) { return std::max(a, b); });
  if (name == "neg") return action([](Wide a) { return -a; });
  if (name == "abs") return action([](Wide a) { return a < 0 ? -a : a; });
  if (name == "not") return action([](Wide a) { return ~a; });
  if (name == "shr")
    return action([=](Wide a, Wide b) { return a >> std::min<uint32_t>(b, bits); });
  if (name == "popc") return action([](Wide a) { return std::popcount(uint64_t(a)); });
  if (name == "clz") {
    return action([=](Wide a) { return std::countl_zero(uint64_t(a)) - (64 - bits); });
  }
  return {};
}

inline bool has_directed_rounding_or_saturation(const Instruction& in) {
  return in.has("rz") || in.has("rm") || in.has("rp") || in.has("sat");
}

// One lane of a floating-point instruction. Magnitudes below `least` are flushed to zero.
[[gnu::always_inline]] inline uint64_t float_lane(auto formula, Type type, double least, uint64_t a,
                                                  uint64_t b, uint64_t c) {
  const auto flushed = [=](double x) { return std::abs(x) < least ? x * 0 : x; };
  const double result = apply_formula(formula, flushed(type.number(a)), flushed(type.number(b)),
                                      flushed(type.number(c)));
  return type.encode(flushed(result));
}

inline Action float_arithmetic(const Instruction& in, Type type) {
  if (has_directed_rounding_or_saturation(in)) return {};
  const Operands operands(in);
  const double least = in.has("ftz") ? std::ldexp(1, 1 - type.bias()) : 0;
  const auto action = [&](auto formula) {
    // The commonest type is a constant here, so that its conversions are single instructions.
    if (type.bits == 32 && type.lanes == 1 && !least) {
      return each_thread([=](Thread& thread) {
        thread.set(operands.d, float_lane(formula, F32, 0, thread.get(operands.a),
                                          thread.get(operands.b), thread.get(operands.c)));
      });
    }
    if (type.bits == 32 && type.lanes == 1) {
      return each_thread([=](Thread& thread) {
        thread.set(operands.d, float_lane(formula, F32, least, thread.get(operands.a),
                                          thread.get(operands.b), thread.get(operands.c)));
      });
    }
    return each_thread([=](Thread& thread) {
      uint64_t bits = 0;
      for (int shift = 0; shift < type.lanes * type.bits; shift += type.bits) {
        const uint64_t a = thread.get(operands.a) >> shift;
        const uint64_t b = thread.get(operands.b) >> shift;
        const uint64_t c = thread.get(operands.c) >> shift;
        bits |= float_lane(formula, type, least, a, b, c) << shift;
      }
      thread.set(operands.d, bits);
    });
  };
  const std::string name = in.has("NaN") ? in.name() + ".NaN" : in.name();
  if (name == "add") return action([](double a, double b) { return a + b; });
  if (name == "sub") return action([](double a, double b) { return a - b; });
  if (name == "mul") return action([](double a, double b) { return a * b; });
  if (name == "div") return action([](double a, double b) { return a / b; });
  if (name == "fma") return action([](double a, double b, double c) { return std::fma(a, b, c); });
  if (name == "neg") return action([](double a) { return -a; });
  if (name == "abs") return action([](double a) { return std::abs(a); });
  if (name == "min") return action([](double a, double b) { return std::fmin(a, b); });
  if (name == "max") return action([](double a, double b) { return std::fmax(a, b); });
  if (name == "min.NaN") {
    return action(
        [](double a, double b) { return std::isunordered(a, b) ? NAN : std::fmin(a, b); });
  }
  if (name == "max.NaN") {
    return action(
        [](double a, double b) { return std::isunordered(a, b) ? NAN : std::fmax(a, b); });
  }
  if (name == "copysign") return action([](double a, double b) { return std::copysign(b, a); });
  if (name == "rcp") return action([](double a) { return 1 / a; });
  if (name == "sqrt") return action([](double a) { return std::sqrt(a); });
  if (name == "rsqrt") return action([](double a) { return 1 / std::sqrt(a); });
  if (name == "ex2") return action([](double a) { return std::exp2(a); });
  if (name == "lg2") return action([](double a) { return std::log2(a); });
  if (name == "tanh") return action([](double a) { return std::tanh(a); });
  return {};
}

enum Order { LESS = 1, EQUAL = 2, GREATER = 4, UNORDERED = 8 };

// Without branches, since no processor could predict them.
inline int order_of(auto a, auto b) {
  const int order = (a < b ? LESS : 0) | (a == b ? EQUAL : 0) | (a > b ? GREATER : 0);
  return order ? order : UNORDERED;
}

inline Action comparison(const Instruction& in, Type type) {
  static const std::map<std::string, int> satisfying = {
      {"lt", LESS},
      {"le", LESS | EQUAL},
      {"eq", EQUAL},
      {"ne", LESS | GREATER},
      {"ge", GREATER | EQUAL},
      {"gt", GREATER},
      {"ltu", UNORDERED | LESS},
      {"leu", UNORDERED | LESS | EQUAL},
      {"equ", UNORDERED | EQUAL},
      {"neu", UNORDERED | LESS | GREATER},
      {"geu", UNORDERED | GREATER | EQUAL},
      {"gtu", UNORDERED | GREATER},
      {"num", LESS | EQUAL | GREATER},
      {"nan", UNORDERED},
  };
  if (in.operands.size() != 3) return {};
  const Operands operands(in);
  const int wanted = satisfying.at(in.words[1]);
  const auto action = [&](auto value_of) {
    return each_thread([=](Thread& thread) {
      const auto a = value_of(thread.get(operands.a));
      const auto b = value_of(thread.get(operands.b));
      thread.set(operands.d, (wanted & order_of(a, b)) != 0);
    });
  };
  if (type.is_float()) return action([=](uint64_t bits) { return type.number(bits); });
  // At the top of a word, integers of any width keep their order.
  const int unused = 64 - type.bits;
  if (type.is_signed()) return action([=](uint64_t bits) { return int64_t(bits << unused); });
  return action([=](uint64_t bits) { return bits << unused; });
}

using Rounding = double (*)(double);

// How a conversion rounds to a whole number, if it does.
inline Rounding integer_rounding(const Instruction& in) {
  if (in.has("rzi")) return [](double x) { return std::trunc(x); };
  if (in.has("rni")) return [](double x) { return std::nearbyint(x); };
  if (in.has("rmi")) return [](double x) { return std::floor(x); };
  if (in.has("rpi")) return [](double x) { return std::ceil(x); };
  return [](double x) { return x; };
}

inline Action conversion(const Instruction& in, Type to, Type from) {
  if (has_directed_rounding_or_saturation(in) || in.has("rna")) return {};
  const Operands operands(in);
  const Rounding round = integer_rounding(in);
  if (!to.is_float() && !from.is_float()) {
    return each_thread([=](Thread& thread) {
      thread.set(operands.d, to.integer(from.integer(thread.get(operands.a))));
    });
  }
  if (!to.is_float()) {
    const double past_largest = std::ldexp(1, to.is_signed() ? to.bits - 1 : to.bits);
    const double smallest = to.is_signed() ? -past_largest : 0;
    return each_thread([=](Thread& thread) {
      const double x = round(from.number(thread.get(operands.a)));
      thread.set(operands.d, std::isnan(x) ? 0 : Wide(std::clamp(x, smallest, past_largest - 1)));
    });
  }
  // Two sources fill a pair from the top, and one that is a pair converts lane by lane.
  const bool has_two_sources = in.operands.size() == 3;
  return each_thread([=](Thread& thread) {
    const uint64_t a = thread.get(operands.a);
    const uint64_t low = has_two_sources ? thread.get(operands.b) : a;
    uint64_t bits = to.encode(round(from.number(low)));
    if (to.lanes == 2) {
      const uint64_t high = has_two_sources ? a : a >> from.bits;
      bits |= to.encode(from.number(high)) << to.bits;
    }
    thread.set(operands.d, bits);
  });
}

inline Action selection(const Instruction& in) {
  const Operands operands(in);
  return each_thread([=](Thread& thread) {
    thread.set(operands.d, thread.get(thread.get(operands.c) ? operands.a : operands.b));
  });
}

// Either side may be a vector, whose parts go from the low bits up.
inline Action move(const Instruction& in, Type type) {
  const Slots destinations = in.vector(0);
  const Slots sources = in.vector(1);
  if (destinations.size() == 1 && sources.size() == 1) {
    const int d = destinations[0];
    const int a = sources[0];
    const uint64_t mask = type.mask(~0ull);
    return each_thread([=](Thread& thread) { thread.set(d, thread.get(a) & mask); });
  }
  const Type destination_part{'b', int(type.bits / destinations.size())};
  const Type source_part{'b', int(type.bits / sources.size())};
  return each_thread([=](Thread& thread) {
    uint64_t bits = 0;
    for (size_t i = 0; i < sources.size(); ++i) {
      bits |= source_part.mask(thread.get(sources[i])) << (i * source_part.bits);
    }
    for (size_t i = 0; i < destinations.size(); ++i) {
      thread.set(destinations[i], destination_part.mask(bits >> (i * destination_part.bits)));
    }
  });
}

inline Action bit_field_extract(const Instruction& in, Type type) {
  const Operands operands(in);
  return each_thread([=](Thread& thread) {
    const Type field{type.kind, int(thread.get(operands.c))};
    const uint64_t shifted = type.integer(thread.get(operands.a)) >> thread.get(operands.b);
    thread.set(operands.d, field.bits ? type.mask(field.integer(shifted)) : 0);
  });
}

inline Action bit_field_insert(const Instruction& in, Type type) {
  const Operands operands(in);
  const Scalar length = in.scalar(4);
  return each_thread([=](Thread& thread) {
    const uint32_t position = thread.get(operands.c);
    const Wide field = ((Wide(1) << uint32_t(thread.get(length))) - 1) << position;
    const Wide inserted = (Wide(thread.get(operands.a)) << position) & field;
    thread.set(operands.d, type.mask((thread.get(operands.b) & ~field) | inserted));
  });
}

inline Action dot_product_of_bytes(const Instruction& in, Type a_type, Type b_type) {
  const Operands operands(in);
  const Type a_byte{a_type.kind, 8};
  const Type b_byte{b_type.kind, 8};
  return each_thread([=](Thread& thread) {
    const uint64_t a = thread.get(operands.a);
    const uint64_t b = thread.get(operands.b);
    uint32_t sum = thread.get(operands.c);
    for (int shift = 0; shift < 32; shift += 8) {
      sum += a_byte.integer(a >> shift) * b_byte.integer(b >> shift);
    }
    thread.set(operands.d, sum);
  });
}

// The 64 bits that prmt and shf choose from.
inline uint64_t b_above_a(const Thread& thread, const Operands& operands) {
  return thread.get(operands.b) << 32 | uint32_t(thread.get(operands.a));
}

inline Action permute_bytes(const Instruction& in) {
  const Operands operands(in);
  return each_thread([=](Thread& thread) {
    const uint64_t bytes = b_above_a(thread, operands);
    uint32_t bits = 0;
    for (int i = 0; i < 4; ++i) {
      const uint32_t selector = thread.get(operands.c) >> (4 * i);
      const bool replicates_sign = selector & 8;
      const int8_t byte = bytes >> (8 * (selector & 7));
      bits |= uint32_t(uint8_t(replicates_sign ? byte >> 7 : byte)) << (8 * i);
    }
    thread.set(operands.d, bits);
  });
}

inline Action funnel_shift(const Instruction& in) {
  const Operands operands(in);
  const bool is_left = in.has("l");
  return each_thread([=](Thread& thread) {
    const uint64_t both = b_above_a(thread, operands);
    const int shift = thread.get(operands.c) % 32;
    thread.set(operands.d, uint32_t(is_left ? (both << shift) >> 32 : both >> shift));
  });
}

inline Action arithmetic(const Instruction& in) {
  const auto types = types_of(in);
  if (types.empty()) return {};
  const Type type = types[0];
  const std::string& name = in.name();
  if (name == "cvt") return conversion(in, type, types[1]);
  if (name == "setp") return comparison(in, type);
  if (name == "selp") return selection(in);
  if (name == "mov") return move(in, type);
  if (name == "bfe") return bit_field_extract(in, type);
  if (name == "bfi") return bit_field_insert(in, type);
  if (name == "dp4a") return dot_product_of_bytes(in, type, types[1]);
  if (name == "prmt") return permute_bytes(in);
  if (name == "shf") return funnel_shift(in);
  return type.is_float() ? float_arithmetic(in, type) : integer_arithmetic(in, type);
}
