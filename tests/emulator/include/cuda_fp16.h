// Stands in for CUDA's header of this name.
#pragma once

#include "math/lane.h"

struct __half2_raw {
  uint16_t x, y;
};

inline _Float16 __ushort_as_half(uint16_t bits) { return fusednll::bit_cast<_Float16>(bits); }
inline float __half2float(_Float16 value) { return value; }

inline __half2_raw __floats2half2_rn(float x, float y) {
  const auto round = [](float value) { return fusednll::bit_cast<uint16_t>(static_cast<_Float16>(value)); };
  return {round(x), round(y)};
}
