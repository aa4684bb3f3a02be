// Division by a number that the host knows, in three instructions. divisor.py makes the members.
#pragma once

#include <rooftile/params.cuh>

struct Divisor {
  int value;
  unsigned multiplier;
  unsigned shift;
  ROOFTILE_MEMBERS(value, multiplier, shift)

  struct Result {
    int quotient;
    int remainder;
  };

  // `number` must be below 2^31.
  __device__ Result divide(unsigned number) const {
    const unsigned quotient = (__umulhi(number, multiplier) + number) >> shift;
    return {int(quotient), int(number - quotient * value)};
  }
};
