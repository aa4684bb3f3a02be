// PTX's types, and conversions between their bits and numbers.
#pragma once

#include <bit>
#include <cmath>
#include <optional>

#include "machine.h"

// It holds any signed or unsigned integer, and the product of two.
using Wide = __int128;

struct Type {
  char kind;  // b, u, s or f
  int bits;
  int fraction_bits = 0;
  // Two for a pair, such as f16x2.
  int lanes = 1;

  bool is_float() const { return kind == 'f'; }
  bool is_signed() const { return kind == 's'; }
  // E4M3 has no infinity, and one NaN.
  bool is_e4m3() const { return bits == 8 && fraction_bits == 3; }
  int bias() const { return (1 << (bits - fraction_bits - 2)) - 1; }

  uint64_t mask(uint64_t value) const { return value & (~0ull >> (64 - bits)); }

  Wide integer(uint64_t value) const {
    const int unused = 64 - bits;
    if (is_signed()) return int64_t(value << unused) >> unused;
    return mask(value);
  }

  [[gnu::always_inline]] double number(uint64_t value) const {
    if (!is_float()) return integer(value);
    if (bits == 32) return std::bit_cast<float>(uint32_t(value));
    if (bits == 64) return std::bit_cast<double>(value);
    return decode_narrow(value);
  }

  // A float, rounded to nearest even. FP8 saturates, as its only conversion does.
  [[gnu::always_inline]] uint64_t encode(double value) const {
    if (bits == 32) return std::bit_cast<uint32_t>(float(value));
    if (bits == 64) return std::bit_cast<uint64_t>(value);
    return encode_narrow(value);
  }

 private:
  int magnitude_mask() const { return (1 << (bits - 1)) - 1; }

  double decode_narrow(uint64_t value) const {
    const int sign = (value >> (bits - 1)) & 1 ? -1 : 1;
    const int magnitude = value & magnitude_mask();
    const int exponent = magnitude >> fraction_bits;
    const int fraction = magnitude & ((1 << fraction_bits) - 1);
    const bool is_special = is_e4m3() ? magnitude == 0x7F : exponent == 2 * bias() + 1;
    if (is_special) return fraction ? NAN : sign * INFINITY;
    const int significand = exponent ? fraction + (1 << fraction_bits) : fraction;
    return sign * std::ldexp(significand, std::max(exponent, 1) - bias() - fraction_bits);
  }

  // The bits of infinity, or for FP8 those of the largest finite number.
  uint64_t overflow() const {
    if (is_e4m3()) return magnitude_mask() - 1;
    const uint64_t infinity = (2 * bias() + 1) << fraction_bits;
    return bits == 8 ? infinity - 1 : infinity;
  }

  uint64_t encode_narrow(double value) const {
    if (std::isnan(value)) return magnitude_mask();
    const double magnitude = std::min(std::abs(value), 1e300);
    const int least_exponent = 1 - bias();
    const int exponent =
        magnitude ? std::max(std::ilogb(magnitude), least_exponent) : least_exponent;
    // The significand's leading one, and any carry from rounding, add to the exponent's field.
    const uint64_t significand = std::nearbyint(std::ldexp(magnitude, fraction_bits - exponent));
    const uint64_t rounded = (uint64_t(exponent - least_exponent) << fraction_bits) + significand;
    const uint64_t sign = uint64_t(std::signbit(value)) << (bits - 1);
    return sign | std::min(rounded, overflow());
  }
};

constexpr Type F32{'f', 32, 23};

inline std::optional<Type> type_named(const std::string& name) {
  static const std::map<std::string, Type> named = {
      {"pred", {'b', 1}}, {"f16", {'f', 16, 10}}, {"bf16", {'f', 16, 7}}, {"tf32", {'f', 32, 10}},
      {"f32", F32},       {"f64", {'f', 64, 52}}, {"e4m3", {'f', 8, 3}},  {"e5m2", {'f', 8, 2}},
  };
  const bool is_pair = name.ends_with("x2");
  const auto found = named.find(is_pair ? name.substr(0, name.size() - 2) : name);
  if (found != named.end()) {
    Type type = found->second;
    type.lanes = is_pair ? 2 : 1;
    return type;
  }
  if (name.find_first_of("bus") == 0 && name.size() > 1 && isdigit(name[1])) {
    return Type{name[0], std::stoi(name.substr(1))};
  }
  return {};
}

// Those that an instruction names, in order.
inline std::vector<Type> types_of(const Instruction& in) {
  std::vector<Type> types;
  for (const auto& word : in.words) {
    if (const auto type = type_named(word)) types.push_back(*type);
  }
  return types;
}
