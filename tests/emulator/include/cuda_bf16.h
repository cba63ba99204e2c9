// Stands in for CUDA's header of this name.
#pragma once

#include "math/lane.h"

struct __nv_bfloat162_raw {
  uint16_t x, y;
};

inline __nv_bfloat162_raw __floats2bfloat162_rn(float x, float y) {
  const auto round = [](float value) -> uint16_t {
    const uint32_t bits = fusednll::bit_cast<uint32_t>(value);
    return std::isnan(value) ? 0x7fff : (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
  };
  return {round(x), round(y)};
}
